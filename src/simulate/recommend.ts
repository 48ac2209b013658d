import { formatDuration } from '../time/duration.js';
import { counted } from '../wording.js';
import type { AlgorithmResult, Findings, Recommendation } from './results.js';
import { isShortWait } from './search.js';
import { amount, duration, percent, rate, times } from './wording.js';

/** To save less than this share, it is not worth giving up a sliding window's promise that no span passes the limit. */
const NEGLIGIBLE = 0.05;
/** A sliding window keeps a log of its calls. From this many calls a span, the memory of that log matters. */
const LONG_LOG_CALLS = 5000;

/** The algorithm that suits the traffic, and the figures that say so. */
export function recommend(findings: Findings): Recommendation {
  const { algorithm, reason } = findings.searched ? forSmallestLimit(findings) : forGivenLimit(findings);
  return { algorithm, reason: [reason, ...warnings(findings.algorithms[algorithm], findings)].join(' ') };
}

/** The worst span of either replay, as a ratio to the limit. */
function peak({ worstWindow, worstWindowWaiting, limit }: AlgorithmResult): number {
  return Math.max(worstWindow, worstWindowWaiting) / limit;
}

/** The worst span of each replay, named, since a refusal and a wait belong to different ones. */
function worstSpans({ worstWindow, worstWindowWaiting, limit }: AlgorithmResult): string {
  const [refusing, waiting] = [times(worstWindow / limit), times(worstWindowWaiting / limit)];
  return refusing === waiting
    ? `${refusing} its limit`
    : `${refusing} its limit if excess calls are refused, and ${waiting} if they wait`;
}

function meetsMaxWait({ p99WaitMs }: AlgorithmResult, { maxWaitMs }: Findings): boolean {
  return isShortWait(p99WaitMs ?? 0, maxWaitMs);
}

function forSmallestLimit(findings: Findings): Recommendation {
  const { tokenBucket: bucket, slidingWindow: sliding } = findings.algorithms;
  const goal = `keeps the p99 wait under ${formatDuration(findings.maxWaitMs)}`;
  if (bucket.limit > sliding.limit * (1 - NEGLIGIBLE)) {
    return {
      algorithm: 'slidingWindow',
      reason: `That is the smallest limit at which it ${goal}, and no span ever passes it. A token bucket needs ${rate(bucket.limit, findings)}, so it would save little or nothing.`,
    };
  }
  return {
    algorithm: 'tokenBucket',
    reason: `It ${goal} at a limit ${percent(1 - bucket.limit / sliding.limit)} lower than a sliding window needs, because it saves quiet time for bursts. Its worst span is ${worstSpans(bucket)}. If no span may pass the limit, use a sliding window at ${rate(sliding.limit, findings)}.`,
  };
}

function forGivenLimit(findings: Findings): Recommendation {
  const { calls, algorithms, offered, unit } = findings;
  const { tokenBucket: bucket, slidingWindow: sliding, weightedWindow: weighted } = algorithms;
  if (Math.min(sliding.neverFit, bucket.neverFit) > calls * 0.01) {
    return {
      algorithm: 'leakyBucket',
      reason: `It alone takes a call of any size. A window can never admit ${counted(sliding.neverFit, 'call')}, unless the limit is raised to ${amount(offered.largestCall, unit)}.`,
    };
  }
  if (peak(bucket) <= 1 && bucket.admitted >= sliding.admitted) {
    return {
      algorithm: 'tokenBucket',
      reason: `It refuses ${counted(bucket.refused, 'call')} and no span passes the limit, so on this traffic a sliding window's log would buy nothing.`,
    };
  }
  if (bucket.neverFit < sliding.neverFit) {
    return {
      algorithm: 'tokenBucket',
      reason: `Its burst makes room for ${counted(sliding.neverFit - bucket.neverFit, 'call')} too large for any window. Its worst span is ${worstSpans(bucket)}.`,
    };
  }
  if (
    meetsMaxWait(bucket, findings) &&
    !meetsMaxWait(sliding, findings) &&
    bucket.neverFit === sliding.neverFit
  ) {
    return {
      algorithm: 'tokenBucket',
      reason: `It absorbs the bursts: its p99 wait is ${duration(bucket.p99WaitMs)}, against ${duration(sliding.p99WaitMs)} for a sliding window. Its worst span is ${worstSpans(bucket)}. If no span may pass the limit, use the sliding window.`,
    };
  }
  const callsPerSpan = (sliding.worstWindow * sliding.admitted) / sliding.admittedAmount;
  if (callsPerSpan >= LONG_LOG_CALLS && peak(weighted) <= 1 + NEGLIGIBLE) {
    return {
      algorithm: 'weightedWindow',
      reason: `It keeps two counters, where a sliding window would log about ${counted(Math.round(callsPerSpan), 'call')} a span. Its worst span is ${worstSpans(weighted)}. If no span may pass the limit, use the sliding window.`,
    };
  }
  return {
    algorithm: 'slidingWindow',
    reason: `No span passes the limit, and it refuses ${percent(sliding.refused / calls)} of calls. A token bucket refuses ${percent(bucket.refused / calls)}, and its worst span is ${worstSpans(bucket)}.`,
  };
}

function* warnings(chosen: AlgorithmResult, findings: Findings): Iterable<string> {
  const { offered, unit } = findings;
  if (offered.totals) {
    yield `The file has only totals for each ${formatDuration(offered.totals.rowMs)}, and they were spread evenly. That hides shorter bursts and the largest calls, so real traffic may need a far higher limit and wait far longer. A log of single calls would show them.`;
  }
  if (chosen.neverFit > 0) {
    yield `Too large ever to fit: ${counted(chosen.neverFit, 'call')}, of up to ${amount(offered.largestCall, unit)}.`;
  }
  if (!meetsMaxWait(chosen, findings)) {
    yield `If calls wait, this limit is too low: the p99 wait is ${duration(chosen.p99WaitMs)}. Give --max-wait and no --limit to find one that is enough.`;
  } else if (chosen.limit < offered.meanWindow) {
    yield `The limit is below the traffic's mean, so it would not do if this traffic went on for longer.`;
  }
}
