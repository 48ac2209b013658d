// The decision that all the adapters share.
import { TokenweirError } from '../errors.js';
import type { Lease } from '../limiter/lease.js';
import type { Limiter } from '../limiter/limiter.js';
import type { LimitStatus } from '../limits/rule.js';
import type { Awaitable } from '../stores/store.js';
import type { HeaderChoice } from './headers.js';
import { addressKey, userKey } from './keys.js';
import { checkLimiter, type GuardOptions, PER_REQUEST } from './options.js';
import { type Policy, policiesOf, staysOpen } from './policy.js';
import { type Problem, problemOf, type RefusalCause } from './problem.js';
import type { RequestState } from './request-state.js';

/** The connection that a request came on. */
export interface Client {
  readonly hasLeft: boolean;
  /** Aborts when the client leaves. Read only for a request that may wait. */
  readonly signal: AbortSignal;
}

export type GuardResult = 'pass' | 'left' | Problem;

type Name = (typeof PER_REQUEST)[number];

/** The options, as they are for one request. */
type ResolvedOptions = { [Option in Name]?: Exclude<GuardOptions<[]>[Option], () => unknown> };

interface RefusalWithStatus extends RefusalCause {
  readonly allowed: false;
  readonly status: Record<string, LimitStatus> | undefined;
}

export class Guard<Args extends unknown[]> {
  private readonly options: GuardOptions<Args>;
  private readonly headers: HeaderChoice;
  private readonly computed: readonly Name[];
  private readonly addressOf: (...args: Args) => string | undefined;

  constructor(options: GuardOptions<Args>, addressOf: (...args: Args) => string | undefined) {
    this.options = { ...options };
    this.headers = options.headers ?? true;
    this.computed = PER_REQUEST.filter((name) => typeof options[name] === 'function');
    this.addressOf = addressOf;
  }

  /** Whether any option is a function of the request. */
  get readsRequest(): boolean {
    return this.computed.length > 0;
  }

  /**
   * Adds a lease to the request's state, with no promise if nothing has to be awaited.
   * A request that is refused, or whose client leaves, gets back what earlier limiters charged it.
   */
  admit(args: Args, requestState: RequestState, client: Client): Awaitable<GuardResult> {
    const result = this.readsRequest
      ? this.resolveOptions(args).then((resolved) => this.decide(resolved, args, requestState, client))
      : this.decide(this.options as ResolvedOptions, args, requestState, client);
    return result instanceof Promise ? result.catch((error) => fail(error, requestState, client)) : result;
  }

  private async resolveOptions(args: Args): Promise<ResolvedOptions> {
    const resolved: Record<string, unknown> = { ...this.options };
    for (const name of this.computed) {
      resolved[name] = await (this.options[name] as (...args: Args) => unknown)(...args);
      if (resolved.skip) break;
    }
    return resolved;
  }

  private decide(
    resolved: ResolvedOptions,
    args: Args,
    requestState: RequestState,
    client: Client,
  ): Awaitable<GuardResult> {
    if (resolved.skip) return 'pass';
    if (client.hasLeft) return turnAway(requestState, 'left');
    const limiter = checkLimiter(resolved.limiter);
    const key = userKey(resolved.key) ?? addressKey(this.addressOf(...args));
    const policies = policiesOf(limiter.limits(key));
    const answer = this.ask(limiter, key, resolved, policies, client);
    if (!(answer instanceof Promise)) return this.record(answer, policies, requestState);
    return answer
      .catch((error) => refusalFrom(error, limiter, key))
      .then((later) => {
        const result = this.record(later, policies, requestState);
        return client.hasLeft ? turnAway(requestState, 'left') : result;
      });
  }

  private ask(
    limiter: Limiter,
    key: string,
    resolved: ResolvedOptions,
    policies: readonly Policy[],
    client: Client,
  ): Awaitable<Lease | RefusalWithStatus> {
    const { cost, wait, priority, tenant } = resolved;
    const status = this.headers !== false;
    if (wait !== undefined || priority !== undefined) {
      const { signal } = client;
      return limiter.acquire(key, cost, { status, priority, tenant, timeout: wait ?? 0, signal });
    }
    const options = { status, mayRelease: !staysOpen(policies) };
    return limiter.isInMemory
      ? limiter.tryAcquireSync(key, cost, options)
      : limiter.tryAcquire(key, cost, options);
  }

  private record(
    answer: Lease | RefusalWithStatus,
    policies: readonly Policy[],
    requestState: RequestState,
  ): GuardResult {
    const statuses = this.headers && answer.status;
    if (statuses)
      requestState.headers.add(policies, statuses, this.headers, answer.allowed ? undefined : answer);
    if (!answer.allowed) return turnAway(requestState, problemOf(answer));
    requestState.add(answer, policies);
    return 'pass';
  }
}

/** Earlier charges stand, or a `key` that throws on a wrong password would make guessing free. */
function fail(error: unknown, requestState: RequestState, client: Client): GuardResult {
  if (client.hasLeft) return turnAway(requestState, 'left');
  throw error;
}

function turnAway(requestState: RequestState, result: GuardResult): GuardResult {
  void requestState.cancel();
  return result;
}

/** A wait that failed or a store that is down, as a refusal. Any other error is the application's to see. */
async function refusalFrom(error: unknown, limiter: Limiter, key: string): Promise<RefusalWithStatus> {
  if (!(error instanceof TokenweirError) || error.code === 'INVALID_ARGUMENT') throw error;
  const { code, limitedBy, retryAfterMs } = error;
  const status = code === 'STORE_UNAVAILABLE' ? undefined : await limiter.peek(key).catch(() => undefined);
  return { allowed: false, code, limitedBy, retryAfterMs, status };
}
