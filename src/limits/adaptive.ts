import { knownOptions, positive } from '../checks.js';
import { invalid } from '../errors.js';
import { DAY_MS, type Duration, parseDuration } from '../time/duration.js';
import { addToBacklog, BACKLOG, drainBacklog, SEEN_MS, takeFromBacklog } from './backlog.js';
import {
  bucketPeriodId,
  type Feedback,
  type Limit,
  type LimitStatus,
  type Rate,
  type RateOptions,
  Rule,
  readRate,
  statusOf,
} from './rule.js';
import { OPEN, type State } from './state.js';

export interface AdaptiveOptions<Unit extends string = string> extends RateOptions<Unit> {
  /** The lowest rate, in units each `per`; a hundredth of `limit` by default. */
  min?: number | undefined;
  /** The highest rate; ten times `limit` by default. */
  max?: number | undefined;
  /** A call slower than this counts as an error. */
  targetLatency?: Duration | undefined;
  /** How often the rate is reviewed; 10 s by default. */
  interval?: Duration | undefined;
}

interface Tuning {
  readonly min: number;
  readonly max: number;
  readonly targetLatencyMs: number;
  readonly intervalMs: number;
}

// The backlog is in milliseconds, so that a review does not move a wait that was already stated.
/** In units each `per`; 0 until outcomes have moved it from `limit`. */
const RATE = 3;
const REVIEW_AT_MS = 4;
// Since the last review:
const OUTCOMES = 5;
const ERRORS = 6;
/** A set of bits: whether this limit has held a call back, and whether the interval began with a cut. */
const FLAGS = 7;
const HELD_BACK = 1;
const BEGAN_WITH_CUT = 2;

const CLIMB_BELOW_ERROR_RATIO = 0.01;
const EASE_ABOVE_ERROR_RATIO = 0.05;
/** A server needs a moment to feel a cut, so throttling this soon after one is the same burst. */
const BURST_MS = 1000;
const FORGET_AFTER_IDLE_MS = DAY_MS;
const SLACK_MS = 1e-6;

class Adaptive extends Rule {
  readonly kind = 'adaptive';
  readonly width = 8;
  declare readonly perMs: number;
  readonly tuning: Tuning;

  constructor(rate: Rate, tuning: Tuning) {
    super(rate, Infinity, bucketPeriodId(rate.perMs));
    this.tuning = tuning;
  }

  private bounded(rate: number): number {
    return Math.min(this.tuning.max, Math.max(this.tuning.min, rate));
  }

  private rate(state: State): number {
    return this.bounded(state.get(RATE) || this.limit);
  }

  private drainMs(state: State, amount: number): number {
    return (amount * this.perMs) / this.rate(state);
  }

  advance(state: State, nowMs: number): void {
    if (nowMs >= state.get(REVIEW_AT_MS)) this.review(state, nowMs);
    if (nowMs >= state.get(SEEN_MS) + FORGET_AFTER_IDLE_MS) state.set(RATE, 0);
    drainBacklog(state, 1, nowMs);
  }

  private review(state: State, nowMs: number): void {
    const heldBack = state.get(FLAGS) & HELD_BACK;
    if (state.get(OUTCOMES) > 0) {
      const errorRatio = state.get(ERRORS) / state.get(OUTCOMES);
      const climbs = errorRatio < CLIMB_BELOW_ERROR_RATIO && heldBack > 0;
      if (climbs) state.set(RATE, this.bounded((this.rate(state) * 11) / 10));
      if (errorRatio > EASE_ABOVE_ERROR_RATIO) state.set(RATE, this.bounded((this.rate(state) * 9) / 10));
    }
    const dueMs = state.get(REVIEW_AT_MS);
    const isOnSchedule = dueMs > 0 && nowMs < dueMs + this.tuning.intervalMs;
    // At a slow rate an answer comes intervals after its call went, while the next call is still held.
    const isUnanswered = state.get(OUTCOMES) === 0 && state.get(SEEN_MS) + state.get(BACKLOG) >= dueMs;
    this.startInterval(state, isOnSchedule ? dueMs : nowMs, isUnanswered ? heldBack : 0);
  }

