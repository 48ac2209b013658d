import type { Limits } from '../../limits/plan.js';
import { LinkedList } from '../../queue/list.js';
import type { Store } from '../../stores/store.js';
import type { Clock } from '../../time/clock.js';
import { systemClock } from '../../time/system-clock.js';
import type { ReferredIds } from '../protocol/references.js';
import { type Refusal, RefusalError } from '../protocol/refusal.js';
import { storeFailed } from '../schedule/refusals.js';
import { Scope, ScopeLimits } from '../schedule/scope.js';
import type { StoredState } from '../upstream/stored-state.js';
import { Call } from './call.js';
import { runCall } from './run-call.js';
import { Services } from './services.js';
import type { CallSpec, Transport } from './types.js';

export interface EngineOptions {
  store: Store;
  clock?: Clock | undefined;
}

/** Gateways and fetches use the same name, so that on one store they share what they know of providers. */
const LEDGER_NAME = 'tokenweir-ai';

const SHUTTING_DOWN: Refusal = {
  status: 503,
  code: 'SHUTTING_DOWN',
  message: 'The gateway is shutting down.',
  retryAfterMs: 1000,
};

/** Runs AI calls over any transport, and keeps count of those that are under way. */
export class Engine extends Services {
  readonly #scopes = new Map<string, Scope>();
  readonly #calls = new LinkedList<Call>();
  #onDrained: (() => void)[] | undefined;

  constructor({ store, clock = systemClock }: EngineOptions) {
    super(store.ledger(LEDGER_NAME, clock), clock);
  }

  /** The scope that is stored under `storedName`. Defining it again changes its name and limits, and keeps its usage and its waiting calls. */
  define(name: string, limits: Limits, isReported = false, storedName = name): Scope {
    const checked = new ScopeLimits(limits);
    const definition = {
      ledger: this.ledger,
      name,
      variant: '',
      isOwn: isReported,
      isReported,
      limits: checked,
    };
    const scope = this.#scopes.get(storedName) ?? new Scope(definition, JSON.stringify(storedName));
    this.#scopes.set(storedName, scope);
    scope.definition.name = name;
    this.setLimits(scope, checked);
    return scope;
  }

  /** Calls that already wait go by the new limits too. */
  setLimits({ definition }: Scope, limits: ScopeLimits): void {
    if (limits.fingerprint !== definition.limits.fingerprint) this.scheduler.wake();
    definition.limits = limits;
  }

  /** After a change of settings, makes every waiting call work out again whose it is and where it may go. */
  placeAgain(): void {
    this.settingsVersion++;
    this.scheduler.interrupt(() => true);
  }

  /**
   * Looks up who made the stored state, such as files, that a call refers to. Returns `undefined`, and no promise, if
   * it refers to none. While the store is down it rejects with a `RefusalError`, or with `mayGuess` reports that no
   * maker is known.
   */
  storedStateOf(references: ReferredIds, mayGuess: boolean): Promise<StoredState> | undefined {
    if (references.size === 0) return undefined;
    return this.makers.find(references.keys()).then(
      (makers) => ({ references, makers }),
      (error) => {
        if (mayGuess) return { references, makers: new Map() };
        const { status, code, message } = storeFailed(error);
        throw new RefusalError(status, code, message);
      },
    );
  }

  start(spec: CallSpec, transport: Transport): Pick<Call, 'abort' | 'stop'> {
    const call = new Call(this, spec, transport);
    this.#calls.insert(call);
    if (this.#onDrained) call.stop({ kind: 'refused', refusal: SHUTTING_DOWN });
    void runCall(call, () => {
      this.#calls.remove(call);
      if (this.#calls.size === 0) for (const resolve of this.#onDrained?.splice(0) ?? []) resolve();
    });
    return call;
  }

  get waiting(): number {
    return this.scheduler.size;
  }

  /** Calls that have been sent and are not over, with those that are between attempts. */
  get inFlight(): number {
    return this.#calls.size - this.waiting;
  }

  /** Refuses new calls, gives the others `graceMs` to finish, and then ends and settles what is left. */
  async drain(graceMs: number): Promise<void> {
    this.#onDrained ??= [];
    const timer = this.clock.setTimer(() => {
      for (const call of this.#calls.toArray()) call.stop({ kind: 'refused', refusal: SHUTTING_DOWN });
    }, graceMs);
    if (this.#calls.size > 0) await new Promise<void>((resolve) => this.#onDrained?.push(resolve));
    timer.cancel();
    this.background.close();
  }
}
