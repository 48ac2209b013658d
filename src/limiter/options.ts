import { knownOptions, positive, wholeNumber } from '../checks.js';
import { invalid } from '../errors.js';
import type { Limits } from '../limits/plan.js';
import { memoryStore } from '../stores/memory/index.js';
import type { Ledger, Store } from '../stores/store.js';
import type { Clock } from '../time/clock.js';
import { type Duration, parseDuration } from '../time/duration.js';
import { systemClock } from '../time/system-clock.js';

export interface LimiterOptions<Named extends Limits = Limits> {
  limits: Named;
  /** Needed with a shared store: limiters of one name share their usage. */
  name?: string | undefined;
  /** This process's memory by default. */
  store?: Store | undefined;
  clock?: Clock | undefined;
  /** The most calls that may wait, over all keys; 100,000 by default. */
  maxQueue?: number | undefined;
  /** The most calls that may wait on one key; no bound of its own by default. */
  maxQueuePerKey?: number | undefined;
  /** `'allow'` lets calls through while the store is down, unless a budget applies to them. */
  onStoreError?: 'refuse' | 'allow' | undefined;
}

export interface TryOptions {
  /** Fills in `status` on the lease or refusal, at no extra round trip. */
  status?: boolean | undefined;
  /** @internal As in `Ask`. */
  mayRelease?: boolean | undefined;
}

export interface AcquireOptions extends Pick<TryOptions, 'status'> {
  /** Higher goes first, strictly; 0 by default. */
  priority?: number | undefined;
  /** Waiting tenants share the key's capacity in proportion to `weight`, which is 1 by default. */
  tenant?: string | undefined;
  weight?: number | undefined;
  /** The longest wait; no limit by default. */
  timeout?: Duration | undefined;
  signal?: AbortSignal | undefined;
}

interface Settings {
  readonly ledger: Ledger;
  readonly clock: Clock;
  readonly maxQueue: number;
  readonly maxQueuePerKey: number;
  readonly allowsInOutage: boolean;
}

export interface WaitOptions {
  readonly priority: number;
  readonly tenant: string | undefined;
  readonly weight: number;
  readonly timeoutMs: number;
  readonly signal: AbortSignal | undefined;
  readonly withStatus: boolean;
}

function queueBound(what: string, value: number): number {
  return value === Infinity ? value : wholeNumber(what, value, 0);
}

export function readSettings(options: LimiterOptions): Settings {
  const names = ['limits', 'name', 'store', 'clock', 'maxQueue', 'maxQueuePerKey', 'onStoreError'];
  knownOptions('createLimiter', options, names);
  const { name, store = memoryStore(), clock = systemClock, onStoreError = 'refuse' } = options;
  if (name !== undefined && (typeof name !== 'string' || name === ''))
    throw invalid('name', 'some text', name);
  if (typeof store?.ledger !== 'function') {
    throw invalid('store', 'made by memoryStore(), redisStore() or sqliteStore()', typeof store);
  }
  if (typeof clock?.steadyNow !== 'function') throw invalid('clock', 'a Clock such as manualClock()', clock);
  if (onStoreError !== 'refuse' && onStoreError !== 'allow') {
    throw invalid('onStoreError', "'refuse' or 'allow'", onStoreError);
  }
  return {
    clock,
    maxQueue: queueBound('maxQueue', options.maxQueue ?? 100_000),
    maxQueuePerKey: queueBound('maxQueuePerKey', options.maxQueuePerKey ?? Infinity),
    allowsInOutage: onStoreError === 'allow',
    ledger: store.ledger(name, clock),
  };
}

const ACQUIRE_OPTIONS = ['priority', 'tenant', 'weight', 'timeout', 'signal', 'status'];

export function readWaitOptions(options: AcquireOptions): WaitOptions {
  knownOptions('acquire', options, ACQUIRE_OPTIONS);
  const { priority = 0, tenant, weight = 1, timeout = Infinity, signal, status } = options;
  if (!Number.isFinite(priority)) throw invalid('priority', 'a finite number', priority);
  if (tenant !== undefined && typeof tenant !== 'string') throw invalid('tenant', 'a string', tenant);
  if (signal && typeof signal.addEventListener !== 'function')
    throw invalid('signal', 'an AbortSignal', signal);
  const timeoutMs = timeout === Infinity ? timeout : parseDuration(timeout, 'timeout');
  return {
    priority,
    tenant,
    weight: positive('weight', weight),
    timeoutMs,
    signal,
    withStatus: status === true,
  };
}

export const DEFAULT_WAIT_OPTIONS: WaitOptions = readWaitOptions({});
