import { spawnSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { describe, expect, onTestFinished, test } from 'vitest';
import { Rig } from '../../bench/pace/rig.js';
import { freePort } from '../support/port.js';
import { until } from '../support/until.js';
import { answer, bearer, CHAT, chatBody, gatewayFor, mockFor, send, TEAM_KEY, teamFile } from './support.js';

/** Two gateways behind the shipped file. The provider never answers a call whose user is `slow`. */
async function fleet(fields: object, reply = answer) {
  const upstream = await mockFor((response, { body }) => body.includes('"slow"') || reply(response));
  const file = teamFile(upstream.url, { retries: 0, ...fields });
  const gateways = [await gatewayFor(file), await gatewayFor(file)];
  const [rig, port] = [new Rig(), await freePort()];
  onTestFinished(rig.close);
  const settings = readFileSync('deploy/nginx.conf', 'utf8')
    .replace(':8080;', `:${port};`)
    .replace(/:(8787|8788)\b/g, (_, shipped) => `:${new URL(gateways[shipped - 8787].url).port}`);
  await rig.nginxWith(`access_log off; ${settings}`, port);
  const call = async (more?: object) => {
    const body = JSON.stringify(chatBody(more));
    return (await send(`http://127.0.0.1:${port}`, CHAT, { headers: bearer(TEAM_KEY), body })).status;
  };
  return { upstream, gateways, call };
}

describe.skipIf(spawnSync('nginx', ['-v']).status !== 0)('behind deploy/nginx.conf', () => {
  test('calls go round a gateway that drains or is gone, and each is sent once', async () => {
    const { upstream, gateways, call } = await fleet({ drainTimeout: '1m' });
    const slow = call({ user: 'slow' });
    await until(() => expect(upstream.seen).toHaveLength(1));
    const closing = gateways[0].gateway.close();
    expect((await gateways[0].chat()).headers).not.toHaveProperty('x-accel-redirect');
    const burst = () =>
      Promise.all([0, 0, 0, 0, 400_000, 400_000].map((size) => call({ stop: 'a'.repeat(size) })));
    expect(await burst()).toEqual(Array(6).fill(200));
    answer(upstream.seen[0].response);
    expect(await slow).toBe(200);
    await closing;
    expect(await burst()).toEqual(Array(6).fill(200));
    expect(upstream.seen).toHaveLength(13);
  });

  test("a provider's 503, and a call that a stopping gateway gives up, are not sent again", async () => {
    const refuse = (response) => response.writeHead(503, { 'x-accel-redirect': '@next_gateway' }).end('{}');
    const { upstream, gateways, call } = await fleet({}, refuse);
    const slow = call({ user: 'slow' });
    await until(() => expect(upstream.seen).toHaveLength(1));
    expect(await call()).toBe(503);
    await gateways[0].gateway.close();
    expect(await slow).toBe(503);
    expect(upstream.seen).toHaveLength(2);
  });
});
