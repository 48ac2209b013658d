import { fixedWindow } from '../limits/fixed-window.js';
import { leakyBucket } from '../limits/leaky-bucket.js';
import type { Limit } from '../limits/rule.js';
import { slidingWindow } from '../limits/sliding-window.js';
import { tokenBucket } from '../limits/token-bucket.js';
import { weightedWindow } from '../limits/weighted-window.js';
import type { Duration } from '../time/duration.js';

export const TITLES = {
  tokenBucket: 'Token bucket',
  slidingWindow: 'Sliding window',
  weightedWindow: 'Weighted window',
  fixedWindow: 'Fixed window',
  leakyBucket: 'Leaky bucket',
} as const;

export type Algorithm = keyof typeof TITLES;

export const ALGORITHMS = Object.keys(TITLES) as Algorithm[];

const OTHERS = { slidingWindow, weightedWindow, fixedWindow, leakyBucket };

/** The limit counts the default unit whatever the traffic's is, so that a call's cost is a bare number. */
export function limitOf(algorithm: Algorithm, limit: number, per: Duration, burst?: number): Limit {
  return algorithm === 'tokenBucket' ? tokenBucket({ limit, per, burst }) : OTHERS[algorithm]({ limit, per });
}
