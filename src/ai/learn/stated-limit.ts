import { type Correction, LearnedBucket, Refill, TRANSIT_MS, valuesOf } from '../../limits/learned-bucket.js';
import type { State } from '../../limits/state.js';
import { ChargeModel, ChargeSampler, type UsageAverages } from './charge-model.js';
import * as C from './constants.js';
import { LevelEstimator } from './level-estimator.js';
import { RefillDetector } from './refill-detector.js';
import { type Load, minus, type Observation, plus, RecentSends, type SendLog } from './send-log.js';
import type { LearnedLimit, RateUnit } from './types.js';

/** One of a provider's limits. It turns readings, which are late and out of order, into corrections for now. */
export class StatedLimit {
  readonly name: string;
  readonly unit: RateUnit;
  readonly replica: Replica;
  readonly detector = new RefillDetector();
  readonly recentSends: RecentSends;
  readonly #margin = new SafetyMargin(this.detector);
  readonly #sendLog: SendLog;
  readonly #chargeModel: ChargeModel;
  readonly #sampler: ChargeSampler;
  #estimator: LevelEstimator | undefined;
  /** Since when its size has been the one that the provider stated. */
  #knownSinceMs = Infinity;
  #enlargedAtMs = -Infinity;
  #mentionedAtMs = 0;

  constructor(name: string, unit: RateUnit, sendLog: SendLog, averages: UsageAverages, recent?: RecentSends) {
    this.recentSends = new RecentSends(recent);
    this.name = name;
    this.unit = unit;
    this.replica = new Replica(unit);
    this.#sendLog = sendLog;
    this.#chargeModel = new ChargeModel(unit, averages);
    this.#sampler = new ChargeSampler(unit, this.#chargeModel, sendLog);
  }

  get source(): 'headers' | 'body' {
    return this.#estimator?.basis.reading.source ?? 'headers';
  }

  get isKnown(): boolean {
    return this.#estimator !== undefined;
  }

