import { expect, onTestFinished, test } from 'vitest';
import { freePort } from '../support/port.js';
import { describeRedis, startRedis } from '../support/redis.js';
import { until } from '../support/until.js';
import { gatewayFor, mockFor, teamFile } from './support.js';

test('the health routes need no key, and answer under any Host', async () => {
  const { send } = await gatewayFor(teamFile((await mockFor()).url));
  for (const path of ['/livez', '/healthz'])
    expect((await send(path, { headers: { host: 'probe.example' } })).json).toEqual({ status: 'ok' });
});

describeRedis('the operator hears', () => {
  test('of a Redis that saves nothing, and of spend that it has lost', async () => {
    const redis = await startRedis();
    onTestFinished(() => redis.stop());
    const warnings: string[] = [];
    const file = teamFile((await mockFor()).url, { store: redis.url, limits: [{ usd: 5, per: 'month' }] });
    const { chat } = await gatewayFor(file, { warn: (message) => warnings.push(message) });
    await until(() => expect(warnings).toEqual([expect.stringContaining('appendonly')]));
    await chat();
    await chat();
    await redis.client.flushall();
    await chat();
    await until(() => expect(warnings[1]).toContain('lost'));
  });
});

describeRedis('/healthz, but not /livez, fails while Redis answers only reads', () => {
  test.each([
    ['as a replica', 'REPLICAOF 127.0.0.1 PORT', 'REPLICAOF NO ONE', 'READONLY'],
    ['out of memory', 'CONFIG SET maxmemory 1', 'CONFIG SET maxmemory 0', 'OOM'],
    [
      'short of replicas',
      'CONFIG SET min-replicas-to-write 1',
      'CONFIG SET min-replicas-to-write 0',
      'NOREPLICAS',
    ],
  ])('%s', async (_, harm, mend, cause) => {
    const redis = await startRedis();
    onTestFinished(() => redis.stop());
    const unusedPort = await freePort();
    const run = (line: string) =>
      redis.client.call(...(line.replace('PORT', `${unusedPort}`).split(' ') as [string]));
    const warnings: string[] = [];
    const file = teamFile((await mockFor()).url, { store: redis.url });
    // A replica is waited for until the timeout, as it may be about to take over.
    const { send } = await gatewayFor(file, {
      storeTimeoutMs: 3000,
      warn: (message) => warnings.push(message),
    });
    const statuses = async () => [(await send('/healthz')).status, (await send('/livez')).status];

    expect(await statuses()).toEqual([200, 200]);
    await run(harm);
    await until(async () => expect(await statuses()).toEqual([503, 200]));
    expect(warnings.join()).toContain(cause);
    await run(mend);
    await until(async () => expect(await statuses()).toEqual([200, 200]));
  });
});
