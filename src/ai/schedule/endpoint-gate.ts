import { denialBy } from '../../stores/steps.js';
import type { Awaitable, Denial } from '../../stores/store.js';
import type { Units } from '../cost/estimate.js';
import type { TrackedAttempt } from '../learn/types.js';
import type { Refusal } from '../protocol/refusal.js';
import type { Endpoint } from '../upstream/endpoint.js';
import type { Health } from '../upstream/health.js';
import type { KeyHealth } from '../upstream/key-health.js';
import type { Candidate, Gate, Lease, Rate } from './gate.js';
import { neverFits } from './refusals.js';

/** The provider's own limits on one endpoint, with its pause. */
export class EndpointGate implements Gate {
  readonly scope = 'provider';
  readonly kind = 'endpoint';
  readonly isOpen = false;
  /** Processes learn at different times, but all wait for the same provider. */
  readonly line = 1;
  readonly id: string;
  readonly key: string;
  readonly #endpoint: Endpoint;

  constructor(endpoint: Endpoint) {
    this.id = this.key = endpoint.key;
    this.#endpoint = endpoint;
  }

  async take(candidates: readonly Candidate[], lateMs: number, line: number): Promise<(Lease | Denial)[]> {
    if (lateMs > 0) this.#endpoint.learner.noteDelay(lateMs);
    const answers = await this.#endpoint.take(
      candidates.map(({ estimate }) => estimate.demand),
      line,
    );
    return answers.map((answer) => (answer.allowed ? this.#leaseOf(answer) : answer));
  }

  #leaseOf(attempt: TrackedAttempt): Lease {
    return {
      allowed: true,
      gate: this,
      attempt,
      cancel: () => attempt.cancel(),
      settle: ({ usage, basis }) => attempt.finish(basis === 'billed' ? usage : undefined),
    };
  }

  rates(): Rate[] {
    return this.#endpoint.learner.learned().map(({ name, unit, limit, perMs }) => ({
      name,
      unit: unit === 'concurrency' ? undefined : unit,
      limit,
      perMs,
    }));
  }

  drainMs({ retryAfterMs, leastWaitMs, limitedBy }: Denial, ahead: Units): number {
    let longestMs = 0;
    for (const { name, unit, limit, perMs, remaining = 0, source } of this.#endpoint.learner.learned()) {
      // A rate found by trial is a guess, and may be far too low.
      if (perMs === undefined || source === 'trial') continue;
      // Not every provider counts output among its tokens.
      const amount = ahead[(unit === 'tokens' ? 'inputTokens' : unit) as keyof Units] ?? 0;
      // All that remains of the limit that denied the call is its safety margin, which waiting calls cannot use.
      const room = name === limitedBy ? 0 : remaining;
      // Tokens may come back when a call ends, but a request does not, so the first call's wait for one will stand.
      const firstMs = name === limitedBy && unit === 'requests' ? retryAfterMs : 0;
      longestMs = Math.max(longestMs, firstMs + ((amount - room) / limit) * perMs - leastWaitMs);
    }
    return longestMs;
  }

  refusal({ estimate }: Candidate): Refusal | undefined {
    const size = this.#endpoint.learner.tooLarge(estimate.demand);
    return size && neverFits(size, this.scope, size.unit);
  }
}

/** A gate that counts nothing. It lets calls through while the upstream or its key works, and otherwise only probes. */
abstract class ProbeGate implements Gate {
  readonly scope = 'provider';
  readonly kind = 'endpoint';
  readonly id: string;
  readonly key: string;
  readonly line = 0;
  abstract readonly isOpen: boolean;

  constructor(id: string) {
    this.id = this.key = id;
  }

  abstract take(candidates: readonly Candidate[]): Awaitable<(Lease | Denial)[]>;

  protected lease(cancel = (): void => {}): Lease {
    return { allowed: true, gate: this, cancel, settle: () => {} };
  }

  rates(): Rate[] {
    return [];
  }

  drainMs(): number {
    return 0;
  }

  refusal(): undefined {}
}

export class HealthGate extends ProbeGate {
  readonly #health: Health;

  constructor(health: Health) {
    super(health.id);
    this.#health = health;
  }

  get isOpen(): boolean {
    return this.#health.isKnownUp;
  }

  async take(candidates: readonly Candidate[]): Promise<(Lease | Denial)[]> {
    const admitted = await this.#health.admit();
    if (typeof admitted !== 'string') return [admitted];
    return admitted === 'probe' ? [this.lease()] : candidates.map(() => this.lease());
  }
}

/** Lets only probes through to an upstream that was taken out of its pool because its key failed. */
export class KeyGate extends ProbeGate {
  readonly isOpen = false;
  readonly #health: KeyHealth;

  constructor(health: KeyHealth) {
    super(`key ${health.id}`);
    this.#health = health;
  }

  take(): (Lease | Denial)[] {
    const { probeInMs } = this.#health;
    return [
      probeInMs > 0
        ? denialBy('outage', undefined, probeInMs, probeInMs, 0)
        : this.lease(this.#health.claimProbe()),
    ];
  }
}
