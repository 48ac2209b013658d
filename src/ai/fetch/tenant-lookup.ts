import { knownOptions } from '../../checks.js';
import { onAbort } from '../../queue/aborts.js';
import type { Awaitable } from '../../stores/store.js';
import type { Clock } from '../../time/clock.js';
import { RefusalError } from '../protocol/refusal.js';
import type { PacedOptions, TenantAnswer, TenantOptions } from './options.js';

type Waiter = (answer: TenantAnswer) => void;

/** An SDK's own timeout is turned off, so nothing else would end a lookup that hangs. */
const LONGEST_LOOKUP_MS = 10_000;

/** Query builders return objects that are awaited like promises without being any. */
function isPromiseLike(
  answer: TenantAnswer | PromiseLike<TenantAnswer>,
): answer is PromiseLike<TenantAnswer> {
  return typeof (answer as PromiseLike<TenantAnswer> | undefined)?.then === 'function';
}

/**
 * Asks a fetch's `tenants` function for each call. An answer also serves the tenant's earlier calls that still wait
 * for theirs. So the calls keep their order, and a slow answer never replaces newer limits with older ones.
 */
export class TenantLookup {
  readonly #tenants: PacedOptions['tenants'];
  readonly #clock: Clock;
  /** By tenant, in order of arrival. */
  readonly #waiting = new Map<string, Set<Waiter>>();

  constructor(tenants: PacedOptions['tenants'], clock: Clock) {
    this.#tenants = tenants;
    this.#clock = clock;
  }

  /** Fails with the function's own error, with the signal's reason, or with a 503 if no answer comes in time. */
  find(id: string, signal?: AbortSignal): Awaitable<TenantOptions> {
    signal?.throwIfAborted();
    const answer = this.#tenants?.(id);
    return isPromiseLike(answer) || this.#waiting.has(id)
      ? this.#wait(id, answer, signal).then(checked)
      : checked(answer);
  }

  #wait(
    id: string,
    lookup: TenantAnswer | PromiseLike<TenantAnswer>,
    signal: AbortSignal | undefined,
  ): Promise<TenantAnswer> {
    const waiters = this.#waiting.get(id) ?? new Set();
    this.#waiting.set(id, waiters);
    return new Promise((resolve, reject) => {
      const leave = (): void => {
        timer.cancel();
        ignoreSignal?.();
        if (waiters.delete(waiter) && waiters.size === 0) this.#waiting.delete(id);
      };
      const waiter: Waiter = (answer) => {
        leave();
        resolve(answer);
      };
      const fail = (reason: unknown): void => {
        leave();
        reject(reason);
      };
      const timer = this.#clock.setTimer(() => fail(noAnswer()), LONGEST_LOOKUP_MS);
      const ignoreSignal = signal && onAbort(signal, () => fail(signal.reason));
      waiters.add(waiter);
      Promise.resolve(lookup).then((answer) => {
        for (const earliest of waiters) {
          if (!waiters.has(waiter)) return;
          earliest(answer);
        }
      }, fail);
    });
  }
}

function checked(answer: TenantAnswer): TenantOptions {
  const options = answer ?? {};
  knownOptions('a tenant', options, ['limits', 'weight', 'upstreams']);
  return options as TenantOptions;
}

function noAnswer(): RefusalError {
  const message = `The tenants function gave no answer within ${LONGEST_LOOKUP_MS / 1000} s.`;
  return new RefusalError(503, 'TENANT_UNAVAILABLE', message);
}
