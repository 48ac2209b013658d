// The words of this folder:
// - A *reading* is what one response says about one limit: its size, what remains, and when it resets.
// - A *refusal* here is the provider's, such as a 429. A *denial* is our own answer that a call must wait.
// - A limit is *stated* if readings tell of it. An *unstated* one is found by *trial*, from what is refused.
// - A limit's *level* is how much of it remains, and a *correction* sets the store's copy of that from a reading.
// - *Noise* is the share of calls that a provider refuses whatever our pace.
// - A call's *turn* is the time that it takes up at the current pace. At 5 calls a second, a turn is 200 ms.
// - A *closure* is the time from a refusal that proves a limit until a call is let in again.
import { KEPT_MS } from '../../limits/learned-bucket.js';
import type { Amounts } from '../../limits/plan.js';
import { denialBy } from '../../stores/steps.js';
import type { Ask, Awaitable, Charge, Decision, Denial, Ledger } from '../../stores/store.js';
import type { Clock } from '../../time/clock.js';
import type { Demand } from '../cost/estimate.js';
import type { Reading, Usage } from '../protocol/types.js';
import { UsageAverages } from './charge-model.js';
import * as C from './constants.js';
import { Fleet, OPEN_CALLS, TURNS } from './fleet.js';
import { Arrivals, ColdStart, Spacer } from './release.js';
import { type Entry, type Load, loadOf, NO_LOAD, plus, SendLog } from './send-log.js';
import type { StatedLimit } from './stated-limit.js';
import { Layout, StatedLimits } from './stated-limits.js';
import type { HeardOutcome, LearnedLimit, TooLarge, TrackedAttempt, Wait } from './types.js';
import { type OpenCall, UnstatedLimits } from './unstated-limits.js';

export interface LearnerOptions {
  ledger: Ledger;
  key: string;
  clock: Clock;
  /** Called when a call that was denied may now pass. */
  wake: () => void;
}

type Answers = (TrackedAttempt | Denial)[];

interface LoadAsk extends Ask {
  readonly load: Load;
}

const UNKNOWN_WAIT_HINT_MS = 1000;

/**
 * What is known of one endpoint's limits. A call first passes this process's own gates, which are the unstated limits
 * and the spacing of a backlog, and then the stated limits in the store. docs/pacing.md tells how each is learned.
 */
export class Learner {
  readonly #ledger: Ledger;
  readonly #key: string;
  readonly #clock: Clock;
  readonly #wake: () => void;
  readonly #sendLog = new SendLog();
  readonly #averages = new UsageAverages();
  readonly #stated: StatedLimits;
  readonly #unstated = new UnstatedLimits(this.#sendLog);
  readonly #fleet: Fleet;
  readonly #spacer = new Spacer();
  readonly #arrivals = new Arrivals();
  #coldStart: ColdStart | undefined = new ColdStart();
  /** Calls that have passed our own gates, and wait for the store's answer. */
  #reserved = 0;
  #lastSentAtMs: number | undefined;
  /** The end of the latest pause, whichever process began it. */
  #pausedUntilMs = -Infinity;
  #isPauseUnwritten = false;
  /** Whether a call waits at one of our own gates, which no change in the store would wake. */
  #isHolding = false;

  constructor({ ledger, key, clock, wake }: LearnerOptions) {
    this.#ledger = ledger;
    this.#key = key;
    this.#clock = clock;
    this.#wake = wake;
    this.#stated = new StatedLimits(ledger, key, this.#sendLog, this.#averages);
    this.#fleet = new Fleet(ledger, key, clock, this.#sendLog, this.#unstated);
  }

