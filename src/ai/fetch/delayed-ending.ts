import type { Awaitable } from '../../stores/store.js';
import type { Clock, Timer } from '../../time/clock.js';

/** A store that is down, or a provider that lingers after its last event, delays a caller by no more than this. */
const LONGEST_DELAY_MS = 1000;

/**
 * Keeps the end of an answer from the caller until the call's charge is stored, because a serverless host may freeze
 * the process as soon as the caller has it.
 */
export class DelayedEnding {
  readonly #clock: Clock;
  readonly #writes: Awaitable<void>[] = [];
  /** The steps that wait to be run, in order; `undefined` while nothing is delayed. */
  #delayed: (() => void)[] | undefined;
  #timer: Timer | undefined;
  #isStored = false;

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  /** Delays every step from now on, until the charge is stored or `release` is called. */
  delay(): void {
    if (this.#delayed || this.#isStored) return;
    this.#delayed = [];
    this.#timer = this.#clock.setTimer(() => this.release(), LONGEST_DELAY_MS);
  }

  /** Runs a step that the caller would notice, such as a write to its stream, now or when the delay ends. */
  deliver(step: () => void): void {
    if (this.#delayed) this.#delayed.push(step);
    else step();
  }

  release(): void {
    const delayed = this.#delayed ?? [];
    this.#delayed = undefined;
    this.#timer?.cancel();
    for (const step of delayed) step();
  }

  addWrites(writes: readonly Awaitable<void>[]): void {
    this.#writes.push(...writes);
  }

  /** The call is over, and makes no more writes. */
  close(): void {
    void Promise.allSettled(this.#writes).then(() => {
      this.#isStored = true;
      this.release();
    });
  }
}
