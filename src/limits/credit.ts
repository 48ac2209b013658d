// Credit is what a key may spend once a budget's own allowance is gone. A key has one credit state for each unit,
// which all its budgets in that unit share. Admission counts it through `lend`, and it is spent when a lease settles.
//
// The state has a budget's fields, so that a shared store backs up both alike: all that was ever granted counts as
// `CREDITED_NANOS`, and all that was used or has expired as `SPENT_NANOS`. Its log lists every grant.
import { addNanos, Budget, CREDIT_NANOS, CREDITED_NANOS, PAST_LEFT_NANOS, SPENT_NANOS } from './budget.js';
import type { Grant } from './grant.js';
import { ENDS_MS, SINCE_MS } from './periodic.js';
import type { Plan } from './plan.js';
import type { State } from './state.js';

/** No grant expires before this. With 0, the next step works it out again. */
const NEXT_EXPIRY_MS = PAST_LEFT_NANOS;

/** The key's credit in a unit, if it was ever granted any. */
export type CreditOf = (unit: string) => State | undefined;

/** One grant of credit. `nanos` is the most that can be left of it. A grant stays listed for good, so that its id is known. */
type Lot = [idHash: number, expiresMs: number, nanos: number];

function lotsIn(log: readonly number[] = []): Lot[] {
  return Array.from({ length: log.length / 3 }, (_, lot) => [0, 1, 2].map((at) => log[3 * lot + at]) as Lot);
}

function leftNanos(credit: State): number {
  return Math.max(0, credit.get(CREDITED_NANOS) - credit.get(SPENT_NANOS));
}

/** What expires first is spent first, so what is left belongs to the grants that expire last. The rest has expired. */
function expire(credit: State, nowMs: number): void {
  const lots = lotsIn(credit.log).sort((a, b) => b[1] - a[1]);
  let unclaimedNanos = leftNanos(credit);
  credit.set(NEXT_EXPIRY_MS, Infinity);
  for (const lot of lots) {
    lot[2] = lot[1] > nowMs ? Math.min(lot[2], unclaimedNanos) : 0;
    unclaimedNanos -= lot[2];
    if (lot[2] > 0) credit.set(NEXT_EXPIRY_MS, lot[1]);
  }
  if (unclaimedNanos > 0) addNanos(credit, SPENT_NANOS, unclaimedNanos);
  credit.log = lots.flat();
}

/** Returns whether it was added, which it is not if its id has been seen. */
export function addGrant(credit: State, { idHash, expiresMs, nanos }: Grant, nowMs: number): boolean {
  if (lotsIn(credit.log).some(([known]) => known === idHash)) return false;
  if (credit.get(ENDS_MS) === 0) credit.set(SINCE_MS, nowMs);
  credit.set(ENDS_MS, Infinity);
  expire(credit, nowMs);
  credit.log?.push(idHash, expiresMs, nanos);
  addNanos(credit, CREDITED_NANOS, nanos);
  credit.set(NEXT_EXPIRY_MS, 0);
  return true;
}

/** Adds the grants of a backup's log that the state has lost. */
export function restoreGrants(credit: State, log: readonly number[]): void {
  const lots = [...lotsIn(credit.log), ...lotsIn(log)];
  credit.log = [...new Map(lots.map((lot) => [lot[0], lot])).values()].flat();
  credit.set(NEXT_EXPIRY_MS, 0);
}

/** Pays what a renewal has left owing, and tells each of the plan's budgets how much credit there is. It follows `advance`. */
export function lend({ rules }: Plan, states: readonly State[], creditOf: CreditOf, nowMs: number): void {
  for (const [index, rule] of rules.entries()) {
    if (!(rule instanceof Budget)) continue;
    const credit = creditOf(rule.unit);
    const state = states[index] as State;
    const owedNanos = -state.get(CREDIT_NANOS);
    if (credit && owedNanos > 0) addNanos(credit, SPENT_NANOS, Math.min(owedNanos, leftNanos(credit)));
    if (credit && nowMs >= credit.get(NEXT_EXPIRY_MS)) expire(credit, nowMs);
    state.set(CREDIT_NANOS, credit ? leftNanos(credit) : 0);
  }
}

interface Borrower {
  readonly rule: Budget;
  readonly state: State;
  readonly spentBeforeNanos: number;
  readonly pastOwedBeforeNanos: number;
}

function pastOwedNanos(state: State): number {
  return Math.max(0, -state.get(PAST_LEFT_NANOS));
}

/** How much of a change in spending lies beyond the budget's own allowance; below zero for a refund of credit. */
function neededNanos({ rule, state, spentBeforeNanos, pastOwedBeforeNanos }: Borrower): number {
  const changeNanos = state.get(SPENT_NANOS) - spentBeforeNanos;
  const mostNanos = changeNanos > 0 ? Math.max(0, -rule.ownLeftNanos(state)) : -state.get(CREDITED_NANOS);
  return partOf(changeNanos, mostNanos) + pastOwedNanos(state) - pastOwedBeforeNanos;
}

/** As much of `nanos` as lies between zero and `changeNanos`. */
function partOf(changeNanos: number, nanos: number): number {
  return Math.max(Math.min(0, changeNanos), Math.min(nanos, Math.max(0, changeNanos)));
}

/**
 * Runs a change to what the plan's budgets have spent, and has credit pay for what their allowances cannot.
 * Of two budgets in a unit, the one that is shorter of money decides, and the part that credit pays uses up neither's
 * allowance. So with $1 a day, $10 a month and $5 of credit, a $3 call leaves $0 today, $9 this month and $3 of credit.
 */
export function payWithCredit(
  plan: Plan,
  states: readonly State[],
  creditOf: CreditOf,
  nowMs: number,
  change: () => void,
): void {
  const borrowers: Borrower[] = [];
  for (const [index, rule] of plan.rules.entries()) {
    if (!(rule instanceof Budget && creditOf(rule.unit))) continue;
    const state = states[index] as State;
    borrowers.push({
      rule,
      state,
      spentBeforeNanos: state.get(SPENT_NANOS),
      pastOwedBeforeNanos: pastOwedNanos(state),
    });
  }
  change();
  if (borrowers.length === 0) return;
  for (const unit of new Set(borrowers.map(({ rule }) => rule.unit))) {
    const credit = creditOf(unit) as State;
    const sharing = borrowers.filter(({ rule }) => rule.unit === unit);
    const paidNanos = Math.min(leftNanos(credit), Math.max(...sharing.map(neededNanos)));
    if (paidNanos === 0) continue;
    addNanos(credit, SPENT_NANOS, paidNanos);
    // A refund may belong to a grant that has expired since.
    if (paidNanos < 0) credit.set(NEXT_EXPIRY_MS, 0);
    for (const { state, spentBeforeNanos, pastOwedBeforeNanos } of sharing) {
      // What it paid for an earlier period is no help to this one.
      const thisPeriodNanos = paidNanos - (pastOwedNanos(state) - pastOwedBeforeNanos);
      addNanos(state, CREDITED_NANOS, partOf(state.get(SPENT_NANOS) - spentBeforeNanos, thisPeriodNanos));
    }
  }
  lend(plan, states, creditOf, nowMs);
}
