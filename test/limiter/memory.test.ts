import {
  budget,
  concurrency,
  createLimiter,
  fixedWindow,
  memoryStore,
  slidingWindow,
  tokenBucket,
  weightedWindow,
} from 'tokenweir';
import { manualClock } from 'tokenweir/testing';
import { expect, it, vi } from 'vitest';
import { MAX_NOTES, MemoryNotes } from '../../src/stores/memory/notes.js';
import { Table } from '../../src/stores/memory/table.js';
import { kinds, models } from '../conformance/models.js';

it.each(kinds)('sweeps the idle keys of %s, and then sets no timer', async (kind) => {
  const clock = manualClock();
  const [add, remove] = [vi.spyOn(Table.prototype, 'add'), vi.spyOn(Table.prototype, 'remove')];
  const limiter = createLimiter({
    clock,
    store: memoryStore(),
    limits: { only: models[kind].make({ limit: 5, per: 1000 }) },
  });
  for (let key = 0; key < 5000; key++) await limiter.schedule(`${key}`, { tokens: 1 }, () => {});
  await clock.advance(60_000);
  // The stores of earlier tests in this process may be sweeping too.
  const [table] = add.mock.contexts;
  expect(remove.mock.contexts.filter((each) => each === table).length).toBe(5000);
  const setTimer = vi.spyOn(clock, 'setTimer');
  await clock.advance(3_600_000);
  expect(setTimer).not.toHaveBeenCalled();
});

it('sweeps expired notes', async () => {
  const clock = manualClock();
  const notes = new MemoryNotes(clock);
  for (let key = 0; key < 5000; key++) notes.write(`${key}`, 'east', key % 2 ? 1000 : 3_600_000);
  notes.write('lasting', 'west', Infinity);
  await clock.advance(60_000);
  expect(notes.rows.size).toBe(2501);
  await clock.advance(3_600_000);
  expect([...notes.rows.keys()]).toEqual(['lasting']);
});

it('drops the least recently used notes when there are too many', () => {
  const notes = new MemoryNotes(manualClock());
  for (let key = 0; key < MAX_NOTES * 1.5; key++) {
    notes.write(`${key}`, 'east', Infinity);
    notes.read('0');
  }
  expect(notes.rows.size).toBeLessThanOrEqual(MAX_NOTES);
  expect(['0', '1', `${MAX_NOTES * 0.6}`].map((key) => notes.rows.has(key))).toEqual([true, false, true]);
});

it('keeps every live key whole while the idle ones around it go', async () => {
  const clock = manualClock();
  const limits = {
    bucket: tokenBucket({ limit: 1, per: '1d', burst: 9, unit: 'a' }),
    window: slidingWindow({ limit: 9, per: '1d', unit: 'b' }),
    spend: budget({ limit: 9 }),
    open: concurrency({ limit: 1 }),
  };
  const limiter = createLimiter({ clock, store: memoryStore(), limits });
  const free = { a: 0, b: 0, usd: 0 };
  for (let key = 0; key < 3000; key++) await limiter.schedule(`${key}`, free, () => {});
  await limiter.schedule('bucket', { ...free, a: 9 }, () => {});
  await limiter.schedule('spend', { ...free, usd: 4 }, () => {});
  for (let entry = 0; entry < 3; entry++) {
    clock.stall(1);
    await limiter.schedule('window', { ...free, b: 3 }, () => {});
  }
  const lease = await limiter.acquire('open', free);
  await limiter.pause('paused', '1d');
  await clock.advance(3_600_000);

  const blocker = async (key: string) => {
    const result = await limiter.tryAcquire(key, { a: 6, b: 6, usd: 6 });
    return result.allowed || result.limitedBy;
  };
  expect(await Promise.all(['bucket', 'window', 'spend', 'open', 'paused', '7'].map(blocker))).toEqual([
    'bucket',
    'window',
    'spend',
    'open',
    'pause',
    true,
  ]);
  expect(await limiter.waitTime('window', { ...free, b: 6 })).toBe(23 * 3_600_000 - 1);
  await lease.settle();
  expect(await blocker('open')).toBe(true);
});

it('remembers entries for a window that was lengthened', async () => {
  const clock = manualClock();
  const limiter = createLimiter({ clock, limits: { window: slidingWindow({ limit: 1, per: '1s' }) } });
  limiter.tryAcquireSync('k');
  await limiter.setLimits({ window: slidingWindow({ limit: 1, per: '1h' }) });
  await clock.advance(600_000);
  expect(await limiter.waitTime('k')).toBe(3_000_000);
});

it.each([
  [budget({ limit: 1, per: 'day' }), budget({ limit: 1, per: 'day', timeZone: 'America/New_York' }), 120],
  [fixedWindow({ limit: 1, per: '1h' }), fixedWindow({ limit: 1, per: '50m' }), 5],
  [weightedWindow({ limit: 1, per: '1h' }), weightedWindow({ limit: 1, per: '59m' }), 75],
])("keeps a key whose own period outlasts the common plan's (%#)", async (common, own, minutes) => {
  const clock = manualClock(Date.UTC(1970, 0, 1, 23, 59));
  const limiter = createLimiter({ clock, store: memoryStore(), limits: { quota: common } });
  await limiter.peek('other');
  await limiter.setLimits({ quota: own }, 'k');
  await limiter.schedule('k', { usd: 1 }, () => {});
  await clock.advance(minutes * 60_000);
  expect((await limiter.peek('k')).quota.remaining).toBeLessThan(1);
});

it('keeps no log of cancelled calls, so that they cannot make a window inexact', async () => {
  const clock = manualClock();
  const limiter = createLimiter({ clock, limits: { window: slidingWindow({ limit: 1, per: '1h' }) } });
  for (let call = 0; call < 70_000; call++) {
    await (await limiter.acquire('k')).cancel();
    clock.stall(1);
  }
  await limiter.acquire('k');
  expect(await limiter.waitTime('k')).toBe(3_600_000);
});

it('frees the merged entries of a very large window late by at most a thousandth of it', () => {
  const clock = manualClock();
  const [limit, per] = [100_000, 1_000_000];
  const limiter = createLimiter({ clock, limits: { window: slidingWindow({ limit, per }) } });
  for (let call = 0; call < limit; call++) {
    limiter.tryAcquireSync('k');
    clock.stall(1);
  }
  const lateMs = [1, 65_536, 70_000, limit].map((cost) => {
    const refusal = limiter.tryAcquireSync('k', cost);
    return refusal.allowed ? Number.NaN : clock.now() + refusal.retryAfterMs - (cost - 1 + per);
  });
  expect(lateMs.slice(0, 2)).toEqual([0, 0]);
  expect(lateMs.slice(2).every((ms) => ms > 0 && ms <= per / 1000)).toBe(true);
});
