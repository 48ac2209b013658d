import {
  adaptive,
  budget,
  fixedWindow,
  leakyBucket,
  type Outcome,
  slidingWindow,
  tokenBucket,
} from 'tokenweir';
import { describe, expect, it } from 'vitest';
import { kinds, models } from './models.js';
import { granted, type Rig } from './rig.js';

const DAY_MS = 86_400_000;

export function algorithms(rig: Rig) {
  it.each(['tokenBucket', 'slidingWindow', 'leakyBucket'] as const)(
    '%s holds a period of 31 days',
    async (kind) => {
      const { limiter, clock } = await rig.manual({
        only: models[kind].make({ limit: 1, per: 31 * DAY_MS }),
      });
      await granted(limiter, 'k', { tokens: 1 });
      expect(await limiter.waitTime('k', { tokens: 1 })).toBe(31 * DAY_MS);
      await clock.advance(31 * DAY_MS - 1);
      expect(await limiter.tryAcquire('k', { tokens: 1 })).toEqual({
        allowed: false,
        retryAfterMs: 1,
        limitedBy: 'only',
      });
      await clock.advance(1);
      await granted(limiter, 'k', { tokens: 1 });
    },
  );

  it.each(kinds.slice(0, 5))('%s fits 0.1 exactly three times in 0.3', async (kind) => {
    const { limiter } = await rig.manual({ only: models[kind].make({ limit: 0.3, per: 60_000 }) });
    const results = await Promise.all([1, 2, 3, 4].map(() => limiter.tryAcquire('k', { tokens: 0.1 })));
    expect(results.map(({ allowed }) => allowed)).toEqual([true, true, true, false]);
    expect((await limiter.peek('k')).only.remaining).toBe(0);
  });

  it('lets a token bucket burst, and no further after a long rest', async () => {
    const { limiter, clock } = await rig.manual({ rate: tokenBucket({ limit: 10, per: '1s', burst: 100 }) });
    await granted(limiter, 'k', 100);
    expect(await limiter.peek('k')).toEqual({ rate: { limit: 100, remaining: 0, resetMs: 10_000 } });
    clock.stall(DAY_MS);
    await granted(limiter, 'k', 100);
    expect(await limiter.waitTime('k', 5)).toBe(500);
    expect(await limiter.waitTime('k', 101)).toBe(Infinity);
  });

  it('lets any cost through a leaky bucket, and makes the next call wait for it', async () => {
    const { limiter } = await rig.manual({ rate: leakyBucket({ limit: 10, per: '1s' }) });
    await granted(limiter, 'k', 50);
    expect(await limiter.waitTime('k')).toBe(5000);
  });

  it('keeps a sliding window exact while its log grows, wraps and shrinks', async () => {
    const { limiter, clock } = await rig.manual({ window: slidingWindow({ limit: 1e6, per: 1000 }) });
    const times: number[] = [];
    for (const [calls, gapMs] of [
      [150, 3],
      [40, 90],
      [300, 2],
      [8, 400],
    ]) {
      for (let call = 0; call < calls; call++) {
        clock.stall(gapMs);
        times.push(clock.now());
        const lease = await limiter.tryAcquire('k', 2, { status: true });
        expect(lease.status?.window.remaining).toBe(
          1e6 - 2 * times.filter((at) => at > clock.now() - 1000).length,
        );
      }
    }
  });

  it('dates a charge that follows a cancelled one from its own moment', async () => {
    const { limiter, clock } = await rig.manual({ window: slidingWindow({ limit: 1, per: 1000 }) });
    await (await granted(limiter, 'k')).cancel();
    clock.stall(600);
    await granted(limiter, 'k');
    clock.stall(600);
    expect(await limiter.waitTime('k')).toBe(400);
  });

  it.each([
    ['day', 'America/New_York', '2027-03-14T05:00:00Z', 23 * 3_600_000],
    ['day', 'America/New_York', '2027-11-07T04:00:00Z', 25 * 3_600_000],
    ['day', 'Asia/Bangkok', '2027-01-04T16:59:59Z', 1000],
    ['week', 'UTC', '2027-01-06T00:00:00Z', 5 * DAY_MS],
    ['month', 'UTC', '2028-02-01T00:00:00Z', 29 * DAY_MS],
  ])('ends a %s in %s from %s on the calendar', async (per, timeZone, start, leftMs) => {
    const { limiter, clock } = await rig.manual(
      { quota: fixedWindow({ limit: 1, per, timeZone }) },
      Date.parse(start),
    );
    await granted(limiter, 'k');
    expect(await limiter.waitTime('k')).toBe(leftMs);
    clock.stall(leftMs - 1);
    expect((await limiter.tryAcquire('k')).allowed).toBe(false);
    clock.stall(1);
    await granted(limiter, 'k');
  });

  it('renews a calendar period that ended while the machine slept', async () => {
    const { limiter, clock } = await rig.manual({ quota: fixedWindow({ limit: 1, per: 'day' }) });
    await granted(limiter, 'k');
    clock.setWallTime(clock.now() + DAY_MS);
    expect((await limiter.tryAcquire('k')).allowed).toBe(true);
  });

  describe('budget', () => {
    it('holds until settled, and then counts what was spent', async () => {
      const { limiter } = await rig.manual({ spend: budget({ limit: 1, per: 'month' }) });
      const lease = await granted(limiter, 'k', { usd: 0.3 });
      const month = { limit: 1, resetMs: 28 * DAY_MS };
      expect((await limiter.peek('k')).spend).toEqual({ ...month, remaining: 0.7, spent: 0, held: 0.3 });
      await lease.settle({ usd: 0.1 });
      expect((await limiter.peek('k')).spend).toEqual({ ...month, remaining: 0.9, spent: 0.1, held: 0 });
    });

    it('is exact to a billionth of a dollar at nine million', async () => {
      const { limiter } = await rig.manual({ spend: budget({ limit: 9_000_000 }) });
      for (const usd of [8_999_999, 0.999999998, 1e-9, 1e-9])
        await (await granted(limiter, 'k', { usd })).settle();
      expect(await limiter.waitTime('k', { usd: 1e-9 })).toBe(Infinity);
      expect((await limiter.peek('k')).spend).toMatchObject({
        spent: 9_000_000,
        remaining: 0,
        resetMs: Infinity,
      });
    });

    it('never renews without a period, and says when it does with one', async () => {
      const { limiter, clock } = await rig.manual({
        ever: budget({ limit: 3 }),
        monthly: budget({ limit: 2, per: 'month' }),
      });
      await (await granted(limiter, 'k', { usd: 2 })).settle();
      await expect(limiter.acquire('k', { usd: 1 })).rejects.toMatchObject({
        code: 'BUDGET_EXHAUSTED',
        message: expect.stringContaining('renews at 2027-02-01T00:00:00'),
      });
      await clock.advance(400 * DAY_MS);
      await expect(limiter.acquire('k', { usd: 2 })).rejects.toThrow('"ever" of 3, which never renews');
    });
  });

  describe('adaptive', () => {
    async function setUp(options = {}) {
      const { limiter, clock } = await rig.manual({
        rate: adaptive({ limit: 100, per: '10s', min: 20, max: 115, ...options }),
      });
      const rate = async () => (await limiter.peek('k')).rate.limit;
      /** One interval of 50 calls, the first of which have the given outcomes. */
      async function interval(outcomes: Outcome[], { demand = true, latencyMs = 5 } = {}) {
        for (let call = 0; call < 50; call++) {
          const lease = await granted(limiter, 'k');
          if (demand) expect((await limiter.tryAcquire('k')).allowed).toBe(false);
          await lease.settle(undefined, { outcome: outcomes[call] ?? 'ok', latencyMs });
          clock.stall(200);
        }
        return rate();
      }
      return { limiter, clock, rate, interval };
    }

    it('halves once for a burst of throttling, again for a later one, and stops at min', async () => {
      const { limiter, clock, rate } = await setUp();
      const rates = [];
      for (let burst = 0; burst < 3; burst++) {
        const leases = [];
        for (let call = 0; call < 5; call++) {
          clock.stall(500);
          leases.push(await granted(limiter, 'k'));
        }
        for (const lease of leases) await lease.settle(undefined, { outcome: 'throttled' });
        rates.push(await rate());
      }
      expect(rates).toEqual([50, 25, 20]);
    });

    it('halves once for throttling that goes on for a moment after the cut', async () => {
      const { limiter, clock, rate } = await setUp();
      const rates = [];
      for (let call = 0; call < 6; call++) {
        await (await granted(limiter, 'k')).settle(undefined, { outcome: 'throttled' });
        rates.push(await rate());
        clock.stall(200);
      }
      expect(rates).toEqual([50, 50, 50, 50, 50, 25]);
    });

    it('climbs when each answer comes more than an interval after its call went', async () => {
      const { limiter, clock, rate } = await setUp({ limit: 2, per: '1m', min: 1 });
      const lease = await granted(limiter, 'k');
      expect((await limiter.tryAcquire('k')).allowed).toBe(false);
      clock.stall(15_000);
      await lease.settle();
      clock.stall(15_000);
      expect(await rate()).toBe(2.2);
    });

    it('climbs only while it holds calls back, and stops at max', async () => {
      const { interval } = await setUp();
      expect([await interval([], { demand: false }), await interval([]), await interval([])]).toEqual([
        100, 110, 115,
      ]);
    });

    it('stays for a few errors, and eases for more or for slow answers', async () => {
      const { interval } = await setUp({ targetLatency: '1s' });
      expect(await interval(['error', 'error'])).toBe(100);
      expect(await interval(['error', 'error', 'error'])).toBe(90);
      expect(await interval([], { latencyMs: 1001 })).toBe(81);
    });
  });
}
