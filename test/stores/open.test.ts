import { existsSync } from 'node:fs';
import { basename, dirname } from 'node:path';
import { createLimiter, tokenBucket } from 'tokenweir';
import { expect, it, onTestFinished } from 'vitest';
import { storeAddress } from '../../src/stores/address.js';
import { openStore } from '../../src/stores/open.js';
import { selfSigned } from '../support/certificate.js';
import { freePort } from '../support/port.js';
import { describeRedis, startClusterNode, startRedis } from '../support/redis.js';
import { until } from '../support/until.js';
import { closedAfterTest, PATIENT, tempPaths } from './support.js';

const newPath = tempPaths();

async function limiterAt(address: string, directory?: string) {
  const store = closedAfterTest(await openStore(address, directory, { timeout: PATIENT }));
  return createLimiter({ name: 'test', store, limits: { rate: tokenBucket({ limit: 1, per: '1h' }) } });
}

async function tryOn(address: string, directory?: string) {
  return (await limiterAt(address, directory)).tryAcquire('key');
}

it('opens memory, and a file by a path from the given directory', async () => {
  const path = newPath();
  expect((await tryOn('memory')).allowed).toBe(true);
  expect((await tryOn(`sqlite:./${basename(path)}`, dirname(path))).allowed).toBe(true);
  expect(existsSync(path)).toBe(true);
  expect((await tryOn(`sqlite://${path}`)).allowed).toBe(false);
});

it.each(['redis', 'rediss'])('opens %s://', async (scheme) => {
  const host = `127.0.0.1:${await freePort()}`;
  await expect(tryOn(`${scheme}://${host}`)).rejects.toThrow(`Redis at ${host}`);
});

it.each(['', 'sqlite:', 'rediz://:s3cret@127.0.0.1'])('refuses %j without repeating it', async (address) => {
  await expect(openStore(address)).rejects.toThrow(/^The store must be redis:.* or memory$/);
});

it.each([
  'redis://:s3cret/x@127.0.0.1',
  'redis://:s3cret%@127.0.0.1',
  'redis://:s3cret@127.0.0.1:1,127.0.0.1:2',
  'redis+sentinel://:s3cret@127.0.0.1',
  'redis+cluster://:s3cret@127.0.0.1/3',
  'redis+cluster://:s3cret@127.0.0.1:99999',
  'redis://:s3cret@127.0.0.1?ca=ca.pem',
])('says what is wrong with %s', (address) => {
  expect(() => storeAddress(address)).toThrow(/^The store (?!.*s3cret).*redis/);
});

it('reads every part of an address, and labels it without its passwords', () => {
  expect(storeAddress('rediss+sentinel://me:p%2Fw@a,[::1]:7/main/2?sentinelPassword=x+y')).toMatchObject({
    nodes: [
      { host: 'a', port: 26_379 },
      { host: '::1', port: 7 },
    ],
    master: 'main',
    db: 2,
    username: 'me',
    password: 'p/w',
    tls: {},
    options: { sentinelPassword: 'x+y' },
    label: 'rediss+sentinel://a,[::1]:7/main/2',
  });
});

describeRedis('on real servers', () => {
  function stoppedAfterTest<Server extends { stop(): Promise<void> }>(server: Server) {
    onTestFinished(() => server.stop());
    return server;
  }

  it('trusts the ca of a server with TLS, by a path from the given directory', async () => {
    const { folder, certPath, keyPath } = selfSigned();
    const port = await freePort();
    const tls = `--tls-port ${port} --tls-cert-file ${certPath} --tls-key-file ${keyPath} --tls-auth-clients no`;
    stoppedAfterTest(await startRedis(tls.split(' ')));
    await expect(tryOn(`rediss://127.0.0.1:${port}`)).rejects.toThrow('certificate');
    expect((await tryOn(`rediss://127.0.0.1:${port}?ca=ca.pem`, folder)).allowed).toBe(true);
  });

  it('finds a cluster past a node that is down', async () => {
    const { client, port } = stoppedAfterTest(await startClusterNode());
    await client.call('CONFIG', 'SET', 'cluster-announce-ip', '127.0.0.1');
    await client.call('CLUSTER', 'ADDSLOTSRANGE', 0, 16_383);
    await until(async () => expect(await client.cluster('INFO')).toContain('cluster_state:ok'));
    await client.call('CONFIG', 'SET', 'requirepass', 'p/w');
    const address = `redis+cluster://:p%2Fw@127.0.0.1:${await freePort()},127.0.0.1:${port}`;
    expect([(await tryOn(address)).allowed, (await tryOn(address)).allowed]).toEqual([true, false]);
  });

  it('follows Sentinel through a failover, past a sentinel that is down', async () => {
    const master = stoppedAfterTest(await startRedis(['--repl-diskless-sync-delay', '0']));
    const replica = stoppedAfterTest(await startRedis(['--replicaof', '127.0.0.1', `${master.port}`]));
    await until(async () => expect(await replica.client.info('replication')).toContain('link_status:up'));
    const settings = `requirepass watch\nsentinel monitor main 127.0.0.1 ${master.port} 1\n`;
    const sentinel = stoppedAfterTest(await startRedis(['--sentinel'], settings));
    const hosts = `127.0.0.1:${await freePort()},127.0.0.1:${sentinel.port}`;
    const limiter = await limiterAt(`redis+sentinel://${hosts}/main/2?sentinelPassword=watch`);
    expect((await limiter.tryAcquire('key')).allowed).toBe(true);

    await until(async () => expect(await replica.client.info('keyspace')).toContain('db2'));
    const watcher = sentinel.client.duplicate({ password: 'watch' });
    onTestFinished(() => watcher.disconnect());
    await until(async () => expect(await watcher.call('SENTINEL', 'REPLICAS', 'main')).toHaveLength(1));
    await master.kill();
    // Set any earlier, this would have a slow master taken for a dead one.
    await watcher.call('SENTINEL', 'SET', 'main', 'down-after-milliseconds', 500);
    await until(async () => expect((await limiter.tryAcquire('key')).allowed).toBe(false));
  });
});
