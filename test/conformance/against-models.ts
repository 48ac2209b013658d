import fc from 'fast-check';
import type { Lease } from 'tokenweir';
import { expect, it } from 'vitest';
import { type Entry, type History, type Kind, kinds, models, type Size } from './models.js';
import type { Rig } from './rig.js';

const size = fc.record({ limit: fc.integer({ min: 1, max: 12 }), per: fc.constantFrom(700, 1000, 3000) });
const step = fc.oneof(
  { weight: 5, arbitrary: fc.record({ take: fc.nat(7) }) },
  { weight: 3, arbitrary: fc.record({ passMs: fc.oneof(fc.nat(400), fc.constantFrom(700, 1000, 2999)) }) },
  { weight: 2, arbitrary: fc.record({ settle: fc.nat(), actual: fc.nat(15) }) },
  { weight: 1, arbitrary: fc.record({ cancel: fc.nat() }) },
);
const steps = fc.array(step, { minLength: 10, maxLength: 40 });
type Steps = typeof steps extends fc.Arbitrary<infer Value> ? Value : never;

export function againstModels(rig: Rig, numRuns: number) {
  /** Runs scripts against the limiter and the models side by side, each script on a key of its own. */
  async function checker() {
    const { clock, another } = await rig.manual({});
    let runs = 0;
    return async (chosen: [Kind, Size][], script: Steps) => {
      const key = `run-${runs++}`;
      const limiter = another(
        Object.fromEntries(chosen.map(([kind, size], index) => [`${index}`, models[kind].make(size)])),
      );
      const history: History = { entries: [], changes: [] };
      const open: { lease: Lease; entry: Entry }[] = [];
      const fits = (amount: number, at: number) =>
        chosen.every(([kind, size]) => models[kind].fits(history, amount, at, size));
      const mayWaitOnLeases = () =>
        open.length > 0 && chosen.some(([kind]) => kind === 'budget' || kind === 'concurrency');

      async function take(amount: number, now: number) {
        const statedMs = await limiter.waitTime(key, { tokens: amount });
        const result = await limiter.tryAcquire(key, { tokens: amount });
        expect(result.allowed).toBe(fits(amount, now));
        expect(statedMs).toBe(result.allowed ? 0 : result.retryAfterMs);
        if (result.allowed) {
          const entry = { at: now, amount, open: true };
          history.entries.push(entry);
          history.changes.push({ at: now, delta: amount });
          open.push({ lease: result, entry });
        } else if (result.retryAfterMs === Infinity) {
          expect(fits(amount, now + 1e9)).toBe(false);
        } else if (!mayWaitOnLeases()) {
          expect([
            fits(amount, now + result.retryAfterMs - 1),
            fits(amount, now + result.retryAfterMs),
          ]).toEqual([false, true]);
        }
      }

      async function close(pick: number, actual: number | undefined, now: number) {
        const [{ lease, entry }] = open.splice(pick % open.length, 1);
        await (actual === undefined ? lease.cancel() : lease.settle({ tokens: actual }));
        const delta = (actual ?? 0) - entry.amount;
        entry.open = false;
        history.changes.push({ at: now, delta });
        if (delta > 0) history.entries.push({ at: now, amount: delta, open: false });
        else entry.amount += delta;
      }

      for (const next of script) {
        if ('passMs' in next) clock.stall(next.passMs);
        else if ('take' in next) await take(next.take, clock.now());
        else if (open.length === 0) continue;
        else if ('settle' in next) await close(next.settle, next.actual, clock.now());
        else await close(next.cancel, undefined, clock.now());
      }
      for (const { lease } of open) await lease.cancel();
    };
  }

  it.each(kinds)('%s decides, waits, refunds and owes as its naive model does', async (kind) => {
    const check = await checker();
    const property = fc.asyncProperty(size, steps, (chosen, script) => check([[kind, chosen]], script));
    await fc.assert(property, { seed: 1, numRuns });
  });

  it('charges all of several limits or none, and states the wait for them all', async () => {
    const check = await checker();
    const several = fc.array(fc.tuple(fc.constantFrom(...kinds), size), { minLength: 2, maxLength: 3 });
    await fc.assert(fc.asyncProperty(several, steps, check), { seed: 2, numRuns: 3 * numRuns });
  });

  it.each(kinds)('%s grants nothing when the clock steps back, or returns', async (kind) => {
    const { limiter, clock } = await rig.manual({ only: models[kind].make({ limit: 1, per: 60_000 }) });
    const allowed = async () => (await limiter.tryAcquire('k', { tokens: 1 })).allowed;
    const trueMs = clock.now();
    expect(await allowed()).toBe(true);
    for (const wallMs of [trueMs - 1, trueMs - 3_600_000, trueMs - 61_000, trueMs]) {
      clock.setWallTime(wallMs);
      expect(await allowed()).toBe(false);
    }
  });

  it.each(kinds.filter((kind) => kind !== 'concurrency'))(
    '%s states a true wait after the clock steps back',
    async (kind) => {
      const { limiter, clock } = await rig.manual({ only: models[kind].make({ limit: 1, per: 1000 }) });
      await (await limiter.acquire('k', { tokens: 1 })).settle();
      clock.setWallTime(clock.now() - 5000);
      clock.stall((await limiter.waitTime('k', { tokens: 1 })) - 1);
      expect((await limiter.tryAcquire('k', { tokens: 1 })).allowed).toBe(false);
      clock.stall(1);
      expect((await limiter.tryAcquire('k', { tokens: 1 })).allowed).toBe(true);
    },
  );
}
