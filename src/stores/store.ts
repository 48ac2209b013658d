import type { Grant } from '../limits/grant.js';
import type { Amounts, Plan } from '../limits/plan.js';
import type { Feedback, LimitStatus } from '../limits/rule.js';
import type { Clock } from '../time/clock.js';

export type Awaitable<Value> = Value | Promise<Value>;

/** Where usage is kept: `memoryStore()`, `redisStore()` or `sqliteStore()`. Only `close` is for callers. */
export interface Store {
  /** Finishes pending writes and lets go of connections and files. */
  close(): Promise<void>;
  /** @internal Limiters of one name share their usage. A shared store needs a name, and keeps its own time. */
  ledger(name: string | undefined, clock: Clock): Ledger;
  /** @internal What in the server's settings could make it forget usage, in words for its operator. */
  risks?(): Promise<string[]>;
}

/** One call's request to be charged. */
export interface Ask {
  readonly amounts: Amounts;
  /**
   * What the call will probably cost, in the order of `amounts`. If this process dies with the lease open, each
   * budget is charged this, but no more than its hold. Without it, a budget is charged its whole hold.
   */
  readonly likely?: Amounts | undefined;
  /** How long ago this waiting call was due to go; 0 for any other. */
  readonly lateMs: number;
  /** Whether the decision should carry each limit's status after it. */
  readonly withStatus: boolean;
  /**
   * The caller will release the lease as soon as it has it, and the plan holds no slot or money. The store then
   * releases it in the same step, which saves a second one, and sets the charge's `released`.
   */
  readonly mayRelease?: boolean | undefined;
}

/** A store's record of a grant. It comes back in `settle`, so a store may add fields of its own. */
export interface Charge {
  readonly allowed: true;
  readonly amounts: Amounts;
  /** What each rule's `charge` returned, by which a refund finds the window or period that took the charge. */
  readonly marks: readonly number[];
  /** The key's generation, which changes when it is reset or swept. Nothing of an earlier one is left to release or refund. */
  readonly generation: number;
  /** Set when it was already settled as charged, so that only a correction is left to make. */
  readonly released?: boolean | undefined;
  readonly statuses: readonly LimitStatus[] | undefined;
}

/** A store's answer that an ask cannot pass now. */
export interface Denial {
  readonly allowed: false;
  /** The name of the limit with the longest wait, `'pause'`, or `'line'` behind other processes' waiting calls. */
  readonly limitedBy: string;
  /** Set when waiting is no use. */
  readonly code: 'COST_TOO_LARGE' | 'BUDGET_EXHAUSTED' | undefined;
  /** The wait to state, in whole milliseconds. Behind open leases it is a hint. */
  readonly retryAfterMs: number;
  /** The exact wait if no lease closes; `Infinity` if one must. */
  readonly wakeInMs: number;
  /** The wait if every open lease were cancelled. */
  readonly leastWaitMs: number;
  statuses: readonly LimitStatus[] | undefined;
  /** Set when the cause lies in this process, so that other processes' calls need not wait too. */
  readonly isLocal?: boolean;
}

export type Decision = Charge | Denial;

/** A short text that the processes on a store share, such as which upstream made a file. Its key is apart from any limit's. */
export interface Note {
  readonly text: string;
  readonly expiresInMs: number;
}

/** What one process tells the others on a key's board. */
export interface Post {
  readonly id: string;
  /** The line in which it waits, or 0 if it does not. */
  readonly line: number;
  readonly text: string;
  /** More text, which may change without waking anyone. */
  readonly status: string;
  /** It is removed unless it is posted again within this time. 0 removes it now. */
  readonly keepMs: number;
}

/** Raises a board's total to at least `floor`, and then adds `step`. */
export type Advance = readonly [name: string, floor: number, step: number];

export interface Board {
  /** Whether the post was still there. If it was not, the advances were out of date, and were left out. */
  readonly wasPosted: boolean;
  /** With the caller's own, in the order in which they were last posted. */
  readonly posts: readonly Omit<Post, 'keepMs'>[];
  /** The totals that were advanced most recently. They last as long as any post does. */
  readonly totals: ReadonlyMap<string, number>;
}

/** Small enough that reading one holds up other steps for under a millisecond. */
export const COUNTERS_PER_PAGE = 250;

export interface Inspection {
  readonly statuses: readonly LimitStatus[];
  /** Why the amounts that were asked about would not pass now. */
  readonly denial: Denial | undefined;
}

