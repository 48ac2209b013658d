import { Plan } from '../../limits/plan.js';
import type { Awaitable, Decision, Denial, Ledger } from '../../stores/store.js';
import type { Clock } from '../../time/clock.js';
import type { Demand, Flight, LearnedLimit, TooLarge } from './types.js';

export interface MirrorOptions {
  ledger: Ledger;
  key: string;
  clock: Clock;
  /** Called when a call that was denied may now pass. */
  wake: () => void;
}

/** What is known of the limits of one origin, credential and model. */
export class Mirror {
  readonly #options: MirrorOptions;
  readonly #plan = new Plan({});

  constructor(options: MirrorOptions) {
    this.#options = options;
  }

  /** Lets calls through in order, and stops after the first denial. Send a granted call at once. */
  take(demands: readonly Demand[]): Awaitable<(Flight | Denial)[]> {
    const { ledger, key } = this.#options;
    const asks = demands.map(() => ({ amounts: [], lateMs: 0, withStatus: false }));
    const answer = (decisions: Decision[]): (Flight | Denial)[] =>
      decisions.map((one) => (one.allowed ? { allowed: true, cancel() {}, hear() {}, finish() {} } : one));
    const decisions = ledger.take(key, this.#plan, asks);
    return decisions instanceof Promise ? decisions.then(answer) : answer(decisions);
  }

  tooLarge(_demand: Demand): TooLarge | undefined {
    return undefined;
  }

  share(_demand: Demand): number {
    return 1;
  }

  learned(): LearnedLimit[] {
    return [];
  }
}
