import { isText, isTextList, knownOptions, positive, wholeNumber } from '../../checks.js';
import { invalid } from '../../errors.js';
import type { Limits } from '../../limits/plan.js';
import type { Store } from '../../stores/store.js';
import type { Clock } from '../../time/clock.js';
import { type Duration, parseDuration } from '../../time/duration.js';
import { DEFAULT_RETRY } from '../call/retry.js';
import type { CallEvent, Policy, RetryPolicy } from '../call/types.js';
import type { PriceOptions } from '../cost/book.js';
import type { PoolOptions, UpstreamOptions } from './upstream-options.js';

export type Fetch = (input: string | URL | Request, init?: RequestInit) => Promise<Response>;

export interface ModelOptions {
  /** Each model that fits the pattern gets an allowance of its own. */
  limits?: Limits | undefined;
  /** The most that the model writes when a request sets no cap, for a budget's hold. */
  maxOutputTokens?: number | undefined;
}

export interface TenantOptions {
  limits?: Limits | undefined;
  /** Waiting tenants share capacity in proportion to this; 1 by default. */
  weight?: number | undefined;
  /** The only upstreams that its calls may go to. */
  upstreams?: readonly string[] | undefined;
}

/**
 * What `tenants` gives. A tenant with no options has no limits of its own. Where a function returns one of several
 * plans, TypeScript gives each the others' names as `undefined`, so the type must allow that.
 */
export type TenantAnswer =
  (Omit<TenantOptions, 'limits'> & { limits?: Partial<Limits> | undefined }) | undefined;

export interface RetryOptions {
  /** 5 by default. */
  retries?: number | undefined;
  /** The first wait, which then doubles; 1 s by default. */
  baseDelay?: Duration | undefined;
  /** 30 s by default. */
  maxDelay?: Duration | undefined;
}

export interface PacedOptions<Own extends Limits = Limits, Tenant extends TenantAnswer = TenantAnswer> {
  /** Where calls go, by name. With these, a request's own origin and key are ignored. */
  upstreams?: Readonly<Record<string, UpstreamOptions>> | undefined;
  /** Upstreams whose capacity is added up, by the model that callers ask for, or a pattern. The first match wins. */
  pools?: Readonly<Record<string, PoolOptions>> | undefined;
  /** Your own limits on all calls. The provider's are learned. */
  limits?: Own | undefined;
  /** By model name or pattern, such as `'gpt-*'`. The first match wins. */
  models?: Readonly<Record<string, ModelOptions>> | undefined;
  /** Asked at each call, with its `x-tokenweir-tenant` header or with `''`. It may be async. */
  tenants?: ((id: string) => Tenant | PromiseLike<Tenant>) | undefined;
  /** One shared by the whole process, in memory, by default. A budget needs one named. */
  store?: Store | undefined;
  /** Fetches of one name on one store share the usage of their limits. */
  name?: string | undefined;
  /** Whose bundled prices apply, where the host is not the provider's own. */
  provider?: string | undefined;
  /** Dollars per million tokens, by model name or pattern. */
  prices?: PriceOptions['prices'];
  /** Models, by name or pattern, that may go under a budget although they have no price. */
  allowUnpriced?: readonly string[] | undefined;
  /** Paths, such as `'/v1/files*'`, that may go under a budget although they are not metered. */
  allowUnmetered?: readonly string[] | undefined;
  /** An output cap to write into requests that have none. */
  defaultMaxTokens?: number | undefined;
  /** A number of retries, or `false` for none. */
  retry?: RetryOptions | number | false | undefined;
  /** The longest time in line. By default there is no bound, but a tenant's spent allowance is not waited for. */
  maxWait?: Duration | undefined;
  /** The longest attempt. By default 10 minutes, and a stream that still sends data is left to finish. */
  timeout?: Duration | undefined;
  /** Hears each call's waits, attempts and end. An error that it throws is ignored. */
  onEvent?: ((event: CallEvent) => void) | undefined;
  /** `'allow'` lets calls through while the store is down, unless a budget applies to them. */
  onStoreError?: 'refuse' | 'allow' | undefined;
  /** What sends the calls; the global `fetch` by default. */
  fetch?: Fetch | undefined;
  clock?: Clock | undefined;
}

const isFunction = (value: unknown): boolean => typeof value === 'function';

/** The options that nothing else checks as it reads them. */
const SHAPES: Readonly<Record<string, readonly [expected: string, fits: (value: never) => boolean]>> = {
  models: [
    'an object of options by model',
    (models) => typeof models === 'object' && models !== null && !Array.isArray(models),
  ],
  tenants: ['a function from an id to { limits, weight }', isFunction],
  store: [
    'made by memoryStore(), redisStore() or sqliteStore()',
    (store: Store) => isFunction(store?.ledger),
  ],
  name: ['some text', isText],
  allowUnpriced: ['a list of model names', isTextList],
  allowUnmetered: ['a list of paths', isTextList],
  onEvent: ['a function', isFunction],
  onStoreError: ["'refuse' or 'allow'", (choice) => choice === 'refuse' || choice === 'allow'],
  fetch: ['a function', isFunction],
  clock: ['a Clock such as manualClock()', (clock: Clock) => isFunction(clock?.steadyNow)],
};
const OTHER_OPTIONS = [
  'upstreams',
  'pools',
  'limits',
  'provider',
  'prices',
  'defaultMaxTokens',
  'retry',
  'maxWait',
  'timeout',
];

function readRetry(retry: PacedOptions['retry'] = {}): RetryPolicy {
  if (retry === false || typeof retry === 'number') return readRetry({ retries: Number(retry) });
  knownOptions('retry', retry, ['retries', 'baseDelay', 'maxDelay']);
  const baseDelayMs = parseDuration(retry.baseDelay ?? DEFAULT_RETRY.baseDelayMs, 'baseDelay');
  return {
    retries: wholeNumber('retries', retry.retries ?? DEFAULT_RETRY.retries, 0),
    baseDelayMs,
    maxDelayMs: parseDuration(retry.maxDelay ?? Math.max(baseDelayMs, DEFAULT_RETRY.maxDelayMs), 'maxDelay'),
  };
}

function readBound(what: string, duration: Duration): number {
  return duration === Infinity ? duration : parseDuration(duration, what);
}

/** Checks the options, and returns those that the engine needs. */
export function readPolicy(options: PacedOptions): Policy {
  knownOptions('pacedFetch', options, [...OTHER_OPTIONS, ...Object.keys(SHAPES)]);
  for (const [name, [expected, fits]] of Object.entries(SHAPES)) {
    const value = options[name as keyof PacedOptions];
    if (value !== undefined && !fits(value as never))
      throw invalid(name, expected, name === 'store' ? typeof value : value);
  }
  const { timeout, defaultMaxTokens } = options;
  const timeoutMs = timeout === undefined ? undefined : readBound('timeout', timeout);
  if (timeoutMs === 0) positive('timeout', timeoutMs);
  const maxWaitMs = options.maxWait === undefined ? undefined : readBound('maxWait', options.maxWait);
  return {
    retry: readRetry(options.retry),
    maxWaitMs: maxWaitMs ?? Infinity,
    renewalWaitMs: maxWaitMs ?? 0,
    timeoutMs,
    defaultMaxTokens:
      defaultMaxTokens === undefined ? undefined : wholeNumber('defaultMaxTokens', defaultMaxTokens, 1),
    allowsInOutage: options.onStoreError === 'allow',
    onEvent: options.onEvent,
  };
}
