import { boundedCache } from '../../bounded-cache.js';
import type { Ledger } from '../../stores/store.js';
import type { Clock } from '../../time/clock.js';
import type { OwnLimit } from '../schedule/gate.js';
import { Scheduler } from '../schedule/scheduler.js';
import type { ScopeGate } from '../schedule/scope.js';
import { Endpoints } from '../upstream/endpoints.js';
import { KeyHealth } from '../upstream/key-health.js';
import { PromptCache } from '../upstream/prompt-cache.js';
import { StateMakers } from '../upstream/stored-state.js';
import { BackgroundAnswers } from './background.js';
import { Repeats } from './repeats.js';
import { StoredSizes } from './stored-sizes.js';

const MAX_KEYS = 2000;
const MAX_TENANTS = 10_000;

/** What all the calls of one process on one store share. */
export class Services {
  readonly ledger: Ledger;
  readonly clock: Clock;
  readonly scheduler: Scheduler;
  readonly endpoints: Endpoints;
  readonly prompts: PromptCache;
  readonly makers: StateMakers;
  readonly sizes: StoredSizes;
  readonly background: BackgroundAnswers;
  readonly repeats: Repeats;
  /** When each tenant or member that has lately been over a budget was last refused, in steady time. */
  readonly overBudgetAtMs = boundedCache<number>(MAX_TENANTS);
  /** Rises when the settings change, so that calls placed under the old ones are placed again. */
  settingsVersion = 0;
  readonly #keyHealths = boundedCache<KeyHealth>(MAX_KEYS);
  readonly #inspections = new Map<string, Promise<OwnLimit[]>>();

  constructor(ledger: Ledger, clock: Clock) {
    const scheduler = new Scheduler(ledger, clock);
    this.ledger = ledger;
    this.clock = clock;
    this.scheduler = scheduler;
    this.endpoints = new Endpoints({
      ledger,
      clock,
      onRoom: ({ key }) => scheduler.wake(key),
      onHealth: (changed) => scheduler.interrupt(({ endpoint }) => endpoint === changed),
    });
    this.prompts = new PromptCache(ledger, clock);
    this.makers = new StateMakers(ledger);
    this.sizes = new StoredSizes(ledger);
    this.background = new BackgroundAnswers(ledger, clock);
    this.repeats = new Repeats(clock);
  }

  keyHealth(id: string): KeyHealth {
    const health = this.#keyHealths.get(id) ?? new KeyHealth(id, this.clock);
    this.#keyHealths.set(id, health);
    return health;
  }

  /**
   * How a gate's limits stand. Calls that ask at the same time share one read. The list is empty while the store is
   * down.
   */
  inspect(gate: ScopeGate): Promise<OwnLimit[]> {
    let inspection = this.#inspections.get(gate.id);
    if (!inspection) {
      inspection = gate
        .inspect()
        .catch(() => [])
        .finally(() => this.#inspections.delete(gate.id));
      this.#inspections.set(gate.id, inspection);
    }
    return inspection;
  }
}
