import { boundedCache } from '../../bounded-cache.js';
import { DAY_MS } from '../../time/duration.js';
import type { AiRequest } from '../protocol/types.js';
import { type Account, shortHash } from './account.js';
import { Endpoint, type EndpointHost } from './endpoint.js';

const MAX_IDLE = 1000;
const LONGEST_IDLE_MS = 3_600_000;
const MAX_ACCOUNTS = 10_000;
const ORGANIZATION_KEPT_MS = 30 * DAY_MS;
/** The service tiers that providers limit apart from the rest. */
const TIER_APART = /fast|flex/;

/** Every endpoint that is in use or lately was. Idle ones are dropped, which loses only what they had learned. */
export class Endpoints {
  readonly #host: EndpointHost;
  readonly #byKey = new Map<string, Endpoint>();
  /** In the order in which they fell idle. */
  readonly #idleSinceMs = new Map<Endpoint, number>();
  /** For each account whose organisation is known, the id under which that organisation's limits are kept. */
  readonly #sharedIds = boundedCache<string>(MAX_ACCOUNTS);

  constructor(host: EndpointHost) {
    this.#host = host;
  }

  /** The endpoint that a call would go to. It is kept until the call `release`s it. */
  acquire(account: Account, deployment: string | undefined, request: AiRequest): Endpoint {
    // Counting a model's tokens is not limited with the model.
    const model = request.metering === 'free' ? '' : (deployment ?? '');
    const tier = TIER_APART.exec(request.extras.serviceTier ?? '')?.[0];
    const id = this.sharedId(account.id);
    const key = `endpoint ${id} ${tier ?? ''} ${model}`;
    let endpoint = this.#byKey.get(key);
    if (!endpoint) {
      this.#dropIdle();
      endpoint = new Endpoint(key, { ...account, id }, model, tier, this.#host);
      this.#byKey.set(key, endpoint);
    }
    if (endpoint.calls++ === 0) this.#idleSinceMs.delete(endpoint);
    return endpoint;
  }

  release(endpoint: Endpoint): void {
    if (--endpoint.calls === 0) this.#idleSinceMs.set(endpoint, this.#host.clock.steadyNow());
  }

  sharedId(accountId: string): string {
    return this.#sharedIds.get(accountId) ?? accountId;
  }

  /**
   * Hears which organisation an account belongs to. The first account that the fleet has seen in it stands for all
   * the others, and `onJoined` is called if that is another.
   */
  async noteOrganization(account: Account, organization: string, onJoined: () => void): Promise<void> {
    if (this.#sharedIds.has(account.id)) return;
    this.#sharedIds.set(account.id, account.id);
    const key = `organization ${account.origin} ${shortHash(organization)}${account.project}`;
    try {
      const first = await this.#host.ledger.claimNote(key, account.id, ORGANIZATION_KEPT_MS);
      if (!first || first.text === account.id) return;
      this.#sharedIds.set(account.id, first.text);
      onJoined();
    } catch {
      // The store is down, so the next answer asks again.
      this.#sharedIds.delete(account.id);
    }
  }

  /** Leaves out an endpoint whose account has since turned out to be part of another. */
  all(): Endpoint[] {
    this.#dropIdle();
    return [...this.#byKey.values()].filter(({ account }) => this.sharedId(account.id) === account.id);
  }

  #dropIdle(): void {
    const oldestKeptMs = this.#host.clock.steadyNow() - LONGEST_IDLE_MS;
    for (const [endpoint, sinceMs] of this.#idleSinceMs) {
      if (sinceMs >= oldestKeptMs && this.#idleSinceMs.size <= MAX_IDLE) return;
      this.#idleSinceMs.delete(endpoint);
      this.#byKey.delete(endpoint.key);
    }
  }
}
