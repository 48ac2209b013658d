// What SQLite and Redis each provide. Grouping, deadlines, retries and heartbeats are written once, above them.
import { TokenweirError } from '../../errors.js';
import type { Grant } from '../../limits/grant.js';
import type { Amounts, Plan } from '../../limits/plan.js';
import type { Feedback } from '../../limits/rule.js';
import type { Advance, Ask, Charge, Post } from '../store.js';

export interface SharedCharge extends Charge {
  /** The number under which the store records it while it is open; 0 if it holds nothing. */
  readonly lease: number;
  /** What each limit gets back if the lease is reclaimed; `undefined` if nothing. */
  readonly reclaimRefunds: Amounts | undefined;
}

/**
 * A copy of a key's budgets and credit. It starts with the key's generation, when it was last reset, and until when it
 * is kept. Then comes each state that is in use: its tag, when its count began and ends, its `BACKED_UP` fields, the
 * length of its log, and the log.
 */
export type Backup = readonly number[];
export const BACKUP_HEAD_LENGTH = 3;

/** A `Ledger` call as data, or from `renew` on, a step that the store takes to keep its own records true. */
export type StoreStep =
  | { op: 'take'; plan: Plan; asks: readonly Ask[]; line: number }
  | { op: 'settle'; plan: Plan; charge: SharedCharge; actual: Amounts; feedback: Feedback | undefined }
  | { op: 'inspect'; plan: Plan; amounts: Amounts | undefined; line: number }
  | { op: 'adjust'; plan: Plan; index: number; values: readonly number[] }
  | { op: 'pause'; durationMs: number }
  | { op: 'post'; post: Post; advances: readonly Advance[] }
  | { op: 'grant'; grant: Grant }
  | { op: 'reset'; plan: Plan }
  | { op: 'reset' | 'resume' | 'readNote' }
  /** Reads the page of counters that starts at the cursor, which is '' for the first. */
  | { op: 'counterPage'; cursor: string }
  | { op: 'namedCounters'; names: readonly string[] }
  | { op: 'count'; increments: Map<string, number> }
  /** `keepMs` is called at each sending, since a write's time runs while it waits out an outage. */
  | { op: 'writeNote' | 'claimNote'; text: string; keepMs: () => number }
  /** Keeps these leases from being reclaimed. */
  | { op: 'renew'; leases: readonly number[] }
  /** Cancels whichever of these leases were granted by a take whose reply was lost. */
  | { op: 'abandon'; plan: Plan; leases: readonly number[] }
  /** Writes back what the key has lost since the backup was made, and answers whether there was any. */
  | { op: 'restore'; backup: Backup }
  /** Answers with a `Backup`. */
  | { op: 'backUp' }
  /** Only reads the key and saves it. */
  | { op: 'touch' };

export interface CounterPage {
  readonly counters: readonly (readonly [name: string, total: number])[];
  /** The cursor of the next page; '' if there is none. */
  readonly next: string;
}

export interface NumberedStep {
  readonly step: StoreStep;
  /**
   * Rises with each step of a store, from a random start. It tells a resent step from a new one, is the
   * generation of a key that the step creates, and numbers a take's leases: `serial`, `serial + 1` and so on.
   */
  readonly serial: number;
}

/** Steps on one key, counter set or note, applied in order and together. */
export interface Batch {
  readonly id: string;
  readonly steps: readonly NumberedStep[];
}

export class StoreFailure {
  readonly error: TokenweirError;
  /** Whether the batch may have been applied all the same. */
  readonly isInDoubt: boolean;
  /** Set if nothing was applied and the cause usually passes, so that callers should wait out their deadline. */
  readonly retryInMs: number | undefined;

  constructor(
    message: string,
    { isInDoubt = false, retryInMs }: { isInDoubt?: boolean; retryInMs?: number } = {},
  ) {
    this.error = new TokenweirError('STORE_UNAVAILABLE', message);
    this.isInDoubt = isInDoubt;
    this.retryInMs = retryInMs;
  }
}

/** An answer for each of a batch's steps, or why there is none. */
export type BatchResult = readonly unknown[] | StoreFailure;

export interface Backend {
  /** Names the store in errors, with no secret. */
  readonly label: string;
  readonly batchesPerCall: number;
  /** Returns nothing if `run` may be called now. */
  connect(): Promise<StoreFailure | undefined> | undefined;
  /** Never rejects. */
  run(batches: readonly Batch[]): BatchResult[] | Promise<BatchResult[]>;
  /** Starts reporting that the key was freed: once when listening has begun, and after each change or gap. */
  watch(id: string): void;
  unwatch(id: string): void;
  risks?(): Promise<string[]>;
  close(): void | Promise<void>;
}

export interface BackendContext {
  /** This store's first serial. */
  readonly owner: number;
  readonly timeoutMs: number;
  /** How long a lease is kept without being renewed. */
  readonly leaseMs: number;
  /** Stands in for the host's or server's clock, in tests. Keys then never expire. */
  readonly now: (() => number) | undefined;
  readonly onFreed: (id: string) => void;
  /** Submits a `touch` of the key, which goes in order with its other steps. */
  readonly touch: (id: string) => Promise<void>;
  readonly warn: (message: string) => void;
}

export function isAboutMoney({ step }: NumberedStep): boolean {
  return step.op === 'grant' || step.op === 'reset' || ('plan' in step && step.plan.hasBudget);
}

/** Whether the plan's leases are recorded, so that those of a dead process can be reclaimed. */
export function recordsLeases(plan: Plan): boolean {
  return plan.rules.some((rule) => rule.holds);
}

/** By how much each budget's hold is above the ask's likely cost. */
export function reclaimRefundsOf({ rules, hasBudget }: Plan, { amounts, likely }: Ask): Amounts | undefined {
  if (!likely || !hasBudget) return undefined;
  return rules.map((rule, index) => {
    const shortfall = rule.overrun(likely[index] as number, amounts[index] as number);
    return rule.kind === 'budget' && shortfall > 0 ? shortfall : 0;
  });
}
