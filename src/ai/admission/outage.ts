import { denialBy } from '../../stores/steps.js';
import type { Denial } from '../../stores/store.js';
import type { Rejection } from './types.js';

const LONGEST_PATIENCE_MS = 30_000;
const ASK_EVERY_MS = 500;

/**
 * How one line meets a store that is down. It waits for as long as it had already stood, up to 30 s: a short line
 * fails within the store's deadline, and a long batch outlives a restart or a failover.
 */
export class Outage {
  /** Set while the store is down. */
  rejection: Rejection | undefined;
  readonly #lineFormedAtMs: number;
  #givesUpAtMs = 0;

  constructor(lineFormedAtMs: number) {
    this.#lineFormedAtMs = lineFormedAtMs;
  }

  /** The denial that has the line ask again soon. Once patience is over it throws, which fails the whole line. */
  waitOut(rejection: Rejection, askedAtMs: number, nowMs: number): Denial {
    if (!this.rejection) {
      this.#givesUpAtMs = askedAtMs + Math.min(LONGEST_PATIENCE_MS, askedAtMs - this.#lineFormedAtMs);
    }
    this.rejection = rejection;
    if (nowMs >= this.#givesUpAtMs) throw rejection;
    return denialBy('outage', undefined, ASK_EVERY_MS, ASK_EVERY_MS, 0);
  }

  end(): void {
    this.rejection = undefined;
  }
}
