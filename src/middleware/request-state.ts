import type { Lease } from '../limiter/lease.js';
import type { Cost } from '../limits/plan.js';
import type { Feedback, Outcome } from '../limits/rule.js';
import { LimitHeaders } from './headers.js';
import { type Policy, staysOpen } from './policy.js';

/**
 * A request's leases, from every limiter that it passed. The first `settle` or `cancel` counts,
 * even after the response has ended or the client has left.
 */
export interface RequestLease {
  /** Corrects the charge to what the request really cost. A unit that is left out stays as charged. */
  settle(actual?: Cost, feedback?: Feedback): Promise<void>;
  /** Returns the whole charge. */
  cancel(): Promise<void>;
}

/** One request's way through one or more limiters. */
export class RequestState implements RequestLease {
  readonly headers = new LimitHeaders();
  /** Once it is, the same `Request` object can only come again as a new request. */
  isAnswered = false;
  readonly #leases: Lease[] = [];
  /** When the last lease that is still open was granted. */
  #admittedAtMs: number | undefined;
  #isWatched = false;
  #released: Promise<unknown> | undefined;

  /** The state that an earlier limiter left on the request, or a new one. */
  static resume(earlier: unknown): RequestState {
    return earlier instanceof RequestState && !earlier.isAnswered ? earlier : new RequestState();
  }

  /** Whether the caller is the one to call `end`: the first to ask once a lease is open. */
  startWatching(): boolean {
    if (this.#isWatched || this.#admittedAtMs === undefined) return false;
    this.#isWatched = true;
    return true;
  }

  /** A lease that nothing holds open is released at once, so that its response needs no watching. */
  add(lease: Lease, policies: readonly Policy[]): void {
    this.#leases.push(lease);
    if (staysOpen(policies)) this.#admittedAtMs = performance.now();
    else void lease.release();
  }

  async settle(actual?: Cost, feedback?: Feedback): Promise<void> {
    const heard = { latencyMs: this.#latencyMs(), ...feedback };
    await Promise.all(this.#leases.map((lease) => lease.settle(actual, heard)));
  }

  async cancel(): Promise<void> {
    await Promise.all(this.#leases.map((lease) => lease.cancel()));
  }

  /**
   * Frees the slots and lets the charges stand, and resolves once the store has heard. It never rejects.
   * A client that left says nothing of the server, and has no outcome.
   */
  end(outcome: Outcome | undefined): Promise<unknown> {
    const feedback = outcome && { outcome, latencyMs: this.#latencyMs() };
    this.#released ??= Promise.all(this.#leases.map((lease) => lease.release(feedback)));
    return this.#released;
  }

  #latencyMs(): number | undefined {
    return this.#admittedAtMs && performance.now() - this.#admittedAtMs;
  }
}

/** How a response's status counts for `adaptive`. */
export function outcomeOf(status: number): Outcome {
  if (status === 429) return 'throttled';
  return status >= 500 ? 'error' : 'ok';
}
