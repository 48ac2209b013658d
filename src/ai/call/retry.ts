import { LONG_WAIT_MS } from '../protocol/outcome.js';
import type { Rollback } from '../protocol/tolerance.js';
import type { Outcome } from '../protocol/types.js';
import type { KeyCause } from '../upstream/health.js';
import type { RetryPolicy } from './types.js';

export const DEFAULT_RETRY: RetryPolicy = { retries: 5, baseDelayMs: 1000, maxDelayMs: 30_000 };

const JITTER = 0.25;

export function meanBackoffMs({ baseDelayMs, maxDelayMs }: RetryPolicy, retry: number): number {
  return Math.min(maxDelayMs, baseDelayMs * 2 ** Math.min(retry - 1, 64));
}

/** The wait before a retry. The first retry is number 1. */
export function backoffMs(policy: RetryPolicy, retry: number): number {
  return Math.round(meanBackoffMs(policy, retry) * (1 + JITTER * (2 * Math.random() - 1)));
}

/** How long all of a call's retries take: 31 s by default. */
export function totalBackoffMs(policy: RetryPolicy): number {
  const doubling = Math.min(policy.retries, 64);
  let totalMs = (policy.retries - doubling) * policy.maxDelayMs;
  for (let retry = 1; retry <= doubling; retry++) totalMs += meanBackoffMs(policy, retry);
  return totalMs;
}

/** What is known when an attempt has failed before anything was relayed. */
export interface FailureFacts {
  /** `undefined` if no answer came. */
  readonly outcome: Outcome | undefined;
  readonly keyCause: KeyCause | undefined;
  /** Whether the key was refused, and its source has yet to be asked for a new one. */
  readonly mayRenewKey?: boolean;
  /** Set if the error may be the fault of a change that we made to the request. */
  readonly rollback: Rollback | undefined;
  /** For how long this failure has paused the endpoint for every call. */
  readonly pausedMs: number;
}

export interface RetryContext {
  readonly policy: RetryPolicy;
  /** The retries already made at this destination. */
  readonly retries: number;
  /** What remains of the call's longest wait. */
  readonly leftMs: number;
  /** The time until the endpoint's next probe, if it is down and this call was already waiting when it went down. */
  readonly probeInMs: number | undefined;
  /** Whether other calls have got 429s since this one's last, and none has been answered. */
  readonly isStillThrottled: boolean;
  /** Whether other calls wait for the same endpoint. */
  readonly areOthersWaiting: boolean;
}

export type RetryDecision =
  /** The answer is the caller's, since any destination would give the same. */
  | { readonly kind: 'final' }
  /** Another destination may serve the call, but not this one. */
  | { readonly kind: 'elsewhere' }
  /**
   * This destination may be tried again after the delay, and another one meanwhile. A retry that `isFree` is not
   * counted.
   */
  | { readonly kind: 'again'; readonly delayMs: number; readonly isFree: boolean };

export function decideRetry(facts: FailureFacts, context: RetryContext): RetryDecision {
  const { outcome, keyCause, rollback, pausedMs } = facts;
  const { policy, retries, leftMs, probeInMs, isStillThrottled, areOthersWaiting } = context;
  if (facts.mayRenewKey && retries < policy.retries) return { kind: 'again', delayMs: 0, isFree: false };
  if (keyCause) return { kind: 'elsewhere' };
  const { kind = 'retryable', status = 0, waitMs = 0, tooLarge } = outcome ?? {};
  if (rollback) return { kind: 'again', delayMs: 0, isFree: true };
  if (kind !== 'retryable' && kind !== 'throttled' && kind !== 'longWait')
    return { kind: status === 403 || status === 429 || status >= 500 || tooLarge ? 'elsewhere' : 'final' };

  // By default a call waits ten minutes at most. It waits longer only if the caller has set a longer `maxWait`.
  if (waitMs > (leftMs < Infinity ? leftMs : LONG_WAIT_MS) || policy.retries === 0)
    return { kind: 'elsewhere' };
  if (waitMs > LONG_WAIT_MS) return { kind: 'again', delayMs: 0, isFree: true };
  // The call waits until after the next probe, so that one call which always fails cannot keep an endpoint down.
  if (probeInMs !== undefined)
    return { kind: 'again', delayMs: Math.max(waitMs, probeInMs + backoffMs(policy, 1)), isFree: true };
  // The usual retries end after 31 s, so one more is needed to outlast a minute's window.
  const hasExtra = isStillThrottled && !waitMs && policy.retries >= DEFAULT_RETRY.retries;
  if (retries >= policy.retries + Number(hasExtra)) return { kind: 'elsewhere' };
  // During a pause the call keeps its place in line, so it needs no delay of its own. But it is then the first to go
  // after each pause, and could spend all its retries on a few seconds of 429s. So after two retries it lets other
  // calls go first.
  if (pausedMs > 0) {
    const delayMs = areOthersWaiting && retries >= 2 ? backoffMs(policy, retries + 1) : 0;
    return { kind: 'again', delayMs, isFree: false };
  }
  return { kind: 'again', delayMs: waitMs || backoffMs(policy, retries + 1), isFree: false };
}
