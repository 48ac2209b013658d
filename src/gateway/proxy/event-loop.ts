// All tenants share one thread, and two things could keep it from the others: a job that blocks it, such as parsing a
// large body, and a socket with megabytes to read, which Node drains before it turns to the next.
import type { BodyHold } from './memory.js';

/** After a job the thread is left free for half as long as the job took, but for no longer than this. */
const LONGEST_REST_MS = 40;
/** A job of this `parseCost` is no more work than the rest of its call, and never waits. */
const NEGLIGIBLE_COST = 16 * 1024;
/** In one turn of the event loop, each tenant's jobs need not wait until their `parseCost` adds up to this. */
export const UNQUEUED_COST: number = 1024 * 1024;
/** In one turn of the event loop, this many of each tenant's paused transfers are resumed. */
const RESUMED_AT_ONCE = 2;
/** Taking in this much of an upload costs about a millisecond. */
const BYTES_BETWEEN_PAUSES = 1024 * 1024;

interface Line {
  readonly jobs: Set<() => void>;
  readyAtMs: number;
}

/**
 * Decompressing, parsing or rewriting a large body blocks the thread for up to a few tenths of a second, and takes
 * several times the body's memory. So such jobs run one at a time, with a rest after each in which small calls go by.
 * A tenant's next job also waits in proportion to its last, which lets other tenants' jobs go first.
 */
export class BlockingJobs {
  readonly #lines = new Map<string, Line>();
  readonly #unqueuedCosts = new Map<string, number>();
  #readyAtMs = 0;
  #isRunning = false;
  #timer: NodeJS.Timeout | undefined;

  /** Whether a job must go through `run`: because it is large, or because its tenant has sent many smaller ones at once. */
  mustWait(tenant: string, parseCost: number): boolean {
    if (parseCost <= NEGLIGIBLE_COST) return false;
    const costs = this.#unqueuedCosts;
    const total = (costs.get(tenant) ?? 0) + parseCost;
    if (total > UNQUEUED_COST) return true;
    if (costs.size === 0) setImmediate(() => costs.clear());
    costs.set(tenant, total);
    return false;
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
      const tookMs = endMs - startMs;
      const tenants = this.#lines.set(hold.tenant, line).size;
      line.readyAtMs = endMs + tookMs * tenants;
      this.#readyAtMs = endMs + Math.min(tookMs / 2, LONGEST_REST_MS);
      this.#isRunning = false;
      this.#next();
    }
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
      // A timer takes a whole millisecond, which is longer than many jobs.
      if (waitMs < 1) setImmediate(() => this.#next());
      else this.#timer = setTimeout(() => this.#next(), waitMs);
      return;
    }
    const [begin] = first.jobs;
    this.#isRunning = true;
    begin?.();
  }
}

const pausedByTenant = new Map<string, (() => void)[]>();

/** Resumes a transfer that has paused, in a later turn of the event loop, so that other sockets are read first. */
export function resumeLater(tenant: string, resume: () => void): void {
  if (pausedByTenant.size === 0) setImmediate(resumeSome);
  const paused = pausedByTenant.get(tenant);
  if (paused) paused.push(resume);
  else pausedByTenant.set(tenant, [resume]);
}

function resumeSome(): void {
  const due = [...pausedByTenant.values()].flatMap((paused) => paused.splice(0, RESUMED_AT_ONCE));
  for (const [tenant, paused] of pausedByTenant) if (paused.length === 0) pausedByTenant.delete(tenant);
  if (pausedByTenant.size > 0) setImmediate(resumeSome);
  for (const resume of due) resume();
}

/** Starts an upload flowing, with a pause after each megabyte. Returns the function that ends the pausing. */
export function flowWithPauses(tenant: string, request: NodeJS.ReadableStream): () => void {
  let bytes = 0;
  function onData({ length }: Buffer): void {
    bytes += length;
    if (bytes < BYTES_BETWEEN_PAUSES) return;
    bytes = 0;
    request.pause();
    resumeLater(tenant, () => request.resume());
  }
  request.on('data', onData).resume();
  return () => request.off('data', onData);
}
