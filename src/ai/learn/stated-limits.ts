import { type Correction, valuesOf } from '../../limits/learned-bucket.js';
import { type Amounts, type Limits, Plan } from '../../limits/plan.js';
import type { Charge, Ledger } from '../../stores/store.js';
import type { Reading } from '../protocol/types.js';
import type { UsageAverages } from './charge-model.js';
import { COUNTERS, OPEN_CALLS, TURNS } from './fleet.js';
import type { Entry, Load, SendLog } from './send-log.js';
import { StatedLimit } from './stated-limit.js';
import type { RateUnit, TooLarge, Wait } from './types.js';

/** Until it is first answered a process asks the store about these, which its fleet may have learned already. */
const USUAL: Readonly<Record<string, RateUnit>> = {
  requests: 'requests',
  tokens: 'tokens',
  'input-tokens': 'inputTokens',
  'output-tokens': 'outputTokens',
};
const MAX_LIMITS = 16;

/** Some limits, as a store is asked about them: the stated ones, then the counters, then a fleet's gates. */
export class Layout {
  readonly limits: readonly StatedLimit[];
  readonly gates: Limits;
  readonly plan: Plan;
  /** Where each limit is in the plan. Not its own index, since an object puts names like `60` first. */
  readonly #indexes: readonly number[];

  constructor(limits: readonly StatedLimit[], gates: Limits = {}) {
    this.limits = limits;
    this.gates = gates;
    const buckets = Object.fromEntries(limits.map(({ name, replica }) => [name, replica.rule]));
    this.plan = new Plan({ ...buckets, ...COUNTERS, ...gates });
    this.#indexes = limits.map(({ name }) => this.plan.names.indexOf(name));
  }

  /** Whether the store holds each call's place among the open ones until it is settled. */
  get countsOpen(): boolean {
    return OPEN_CALLS in this.gates;
  }

  indexOf(limit: StatedLimit): number {
    return this.#indexes[this.limits.indexOf(limit)] as number;
  }

  amounts(load: Load, turnMs: number): Amounts {
    const amounts = new Array<number>(this.limits.length);
    for (const limit of this.limits) amounts[this.indexOf(limit)] = limit.cost(load);
    amounts.push(load.calls, load.promptTokens, load.capTokens);
    if (TURNS in this.gates) amounts.push(turnMs);
    if (this.countsOpen) amounts.push(1);
    return amounts;
  }

  /** What a call that was turned away settles to. The counters leave it out. */
  uncounted({ amounts }: Charge): Amounts {
    return [...amounts].fill(0, this.limits.length, this.limits.length + Object.keys(COUNTERS).length);
  }

  /** The longest that a window makes these calls wait, beyond what the store knows. */
  windowWait(batch: Load, isBacklog: boolean, nowMs: number): Wait | undefined {
    let longest: Wait | undefined;
    for (const limit of this.limits) {
      const waitMs = limit.windowWaitMs(batch, isBacklog, nowMs);
      if (waitMs > (longest?.waitMs ?? 0)) longest = { limitedBy: limit.name, waitMs };
    }
    return longest;
  }

  releaseGapMs(amounts: Amounts, nowMs: number): number {
    let gapMs = 0;
    for (const limit of this.limits)
      gapMs = Math.max(gapMs, limit.releaseGapMs(amounts[this.indexOf(limit)] as number, nowMs));
    return gapMs;
  }

  /** Repeats the store's charge on our copies. Returns false if the store may have lost its count. */
  copyCharge(entry: Entry, { amounts, marks }: Charge): boolean {
    let isRemembered = true;
    for (const limit of this.limits) {
      const index = this.indexOf(limit);
      limit.recentSends.add(entry, limit.detector.periodMs);
      if (!limit.replica.charge(amounts[index] as number, marks[index] as number, entry.sentAtMs))
        isRemembered = false;
    }
    return isRemembered;
  }

  refund({ amounts }: Charge): void {
    for (const limit of this.limits) limit.replica.refund(amounts[this.indexOf(limit)] as number);
  }

