import fc from 'fast-check';
import * as tokenweir from 'tokenweir';
import { type ManualClock, manualClock } from 'tokenweir/testing';
import { expect, it } from 'vitest';
import { Counter, LearnedBucket, Refill, valuesOf } from '../../src/limits/learned-bucket.js';
import { Plan } from '../../src/limits/plan.js';
import type { Charge, Ledger, Store } from '../../src/stores/store.js';
import { closedAfterTest, freshName } from '../stores/support.js';

const KEY = 'key';
const START_MS = Date.UTC(2027, 3, 3, 23, 59);
const size = fc.constantFrom(1, 3, 10, 12.5, 1000);
const per = fc.constantFrom(100, 1000, 60_000, 'day');
const unit = 'tokens';
const rate = fc.record({ limit: size, per, unit: fc.constant(unit) });
const calendar = fc.record({
  limit: size,
  per: fc.constantFrom('day', 'week', 'month'),
  timeZone: fc.constantFrom('UTC', 'America/Santiago', 'Asia/Bangkok'),
  unit: fc.constant(unit),
});

const anyBudget = fc
  .oneof(rate, calendar, fc.record({ limit: size, unit: fc.constant(unit) }))
  .map(tokenweir.budget);

const LIMITS = {
  bucket: fc.tuple(rate, size).map(([options, burst]) => tokenweir.tokenBucket({ ...options, burst })),
  sliding: rate.map(tokenweir.slidingWindow),
  weighted: rate.map(tokenweir.weightedWindow),
  fixed: fc.oneof(rate, calendar).map(tokenweir.fixedWindow),
  leaky: rate.map(tokenweir.leakyBucket),
  adaptive: rate.map((options) => tokenweir.adaptive({ ...options, interval: 500, targetLatency: 50 })),
  slots: fc.integer({ min: 1, max: 5 }).map((limit) => tokenweir.concurrency({ limit })),
  budget: anyBudget,
  otherBudget: anyBudget,
  learned: fc.constant(new LearnedBucket(unit)),
  counter: fc.constant(new Counter(unit)),
};

const amount = fc.oneof(fc.constantFrom(0, 0.1, 1, 1, 2, 5), fc.double({ min: 0, max: 15, noNaN: true }));
const planIndex = fc.constantFrom(0, 0, 0, 1);
const ask = fc.record({
  amount,
  probably: fc.option(amount),
  lateMs: fc.constantFrom(0, 0, 7),
  withStatus: fc.boolean(),
});
const feedback = fc.option(
  fc.record({ outcome: fc.constantFrom('ok', 'ok', 'throttled', 'error'), latencyMs: fc.nat(60) }),
  { nil: undefined },
);
const upTo = (max: number) => fc.oneof(fc.nat(max), fc.double({ min: 0, max, noNaN: true }));
const correction = fc.record({
  refill: fc.constantFrom(...Object.values(Refill)),
  size,
  periodMs: fc.constantFrom(700, 2300.5, 60_000),
  margin: fc.nat(3),
  level: fc.oneof(upTo(15), fc.constantFrom(-7, 2000, Number.NaN)),
  since: upTo(5),
  mark: fc.oneof(upTo(50), fc.constant(Infinity)),
  ageMs: fc.oneof(upTo(2000), fc.constant(Infinity)),
  resetInMs: upTo(5000).map((ms) => ms - 1000),
});
const step = fc.oneof(
  {
    weight: 12,
    arbitrary: fc.record({
      op: fc.constant('take'),
      planIndex,
      asks: fc.array(ask, { minLength: 1, maxLength: 3 }),
    }),
  },
  {
    weight: 8,
    arbitrary: fc.record({
      op: fc.constant('settle'),
      which: fc.nat(),
      amount,
      feedback,
      twice: fc.boolean(),
    }),
  },
  { weight: 4, arbitrary: fc.record({ op: fc.constant('inspect'), planIndex, amount }) },
  { weight: 3, arbitrary: fc.record({ op: fc.constant('adjust'), planIndex, correction }) },
  {
    weight: 2,
    arbitrary: fc.record({
      op: fc.constant('grant'),
      amount: size,
      id: fc.nat(5),
      expiresMs: fc.constantFrom(200, 3000, 5e7, 2e9, 1e13).map((ms) => START_MS + ms),
    }),
  },
  { weight: 1, arbitrary: fc.record({ op: fc.constantFrom('pause', 'resume', 'reset'), ms: fc.nat(200) }) },
);
const elapsedMs = fc.oneof(
  fc.nat(50),
  fc.double({ min: 0, max: 1500, noNaN: true }),
  fc.constantFrom(0, 6e4, 4e7, 1e9),
);
/** The steps of a round are made in one tick, and so travel together. */
const rounds = fc.array(fc.record({ elapsedMs, steps: fc.array(step, { minLength: 1, maxLength: 4 }) }), {
  maxLength: 40,
  size: 'max',
});

type Step = typeof step extends fc.Arbitrary<infer Value> ? Value : never;

