import { budget } from '../../limits/budget.js';
import { concurrency } from '../../limits/concurrency.js';
import { type Amounts, Plan } from '../../limits/plan.js';
import type { Rule } from '../../limits/rule.js';
import { ForwardTime } from '../../time/forward-time.js';
import { recordsLeases, type SharedCharge, type Step } from '../shared/backend.js';
import { advance, charge, correct, deny, type Moment, noteDenial, release, statuses } from '../steps.js';
import type { Ask, Denial, Inspection } from '../store.js';
import type { StoreFile } from './file.js';
import { type StateRecord, StoredState } from './stored-state.js';

/** A row of `keys`. */
export interface KeyRecord {
  generation: number;
  /** The latest time that the key has seen. */
  seenMs: number;
  /** When the row may be swept. */
  idleAtMs: number;
  pausedUntilMs?: number | undefined;
  /** No lease expires before this. */
  reclaimAtMs?: number | undefined;
  states: Record<string, StateRecord>;
}

/** A row of `leases`. It names its states, because the process that reclaims it may have other limits. */
interface LeaseRecord {
  stateIds: readonly string[];
  kinds: readonly string[];
  amounts: Amounts;
  marks: readonly number[];
}

export interface Occasion {
  readonly file: StoreFile;
  readonly nowMs: number;
  /** The host's clock, by which leases expire even when a test sets `nowMs`. */
  readonly hostMs: number;
  readonly leaseMs: number;
}

// Releasing does not depend on a limit's numbers, and only a budget does more than count the lease as closed.
const A_BUDGET = new Plan({ any: budget({ limit: 1 }) });
const ANY_OTHER = new Plan({ any: concurrency({ limit: 1 }) });

export function deleteKeys(file: StoreFile, ids: readonly string[]): void {
  const among = 'IN (SELECT value FROM json_each(?))';
  for (const rows of ['keys WHERE id', 'leases WHERE key', 'log_pages WHERE key']) {
    file.run(`DELETE FROM ${rows} ${among}`, JSON.stringify(ids));
  }
}

/** One key, for the length of a transaction. */
export class StoredKey {
  /** Whether a waiting call might now pass. */
  wasFreed = false;
  readonly #id: string;
  readonly #occasion: Occasion;
  readonly #time = new ForwardTime();
  readonly #moment: Moment = { steady: this.#time, wall: this.#time };
  readonly #states = new Map<string, StoredState>();
  #record: KeyRecord;
  /** A key that was only looked at is not stored. */
  #exists: boolean;

  constructor(id: string, record: KeyRecord | null, occasion: Occasion) {
    this.#id = id;
    this.#occasion = occasion;
    this.#exists = record !== null;
    this.#record = record ?? blankRecord();
    this.#time.observe(this.#record.seenMs);
    this.#time.observe(occasion.nowMs);
  }

  apply(step: Step, serial: number): unknown {
    this.#record.generation ||= serial;
    switch (step.op) {
      case 'take':
      case 'takeAlike':
        return this.#take(step.plan, step.asks, serial);
      case 'settle':
        return this.#settle(step);
      case 'inspect':
        return this.#inspect(step.plan, step.amounts);
      case 'adjust':
        return this.#adjust(step.plan, step.index, step.values);
      case 'pause':
        return this.#pause(step.durationMs);
      case 'resume':
        return this.#resume();
      case 'reset':
        return this.#reset();
      case 'renew':
        return this.#renew(step.leases);
    }
    throw new Error(`SQLite has no step "${step.op}" on a key`);
  }

  #state(stateId: string, width: number): StoredState {
    let state = this.#states.get(stateId);
    if (!state) {
      this.#record.states[stateId] ??= { fields: new Array(width).fill(0) };
      state = new StoredState(this.#record.states[stateId], this.#occasion.file, this.#id, stateId);
      this.#states.set(stateId, state);
    }
    return state;
  }

  #currentStates(plan: Plan): StoredState[] {
    const states = plan.rules.map((rule, index) => this.#state(plan.stateIds[index] as string, rule.width));
    advance(plan, states, this.#moment);
    return states;
  }

  /** A slot lasts as long as its lease, which keeps the row by itself. */
  #keep({ rules }: Plan, states: readonly StoredState[]): void {
    for (const [index, rule] of rules.entries()) {
      if (rule.kind !== 'concurrency') this.#keepUntil(rule.idleAtMs(states[index] as StoredState));
    }
  }

