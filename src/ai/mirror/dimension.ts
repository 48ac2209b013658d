import { type Correction, Refill, TRANSIT_MS } from '../../limits/learned-bucket.js';

import type { Habits } from './habits.js';
import { type Load, minus, NO_LOAD, plus } from './load.js';
import type { Entry, Logbook } from './logbook.js';
import { Replica } from './replica.js';
import { Shape } from './shape.js';
import { Surveyor } from './surveyor.js';
import { Tariff } from './tariff.js';
import type { LearnedLimit, RateUnit, Sighting } from './types.js';

/** A call that no reading has confirmed is charged this many deviations above its likeliest cost. */
const CAUTION = 2;
/** The reserve covers this many deviations of what the limit has been seen to lose unforeseen. */
const RESERVE_DEVIATIONS = 3;
const LARGEST_RESERVE = 0.25;
const SCAR_HALF_LIFE_MS = 120_000;
/** However much others seem to use, this share of the refill is claimed. */
const LEAST_SHARE = 0.1;
/** While over half is left, readings closer together than this add nothing. */
const GLANCE_MS = 100;
/** A backlog leaves at this multiple of the refill, plus all that remains in each `RELEASE_MS`. */
const RELEASE_RATE = 4;
const RELEASE_MS = 2000;
/** A limit may have been raised, so an older word on it turns no call away. */
const SIZE_TRUSTED_MS = 300_000;

/** One of a provider's limits. It turns readings, which are late and out of order, into corrections for now. */
export class Dimension {
  readonly name: string;
  readonly unit: RateUnit;
  readonly replica: Replica;
  readonly shape = new Shape();
  readonly #logbook: Logbook;
  readonly #tariff: Tariff;
  readonly #surveyor: Surveyor;
  /** The reading that the level is reckoned from. */
  #basis: Sighting | undefined;
  /** When the first was sent of the calls, too close together to be put in order, that `#basis` is the best of. */
  #groupAtMs = -Infinity;
  /** The lowest of the latest readings. */
  #lowest: Sighting | undefined;
  #knownSinceMs = Infinity;
  /** Whether ordinary responses say what remains. */
  #isWatched = false;
  /** Reserve that was added after a refusal. */
  #scar = { amount: 0, atMs: 0 };

  constructor(name: string, unit: RateUnit, logbook: Logbook, habits: Habits) {
    this.name = name;
    this.unit = unit;
    this.replica = new Replica(unit);
    this.#logbook = logbook;
    this.#tariff = new Tariff(unit, habits);
    this.#surveyor = new Surveyor(unit, this.#tariff, logbook);
  }

  get isKnown(): boolean {
    return this.#basis !== undefined;
  }

  /** Caution is only worth its price where readings will come to take it back. */
  cost(load: Load): number {
    return this.#tariff.cost(load, this.#isWatched ? CAUTION : 0);
  }

