import { Refill, TRANSIT_MS } from '../../limits/learned-bucket.js';
import { MINUTE_MS } from '../../time/duration.js';
import type { Reading } from '../protocol/types.js';
import * as C from './constants.js';
import { type Entry, isAfter, type Observation } from './send-log.js';

const SECOND_MS = 1000;

/** The window that the latest readings were of. */
interface Window {
  /** The first call that was heard to have counted in it, and the reading that showed the least remaining. */
  readonly first: Entry;
  lowest: Observation;
  /** The earliest of the ends that readings stated, and the earliest time at which one was heard. */
  statedEndMs: number;
  heardAtMs: number;
}

/**
 * A limit's size, its period, and how it refills, as far as its readings have shown them. It is a bucket if
 *
 *     reset = used / limit × period
 *
 * holds for most readings, and otherwise a window. Every reading of a window bounds its end, and the earliest bound
 * is taken, so that resets in whole seconds cost little:
 *
 *     end = min(heard + reset, the call's arrival + period)
 */
export class RefillDetector {
  size = 0;
  /** Whether `size` was stated by the provider, and not just the most that was seen to remain. */
  isSizeStated = false;
  /** Whether ordinary responses say what remains. */
  isLevelReported = false;
  /** Whether a window has been seen to forget all at once, as no sliding one does. */
  isSeenToReset = false;
  /** Whether a reset has been longer than the stated period, as in a window that blends two. */
  outlastsPeriod = false;
  #statedPeriodMs: number | undefined;
  #longestResetMs: number | undefined;
  /** The reset as the latest window's first call arrived. It rests on a delay, which may be ours, so it is not kept. */
  #openingResetMs = 0;
  /**
   * A reading with one call in use may be of a bucket that has all but refilled, so its reset can be far short of the
   * period. Until one shows more in use, the period is taken to be at least as long as that call took, so that
   * the next answers come before the limit is believed to have refilled again.
   */
  #loneCallTookMs = 0;
  #hasSeenMoreInUse = false;
  #said: Reading['refill'] = 'unknown';
  #votes = 0;
  /** The last reading that could vote. */
  #previous = { used: Infinity, resetMs: 0 };
  /** The share of recent readings whose reset was the time for a bucket to fill. */
  #likeBucket = 0;
  /** With no period stated, the one that an earlier reading would imply for a bucket. */
  #implied: { periodMs: number; used: number } | undefined;
  /** Until when only the safest assumptions are used, after a refusal, and the time of the latest reading. */
  #doubtedUntilMs = 0;
  #nowMs = 0;
  #window: Window | undefined;
  /** The period that a trial has shown, which is a second less than the longest reset was then. */
  #triedPeriodMs = Infinity;
  /** The moment at which the last reading's window ends, and the least step between two such moments. */
  #endsAtMs: number | undefined;
  #leastStepMs = Infinity;
  /** Whether every reset has been in whole seconds, and whether one has shown that they are rounded down. */
  #isCoarse = true;
  #isRoundedDown = false;
  /** Whether the limit has proved to refill much sooner than its kind of headers implies. */
  #isQuickerThanSaid = false;

  get periodMs(): number {
    const impliedMs = this.#isBucket ? this.#implied?.periodMs : this.#windowMs;
    return this.#statedPeriodMs ?? impliedMs ?? MINUTE_MS;
  }

  /** A window's length, as its resets state it. */
  get #statedWindowMs(): number | undefined {
    const leastMs = Math.max(this.#openingResetMs, this.#hasSeenMoreInUse ? 0 : this.#loneCallTookMs);
    return this.#longestResetMs && Math.max(this.#longestResetMs, leastMs);
  }

