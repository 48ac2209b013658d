import * as C from './constants.js';
import type { Sent } from './rate-probe.js';

type Refused = Sent & { readonly othersOpen: number };

/**
 * Finds a limit on open calls that nobody states. Its sign is refusals that come at the most ever open, and again at
 * the same count:
 *
 *     limit = the calls that were open when one more was refused
 *
 * A rate or chance can look like that for a while, so the limit is probed with one more call: after a second at first,
 * and three times later whenever it holds. One that gives way, or under which calls are still refused, is given up,
 * and the next needs one more sign.
 *
 * An overload has no rate to fall back on, so nothing else would stop a flood of refusals. Its first sign is enough,
 * and one that comes at a much lower count lowers the limit instead of ending it.
 */
export class ConcurrencyProbe {
  /** What a fleet shares. */
  state = {
    limit: Infinity,
    isStated: false,
    /** The limit, without what probes have added. */
    believed: 0,
    surprises: 0,
    /** The last refusal: the calls that were open, and how many had ever been let in. */
    previous: undefined as { open: number; admitted: number } | undefined,
    matches: 0,
    matchesNeeded: 1,
    refusedAtMs: 0,
    setAtMs: 0,
    probeAtMs: Infinity,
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

  /** Returns whether a refusal confirms the limit. */
  hearRefusal({ atMs, othersOpen, before }: Refused, isOverload: boolean, nowMs: number): boolean {
    const { state } = this;
    if (state.isStated) return false;
    if (nowMs - state.refusedAtMs > C.FORGET_MS) state.matchesNeeded = 1;
    state.refusedAtMs = nowMs;
    const isFound = state.limit < Infinity;
    if (!isFound && !this.#isSignOfLimit(othersOpen, before.calls, isOverload)) return false;
    // The call was sent before the limit was set. Among many refusals at once, its count can be far off.
    if (isFound && (atMs <= state.setAtMs || othersOpen >= state.limit)) return true;
    const isConfirmed = isFound && othersOpen >= state.believed;
    // A call that was refused alone shows no limit on open calls, and a limit of 0 would stop them all.
    const mayLower = othersOpen > 0 && (isOverload || areAlike(othersOpen, state.believed));
    if (isConfirmed) {
      state.believed = othersOpen;
      state.surprises = 0;
      state.restMs = Math.min(C.LONGEST_HOLD_MS, 3 * state.restMs);
    } else if (isFound && (!mayLower || ++state.surprises > C.MAX_SURPRISES)) {
      this.#giveUp();
      return false;
    } else {
      state.believed = othersOpen;
      state.restMs = C.SLOT_PROBE_MS;
    }
    state.limit = state.believed;
    state.setAtMs = nowMs;
    state.probeAtMs = nowMs + state.restMs;
    return isConfirmed;
  }

  /** Whether a call sent beside so many was a probe. */
  explains(othersOpen: number): boolean {
    const { limit, isStated, believed } = this.state;
    return limit < Infinity && !isStated && othersOpen >= believed;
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
    state.matchesNeeded++;
  }

  #isSignOfLimit(open: number, admitted: number, isOverload: boolean): boolean {
    const { state } = this;
    const { previous } = state;
    // While nothing is let in, the count stays the same under any kind of limit.
    if (previous && admitted <= previous.admitted) return false;
    const isAtPeak = open > 0 && (open >= this.#peak.open || areAlike(open, this.#peak.open));
    state.matches = isAtPeak && previous && areAlike(open, previous.open) ? state.matches + 1 : 0;
    state.previous = { open, admitted };
    // An overload may have lowered the limit.
    if (isOverload) this.#peak.open = 0;
    return isAtPeak && state.matches >= state.matchesNeeded - Number(isOverload);
  }
}

/** Our count of open calls and the provider's differ by those on their way, which among a few is seldom any. */
function areAlike(a: number, b: number): boolean {
  return Math.abs(a - b) <= Math.min(1, b / 6) + 0.04 * b;
}
