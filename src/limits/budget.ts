import { knownOptions, nonNegative } from '../checks.js';
import { invalid } from '../errors.js';
import type { Period } from '../time/calendar.js';
import type { Duration } from '../time/duration.js';
import type { Instant } from '../time/instant.js';
import { FIRST_COUNTER, PeriodicRule, type Renewal, readRenewal, SEEN_MS } from './periodic.js';
import { type Limit, type LimitStatus, readUnit } from './rule.js';
import type { State } from './state.js';

export interface BudgetOptions<Unit extends string = string> {
  /** Each period's own allowance. With 0, only credit can be spent. */
  limit: number;
  /** When it renews: `'day'`, `'week'`, `'month'` or a duration. Without it, never. */
  per?: Duration | undefined;
  /** `'usd'` by default. */
  unit?: Unit | undefined;
  /** An IANA zone for a calendar period; UTC by default. */
  timeZone?: string | undefined;
  /** A moment at which a period starts, such as a billing date. The other periods are counted from it. */
  anchor?: Instant | undefined;
}

// Amounts are in whole billionths, which a double adds exactly up to 9 million units.
export const SPENT_NANOS = FIRST_COUNTER;
const HELD_NANOS = FIRST_COUNTER + 1;
/** The part of what is spent that credit paid. */
export const CREDITED_NANOS = FIRST_COUNTER + 2;
/** What leases from earlier periods still hold. */
const PAST_HELD_NANOS = FIRST_COUNTER + 3;
/** What those periods have left for them. Below zero, they have spent credit. */
export const PAST_LEFT_NANOS = FIRST_COUNTER + 4;
/** A copy of the key's credit, which credit.ts keeps up to date. A renewal may set it below zero, to what credit must pay. */
export const CREDIT_NANOS = FIRST_COUNTER + 5;
/** The fields from here on let a shared store recover from a loss of data. */
export const FIRST_SHARED_ONLY = FIRST_COUNTER + 6;
/**
 * What the leases that a store has lost were holding. Each gives its part back when it settles, but those of a dead
 * process never will. So from `LOST_UNTIL_MS` on, what is left counts as spent, as it does when a lease lapses. If it
 * is still there when the period ends, credit pays for the part that the allowance could not.
 */
export const LOST_HELD_NANOS = FIRST_COUNTER + 6;
export const LOST_UNTIL_MS = FIRST_COUNTER + 7;
export const LOST_HOLD_MS = 20_000;
/** Rises with each change, so that a shared store can tell when it has lost some. */
export const REVISION = FIRST_COUNTER + 8;
/** The fields that a process writes back after such a loss. All that was held is written back as `LOST_HELD_NANOS`. */
export const BACKED_UP = [REVISION, SPENT_NANOS, CREDITED_NANOS, LOST_HELD_NANOS] as const;
/** The first of four fields that say how much of each `BACKED_UP` field has been written back. */
export const FIRST_RESTORED = REVISION + 1;
/** No other limit has this many fields, so a store knows a key's money by it. */
export const BUDGET_WIDTH = FIRST_RESTORED + BACKED_UP.length;

const NANOS = 1e9;
export const LARGEST_USD = 9_000_000;
const ALL_TIME: Period = { startMs: 0, endMs: Infinity };
const NEVER: Renewal = { perMs: undefined, periodId: 'never', anchorMs: 0, periods: () => ALL_TIME };

/** Nothing that costs something rounds to nothing. */
export function toNanos(amount: number): number {
  return amount > 0 ? Math.max(1, Math.round(amount * NANOS)) : 0;
}

/** Changes a count, which stops at zero. */
export function addNanos(state: State, field: number, nanos: number): void {
  state.set(field, Math.max(0, state.get(field) + nanos));
  state.set(REVISION, state.get(REVISION) + 1);
}

export function allHeldNanos(state: State): number {
  return state.get(HELD_NANOS) + state.get(LOST_HELD_NANOS);
}

/** The part of what is held that now counts as spent. */
function lapsedNanos(state: State): number {
  return state.get(SEEN_MS) < state.get(LOST_UNTIL_MS) ? 0 : state.get(LOST_HELD_NANOS);
}

export class Budget extends PeriodicRule {
  readonly kind = 'budget';
  declare readonly unit: string;
  readonly width = BUDGET_WIDTH;
  override readonly holds = true;
  private readonly limitNanos: number;

  /** With enough credit any amount can pass, so the capacity has no bound. */
  constructor(limit: number, unit: string, renewal: Renewal) {
    super({ limit, unit }, Infinity, renewal);
    this.limitNanos = toNanos(limit);
  }

  /** What is left of the period's own allowance, whatever is held. It is below zero after an overrun. */
  ownLeftNanos(state: State): number {
    return this.limitNanos - state.get(SPENT_NANOS) + state.get(CREDITED_NANOS);
  }

  /** Credit never pays for an overrun from before it was granted, nor for a limit that was lowered. */
  private leftNanos(state: State, refunded: boolean): number {
    const pastShortNanos = state.get(PAST_HELD_NANOS) - Math.max(0, state.get(PAST_LEFT_NANOS));
    const creditNanos = state.get(CREDIT_NANOS) - (refunded ? 0 : Math.max(0, pastShortNanos));
    const ownNanos = this.ownLeftNanos(state);
    const unspentNanos = creditNanos > 0 ? Math.max(0, ownNanos) + creditNanos : ownNanos;
    return unspentNanos - (refunded ? lapsedNanos(state) : allHeldNanos(state));
  }