  /** The least that a call will plausibly be charged, if that is more than the limit. */
  excessiveCost(load: Load, nowMs: number): number | undefined {
    const { size, isSizeStated } = this.shape;
    const isSure = isSizeStated && this.#basis && nowMs - this.#basis.heardAtMs < SIZE_TRUSTED_MS;
    if (!isSure || this.unit === 'requests' || this.unit === 'outputTokens') return undefined;
    const likeliest = this.#tariff.cost(load);
    if (likeliest <= size) return undefined;
    const least = Math.max(this.#tariff.cost(load, -1), this.#tariff.cost({ ...load, capTokens: 0 }) / 1.15);
    return least > size ? Math.round(likeliest) : undefined;
  }

  /** The gap to leave for a call in a backlog. The flow slows as the limit empties, and so do errors about it. */
  releaseGapMs(cost: number, nowMs: number): number {
    const { size, periodMs } = this.shape;
    if (size === 0) return 0;
    const releaseMs = Math.min(RELEASE_MS, periodMs / 30);
    return cost / ((RELEASE_RATE * size) / periodMs + this.replica.remaining(nowMs) / releaseMs);
  }

  /** Whether a call's usage, which moves the cost of those still uncounted, could make a difference now. */
  awaitsUsage(nowMs: number): boolean {
    const goesByUsage = this.unit === 'outputTokens' || this.unit === 'inputTokens';
    return goesByUsage && this.#isWatched && this.replica.remaining(nowMs) < this.shape.size / 2;
  }

  /** Returns whether the reading changed anything. */
  read(sighting: Sighting): boolean {
    const { reading, entry, isRefusal } = sighting;
    const basis = this.#basis;
    if (entry.sentAtMs + TRANSIT_MS < this.#groupAtMs) return false;
    const { size } = this.shape;
    this.shape.note(reading, this.#tariff.cost(entry.load));
    const lowest = this.#lowest;
    if (
      !lowest ||
      leastOf(sighting) <= leastOf(lowest) ||
      entry.sentAtMs > lowest.entry.sentAtMs + TRANSIT_MS ||
      entry.arrived.calls > lowest.entry.place.calls
    )
      this.#lowest = sighting;
    const isResized = this.shape.size !== size;
    const isRoomy = !isRefusal && !isResized && (reading.remaining ?? size) > size / 2;
    if (basis && isRoomy && sighting.heardAtMs - basis.heardAtMs < GLANCE_MS) return false;

    this.#knownSinceMs = Math.min(this.#knownSinceMs, sighting.heardAtMs);
    const showsLevel = this.#showsLevel(sighting);
    if (showsLevel && reading.source === 'headers') this.#isWatched = true;
    if (this.#isWatched && !showsLevel) return false;
    if (showsLevel) this.#surveyor.survey(sighting, this.shape, this.#refill === Refill.continuous);

    if (!basis || isRefusal || (isResized && this.shape.isSizeStated) || this.#isPastGroup(entry, basis)) {
      this.#basis = sighting;
      this.#groupAtMs = entry.sentAtMs;
    } else if (!basis.isRefusal && this.#leftOf(sighting) >= this.#leftOf(basis)) {
      // Each reading gives a level that is at worst too low, so the highest is the nearest.
      this.#basis = sighting;
    }
    return true;
  }

  /** Whether this limit may be why the call was refused. If it had promised room, it grows more careful. */
  answerFor({ reading, entry, heardAtMs }: Sighting): boolean {
    const { remaining = 0, rounding, source } = reading;
    const cost = this.cost(entry.load);
    const mayCountCap = this.unit === 'tokens' || this.unit === 'outputTokens';
    const most = cost + (mayCountCap ? entry.load.capTokens : 0) + (rounding > 1 ? rounding : 0);
    if (source === 'headers' && (reading.remaining === undefined || remaining >= most)) return false;
    const wasForeseeable = entry.sentAtMs > Math.max(this.#knownSinceMs, this.#scar.atMs);
    if (wasForeseeable) {
      if (this.#isWatched || this.replica.remaining(heardAtMs) > this.shape.size / 2) this.shape.doubt();
      const amount = Math.max(2 * this.#scarAt(heardAtMs), remaining + cost);
      this.#scar = { amount: Math.min(amount, LARGEST_RESERVE * this.shape.size), atMs: heardAtMs };
    }
    return true;
  }

  /** What the store should be told now, if anything. */
  correction(nowMs: number): Correction | undefined {
    const basis = this.#basis;
    if (!basis) return undefined;
    const refill = this.#refill;
    const { size, periodMs } = this.shape;
    const correction: Correction = [
      refill,
      size,
      refill === Refill.continuous
        ? size / this.#ownRatePerMs
        : periodMs + (refill === Refill.cautious ? TRANSIT_MS : 0),
      this.#reserve(basis, nowMs),
      this.#showsLevel(basis) ? this.#levelFrom(basis, nowMs - countedByMs(basis)) : Number.NaN,
      this.cost(this.#uncountedBy(basis)),
      this.replica.mark,
      nowMs - basis.entry.sentAtMs,
      this.#resetAtMs(basis) - nowMs,
    ];
    return this.replica.accept(correction, nowMs) ? correction : undefined;
  }

  describe(nowMs: number): LearnedLimit {
    const { name, unit, shape } = this;
    const remaining = Math.floor(this.replica.remaining(nowMs));
    const source = this.#basis?.reading.source ?? 'headers';
    return { name, unit, limit: shape.size, perMs: shape.periodMs, remaining, source };
  }

  get #refill(): number {
    return this.shape.refill(this.#isWatched);
  }

  get #ownRatePerMs(): number {
    const { size, periodMs, isRateGuessed } = this.shape;
    const share = Math.max(LEAST_SHARE, 1 - this.#tariff.othersShare);
    return (size / periodMs) * (isRateGuessed ? share : Math.min(1, share));
  }

  /** Some providers say that everything remains, whatever has been used. */
  #showsLevel({ reading: { limit, remaining, rounding, source }, entry }: Sighting): boolean {
    if (source === 'body') return true;
    if (remaining === undefined) return false;
    return (
      remaining !== limit ||
      rounding > 1 ||
      this.unit === 'outputTokens' ||
      (this.#isWatched && entry.load.promptTokens > 0)
    );
  }

  #isPastGroup(entry: Entry, basis: Sighting): boolean {
    const isSurelyLater = entry.arrived.calls > basis.entry.place.calls;
    return isSurelyLater || entry.sentAtMs > this.#groupAtMs + TRANSIT_MS;
  }

  /** The calls that the reading may not have counted. */
  #uncountedBy({ entry, isRefusal }: Sighting): Load {
    const sent = minus(this.#logbook.total, entry.arrived);
    if (this.unit !== 'outputTokens') return isRefusal ? sent : minus(sent, entry.load);
    const later = minus(this.#logbook.total, plus(entry.place, entry.load));
    return { ...NO_LOAD, calls: Math.max(sent.calls, later.calls + entry.writing) };
  }

  /** The least that is left of what the reading showed, with no refill. */
  #leftOf(sighting: Sighting): number {
    return leastOf(sighting) - this.cost(this.#uncountedBy(sighting));
  }

  /** The lowest that the level can be, that long after the reading. */
  #levelFrom(sighting: Sighting, elapsedMs: number): number {
    const ratePerMs = this.#refill === Refill.continuous ? this.#ownRatePerMs : 0;
    const level = this.#leftOf(sighting) + elapsedMs * ratePerMs;
    if (this.unit === 'outputTokens') return level;
    // The lowest reading has counted every call that is answered, in whatever order they arrived.
    const lowest = this.#lowest ?? sighting;
    const afterAll = leastOf(lowest) - this.cost(this.#logbook.unheardSince(lowest.entry));
    // Only output runs into debt. Any other limit refuses the calls that it has no room for.
    return Math.max(level, ratePerMs === 0 ? afterAll : -Infinity, -TRANSIT_MS * ratePerMs);
  }

  /** By when all that the reading counted is back, at the latest. */
  #resetAtMs(sighting: Sighting): number {
    const { reading, heardAtMs, waitMs } = sighting;
    if (!this.#isWatched) return heardAtMs + (waitMs ?? reading.resetMs ?? this.shape.periodMs);
    // A window leaves no room for error, so here a call is allowed longer to arrive.
    const periodOverAtMs = Math.min(heardAtMs, countedByMs(sighting) + 1000) + this.shape.periodMs;
    if (reading.resetMs === undefined) return periodOverAtMs;
    const statedAtMs = heardAtMs + (reading.resetMs || reading.resetRoundingMs);
    if (reading.resetMs > this.shape.periodMs) return statedAtMs;
    return this.shape.trustsReset ? Math.min(statedAtMs, periodOverAtMs) : periodOverAtMs;
  }

  /** In a bucket, a reserve costs its size once and no throughput after that. */
  #reserve({ entry, heardAtMs }: Sighting, nowMs: number): number {
    const { size, periodMs } = this.shape;
    // A window pays for its reserve in each period, and its requests can be counted exactly.
    const isExact = this.unit === 'requests' && this.#refill !== Refill.continuous;
    const least = isExact ? 0 : size * Math.min(0.01, (2 * TRANSIT_MS) / periodMs);
    const unforeseen = RESERVE_DEVIATIONS * this.#tariff.scatter(heardAtMs - entry.sentAtMs);
    return Math.floor(Math.min(LARGEST_RESERVE * size, least + unforeseen + this.#scarAt(nowMs)));
  }

  #scarAt(nowMs: number): number {
    return this.#scar.amount * 0.5 ** ((nowMs - this.#scar.atMs) / SCAR_HALF_LIFE_MS);
  }
}

function leastOf({ reading: { remaining = 0, rounding } }: Sighting): number {
  return rounding > 1 ? remaining - rounding / 2 : remaining;
}

/** By when the provider had taken the reading. */
function countedByMs({ entry, heardAtMs }: Sighting): number {
  return Math.min(heardAtMs, entry.sentAtMs + TRANSIT_MS);
}
