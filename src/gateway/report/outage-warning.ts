/** Failures closer together than this belong to one outage. */
const QUIET_MS = 60_000;

/** Tells the operator why something fails, such as the store, once for each outage. */
export class OutageWarning {
  readonly #warn: (message: string) => void;
  #lastFailedAtMs = -Infinity;

  constructor(warn: (message: string) => void) {
    this.#warn = warn;
  }

  readonly noteFailure = (error: unknown): void => {
    const nowMs = performance.now();
    if (nowMs - this.#lastFailedAtMs > QUIET_MS) this.#warn((error as Error).message);
    this.#lastFailedAtMs = nowMs;
  };
}
