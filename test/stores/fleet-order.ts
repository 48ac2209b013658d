import { setTimeout as sleep } from 'node:timers/promises';
import { concurrency, createLimiter, type Limits, type Store, tokenBucket } from 'tokenweir';
import { pacedFetch } from 'tokenweir/ai';
import { createSandbox } from 'tokenweir/testing';
import { expect, it } from 'vitest';
import { Plan } from '../../src/limits/plan.js';
import { systemClock } from '../../src/time/system-clock.js';
import { until } from '../support/until.js';
import { closedAfterTest, freshName, withLastingPosts } from './support.js';

const ONE_AT_A_TIME = { slots: concurrency({ limit: 1 }) };

/** The order of calls that wait in several processes. Each store opened on an address stands for one. */
export function fleetOrder(newAddress: () => string, openAt: (address: string) => Store) {
  const openLasting = (address: string) => withLastingPosts(openAt(address));

  /** The key's one slot is taken, so that all calls are in line before `start` lets the first go. */
  async function fleetOf(size: number, limits: Limits = ONE_AT_A_TIME, open = openLasting) {
    const [address, name] = [newAddress(), freshName()];
    const stores = Array.from({ length: size }, () => closedAfterTest(open(address)));
    const limiters = stores.map((store) => createLimiter({ name, store, limits }));
    const ledger = stores[0].ledger(name, systemClock);
    const first = await limiters[0].acquire('key');
    const order: string[] = [];
    const calls: Promise<unknown>[] = [];
    const posted = (count: number) =>
      until(async () => {
        const { posts } = await ledger.post(
          'key',
          { id: 'test', line: 0, text: '', status: '', keepMs: 0 },
          [],
        );
        expect(posts).toHaveLength(count);
      });
    return {
      limiters,
      ledger,
      order,
      posted,
      queue(process: number, tenant: string, count: number, options = {}) {
        for (let call = 0; call < count; call++)
          calls.push(limiters[process].schedule('key', 1, () => order.push(tenant), { tenant, ...options }));
      },
      async start() {
        await first.settle();
        await Promise.all(calls);
      },
    };
  }
  const countOf = (order: string[], tenant: string) => order.filter((each) => each === tenant).length;

  it.each([
    ['apart', [0, 1], [2]],
    ['mixed', [0, 1, 2], [0]],
    ['everywhere', [0, 1, 2], [0, 1, 2]],
  ])('shares by weight between tenants that are %s', async (_, light, heavy) => {
    const fleet = await fleetOf(3);
    for (const process of light) fleet.queue(process, 'light', 30 / light.length);
    for (const process of heavy) fleet.queue(process, 'heavy', 66 / heavy.length, { weight: 3 });
    await fleet.posted(3);
    await fleet.start();
    expect(Math.abs(countOf(fleet.order.slice(0, 80), 'heavy') - 60)).toBeLessThanOrEqual(3);
  });

  it('lets a higher priority go first, though it came last', async () => {
    const fleet = await fleetOf(3);
    fleet.queue(0, 'nightly', 5);
    fleet.queue(1, 'nightly', 5);
    await fleet.posted(2);
    fleet.queue(2, 'checkout', 10, { priority: 1 });
    await fleet.posted(3);
    await fleet.start();
    // Each of the other two processes may send one call before it has read the new post.
    expect(countOf(fleet.order.slice(0, 12), 'checkout')).toBe(10);
  });

  it('lets the processes of one tenant take turns', async () => {
    const fleet = await fleetOf(2);
    const order: number[] = [];
    const calls = [30, 3].flatMap((count, process) =>
      Array.from({ length: count }, () =>
        fleet.limiters[process].schedule('key', 1, () => order.push(process)),
      ),
    );
    await fleet.posted(2);
    await Promise.all([fleet.start(), ...calls]);
    expect(order.lastIndexOf(1)).toBeLessThan(12);
  });

  it('refuses a tryAcquire that fits while a larger call waits elsewhere, and no longer', async () => {
    const { limiters, posted } = await fleetOf(2, { rate: tokenBucket({ limit: 10, per: '1d' }) }, openAt);
    const leave = new AbortController();
    const waiting = limiters[0].acquire('key', 10, { signal: leave.signal }).catch(() => 'left');
    await posted(1);
    // It has to renew its post.
    await sleep(800);
    await until(async () => {
      expect(await limiters[1].tryAcquire('key', 0)).toMatchObject({ limitedBy: 'line' });
      expect(await limiters[1].waitTime('key', 0)).toBeGreaterThan(0);
    });
    leave.abort();
    expect(await waiting).toBe('left');
    await limiters[0].peek('key');
    expect((await limiters[1].tryAcquire('key')).allowed).toBe(true);
  });

  it('goes on past a process that has stopped renewing its post', async () => {
    const fleet = await fleetOf(1, ONE_AT_A_TIME, openAt);
    const text = JSON.stringify({
      priority: 9,
      sharers: [{ name: 'gone', totalWeight: 1 }],
      limitedBy: 'slots',
    });
    const startMs = Date.now();
    await fleet.ledger.post(
      'key',
      { id: 'gone', line: new Plan(ONE_AT_A_TIME).line, text, status: '[]', keepMs: 400 },
      [],
    );
    fleet.queue(0, 'alive', 1);
    await fleet.start();
    expect(Date.now() - startMs).toBeGreaterThanOrEqual(399);
  });

  it('is not held back by a call that waits under other limits', async () => {
    const { limiters, posted } = await fleetOf(2);
    const leave = new AbortController();
    const waiting = limiters[0].acquire('key', 1, { priority: 1, signal: leave.signal }).catch(() => 'left');
    await posted(1);
    await limiters[1].setLimits({ rate: tokenBucket({ limit: 1, per: 50 }) });
    expect((await limiters[1].tryAcquire('key')).allowed).toBe(true);
    await limiters[1].acquire('key');
    leave.abort();
    expect(await waiting).toBe('left');
  });

  it("orders AI calls too, and holds nobody behind a tenant's own limit", async () => {
    const [address, id] = [newAddress(), freshName()];
    const sandbox = createSandbox({ firstTokenMs: 5, perTokenMs: 0 });
    const stuck = { limits: { rate: tokenBucket({ limit: 1, per: '50m' }) } };
    const tenants = (name: string) =>
      name.startsWith('stuck') ? stuck : { weight: name.startsWith('heavy') ? 3 : 1 };
    const fetches = [0, 1, 2].map(() =>
      pacedFetch({
        store: closedAfterTest(openLasting(address)),
        fetch: sandbox.fetch,
        limits: ONE_AT_A_TIME,
        tenants,
      }),
    );
    const order: string[] = [];
    const leave = new AbortController();
    async function call(process: number, tenant: string, priority = 0) {
      const response = await fetches[process]('http://127.0.0.1/v1/chat/completions', {
        method: 'POST',
        headers: { 'x-tokenweir-tenant': `${tenant} ${id}`, 'x-tokenweir-priority': `${priority}` },
        body: JSON.stringify({
          model: 'gpt-4.1',
          max_tokens: 5,
          messages: [{ role: 'user', content: 'Hi' }],
        }),
        signal: leave.signal,
      });
      order.push(tenant);
      await response.text();
    }
    for (const process of [0, 1, 2]) await call(process, process === 0 ? 'stuck' : 'first');
    const waiting = call(0, 'stuck', 5).catch(() => 'left');
    const calls = (count: number, process: number, tenant: string) =>
      Array.from({ length: count }, () => call(process, tenant));
    await Promise.all([...calls(25, 0, 'light'), ...calls(25, 1, 'light'), ...calls(60, 2, 'heavy')]);
    leave.abort();
    expect(await waiting).toBe('left');
    expect(countOf(order.slice(13, 73), 'heavy')).toBeGreaterThan(33);
  });
}
