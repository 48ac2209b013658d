import { positive } from '../checks.js';
import { invalid } from '../errors.js';
import { type Duration, parseDuration } from '../time/duration.js';
import { copyOfLog, OPEN, type State } from './state.js';

/** A limit's definition, as `tokenBucket` and its siblings return it. It holds no usage, so limiters can share one. */
export interface Limit<Unit extends string | undefined = string | undefined> {
  readonly kind: string;
  /** What it counts; `undefined` for `concurrency`, which counts leases. */
  readonly unit: Unit;
  readonly limit: number;
  /** The length of its period (a month counts as 30 days); `undefined` if it has none. */
  readonly perMs: number | undefined;
}

export interface LimitStatus {
  limit: number;
  remaining: number;
  /** Milliseconds until it is whole again with no more traffic; `Infinity` for a used budget that never renews. */
  resetMs: number;
  /** Budgets only: what has been settled, and what open leases hold. */
  spent?: number;
  held?: number;
  /** Budgets only, while the key has credit: how much. `remaining` includes it, and `spent` what it has paid for. */
  credit?: number;
}

export interface BudgetStatus extends LimitStatus {
  spent: number;
  held: number;
}

export type Outcome = 'ok' | 'throttled' | 'error';

/** How a call went, for `adaptive`. */
export interface Feedback {
  outcome?: Outcome | undefined;
  latencyMs?: number | undefined;
}

/**
 * One algorithm's arithmetic on a key's `State`. A store calls `advance` before anything else in a step,
 * and never with a `nowMs` earlier than the last.
 */
export abstract class Rule implements Limit {
  abstract readonly kind: string;
  /** The number of fields in its state, `OPEN` included. */
  abstract readonly width: number;
  readonly unit: string | undefined;
  readonly limit: number;
  readonly perMs: number | undefined;
  /** Limits whose period ids differ keep separate states, so that neither can renew or drain the other's usage. */
  readonly periodId: string | undefined;
  /** The largest amount that can ever pass. */
  readonly capacity: number;
  /** Whether `nowMs` is wall time. Otherwise it is steady time, where the store has it. */
  readonly onWallClock: boolean = false;
  /** Whether a lease occupies it until settled, so that a shared store must reclaim a dead process's. */
  readonly holds: boolean = false;

  protected constructor(
    { unit, limit, perMs }: Omit<Limit, 'kind'>,
    capacity = limit,
    periodId = perMs?.toString(),
  ) {
    this.unit = unit;
    this.limit = limit;
    this.perMs = perMs;
    this.periodId = periodId;
    this.capacity = capacity;
  }

  /** Refills, expires or renews up to `nowMs`. */
  abstract advance(state: State, nowMs: number): void;

  /**
   * Exactly how long until `amount` fits, 0 if it does now, and `Infinity` if time alone will not do.
   * `refunded` asks what it would be at best, were every open lease cancelled.
   */
  abstract waitMs(state: State, amount: number, nowMs: number, refunded: boolean): number;

  /**
   * Takes `amount`, and returns a mark by which the charge is known when it settles.
   * `lateMs` is how long ago a waiting call was due to go.
   */
  abstract charge(state: State, amount: number, nowMs: number, lateMs: number): number;

  /** Gives back part of a charge, if the window that took it still counts. */
  abstract refund(state: State, amount: number, mark: number, nowMs: number): void;

  /** Takes an overrun, whether or not it fits. */
  abstract addDebt(state: State, amount: number, nowMs: number): void;

  abstract status(state: State, nowMs: number): LimitStatus;

  /** From when the state is as good as unused, and may be forgotten. Needs no `advance` first. */
  abstract idleAtMs(state: State): number;

  /**
   * Ranks a sibling, which is the key's state for this limit under another period, as a start for an unused state.
   * The highest is inherited. 0 or less means that none of its usage counts here.
   */
  rankSibling(sibling: State, nowMs: number): number {
    return this.idleAtMs(sibling) - nowMs;
  }

  /** Copies a sibling's usage. Its open leases will settle on the sibling, so here they stand as charged. */
  inherit(state: State, sibling: State): void {
    for (let field = OPEN + 1; field < this.width; field++) state.set(field, sibling.get(field));
    if (sibling.log) state.log = copyOfLog(sibling);
  }

  /** By how much the actual cost passed the charge; below zero if it fell short. */
  overrun(charged: number, actual: number): number {
    return actual - charged;
  }

  /** Ends a hold: the whole of the charged `amount` stands. */
  release?(state: State, amount: number, mark: number): void;

  /** Takes back a refund, if the window that gave it still counts. */
  undoRefund?(state: State, amount: number, mark: number): void;

  /** Hears that this limit was the reason for a refusal. */
  heldBack?(state: State): void;

  applyFeedback?(state: State, feedback: Feedback, mark: number, nowMs: number): void;

  /** Corrects the state from outside, in one atomic step, and answers with numbers of its own choosing. */
  adjust?(state: State, values: readonly number[], nowMs: number): number[];
}

export interface RateOptions<Unit extends string = string> {
  limit: number;
  per: Duration;
  /** What it counts: `'requests'` by default, or any name that costs carry. */
  unit?: Unit | undefined;
}

export interface Rate {
  readonly unit: string;
  readonly limit: number;
  readonly perMs: number;
}

export function readUnit(kind: string, unit: unknown): string {
  if (typeof unit === 'string' && unit !== '') return unit;
  throw invalid(`${kind}'s unit`, "a name such as 'tokens'", unit);
}

export function readPeriodMs(kind: string, per: Duration): number {
  return positive(`${kind}'s per`, parseDuration(per, `${kind}'s per`));
}

export function readRate(kind: string, { limit, per, unit = 'requests' }: RateOptions): Rate {
  return {
    limit: positive(`${kind}'s limit`, limit),
    perMs: readPeriodMs(kind, per),
    unit: readUnit(kind, unit),
  };
}

/**
 * A bucket's period only states its rate, and a program may keep adjusting it. So it is told apart by its power of
 * two, which keeps a key's states few, and still parts any two periods of which one is at least twice the other.
 */
export function bucketPeriodId(perMs: number): string {
  return `2^${Math.floor(Math.log2(perMs))}`;
}

/**
 * An excess small enough to be rounding error, so that 0.1 fits ten times in 1:
 * the least of a billionth of the size, a microsecond's flow and a ten-thousandth of a unit.
 */
export function roundingSlack(size: number, ratePerMs = Infinity): number {
  return Math.min(size * 1e-9, ratePerMs * 1e-3, 1e-4);
}

/** A status with whole milliseconds and no floating-point error. */
export function statusOf(limit: number, remaining: number, resetMs: number): LimitStatus {
  const whole = Math.round(remaining);
  const tidy = Math.abs(remaining - whole) <= roundingSlack(limit) ? whole : remaining;
  return { limit, remaining: Math.max(0, tidy), resetMs: Math.max(0, Math.ceil(resetMs - 1e-3)) };
}
