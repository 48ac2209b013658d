import { memoryStore } from 'tokenweir';
import { manualClock } from 'tokenweir/testing';
import { describe, expect, it } from 'vitest';
import { LearnedBucket, Refill, valuesOf } from '../../../src/limits/learned-bucket.js';
import { Plan } from '../../../src/limits/plan.js';

const plan = new Plan({ tokens: new LearnedBucket('tokens') });
const START_MS = Date.UTC(2027, 0, 1);
const READING = {
  refill: Refill.continuous,
  size: 100,
  periodMs: 10_000,
  margin: 0,
  level: 0,
  since: 0,
  mark: Infinity,
  ageMs: 0,
  resetInMs: 4000,
};

function bucket() {
  const clock = manualClock(START_MS);
  const ledger = memoryStore().ledger(undefined, clock);
  return {
    clock,
    take: async (amount) =>
      (await ledger.take('key', plan, [{ amounts: [amount], lateMs: 0, withStatus: true }]))[0],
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
    ['keeps its margin', { margin: 5 }, 10, 1500],
    ['lets an oversized amount go when it is full', { margin: 5 }, 500, 10_000],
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
