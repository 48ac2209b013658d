import * as C from './constants.js';

/**
 * Tells a limit from noise, which is the share `p` of calls that a provider refuses whatever our pace.
 *
 * A refusal that may be noise gives its turn to the next call at once. A spent limit refuses that one too, so its
 * refusals come thick, at a share `q = (1 + p) / 2` or more. The test is a CUSUM over calls in the order of sending:
 *
 *     score = score + ln(q / p)                    for a refusal
 *     score = max(0, score - ADMISSION_SCORE)      for any other call
 *
 * A limit is proved when the score reaches ln(PROOF_ODDS). With no noise one refusal does that, at 4% three in a row
 * do, and at 25% six. `p` is the recent share of calls whose refusal let the score fall back to 0.
 *
 * Where refusals take longer than a turn to come back, a limit lets calls in between, and they never come in a row. But
 * the extra call is still one too many, so it or the next is refused, which sends another. Such a chain is a proof too:
 *
 *     score = 0                                    for its first refusal
 *     score = score - ln(1 - (1 - p)²)             for each that follows
 */
export class RefusalNoise {
  #refusals = 0;
  #calls = 0;
  #score = 0;
  /** The refusals since the score was last 0, which may yet turn out to be a limit's. */
  #pending = 0;
  #lastSerial = -1;
  /** The scores of the chains that extra calls are testing, by those calls' serials. */
  readonly #chains = new Map<number, number>();

  /** `p`, as it stands when the call with this serial is sent. */
  share(serial: number): number {
    const kept = Math.exp(-Math.max(0, serial - this.#lastSerial - 1) / C.NOISE_MEMORY_CALLS);
    const calls = this.#calls * kept + C.NOISE_MEMORY_CALLS * (1 - kept);
    return (this.#refusals * kept) / (calls + C.CALLS_TO_MEASURE);
  }

  isShown(serial: number): boolean {
    return this.share(serial) > C.SHOWN_NOISE;
  }

  /** Leaves out the calls up to this one, whose fate a limit decided. */
  skip(serial: number): void {
    this.#lastSerial = Math.max(this.#lastSerial, serial);
  }

  /**
   * Returns whether a limit is now proved. At least `assumed` is taken to be noise; 0 if there is no doubt.
   * `extraSerial` is the call that will go in this one's place. A refusal that sends none starts no chain.
   */
  hearRefusal(serial: number, assumed: number, extraSerial?: number): boolean {
    const admitted = Math.max(0, serial - this.#lastSerial - 1);
    this.#score = Math.max(0, this.#score - admitted * C.ADMISSION_SCORE);
    this.skip(serial);
    if (this.#score === 0) {
      this.#refusals += this.#pending;
      this.#pending = 0;
    }
    const kept = Math.exp(-(admitted + 1) / C.NOISE_MEMORY_CALLS);
    this.#refusals *= kept;
    this.#calls = this.#calls * kept + C.NOISE_MEMORY_CALLS * (1 - kept);
    this.#pending++;
    const noise = Math.min(C.MAX_NOISE, Math.max(C.LEAST_NOISE, assumed, this.share(serial)));
    this.#score += Math.log((1 + noise) / 2 / noise);
    const earlier = this.#takeChain(serial);
    const chainScore = earlier === undefined ? 0 : earlier - Math.log(1 - (1 - noise) ** 2);
    if (extraSerial !== undefined) this.#chains.set(extraSerial, chainScore);
    if (Math.max(this.#score, chainScore) < Math.log(C.PROOF_ODDS)) return false;
    this.#chains.clear();
    this.#score = this.#pending = 0;
    // A long time without refusals says nothing about a provider that has begun to refuse.
    if (assumed === 0 && !this.isShown(serial)) this.#calls = this.#refusals = 0;
    return true;
  }

  /** The score of the chain that this call's refusal continues, if any. */
  #takeChain(serial: number): number | undefined {
    const chains = this.#chains;
    for (const tested of chains.keys()) {
      if (tested > serial - C.NOISE_MEMORY_CALLS) break;
      chains.delete(tested);
    }
    const tested = chains.has(serial - 1) ? serial - 1 : serial;
    const score = chains.get(tested);
    chains.delete(tested);
    return score;
  }
}

/**
 * Tells the long waits that noise states from those of a limit. A wait is noise's once a call that was sent during one
 * as long has been let in. It is a limit's again once the probes of a closure keep being told to wait.
 */
export class NoiseWaits {
  #latest = { waitMs: 0, untilMs: -Infinity };
  /** The longest wait that has lately proved needless, and the call that showed it. */
  #needless = { waitMs: 0, serial: 0 };
  #refusedProbes = 0;

  /** The stated wait that a call which is sent now goes against, or 0. */
  ignoredMs(nowMs: number): number {
    return nowMs < this.#latest.untilMs ? this.#latest.waitMs : 0;
  }

  hearAnswer(ignoredMs: number, serial: number): void {
    if (ignoredMs > 0 && ignoredMs >= this.#needlessMs(serial))
      this.#needless = { waitMs: ignoredMs, serial };
  }

  /** Takes a refusal, and returns whether its wait is noise's. */
  hearRefusal(waitMs: number, serial: number, sentAtMs: number, isProbe: boolean): boolean {
    if (waitMs <= C.VAGUE_WAIT_MS) return false;
    this.#latest = { waitMs, untilMs: sentAtMs + waitMs - C.VAGUE_WAIT_MS };
    this.#refusedProbes = isProbe ? this.#refusedProbes + 1 : 0;
    if (this.#refusedProbes >= C.PROBES_TO_BELIEVE) this.#needless.waitMs = 0;
    return waitMs <= this.#needlessMs(serial);
  }

  #needlessMs(serial: number): number {
    return serial - this.#needless.serial < C.NOISE_WAIT_MEMORY_CALLS ? this.#needless.waitMs : 0;
  }
}
