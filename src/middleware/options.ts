import { knownOptions } from '../checks.js';
import { invalid } from '../errors.js';
import type { Limiter } from '../limiter/limiter.js';
import type { Cost } from '../limits/plan.js';
import { type Duration, parseDuration } from '../time/duration.js';
import type { HeaderChoice } from './headers.js';
import type { Key } from './keys.js';

/** A value, or a function of the request that gives it and may be async. */
export type PerRequest<Args extends unknown[], Value> =
  Value | ((...args: Args) => Value | PromiseLike<Value>);

/** The options of every adapter. `Args` is what the framework passes to its own handlers. */
export interface GuardOptions<Args extends unknown[]> {
  limiter: PerRequest<Args, Limiter>;
  /** Whose allowance the request counts against; by default, and when it gives nothing, the client's address. */
  key?: PerRequest<Args, Key>;
  /** One request by default. */
  cost?: PerRequest<Args, Cost | undefined>;
  /** Lets a request by, uncounted. */
  skip?: PerRequest<Args, boolean | undefined>;
  /** How long a request may stand in line before it is refused; not at all by default. */
  wait?: PerRequest<Args, Duration | undefined>;
  /** Among waiting requests, higher goes first. */
  priority?: PerRequest<Args, number | undefined>;
  /** Requests that wait on one key take turns by tenant. */
  tenant?: PerRequest<Args, string | undefined>;
  /** Which rate limit headers to send; both kinds by default. */
  headers?: HeaderChoice | undefined;
}

/** In the order in which they are called: the others need not cope with a request that is skipped. */
export const PER_REQUEST = ['skip', 'limiter', 'key', 'cost', 'wait', 'priority', 'tenant'] as const;

export function checkLimiter(limiter: unknown): Limiter {
  if (typeof (limiter as Limiter | undefined)?.tryAcquire === 'function') return limiter as Limiter;
  throw invalid("rateLimit's limiter", 'made by createLimiter()', limiter);
}

/** Finds at start-up the mistakes that would otherwise fail every request. `ownNames` are the adapter's own options. */
export function checkOptions<Args extends unknown[]>(
  options: GuardOptions<Args> & { refuse?: unknown },
  ownNames: readonly string[] = [],
): void {
  knownOptions('rateLimit', options, [...PER_REQUEST, 'headers', 'refuse', ...ownNames]);
  const { limiter, wait, headers = true, refuse } = options;
  if (typeof limiter !== 'function') checkLimiter(limiter);
  if (wait !== undefined && typeof wait !== 'function') parseDuration(wait, "rateLimit's wait");
  if (![true, false, 'ietf', 'legacy'].includes(headers)) {
    throw invalid("rateLimit's headers", "true, false, 'ietf' or 'legacy'", headers);
  }
  if (refuse !== undefined && typeof refuse !== 'function') {
    throw invalid("rateLimit's refuse", 'a function', refuse);
  }
}
