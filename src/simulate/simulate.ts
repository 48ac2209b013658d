import { invalid } from '../errors.js';
import type { Limit } from '../limits/rule.js';
import { type Duration, parseDuration } from '../time/duration.js';
import { ALGORITHMS, type Algorithm, limitOf, TITLES } from './algorithms.js';
import { recommend } from './recommend.js';
import { replayRefusing, replayWaiting } from './replay.js';
import type { Findings, Results } from './results.js';
import { smallestLimit } from './search.js';
import { type Replays, summarize, summarizeOffered } from './summary.js';
import type { Traffic, Unit } from './traffic.js';

export interface Settings {
  /** Without one, each algorithm runs at the smallest that keeps its p99 wait under `maxWaitMs`. */
  limit?: number | undefined;
  per: Duration;
  unit: Unit;
  /** For the token bucket. */
  burst?: number | undefined;
  maxWaitMs: number;
}

export interface SimulationObserver {
  /** Called before each replay, with the share of the work that is done. */
  onProgress?(task: string, share: number): void;
  onReplayed?(algorithm: Algorithm, replays: Replays): void;
}

/** About how many replays a search takes, for the progress bar. */
const REPLAYS_PER_SEARCH = 24;

/** Replays the traffic, which must hold a call, through every algorithm. */
export function simulate(traffic: Traffic, settings: Settings, observer: SimulationObserver = {}): Results {
  const { per, unit, burst, maxWaitMs } = settings;
  const perMs = parseDuration(per, '--per');
  const offered = summarizeOffered(traffic, perMs);
  const searched = settings.limit === undefined;
  if (searched && burst !== undefined && burst < offered.largestCall) {
    throw invalid('To find a limit, --burst', `at least the largest call, ${offered.largestCall}`, burst);
  }

  const stepsPerDollar = offered.worstWindow < 1 ? 10_000 : 100;
  const stepsPerUnit = unit === 'usd' ? stepsPerDollar : 1;

  const results = ALGORITHMS.map((algorithm, place) => {
    let started = 0;
    const nextLimit = (size: number): Limit => {
      const ownShare = Math.min(1, started++ / (searched ? REPLAYS_PER_SEARCH : 2));
      observer.onProgress?.(TITLES[algorithm], (place + ownShare) / ALGORITHMS.length);
      return limitOf(algorithm, size, per, burst);
    };

    const limit =
      settings.limit ??
      smallestLimit(traffic, { limitOf: nextLimit, maxWaitMs, stepsPerUnit, guess: offered.worstWindow });
    const refusing = replayRefusing(traffic, nextLimit(limit));
    const replays = { limit, refusing, waiting: replayWaiting(traffic, nextLimit(limit)) };
    observer.onReplayed?.(algorithm, replays);
    return [algorithm, summarize(traffic, replays, perMs)];
  });

  const algorithms: Findings['algorithms'] = Object.fromEntries(results);
  const findings = {
    calls: traffic.timesMs.length,
    unit,
    perMs,
    burst,
    maxWaitMs,
    searched,
    offered,
    algorithms,
  };
  const recommendation = recommend(findings);
  return { ...findings, limit: algorithms[recommendation.algorithm].limit, recommendation };
}
