import { getEventListeners } from 'node:events';
import fc from 'fast-check';
import {
  type AcquireOptions,
  type Cost,
  concurrency,
  createLimiter,
  fixedWindow,
  type LimiterOptions,
  type Limits,
  leakyBucket,
  tokenBucket,
} from 'tokenweir';
import { manualClock } from 'tokenweir/testing';
import { describe, expect, it, vi } from 'vitest';

/** A limiter on the manual clock, with a record of which call went or failed, and when. */
function setUp(limits: Limits, options?: Partial<LimiterOptions>) {
  const clock = manualClock();
  const limiter = createLimiter({ limits, clock, ...options });
  const went: [string, number][] = [];
  const failed: [string, string, number][] = [];
  const call = (label: string, terms?: AcquireOptions, cost?: Cost, key = 'k') =>
    limiter.acquire(key, cost, terms).then(
      () => went.push([label, clock.now()]),
      (error) => failed.push([label, error.code ?? error, clock.now()]),
    );
  const flood = (tenant: string, count: number, terms?: AcquireOptions, cost?: Cost) => {
    for (let index = 0; index < count; index++) call(tenant, { tenant, ...terms }, cost);
  };
  return { clock, limiter, went, failed, call, flood, labels: () => went.map(([label]) => label) };
}

const oneASecond = { rate: leakyBucket({ limit: 1, per: '1s' }) };
const tokensASecond = { rate: tokenBucket({ limit: 100, per: '1s', unit: 'tokens' }) };

describe('order', () => {
  it.each(['__proto__', 'constructor', '0', ''])('keeps a line for the key %j', async (key) => {
    const { clock, limiter, call, labels } = setUp(oneASecond);
    for (const each of ['other', 'other', key, key]) call(each, undefined, 1, each);
    expect(limiter.stats(key).waiting).toBe(1);
    await clock.advance(1000);
    expect(labels()).toEqual(['other', key, 'other', key]);
    expect(limiter.stats(key).admitted).toBe(0);
  });

  it.each([concurrency({ limit: 1 }), fixedWindow({ limit: 1, per: '1h' })])(
    'waits out a pause under a lone $kind',
    async (only) => {
      const { clock, limiter, call, went } = setUp({ only });
      const startMs = clock.now();
      await limiter.pause('k', '1s');
      call('first');
      await clock.advance(2000);
      expect(went).toEqual([['first', startMs + 1000]]);
    },
  );

  it('makes a light tenant wait for at most one call of a flood, whenever it comes', async () => {
    const { clock, flood, call, labels } = setUp(oneASecond);
    flood('flood', 1000);
    for (const gapMs of [0, 3500, 20_000, 4001, 60_999]) {
      await clock.advance(gapMs);
      const before = labels().length;
      call('light', { tenant: 'light' });
      await clock.advance(2000);
      expect(labels().slice(before, before + 2)).toContain('light');
    }
  });

  it('shares by weight and by cost among backlogged tenants', async () => {
    const tenant = fc.record({
      weight: fc.integer({ min: 1, max: 5 }),
      tokens: fc.integer({ min: 20, max: 100 }),
    });
    const property = fc.asyncProperty(fc.array(tenant, { minLength: 2, maxLength: 4 }), async (tenants) => {
      const { clock, flood, labels } = setUp(tokensASecond);
      for (const [index, { weight, tokens }] of tenants.entries())
        flood(`${index}`, 1500, { weight }, { tokens });
      await clock.advance(250_000);
      const used = tenants.map(
        ({ tokens }, index) => tokens * labels().filter((label) => label === `${index}`).length,
      );
      const total = (values: number[]) => values.reduce((a, b) => a + b);
      for (const [index, { weight }] of tenants.entries()) {
        expect(
          Math.abs(used[index] / total(used) - weight / total(tenants.map((each) => each.weight))),
        ).toBeLessThan(0.01);
      }
    });
    await fc.assert(property, { seed: 3, numRuns: 6 });
  });

  it('gives no credit for idle time', async () => {
    const { clock, flood, labels } = setUp(oneASecond);
    flood('busy', 200);
    flood('rested', 1);
    await clock.advance(100_000);
    flood('rested', 50);
    await clock.advance(10_000);
    expect(
      labels()
        .slice(-10)
        .filter((label) => label === 'rested'),
    ).toHaveLength(5);
  });

  it('counts the large calls of a tenant that keeps only one in line', async () => {
    const { clock, limiter, flood, went } = setUp(tokensASecond);
    flood('small', 5000, {}, { tokens: 10 });
    let large = 0;
    void (async () => {
      for (; large < 200; large++) await limiter.acquire('k', { tokens: 100 }, { tenant: 'large' });
    })();
    await clock.advance(100_000);
    expect((large * 100) / (went.length * 10)).toBeCloseTo(1, 1);
  });

  it('does not starve a tenant behind an endless stream of newcomers', async () => {
    const { clock, flood, call, labels } = setUp(oneASecond);
    flood('old', 20);
    for (let second = 0; second < 300; second++) {
      call('new', { tenant: `new-${second}` });
      await clock.advance(1000);
    }
    expect(labels().slice(-100)).toContain('old');
  });

  it('lets a higher priority pass a blocked front at once if it fits', async () => {
    const { clock, call, went } = setUp(tokensASecond);
    call('first', {}, { tokens: 90 });
    call('large', {}, { tokens: 100 });
    call('urgent', { priority: 1 }, { tokens: 10 });
    await clock.advance(5000);
    expect(went).toEqual([
      ['first', 0],
      ['urgent', 0],
      ['large', 1000],
    ]);
  });
});

