import { Refill } from '../../limits/learned-bucket.js';
import type { Usage } from '../protocol/types.js';
import { limitTokens } from '../protocol/usage.js';
import * as C from './constants.js';
import type { RefillDetector } from './refill-detector.js';
import {
  type Load,
  minus,
  NO_LOAD,
  type Observation,
  plus,
  type RecentSends,
  type SendLog,
} from './send-log.js';
import type { RateUnit } from './types.js';

/** What happened to a limit between two readings. */
interface Interval {
  readonly load: Load;
  readonly elapsedMs: number;
  /** What would have flowed back in that time. Other users of the key are reckoned as a share of it. */
  readonly refilled: number;
  readonly used: number;
  /** How much more was sent in the `SURGE_MS` before the second reading than before the first. */
  readonly surge: number;
  /** The same for what was sent, beyond the refill, while each reading's call was being answered. */
  readonly ahead: number;
  /** The deviation of `used` that comes of not knowing exactly what each reading counted. */
  readonly uncertainty: number;
  readonly rounding: number;
}

/**
 * What a provider charges against one limit, and how much of it others use. Between two readings,
 *
 *     used = a × prompt tokens + b × calls + c × max_tokens + others × refill - lag × surge + lead × ahead
 *
 * and the six weights are fitted by recursive least squares. The last two are for readings that are stale, or are taken
 * as an answer ends: they are off by a share of the latest calls, which would otherwise pass for another user.
 */
export class ChargeModel {
  readonly #unit: RateUnit;
  readonly #averages: UsageAverages;
  readonly #fit: Regression;
  #squaredErrors = 0;
  #observedMs = 0;
  #observations = 0;