  /** The same, less the second that a trial has shown rounding to add. */
  get #windowMs(): number | undefined {
    const statedMs = this.#statedWindowMs;
    if (!statedMs || this.#wasWrong) return statedMs;
    return Math.max(statedMs - SECOND_MS, Math.min(statedMs, this.#triedPeriodMs));
  }

  /** The period, less what a call's transit or rounding may have added to it. */
  get leastPeriodMs(): number {
    if (this.#statedPeriodMs !== undefined) return this.#statedPeriodMs - TRANSIT_MS;
    return this.periodMs / C.PERIOD_TOLERANCE - (this.#isCoarse ? SECOND_MS : 0);
  }

  /**
   * A reset that is rounded up to a second, less a `Date` that is rounded down, makes a window of five seconds look
   * like one of six. This is that shorter period while it is still to be tried, and otherwise `undefined`.
   */
  get trialPeriodMs(): number | undefined {
    if (this.#endsAtMs === undefined || this.#statedPeriodMs !== undefined) return undefined;
    const shorterMs = (this.#statedWindowMs ?? 0) - SECOND_MS;
    const isUntried = shorterMs > 0 && shorterMs < this.#triedPeriodMs;
    return isUntried && shorterMs <= C.LONGEST_TRIED_MS ? shorterMs : undefined;
  }

  /** Whether the rate of refill rests on an assumed size or period. */
  get isRateGuessed(): boolean {
    return !this.isSizeStated || (this.#statedPeriodMs ?? this.#longestResetMs) === undefined;
  }

  get #wasWrong(): boolean {
    return this.#nowMs < this.#doubtedUntilMs;
  }

  get #isBucket(): boolean {
    return this.#likeBucket >= C.MAJORITY_SHARE;
  }

  get refill(): number {
    // The cautious way needs readings to put it right, or it would leave half of each window unused.
    if (!this.isLevelReported)
      return this.#said === 'window' && !this.#wasWrong ? Refill.fixed : Refill.continuous;
    if (this.#said === 'window' || this.#said === 'sliding') return Refill.cautious;
    if (this.#votes > 0) return this.#isBucket ? Refill.continuous : Refill.cautious;
    if (this.#said === 'continuous') return Refill.continuous;
    return this.#longestResetMs === undefined && !this.#wasWrong ? Refill.continuous : Refill.cautious;
  }

  /** Whether it is a window that is not known to be fixed or sliding. */
  get maySlide(): boolean {
    if (this.isSeenToReset && !this.#wasWrong) return false;
    // One reading can look like a bucket's by chance.
    const isKindSaid = this.#said === 'window' || this.#said === 'sliding';
    if (!this.isLevelReported) return this.#said === 'window' && this.#wasWrong;
    return !isKindSaid && this.isSizeStated && this.refill === Refill.cautious;
  }

  /**
   * A refusal came where the assumed way of refilling promised room. Without readings nothing could show it to be
   * right again.
   */
  doubt(nowMs: number): void {
    this.#doubtedUntilMs = this.isLevelReported ? nowMs + C.DOUBTED_PERIODS * this.periodMs : Infinity;
  }

  /** A reading that does not even count its own call shows nothing. Some providers send only such. */
  showsLevel({ source, unit, limit, remaining, rounding }: Reading): boolean {
    if (source === 'body') return true;
    if (remaining === undefined) return false;
    return remaining !== limit || rounding > 1 || unit === 'outputTokens';
  }

  /** Must see every reading that shows a level, however old. */
  noteWindow(observation: Observation): void {
    const { reading, entry, heardAtMs, transitMs } = observation;
    const { remaining = 0, resetMs, resetRoundingMs } = this.#amended(reading);
    const known = this.#window;
    this.#nowMs = heardAtMs;
    if (this.refill === Refill.continuous || resetMs === undefined) {
      this.#window = undefined;
      return;
    }
    if (known && entry.sentAtMs + transitMs < known.first.sentAtMs) return;
    const statedEndMs = heardAtMs + (resetMs || resetRoundingMs);
    const leastRemaining = known?.lowest.reading.remaining ?? 0;
    // A slow answer states an end that is far too late, but no window outlasts its first call by more than a period.
    const isNew =
      !known ||
      Math.max(heardAtMs, entry.sentAtMs + resetMs - 2 * resetRoundingMs) > known.statedEndMs ||
      entry.sentAtMs >= known.first.sentAtMs + this.periodMs ||
      (remaining > leastRemaining && isAfter(observation, known.lowest));
    if (isNew) {
      this.#window = { first: entry, lowest: observation, statedEndMs, heardAtMs };
      return;
    }
    if (remaining < leastRemaining) known.lowest = observation;
    known.statedEndMs = Math.min(known.statedEndMs, statedEndMs);
  }

  /**
   * A reading has forgotten calls that were just over `trialPeriodMs` old. A sliding window is then no longer than
   * that, and any other window is no longer than the step between its ends.
   */
  noteForgotten(trialPeriodMs: number): void {
    if (this.#leastStepMs <= trialPeriodMs) this.#triedPeriodMs = trialPeriodMs;
  }

  /** By when all that a reading counted is back, at the latest. `leastAnsweringMs` is the send log's `answeringMs`. */
  resetAtMs({ reading, entry, heardAtMs, waitMs, isRefusal }: Observation, leastAnsweringMs: number): number {
    const { resetMs, resetRoundingMs } = this.#amended(reading);
    const { periodMs } = this;
    if (!this.isLevelReported) return heardAtMs + (waitMs ?? resetMs ?? periodMs);
    const answeringMs = isRefusal ? 0 : leastAnsweringMs;
    const periodOverMs = (sentAtMs: number, atMs: number): number =>
      Math.max(sentAtMs, Math.min(atMs - answeringMs, sentAtMs + C.SLOW_TRANSIT_MS)) + periodMs;
    const ownMs = periodOverMs(entry.sentAtMs, heardAtMs);
    if (resetMs === undefined) return ownMs;
    const statedMs = heardAtMs + (resetMs || resetRoundingMs);
    if (resetMs > periodMs + (periodMs >= this.#triedPeriodMs ? SECOND_MS : 0)) return statedMs;
    // In some sliding windows the reset frees only the oldest call.
    if (this.#wasWrong && this.#said === 'unknown') return ownMs;
    const window = this.#window;
    const isOfWindow = window && !isRefusal && this.#said !== 'sliding' && heardAtMs <= window.statedEndMs;
    if (!isOfWindow) return Math.min(ownMs, statedMs);
    return Math.min(
      ownMs,
      statedMs,
      window.statedEndMs,
      periodOverMs(window.first.sentAtMs, window.heardAtMs),
    );
  }

  /**
   * Must see every reading, however old: a window's first calls show the most of its length. `tookMs` is how long
   * the reading's call took to be answered.
   */
  noteReset(stated: Reading, tookMs: number): void {
    this.#examineReset(stated);
    const reading = this.#amended(stated);
    const { unit, limit, remaining = 0, resetMs, resetRoundingMs, dated } = reading;
    if (resetMs === undefined || remaining === limit) return;
    if (dated && unit === 'requests') {
      const stepMs = Math.abs(dated.resetAtMs - (this.#endsAtMs ?? dated.resetAtMs));
      this.#leastStepMs = Math.min(this.#leastStepMs, stepMs || Infinity);
      this.#endsAtMs = dated.resetAtMs;
    }
    this.#longestResetMs = Math.max(this.#longestResetMs ?? 0, resetMs, resetRoundingMs);
    const isFirstCall = remaining + 1 === limit;
    if (isFirstCall && remaining > 0) this.#loneCallTookMs = tookMs;
    else this.#hasSeenMoreInUse = true;
    // A first call's reset is a whole period, which rounding up can make a second more.
    if (!isFirstCall) this.outlastsPeriod ||= resetMs > (this.#statedPeriodMs ?? Infinity);
    else if (resetMs > 0 || dated) this.#openingResetMs = resetAtArrivalMs(reading, tookMs);
  }

  /** `ownCharge` is what the call that drew the reading probably cost. */
  note(stated: Reading, ownCharge: number): void {
    const reading = this.#amended(stated);
    const { source, limit, remaining = 0, windowMs, refill } = reading;
    this.isSizeStated = limit !== undefined;
    this.size = limit ?? Math.max(this.size, remaining + ownCharge, 1);
    this.isLevelReported ||= source === 'headers' && this.showsLevel(reading);
    this.#vote(reading);
    this.#said = refill;
    // A period that was inferred from a chance likeness to a bucket is no period.
    if (this.#isBucket) this.#statedPeriodMs = windowMs ?? this.#statedPeriodMs;
    else if (refill !== 'continuous' || this.#votes === 0) this.#statedPeriodMs = windowMs;
  }

  #examineReset({
    source,
    limit,
    remaining,
    rounding,
    resetMs,
    resetRoundingMs,
    windowMs,
    refill,
    dated,
  }: Reading): void {
    if (source === 'body' || limit === undefined || remaining === undefined || resetMs === undefined) return;
    const used = limit - remaining;
    this.#isCoarse &&= resetMs % SECOND_MS === 0;
    this.#isRoundedDown ||= resetMs === 0 && used > 0 && !dated;
    if (refill !== 'continuous' || !windowMs || resetMs === 0 || this.#isQuickerThanSaid) return;
    const usedShare = (used - rounding) / limit;
    if (usedShare < C.LEAST_USED_TO_DISPROVE || resetMs + resetRoundingMs > (usedShare * windowMs) / 2)
      return;
    this.#isQuickerThanSaid = true;
    this.#votes = this.#likeBucket = 0;
  }

  /** A reading, corrected for the errors that earlier ones have shown, such as resets that are rounded down. */
  #amended(reading: Reading): Reading {
    if (reading.source === 'body' || reading.resetMs === undefined) return reading;
    if (this.#isQuickerThanSaid) return { ...reading, refill: 'unknown', windowMs: undefined };
    if (!this.#isCoarse || !this.#isRoundedDown) return reading;
    return { ...reading, resetMs: reading.resetMs + SECOND_MS, resetRoundingMs: SECOND_MS };
  }

  /** In a bucket, and in no window, the reset is `used / limit` of the period. */
  #vote({ limit, remaining, rounding, resetMs, resetRoundingMs, windowMs, refill }: Reading): void {
    if (limit === undefined || remaining === undefined || resetMs === undefined) return;
    const used = limit - remaining;
    if (used === 0 || used > C.MAX_USED_TO_VOTE * limit) return;
    // A bucket's reset grows as more is used, and a window's falls. With few calls, that is surer than the ratio below.
    const hasResetFallen = used > this.#previous.used && resetMs + resetRoundingMs < this.#previous.resetMs;
    this.#previous = { used, resetMs };
    let agrees = refill === 'continuous';
    if (!agrees) {
      const shortestMs = ((resetMs - resetRoundingMs) * limit) / used / C.PERIOD_TOLERANCE;
      const longestMs =
        (((resetMs + resetRoundingMs) * limit) / Math.max(1, used - rounding)) * C.PERIOD_TOLERANCE;
      const periodMs = windowMs ?? this.#periodImpliedBefore(used, (resetMs * limit) / used);
      // Whole seconds say nothing about a window of two.
      if (periodMs === undefined || resetRoundingMs > (windowMs ?? resetMs) / 10) return;
      agrees = periodMs >= shortestMs && periodMs <= longestMs;
    }
    this.#votes = Math.min(C.VOTES_REMEMBERED, this.#votes + 1);
    this.#likeBucket += (Number(agrees && !hasResetFallen) - this.#likeBucket) / this.#votes;
  }

  /** Readings at about the same level agree under any scheme, so only ones far apart are compared. */
  #periodImpliedBefore(used: number, periodMs: number): number | undefined {
    const before = this.#implied;
    if (before && used < 1.5 * before.used && used > before.used / 1.5) return undefined;
    if (periodMs > 0) this.#implied = { periodMs, used };
    return before?.periodMs;
  }
}

/** `Date` is when the answer left, so a reset that is counted from it lacks the time that the answer took. */
function resetAtArrivalMs({ resetMs = 0, dated }: Reading, tookMs: number): number {
  return dated ? dated.resetAtMs - dated.atMs + SECOND_MS * Math.floor(tookMs / SECOND_MS) : resetMs;
}
