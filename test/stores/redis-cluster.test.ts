import { setTimeout as sleep } from 'node:timers/promises';
import { Cluster } from 'ioredis';
import { budget, concurrency, createLimiter } from 'tokenweir';
import { redisStore } from 'tokenweir/redis';
import { afterAll, beforeAll, describe, expect, it, onTestFinished } from 'vitest';
import { startScript } from '../support/cli.js';
import { describeRedis, type RedisServer, startCluster, startClusterNode } from '../support/redis.js';
import { until } from '../support/until.js';
import { fleetOrder } from './fleet-order.js';
import { closedAfterTest, PATIENT } from './support.js';

const limits = { slots: concurrency({ limit: 1 }), spend: budget({ limit: 100 }) };
const idOf = ({ client }: RedisServer) => client.cluster('MYID');

describeRedis('a cluster of three masters', () => {
  let cluster: Awaited<ReturnType<typeof startCluster>>;
  beforeAll(async () => {
    cluster = await startCluster();
  });
  afterAll(() => cluster.stop());

  function join(name: string) {
    const client = new Cluster(cluster.seeds, { lazyConnect: true });
    return createLimiter({ name, store: closedAfterTest(redisStore({ client, timeout: PATIENT })), limits });
  }

  async function holderOf(name: string) {
    const keys = await Promise.all(cluster.nodes.map(({ client }) => client.keys(`tokenweir:key:${name}:*`)));
    const index = keys.findIndex(({ length }) => length > 0);
    const [key] = keys[index];
    return { key, holder: cluster.nodes[index], others: cluster.nodes.toSpliced(index, 1) };
  }

  it('spreads keys over the masters, whatever braces they have, and wakes waiters on each', async () => {
    const [one, other] = [join('{spread}'), join('{spread}')];
    const keys = Array.from({ length: 30 }, (_, index) => `{same}${index}`);
    const leases = await Promise.all(keys.map((key) => one.acquire(key, { usd: 1 })));
    for (const { client } of cluster.nodes) expect(await client.dbsize()).toBeGreaterThan(0);
    const waiting = keys.map((key) => other.acquire(key, { usd: 1 }));
    await until(() => expect(keys.filter((key) => other.stats(key).limitedBy)).toEqual(keys));
    await Promise.all(leases.map((lease) => lease.settle()));
    await Promise.all(waiting);
  });

  describe('in one fair order', () =>
    fleetOrder(
      () => 'the cluster',
      () => redisStore({ client: new Cluster(cluster.seeds, { lazyConnect: true }), timeout: PATIENT }),
    ));

  it('lets a script end unclosed', async () => {
    const address = `cluster:${cluster.seeds[0].port}`;
    const { exited } = startScript('test/stores/fixtures/process.ts', ['settle-and-end', address, 'script']);
    expect(await exited).toMatchObject({ code: 0, stderr: '' });
    expect((await join('script').peek('key')).spend).toMatchObject({ spent: 2, held: 0 });
  });

  it("waits for the slots as long as its own timeout, not ioredis's second for each node", async () => {
    const client = new Cluster([cluster.seeds[0]], { lazyConnect: true });
    const store = closedAfterTest(redisStore({ client, timeout: PATIENT }));
    cluster.nodes[0].freeze();
    const thawed = sleep(1500).then(cluster.nodes[0].thaw);
    const [status] = await Promise.all([createLimiter({ name: 'slow', store, limits }).peek('key'), thawed]);
    expect(status.slots.remaining).toBe(1);
  });

  it('follows a slot while it moves, and after', async () => {
    const limiter = join('moving');
    const lease = await limiter.acquire('key', { usd: 3 });
    const { key, holder, others } = await holderOf('moving');
    const [target, third] = others;
    const slot = await holder.client.cluster('KEYSLOT', key);
    await target.client.cluster('SETSLOT', slot, 'IMPORTING', await idOf(holder));
    await holder.client.cluster('SETSLOT', slot, 'MIGRATING', await idOf(target));
    await holder.client.call('MIGRATE', '127.0.0.1', target.port, key, 0, 30_000);
    await target.client.script('FLUSH');
    await target.client.function('FLUSH');
    await lease.settle({ usd: 2 });
    for (const { client } of [target, holder, third])
      await client.cluster('SETSLOT', slot, 'NODE', await idOf(target));
    expect(await limiter.peek('key')).toMatchObject({
      slots: { remaining: 1 },
      spend: { spent: 2, held: 0 },
    });
  });

  it("carries on when a dead master's replica takes over, with the settle that met the outage", async () => {
    const limiter = join('failing');
    const lease = await limiter.acquire('key', { usd: 3 });
    const { key, holder, others } = await holderOf('failing');
    const replica = await startClusterNode();
    onTestFinished(() => replica.stop());
    for (const { port, busPort } of cluster.nodes)
      await replica.client.call('CLUSTER', 'MEET', '127.0.0.1', port, busPort);
    await until(async () => replica.client.cluster('REPLICATE', await idOf(holder)));
    await until(async () => expect(await replica.client.keys(key)).toEqual([key]));
    for (const { client } of others) {
      await until(async () => expect(await client.cluster('NODES')).toContain(await idOf(replica)));
    }
    // A replica gets its master's keys and its master's slots separately, and takes over only the slots that it knows.
    await until(async () =>
      expect(await replica.client.cluster('INFO')).toContain('cluster_slots_assigned:16384'),
    );
    await holder.kill();
    await lease.settle({ usd: 2 });
    await replica.client.cluster('FAILOVER', 'TAKEOVER');
    await until(async () => expect((await limiter.peek('key')).spend).toMatchObject({ spent: 2, held: 0 }));
  });
});
