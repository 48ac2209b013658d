import { knownOptions, nonNegative } from '../checks.js';
import { invalid } from '../errors.js';
import type { Amounts, ByUnit, CheckedUnits, Limits, Plan, Statuses } from '../limits/plan.js';
import type { Feedback, LimitStatus } from '../limits/rule.js';
import type { Awaitable, Charge, Ledger } from '../stores/store.js';
import type { Clock, KeepAlive } from '../time/clock.js';

/** Where a lease settles, and under which numbers if the limits have changed since it was granted. */
export interface LeaseIssuer {
  readonly ledger: Ledger;
  readonly clock: Clock;
  planOf(key: string): Plan;
}

const WENT_WELL: Feedback = { outcome: 'ok' };

function checkFeedback(feedback: Feedback): Feedback {
  knownOptions('settle', feedback, ['outcome', 'latencyMs']);
  const { outcome = 'ok', latencyMs } = feedback;
  if (outcome !== 'ok' && outcome !== 'throttled' && outcome !== 'error') {
    throw invalid('outcome', "'ok', 'throttled' or 'error'", outcome);
  }
  return { outcome, latencyMs: latencyMs === undefined ? undefined : nonNegative('latencyMs', latencyMs) };
}

/** Permission for one call. It settles once: a later `settle` or `cancel` does nothing. */
export class Lease<Named extends Limits = Limits> {
  readonly allowed = true;
  readonly #issuer: LeaseIssuer;
  readonly #key: string;
  readonly #plan: Plan;
  readonly #charge: Charge;
  #stage: 'open' | 'released' | 'settled';
  #keepAlive: KeepAlive | undefined;
  /** How long the call stood in line. */
  readonly waitedMs: number;

  /** @internal */
  constructor(
    issuer: LeaseIssuer,
    key: string,
    plan: Plan,
    charge: Charge,
    waitedMs: number,
    keepAlive?: KeepAlive,
  ) {
    this.#issuer = issuer;
    this.#key = key;
    this.#plan = plan;
    this.#charge = charge;
    this.#stage = charge.released ? 'released' : 'open';
    this.waitedMs = waitedMs;
    if (issuer.clock.keepAlive) this.#endWithRequest(keepAlive);
  }

  /** A request that is cut off runs no `finally`, so its slot is freed for it. A call that waited brings its `keepAlive`. */
  #endWithRequest(keepAlive: KeepAlive | undefined): void {
    const release = (): void => void this.release();
    if (this.#plan.rules.every(({ unit }) => unit !== undefined)) keepAlive?.cancel();
    else
      this.#keepAlive = keepAlive
        ? Object.assign(keepAlive, { onEnded: release })
        : this.#issuer.clock.keepAlive?.(release);
  }

  /** Each limit just after this charge, as `peek` gives it, if asked for with `{ status: true }`. */
  get status(): (Statuses<Named> & Record<string, LimitStatus>) | undefined {
    return this.#charge.statuses && this.#plan.byName<Named>(this.#charge.statuses);
  }

  /**
   * Corrects the charge to what the call really cost, and frees its slot. A unit that is left out stays as charged.
   * It rejects a misspelt unit, but frees the slot all the same.
   */
  async settle<Actual extends ByUnit = ByUnit>(
    actual?: number | CheckedUnits<Actual, Named>,
    feedback?: Feedback,
  ): Promise<void> {
    if (this.#stage === 'settled') return;
    const { amounts } = this.#charge;
    const settled = actual === undefined ? amounts : this.#plan.settledAmounts(amounts, actual);
    const outcome = feedback === undefined ? WENT_WELL : checkFeedback(feedback);
    const error = actual === undefined ? undefined : this.#plan.misspelling(actual);
    const written = error ? this.release(outcome) : this.#close(settled, outcome);
    if (written) await written;
    if (error) throw error;
  }

  /** Returns the whole charge, and frees its slot. */
  async cancel(): Promise<void> {
    const nothing = this.#charge.amounts.map(() => 0);
    if (this.#stage !== 'settled') await this.#close(nothing, undefined);
  }

  /** With `await using`, a lease that is still open settles as charged when its block ends. */
  async [Symbol.asyncDispose](): Promise<void> {
    if (this.#stage === 'open') await this.#close(this.#charge.amounts, WENT_WELL);
  }

  /** @internal Frees the slot and lets the charge stand. One later `settle` or `cancel` may still correct the amounts. */
  release(feedback?: Feedback): Awaitable<void> {
    if (this.#stage !== 'open') return;
    this.#stage = 'released';
    return this.#write(this.#charge, this.#charge.amounts, feedback);
  }

  #close(actual: Amounts, feedback: Feedback | undefined): Awaitable<void> {
    const wasReleased = this.#stage === 'released';
    this.#stage = 'settled';
    return wasReleased
      ? this.#write({ ...this.#charge, released: true }, actual, undefined)
      : this.#write(this.#charge, actual, feedback);
  }

  #write(charge: Charge, actual: Amounts, feedback: Feedback | undefined): Awaitable<void> {
    this.#keepAlive?.cancel();
    if (isUnrecorded(charge)) return;
    const plan = this.#plan.updatedTo(this.#issuer.planOf(this.#key));
    return this.#issuer.ledger.settle(this.#key, plan, charge, actual, feedback);
  }
}

const UNRECORDED = -1;

/** Stands for a call that was let through while the store was down. Its lease settles nothing. */
export function unrecordedCharge(amounts: Amounts): Charge {
  return { allowed: true, amounts, marks: [], generation: UNRECORDED, statuses: undefined };
}

export function isUnrecorded(charge: Charge): boolean {
  return charge.generation === UNRECORDED;
}