  #keepUntil(atMs: number): void {
    this.#record.idleAtMs = Math.min(
      Math.max(this.#record.idleAtMs, Math.ceil(atMs)),
      Number.MAX_SAFE_INTEGER,
    );
  }

  #deny(plan: Plan, states: readonly StoredState[], amounts: Amounts): Denial | undefined {
    const leftMs = (this.#record.pausedUntilMs ?? 0) - this.#time.nowMs;
    return deny(plan, states, amounts, this.#moment, leftMs > 0 ? leftMs + this.#time.lagMs : 0);
  }

  #take(plan: Plan, asks: readonly Ask[], serial: number): (SharedCharge | Denial)[] {
    this.#reclaim();
    const states = this.#currentStates(plan);
    const { generation } = this.#record;
    const decisions: (SharedCharge | Denial)[] = [];
    for (const { amounts, lateMs, withStatus } of asks) {
      const denial = this.#deny(plan, states, amounts);
      if (denial) {
        noteDenial(plan, states, denial);
        if (withStatus) denial.statuses = statuses(plan, states, this.#moment);
        decisions.push(denial);
        break;
      }
      this.#exists = true;
      const marks = charge(plan, states, amounts, this.#moment, lateMs);
      const lease = recordsLeases(plan) ? serial + decisions.length : 0;
      if (lease)
        this.#open(lease, {
          stateIds: plan.stateIds,
          kinds: plan.rules.map(({ kind }) => kind),
          amounts,
          marks,
        });
      const after = withStatus ? statuses(plan, states, this.#moment) : undefined;
      decisions.push({ allowed: true, amounts, marks, generation, lease, statuses: after });
    }
    this.#keep(plan, states);
    return decisions;
  }

  #settle({ plan, charge: charged, actual, feedback }: Step & { op: 'settle' }): void {
    const states = this.#currentStates(plan);
    const refundable = charged.generation === this.#record.generation;
    if (refundable && !charged.released && (!charged.lease || this.#close(charged.lease))) {
      release(plan, states, charged);
    }
    correct(plan, states, charged, { actual, feedback, refundable }, this.#moment);
    this.#keep(plan, states);
    this.#exists = this.wasFreed = true;
  }

  #inspect(plan: Plan, amounts: Amounts | undefined): Inspection {
    this.#reclaim();
    const states = this.#currentStates(plan);
    this.#keep(plan, states);
    return {
      statuses: statuses(plan, states, this.#moment),
      denial: amounts && this.#deny(plan, states, amounts),
    };
  }

  #adjust(plan: Plan, index: number, values: readonly number[]): number[] {
    const states = this.#currentStates(plan);
    const answer = (plan.rules[index] as Rule).adjust?.(
      states[index] as StoredState,
      values,
      this.#time.nowMs,
    );
    this.#keep(plan, states);
    this.#exists = this.wasFreed = true;
    return answer ?? [];
  }

  #pause(durationMs: number): void {
    this.#record.pausedUntilMs = Math.max(this.#record.pausedUntilMs ?? 0, this.#time.nowMs + durationMs);
    this.#keepUntil(this.#record.pausedUntilMs);
    this.#exists = true;
  }

  #resume(): void {
    this.#record.pausedUntilMs = undefined;
    this.wasFreed = true;
  }

  #reset(): void {
    deleteKeys(this.#occasion.file, [this.#id]);
    this.#record = blankRecord();
    this.#states.clear();
    this.#exists = false;
    this.wasFreed = true;
  }

  /** When a lease that is granted or renewed now expires. The row is kept until then. */
  #leaseExpiryMs(): number {
    const expiresMs = this.#occasion.hostMs + this.#occasion.leaseMs;
    this.#record.reclaimAtMs = Math.min(this.#record.reclaimAtMs ?? Infinity, expiresMs);
    this.#keepUntil(expiresMs);
    return expiresMs;
  }

  #open(lease: number, record: LeaseRecord): void {
    const sql = 'INSERT INTO leases VALUES (?, ?, ?, ?)';
    this.#occasion.file.run(sql, this.#id, lease, this.#leaseExpiryMs(), JSON.stringify(record));
  }

  /** Returns whether the lease was still open. */
  #close(lease: number): boolean {
    return this.#occasion.file.run('DELETE FROM leases WHERE key = ? AND lease = ?', this.#id, lease) > 0;
  }

  #renew(leases: readonly number[]): void {
    const sql =
      'UPDATE leases SET expires_ms = ? WHERE key = ? AND lease IN (SELECT value FROM json_each(?))';
    this.#occasion.file.run(sql, this.#leaseExpiryMs(), this.#id, JSON.stringify(leases));
  }

  /** Releases the leases that nobody has renewed. */
  #reclaim(): void {
    const { file, hostMs } = this.#occasion;
    if (hostMs < (this.#record.reclaimAtMs ?? Infinity)) return;
    const expired = 'FROM leases WHERE key = ? AND expires_ms <= ?';
    for (const [json] of file.rows(`SELECT charge ${expired}`, this.#id, hostMs) as [string][]) {
      const { stateIds, kinds, amounts, marks }: LeaseRecord = JSON.parse(json);
      for (const [index, stateId] of stateIds.entries()) {
        const one = { amounts: amounts.slice(index), marks: marks.slice(index) };
        release(kinds[index] === 'budget' ? A_BUDGET : ANY_OTHER, [this.#state(stateId, 0)], one);
      }
      this.wasFreed = true;
    }
    file.run(`DELETE ${expired}`, this.#id, hostMs);
    const nextMs = file.value('SELECT min(expires_ms) FROM leases WHERE key = ?', this.#id) as number | null;
    this.#record.reclaimAtMs = nextMs ?? undefined;
  }

  /** Writes the logs, and returns the row to store, if there is one. */
  save(): KeyRecord | undefined {
    if (!this.#exists) return undefined;
    for (const state of this.#states.values()) state.save();
    this.#record.seenMs = this.#time.nowMs;
    return this.#record;
  }
}

function blankRecord(): KeyRecord {
  return { generation: 0, seenMs: 0, idleAtMs: 0, states: {} };
}