  constructor(unit: RateUnit, averages: UsageAverages) {
    this.#unit = unit;
    this.#averages = averages;
    this.#fit = new Regression(
      [1, 0, 0, 0, 0, 0],
      [...C.CHARGE_DEVIATIONS[unit], C.OTHERS_DEVIATION, C.LAG_DEVIATION, C.LAG_DEVIATION],
    );
  }

  /** The share of the refill that goes elsewhere. Below 0, more flows back than was thought. */
  get othersShare(): number {
    return this.#fit.weights[3] as number;
  }

  /** The share of the latest calls that readings miss. */
  get lag(): number {
    return this.#fit.weights[4] as number;
  }

  /** The charge for a load: the likeliest, or that many deviations above it. */
  cost(load: Load, deviations = 0): number {
    if (this.#unit === 'requests') return load.calls * this.#costOfRequest();
    const terms = this.#terms(load);
    const likeliest = Math.max(0, this.#fit.predict(terms));
    return deviations === 0 ? likeliest : likeliest + deviations * this.#fit.deviation(terms);
  }

  /** The least that a load will plausibly be charged. */
  leastCost(load: Load): number {
    const ofPrompt =
      this.cost({ ...load, capTokens: 0 }) / (1 + (C.CHARGE_DEVIATIONS[this.#unit][0] as number));
    return load.capTokens === 0 ? ofPrompt : Math.max(ofPrompt, this.cost(load, -2));
  }

  /** The deviation of what the limit may lose unforeseen in that time, or between two readings if that is longer. */
  lossDeviation(spanMs: number): number {
    if (this.#observedMs === 0) return 0;
    const blindMs = Math.max(spanMs, this.#observedMs / this.#observations);
    return Math.sqrt((this.#squaredErrors * blindMs) / this.#observedMs);
  }

  learnFromCall(load: Load, charged: number, noise: number): void {
    this.#fit.observe([...this.#terms(load), 0, 0, 0], charged, Math.hypot(C.MODEL_ERROR * charged, noise));
  }

  learnFromInterval({
    load,
    elapsedMs,
    refilled,
    surge,
    ahead,
    used,
    uncertainty,
    rounding,
  }: Interval): void {
    const terms = [...this.#terms(load), refilled, -surge, ahead];
    const noise = Math.hypot(
      uncertainty,
      rounding / 2,
      C.MODEL_ERROR * this.cost(load),
      this.lossDeviation(elapsedMs),
    );
    const error = Math.abs(used - this.#fit.predict(terms));
    const plausible = C.OUTLIER_DEVIATIONS * Math.hypot(noise, this.#fit.deviation(terms));
    this.#fit.doubt(error > plausible ? 0.1 : Math.min(0.1, elapsedMs / C.CHARGE_MEMORY_MS));
    // An outlier is given little weight: if the change is real, the next intervals will show it too.
    this.#fit.observe(terms, used, error > plausible ? error : noise);
    // Only losses call for a margin. They are half of all errors, and so count double.
    const loss = used - this.cost(load) - this.othersShare * refilled - 2 * uncertainty - rounding;
    // One freak interval must not decide the margin.
    const mostLoss = (refilled || this.cost(load)) / 2 + 2 * this.lossDeviation(elapsedMs);
    const squaredError = 2 * Math.max(0, Math.min(mostLoss, loss)) ** 2;
    this.#squaredErrors = C.LOSS_MEMORY * this.#squaredErrors + squaredError;
    this.#observedMs = C.LOSS_MEMORY * this.#observedMs + elapsedMs;
    this.#observations = C.LOSS_MEMORY * this.#observations + 1;
  }

  /** A request costs one, unless the readings clearly say more. */
  #costOfRequest(): number {
    const weight = this.#fit.weights[0] as number;
    return weight < 1.2 ? 1 : weight;
  }

  #terms({ calls, promptTokens, capTokens }: Load): number[] {
    switch (this.#unit) {
      case 'requests':
        return [calls, 0, 0];
      case 'tokens':
        return [promptTokens, calls, capTokens];
      case 'inputTokens':
        return [promptTokens * this.#averages.inputRatio, 0, 0];
      case 'outputTokens':
        return [calls * this.#averages.outputPerCall, 0, 0];
    }
  }
}

/** The provider's count and ours at one reading. */
interface Point {
  readonly atMs: number;
  readonly size: number;
  readonly used: number;
  readonly sent: Load;
  readonly surge: number;
  readonly ahead: number;
  /** The deviation of the one against the other. */
  readonly uncertainty: number;
}

/** Picks, from one limit's readings, the measurements that its charge model can be learned from. */
export class ChargeSampler {
  readonly #unit: RateUnit;
  readonly #chargeModel: ChargeModel;
  readonly #sendLog: SendLog;
  #start: Point | undefined;

  constructor(unit: RateUnit, chargeModel: ChargeModel, sendLog: SendLog) {
    this.#unit = unit;
    this.#chargeModel = chargeModel;
    this.#sendLog = sendLog;
  }

  sample(observation: Observation, detector: RefillDetector, recent: RecentSends): void {
    const { reading, entry, isRefusal } = observation;
    if (reading.charged !== undefined) this.#chargeModel.learnFromCall(entry.load, reading.charged, 1);
    if (reading.remaining === undefined) return;
    const ratePerMs = detector.refill === Refill.continuous ? detector.size / detector.periodMs : 0;
    const surge =
      ratePerMs > 0
        ? this.#chargeModel.cost(recent.loadSince(entry.sentAtMs - C.SURGE_MS, entry.before.sent))
        : 0;
    const since = this.#chargeModel.cost(this.#sendLog.sentAfter(entry));
    const ahead = ratePerMs > 0 ? since - ratePerMs * (observation.heardAtMs - entry.sentAtMs) : 0;
    const point = { ...this.#pointOf(observation, detector.size, ratePerMs), surge, ahead };
    // All that is in use includes this call, so where that is little it shows what a call costs.
    const isOwnCharge =
      !isRefusal && detector.isSizeStated && point.used <= this.#chargeModel.cost(entry.load, 3);
    if (isOwnCharge && this.#unit === 'tokens') {
      // More than was expected may just as well be others' use.
      const doubt = Math.max(0, point.used - this.#chargeModel.cost(entry.load));
      this.#chargeModel.learnFromCall(entry.load, point.used, reading.rounding + 2 * doubt);
    }
    if (!this.#start || this.#measure(this.#start, point, ratePerMs, reading.rounding)) this.#start = point;
  }

  #pointOf(
    { reading, entry, heardAtMs, transitMs, isRefusal }: Observation,
    size: number,
    ratePerMs: number,
  ): Omit<Point, 'surge' | 'ahead'> {
    const sent = isRefusal ? entry.before.sent : plus(entry.before.sent, entry.load);
    const unwritten = this.#unit === 'outputTokens' ? entry.writing : 0;
    const burst = Math.max(0, this.#chargeModel.cost(entry.pending) - ratePerMs * C.SLOW_TRANSIT_MS);
    const unsure =
      this.#chargeModel.cost(this.#sendLog.sentAround(entry)) +
      this.#chargeModel.cost({ ...NO_LOAD, calls: unwritten });
    return {
      atMs: entry.sentAtMs,
      size,
      used: size - (reading.remaining as number),
      sent: { ...sent, calls: sent.calls - unwritten },
      uncertainty:
        C.MISPLACED_SHARE * (unsure + burst + ratePerMs * Math.min(transitMs, heardAtMs - entry.sentAtMs)),
    };
  }

  /** Returns whether the interval is done with. */
  #measure(start: Point, end: Point, ratePerMs: number, rounding: number): boolean {
    const elapsedMs = end.atMs - start.atMs;
    if (elapsedMs <= 0) return false;
    const refilled = ratePerMs * elapsedMs;
    // If the limit may have filled up in between, there is no telling how much ran over.
    if (end.size !== start.size || refilled > start.used) return true;
    const load = minus(end.sent, start.sent);
    const expected = this.#chargeModel.cost(load);
    const uncertainty = Math.hypot(start.uncertainty, end.uncertainty);
    if (Math.hypot(uncertainty, rounding) > C.MAX_UNCERTAIN_SHARE * expected && elapsedMs < C.LONG_ENOUGH_MS)
      return false;
    const used = end.used - start.used + refilled;
    const hasWindowMoved = ratePerMs === 0 && used < expected / 2;
    if (!hasWindowMoved)
      this.#chargeModel.learnFromInterval({
        load,
        elapsedMs,
        refilled,
        surge: end.surge - start.surge,
        ahead: end.ahead - start.ahead,
        used,
        uncertainty,
        rounding,
      });
    return true;
  }
}

/** What calls have turned out to use, as against what could be seen of them beforehand. */
export class UsageAverages {
  #calls = 0;
  #promptTokens = 0;
  #inputTokens = 0;
  #outputTokens = 0;
  /** Each call's duration, weighted by its output. */
  #outputTokenMs = 0;
  #started = 0;
  #ended = 0;
  /** Until there are figures, a guess from the cap stands in. It counts as one call, and fades. */
  #guessWeight = 1;
  #guessedOutput = C.GUESSED_OUTPUT_TOKENS;

  /** Input that counts against a limit, for each token estimated. Cache reads bring it down. */
  get inputRatio(): number {
    return this.#promptTokens > 0 ? this.#inputTokens / this.#promptTokens : 1;
  }

  get outputPerCall(): number {
    const output = this.#outputTokens * this.#shortfall + this.#guessWeight * this.#guessedOutput;
    return output / (this.#calls + this.#guessWeight);
  }

  /** The mean output of recent calls, with no guess mixed in; `undefined` before any has ended. */
  get typicalOutputTokens(): number | undefined {
    return this.#calls > 0 ? this.#outputTokens / this.#calls : undefined;
  }

  get writeMs(): number {
    const durationMs =
      this.#outputTokens > 0 ? this.#outputTokenMs / this.#outputTokens : C.GUESSED_DURATION_MS;
    return Math.max(1, C.UNWRITTEN_SHARE * durationMs * this.#shortfall);
  }

  /** Short calls finish first, so while many are still open the figures are too low, by about this ratio. */
  get #shortfall(): number {
    return this.#started / Math.max(1, this.#ended);
  }

  start(): void {
    this.#started++;
  }

  end(): void {
    this.#ended++;
  }

  expect({ capTokens }: Load): void {
    if (this.#calls === 0 && capTokens > 0)
      this.#guessedOutput = Math.min(capTokens, 4 * C.GUESSED_OUTPUT_TOKENS);
  }

  record(load: Load, usage: Usage, durationMs: number): void {
    const { inputTokens, outputTokens } = limitTokens(usage);
    this.#calls = C.USAGE_MEMORY * this.#calls + 1;
    // A miss in the cache is no sign that prompts are larger than they look.
    const promptTokens = Math.max(load.promptTokens, load.countsOnCache ? inputTokens : 0);
    this.#promptTokens = C.USAGE_MEMORY * this.#promptTokens + promptTokens;
    this.#inputTokens = C.USAGE_MEMORY * this.#inputTokens + inputTokens;
    this.#outputTokens = C.USAGE_MEMORY * this.#outputTokens + outputTokens;
    this.#outputTokenMs = C.USAGE_MEMORY * this.#outputTokenMs + outputTokens * durationMs;
    this.#guessWeight *= C.USAGE_MEMORY;
  }
}

/**
 * A running estimate of the weights in `observed = Σ weight × term`, with how sure it is of them:
 * recursive least squares, or a Kalman filter whose state barely moves.
 */
class Regression {
  readonly weights: number[];
  readonly #priorVariances: readonly number[];
  readonly #covariance: number[][];

  /** A weight with no deviation never moves. */
  constructor(weights: readonly number[], deviations: readonly number[]) {
    this.weights = [...weights];
    this.#priorVariances = deviations.map((deviation) => deviation ** 2);
    this.#covariance = this.#priorVariances.map((variance, row) =>
      deviations.map((_, column) => (row === column ? variance : 0)),
    );
  }

  predict(terms: readonly number[]): number {
    return dot(this.weights, terms);
  }

  /** The standard deviation of `predict`. */
  deviation(terms: readonly number[]): number {
    let variance = 0;
    for (let row = 0; row < terms.length; row++) {
      variance += (terms[row] as number) * dot(this.#covariance[row] as number[], terms);
    }
    return Math.sqrt(Math.max(0, variance));
  }

  /** Takes an observation whose own error has the deviation `noise`.  */
  observe(terms: readonly number[], observed: number, noise: number): void {
    const leverage = this.#covariance.map((row) => dot(row, terms));
    const variance = dot(leverage, terms) + noise ** 2;
    const error = observed - this.predict(terms);
    this.#covariance.forEach((cells, row) => {
      const gain = (leverage[row] as number) / variance;
      this.weights[row] = (this.weights[row] as number) + gain * error;
      this.#covariance[row] = cells.map((cell, column) => cell - gain * (leverage[column] as number));
    });
  }

  /** Moves this share of the way back to the first uncertainty, so that weights which change are followed. */
  doubt(share: number): void {
    this.#covariance.forEach((cells, row) => {
      const prior = this.#priorVariances[row] as number;
      this.#covariance[row] = cells.map(
        (cell, column) => (1 - share) * cell + (row === column ? share * prior : 0),
      );
    });
  }
}

function dot(a: readonly number[], b: readonly number[]): number {
  let sum = 0;
  for (let index = 0; index < b.length; index++) sum += (a[index] as number) * (b[index] as number);
  return sum;
}
