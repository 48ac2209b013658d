import * as C from './constants.js';

/** A call that was served to its end. */
export interface Served {
  readonly sentAtMs: number;
  /** The other calls that were open as it was sent, and how many of those were still open at its end. */
  readonly othersOpen: number;
  readonly overtaken: number;
  /** The most that can have been ahead of it, since calls that leave together arrive in any order. */
  readonly mostAhead: number;
  readonly outputTokens: number;
}

/** Sums over the calls that are judged together. */
interface Round {
  /** The limit that they met. */
  readonly limit: number;
  calls: number;
  durationMs: number;
  tokens: number;
  open: number;
  mostOvertaken: number;
}

/**
 * Finds a server that queues calls and never refuses them, and keeps it just full. Two things show how many calls it
 * works on at once:
 *
 *     slots = 1 + the most earlier calls that one call overtook
 *     slots = open calls × unqueued time for each token / mean time for each token        (Little's law)
 *
 * The unqueued time is that of recent calls which found a free slot, so it follows a server that slows down.
 * Which calls those are is reckoned from the least time ever seen instead, or the two figures would drive each other up.
 *
 * At a hosted provider, however slow, one or the other keeps up with the open calls: if answers vary in time they
 * overtake, and if not they are no slower for being many. Where both fall far short, open calls are limited to the
 * slots. If calls get no quicker as their number halves, the server has only become slower, and the limit is lifted.
 * Neither figure can pass the number of open calls, so now and then a round opens one more, to look for more slots.
 */
export class QueueDetector {
  /** What a fleet shares. */
  state = {
    limit: Infinity,
    /** Calls sent before this met another limit, and are left out. */
    changedAtMs: undefined as number | undefined,
    /** The latest estimate. */
    slots: 0,
    mostSlotsSeen: 0,
    /**
     * A call with fewer than this ahead of it is taken to find a free slot. It is 0 in the first round, whose calls may
     * wait for a model to load.
     */
    assuredSlots: 0,
    /** The most calls that one has lately overtaken. */
    overtaken: 0,
    leastMsPerToken: Infinity,
    /** The mean of recent calls that found a free slot, or 0 until there is one. */
    unqueuedMsPerToken: 0,
    /** How things stood with more calls open, against which it is seen whether the limit helps. */
    before: undefined as { msPerToken: number; open: number } | undefined,
    /** What is added to the limit while each round asks for more. */
    step: 0,
    probedAtMs: 0,
  };
  #round = roundUnder(Infinity);
  /** When a flood began, and the most calls that it has had. */
  #flood: { calls: number; readonly atMs: number } | undefined;
  #grewAtMs = -Infinity;

