import * as C from './constants.js';

/**
 * Finds a limit on open calls that nobody states:
 *
 *     limit = the calls that were open when one more was refused
 *
 * Some of those may be refused too, so each further refusal takes one off. A rate or chance can look like such a limit
 * for a while, so it is probed with one more call: after a second at first, and three times later whenever it holds.
 * One that gives way, or under which calls are still refused, is given up, and the next needs more evidence.
 */
export class ConcurrencyProbe {
  /** What a fleet shares. */
  state = {
    limit: Infinity,
    isStated: false,
    /** The limit, without what probes have added. */
    believed: 0,
    /** Refusals of calls that kept just under the limit, since it last held. */
    surprises: 0,
    /** The last refusal: the calls that were open, and how many had ever been let in. */
    previous: undefined as { open: number; admitted: number } | undefined,
    /** How many refusals in a row came at about the same count as the one before. */
    matches: 0,
    /** How many limits have lately been given up. */
    mistakes: 0,
    setAtMs: 0,
    probeAtMs: Infinity,
    /** The time from setting the limit until it is probed. */
    restMs: C.SLOT_PROBE_MS,
  };
  /** The most calls that were lately let in together. */
  #peak = { open: 0, atMs: 0 };

  noteStated(limit: number): void {
    Object.assign(this.state, { limit, isStated: true, probeAtMs: Infinity });
  }

  /** 0 if one more call may open beside the `open` ones. Otherwise, until the next probe. */
  waitMs(open: number, nowMs: number): number {
    const { state } = this;
    if (open >= state.limit && nowMs >= state.probeAtMs) this.#probe(nowMs);
    return open < state.limit ? 0 : state.probeAtMs - nowMs;
  }

  /** `othersOpen` is how many calls were open when this one was sent. */
  hearAnswer(othersOpen: number, nowMs: number): void {
    if (othersOpen >= this.#peak.open || nowMs - this.#peak.atMs > C.PEAK_MEMORY_MS)
      this.#peak = { open: othersOpen + 1, atMs: nowMs };
  }

  /**
   * Takes a 429 while no limit is known. A rate draws those too, so a limit is set only once they come at the most
   * calls ever open, and again at the same count. `admitted` is how many calls had ever been let in.
   */
  suspect(open: number, admitted: number, nowMs: number): void {
    const { state } = this;
    const { previous } = state;
    // While nothing is let in, the count stays the same under any kind of limit.
    if (previous && admitted <= previous.admitted) return;
    if (nowMs - state.setAtMs > C.FORGET_MS) state.mistakes = 0;
    const isAtPeak = open >= this.#peak.open || areAlike(open, this.#peak.open);
    state.matches = isAtPeak && previous && areAlike(open, previous.open) ? state.matches + 1 : 0;
    state.previous = { open, admitted };
    if (state.matches > state.mistakes) this.limitTo(open, nowMs);
  }

  /** Keeps to this many open calls, and tries one more after `restMs`. */
  limitTo(open: number, nowMs: number, restMs = C.SLOT_PROBE_MS): void {
    // A call that was refused alone shows no limit on open calls, and a limit of 0 would stop them all.
    if (open > 0 && !this.state.isStated)
      Object.assign(this.state, {
        limit: open,
        believed: open,
        setAtMs: nowMs,
        probeAtMs: nowMs + restMs,
        restMs,
      });
  }

  /** Takes a refusal beside `open` calls, and returns whether a limit that was found accounts for it. */
  explains(open: number, sentAtMs: number, nowMs: number): boolean {
    const { state } = this;
    if (state.limit === Infinity || state.isStated) return false;
    if (sentAtMs <= state.setAtMs) {
      if (open < state.limit) state.limit = state.believed = Math.max(1, state.limit - 1);
    } else if (open >= state.believed) {
      state.surprises = 0;
      this.limitTo(Math.min(open, state.limit), nowMs, Math.min(C.LONGEST_HOLD_MS, 3 * state.restMs));
    } else if (this.#mayBeMiscounted(open) && ++state.surprises <= C.MAX_SURPRISES) {
      this.limitTo(open, nowMs);
    } else {
      this.#giveUp();
    }
    return state.limit < Infinity;
  }

  /** Whether the provider may have had the limit's worth of calls open, although we counted only `open`. */
  #mayBeMiscounted(open: number): boolean {
    const isNearPeak = open + 1 >= C.LEAST_PEAK_SHARE * this.#peak.open;
    return open > 0 && isNearPeak && areAlike(open + 1, this.state.believed);
  }

  /** Each probe that passes doubles the excess, and a limit that gives way by half was never there. */
  #probe(nowMs: number): void {
    const { state } = this;
    state.limit += Math.max(1, state.limit - state.believed, Math.floor(state.believed / 50));
    state.probeAtMs = nowMs + C.SLOT_PROBE_MS;
    if (state.limit > 1.5 * state.believed + 2) this.#giveUp();
  }

  #giveUp(): void {
    const { state } = this;
    state.limit = state.probeAtMs = Infinity;
    state.matches = state.surprises = 0;
    state.mistakes++;
  }
}

/** Our count of open calls and the provider's differ by those on their way, which among a few is seldom any. */
function areAlike(a: number, b: number): boolean {
  return Math.abs(a - b) <= Math.min(1, b / 6) + 0.04 * b;
}
