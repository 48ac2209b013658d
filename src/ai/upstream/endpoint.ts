import type { Denial, Ledger } from '../../stores/store.js';
import type { Clock } from '../../time/clock.js';
import type { Demand } from '../cost/estimate.js';
import { BillingHistory } from '../cost/history.js';
import { Learner } from '../learn/learner.js';
import type { LearnedLimit, TrackedAttempt } from '../learn/types.js';
import { LONG_WAIT_MS } from '../protocol/outcome.js';
import { TAKES_ANY_CHANGE } from '../protocol/tolerance.js';
import type { Account } from './account.js';
import { Health, type HealthSnapshot } from './health.js';
import { MoveAllowance } from './prompt-cache.js';

export interface EndpointSnapshot {
  readonly origin: string;
  readonly credentialHash: string;
  readonly model: string;
  /** `fast` or `flex`, which providers limit apart from other calls. */
  readonly tier: string | undefined;
  readonly inFlight: number;
  /** The 429s that this process has drawn. */
  readonly throttled: number;
  /** The share of calls that the provider has lately turned away whatever our pace. */
  readonly refusalNoise: number;
  readonly pausedForMs: number;
  readonly health: HealthSnapshot;
  readonly limits: readonly LearnedLimit[];
}

export interface EndpointHost {
  readonly ledger: Ledger;
  readonly clock: Clock;
  /** A call that the endpoint denied may now pass. */
  onRoom(endpoint: Endpoint): void;
  onHealth(endpoint: Endpoint): void;
}

/** One model of one account, which is what a provider limits: what is learned of it, its pause, and its health. */
export class Endpoint {
  readonly key: string;
  readonly account: Account;
  readonly model: string;
  readonly tier: string | undefined;
  readonly learner: Learner;
  readonly moves = new MoveAllowance();
  /** The calls that may be sent here, and those that have been and are not over. */
  calls = 0;
  inFlight = 0;
  throttled = 0;
  /** Whether the latest response was a 429. */
  isThrottling = false;
  tolerance = TAKES_ANY_CHANGE;
  readonly billing = new BillingHistory();
  readonly #host: EndpointHost;
  readonly #healthByOrigin = new Map<string, Health>();
  #lastSentAtMs = -Infinity;

  constructor(key: string, account: Account, model: string, tier: string | undefined, host: EndpointHost) {
    const { ledger, clock } = host;
    this.key = key;
    this.account = account;
    this.model = model;
    this.tier = tier;
    this.#host = host;
    this.learner = new Learner({ ledger, key, clock, wake: () => host.onRoom(this) });
  }

  /** Upstreams that name one account share its limits, but one address can be down while another is up. */
  healthAt(origin: string): Health {
    const { ledger, clock } = this.#host;
    const health =
      this.#healthByOrigin.get(origin) ??
      new Health(`${origin} ${this.key}`, ledger, clock, () => this.#host.onHealth(this));
    this.#healthByOrigin.set(origin, health);
    return health;
  }

  /** Lets calls through in order, and stops after the first denial. Send a granted call at once. */
  async take(demands: readonly Demand[], line: number): Promise<(TrackedAttempt | Denial)[]> {
    const { learner } = this;
    const answers = await learner.take(demands, this.calls, line);
    const [first] = answers;
    if (!first || first.allowed || first.code || first.retryAfterMs <= LONG_WAIT_MS) return answers;
    if (!learner.learned().some(({ name, source }) => name === first.limitedBy && source !== 'trial'))
      return answers;
    // The provider's own numbers say that its quota is spent for long. They can be wrong, which only a call can show.
    const probeInMs = this.#lastSentAtMs + LONG_WAIT_MS - this.#host.clock.steadyNow();
    if (probeInMs <= 0) return [learner.probe(demands[0] as Demand)];
    // While calls are open, their answers may yet shorten the wait.
    return [{ ...first, wakeInMs: probeInMs, leastWaitMs: this.inFlight > 0 ? 0 : first.retryAfterMs }];
  }

  noteSent(): void {
    this.inFlight++;
    this.moves.noteTurn();
    this.#lastSentAtMs = this.#host.clock.steadyNow();
  }

  noteEnded(): void {
    this.inFlight--;
    this.#host.onRoom(this);
  }

  /** Ends its pause and any outage. */
  resume(): Promise<void> {
    for (const health of this.#healthByOrigin.values()) health.endOutage();
    return this.learner.resume();
  }

  /** How much a pool wants to send its next call here. It is higher with more headroom and fewer open calls. */
  get preference(): number {
    const { pausedForMs, headroom = 1 } = this.learner;
    return pausedForMs > 0 ? Number.EPSILON : Math.max(0.01, headroom) / (1 + this.inFlight);
  }

  snapshot(): EndpointSnapshot {
    const { account, model, tier, inFlight, throttled } = this;
    const healths = Array.from(this.#healthByOrigin.values(), (health) => health.snapshot());
    const health = healths.find(({ state }) => state === 'up') ?? healths[0] ?? { state: 'up' };
    const pausedForMs = Math.ceil(this.learner.pausedForMs);
    return {
      origin: account.origin,
      credentialHash: account.credentialHash,
      model,
      tier,
      inFlight,
      throttled,
      refusalNoise: this.learner.refusalNoise,
      pausedForMs: health.state === 'down' && health.cause === 'statedWait' ? health.probeInMs : pausedForMs,
      health,
      limits: this.learner.learned(),
    };
  }
}