  private startInterval(state: State, startMs: number, flags: number): void {
    state.set(REVIEW_AT_MS, startMs + this.tuning.intervalMs);
    state.set(OUTCOMES, 0);
    state.set(ERRORS, 0);
    state.set(FLAGS, flags);
  }

  waitMs(state: State, _amount: number, _nowMs: number, refunded: boolean): number {
    const refundMs = refunded ? this.drainMs(state, state.get(OPEN)) : 0;
    return Math.max(0, state.get(BACKLOG) - refundMs - SLACK_MS);
  }

  /** The mark is the rate at which the call went. */
  charge(state: State, amount: number, _nowMs: number, lateMs: number): number {
    addToBacklog(state, this.drainMs(state, amount), lateMs);
    return this.rate(state);
  }

  refund(state: State, amount: number): void {
    takeFromBacklog(state, this.drainMs(state, amount));
  }

  addDebt(state: State, amount: number): void {
    addToBacklog(state, this.drainMs(state, amount), 0);
  }

  override heldBack(state: State): void {
    state.set(FLAGS, state.get(FLAGS) | HELD_BACK);
  }

  override applyFeedback(
    state: State,
    { outcome, latencyMs = 0 }: Feedback,
    mark: number,
    nowMs: number,
  ): void {
    if (outcome === 'throttled') {
      this.cut(state, mark, nowMs);
      return;
    }
    state.set(OUTCOMES, state.get(OUTCOMES) + 1);
    if (outcome === 'error' || latencyMs > this.tuning.targetLatencyMs)
      state.set(ERRORS, state.get(ERRORS) + 1);
  }

  /** A call that went well above today's rate went before the last cut, and is part of the same burst. */
  private cut(state: State, rateWhenSent: number, nowMs: number): void {
    const rate = this.rate(state);
    const intervalAgeMs = nowMs - (state.get(REVIEW_AT_MS) - this.tuning.intervalMs);
    const wasJustCut = state.get(FLAGS) >= BEGAN_WITH_CUT && intervalAgeMs < BURST_MS;
    if (wasJustCut || rateWhenSent > 1.5 * rate) return;
    state.set(RATE, this.bounded(rate / 2));
    if (state.get(BACKLOG) > 0) state.set(BACKLOG, (state.get(BACKLOG) * rate) / state.get(RATE));
    this.startInterval(state, nowMs, BEGAN_WITH_CUT);
  }

  status(state: State): LimitStatus {
    const rate = this.rate(state);
    const backlogMs = Math.max(0, state.get(BACKLOG));
    return statusOf(rate, rate * (1 - backlogMs / this.perMs), backlogMs);
  }

  idleAtMs(state: State): number {
    const hasLearned =
      state.get(RATE) > 0 || state.get(ERRORS) > 0 || state.get(OUTCOMES) * state.get(FLAGS) > 0;
    const keptMs = Math.max(state.get(BACKLOG), hasLearned ? FORGET_AFTER_IDLE_MS : 0);
    return Math.max(state.get(SEEN_MS) + keptMs, state.get(REVIEW_AT_MS));
  }
}

/**
 * A paced rate that starts at `limit` and halves on throttling. At each review it climbs 10% if errors
 * were under 1% and it held calls back, and eases 10% if they were over 5%.
 */
export function adaptive<Unit extends string = 'requests'>(
  options: AdaptiveOptions<Unit>,
): Limit<NoInfer<Unit>>;
export function adaptive(options: AdaptiveOptions): Limit {
  knownOptions('adaptive', options, ['limit', 'per', 'unit', 'min', 'max', 'targetLatency', 'interval']);
  const rate = readRate('adaptive', options);
  const min = positive("adaptive's min", options.min ?? rate.limit / 100);
  const max = positive("adaptive's max", options.max ?? rate.limit * 10);
  if (rate.limit < min || rate.limit > max) {
    throw invalid("adaptive's limit", `between its min (${min}) and its max (${max})`, rate.limit);
  }
  const positiveMs = (name: string, duration: Duration): number =>
    positive(`adaptive's ${name}`, parseDuration(duration, `adaptive's ${name}`));
  const { targetLatency, interval = '10s' } = options;
  const targetLatencyMs = targetLatency === undefined ? Infinity : positiveMs('targetLatency', targetLatency);
  return new Adaptive(rate, { min, max, targetLatencyMs, intervalMs: positiveMs('interval', interval) });
}
