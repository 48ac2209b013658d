import fc from 'fast-check';
import { memoryStore } from 'tokenweir';
import { redisStore } from 'tokenweir/redis';
import { sqliteStore } from 'tokenweir/sqlite';
import { manualClock } from 'tokenweir/testing';
import { describe, expect, it, onTestFinished } from 'vitest';
import { LearnedBucket, Refill, valuesOf } from '../../src/limits/learned-bucket.js';
import { Plan } from '../../src/limits/plan.js';
import { closedAfterTest, freshName, tempPaths } from '../stores/support.js';
import { describeRedis, startRedis } from '../support/redis.js';

const plan = new Plan({ tokens: new LearnedBucket('tokens') });
const START_MS = Date.UTC(2027, 0, 1);
const READING = {
  refill: Refill.continuous,
  size: 100,
  periodMs: 10_000,
  reserve: 0,
  level: 0,
  since: 0,
  mark: Infinity,
  ageMs: 0,
  resetInMs: 4000,
};

function bucket(store = memoryStore(), clock = manualClock(START_MS)) {
  const ledger = store.ledger(freshName(), clock);
  return {
    clock,
    take: async (amount) =>
      (await ledger.take('key', plan, [{ amounts: [amount], lateMs: 0, withStatus: true }]))[0],
    cancel: (charge) => ledger.settle('key', plan, charge, [0], undefined),
    correct: async (reading) =>
      (await ledger.adjust('key', plan, 0, valuesOf({ ...READING, ...reading })))[0],
    waitMs: async (amount) => (await ledger.inspect('key', plan, [amount])).denial?.retryAfterMs ?? 0,
  };
}

describe('a learned bucket', () => {
  it('lets everything pass and counts it, until it has a size', async () => {
    const { take } = bucket();
    expect(await take(1e9)).toMatchObject({ allowed: true, marks: [0] });
    expect(await take(5)).toMatchObject({ allowed: true, marks: [1e9] });
  });

  it.each([
    ['refills evenly', {}, 10, 1000],
    ['keeps its reserve', { reserve: 5 }, 10, 1500],
    ['lets an oversized amount go when it is full', { reserve: 5 }, 500, 10_000],
    ['waits for the end of a window', { refill: Refill.fixed }, 100, 4000],
    ['trusts a reset for what the reading counted', { refill: Refill.cautious, since: 30 }, 70, 4000],
    ['waits a period for what it did not', { refill: Refill.cautious, since: 30 }, 71, 10_000],
  ])('%s', async (_, reading, amount, expectedMs) => {
    const { take, correct, waitMs, clock } = bucket();
    await take(30);
    await correct(reading);
    expect(await waitMs(amount)).toBe(expectedMs);
    await clock.advance(expectedMs);
    expect(await waitMs(amount)).toBe(0);
  });

  it('takes off what was charged after the mark', async () => {
    const { take, correct } = bucket();
    await take(10);
    await take(25);
    expect(await correct({ level: 80, mark: 10 })).toBe(55);
  });

  it('ignores a reading older than the last', async () => {
    const { correct } = bucket();
    await correct({ level: 20 });
    expect(await correct({ level: 90, ageMs: 5000 })).toBe(20);
  });

  it('is not raised by a reading from before it was last full', async () => {
    const { take, correct, clock } = bucket();
    await correct({ level: 100 });
    await clock.advance(30_000);
    await take(90);
    expect(await correct({ level: 100, ageMs: 29_000 })).toBe(10);
  });
});

const number = (max: number) => fc.oneof(fc.nat(max), fc.double({ min: 0, max, noNaN: true }));
const correction = fc.record({
  refill: fc.constantFrom(...Object.values(Refill)),
  size: fc.constantFrom(1, 12.5, 100),
  periodMs: fc.constantFrom(700, 2300.5, 60_000),
  reserve: fc.nat(3),
  level: fc.oneof(number(120), fc.constantFrom(-7, Number.NaN)),
  since: number(20),
  mark: fc.oneof(number(200), fc.constant(Infinity)),
  ageMs: fc.oneof(number(2000), fc.constant(Infinity)),
  resetInMs: number(5000).map((ms) => ms - 1000),
});
const step = fc.record({
  elapsedMs: fc.oneof(fc.nat(50), fc.nat(3000)),
  correction: fc.option(correction, { freq: 2 }),
  amount: number(40),
  cancels: fc.boolean(),
});

async function expectSameAsMemory(makeStore) {
  let clock = manualClock(START_MS);
  const store = closedAfterTest(makeStore(() => clock.now()));
  const property = fc.asyncProperty(fc.array(step, { maxLength: 25, size: 'max' }), async (steps) => {
    clock = manualClock(START_MS);
    const buckets = [bucket(memoryStore(), clock), bucket(store, clock)];
    for (const { elapsedMs, correction, amount, cancels } of steps) {
      clock.stall(elapsedMs);
      const [expected, actual] = await Promise.all(
        buckets.map(async ({ correct, take, cancel }) => {
          const level = correction && (await correct(correction));
          const decision = await take(amount);
          if (cancels && decision.allowed) await cancel(decision);
          const { allowed, marks, wakeInMs, statuses } = decision;
          return { level, allowed, marks, wakeInMs, statuses };
        }),
      );
      expect(actual).toEqual(expected);
    }
  });
  await fc.assert(property, { seed: 7, numRuns: 80 });
}

describe('in SQLite', () => {
  const newPath = tempPaths();
  it('answers as it does in memory', () =>
    expectSameAsMemory((now) => sqliteStore({ path: newPath() }, { now })));
});

describeRedis('in Redis', () => {
  it('answers as it does in memory', async () => {
    const redis = await startRedis();
    onTestFinished(() => redis.stop());
    await expectSameAsMemory((now) => redisStore({ url: redis.url, timeout: '30s' }, { now }));
  });
});
