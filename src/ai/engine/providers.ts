import type { Lobby } from '../admission/lobby.js';
import { ProviderStop } from '../admission/provider-stop.js';
import type { CallSpec, ProviderSnapshot } from './types.js';

const MOST_IDLE = 1000;
const LONGEST_IDLE_MS = 3_600_000;

/** What is known of each origin, credential and model. Idle entries go, which loses only what they had learned. */
export class Providers {
  readonly #lobby: Lobby;
  readonly #byKey = new Map<string, ProviderStop>();
  /** In the order in which they fell idle. */
  readonly #idleSinceMs = new Map<ProviderStop, number>();

  constructor(lobby: Lobby) {
    this.#lobby = lobby;
  }

  /** Each `hold` is followed by one `release`. */
  hold({ origin, credentialHash, request }: CallSpec): ProviderStop {
    // Counting a model's tokens is not limited with the model.
    const model = request.metering === 'free' ? '' : (request.model ?? '');
    const key = `provider ${origin} ${credentialHash} ${model}`;
    let provider = this.#byKey.get(key);
    if (!provider) {
      this.#forgetIdle();
      provider = new ProviderStop(key, { origin, credentialHash, model }, this.#lobby);
      this.#byKey.set(key, provider);
    }
    if (provider.calls++ === 0) this.#idleSinceMs.delete(provider);
    return provider;
  }

  release(provider: ProviderStop): void {
    if (--provider.calls === 0) this.#idleSinceMs.set(provider, this.#lobby.clock.steadyNow());
  }

  snapshot(): ProviderSnapshot[] {
    this.#forgetIdle();
    return Array.from(this.#byKey.values(), (provider) => provider.snapshot());
  }

  #forgetIdle(): void {
    const oldestKeptMs = this.#lobby.clock.steadyNow() - LONGEST_IDLE_MS;
    for (const [provider, sinceMs] of this.#idleSinceMs) {
      if (sinceMs >= oldestKeptMs && this.#idleSinceMs.size <= MOST_IDLE) return;
      this.#idleSinceMs.delete(provider);
      this.#byKey.delete(provider.key);
    }
  }
}
