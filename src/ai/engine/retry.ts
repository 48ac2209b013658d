import type { Clock } from '../../time/clock.js';
import type { RetryPolicy } from './types.js';

export const DEFAULT_RETRY: RetryPolicy = { retries: 5, baseDelayMs: 1000, maxDelayMs: 30_000 };

const JITTER = 0.25;

/** The wait before a retry, counted from 1. */
export function backoffMs({ baseDelayMs, maxDelayMs }: RetryPolicy, retry: number): number {
  const delayMs = Math.min(maxDelayMs, baseDelayMs * 2 ** Math.min(retry - 1, 64));
  return Math.round(delayMs * (1 + JITTER * (2 * Math.random() - 1)));
}

const FAILURES_IN_AN_OUTAGE = 10;
const RETRIES_PER_NEW_CALL = 0.1;
const PROBE_EVERY_MS = 1000;

/**
 * Keeps retries from multiplying the load on a provider that is down. Once nothing but failures comes back, it
 * allows a retry for every ten new calls, and one a second. The first good answer lifts it.
 */
export class RetryRation {
  failedRetries = 0;
  /** Whether a retry has gone out in the outage, and none has failed since. */
  isProbing = false;
  readonly #clock: Clock;
  #failuresInARow = 0;
  #allowance = 0;
  #nextProbeAtMs = 0;

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  noteAnswer(): void {
    this.#failuresInARow = this.#allowance = 0;
  }

  noteFailure(wasRetry: boolean): void {
    this.#failuresInARow++;
    if (wasRetry) {
      this.failedRetries++;
      this.isProbing = false;
    } else {
      this.#allowance += RETRIES_PER_NEW_CALL;
    }
  }

  /** Whether a retry may go now, which it then counts. */
  take(): boolean {
    if (this.#failuresInARow < FAILURES_IN_AN_OUTAGE) return true;
    const nowMs = this.#clock.steadyNow();
    if (nowMs >= this.#nextProbeAtMs) this.#nextProbeAtMs = nowMs + PROBE_EVERY_MS;
    else if (this.#allowance >= 1) this.#allowance--;
    else return false;
    this.isProbing = true;
    return true;
  }
}
