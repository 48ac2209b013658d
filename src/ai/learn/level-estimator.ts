import * as C from './constants.js';
import {
  isAfter,
  type Load,
  minus,
  NO_LOAD,
  type Observation,
  type RecentSends,
  type SendLog,
} from './send-log.js';

/**
 * Reckons a limit's level from its readings. Each shows the moment when its call was let in, and calls sent close
 * together are let in in any order, so a reading gives only the least that can be left:
 *
 *     read    = remaining + refill since - every call that the reading may have missed
 *     counted = the last level + refill since - every call since
 *     level   = max(read - the burst of the last LONGEST_LAG_MS, min(read, counted))
 *
 * So less room than we count is believed at once. More is believed only beyond what late calls or a stale reading
 * would explain.
 */
export class LevelEstimator {
  /** The reading that the level is reckoned from. */
  basis: Observation;
  readonly #sendLog: SendLog;
  readonly #recentSends: RecentSends;
  /** What a load is charged, with caution and at its likeliest. */
  readonly #cost: (load: Load) => number;
  readonly #likelyCost: (load: Load) => number;
  /** The last level, with no caution in it, and the running total that it allowed for. */
  #last: { level: number; total: Load; atMs: number } | undefined;
  /** When the first was sent of the calls, too close together to be put in order, that `basis` is the best of. */
  #groupAtMs: number;
  /** The lowest of the latest readings, and the reading of the call that was sent last. */
  #lowest: Observation;
  #newest: Observation;

  constructor(
    first: Observation,
    sendLog: SendLog,
    recentSends: RecentSends,
    cost: (load: Load) => number,
    likelyCost: (load: Load) => number,
  ) {
    this.basis = this.#lowest = this.#newest = first;
    this.#groupAtMs = first.entry.sentAtMs;
    this.#sendLog = sendLog;
    this.#recentSends = recentSends;
    this.#cost = cost;
    this.#likelyCost = likelyCost;
  }

  /** What has been charged that the basis may not have counted. */
  get uncounted(): number {
    return this.#cost(this.#uncountedBy(this.basis));
  }

  isOutdated({ entry, transitMs }: Observation): boolean {
    return entry.sentAtMs + transitMs < this.#groupAtMs;
  }

  /** Must see every reading, also those that `add` is spared. */
  watch(observation: Observation): void {
    if (leastOf(observation) <= leastOf(this.#lowest) || isAfter(observation, this.#newest))
      this.#lowest = observation;
    if (observation.entry.sentAtMs >= this.#newest.entry.sentAtMs) this.#newest = observation;
  }

  add(observation: Observation, overrules: boolean): void {
    const { entry, transitMs } = observation;
    if (overrules || isAfter(observation, this.basis) || entry.sentAtMs > this.#groupAtMs + transitMs) {
      this.basis = observation;
      this.#groupAtMs = entry.sentAtMs;
    } else if (!this.basis.isRefusal && this.#leftOf(observation) >= this.#leftOf(this.basis)) {
      // Each is at worst too low, so the highest is the nearest.
      this.basis = observation;
    }
  }

  /** The lowest that the level can be now. A window's `ratePerMs` is 0. */
  level(size: number, ratePerMs: number, nowMs: number): number {
    let level = this.#read(ratePerMs, nowMs);
    if (ratePerMs === 0 || this.basis.reading.unit === 'outputTokens') return level;
    const { total } = this.#sendLog;
    const last = this.#last;
    const { entry } = this.basis;
    const caution = this.uncounted - this.#likelyCost(this.#uncountedBy(this.basis));
    let likely = -Infinity;
    if (last) {
      const refilled = Math.min(size, last.level + ratePerMs * (nowMs - last.atMs));
      const counted = refilled - this.#likelyCost(minus(total, last.total));
      if (level > counted - caution)
        level = Math.max(
          counted - caution,
          level - this.#recentSends.excess(entry, this.#likelyCost, ratePerMs),
        );
      // The count goes on as if calls had come in order, or it would keep the worst case of every reading in a burst.
      const later = this.#sendLog.sentAfter(entry);
      const inOrder = leastOf(this.basis) + this.#refillSinceRead(ratePerMs, nowMs) - this.#likelyCost(later);
      likely = Math.min(counted, inOrder);
    }
    this.#last = { level: Math.max(level + caution, likely), total, atMs: nowMs };
    return level;
  }

  #refillSinceRead(ratePerMs: number, nowMs: number): number {
    const { entry, heardAtMs, transitMs } = this.basis;
    return (nowMs - Math.min(heardAtMs, entry.sentAtMs + transitMs)) * ratePerMs;
  }

  #read(ratePerMs: number, nowMs: number): number {
    const { entry, reading, transitMs } = this.basis;
    const level = this.#leftOf(this.basis) + this.#refillSinceRead(ratePerMs, nowMs);
    // Only output runs into debt. Any other limit refuses the calls that it has no room for.
    if (reading.unit === 'outputTokens') return level;
    // A steady flow is as late at one reading as at the next, but what a burst adds to it may all be missing.
    const burst = this.#cost(entry.pending) - ratePerMs * C.SLOW_TRANSIT_MS;
    const missing = Math.max(0, burst - this.#cost(minus(entry.before.sent, entry.arrived)));
    if (ratePerMs > 0) return Math.max(level - missing, -transitMs * ratePerMs);
    // In a window, the lowest reading has counted every call that is answered, in whatever order they came.
    const unheard = this.#cost(this.#sendLog.unheardSince(this.#lowest.entry));
    return Math.max(level - missing, leastOf(this.#lowest) - unheard, 0);
  }

  #leftOf(observation: Observation): number {
    return leastOf(observation) - this.#cost(this.#uncountedBy(observation));
  }

  #uncountedBy({ reading, entry, isRefusal }: Observation): Load {
    const { total } = this.#sendLog;
    const sent = minus(total, entry.arrived);
    if (reading.unit !== 'outputTokens') return isRefusal ? sent : minus(sent, entry.load);
    // Output is charged as it is written, long after its call was let in.
    const later = this.#sendLog.sentAfter(entry);
    return { ...NO_LOAD, calls: Math.max(sent.calls, later.calls + entry.writing) };
  }
}

function leastOf({ reading: { remaining = 0, rounding } }: Observation): number {
  return rounding > 1 ? remaining - rounding / 2 : remaining;
}
