// The usage that fixtures/version-* hold. A released version's may never change: a new layout needs a new version.
import * as tokenweir from 'tokenweir';
import type { ManualClock } from 'tokenweir/testing';
import { LearnedBucket, Refill, valuesOf } from '../../src/limits/learned-bucket.js';
import { Plan } from '../../src/limits/plan.js';
import type { Charge, Ledger } from '../../src/stores/store.js';

export const NAME = 'version:1';
export const START_MS = Date.UTC(2027, 0, 15, 9, 59, 59, 500);
export const KEY = '{ผู้ใช้}';
const unit = 'tokens';

const plan = new Plan({
  bucket: tokenweir.tokenBucket({ limit: 5000, per: '1h', unit }),
  longLog: tokenweir.slidingWindow({ limit: 900, per: '1m', unit }),
  shortLog: tokenweir.slidingWindow({ limit: 900, per: 70, unit }),
  weighted: tokenweir.weightedWindow({ limit: 6000, per: '1m', unit }),
  fixed: tokenweir.fixedWindow({ limit: 7000, per: 'day', timeZone: 'Asia/Bangkok', unit }),
  leaky: tokenweir.leakyBucket({ limit: 2000, per: '1s', unit }),
  adaptive: tokenweir.adaptive({ limit: 8000, per: '1s', interval: '10s', unit }),
  slots: tokenweir.concurrency({ limit: 3 }),
  budget: tokenweir.budget({ limit: 9000, per: 'month', unit }),
  learned: new LearnedBucket(unit),
});

const amountsOf = (tokens: number) => plan.amounts({ tokens });

/** Uses every kind of limit, a pause and counters. Returns the settling of the one lease that it leaves open. */
export async function useEverything(ledger: Ledger, clock: ManualClock) {
  async function take(tokens: number) {
    clock.stall(20);
    const [charge] = await ledger.take(KEY, plan, [
      { amounts: amountsOf(tokens), lateMs: 0, withStatus: false },
    ]);
    return charge as Charge;
  }
  await ledger.pause('paused', 3_600_000);
  await ledger.count('2027-01', new Map([['calls', 41.5]]));
  const shape = { refill: Refill.cautious, size: 4000, periodMs: 30_000, margin: 11 };
  const reading = { level: 3500, since: 13, mark: Infinity, ageMs: 17, resetInMs: 9000 };
  await ledger.adjust(KEY, plan, plan.names.indexOf('learned'), valuesOf({ ...shape, ...reading }));
  for (let call = 0; call < 40; call++) {
    const outcome = call === 2 ? 'throttled' : call % 9 === 0 ? 'error' : 'ok';
    await ledger.settle(KEY, plan, await take(10), amountsOf(1.5 + (call % 13)), { outcome });
  }
  const open = await take(250);
  return () => ledger.settle(KEY, plan, open, open.amounts, undefined);
}

/** All of that, and what version 2 added: a note, and a lease with a likely cost. */
export async function useVersion2(ledger: Ledger, clock: ManualClock) {
  await ledger.writeNote('file', 'east', 60_000);
  const spend = new Plan({ spend: tokenweir.budget({ limit: 10 }) });
  await ledger.take('likely', spend, [{ amounts: [8], likely: [1.5], lateMs: 0, withStatus: false }]);
  await useEverything(ledger, clock);
}

export async function lookAtEverything(ledger: Ledger) {
  return {
    used: await ledger.inspect(KEY, plan, amountsOf(600)),
    paused: await ledger.inspect('paused', plan, amountsOf(1)),
    counters: await ledger.counters('2027-01'),
  };
}
