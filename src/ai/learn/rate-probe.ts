import * as C from './constants.js';
import { Spacer } from './release.js';
import { type Load, minus, NO_LOAD, type SendLog } from './send-log.js';

/** How this process's calls are being answered. */
export type Answering = Pick<SendLog, 'answerMs' | 'delayMs' | 'unansweredCalls'>;

/** A moment, and all that the fleet had sent before it, less what is known to have been turned away. */
export interface Point {
  readonly atMs: number;
  before: Load;
}

/** One call, as the probe counts it. */
export interface Sent extends Point {
  readonly load: Load;
}

/** The time from a refusal that proved a limit until a call is let in again. */
interface Closure {
  /** The first call that was refused, and the pace that it went at. */
  readonly first: Point;
  readonly pace: number;
  /** Whether that pace had left its hold, and whether the refusals were first tested for being noise. */
  readonly hadClimbed: boolean;
  readonly wasDoubted: boolean;
  failedProbes: number;
  /** Whether a refusal has said how long it would last. */
  isLengthStated: boolean;
  /** Whether calls go on after a stated wait before the probe is answered, since its refusal would take long to come. */
  trustsWait: boolean;
  /** The latest time at which there was surely no room. */
  closedUntilMs: number;
  nextProbeAtMs: number;
  /** The call that is now trying whether there is room. */
  probe: Point | undefined;
}

/** A moment at which the limit was used up. The rate is measured from one mark to the next. */
interface Mark extends Point {
  /** Whether its closure was as long as a window's. The mark is then at the closure's end, and otherwise at its start. */
  readonly wasWindow: boolean;
}

/** All that is known of a limit from its first closure until it is forgotten. */
interface Found {
  closure: Closure | undefined;
  closures: number;
  /** The calls that were let in before the first refusal, which are about the most that can go at once. */
  burstCalls: number;
  /** The rate is known to be at least this. */
  lowPerSecond: number;
  /** Where the next measurement starts. */
  mark: Mark | undefined;
  /** Whether the last measurement spanned enough calls to be trusted. */
  isMeasured: boolean;
  /** The rate at which refusals that might have been noise last proved to be the limit's. */
  provedPerSecond: number;
  /** The noise that was allowed for when the last closure began. */
  noise: number;
  /** The highest rate that has been measured, or 0. */
  mostPerSecond: number;
  /** About how long the limit's window is, or 0 if it has shown none. */
  windowMs: number;
  /** The end of the last closure. The pace holds for `holdCalls` from there. */
  resumed: Point;
  holdCalls: number;
}

/** What a fleet shares. */
interface State {
  /** The estimate, in calls of the mean size. While searching, the pace. */
  perSecond: number;
  found: Found | undefined;
  /** When a refusal last changed the estimate. Refusals of calls that had been sent by then tell nothing more. */
  refusedAtMs: number | undefined;
  /** The longest that refusals have lately taken to come back. */
  refusalDelayMs: number;
  /** When the search last raised the pace. */
  grewAtMs: number | undefined;
  /** The odds that the limit is on tokens, and whether the pace goes by them, in calls of `meanTokens` each. */
  tokenOdds: number;
  countsTokens: boolean;
  meanTokens: number;
}

/**
 * Finds a rate that nobody states. Calls that go evenly at the right rate fill a bucket's or a window's limit alike.
 *
 * - **Searching.** While calls wait and none is refused, the pace grows e-fold in a few answer times.
 * - **Closed.** A refusal has proved a limit. One call at a time probes for the moment at which it opens again.
 *   The calls that were let in bound the rate from both sides, and it is taken to lie in the middle:
 *
 *       low  = the more of:  calls since the last closure / time     (the limit was as empty then as now)
 *                            a pace that has lasted a whole hold
 *       high = the pace of the last burst's worth of calls
 *       rate = √(low × high)
 *
 * - **Holding.** The pace stays just under that rate for long enough to pay for the refusals.
 * - **Climbing.** Then it grows with each call, slowly at first and e-fold in `CLIMB_MS` later, so no rate is a trap:
 *
 *       pace = HOLD_SHARE × rate × √(1 + x²),     where x = calls since the hold / (rate × CLIMB_MS)
 *
 * A window shows itself by a long closure, and the longer it is, the slower the climb. At a limit of a few calls a
 * minute, holds and climbs last for as many calls as they would at one a second.
 */