  protected used(state: State): number {
    return state.get(SPENT_NANOS) + allHeldNanos(state);
  }

  /** Leases that stay open through a second renewal are pooled with the newer ones, so the credit that they hold stays held. */
  protected override renew(state: State): void {
    const afterLostNanos = Math.max(0, this.ownLeftNanos(state)) - state.get(LOST_HELD_NANOS);
    let [heldNanos, leftNanos] = [state.get(HELD_NANOS), Math.max(0, afterLostNanos)];
    const olderNanos = state.get(PAST_HELD_NANOS);
    if (olderNanos > 0) {
      leftNanos =
        Math.min(leftNanos, heldNanos) + Math.min(Math.max(0, state.get(PAST_LEFT_NANOS)), olderNanos);
      heldNanos += olderNanos;
    }
    super.renew(state);
    state.set(PAST_HELD_NANOS, heldNanos);
    state.set(PAST_LEFT_NANOS, leftNanos);
    state.set(CREDIT_NANOS, Math.min(0, afterLostNanos));
  }

  waitMs(state: State, amount: number, nowMs: number, refunded: boolean): number {
    const nanos = toNanos(amount);
    if (nanos <= this.leftNanos(state, refunded)) return 0;
    return nanos > this.limitNanos + state.get(CREDIT_NANOS) ? Infinity : this.renewsInMs(nowMs);
  }

  charge(state: State, amount: number): number {
    addNanos(state, HELD_NANOS, toNanos(amount));
    return this.currentMark(state);
  }

  override release(state: State, amount: number, mark: number): void {
    const isCurrent = mark === this.currentMark(state);
    addNanos(state, isCurrent ? HELD_NANOS : PAST_HELD_NANOS, -toNanos(amount));
    this.undoRefund(state, amount, mark);
  }

  refund(state: State, amount: number, mark: number): void {
    this.spend(state, -toNanos(amount), mark);
  }

  override undoRefund(state: State, amount: number, mark: number): void {
    this.spend(state, toNanos(amount), mark);
  }

  /** A lease spends in the period in which it was taken. */
  private spend(state: State, nanos: number, mark: number): void {
    if (mark === this.currentMark(state)) addNanos(state, SPENT_NANOS, nanos);
    else state.set(PAST_LEFT_NANOS, state.get(PAST_LEFT_NANOS) - nanos);
  }

  addDebt(state: State, amount: number): void {
    addNanos(state, SPENT_NANOS, toNanos(amount));
  }

  override inherit(state: State, sibling: State): void {
    super.inherit(state, sibling);
    addNanos(state, SPENT_NANOS, state.get(HELD_NANOS));
    state.set(HELD_NANOS, 0);
    state.set(PAST_HELD_NANOS, 0);
  }

  /** Rounds each side, not their difference, so that what stays spent is exactly the actual cost. */
  override overrun(charged: number, actual: number): number {
    return (toNanos(actual) - toNanos(charged)) / NANOS;
  }

  /**
   * Sets what this period has spent, and answers with what it was. Credit is neither drawn nor returned.
   * The revision leaps to the time in microseconds, which no backup from before the correction can pass.
   */
  override adjust(state: State, [spent = 0]: readonly number[], nowMs: number): number[] {
    const wasSpent = (state.get(SPENT_NANOS) + lapsedNanos(state)) / NANOS;
    addNanos(state, LOST_HELD_NANOS, -lapsedNanos(state));
    state.set(SPENT_NANOS, toNanos(spent));
    state.set(CREDITED_NANOS, Math.min(state.get(CREDITED_NANOS), toNanos(spent)));
    state.set(REVISION, Math.max(state.get(REVISION) + 1, Math.floor(nowMs * 1000)));
    for (const [index, field] of BACKED_UP.entries()) state.set(FIRST_RESTORED + index, state.get(field));
    return [wasSpent];
  }

  status(state: State, nowMs: number): LimitStatus {
    const status: LimitStatus = {
      limit: this.limit,
      remaining: Math.max(0, this.leftNanos(state, false)) / NANOS,
      resetMs: Math.ceil(this.perMs === undefined ? this.idleAtMs(state) : this.renewsInMs(nowMs)),
      spent: (state.get(SPENT_NANOS) + lapsedNanos(state)) / NANOS,
      held: (allHeldNanos(state) - lapsedNanos(state)) / NANOS,
    };
    if (state.get(CREDIT_NANOS) > 0) status.credit = state.get(CREDIT_NANOS) / NANOS;
    return status;
  }
}

/** A lease holds its cost until it settles, and `spent + held` never passes `limit` and the key's credit at admission. */
export function budget<Unit extends string = 'usd'>(
  options: BudgetOptions<Unit>,
): Limit<NoInfer<Unit>> & { readonly kind: 'budget' };
export function budget(options: BudgetOptions): Limit {
  knownOptions('budget', options, ['limit', 'per', 'unit', 'timeZone', 'anchor']);
  const { per, timeZone, anchor } = options;
  const limit = nonNegative("budget's limit", options.limit);
  const unit = readUnit('budget', options.unit ?? 'usd');
  if (unit === 'usd' && limit > LARGEST_USD) throw invalid("budget's limit", 'at most $9,000,000', limit);
  const renews = per !== undefined || timeZone !== undefined || anchor !== undefined;
  return new Budget(limit, unit, renews ? readRenewal('budget', per as Duration, timeZone, anchor) : NEVER);
}
