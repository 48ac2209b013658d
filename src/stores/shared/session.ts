import { randomInt } from 'node:crypto';
import { positive } from '../../checks.js';
import { invalid } from '../../errors.js';
import type { Amounts, Plan } from '../../limits/plan.js';
import { type Duration, parseDuration } from '../../time/duration.js';
import type { Ask, Decision, Denial, Inspection } from '../store.js';
import { Watchers } from '../watchers.js';
import {
  type Backend,
  type BackendContext,
  recordsLeases,
  type SharedCharge,
  type StoreStep,
} from './backend.js';
import { Dispatcher } from './dispatcher.js';
import { Heartbeat } from './heartbeat.js';
import type { Job } from './job.js';

export interface SharedOptions {
  /** How long a call waits for the store before it fails with `STORE_UNAVAILABLE`; 1 s by default. */
  timeout?: Duration | undefined;
  /** Hears, in words, that the store has lost data or writes. By default this is a warning of the process. */
  onWarning?: ((message: string) => void) | undefined;
}

/** For tests. */
export interface Internals {
  now?: (() => number) | undefined;
  leaseMs?: number | undefined;
}

/** With one more heartbeat to notice, a dead process's leases are back within 25 s. */
const LEASE_MS = 20_000;
const LONGEST_TIMEOUT_MS = 3_600_000;

function readTimeoutMs(timeout: Duration = 1000): number {
  const what = "The store's timeout";
  const timeoutMs = positive(what, parseDuration(timeout, what));
  if (timeoutMs > LONGEST_TIMEOUT_MS) throw invalid(what, 'at most an hour', timeout);
  return timeoutMs;
}

/** One process's use of a shared store: its pending steps, open leases and watchers. */
export class Session {
  readonly #backend: Backend;
  readonly #warn: (message: string) => void;
  readonly #dispatcher: Dispatcher;
  readonly #heartbeat: Heartbeat;
  readonly #watchers = new Watchers();
  readonly #watchCounts = new Map<string, number>();
  readonly #now: () => number;
  #closing: Promise<void> | undefined;

  constructor(
    open: (context: BackendContext) => Backend,
    { timeout, onWarning: warn = (message): void => process.emitWarning(message) }: SharedOptions,
    internals: Internals = {},
  ) {
    if (typeof warn !== 'function') throw invalid("The store's onWarning", 'a function', warn);
    this.#warn = warn;
    const { now, leaseMs = LEASE_MS } = internals;
    this.#now = now ?? ((): number => performance.now());
    const onFreed = (id: string): void => this.#watchers.notify(id);
    const context = {
      owner: randomInt(1, 2 ** 48),
      timeoutMs: readTimeoutMs(timeout),
      leaseMs,
      now,
      onFreed,
      touch: (id: string): Promise<void> => this.submit(id, { op: 'touch' }),
      warn,
    };
    this.#backend = open(context);
    this.#dispatcher = new Dispatcher(this.#backend, context, (job, answer) => this.#undo(job, answer));
    this.#heartbeat = new Heartbeat(leaseMs, {
      renew: (id, leases) => this.#renew(id, leases),
      isWatched: (id) => this.#watchCounts.has(id),
      wake: onFreed,
    });
  }

  submit<Answer = void>(id: string, step: StoreStep): Promise<Answer> {
    this.#heartbeat.catchUp();
    return this.#dispatcher.submit(id, step);
  }

  beforeSend(): Promise<void> {
    return this.#dispatcher.beforeSend();
  }

  take(id: string, plan: Plan, asks: readonly Ask[], line: number): Promise<Decision[]> {
    const taken = this.submit<(SharedCharge | Denial)[]>(id, { op: 'take', plan, asks, line });
    if (!recordsLeases(plan)) return taken;
    return taken.then((decisions) => {
      for (const decision of decisions) {
        if (decision.allowed) this.#heartbeat.add(id, decision.lease);
        else this.#noteDenial(id, decision);
      }
      return decisions;
    });
  }

  async inspect(id: string, plan: Plan, amounts: Amounts | undefined, line: number): Promise<Inspection> {
    const inspection = await this.submit<Inspection>(id, { op: 'inspect', plan, amounts, line });
    if (inspection.denial) this.#noteDenial(id, inspection.denial);
    return inspection;
  }

  /** A stated wait that is shorter than the exact one is only a hint, which means that open leases are in the way. */
  #noteDenial(id: string, { retryAfterMs, wakeInMs }: Denial): void {
    if (retryAfterMs < wakeInMs) this.#heartbeat.noteBlocked(id);
  }

  settle(id: string, step: StoreStep & { op: 'settle' }): Promise<void> {
    this.#heartbeat.remove(id, step.charge.lease);
    return this.submit(id, step);
  }

  /** Joins the counter set's pending count if it can, so that neither load nor an outage makes a queue of them. */
  count(id: string, increments: ReadonlyMap<string, number>): Promise<void> {
    const job = this.#dispatcher.unsent(id);
    if (job?.step.op !== 'count') return this.submit(id, { op: 'count', increments: new Map(increments) });
    const sums = job.step.increments;
    for (const [name, increment] of increments) sums.set(name, (sums.get(name) ?? 0) + increment);
    return job.answer as Promise<void>;
  }

  /** Returns a function that says how much of the duration is left. */
  countdown(durationMs: number): () => number {
    const startMs = this.#now();
    return () => durationMs - (this.#now() - startMs);
  }

  #renew(id: string, leases: readonly number[]): void {
    const job = this.#dispatcher.unsent(id);
    if (job?.step.op === 'renew') job.step.leases = leases;
    else void this.#dispatcher.submit(id, { op: 'renew', leases });
  }

  /** Gives back what a take was granted after its caller was told that it failed. */
  #undo({ queue: { id }, step, serial }: Job, answer: unknown): void {
    if (step.op !== 'take') return;
    const { plan, asks } = step;
    if (answer === undefined) {
      const leases = asks.map((_, index) => serial + index);
      if (recordsLeases(plan)) void this.submit(id, { op: 'abandon', plan, leases });
      return;
    }
    const actual = plan.rules.map(() => 0);
    for (const charge of answer as (SharedCharge | Denial)[]) {
      if (charge.allowed) void this.submit(id, { op: 'settle', plan, charge, actual, feedback: undefined });
    }
  }

  watch(id: string, onFreed: () => void): () => void {
    const remove = this.#watchers.add(id, onFreed);
    this.#watchCounts.set(id, (this.#watchCounts.get(id) ?? 0) + 1);
    if (!this.#closing) this.#backend.watch(id);
    let isWatching = true;
    return () => {
      if (!isWatching) return;
      isWatching = false;
      remove();
      const left = (this.#watchCounts.get(id) as number) - 1;
      if (left > 0) return void this.#watchCounts.set(id, left);
      this.#watchCounts.delete(id);
      this.#backend.unwatch(id);
    };
  }

  async risks(): Promise<string[]> {
    return (await this.#backend.risks?.()) ?? [];
  }

  flushNow(): void {
    this.#dispatcher.flushNow();
  }

  close(): Promise<void> {
    this.#closing ??= this.#dispatcher.close().then((lost) => {
      this.#heartbeat.stop();
      // Waiting calls try again, and so learn that the store is closed.
      for (const id of [...this.#watchCounts.keys()]) this.#watchers.notify(id);
      if (lost > 0)
        this.#warn(`${this.#backend.label} was closed with ${lost} settles or counts unconfirmed`);
    });
    return this.#closing;
  }
}
