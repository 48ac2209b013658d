// The decision that all the adapters share.
import { TokenweirError } from '../errors.js';
import type { Lease } from '../limiter/lease.js';
import type { Limiter } from '../limiter/limiter.js';
import type { LimitStatus } from '../limits/rule.js';
import type { Awaitable } from '../stores/store.js';
import type { HeaderChoice } from './headers.js';
import { addressKey, userKey } from './keys.js';
import { checkLimiter, type GuardOptions, PER_REQUEST } from './options.js';
import { type Policy, policiesOf } from './policy.js';
import { type Obstacle, type Problem, problemOf } from './problem.js';
import type { Visit } from './visit.js';

/** The connection that a request came on. */
export interface Client {
  readonly hasLeft: boolean;
  /** Aborts when the client leaves. Read only for a request that may wait. */
  readonly signal: AbortSignal;
}

export type Verdict = 'pass' | 'left' | Problem;

type Name = (typeof PER_REQUEST)[number];

/** The options, as they are for one request. */
type Terms = { [Option in Name]?: Exclude<GuardOptions<[]>[Option], () => unknown> };

interface Setback extends Obstacle {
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
   * Adds a lease to the visit, with no promise if nothing has to be awaited.
   * A request that is refused, or whose client leaves, gets back what earlier limiters charged it.
   */
  admit(args: Args, visit: Visit, client: Client): Awaitable<Verdict> {
    const verdict = this.readsRequest
      ? this.termsFor(args).then((terms) => this.decide(terms, args, visit, client))
      : this.decide(this.options as Terms, args, visit, client);
    return verdict instanceof Promise ? verdict.catch((error) => fail(error, visit, client)) : verdict;
  }

  private async termsFor(args: Args): Promise<Terms> {
    const terms: Record<string, unknown> = { ...this.options };
    for (const name of this.computed) {
      terms[name] = await (this.options[name] as (...args: Args) => unknown)(...args);
      if (terms.skip) break;
    }
    return terms;
  }

  private decide(terms: Terms, args: Args, visit: Visit, client: Client): Awaitable<Verdict> {
    if (terms.skip) return 'pass';
    if (client.hasLeft) return turnAway(visit, 'left');
    const limiter = checkLimiter(terms.limiter);
    const key = userKey(terms.key) ?? addressKey(this.addressOf(...args));
    const answer = this.ask(limiter, key, terms, client);
    const policies = policiesOf(limiter.limits(key));
    if (!(answer instanceof Promise)) return this.record(answer, policies, visit);
    return answer
      .catch((error) => setbackOf(error, limiter, key))
      .then((later) => {
        const verdict = this.record(later, policies, visit);
        return client.hasLeft ? turnAway(visit, 'left') : verdict;
      });
  }

  private ask(limiter: Limiter, key: string, terms: Terms, client: Client): Awaitable<Lease | Setback> {
    const { cost, wait, priority, tenant } = terms;
    const status = this.headers !== false;
    if (wait !== undefined || priority !== undefined) {
      const { signal } = client;
      return limiter.acquire(key, cost, { status, priority, tenant, timeout: wait ?? 0, signal });
    }
    return limiter.isInMemory
      ? limiter.tryAcquireSync(key, cost, { status })
      : limiter.tryAcquire(key, cost, { status });
  }

  private record(answer: Lease | Setback, policies: readonly Policy[], visit: Visit): Verdict {
    const statuses = this.headers && answer.status;
    if (statuses) visit.headers.add(policies, statuses, this.headers, answer.allowed ? undefined : answer);
    if (!answer.allowed) return turnAway(visit, problemOf(answer));
    visit.add(answer, policies);
    return 'pass';
  }
}

/** Earlier charges stand, or a `key` that throws on a wrong password would make guessing free. */
function fail(error: unknown, visit: Visit, client: Client): Verdict {
  if (client.hasLeft) return turnAway(visit, 'left');
  throw error;
}

function turnAway(visit: Visit, verdict: Verdict): Verdict {
  void visit.cancel();
  return verdict;
}

/** A wait that failed or a store that is down, as a refusal. Any other error is the application's to see. */
async function setbackOf(error: unknown, limiter: Limiter, key: string): Promise<Setback> {
  if (!(error instanceof TokenweirError) || error.code === 'INVALID_ARGUMENT') throw error;
  const { code, limitedBy, retryAfterMs } = error;
  const status = code === 'STORE_UNAVAILABLE' ? undefined : await limiter.peek(key).catch(() => undefined);
  return { allowed: false, code, limitedBy, retryAfterMs, status };
}