/**
 * One limiter name's usage. Each method is one atomic step on one key, and steps on a key apply in the order
 * of the calls. A store that cannot answer rejects with `STORE_UNAVAILABLE`, except where said.
 */
export interface Ledger {
  /**
   * Grants the asks in order, all of an ask's limits or none, and stops after the first denial.
   * Given a `line`, it grants nothing while the key's board has a post in that line, and so passes nobody who waits.
   */
  take(key: string, plan: Plan, asks: readonly Ask[], line?: number): Awaitable<Decision[]>;
  /** One ask, at once. Only a store in this process's memory has it. */
  takeSync?(
    key: string,
    plan: Plan,
    amounts: Amounts,
    withStatus: boolean,
    lateMs?: number,
    mayRelease?: boolean,
  ): Decision;
  /**
   * Resolves just before the steps of this turn of the event loop are sent, so that a step which is made at once still
   * goes with them. Only a store that processes share has it.
   */
  beforeSend?(): Promise<void>;
  /** Releases a charge and corrects it to `actual`. In an outage it is kept and applied once later, and never rejects. */
  settle(
    key: string,
    plan: Plan,
    charge: Charge,
    actual: Amounts,
    feedback: Feedback | undefined,
  ): Awaitable<void>;
  /**
   * Charges nothing, but does bring stored state up to now, so that the plan's rates apply from here on.
   * `line` is as for `take`.
   */
  inspect(key: string, plan: Plan, amounts?: Amounts, line?: number): Awaitable<Inspection>;
  /** Brings every key up to now under its plan. Only a store in this process's memory has it. */
  advanceAll?(planOf: (key: string) => Plan): void;
  /** Runs `adjust` of the plan's rule at `index`, and wakes the key's watchers. */
  adjust(key: string, plan: Plan, index: number, values: readonly number[]): Awaitable<number[]>;
  /** Denies everything on the key for this long. It never shortens a pause. */
  pause(key: string, durationMs: number): Awaitable<void>;
  resume(key: string): Awaitable<void>;
  /** Adds credit for the key's budgets, and wakes its watchers. Returns false if the grant's id has been seen. */
  grant(key: string, grant: Grant): Awaitable<boolean>;
  /**
   * Forgets the key's usage, open leases and pause, but not its credit. Until the periods of the plan's budgets and of
   * the stored ones end, a shared store remembers the reset, so that no process writes back what was spent before it.
   */
  reset(key: string, plan?: Plan): Awaitable<void>;
  /**
   * Calls back soon after anything but time frees capacity on the key, in any process. A shared store also
   * calls back when it may have missed such a change, and every few seconds once open leases have denied a `take`
   * or an `inspect`: the next of either reclaims those of a dead process. Returns the function that stops it.
   */
  watch(key: string, onFreed: () => void): () => void;
  /**
   * Puts a post on the key's board, in place of any with its id, and reads the board. A change wakes the key's
   * watchers if there are other posts. Only a store that processes share has it.
   */
  post?(key: string, post: Post, advances: readonly Advance[]): Promise<Board>;
  /** Adds whole numbers to the counters of a named set, which never expire. Kept through an outage, like `settle`. */
  count(counterSet: string, increments: ReadonlyMap<string, number>): Awaitable<void>;
  /**
   * The set's counters, or only those with these names. A shared store reads them a page at a time, so that other
   * steps pass in between. A count that is made meanwhile may therefore show only in part.
   */
  counters(counterSet: string, names?: readonly string[]): Awaitable<Map<string, number>>;
  /** The set's counters, each page read when it is asked for. A name may come twice, and its later total is the newer. */
  counterPages(counterSet: string): AsyncIterable<Iterable<readonly [name: string, total: number]>>;
  /**
   * Keeps a short text for `keepMs`, in place of any before it. 0 removes it, and `Infinity` keeps it for good.
   * It never rejects: a key's latest write is kept through an outage, and its time runs meanwhile.
   */
  writeNote(key: string, text: string, keepMs: number): Awaitable<void>;
  /**
   * Writes the note only if the key has none. Otherwise it changes nothing, and returns the note that is there.
   * A claim that rejects may have been written all the same, and then stands until it expires.
   */
  claimNote(key: string, text: string, keepMs: number): Awaitable<Note | undefined>;
  readNote(key: string): Awaitable<Note | undefined>;
}
