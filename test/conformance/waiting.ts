// The waiting line over each store, in real time. Leases open and close the way, so that no test depends on speed.
import { budget, concurrency, tokenBucket } from 'tokenweir';
import { expect, it, vi } from 'vitest';
import { granted, type Rig } from './rig.js';

const hourly = (limit: number) => ({ rate: tokenBucket({ limit, per: '1h' }) });

export function waiting(rig: Rig) {
  it('waits out a rate, in order of arrival', async () => {
    const { limiter } = await rig.real({ rate: tokenBucket({ limit: 100, per: '1s', burst: 5 }) });
    const order: number[] = [];
    const indexes = Array.from({ length: 20 }, (_, index) => index);
    await Promise.all(indexes.map((index) => limiter.acquire('k').then(() => order.push(index))));
    expect(order).toEqual(indexes);
  });

  it('goes by priority, then by tenant, as slots come free', async () => {
    const { limiter } = await rig.real({ open: concurrency({ limit: 1 }) });
    const first = await granted(limiter, 'k');
    const order: string[] = [];
    const calls = ['a', 'a', 'a', 'b', 'b', 'urgent'].map((tenant) =>
      limiter.schedule('k', 1, () => order.push(tenant), { tenant, priority: tenant === 'urgent' ? 1 : 0 }),
    );
    await vi.waitUntil(() => limiter.stats('k').limitedBy, 20_000);
    await first.settle();
    await Promise.all(calls);
    expect(order).toEqual(['urgent', 'a', 'b', 'a', 'b', 'a']);
  });

  it('wakes for a refund, a resume or a reset made through another limiter', async () => {
    const { limiter, another } = await rig.real(hourly(1));
    const other = another(hourly(1));
    const lease = await granted(other, 'refunded');
    await granted(other, 'reset');
    await other.pause('paused', '1h');
    const keys = ['refunded', 'reset', 'paused'];
    const calls = keys.map((key) => limiter.acquire(key));
    await vi.waitUntil(() => keys.every((key) => limiter.stats(key).limitedBy), 20_000);
    await Promise.all([lease.cancel(), other.reset('reset'), other.resume('paused')]);
    expect(await Promise.all(calls)).toHaveLength(3);
  });

  it('lets neither a small call nor tryAcquire pass a large one', async () => {
    const { limiter } = await rig.real(hourly(10));
    const lease = await granted(limiter, 'k', 5);
    const order: number[] = [];
    const calls = [8, 1].map((cost) => limiter.acquire('k', cost).then(() => order.push(cost)));
    expect(await limiter.tryAcquire('k')).toMatchObject({ allowed: false, limitedBy: 'rate' });
    await lease.cancel();
    await Promise.all(calls);
    expect(order).toEqual([8, 1]);
  });

  it('refuses nothing that fits, even with no room to wait', async () => {
    const { limiter } = await rig.real(hourly(40), { maxQueue: 0 });
    const calls = Array.from({ length: 20 }, () => [
      limiter.acquire('k', 1, { timeout: 0 }),
      limiter.tryAcquire('k'),
    ]);
    expect((await Promise.all(calls.flat())).every(({ allowed }) => allowed)).toBe(true);
    await expect(limiter.acquire('k')).rejects.toMatchObject({ code: 'QUEUE_FULL' });
  });

  it('charges nothing for an abort or a timeout', async () => {
    const { limiter } = await rig.real({ ...hourly(10), open: concurrency({ limit: 1 }) });
    const lease = await granted(limiter, 'k');
    const controller = new AbortController();
    const aborted = expect(limiter.acquire('k', 1, { signal: controller.signal })).rejects.toBe('gone');
    await expect(limiter.acquire('k', 1, { timeout: 30 })).rejects.toMatchObject({
      code: 'WAIT_TIMEOUT',
      limitedBy: 'open',
    });
    controller.abort('gone');
    await Promise.all([aborted, lease.cancel()]);
    await expect
      .poll(() => limiter.peek('k'), { timeout: 20_000 })
      .toMatchObject({ rate: { remaining: 10 }, open: { remaining: 1 } });
  });

  it('fails a hopeless wait at once, wherever it stands in line', async () => {
    const { limiter } = await rig.real({ ...hourly(10), spend: budget({ limit: 10 }) });
    await (await granted(limiter, 'k', { requests: 6, usd: 6 })).settle();
    const open = await granted(limiter, 'k', { requests: 4, usd: 4 });
    const hopeful = limiter.acquire('k', { requests: 4, usd: 4 }, { timeout: '5m' });
    const codeOf = (requests: number, usd: number) =>
      limiter.acquire('k', { requests, usd }, { timeout: '5m' }).catch((error) => error.code);
    const codes = await Promise.all([codeOf(11, 0), codeOf(6, 0), codeOf(0, 5)]);
    expect(codes).toEqual(['COST_TOO_LARGE', 'WAIT_TIMEOUT', 'BUDGET_EXHAUSTED']);
    await open.cancel();
    await (await hopeful).settle();
  });

  it("waits for others' holds, and fails once they are spent", async () => {
    const { limiter } = await rig.real({ spend: budget({ limit: 1 }) });
    const holder = await granted(limiter, 'k', { usd: 1 });
    const [second, third] = [0.5, 0.5].map((usd) => limiter.acquire('k', { usd }));
    const failed = expect(third).rejects.toMatchObject({ code: 'BUDGET_EXHAUSTED' });
    await holder.settle({ usd: 0.25 });
    await (await second).settle();
    await failed;
  });
}
