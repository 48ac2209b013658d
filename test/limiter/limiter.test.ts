import {
  adaptive,
  budget,
  concurrency,
  createLimiter,
  fixedWindow,
  leakyBucket,
  memoryStore,
  slidingWindow,
  TokenweirError,
  tokenBucket,
  weightedWindow,
} from 'tokenweir';
import { manualClock } from 'tokenweir/testing';
import { describe, expect, it } from 'vitest';
import { startScript } from '../support/cli.js';

const limits = { rate: tokenBucket({ limit: 10, per: '1m' }), open: concurrency({ limit: 1 }) };

describe('bad definitions', () => {
  it.each([
    [
      () => tokenBucket({ limit: Number.NaN, per: '1m' }),
      "tokenBucket's limit must be a finite number above 0, but got NaN",
    ],
    [() => tokenBucket({ limit: 1, per: '1m', burst: -1 }), 'burst'],
    [
      () => tokenBucket({ limit: 1, per: '1m', units: 'tokens' } as never),
      'one of limit, per, burst, unit, but got "units"',
    ],
    [() => slidingWindow({ limit: 1, per: 'month' }), "only fixedWindow and budget take 'month'"],
    [() => weightedWindow({ limit: 1, per: 0 }), 'per must be a finite number above 0'],
    [() => leakyBucket({ limit: '5', per: '1s' } as never), 'but got "5"'],
    [() => fixedWindow({ limit: 1, per: '1M' }), 'months differ in length'],
    [() => fixedWindow({ limit: 1, per: 'day', timeZone: 'Mars/Olympus' }), 'an IANA zone'],
    [() => fixedWindow({ limit: 1, per: '1h', timeZone: 'Asia/Kolkata' }), "'day', 'week' or 'month'"],
    [() => concurrency({ limit: 1.5 }), 'a whole number'],
    [() => budget({ limit: 1e7 }), 'at most $9,000,000'],
    [() => adaptive({ limit: 5, min: 6, per: '1s' }), 'between its min'],
    [() => createLimiter({ limits: { spend: budget({ limit: 1 }) } }), 'the default forgets at exit'],
    [() => createLimiter({ limits: { rpm: { limit: 5 } } } as never), 'The limit "rpm" must be made by'],
    [() => createLimiter({ limits: limits.rate } as never), 'an object of named limits'],
    [() => createLimiter({ limits, maxQueue: Number.NaN }), 'maxQueue'],
  ])('refuses %s', (define, message) => {
    expect(define).toThrow(
      expect.objectContaining({ code: 'INVALID_ARGUMENT', message: expect.stringContaining(message) }),
    );
  });

  it.each([
    { priority: Number.NaN },
    { weight: 0 },
    { timeout: -1 },
    { tenant: 7 },
    { signal: {} },
    { timout: 1 },
  ])('refuses to wait on the terms %o', async (terms) => {
    await expect(createLimiter({ limits }).acquire('k', 1, terms as never)).rejects.toMatchObject({
      code: 'INVALID_ARGUMENT',
    });
  });

  it('refuses a key that is missing, so that callers do not share one by mistake', async () => {
    await expect(createLimiter({ limits }).tryAcquire(undefined as never)).rejects.toThrow(
      'A key must be a string',
    );
  });
});

describe('leases', () => {
  it('settle at the end of an `await using` block', async () => {
    const limiter = createLimiter({ limits, clock: manualClock() });
    {
      await using lease = await limiter.acquire('k', 3);
      expect([lease.allowed, (await limiter.peek('k')).open.remaining]).toEqual([true, 0]);
    }
    expect(await limiter.peek('k')).toMatchObject({ rate: { remaining: 7 }, open: { remaining: 1 } });
  });

  it('count as a success when disposed, and refuse feedback that is misspelt', async () => {
    const clock = manualClock();
    const limiter = createLimiter({ limits: { paced: adaptive({ limit: 10, per: '1s' }) }, clock });
    {
      await using lease = await limiter.acquire('k');
      expect((await limiter.tryAcquire('k')).allowed).toBe(false);
      await expect(lease.settle(1, { outcom: 'throttled' } as never)).rejects.toThrow('outcom');
    }
    clock.stall(10_000);
    expect((await limiter.peek('k')).paced.limit).toBe(11);
  });

  it('settle when a scheduled task throws, and tell adaptive of a 429', async () => {
    const limiter = createLimiter({
      limits: { ...limits, paced: adaptive({ limit: 8, per: '1s' }) },
      clock: manualClock(),
    });
    await expect(limiter.schedule('k', 2, () => Promise.reject({ status: 429 }))).rejects.toEqual({
      status: 429,
    });
    expect(await limiter.peek('k')).toMatchObject({
      rate: { remaining: 8 },
      open: { remaining: 1 },
      paced: { limit: 4 },
    });
  });
});

it('shares usage between limiters of one name on one memory store, and no others', () => {
  const store = memoryStore();
  const allowed = ['a', 'a', 'b'].map(
    (name) => createLimiter({ name, store, limits }).tryAcquireSync('k').allowed,
  );
  expect(allowed).toEqual([true, false, true]);
});

it('keeps a process alive for a waiting caller, and not for an idle limiter', async () => {
  const { code, stdout } = await startScript('test/limiter/fixtures/wait-and-exit.ts').exited;
  expect([code, stdout]).toEqual([0, 'admitted\n']);
});

it("lets a whole line, and a call behind it, through an outage at once with onStoreError: 'allow'", async () => {
  const clock = manualClock();
  const memory = memoryStore().ledger('a', clock);
  const outage = { isOn: false, takes: 0 };
  const shared =
    (step) =>
    async (...args) => {
      if (!outage.isOn) return memory[step](...args);
      if (step === 'take') outage.takes++;
      throw new TokenweirError('STORE_UNAVAILABLE', 'down');
    };
  const ledger = { take: shared('take'), inspect: shared('inspect'), watch: () => () => {} };
  const store = { ledger: () => ledger } as never;
  const limiter = createLimiter({ store, clock, onStoreError: 'allow', limits: { rate: limits.rate } });
  const calls = Array.from({ length: 1000 }, () => limiter.acquire('k'));
  await clock.advance(0);
  outage.isOn = true;
  expect((await limiter.tryAcquire('k')).allowed).toBe(true);
  await clock.advance(6000);
  expect([(await Promise.all(calls)).length, outage.takes]).toEqual([1000, 1]);
});