export class RateProbe {
  state: State = {
    perSecond: C.LIGHT_LOAD,
    found: undefined,
    refusedAtMs: undefined,
    refusalDelayMs: 0,
    grewAtMs: undefined,
    tokenOdds: 1,
    countsTokens: false,
    meanTokens: 1,
  };
  readonly #sendLog: Answering;
  readonly #spacer = new Spacer();
  /** Some of this process's calls of the last `LONGEST_WINDOW_MS`, oldest first. */
  readonly #log: Point[] = [];
  /** This process's latest call. */
  #latest: Point = { atMs: 0, before: NO_LOAD };
  /** Calls that may go at once, in the place of refused ones. */
  #extraTurns = 0;
  /** When a call last had to wait for its turn. */
  #heldAtMs = -Infinity;
  /** The newest call that has been answered, and how long such calls have lately taken. */
  #newest: { readonly sent: Point; readonly tookMs: number } | undefined;
  /** Whether headers say how much of a stated limit remains. */
  #isLevelShown = false;
  /** The search stays under this for a while, since a window that only refusals tell of may slide. */
  #cap = { perSecond: Infinity, untilMs: 0 };

  constructor(sendLog: Answering) {
    this.#sendLog = sendLog;
  }

  get extraTurns(): number {
    return this.#extraTurns;
  }

  get phase(): 'searching' | 'closed' | 'holding' | 'climbing' {
    const { found } = this.state;
    if (!found) return 'searching';
    if (found.closure) return 'closed';
    return this.#growth > 1 ? 'climbing' : 'holding';
  }

  /**
   * Whether a real limit would be unlikely to cause a refusal that states this wait, now that the pace is lower. A limit
   * has room again within a turn or so, so a much longer wait is unlikely too.
   */
  shouldHavePrevented(waitMs: number): boolean {
    const { found } = this.state;
    if (!found || this.#pace >= found.provedPerSecond) return false;
    if (waitMs > C.VAGUE_WAIT_MS) return waitMs > (1000 * C.PROBE_TURNS) / this.#pace;
    return found.isMeasured || found.closures >= C.TRUSTED_CLOSURES;
  }

  /** How many times the pace has fallen from the best rate so far. A light load counts as one, unless the limit is slow. */
  get slowdown(): number {
    const { mostPerSecond = 0, windowMs = 0 } = this.state.found ?? {};
    const isSlowLimit = windowMs > C.FRESH_MS || this.#timeScale > 1;
    return Math.max(mostPerSecond, isSlowLimit ? 0 : C.LIGHT_LOAD, this.#pace) / this.#pace;
  }

  /** How many times longer holds and climbs last at a limit that keeps closing and has never allowed a call a second. */
  get #timeScale(): number {
    const { closures = 0, windowMs, mostPerSecond } = this.state.found ?? {};
    return closures > C.TRUSTED_CLOSURES && windowMs && mostPerSecond ? Math.max(1, 1 / mostPerSecond) : 1;
  }

  /** The ratio by which the pace has climbed since its hold. */
  get #growth(): number {
    const { found, perSecond } = this.state;
    if (!found) return 1;
    const climbMs = Math.max(
      (this.#timeScale * C.CLIMB_MS) / (found.isMeasured ? 1 : 2),
      (found.closures > 1 ? C.CLIMB_WINDOWS : C.FIRST_CLIMB_WINDOWS) * found.windowMs,
    );
    // If the store has lost its count the difference is below zero, and the rate is found anew.
    const beyond = Math.abs(this.#callsBetween(found.resumed.before, this.#latest.before)) - found.holdCalls;
    return Math.hypot(1, (1000 * Math.max(0, beyond)) / (perSecond * climbMs));
  }

  /** The calls a second that may go now. */
  get #pace(): number {
    const { found, perSecond } = this.state;
    if (found) return C.HOLD_SHARE * perSecond * this.#growth;
    return this.#mayBeRefused ? C.LIGHT_LOAD : perSecond;
  }

  /**
   * How many unused turns are kept, to make up for late timers. That is two, or as many as pass while this process
   * stalls, provided that the limit has room for them together.
   */
  get #mostSavedTurns(): number {
    const { found } = this.state;
    if (!found) return C.LIGHT_LOAD;
    const missedTurns = (this.#pace * this.#sendLog.delayMs) / 1000;
    const most = clamp(Math.min(missedTurns, C.CATCH_UP_SHARE * found.burstCalls), 2, C.LIGHT_LOAD);
    return clamp(found.burstCalls - 1, C.CLIMBED_RATIO, most);
  }

  /** Whether many calls in a row are overdue, as they would be if their refusals were on their way. */
  get #mayBeRefused(): boolean {
    if (!this.#newest || this.#isLevelShown) return false;
    const { sent, tookMs } = this.#newest;
    const silentMs = this.#latest.atMs - sent.atMs;
    const isMany = this.#latest.before.calls - sent.before.calls > C.MAX_UNANSWERED;
    return isMany && silentMs > C.OVERDUE_RATIO * tookMs + C.TICK_MS && silentMs < C.LATEST_REFUSAL_MS;
  }

  /** Whether far more calls are unanswered than were sent in an answer's usual time, as when sockets are slow to open. */
  get #areManyLate(): boolean {
    const { answerMs, unansweredCalls } = this.#sendLog;
    if (this.#isLevelShown || unansweredCalls <= C.MAX_UNANSWERED) return false;
    const { atMs, before } = this.#latest;
    // Calls that hang must not stop the search for good.
    if (atMs - (this.state.grewAtMs ?? atMs) > C.LONGEST_LAG_MS) return false;
    const start = this.#log.findLast((point) => point.atMs <= atMs - answerMs - C.TICK_MS)?.before ?? NO_LOAD;
    return unansweredCalls > C.OVERDUE_RATIO * (before.calls - start.calls);
  }

  /** An answer can take minutes. A probe that has not been refused after this long was let in. */
  get #probeMs(): number {
    return C.OVERDUE_RATIO * this.state.refusalDelayMs + C.TICK_MS;
  }