/** Applies steps to a ledger, and returns what can be seen of each answer. */
function player(ledger: Ledger, plans: Plan[]) {
  const open: { plan: Plan; charge: Charge }[] = [];
  const granted: (typeof open)[] = [];

  async function play(step: Step, position: number) {
    if (step.op === 'settle') {
      const [lease] = open.splice(step.which % (open.length || 1), 1);
      if (!lease) return;
      const { plan, charge } = lease;
      if (step.twice) void ledger.settle(KEY, plan, charge, charge.amounts, undefined);
      const actual = plan.amounts({ [unit]: step.amount });
      return ledger.settle(KEY, plan, { ...charge, released: step.twice }, actual, step.feedback);
    }
    if (step.op === 'grant')
      return ledger.grant(KEY, {
        unit,
        nanos: step.amount * 1e9,
        idHash: step.id,
        expiresMs: step.expiresMs,
      });
    if ('ms' in step) {
      // A shared store does not keep a key that was only refused; a pause of no length makes both keep it.
      return void (await Promise.all([ledger[step.op](KEY, step.ms), ledger.pause(KEY, 0)]));
    }
    const plan = plans[step.planIndex];
    if (step.op === 'inspect') return ledger.inspect(KEY, plan, plan.amounts({ [unit]: step.amount }));
    if (step.op === 'adjust') {
      // Where there is no learned bucket, a limit that cannot be adjusted must be left alone.
      const index = Math.max(0, plan.names.indexOf('learned'));
      return plan.rules.length > 0 && ledger.adjust(KEY, plan, index, valuesOf(step.correction));
    }
    const asks = step.asks.map((ask) => ({
      ...ask,
      amounts: plan.amounts({ [unit]: ask.amount }),
      likely: ask.probably ? plan.amounts({ [unit]: ask.probably }) : undefined,
    }));
    const decisions = await ledger.take(KEY, plan, asks);
    granted[position] = decisions.flatMap((charge) => (charge.allowed ? [{ plan, charge }] : []));
    return decisions.map((decision) => ({
      ...decision,
      generation: 0,
      lease: 0,
      reclaimed: 0,
      reclaimRefunds: 0,
    }));
  }

  return async (steps: Step[]) => {
    const answers = await Promise.all(steps.map(play));
    open.push(...granted.splice(0).flat());
    return answers;
  };
}

/** Holds a shared store to the memory store, number for number. `makeStore` must take its time from `now`. */
export function matchesMemory(makeStore: (now: () => number) => Store) {
  async function rig() {
    let clock: ManualClock;
    const store = closedAfterTest(makeStore(() => clock.now()));
    return async (plans: Plan[]) => {
      clock = manualClock(START_MS);
      const players = [tokenweir.memoryStore(), store].map((each) =>
        player(each.ledger(freshName(), clock), plans),
      );
      const round = async (elapsedMs: number, steps: Step[]) => {
        clock.stall(elapsedMs);
        const [expected, actual] = await Promise.all(players.map((play) => play(steps)));
        expect(actual).toEqual(expected);
      };
      await round(0, [{ op: 'pause', ms: 0 }]);
      return round;
    };
  }

  const kinds = Object.keys(LIMITS);
  const anyKinds = fc.shuffledSubarray(kinds, { minLength: 1, maxLength: 3 });
  const besideLearned = fc.shuffledSubarray(kinds, { maxLength: 1 }).map((others) => [...others, 'learned']);

  it.each([
    ['changing plans', anyKinds],
    ['a learned bucket', besideLearned],
    ['two budgets', fc.constant(['budget', 'otherBudget'])],
  ])('answers random steps under %s as the memory store does', async (_, names) => {
    const start = await rig();
    const planOf = (chosen: string[]) =>
      fc
        .record(Object.fromEntries(chosen.map((name) => [name, LIMITS[name]])))
        .map((limits) => new Plan(limits));
    const plans = names.chain((chosen) =>
      fc.tuple(planOf(chosen), fc.shuffledSubarray(chosen).chain(planOf)),
    );
    const property = fc.asyncProperty(plans, rounds, async (pair, script) => {
      const round = await start(pair);
      for (const { elapsedMs, steps } of script) await round(elapsedMs, steps);
    });
    await fc.assert(property, { seed: 4, numRuns: Number(process.env.DIFFERENTIAL_RUNS ?? 40) });
  });

  it('brings state up to now before each of the steps of one tick', async () => {
    const round = await (await rig())([new Plan({ learned: new LearnedBucket(unit) })]);
    const take: Step = { op: 'take', planIndex: 0, asks: [{ amount: 5, lateMs: 0, withStatus: true }] };
    const full = { refill: Refill.continuous, size: 10, periodMs: 1e6, margin: 0, level: 10, since: 0 };
    const reading = (ageMs: number): Step => ({
      op: 'adjust',
      planIndex: 0,
      correction: { ...full, mark: Infinity, ageMs, resetInMs: 0 },
    });
    await round(0, [reading(0), take]);
    // The refund fills the bucket for an instant, so an older reading must not raise it.
    const cancel: Step = { op: 'settle', which: 0, amount: 0, feedback: undefined, twice: false };
    await round(1000, [cancel, take, reading(500)]);
  });

  it("keeps a sliding window's long log as it grows, is refunded and drains", async () => {
    const limit = tokenweir.slidingWindow({ limit: 400, per: 1000, unit });
    const round = await (await rig())([new Plan({ limit })]);
    for (const [index, which] of fc.sample(fc.nat(), { seed: 4, numRuns: 900 }).entries()) {
      const isBusy = index % 450 < 380;
      await round(isBusy ? 1 + (which % 5) : 25, [
        { op: 'take', planIndex: 0, asks: [{ amount: isBusy ? which % 4 : 0, lateMs: 0, withStatus: true }] },
        which % 3 === 0
          ? { op: 'settle', which, amount: which % 2, feedback: undefined, twice: false }
          : { op: 'inspect', planIndex: 0, amount: which % 400 },
      ]);
    }
  });
}