describe('timing', () => {
  it('sets one timer for a whole line, and none once it has gone', async () => {
    const { clock, limiter, flood } = setUp(oneASecond);
    limiter.tryAcquireSync('k');
    const setTimer = vi.spyOn(clock, 'setTimer');
    flood('a', 100, { timeout: '1h' });
    expect(setTimer).toHaveBeenCalledTimes(1);
    await clock.advance(100_000);
    expect(setTimer.mock.calls.filter(([, , options]) => !options?.background)).toHaveLength(100);
    expect(clock.nextTimerInMs()).toBeUndefined();
  });

  it('loses no throughput to late timers or whole milliseconds', async () => {
    const { clock, flood, went } = setUp({ rate: leakyBucket({ limit: 3000, per: '1s' }) });
    flood('a', 4000);
    for (let turn = 0; turn < 20; turn++) {
      clock.stall(30);
      await clock.advance(20);
    }
    expect(went).toHaveLength(3001);
  });

  it('earns no burst while another limit holds the line', async () => {
    const { clock, limiter, flood, went } = setUp(oneASecond);
    await limiter.pause('k', '10s');
    flood('a', 3);
    await clock.advance(20_000);
    expect(went.map(([, atMs]) => atMs)).toEqual([10_000, 11_000, 12_000]);
  });

  it('admits a call that is due just as its timeout ends, and times out the next', async () => {
    const { clock, flood, went, failed } = setUp(oneASecond);
    flood('a', 3, { timeout: '1s' });
    await clock.advance(5000);
    expect([went, failed]).toEqual([
      [
        ['a', 0],
        ['a', 1000],
      ],
      [['a', 'WAIT_TIMEOUT', 1000]],
    ]);
  });

  it('moves on at once when a large call at the front leaves', async () => {
    const { clock, call, went, failed } = setUp(tokensASecond);
    const controller = new AbortController();
    call('first', {}, { tokens: 90 });
    call('large', { signal: controller.signal }, { tokens: 100 });
    call('small', {}, { tokens: 10 });
    await clock.advance(10);
    controller.abort('changed my mind');
    await clock.advance(0);
    expect([went[1], failed]).toEqual([['small', 10], [['large', 'changed my mind', 10]]]);
  });

  it('charges nothing when one signal aborts a line whose later calls would fit', async () => {
    const { limiter, call, flood, went } = setUp(tokensASecond);
    const controller = new AbortController();
    await call('first', {}, { tokens: 50 });
    const large = call('large', { signal: controller.signal }, { tokens: 100 });
    flood('', 20, { signal: controller.signal }, { tokens: 1 });
    expect(getEventListeners(controller.signal, 'abort')).toHaveLength(1);
    controller.abort();
    await large;
    expect([went.length, (await limiter.peek('k')).rate.remaining]).toEqual([1, 50]);
    expect(getEventListeners(controller.signal, 'abort')).toHaveLength(0);
  });

  it('moves a line whose period ended while the machine slept', async () => {
    const { clock, limiter, flood, went } = setUp({ daily: fixedWindow({ limit: 2, per: 'day' }) });
    flood('a', 3);
    clock.setWallTime(86_400_000);
    expect((await limiter.tryAcquire('k')).allowed).toBe(true);
    expect(went).toHaveLength(3);
  });

  it('applies new limits to calls that are waiting', async () => {
    const { clock, limiter, call, went, failed } = setUp(oneASecond);
    call('first', {}, { tokens: 1 });
    call('counted', {}, { tokens: 60 });
    call('uncounted');
    call('later', {}, { tokens: 60 });
    await limiter.setLimits(tokensASecond);
    await clock.advance(1000);
    expect([went.slice(1), failed]).toEqual([
      [
        ['counted', 0],
        ['later', 200],
      ],
      [['uncounted', 'INVALID_ARGUMENT', 0]],
    ]);
  });
});