  /** 0 if a call may go now, beside the `reserved` ones that have had their turn and are not yet sent. */
  waitMs(tokens: number, reserved: number, nowMs: number): number {
    const { state } = this;
    const { found } = state;
    if (found?.closure) {
      const { probe, nextProbeAtMs, trustsWait } = found.closure;
      if (!probe) return reserved > 0 ? C.TICK_MS : Math.max(0, nextProbeAtMs - nowMs);
      if (!trustsWait && nowMs < probe.atMs + this.#probeMs) return probe.atMs + this.#probeMs - nowMs;
      this.#reopen(found, found.closure, probe);
    } else if (
      found &&
      (this.#growth > C.FORGET_GROWTH || nowMs - (state.refusedAtMs ?? 0) > this.#timeScale * C.FORGET_MS)
    ) {
      state.perSecond = Math.max(C.LIGHT_LOAD, Math.min(this.#pace, C.FORGET_GROWTH * state.perSecond));
      state.found = undefined;
    }
    if (this.#extraTurns > 0) return 0;
    this.#spacer.burst = this.#mostSavedTurns;
    // A small bucket would run over while a large call waited for all its turns, so it goes after two, and owes the rest.
    return this.#spacer.waitMs(1000 / this.#pace, nowMs, Math.min(this.#weightOf(tokens), 2));
  }

  /** Whether a fleet's calls must take turns. Headers that show the level pace them, and an extra turn waits for none. */
  get isPacing(): boolean {
    return this.#extraTurns === 0 && (this.state.found !== undefined || !this.#isLevelShown);
  }

  /** For how long a call holds up the fleet's next one, and how much earlier that time may be taken to begin. */
  turn(tokens: number): { lengthMs: number; earlierMs: number } {
    const gapMs = 1000 / this.#pace;
    if (this.state.found?.closure) return { lengthMs: Math.max(gapMs, this.#probeMs), earlierMs: 0 };
    const earlierMs = Math.max(this.#spacer.burst * gapMs, C.TICK_MS) - gapMs;
    return { lengthMs: gapMs * this.#weightOf(tokens), earlierMs };
  }

  /** A call had to wait for its turn. */
  noteHeld(nowMs: number): void {
    this.#heldAtMs = nowMs;
    // The first answer can take a minute, but calls that have gone this long without a refusal were let in.
    const silentMs = this.#newest || this.state.found ? 0 : nowMs - (this.#log[0]?.atMs ?? nowMs);
    if (silentMs > C.LATEST_REFUSAL_MS) this.#grow(silentMs, nowMs);
  }

  /** Takes a call's turn, or with -1 gives it back. */
  spend(turns: 1 | -1, tokens: number): void {
    if (turns > 0 && this.#extraTurns > 0) this.#extraTurns--;
    else this.#spacer.spend(turns * this.#weightOf(tokens));
  }

  /** Drops the turns that were saved up, but for one. */
  restart(atMs: number): void {
    this.#spacer.restart(1, atMs);
  }

  send({ atMs, before }: Sent): void {
    const point = { atMs, before };
    const log = this.#log;
    this.#latest = point;
    while (log[0] && log[0].atMs < atMs - C.LONGEST_WINDOW_MS) log.shift();
    const last = log.at(-1);
    const closure = this.state.found?.closure;
    if (!last || closure || atMs - last.atMs > C.STEP_SHARE * (atMs - (log[0] as Point).atMs))
      log.push(point);
    if (closure && atMs >= closure.nextProbeAtMs) closure.probe ??= point;
  }

  /** The call was turned away, or never sent. If it was a probe, another must go. */
  uncount(sent: Sent): void {
    for (const later of this.#log) if (later.atMs > sent.atMs) later.before = minus(later.before, sent.load);
    const closure = this.state.found?.closure;
    if (closure && !this.isStale(sent)) closure.probe = undefined;
  }

  /** Whether the call was sent before the latest refusal was heard, so that its own refusal tells nothing more. */
  isStale({ atMs }: Sent): boolean {
    return atMs <= (this.state.refusedAtMs ?? -Infinity);
  }

  /**
   * The search starts well above a stated rate, but does go on: some providers enforce a minute's limit by the second.
   * If only refusals state it, the pace that drew them is given up.
   */
  startAbove(statedPerSecond: number, isLevelShown: boolean, nowMs: number): void {
    const { state } = this;
    this.#isLevelShown ||= isLevelShown;
    if (!this.#isLevelShown)
      this.#cap = { perSecond: C.RELEASE_RATE * statedPerSecond, untilMs: nowMs + C.FORGET_MS };
    if (!state.found)
      state.perSecond = Math.max(this.#isLevelShown ? state.perSecond : 0, 2 * statedPerSecond);
  }

  hearAnswer(sent: Sent, nowMs: number): void {
    const { state } = this;
    const { found } = state;
    if (found?.closure?.probe && !this.isStale(sent)) this.#reopen(found, found.closure, found.closure.probe);
    const newest = this.#newest;
    const tookMs = nowMs - sent.atMs;
    if (!newest || sent.atMs >= newest.sent.atMs)
      this.#newest = { sent, tookMs: 0.8 * (newest?.tookMs ?? tookMs) + 0.2 * tookMs };
    // A pace that holds nobody back has not been tried, and must not grow.
    if (!found && this.#heldAtMs >= nowMs - 1000 && !this.#mayBeRefused && !this.#areManyLate)
      this.#grow(this.#sendLog.answerMs, nowMs);
  }

  /** Raises the search's pace by what the time since the last step allows. */
  #grow(answerMs: number, nowMs: number): void {
    const { state } = this;
    const sinceMs = nowMs - (state.grewAtMs ?? -Infinity);
    state.grewAtMs = nowMs;
    const unstatedRampMs =
      C.SLOWEST_RAMP_MS * Math.min(1, C.SMALL_PER_SECOND / state.perSecond) +
      C.RAMP_ANSWER_TIMES * this.#sendLog.delayMs;
    const slowestMs = Math.max(C.STATED_RAMP_MS, this.#isLevelShown ? 0 : unstatedRampMs);
    const rampMs = clamp(C.RAMP_ANSWER_TIMES * answerMs, C.TICK_MS, slowestMs);
    state.perSecond += Math.max(1000 / rampMs, state.perSecond * Math.min(0.25, sinceMs / rampMs));
    if (nowMs < this.#cap.untilMs) state.perSecond = Math.min(state.perSecond, this.#cap.perSecond);
  }

  /** Takes a refusal that may be noise, of which `noise` is the share. The next call goes at once, as a test. */
  hearDoubtful(sent: Sent, noise: number): void {
    this.#weighSize(sent);
    this.#extraTurns++;
    // A closure that came before so much noise was known may have been its doing.
    if (noise > Math.max(C.SHOWN_NOISE, C.MORE_NOISE_RATIO * (this.state.found?.noise ?? 1))) this.endHold();
  }

  /** A closed limit is tried now, however long the provider said to wait. */
  resume(nowMs: number): void {
    this.#spacer.resume(nowMs);
    const closure = this.state.found?.closure;
    if (closure)
      Object.assign(closure, { nextProbeAtMs: nowMs, closedUntilMs: Math.min(closure.closedUntilMs, nowMs) });
  }

  /** Refusals have another cause than the rate, so the pace may climb at once. */
  endHold(): void {
    const { found } = this.state;
    if (found && (found.closure || found.windowMs > 0 || this.#growth === 1))
      Object.assign(found, { closure: undefined, windowMs: 0, resumed: this.#latest, holdCalls: 0 });
  }

  /**
   * Takes a refusal that is the limit's doing. `waitMs` is the wait that it stated, or 0. `noise` is the share that was
   * allowed for in proving that, or 0 if there was no doubt.
   */
  hearRefusal(sent: Sent, waitMs: number, noise: number, nowMs: number): void {
    const { state } = this;
    state.refusalDelayMs = Math.max(nowMs - sent.atMs, 0.8 * state.refusalDelayMs);
    const isStale = this.isStale(sent);
    let closure = state.found?.closure;
    if (closure && !isStale) closure.failedProbes++;
    if (!closure && isStale) return;
    closure ??= this.#close(sent, noise);
    const statedMs = waitMs > C.VAGUE_WAIT_MS ? waitMs : 0;
    closure.isLengthStated ||= statedMs > 0;
    closure.closedUntilMs = Math.max(closure.closedUntilMs, sent.atMs + statedMs);
    if (isStale) return;
    closure.trustsWait = waitMs > 0 && state.refusalDelayMs > C.QUICK_ANSWER_MS;
    state.refusedAtMs = nowMs;
    const gapMs = Math.max(
      C.TICK_MS,
      // Some limits count refused calls too, and never open to probes that come at their own rate.
      (1000 * C.PROBE_TURNS) / state.perSecond,
      Math.min(this.#timeScale * C.LONGEST_PROBE_GAP_MS, C.PROBE_BACKOFF * (sent.atMs - closure.first.atMs)),
      C.PROBE_WINDOW_SHARE * (state.found as Found).windowMs,
    );
    closure.nextProbeAtMs = Math.max(nowMs + Math.max(1, waitMs), sent.atMs + gapMs);
  }

  /** A limit on tokens refuses a call in proportion to its size, so that size is the ratio of likelihoods. */
  #weighSize({ load: { promptTokens: tokens }, before }: Sent): void {
    const { state } = this;
    const { calls, promptTokens } = minus(before, this.#log[0]?.before ?? before);
    if (!state.countsTokens) state.meanTokens = Math.max(1, (promptTokens + tokens) / (calls + 1));
    state.tokenOdds = clamp((state.tokenOdds * tokens) / state.meanTokens, 1 / 3, C.TOKEN_ODDS ** 2);
    state.countsTokens = state.tokenOdds > (state.countsTokens ? 1 : C.TOKEN_ODDS);
  }

  /** How many turns a call of this size takes. */
  #weightOf(tokens: number): number {
    return this.state.countsTokens ? Math.max(1, tokens) / this.state.meanTokens : 1;
  }

  #callsBetween(from: Load, to: Load): number {
    if (!this.state.countsTokens) return to.calls - from.calls;
    return (to.promptTokens - from.promptTokens) / this.state.meanTokens;
  }

  /** The calls a second that were let in up to `end`, since the latest point of the log that is early enough. */
  #paceUpTo(end: Point, isEarlyEnough: (start: Point) => boolean): number {
    const start = this.#log.findLast(isEarlyEnough) ?? this.#log[0] ?? end;
    return (1000 * this.#callsBetween(start.before, end.before)) / Math.max(1, end.atMs - start.atMs);
  }

  #close(sent: Sent, noise: number): Closure {
    const { state } = this;
    const { atMs, before } = sent;
    const first = { atMs, before };
    const closure: Closure = {
      first,
      pace: state.found ? this.#pace : state.perSecond,
      hadClimbed: this.#growth >= C.CLIMBED_RATIO,
      wasDoubted: noise > 0 && state.found !== undefined,
      failedProbes: 0,
      isLengthStated: false,
      trustsWait: false,
      closedUntilMs: atMs,
      nextProbeAtMs: 0,
      probe: undefined,
    };
    this.#weighSize(sent);
    this.#extraTurns = 0;
    state.found ??= this.#firstFinding(first);
    state.found.closure = closure;
    state.found.closures++;
    state.found.noise = noise;
    return closure;
  }

  #firstFinding(first: Point): Found {
    const { state } = this;
    const oldest = this.#log[0] ?? first;
    const lastSecond = this.#paceUpTo(first, ({ atMs }) => atMs <= first.atMs - 1000);
    state.perSecond = clamp(lastSecond, C.LIGHT_LOAD, state.perSecond);
    return {
      closure: undefined,
      closures: 0,
      burstCalls: this.#callsBetween(oldest.before, first.before),
      mark: undefined,
      lowPerSecond: 0,
      isMeasured: false,
      provedPerSecond: Infinity,
      noise: 0,
      mostPerSecond: 0,
      windowMs: 0,
      resumed: first,
      holdCalls: 0,
    };
  }

  /** `probe` was let in, which ends the closure. */
  #reopen(found: Found, closure: Closure, probe: Point): void {
    const { state } = this;
    const { first } = closure;
    this.#spacer.restart(0, probe.atMs);
    // A limit that was spent before the first call came has shown nothing of itself, so the search begins anew.
    if (found.burstCalls === 0) {
      state.found = undefined;
      this.#log.splice(0, Infinity, probe);
      return;
    }
    const closedForMs = closure.closedUntilMs - first.atMs;
    const wasWindow = closedForMs > C.SHORTEST_WINDOW_MS + (1000 * C.WINDOW_TURNS) / state.perSecond;
    const mark = { ...(wasWindow ? probe : first), wasWindow };
    const last = found.mark && mark.before.calls > found.mark.before.calls ? found.mark : undefined;
    if (wasWindow && closedForMs > 2 * found.windowMs && !last?.wasWindow) {
      this.#guessWindow(found, closure, probe);
      found.mark = mark;
    } else if (last) {
      this.#measure(found, closure, last, mark);
    } else {
      // Only a second closure gives the rate. Until then, few calls may go in the time that a refusal takes to come.
      const safePerSecond = (1000 * C.MAX_UNANSWERED) / Math.max(1, state.refusalDelayMs);
      state.perSecond = clamp(safePerSecond, C.LIGHT_LOAD, state.perSecond);
      found.holdCalls = 0;
    }
    state.perSecond = Math.max(C.LEAST_PER_SECOND, state.perSecond);
    if (closure.wasDoubted) found.provedPerSecond = state.perSecond;
    found.mark ??= mark;
    found.closure = undefined;
    found.resumed = this.#latest = probe;
  }

  /**
   * An outage looks like a window's first long closure, so nothing is measured from that. But a window is at least as
   * long as it was closed. If calls had only just begun, it is as long as the time since then, or they met only its end.
   */
  #guessWindow(found: Found, closure: Closure, probe: Point): void {
    const { first, pace, closedUntilMs, failedProbes, isLengthStated } = closure;
    const oldest = this.#log[0] ?? first;
    const closedForMs = closedUntilMs - first.atMs;
    const isFresh = first.atMs - oldest.atMs < C.FRESH_MS;
    found.isMeasured = false;
    found.holdCalls = this.#callsBetween(oldest.before, probe.before);
    found.windowMs = 0;
    // So few calls say nothing about a window's size. It may have been spent before they came.
    if (closedForMs >= C.LONGEST_WINDOW_MS || found.holdCalls <= C.NO_BURST_CALLS) return;
    found.windowMs = isFresh ? closedUntilMs - oldest.atMs : closedForMs;
    // Some windows count refused calls too.
    const guess = (1000 * (found.holdCalls + 1 + failedProbes)) / found.windowMs;
    // A closure of a stated length costs only a refusal or two, which is less than a guess that is too low would cost.
    this.state.perSecond = Math.min(pace, Math.max(guess, isLengthStated ? C.LIGHT_LOAD : 0));
  }

  /** Sets the rate from two marks, and for how long to hold it. */
  #measure(found: Found, closure: Closure, from: Mark, to: Mark): void {
    const { state } = this;
    const held = state.perSecond;
    const calls = this.#callsBetween(from.before, to.before);
    const spanMs = Math.max(1, to.atMs - from.atMs);
    const isWholeWindow = from.wasWindow && to.wasWindow && spanMs < C.LONGEST_WINDOW_MS;
    // A small window holds too few calls to measure by, but one that is seen from end to end needs no more.
    const mostCalls = Math.max(found.burstCalls, (found.mostPerSecond * spanMs) / 1000);
    const isLong = calls >= C.CALLS_TO_MEASURE || (isWholeWindow && mostCalls <= 2 * C.CALLS_TO_MEASURE);
    const mean = isLong ? (1000 * calls) / spanMs : Math.min(held, (1000 * (calls + 1)) / spanMs);
    // A bucket cannot have run over in less than its burst, so the mean is then the rate itself.
    const isExact = calls < found.burstCalls && found.windowMs === 0;
    found.lowPerSecond = Math.max(mean, this.#passingPace(found, closure, mean));
    const high = isExact ? mean : this.#highPerSecond(found, closure, to);
    const rate = Math.sqrt(found.lowPerSecond * Math.max(found.lowPerSecond, high));
    const deepestCut = isExact && !found.isMeasured ? C.LEAST_KEPT_SHARE ** 2 : C.LEAST_KEPT_SHARE;
    state.perSecond = isLong ? rate : Math.max(rate, deepestCut * held);

    found.isMeasured = isLong;
    if (isLong) {
      found.mark = to;
      found.mostPerSecond = Math.max(found.mostPerSecond, rate);
    }
    if (to.wasWindow && !closure.hadClimbed) found.windowMs = Math.min(C.LONGEST_WINDOW_MS, spanMs);
    const isSettled = Math.abs(state.perSecond / held - 1) <= C.UNSETTLED_SHARE;
    const longest = (state.perSecond * this.#timeScale * C.LONGEST_HOLD_MS) / 1000;
    found.holdCalls = isSettled ? Math.min(longest, C.HOLD_PER_MEASURED_CALL * calls) : 0;
  }

  /** A pace that is known to pass: one that has just lasted a whole hold, or else the low bound from before. */
  #passingPace({ lowPerSecond, holdCalls }: Found, { hadClimbed }: Closure, mean: number): number {
    const held = this.state.perSecond;
    if (hadClimbed && holdCalls >= C.CALLS_TO_MEASURE) return C.HOLD_SHARE * held;
    // A refusal at that bound itself, or a mean far under it, shows that the limit has fallen.
    return held > C.CLIMBED_RATIO * lowPerSecond && mean > lowPerSecond / 2 ? lowPerSecond : 0;
  }

  /**
   * The upper bound on the rate: the pace of the last burst's worth of calls. For a window, the time that it was
   * closed counts too.
   */
  #highPerSecond(
    { resumed, burstCalls }: Found,
    { first, pace, closedUntilMs, probe }: Closure,
    { before, wasWindow }: Mark,
  ): number {
    // With no room for a burst, one late call draws a refusal. If that costs little, a pace that draws a few is best.
    if (burstCalls <= C.NO_BURST_CALLS && (probe as Point).atMs - first.atMs < C.CHEAP_CLOSURE_MS)
      return pace;
    const end = { atMs: wasWindow ? closedUntilMs : first.atMs, before };
    const isEarlyEnough = (start: Point): boolean =>
      start.atMs <= resumed.atMs ||
      (start.atMs <= first.atMs - C.LEAST_PACE_SPAN_MS &&
        this.#callsBetween(start.before, before) >= burstCalls);
    return Math.min(pace, this.#paceUpTo(end, isEarlyEnough));
  }
}

function clamp(value: number, least: number, most: number): number {
  return Math.min(most, Math.max(least, value));
}
