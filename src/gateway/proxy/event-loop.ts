// All tenants share one thread, and two things could keep it from the others: a job that blocks it, such as parsing a
// large body, and a socket with megabytes to read, which Node drains before it turns to the next.
import type { BodyHold } from './memory.js';

/** Short jobs run back to back until they have taken this long in one turn of the event loop. */
const SHORT_JOB_MS = 10;
/** After a longer job, the thread rests from jobs for half of the excess, but for no longer than this. */
const LONGEST_REST_MS = 40;
/** A job of this `parseCost` is no more work than the rest of its call, and never waits. */
const NEGLIGIBLE_COST = 16 * 1024;
/** In one turn of the event loop, a tenant's jobs need not wait until their `parseCost` adds up to this. */
export const UNQUEUED_COST: number = 1024 * 1024;
/** In one turn, a tenant's uploads and answers need not pause until they add up to this, a few milliseconds of work. */
const UNPAUSED_BYTES = 1024 * 1024;
/** A transfer's bytes are counted once this many have come, so a small or slow one is seldom paused. */
const COUNTED_EVERY_BYTES = 64 * 1024;
/** In one turn, this many of each tenant's paused transfers are resumed. */
const RESUMED_AT_ONCE = 4;
/** The name under which an allowance is taken if all tenants share it. */
const ALL_TENANTS = '';

/** An amount of work, in any unit, that each tenant may do in one turn of the event loop. */
class TurnAllowance {
  readonly #limit: number;
  readonly #used = new Map<string, number>();

  constructor(limit: number) {
    this.#limit = limit;
  }

  /** Takes nothing, and returns false, if the tenant has less than `amount` left. */
  tryTake(tenant: string, amount: number): boolean {
    const used = (this.#used.get(tenant) ?? 0) + amount;
    if (used > this.#limit) return false;
    if (this.#used.size === 0) setImmediate(() => this.#used.clear());
    this.#used.set(tenant, used);
    return true;
  }
}

interface Line {
  readonly jobs: Set<() => void>;
  readyAtMs: number;
}

/**
 * Decompressing, parsing or rewriting a large body blocks the thread for up to a few tenths of a second, and takes
 * several times the body's memory. So such jobs run one at a time, with a rest after each long one for small calls.
 * A tenant's next job also waits in proportion to its last long one, which lets other tenants' jobs go first.
 */
export class BlockingJobs {
  readonly #lines = new Map<string, Line>();
  readonly #costAllowance = new TurnAllowance(UNQUEUED_COST);
  readonly #msAllowance = new TurnAllowance(SHORT_JOB_MS);
  #readyAtMs = 0;
  #isRunning = false;
  #timer: NodeJS.Timeout | undefined;

  /** Whether a job must go through `run`: because it is large, or because its tenant has sent many smaller ones at once. */
  mustWait(tenant: string, parseCost: number): boolean {
    return parseCost > NEGLIGIBLE_COST && !this.#costAllowance.tryTake(tenant, parseCost);
  }

  /** Rejects, and forgets the job, if the hold ends before its turn. */
  async run<Result>(hold: BodyHold, job: () => Result | Promise<Result>): Promise<Result> {
    hold.throwIfEnded();
    const line = this.#lines.get(hold.tenant) ?? { jobs: new Set(), readyAtMs: 0 };
    this.#lines.set(hold.tenant, line);
    await this.#waitIn(line, hold);
    const startMs = performance.now();
    try {
      return await job();
    } finally {
      const endMs = performance.now();
      const excessMs = Math.max(0, endMs - startMs - SHORT_JOB_MS);
      const tenants = this.#lines.set(hold.tenant, line).size;
      line.readyAtMs = endMs + excessMs * tenants;
      this.#readyAtMs = endMs + Math.min(excessMs / 2, LONGEST_REST_MS);
      if (this.#msAllowance.tryTake(ALL_TENANTS, endMs - startMs)) this.#endJob();
      else setImmediate(() => this.#endJob());
    }
  }

  #endJob(): void {
    this.#isRunning = false;
    this.#next();
  }

  #waitIn(line: Line, hold: BodyHold): Promise<void> {
    return new Promise((resolve, reject) => {
      const ignoreEnd = hold.onEnd((reason) => {
        line.jobs.delete(begin);
        reject(reason);
      });
      function begin(): void {
        line.jobs.delete(begin);
        ignoreEnd();
        resolve();
      }
      line.jobs.add(begin);
      this.#next();
    });
  }

  #next(): void {
    if (this.#isRunning) return;
    clearTimeout(this.#timer);
    const nowMs = performance.now();
    let first: Line | undefined;
    for (const [tenant, line] of this.#lines) {
      if (line.jobs.size > 0 && line.readyAtMs < (first?.readyAtMs ?? Infinity)) first = line;
      if (line.jobs.size === 0 && line.readyAtMs <= nowMs) this.#lines.delete(tenant);
    }
    if (!first) return;
    const waitMs = Math.max(first.readyAtMs, this.#readyAtMs) - nowMs;
    if (waitMs > 0) {
      this.#timer = setTimeout(() => this.#next(), waitMs);
      return;
    }
    const [begin] = first.jobs;
    this.#isRunning = true;
    begin?.();
  }
}

interface Transfer {
  pause(): void;
  resume(): void;
}

const bytesAllowance = new TurnAllowance(UNPAUSED_BYTES);
const pausedByTenant = new Map<string, Transfer[]>();

/**
 * Returns the function to call with each chunk of an upload or an answer. Once the tenant has had its bytes for this
 * turn of the event loop, that pauses the transfer until a later turn, so that other sockets are read first.
 */
export function takingTurns(tenant: string, transfer: Transfer): (chunk: Buffer) => void {
  let bytes = 0;
  return ({ length }) => {
    bytes += length;
    if (bytes < COUNTED_EVERY_BYTES) return;
    if (!bytesAllowance.tryTake(tenant, bytes)) pauseUntilLater(tenant, transfer);
    bytes = 0;
  };
}

function pauseUntilLater(tenant: string, transfer: Transfer): void {
  transfer.pause();
  if (pausedByTenant.size === 0) setImmediate(resumeSome);
  const paused = pausedByTenant.get(tenant);
  if (paused) paused.push(transfer);
  else pausedByTenant.set(tenant, [transfer]);
}

function resumeSome(): void {
  const due = [...pausedByTenant.values()].flatMap((paused) => paused.splice(0, RESUMED_AT_ONCE));
  for (const [tenant, paused] of pausedByTenant) if (paused.length === 0) pausedByTenant.delete(tenant);
  if (pausedByTenant.size > 0) setImmediate(resumeSome);
  for (const transfer of due) transfer.resume();
}