  /** The load that the fleet had sent before the charge with these marks. */
  counted(marks: readonly number[]): Load {
    const [calls, promptTokens, capTokens] = marks.slice(this.limits.length) as [number, number, number];
    return { calls, promptTokens, capTokens };
  }
}

/** The limits that one provider has told of. What is learned of them goes to the store, where the fleet goes by it. */
export class StatedLimits {
  layout: Layout;
  readonly #ledger: Ledger;
  readonly #key: string;
  readonly #sendLog: SendLog;
  readonly #averages: UsageAverages;

  constructor(ledger: Ledger, key: string, sendLog: SendLog, averages: UsageAverages) {
    this.#ledger = ledger;
    this.#key = key;
    this.#sendLog = sendLog;
    this.#averages = averages;
    this.layout = new Layout(
      Object.entries(USUAL).map(([name, unit]) => new StatedLimit(name, unit, sendLog, averages)),
    );
  }

  /** The layout, with these as its fleet's gates from now on. */
  layoutWith(gates: Limits): Layout {
    if (gates !== this.layout.gates) this.layout = new Layout(this.layout.limits, gates);
    return this.layout;
  }

  get known(): StatedLimit[] {
    return this.layout.limits.filter(({ isKnown }) => isKnown);
  }

  /** The limit that a reading is of, made if it is new; `undefined` for a kind that cannot be followed. */
  of({ dimension: name, unit, source, limit: size }: Reading): StatedLimit | undefined {
    if (unit === 'images' || unit === 'concurrency') return undefined;
    const all = this.layout.limits;
    // An error's body has its own name for a limit that the headers show too.
    const known =
      all.find((each) => each.name === name && each.unit === unit) ??
      (source === 'body' ? all.find((each) => each.unit === unit && each.detector.size === size) : undefined);
    if (known || all.length >= MAX_LIMITS) return known;
    const limit = new StatedLimit(name, unit, this.#sendLog, this.#averages, all[0]?.recentSends);
    this.layout = new Layout([...all.filter((each) => each.name !== name), limit]);
    return limit;
  }

  /** The first limit that a call is surely larger than. */
  tooLarge(load: Load, nowMs: number): (TooLarge & { name: string }) | undefined {
    for (const limit of this.layout.limits) {
      const requested = limit.excessiveCost(load, nowMs);
      if (requested !== undefined)
        return { name: limit.name, unit: limit.unit, limit: limit.detector.size, requested };
    }
    return undefined;
  }

  correct(limits: readonly StatedLimit[], nowMs: number): void {
    for (const limit of limits) this.#write(limit, limit.correction(nowMs));
  }

  /** Tells the store again all that is known, since it may have forgotten. */
  restore(nowMs: number): void {
    for (const limit of this.known) this.#write(limit, limit.replica.snapshot(nowMs));
  }

  /** The limit of this name holds calls back. Tells the store what time has changed, and returns when to look again. */
  reconsider(name: string, nowMs: number): number {
    const limit = this.known.find((each) => each.name === name);
    if (!limit) return Infinity;
    const expiryInMs = limit.expiryInMs(nowMs);
    this.#write(limit, expiryInMs < Infinity ? limit.correction(nowMs) : limit.tryLarger(nowMs));
    return expiryInMs;
  }

  #write(limit: StatedLimit, correction: Correction | undefined): void {
    if (!correction) return;
    const { layout } = this;
    const written = this.#ledger.adjust(this.#key, layout.plan, layout.indexOf(limit), valuesOf(correction));
    // If the store is down the next take finds that out, and a later reading makes up for this one.
    if (written instanceof Promise) written.catch(() => {});
  }

  /** Stops asking the store about limits that the provider turned out not to have. */
  prune(nowMs: number): void {
    const all = this.layout.limits;
    const current = all.filter((limit) => limit.isCurrent(nowMs));
    if (current.length < all.length) this.layout = new Layout(current);
  }
}