  /**
   * How many of a flood of `calls` may be open, so that little is queued unnoticed. With slow answers, a large server
   * would take minutes to show its size. So there is no limit while one keeps showing more slots. Nor is there while
   * calls keep coming before any has ended, since such a steady load presumably suits its server.
   */
  floodLimit(calls: number, nowMs: number): number {
    const { mostSlotsSeen } = this.state;
    this.#flood ??= { calls, atMs: nowMs };
    const elapsedMs = mostSlotsSeen > 0 ? 0 : nowMs - this.#flood.atMs;
    if (calls > this.#flood.calls && elapsedMs > C.FIRST_CALL_MS) this.#grewAtMs = nowMs;
    this.#flood.calls = Math.max(calls, this.#flood.calls);
    if (nowMs - this.#grewAtMs < C.ASSUMED_SLOT_MS) return Infinity;
    return Math.ceil(
      C.FLOOD_RATIO * Math.max(C.ASSUMED_SLOTS + elapsedMs / C.ASSUMED_SLOT_MS, mostSlotsSeen),
    );
  }

  hear({ sentAtMs, othersOpen, mostAhead, overtaken, outputTokens }: Served, nowMs: number): void {
    const { state } = this;
    const { limit } = state;
    // An answer that takes no time, as a mock's can, would make the ratios below 0 / 0.
    const durationMs = Math.max(1, nowMs - sentAtMs);
    const tokens = C.OVERHEAD_TOKENS + outputTokens;
    state.leastMsPerToken = Math.min(state.leastMsPerToken, durationMs / tokens);
    const servedShare = durationMs < C.LEAST_QUEUE_MS ? 1 : (state.leastMsPerToken * tokens) / durationMs;
    if (mostAhead < state.assuredSlots) {
      const earlier = Math.max(state.leastMsPerToken, state.unqueuedMsPerToken);
      state.unqueuedMsPerToken = earlier + (1 - C.UNQUEUED_MEMORY) * (durationMs / tokens - earlier);
    }
    // The number of open calls varies, and a server may slow down just as it is higher than ever. So a call that did
    // not queue is taken to show some more slots than were in use.
    const wasUnqueued = mostAhead === othersOpen && servedShare > C.UNQUEUED_SHARE;
    if (wasUnqueued && limit === Infinity && state.assuredSlots > 0)
      state.assuredSlots = Math.max(state.assuredSlots, Math.floor(othersOpen / C.UNQUEUED_SHARE));
    const shown = Math.max(overtaken + 1, (othersOpen + 1) * servedShare);
    if (shown > Math.max(state.mostSlotsSeen, C.LARGE_SERVER_SLOTS)) this.#grewAtMs = nowMs;
    state.mostSlotsSeen = Math.max(state.mostSlotsSeen, shown);

    if (this.#round.limit !== limit) this.#round = roundUnder(limit);
    const round = this.#round;
    round.mostOvertaken = Math.max(round.mostOvertaken, overtaken);
    if (sentAtMs < (state.changedAtMs ?? -Infinity)) return;
    round.calls++;
    round.durationMs += durationMs;
    round.tokens += tokens;
    round.open += othersOpen + 1;
    if (round.calls < C.ROUND_CALLS) return;
    if (!this.#liftIfUseless(round)) {
      if (round.calls < (limit < Infinity ? 2 * limit : round.mostOvertaken)) return;
      this.#judge(round, nowMs);
    }
    if (state.limit !== limit) state.changedAtMs = nowMs;
    this.#round = roundUnder(state.limit);
  }

  /** Lifts the limit, and says so, if calls are no quicker for being half as many. That needs no whole round. */
  #liftIfUseless(round: Round): boolean {
    const { state } = this;
    const { before } = state;
    const msPerToken = round.durationMs / round.tokens;
    const open = round.open / round.calls;
    if (!before || open > before.open / C.QUEUED_RATIO) return false;
    // In a queue the time falls in proportion to the open calls. The square root of that ratio is accepted, to
    // allow for chance.
    if (msPerToken / before.msPerToken <= Math.sqrt(open / before.open)) return false;
    state.mostSlotsSeen = Math.max(state.mostSlotsSeen, before.open);
    Object.assign(state, { leastMsPerToken: msPerToken, limit: Infinity, before: undefined });
    return true;
  }

  #judge(round: Round, nowMs: number): void {
    const { state } = this;
    const { before, slots: slotsBefore } = state;
    const msPerToken = round.durationMs / round.tokens;
    const open = round.open / round.calls;
    const isHalved = before && open <= before.open / C.QUEUED_RATIO;
    if (isHalved || (before && open > before.open)) state.before = { msPerToken, open };
    state.overtaken = Math.max(round.mostOvertaken, C.SLOT_MEMORY * state.overtaken);
    const slotsAt = (unqueuedMsPerToken: number): number =>
      Math.round(Math.max(state.overtaken + 1, open * Math.min(1, unqueuedMsPerToken / msPerToken)));
    const unqueuedMsPerToken = Math.max(state.leastMsPerToken, state.unqueuedMsPerToken);
    const assuredSlots = withSpare(slotsAt(state.leastMsPerToken));
    state.slots = slotsAt(unqueuedMsPerToken);
    state.assuredSlots = Math.max(state.assuredSlots, assuredSlots);
    const unqueuedMs = round.tokens * unqueuedMsPerToken;
    // A short queue does no harm, and may be no queue at all, but this process's own delay.
    const harmlessOpen = Math.floor(
      (open * (unqueuedMs + (round.calls * C.LEAST_QUEUE_MS) / 2)) / round.durationMs,
    );
    const fullOpen = Math.max(withSpare(state.slots), harmlessOpen);
    if (open >= C.QUEUED_RATIO * (fullOpen + 1)) {
      const queuedMs = (round.durationMs - unqueuedMs) / round.calls;
      if (queuedMs < C.LEAST_QUEUE_MS || state.slots >= C.MAX_SLOTS) return;
      state.before = { msPerToken, open };
      state.limit = fullOpen + 1;
      state.assuredSlots = assuredSlots;
      state.unqueuedMsPerToken = 0;
    } else if (open >= state.limit - 1) {
      // A probe can miss a slot while only the least time is known, so it counts once the unqueued time is known too.
      if (state.limit > fullOpen && state.unqueuedMsPerToken > 0) state.probedAtMs = nowMs;
      const isMore = state.slots > slotsBefore && fullOpen >= state.limit;
      const isProbeDue = state.limit <= fullOpen && nowMs - state.probedAtMs >= C.QUEUE_PROBE_MS;
      state.limit = isMore || isProbeDue ? fullOpen + 1 + state.step : Math.max(fullOpen, state.limit - 1);
      state.step = isMore ? 2 * state.step + 1 : 0;
    }
  }
}

function withSpare(slots: number): number {
  return Math.round(slots * (1 + C.SPARE_SHARE));
}

function roundUnder(limit: number): Round {
  return { limit, calls: 0, durationMs: 0, tokens: 0, open: 0, mostOvertaken: 0 };
}
