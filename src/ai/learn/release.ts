// How calls are let out before a limit binds: at the start, and as a backlog goes into the room that there is.
import { MINUTE_MS } from '../../time/duration.js';
import type { Demand } from '../cost/estimate.js';
import * as C from './constants.js';
import { type Entry, type Load, minus, NO_LOAD, plus } from './send-log.js';

/** Keeps a gap between the calls of a backlog. The gap may differ from one call to the next. */
export class Spacer {
  /** How many calls' worth of credit can be saved up. */
  burst = C.LIGHT_LOAD;
  #credit = C.LIGHT_LOAD;
  #atMs = -Infinity;

  /** 0 if a call that takes so many turns may go now. */
  waitMs(gapMs: number, nowMs: number, calls = 1): number {
    if (nowMs > this.#atMs) {
      const most = Math.max(this.burst + calls - 1, C.TICK_MS / gapMs);
      this.#credit = Math.min(most, this.#credit + (nowMs - this.#atMs) / gapMs);
      this.#atMs = nowMs;
    }
    if (this.#credit >= calls - 1e-9 || gapMs === 0) return 0;
    return this.#atMs - nowMs + (calls - this.#credit) * gapMs;
  }

  /** A negative count gives back what was spent on calls that did not go. What is beyond one turn may be owed. */
  spend(calls: number): void {
    this.#credit = Math.max(Math.min(0, 1 - calls), this.#credit - calls);
  }

  /** Drops what was saved up, but for `credit`, and saves no more before `atMs`. */
  restart(credit: number, atMs: number): void {
    this.#credit = credit;
    this.#atMs = Math.max(this.#atMs, atMs);
  }

  /** Saves up from now on, if a `restart` had put that off. */
  resume(nowMs: number): void {
    this.#atMs = Math.min(this.#atMs, nowMs);
  }
}

/** Holds calls back until the provider first answers, which can take a reasoning model half a minute. */
export class ColdStart {
  #firstSentAtMs = 0;
  #sendsOneFirst = false;
  #isBacklog = false;
  #mostCalls = 0;
  #open = NO_LOAD;

  /**
   * Takes note of the calls that wait, and returns whether it should go on holding them. It should not once new ones
   * keep coming although the first were let in: such a steady load is made for its provider, and would only pile up.
   */
  consider(demands: readonly Demand[], calls: number, nowMs: number): boolean {
    const [first] = demands;
    // A backlog gains nothing by a head start, and an API that is no AI provider's may allow very few calls. But a
    // few calls to a pool would all go to whichever upstream answers first, and their conversations would stay there.
    const isSpread = first?.isPooled && calls <= C.FLOOD_CALLS;
    if ((demands.length >= C.LIGHT_LOAD && !isSpread) || first?.api === undefined) this.#sendsOneFirst = true;
    if (calls > C.LIGHT_LOAD) this.#isBacklog = true;
    const hasGrown = calls > this.#mostCalls;
    this.#mostCalls = Math.max(calls, this.#mostCalls);
    return !hasGrown || this.#open.calls === 0 || nowMs - this.#firstSentAtMs < C.LATEST_REFUSAL_MS;
  }

  /** Whether the calls are too few to be held for longer than it takes to see that. */
  get isLight(): boolean {
    return !this.#isBacklog && !this.#sendsOneFirst;
  }

  waitMs(load: Load, nowMs: number): number {
    if (this.#open.calls === 0) return 0;
    const { promptTokens, capTokens } = plus(this.#open, load);
    const refillMs = (promptTokens / C.ASSUMED_TOKENS_PER_MINUTE - 1) * MINUTE_MS;
    const depth = Math.min(1, (promptTokens + capTokens) / C.ASSUMED_TOKENS_PER_MINUTE);
    const aheadMs = this.#sendsOneFirst ? C.FIRST_CALL_MS + depth * C.COLD_RELEASE_MS : 0;
    const roomMs = this.isLight ? Math.min(C.GATHER_MS, refillMs) : refillMs;
    return Math.max(0, this.#firstSentAtMs + Math.max(aheadMs, roomMs) - nowMs);
  }

  enter(load: Load, nowMs: number): void {
    if (this.#open.calls === 0) this.#firstSentAtMs = nowMs;
    this.#open = plus(this.#open, load);
  }

  /** The call did not go, or ended with no answer. */
  leave(load: Load): void {
    this.#open = minus(this.#open, load);
  }
}

/**
 * Guards a limit on requests so small that a few late calls, arriving together, would overrun it. A call has
 * only surely arrived when it is answered, so until then it keeps its room, and earns no refill.
 */
export class Arrivals {
  /** In the order of sending. */
  readonly #unanswered = new Set<Entry>();
  #limit: { name: string; size: number; ratePerMs: number } | undefined;
  /**
   * The share of recent answers that were quick. Where few are, waiting for them would cost much of the rate,
   * and tell little about arrival.
   */
  #quickShare = 0;
  #answers = 0;
  #used = 0;
  #usedAtMs = 0;

  noteLimit(name: string, size: number, periodMs: number): void {
    const limit = this.#limit;
    if (periodMs > C.SHORT_PERIOD_MS) {
      if (limit?.name === name) this.#limit = undefined;
    } else if (!limit || limit.name === name || size < limit.size) {
      this.#limit = { name, size, ratePerMs: size / periodMs };
    }
  }

  /** 0 if one more call may go beside the `reserved` ones. */
  waitMs(reserved: number, nowMs: number): number {
    if (!this.#limit || this.#quickShare < C.LEAST_QUICK_SHARE) return 0;
    let oldestAtMs = nowMs;
    for (const entry of this.#unanswered) {
      oldestAtMs = entry.sentAtMs;
      if (oldestAtMs + C.SLOW_TRANSIT_MS > nowMs) break;
      this.arrive(entry, nowMs);
    }
    const room = Math.max(1, this.#limit.size) - this.#unanswered.size - reserved - 1;
    if (room < 0) return Math.max(1, oldestAtMs + C.SLOW_TRANSIT_MS - nowMs);
    return Math.max(0, this.#usedAt(nowMs) - room - 1e-9) / this.#limit.ratePerMs;
  }

  send(entry: Entry): void {
    this.#unanswered.add(entry);
  }

  arrive(entry: Entry, nowMs: number): void {
    if (!this.#unanswered.delete(entry)) return;
    const isQuick = nowMs - entry.sentAtMs < C.QUICK_ANSWER_MS;
    this.#quickShare +=
      (Number(isQuick) - this.#quickShare) / Math.min(C.ANSWERS_REMEMBERED, ++this.#answers);
    this.#used = this.#usedAt(nowMs) + 1;
    this.#usedAtMs = nowMs;
  }

  /** The call was refused or never sent. */
  forget(entry: Entry): void {
    this.#unanswered.delete(entry);
  }

  #usedAt(nowMs: number): number {
    if (!this.#limit) return 0;
    return Math.max(
      0,
      Math.min(this.#limit.size, this.#used) - (nowMs - this.#usedAtMs) * this.#limit.ratePerMs,
    );
  }
}
