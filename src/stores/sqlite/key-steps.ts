// What each step does to a key. ../redis/main.lua.ts is the same in Lua.
import { addNanos, BUDGET_WIDTH, Budget, budget, LOST_HELD_NANOS, toNanos } from '../../limits/budget.js';
import { concurrency } from '../../limits/concurrency.js';
import { addGrant, payWithCredit } from '../../limits/credit.js';
import { type Amounts, Plan } from '../../limits/plan.js';
import type { Rule } from '../../limits/rule.js';
import type { State } from '../../limits/state.js';
import { reclaimRefundsOf, recordsLeases, type SharedCharge, type StoreStep } from '../shared/backend.js';
import { creditTag, KeyFact, LeaseEntry } from '../shared/format.js';
import { behindLine, charge, correct, deny, noteDenial, release, statuses, undoRefunds } from '../steps.js';
import type { Denial, Inspection } from '../store.js';
import { restore } from './backup.js';
import { isPosted, postOn } from './board.js';
import type { KeyStates } from './key-states.js';
import { decodeCharges, encodeCharges } from './record.js';
import type { StoredState } from './stored-state.js';

type Step<Op> = StoreStep & { op: Op };

interface SqliteCharge extends SharedCharge {
  /** While the key's count of reclaimed leases is still this, the lease is open, and need not be looked up. */
  readonly reclaimed: number;
}

// These plans release a dead process's leases, whose own plans are not known. Releasing does not depend on a limit's
// numbers, and only a budget does more than count the lease as closed.
const A_BUDGET = new Plan({ any: budget({ limit: 1 }) });
const ANY_OTHER = new Plan({ any: concurrency({ limit: 1 }) });

export function applyToKey(key: KeyStates, step: StoreStep, serial: number): unknown {
  const { record, time, transaction } = key;
  record.generation ||= serial;
  switch (step.op) {
    case 'take':
      return take(key, step, serial);
    case 'settle':
      return settle(key, step);
    case 'inspect':
      return inspect(key, step);
    case 'adjust':
      return adjust(key, step);
    case 'pause':
      record.pausedUntilMs = Math.max(record.pausedUntilMs, time.nowMs + step.durationMs);
      key.exists = true;
      return key.keepUntil(record.pausedUntilMs);
    case 'resume':
      record.pausedUntilMs = 0;
      key.wasFreed = true;
      return undefined;
    case 'post':
      return postOn(key, step.post, step.advances);
    case 'grant':
      key.keepUntil(Infinity);
      key.exists = key.wasFreed = true;
      return addGrant(key.state(creditTag(step.grant.unit), BUDGET_WIDTH), step.grant, time.nowMs);
    case 'reset':
      if ('plan' in step) key.statesOf(step.plan);
      return key.reset(Math.max(time.nowMs, key.fact(KeyFact.resetAtMs) + 1e-3));
    case 'restore':
      return restore(key, step.backup, serial);
    case 'renew':
      transaction.leases.renew(key.id, step.leases);
      return key.keepUntil(transaction.leases.expiresMs);
  }
  throw new Error(`SQLite has no step "${step.op}" on a key`);
}

function denialOf(
  { record, time, moment }: KeyStates,
  plan: Plan,
  states: readonly StoredState[],
  amounts: Amounts,
  isBehindLine: boolean,
): Denial | undefined {
  const leftMs = record.pausedUntilMs - time.nowMs;
  const denial = deny(plan, states, amounts, moment, leftMs > 0 ? leftMs + time.lagMs : 0);
  return denial ?? (isBehindLine ? behindLine() : undefined);
}

function take(key: KeyStates, { plan, asks, line }: Step<'take'>, serial: number): (SqliteCharge | Denial)[] {
  const states = key.statesOf(plan);
  reclaim(key, plan, states);
  const { generation, reclaimed } = key.record;
  const decisions: (SqliteCharge | Denial)[] = [];
  const isBehindLine = isPosted(key, line);
  for (const ask of asks) {
    const { amounts, lateMs, withStatus } = ask;
    const denial = denialOf(key, plan, states, amounts, isBehindLine);
    if (denial) {
      noteDenial(plan, states, denial);
      if (withStatus) denial.statuses = statuses(plan, states, key.moment);
      decisions.push(denial);
      break;
    }
    key.exists = true;
    const granted: SqliteCharge = {
      allowed: true,
      amounts,
      marks: charge(plan, states, amounts, key.moment, lateMs),
      generation,
      lease: recordsLeases(plan) ? serial + decisions.length : 0,
      released: ask.mayRelease,
      reclaimed,
      reclaimRefunds: reclaimRefundsOf(plan, ask),
      statuses: withStatus ? statuses(plan, states, key.moment) : undefined,
    };
    if (granted.lease) openLease(key, plan, granted);
    if (granted.released) release(plan, states, granted);
    decisions.push(granted);
  }
  key.keep(plan, states);
  return decisions;
}