  /** Whether it applies, as far as is known. One that answers used to mention, and long have not, is gone. */
  isCurrent(nowMs: number): boolean {
    const { isLevelReported, periodMs } = this.detector;
    return (
      this.isKnown && (!isLevelReported || nowMs - this.#mentionedAtMs < Math.max(periodMs, C.UNMENTIONED_MS))
    );
  }

  /** What a load is charged. It is overestimated only where readings will come and give back the excess. */
  cost(load: Load): number {
    return this.#chargeModel.cost(load, this.detector.isLevelReported ? C.CAUTION_DEVIATIONS : 0);
  }

  /** What a call would be charged, if that is surely more than the whole limit. */
  excessiveCost(load: Load, nowMs: number): number | undefined {
    const { size, isSizeStated } = this.detector;
    const isSure =
      isSizeStated && this.#estimator && nowMs - this.#estimator.basis.heardAtMs < C.SIZE_TRUSTED_MS;
    if (!isSure || this.unit === 'requests' || this.unit === 'outputTokens') return undefined;
    return this.#chargeModel.leastCost(load) > size ? Math.round(this.#chargeModel.cost(load)) : undefined;
  }

  /** The gap to leave for a call in a backlog. The flow slows as the limit empties, and errors about it shrink. */
  releaseGapMs(cost: number, nowMs: number): number {
    const { size, periodMs } = this.detector;
    if (size === 0) return 0;
    const releaseMs = Math.min(C.RELEASE_MS, periodMs / 20);
    return cost / ((C.RELEASE_RATE * size) / periodMs + this.replica.remaining(nowMs) / releaseMs);
  }

  /** How long these calls must wait in case the limit is a sliding window, or to try a window's end. */
  windowWaitMs(load: Load, isBacklog: boolean, nowMs: number): number {
    const { size, periodMs, maySlide } = this.detector;
    const trialMs = isBacklog ? this.#trialWaitMs(load, nowMs) : 0;
    if (trialMs > 0 || !maySlide) return trialMs;
    const fits = (left: Load): boolean => this.#chargeModel.cost(plus(left, load)) <= size;
    return this.recentSends.waitMs(this.#sendLog.total, fits, periodMs, nowMs);
  }

  /** How many such calls the refill pays for. */
  callsPerSecond(load: Load): number {
    return (1000 * this.detector.size) / this.detector.periodMs / Math.max(1, this.cost(load));
  }

  /** Whether a call's usage, which moves the cost of those still uncounted, could make a difference now. */
  awaitsUsage(nowMs: number): boolean {
    const goesByUsage = this.unit === 'outputTokens' || this.unit === 'inputTokens';
    return (
      goesByUsage && this.detector.isLevelReported && this.replica.remaining(nowMs) < this.detector.size / 2
    );
  }

  /** Returns whether the reading changed anything. */
  read(observation: Observation): boolean {
    const { reading, entry, heardAtMs, isRefusal } = observation;
    const { detector } = this;
    const estimator = this.#estimator;
    this.#mentionedAtMs = heardAtMs;
    const ownCost = this.#chargeModel.cost(entry.load);
    // A call cannot have got through a limit that is a fraction of its size.
    const isAbsurd = !isRefusal && this.unit !== 'outputTokens' && ownCost > 10 * (reading.limit ?? Infinity);
    if (isAbsurd) return false;
    detector.noteReset(reading, heardAtMs - entry.sentAtMs);
    const showsLevel = detector.showsLevel(reading);
    if (showsLevel && !isRefusal) this.#tryShorterPeriod(observation);
    if (estimator?.isOutdated(observation)) {
      // In a window even an old call's reading helps: the call is no longer in doubt, and may have come last.
      if (showsLevel) estimator.watch(observation);
      if (showsLevel && detector.isLevelReported) detector.noteWindow(observation);
      return detector.refill === Refill.cautious;
    }

    const sizeBefore = detector.size;
    detector.note(reading, ownCost);
    if (showsLevel && detector.isLevelReported) detector.noteWindow(observation);
    if (detector.maySlide) this.#lookForReset(observation);
    if (detector.isLevelReported && !showsLevel) return false;
    estimator?.watch(observation);
    const overrules = isRefusal || (detector.size !== sizeBefore && detector.isSizeStated);
    const isOverHalfLeft = !overrules && (reading.remaining ?? detector.size) > detector.size / 2;
    if (estimator && isOverHalfLeft && heardAtMs - estimator.basis.heardAtMs < C.READING_GAP_MS) return false;

    this.#knownSinceMs = Math.min(this.#knownSinceMs, heardAtMs);
    if (showsLevel) this.#sampler.sample(observation, detector, this.recentSends);
    if (estimator) estimator.add(observation, overrules);
    else
      this.#estimator = new LevelEstimator(
        observation,
        this.#sendLog,
        this.recentSends,
        (load) => this.cost(load),
        (load) => this.#chargeModel.cost(load),
      );
    return true;
  }

  /** Whether this limit may be why the call was refused. If it had promised room, it grows more careful. */
  explainsRefusal({ reading, entry, heardAtMs }: Observation): boolean {
    const { remaining = 0, rounding, source } = reading;
    const cost = this.cost(entry.load);
    const mayCountCap = this.unit === 'tokens' || this.unit === 'outputTokens';
    const most = cost + (mayCountCap ? entry.load.capTokens : 0) + (rounding > 1 ? rounding : 0);
    if (source === 'headers' && (reading.remaining === undefined || remaining >= most)) return false;
    if (entry.sentAtMs > Math.max(this.#knownSinceMs, this.#margin.raisedAtMs)) {
      // With no readings to go by, a refusal near the bottom means that we miscounted, not that it refills in another way.
      const since = this.cost(minus(this.#sendLog.total, entry.before.sent));
      if (this.detector.isLevelReported || this.replica.remaining(heardAtMs) + since > this.detector.size / 2)
        this.detector.doubt(heardAtMs);
      this.#margin.raise(remaining + cost, heardAtMs);
    }
    return true;
  }

  /** What the store should be told now, if anything. */
  correction(nowMs: number): Correction | undefined {
    const estimator = this.#estimator;
    if (!estimator) return undefined;
    const { detector } = this;
    const { basis } = estimator;
    const { refill, size } = detector;
    const ratePerMs = refill === Refill.continuous ? this.#ownRatePerMs() : 0;
    // A window loses its margin in each period, and its requests can be counted exactly.
    const isExact = this.unit === 'requests' && refill !== Refill.continuous;
    const lossDeviation = this.#chargeModel.lossDeviation(basis.heardAtMs - basis.entry.sentAtMs);
    const counted = this.#counted(nowMs);
    const correction: Correction = {
      refill,
      size,
      periodMs:
        ratePerMs > 0
          ? size / ratePerMs
          : detector.periodMs + (refill === Refill.cautious ? basis.transitMs : 0),
      margin: this.#margin.amount(lossDeviation, isExact, nowMs),
      level: detector.showsLevel(basis.reading)
        ? Math.max(estimator.level(size, ratePerMs, nowMs), size - counted)
        : Number.NaN,
      since: Math.min(estimator.uncounted, counted),
      mark: this.replica.mark,
      ageMs: nowMs - basis.entry.sentAtMs,
      resetInMs: this.#resetAtMs(basis) - nowMs,
    };
    return this.replica.accept(correction, nowMs) ? correction : undefined;
  }

  /** When our own count next shows more room, if it goes by that. */
  expiryInMs(nowMs: number): number {
    return this.#goesByCount
      ? this.recentSends.nextExpiryMs(this.detector.periodMs, nowMs) - nowMs
      : Infinity;
  }

  /** This limit holds calls back. If only a refusal could show that it has been raised, it is tried now and then. */
  tryLarger(nowMs: number): Correction | undefined {
    const { detector } = this;
    const basis = this.#estimator?.basis;
    if (basis?.reading.source !== 'body' || detector.isLevelReported) return undefined;
    const dueAtMs = Math.max(
      basis.heardAtMs + C.QUIET_PERIODS * detector.periodMs,
      this.#enlargedAtMs + detector.periodMs,
    );
    const last = nowMs >= dueAtMs ? this.replica.snapshot(nowMs) : undefined;
    if (!last) return undefined;
    this.#enlargedAtMs = nowMs;
    this.#knownSinceMs = Infinity;
    detector.size = Math.ceil(C.TRIAL_SIZE_RATIO * detector.size);
    const correction = { ...last, size: detector.size, level: Number.NaN, ageMs: 0 };
    return this.replica.accept(correction, nowMs) ? correction : undefined;
  }

  describe(nowMs: number): LearnedLimit {
    const { name, unit, detector } = this;
    const remaining = Math.floor(this.replica.remaining(nowMs));
    const { othersShare, lag } = this.#chargeModel;
    const hundredths = (share: number): number => Math.round(100 * share) / 100 || 0;
    const estimates = {
      refill: detector.refill === Refill.continuous ? 'bucket' : detector.maySlide ? 'sliding' : 'window',
      margin: this.replica.margin,
      othersShare: hundredths(othersShare),
      lag: hundredths(lag),
      transitMs: Math.round(this.#sendLog.transitMs),
    };
    return {
      name,
      unit,
      limit: detector.size,
      perMs: detector.periodMs,
      remaining,
      source: this.source,
      estimates,
    };
  }

  /** A window's last call is kept back to try a shorter period, since that call cannot be refused. */
  #trialWaitMs({ calls }: Load, nowMs: number): number {
    const { size, periodMs, trialPeriodMs } = this.detector;
    if (!trialPeriodMs) return 0;
    const unexpired = this.recentSends.unexpired(this.#sendLog.total, periodMs, nowMs);
    if (Math.min(this.replica.remaining(nowMs), size - unexpired.calls) >= calls + 1) return 0;
    return Math.max(0, this.recentSends.oldestAtMs(periodMs, nowMs) + trialPeriodMs + TRANSIT_MS / 2 - nowMs);
  }

  /** Looks whether a reading has forgotten the calls that are just older than the period which is being tried. */
  #tryShorterPeriod({ reading: { limit = 0, remaining = 0 }, entry }: Observation): void {
    const { trialPeriodMs } = this.detector;
    if (!trialPeriodMs) return;
    const callsWithin = (ageMs: number, until: Load): number =>
      this.recentSends.loadSince(entry.sentAtMs - ageMs, until).calls;
    const stillCounted = limit - remaining - 1;
    const lacksSome = stillCounted < callsWithin(trialPeriodMs + 2 * TRANSIT_MS, entry.arrived);
    const younger = callsWithin(trialPeriodMs, entry.before.sent);
    const hadOlder = callsWithin(trialPeriodMs + 2 * TRANSIT_MS, entry.before.sent) > younger;
    // A bucket forgets some calls in any stretch of time, so only forgetting all the older ones shows a window.
    if (hadOlder && lacksSome && stillCounted <= younger) this.detector.noteForgotten(trialPeriodMs);
  }

  /** A sliding window still counts all that the last period brought. A fixed one may have forgotten most of it. */
  #lookForReset({ reading: { remaining }, entry }: Observation): void {
    if (remaining === undefined) return;
    const { detector } = this;
    const recent = this.recentSends.loadSince(entry.sentAtMs - detector.leastPeriodMs, entry.arrived);
    if (2 * (detector.size - remaining) < this.#chargeModel.cost(recent)) detector.isSeenToReset = true;
  }

  /** Whether it is a window whose last reading showed nothing but our own calls of the period before. */
  get #isAllOurs(): boolean {
    const { size, periodMs, refill, outlastsPeriod } = this.detector;
    if (!this.#estimator || refill !== Refill.cautious || outlastsPeriod) return false;
    const { reading, entry, transitMs } = this.#estimator.basis;
    const own = this.recentSends.loadSince(entry.sentAtMs - periodMs - transitMs, this.#sendLog.total);
    return size - (reading.remaining ?? 0) <= this.#chargeModel.cost(own);
  }

  /** Slow answers tell of a short window when it is long over. Our own count of the last period then says more. */
  get #goesByCount(): boolean {
    return this.#sendLog.answerMs > C.QUICK_ANSWER_MS && this.#isAllOurs;
  }

  /** The most that is in use by our own count, if it goes by that. */
  #counted(nowMs: number): number {
    if (!this.#goesByCount) return Infinity;
    return this.cost(this.recentSends.unexpired(this.#sendLog.total, this.detector.periodMs, nowMs));
  }

  /** A window that may slide, and holds only our own calls, has room again as the oldest of them is forgotten. */
  #resetAtMs(basis: Observation): number {
    const { detector } = this;
    const statedMs = detector.resetAtMs(basis, this.#sendLog.answeringMs);
    if (!detector.maySlide || !this.#isAllOurs) return statedMs;
    return Math.min(statedMs, this.recentSends.nextExpiryMs(detector.periodMs, basis.entry.sentAtMs));
  }

  #ownRatePerMs(): number {
    const { size, periodMs, isRateGuessed, isLevelReported } = this.detector;
    // Refusals alone are too few to show another user.
    if (!isLevelReported) return size / periodMs;
    const share = Math.max(C.LEAST_OWN_SHARE, 1 - this.#chargeModel.othersShare);
    return (size / periodMs) * (isRateGuessed ? share : Math.min(1, share));
  }
}

/** The part of a limit that is left unused against errors. In a bucket it costs its size once, and no throughput. */
class SafetyMargin {
  /** When a refusal last showed it to be too small. */
  raisedAtMs = -Infinity;
  readonly #detector: RefillDetector;
  #raisedBy = 0;

  constructor(detector: RefillDetector) {
    this.#detector = detector;
  }

  /** `isExact` is for a limit that can be counted without error. */
  amount(lossDeviation: number, isExact: boolean, nowMs: number): number {
    const { size, periodMs } = this.#detector;
    const least = isExact ? 0 : size * Math.min(C.LEAST_MARGIN, (2 * TRANSIT_MS) / periodMs);
    return Math.floor(
      Math.min(C.LARGEST_MARGIN * size, least + C.MARGIN_DEVIATIONS * lossDeviation + this.#extra(nowMs)),
    );
  }

  /** Adds at least `needed`, and twice as much at each refusal that follows soon. */
  raise(needed: number, nowMs: number): void {
    this.#raisedBy = Math.min(
      C.LARGEST_MARGIN * this.#detector.size,
      Math.max(needed, 2 * this.#extra(nowMs)),
    );
    this.raisedAtMs = nowMs;
  }

  #extra(nowMs: number): number {
    return this.#raisedBy * 0.5 ** ((nowMs - this.raisedAtMs) / C.MARGIN_HALF_LIFE_MS);
  }
}

/**
 * This process's copy of a bucket in the store. It gives the level, and says which corrections matter, without
 * asking the store.
 */
class Replica implements State {
  readonly rule: LearnedBucket;
  log: undefined;
  /** The store's count of charges after this process's last one. */
  mark = Infinity;
  #fields: number[];
  #written: Correction | undefined;
  #writtenAtMs = 0;

  constructor(unit: string) {
    this.rule = new LearnedBucket(unit);
    this.#fields = new Array<number>(this.rule.width).fill(0);
  }

  get margin(): number {
    return this.#written?.margin ?? 0;
  }

  get(field: number): number {
    return this.#fields[field] as number;
  }

  set(field: number, value: number): void {
    this.#fields[field] = value;
  }

  remaining(nowMs: number): number {
    this.rule.advance(this, nowMs);
    return this.rule.status(this, nowMs).remaining;
  }

  /** Copies a charge, and all that others were charged before it. Returns false if the store may have lost its count. */
  charge(amount: number, mark: number, nowMs: number): boolean {
    const isContinued = this.mark === Infinity || mark >= this.mark;
    this.rule.advance(this, nowMs);
    this.rule.charge(this, amount + Math.max(0, mark - this.mark), nowMs);
    this.mark = mark + amount;
    return isContinued;
  }

  refund(amount: number): void {
    this.rule.refund(this, amount);
    this.mark -= amount;
  }

  /** Applies a correction if it is worth sending to the store, and says whether it is. */
  accept(correction: Correction, nowMs: number): boolean {
    this.rule.advance(this, nowMs);
    const fields = [...this.#fields];
    const before = this.rule.status(this, nowMs);
    this.rule.adjust(this, valuesOf({ ...correction, mark: Infinity }), nowMs);
    const after = this.rule.status(this, nowMs);
    const written = this.#written;
    const matters =
      !written ||
      nowMs - this.#writtenAtMs >= C.REFRESH_MS ||
      correction.refill !== written.refill ||
      correction.size !== written.size ||
      differ(correction.periodMs, written.periodMs) ||
      differ(before.remaining - written.margin, after.remaining - correction.margin) ||
      (after.remaining < 1 && after.resetMs !== before.resetMs);
    if (matters) {
      this.#written = correction;
      this.#writtenAtMs = nowMs;
    } else {
      this.#fields = fields;
    }
    return matters;
  }

  /** All that is known, as a correction so old that only a store which has forgotten the bucket takes it. */
  snapshot(nowMs: number): Correction | undefined {
    const written = this.#written;
    if (!written) return undefined;
    const level = this.remaining(nowMs);
    const resetInMs = this.rule.status(this, nowMs).resetMs || this.#writtenAtMs + written.resetInMs - nowMs;
    return { ...written, level, since: 0, mark: Infinity, ageMs: Infinity, resetInMs };
  }
}

function differ(a: number, b: number): boolean {
  return Math.abs(a - b) > C.NEGLIGIBLE_SHARE * Math.abs(a);
}
