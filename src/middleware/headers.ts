import type { LimitStatus } from '../limits/rule.js';
import type { Policy } from './policy.js';
import { type Problem, type RefusalCause, seconds } from './problem.js';

/** `'ietf'` is `RateLimit` and `RateLimit-Policy`; `'legacy'` is `X-RateLimit-Limit`, `-Remaining` and `-Reset`. */
export type HeaderChoice = boolean | 'ietf' | 'legacy';

/** Node's response, or what stands in for one. */
export interface HeaderTarget {
  setHeader(name: string, value: string): unknown;
}

interface Entry {
  readonly policy: Policy;
  readonly status: LimitStatus;
  /** Unique within the response. */
  readonly label: string;
  readonly shows: HeaderChoice;
  /** Set if this is the limit that refused. */
  readonly refusal: RefusalCause | undefined;
}

/**
 * `X-RateLimit-*` has room for one limit and no unit, and clients take it for requests. Lowest is shown: the limit
 * that refused, then the fewest requests left, then the emptiest of other units, then concurrency.
 */
function legacyRank({ policy, status, refusal }: Entry): number {
  const { unit } = policy.limit;
  if (refusal) return -Infinity;
  if (unit === 'requests') return -1 / (1 + status.remaining);
  return status.remaining / status.limit + (unit === undefined ? 2 : 0);
}

/** How the limits of all the limiters that a request has met stand. */
export class LimitHeaders {
  private readonly entries: Entry[] = [];

  add(
    policies: readonly Policy[],
    statuses: Record<string, LimitStatus>,
    shows: HeaderChoice,
    cause: RefusalCause | undefined,
  ): void {
    for (const policy of policies) {
      const status = statuses[policy.name];
      if (!status) continue;
      const label = this.unusedLabel(policy.label);
      const refusal = policy.name === cause?.limitedBy ? cause : undefined;
      this.entries.push({ policy, status, label, shows, refusal });
    }
  }

  write(target: HeaderTarget): void {
    let policies = '';
    let states = '';
    let legacy: Entry | undefined;
    for (const entry of this.entries) {
      const { policy, status, label, shows, refusal } = entry;
      if (shows !== 'ietf' && (!legacy || legacyRank(entry) < legacyRank(legacy))) legacy = entry;
      if (shows === 'legacy') continue;
      const comma = policies && ', ';
      policies += comma + policy.policyItem(label, status);
      states += comma + policy.state(label, status, refusal?.retryAfterMs);
    }
    if (policies) {
      target.setHeader('ratelimit-policy', policies);
      target.setHeader('ratelimit', states);
    }
    if (legacy) writeLegacy(legacy, target);
  }

  /** Stacked limiters may each call a limit `rpm`, and a client matches state to policy by name. */
  private unusedLabel(wanted: string): string {
    let label = wanted;
    for (let count = 2; this.entries.some((entry) => entry.label === label); count++) {
      label = `${wanted}-${count}`;
    }
    return label;
  }
}

function writeLegacy({ policy, status }: Entry, target: HeaderTarget): void {
  target.setHeader('x-ratelimit-limit', `${Math.max(1, policy.count(status.limit))}`);
  target.setHeader('x-ratelimit-remaining', `${policy.remaining(status)}`);
  if (status.resetMs < Infinity)
    target.setHeader('x-ratelimit-reset', `${Math.ceil((Date.now() + status.resetMs) / 1000)}`);
}

export function writeRetryAfter({ retryAfterMs }: Problem, target: HeaderTarget): void {
  if (retryAfterMs !== undefined) target.setHeader('retry-after', `${seconds(retryAfterMs)}`);
}