  /**
   * Lets calls through in order, and stops after the first denial. Send a granted call at once.
   * `calls` is how many wait or are in flight, of which the line may offer only the first.
   */
  take(demands: readonly Demand[], calls = demands.length, line = 0): Awaitable<Answers> {
    if (this.#isPauseUnwritten) this.#writePause();
    const syncing = this.#fleet.sync(this.#clock.steadyNow());
    return syncing ? syncing.then(() => this.#take(demands, calls, line)) : this.#take(demands, calls, line);
  }

  #take(demands: readonly Demand[], calls: number, line: number): Awaitable<Answers> {
    const nowMs = this.#clock.steadyNow();
    const isFirst = this.#lastSentAtMs === undefined;
    if (nowMs - (this.#lastSentAtMs ?? nowMs) > KEPT_MS / 2) {
      this.#lastSentAtMs = nowMs;
      this.#stated.restore(nowMs);
    }
    if (!this.#coldStart?.consider(demands, calls, nowMs)) this.#coldStart = undefined;
    const layout = this.#stated.layoutWith(this.#fleet.gates);
    const { asks, denial } = this.#passOwnGates(demands, calls, layout, nowMs);
    if (denial && denial.limitedBy !== 'spacing') this.#fleet.expire();
    if (asks.length === 0) return denial ? [denial] : [];

    const decisions = this.#ledger.take(this.#key, layout.plan, asks, line);
    if (!(decisions instanceof Promise) && !isFirst)
      return this.#answer(asks, decisions, layout, calls, denial);
    // The first answer is never at once, so that calls handed over together are seen together by the next take.
    return Promise.resolve(decisions).then(
      (later) => this.#answer(asks, later, layout, calls, denial),
      (error) => {
        for (const { load } of asks) this.#reserve(-1, load, nowMs);
        throw error;
      },
    );
  }

  /** A call's timer fired this late. A process that is so busy is as slow to send. */
  noteDelay(lateMs: number): void {
    this.#sendLog.noteDelay(lateMs, this.#clock.steadyNow());
  }

  /** Records a call that is sent whatever the limits say, to see whether a long wait still holds. No limit is charged. */
  probe(demand: Demand): TrackedAttempt {
    const load = loadOf(demand);
    this.#reserve(1, load, this.#clock.steadyNow());
    return this.#send(load, undefined, new Layout([]), this.#clock.steadyNow());
  }

  /** Stops every process from sending for this long. */
  pause(durationMs: number): void {
    if (durationMs > 0) this.#notePause(this.#clock.steadyNow() + durationMs);
    this.#writePause();
  }

  /** Ends any pause, here and in the store. */
  async resume(): Promise<void> {
    const nowMs = this.#clock.steadyNow();
    this.#pausedUntilMs = Math.min(this.#pausedUntilMs, nowMs);
    this.#spacer.resume(nowMs);
    this.#unstated.trials.rate.resume(nowMs);
    await this.#ledger.resume(this.#key);
  }

  get pausedForMs(): number {
    return Math.max(0, this.#pausedUntilMs - this.#clock.steadyNow());
  }

  /** The share that is left of the fullest limit, from 0 to 1; `undefined` until a limit is known. */
  get headroom(): number | undefined {
    const nowMs = this.#clock.steadyNow();
    let least = this.#unstated.headroom;
    for (const { replica, detector } of this.#stated.known)
      least = Math.min(least ?? 1, replica.remaining(nowMs) / detector.size);
    return least;
  }

  /** Both numbers, if the call is surely larger than a whole limit. */
  tooLarge(demand: Demand): TooLarge | undefined {
    return this.#stated.tooLarge(loadOf(demand), this.#clock.steadyNow());
  }

  /** The mean output of recent calls; `undefined` before any answer. */
  get typicalOutputTokens(): number | undefined {
    return this.#averages.typicalOutputTokens;
  }

  /** The share of calls that the provider lately refuses whatever our pace. */
  get refusalNoise(): number {
    return this.#unstated.noise;
  }

  learned(): LearnedLimit[] {
    const nowMs = this.#clock.steadyNow();
    return [...this.#stated.known.map((limit) => limit.describe(nowMs)), ...this.#unstated.learned()];
  }

  /** The calls that pass our own gates, and why the next does not. */
  #passOwnGates(
    demands: readonly Demand[],
    calls: number,
    layout: Layout,
    nowMs: number,
  ): { asks: LoadAsk[]; denial?: Denial } {
    const asks: LoadAsk[] = [];
    let batch = NO_LOAD;
    for (const demand of demands) {
      const load = loadOf(demand);
      const excess = this.#stated.tooLarge(load, nowMs);
      if (excess)
        return { asks, denial: denialBy(excess.name, 'COST_TOO_LARGE', Infinity, Infinity, Infinity) };
      const pausedMs = this.#pausedUntilMs - nowMs;
      if (pausedMs > 0) return { asks, denial: denialBy('pause', undefined, pausedMs, pausedMs, pausedMs) };
      this.#averages.expect(load);
      const turn = this.#unstated.trials.rate.turn(load.promptTokens);
      const amounts = layout.amounts(load, turn.lengthMs);
      batch = plus(batch, load);
      const wait =
        layout.windowWait(batch, calls - this.#unstated.open > batch.calls, nowMs) ??
        this.#unstated.slotWait(this.#unstated.open + this.#reserved, calls, nowMs) ??
        this.#coldStartWait(load, nowMs) ??
        spacing(this.#arrivals.waitMs(this.#reserved, nowMs)) ??
        this.#unstated.rateWait(load.promptTokens, this.#reserved, nowMs) ??
        spacing(this.#spacer.waitMs(this.#gapMs(layout.releaseGapMs(amounts, nowMs), nowMs), nowMs));
      this.#isHolding = wait !== undefined;
      if (wait) return { asks, denial: guessedDenial(wait) };
      this.#reserve(1, load, nowMs);
      asks.push({ load, amounts, lateMs: turn.earlierMs, withStatus: layout.countsOpen });
    }
    return { asks };
  }

  #coldStartWait(load: Load, nowMs: number): Wait | undefined {
    const waitMs = this.#coldStart?.waitMs(load, nowMs);
    if (!waitMs) return undefined;
    // A backlog has no use for the burst that a light load is allowed.
    if (!this.#coldStart?.isLight) this.#unstated.restart(nowMs);
    return { limitedBy: 'learning', waitMs, isLocal: true };
  }

  /** The gap between two calls of a backlog, which is widest near the bottom of a limit and just after a pause. */
  #gapMs(releaseGapMs: number, nowMs: number): number {
    const returningMs = C.LONGEST_GAP_MS * (1 - (nowMs - this.#pausedUntilMs) / C.RETURN_MS);
    return Math.min(C.LONGEST_GAP_MS, Math.max(releaseGapMs * this.#sendLog.fleetSize, returningMs));
  }

  /** Keeps room at our own gates for a call, or with -1 gives it up. */
  #reserve(turns: 1 | -1, load: Load, nowMs: number): void {
    if (turns > 0) this.#coldStart?.enter(load, nowMs);
    else this.#coldStart?.leave(load);
    this.#reserved += turns;
    this.#spacer.spend(turns);
    this.#unstated.spend(turns, load.promptTokens);
  }

  #notePause(untilMs: number): void {
    this.#pausedUntilMs = Math.max(this.#pausedUntilMs, untilMs);
    this.#spacer.restart(1, untilMs);
    this.#unstated.restart(untilMs);
  }

  /** A pause that meets a store's outage is written again before the next take. */
  #writePause(): void {
    const { pausedForMs } = this;
    this.#isPauseUnwritten = false;
    if (pausedForMs === 0) return;
    Promise.resolve(this.#ledger.pause(this.#key, pausedForMs)).catch(() => {
      this.#isPauseUnwritten = true;
    });
  }

  #answer(
    asks: LoadAsk[],
    decisions: Decision[],
    layout: Layout,
    calls: number,
    ownDenial: Denial | undefined,
  ): Answers {
    const nowMs = this.#clock.steadyNow();
    const answers: Answers = [];
    asks.forEach(({ load }, index) => {
      const decision = decisions[index];
      if (decision?.allowed) answers.push(this.#send(load, decision, layout, nowMs));
      else this.#reserve(-1, load, nowMs);
    });
    const denial = decisions.at(-1);
    if (denial && !denial.allowed) answers.push(this.#noteDenial(denial, calls, nowMs));
    else if (ownDenial) answers.push(ownDenial);
    this.#fleet.tell(false);
    return answers;
  }

  #noteDenial(denial: Denial, calls: number, nowMs: number): Denial {
    const { limitedBy, retryAfterMs } = denial;
    const unstated = this.#unstated;
    if (limitedBy === 'line') return denial;
    // Open calls may deny it too, and nobody knows for how long.
    const waitMs = Math.min(denial.wakeInMs, retryAfterMs);
    if (limitedBy === 'pause' || limitedBy === TURNS || limitedBy === OPEN_CALLS) this.#fleet.expire();
    if (limitedBy === TURNS) return guessedDenial(unstated.heldByRate(waitMs, nowMs));
    if (limitedBy === OPEN_CALLS)
      return guessedDenial(
        unstated.slotWait(unstated.mostOpen, calls, nowMs) ?? { limitedBy: 'learning', waitMs: 1 },
      );
    if (limitedBy === 'pause') {
      this.#notePause(nowMs + waitMs);
      return { ...denial, wakeInMs: waitMs };
    }
    const wakeInMs = Math.min(waitMs, this.#stated.reconsider(limitedBy, nowMs));
    // While calls are open a reading may yet shorten the wait, so none of it is sure.
    return {
      ...denial,
      wakeInMs,
      leastWaitMs: unstated.open > 0 ? 0 : Math.min(denial.leastWaitMs, wakeInMs),
    };
  }

  /** `charge` is `undefined` for a call that the store was not asked about. */
  #send(load: Load, charge: Charge | undefined, layout: Layout, nowMs: number): TrackedAttempt {
    const sendLog = this.#sendLog;
    this.#lastSentAtMs = nowMs;
    this.#reserved--;
    const counted = charge ? layout.counted(charge.marks) : sendLog.counted;
    const entry = sendLog.add(load, counted, this.#averages.writeMs, nowMs);
    if (charge && !layout.copyCharge(entry, charge)) this.#stated.restore(nowMs);
    const open = charge?.statuses?.at(-1);
    const othersOpen = Math.max(this.#unstated.open, open ? open.limit - open.remaining - 1 : 0);
    const call = this.#unstated.send(load, counted, othersOpen, nowMs);
    this.#averages.start();
    this.#arrivals.send(entry);
    let heard: HeardOutcome | undefined;
    let isOver = false;
    const settle = (actual: Amounts): Awaitable<void> =>
      charge && this.#ledger.settle(this.#key, layout.plan, charge, actual, undefined);
    // The store's answers to earlier takes still count the call.
    const uncount = (actual: Amounts): void => void after(settle(actual), () => sendLog.uncount(entry));
    return {
      allowed: true,
      hear: (readings, outcome) => {
        heard = outcome;
        return this.#hear(entry, call, readings, outcome);
      },
      finish: (usage) => {
        if (isOver) return;
        isOver = true;
        if (charge && heard && isTurnedAway(heard)) uncount(layout.uncounted(charge));
        else if (charge && layout.countsOpen) void settle(charge.amounts);
        this.#end(entry, call, heard?.kind === 'ok', layout.countsOpen && sendLog.hasOtherProcesses, usage);
      },
      cancel: () => {
        if (isOver) return;
        isOver = true;
        this.#exclude(entry);
        this.#arrivals.forget(entry);
        this.#spacer.spend(-1);
        this.#unstated.cancel(call);
        if (charge) layout.refund(charge);
        uncount(charge?.amounts.map(() => 0) ?? []);
        this.#end(entry, call, false, false, undefined);
      },
    };
  }

  /** Takes a call that cost nothing out of what was sent. */
  #exclude(entry: Entry): void {
    if (entry.isAnswered) return;
    this.#sendLog.exclude(entry);
    for (const { recentSends } of this.#stated.layout.limits) recentSends.exclude(entry);
  }

  #hear(entry: Entry, call: OpenCall, headers: readonly Reading[], outcome: HeardOutcome): boolean {
    const { kind, waitMs } = outcome;
    const heardAtMs = this.#clock.steadyNow();
    const isThrottled = kind === 'throttled' || kind === 'longWait';
    const isRefusal = isThrottled || kind === 'neverFits';
    if (isRefusal) this.#exclude(entry);
    else this.#sendLog.answer(entry, heardAtMs);

    let isExplained = kind === 'longWait';
    const changed: StatedLimit[] = [];
    const { transitMs } = this.#sendLog;
    for (const reading of outcome.readings.length === 0 ? headers : [...headers, ...outcome.readings]) {
      if (reading.unit === 'concurrency' && reading.limit)
        this.#unstated.noteStatedConcurrency(reading.limit);
      // Such an error names a limit, and says nothing of what is left of it.
      if (reading.source === 'body' && !isThrottled) continue;
      const limit = this.#stated.of(reading);
      // Where headers and body both tell of a limit, the headers' numbers are the fuller.
      if (!limit || changed.includes(limit)) continue;
      const observation = { reading, entry, heardAtMs, transitMs, isRefusal, waitMs };
      if (isThrottled && limit.explainsRefusal(observation)) isExplained = true;
      if (limit.read(observation)) changed.push(limit);
    }
    for (const limit of changed) {
      const { name, unit, detector } = limit;
      // A refused call is often a large one, and says little of how many others would fit.
      const typical = isRefusal && this.#sendLog.total.calls > 0 ? this.#sendLog.meanLoad : entry.load;
      this.#unstated.noteStatedRate(limit.callsPerSecond(typical), limit.source === 'headers', heardAtMs);
      if (unit === 'requests') this.#arrivals.noteLimit(name, detector.size, detector.periodMs);
    }
    if (kind === 'ok') this.#stated.prune(heardAtMs);

    let pausesAll = false;
    if (kind !== 'retryable') this.#coldStart = undefined;
    if (isThrottled) {
      this.#arrivals.forget(entry);
      pausesAll = this.#unstated.hearThrottled(call, { waitMs: waitMs ?? 0, isExplained }, heardAtMs);
    } else if (kind !== 'retryable') {
      this.#arrivals.arrive(entry, heardAtMs);
      this.#unstated.hearAnswer(call, heardAtMs);
    } else if (isTurnedAway(outcome)) {
      this.#unstated.hearOverload(call, heardAtMs);
    }
    this.#stated.correct(changed, heardAtMs);
    this.#fleet.tell(isTurnedAway(outcome));
    if (this.#isHolding) this.#wake();
    return pausesAll;
  }

  #end(entry: Entry, call: OpenCall, wasServed: boolean, isInFleet: boolean, usage: Usage | undefined): void {
    const nowMs = this.#clock.steadyNow();
    this.#sendLog.answer(entry);
    this.#arrivals.arrive(entry, nowMs);
    this.#coldStart?.leave(entry.load);
    const outputTokens = usage?.outputTokens ?? this.typicalOutputTokens ?? 0;
    const overtaken = this.#unstated.end(call);
    if (wasServed && overtaken !== undefined) {
      const hear = (inFleet: number): void => {
        this.#unstated.hearServed(call, Math.max(overtaken, inFleet), outputTokens, nowMs);
        this.#fleet.tell(false);
      };
      if (isInFleet) this.#fleet.overtakenBy(call).then(hear, () => {});
      else hear(0);
    }
    this.#averages.end();
    if (usage) {
      this.#averages.record(entry.load, usage, nowMs - entry.sentAtMs);
      const awaiting = this.#stated.layout.limits.filter((limit) => limit.awaitsUsage(nowMs));
      this.#stated.correct(awaiting, nowMs);
    }
    if (this.#isHolding) this.#wake();
  }
}

function isTurnedAway({ kind, status }: HeardOutcome): boolean {
  return (
    kind === 'throttled' ||
    kind === 'longWait' ||
    (kind === 'retryable' && (status === 503 || status === 529))
  );
}

/** Runs `next` when a step is done, which in a store in memory is at once. */
function after(step: Awaitable<void>, next: () => void): Awaitable<void> {
  return step instanceof Promise ? step.then(next) : next();
}

function spacing(waitMs: number): Wait | undefined {
  return waitMs > 0 ? { limitedBy: 'spacing', waitMs } : undefined;
}

/** The next answer may open any of our own gates, so no part of the wait for one is sure. */
function guessedDenial({ limitedBy, waitMs, isLocal = false }: Wait): Denial {
  const statedMs = limitedBy === 'concurrency' ? Math.min(waitMs, UNKNOWN_WAIT_HINT_MS) : waitMs;
  return { ...denialBy(limitedBy, undefined, statedMs, waitMs, 0), isLocal };
}