function settle(key: KeyStates, { plan, charge: charged, actual, feedback }: Step<'settle'>): void {
  const states = key.statesOf(plan);
  const refundable = charged.generation === key.record.generation;
  payWithCredit(plan, states, key.creditOf, key.time.nowMs, () => {
    if (refundable && !charged.released) {
      if (closeLease(key, charged as SqliteCharge)) release(plan, states, charged);
      else if (charged.reclaimRefunds) undoRefunds(plan, states, charged, charged.reclaimRefunds);
    }
    const standing = refundable || charged.released ? charged : dropLostHolds(key, plan, states, charged);
    correct(plan, states, standing, { actual, feedback, refundable }, key.moment);
  });
  key.keep(plan, states);
  key.exists = key.wasFreed = true;
}

/**
 * The key has forgotten this charge. Unless a reset or a renewal is why, its budgets free the hold that was written
 * back, and are owed the whole cost.
 */
function dropLostHolds(
  key: KeyStates,
  { rules }: Plan,
  states: readonly State[],
  charged: SharedCharge,
): SharedCharge {
  const resetAtMs = key.fact(KeyFact.resetAtMs);
  const amounts = rules.map((rule, index) => {
    const mark = charged.marks[index] as number;
    const isLost =
      rule instanceof Budget &&
      (resetAtMs === 0 || mark > resetAtMs) &&
      mark >= rule.periods(key.time.nowMs).startMs;
    const amount = charged.amounts[index] as number;
    if (!isLost) return amount;
    addNanos(states[index] as State, LOST_HELD_NANOS, -toNanos(amount));
    return 0;
  });
  return { ...charged, amounts };
}

function inspect(key: KeyStates, { plan, amounts, line }: Step<'inspect'>): Inspection {
  const states = key.statesOf(plan);
  reclaim(key, plan, states);
  key.keep(plan, states);
  return {
    statuses: statuses(plan, states, key.moment),
    denial: amounts && denialOf(key, plan, states, amounts, isPosted(key, line)),
  };
}

function adjust(key: KeyStates, { plan, index, values }: Step<'adjust'>): number[] {
  const states = key.statesOf(plan);
  const answer = (plan.rules[index] as Rule).adjust?.(states[index] as StoredState, values, key.time.nowMs);
  key.keep(plan, states);
  key.exists = key.wasFreed = true;
  return answer ?? [];
}

function openLease(key: KeyStates, plan: Plan, granted: SharedCharge): void {
  const { leases } = key.transaction;
  leases.open(key.id, granted.lease, encodeCharges(plan, granted));
  key.record.reclaimAtMs = Math.min(key.record.reclaimAtMs, leases.expiresMs);
  key.keepUntil(leases.expiresMs);
}

/** Returns whether the lease was still open. */
function closeLease(key: KeyStates, { lease, reclaimed }: SqliteCharge): boolean {
  if (lease === 0) return true;
  const { leases } = key.transaction;
  const wasOpen = reclaimed === key.record.reclaimed || leases.isOpen(key.id, lease);
  leases.close(key.id, lease);
  return wasOpen;
}

/** Releases the leases that nobody has renewed. */
function reclaim(key: KeyStates, plan: Plan, states: readonly StoredState[]): void {
  const { record, time, transaction } = key;
  if (transaction.leases.hostMs < record.reclaimAtMs) return;
  const { expired, nextExpiryMs } = transaction.leases.closeExpired(key.id);
  payWithCredit(plan, states, key.creditOf, time.nowMs, () => {
    for (const { tag, entry, amount, mark } of expired.flatMap(decodeCharges)) {
      const state = key.state(tag, entry === LeaseEntry.charge ? 0 : BUDGET_WIDTH);
      const charged = { amounts: [amount], marks: [mark] };
      if (entry === LeaseEntry.refund) A_BUDGET.loneRule?.refund(state, amount, mark, time.nowMs);
      else release(entry === LeaseEntry.hold ? A_BUDGET : ANY_OTHER, [state], charged);
      key.wasFreed = true;
    }
  });
  record.reclaimed += expired.length;
  record.reclaimAtMs = nextExpiryMs;
}