describe('bounds', () => {
  it('turns away the newest call of the largest tenant, over all keys', async () => {
    const { clock, limiter, call, failed } = setUp(oneASecond, { maxQueue: 3 });
    for (const label of ['goes', 'f1', 'f2', 'f3', 'f4']) call(label, { tenant: 'flood' });
    limiter.tryAcquireSync('other');
    call('light', { tenant: 'light' }, 1, 'other');
    await clock.advance(0);
    expect(failed).toEqual([
      ['f4', 'QUEUE_FULL', 0],
      ['f3', 'QUEUE_FULL', 0],
    ]);
  });

  it('gives a leaky bucket its capacity, and says when there is room', async () => {
    const { clock, limiter, flood, call, failed } = setUp(oneASecond, { maxQueuePerKey: 2 });
    flood('', 3);
    await clock.advance(400);
    await expect(limiter.acquire('k')).rejects.toMatchObject({ code: 'QUEUE_FULL', retryAfterMs: 600 });
    await clock.advance(600);
    call('again');
    await clock.advance(5000);
    expect(failed).toEqual([]);
  });

  it('reports the line, and hints at the wait behind it', async () => {
    const { clock, limiter, flood } = setUp(oneASecond);
    flood('a', 5);
    await clock.advance(2000);
    const waits = { admitted: 2, meanWaitMs: 1500, longestWaitMs: 2000, turnedAway: 0 };
    expect(limiter.stats('k')).toEqual({ waiting: 2, limitedBy: 'rate', ...waits });
    expect(await limiter.waitTime('k')).toBe(3000);
    await clock.advance(2000);
    expect([limiter.stats().admitted, limiter.stats('k').waiting]).toEqual([4, 0]);
  });

  it('ends every call exactly once and never passes a limit, whatever callers do', async () => {
    const action = fc.record({
      tenant: fc.constantFrom('a', 'b', 'c'),
      priority: fc.nat(2),
      tokens: fc.nat(120),
      timeout: fc.option(fc.nat(2000), { nil: undefined }),
      abortAfterMs: fc.option(fc.nat(1000)),
      runMs: fc.nat(500),
      gapMs: fc.nat(100),
    });
    const property = fc.asyncProperty(fc.array(action, { minLength: 20, maxLength: 60 }), async (actions) => {
      const { clock, limiter } = setUp(
        { ...tokensASecond, open: concurrency({ limit: 2 }) },
        { maxQueue: 15 },
      );
      const seen = { running: 0, mostRunning: 0, tokens: 0, overdraft: 0, ended: 0 };
      for (const { tokens, abortAfterMs, runMs, gapMs, ...terms } of actions) {
        const controller = new AbortController();
        if (abortAfterMs !== null) clock.setTimer(() => controller.abort(), abortAfterMs);
        const task = async () => {
          seen.mostRunning = Math.max(seen.mostRunning, ++seen.running);
          seen.tokens += tokens;
          seen.overdraft = Math.max(seen.overdraft, seen.tokens - 100 - clock.now() / 10);
          await new Promise<void>((resolve) => clock.setTimer(resolve, runMs));
          seen.running--;
        };
        const end = () => seen.ended++;
        limiter.schedule('k', { tokens }, task, { ...terms, signal: controller.signal }).then(end, end);
        await clock.advance(gapMs);
      }
      await clock.advance(100_000);
      expect(seen).toMatchObject({ ended: actions.length, overdraft: expect.closeTo(0) });
      expect(seen.mostRunning).toBeLessThanOrEqual(2);
      expect([limiter.stats().waiting, (await limiter.peek('k')).open.remaining]).toEqual([0, 2]);
    });
    await fc.assert(property, { seed: 4, numRuns: 40 });
  });
});
