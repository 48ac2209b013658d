// What a simulation finds, as `--json` prints it. Amounts are in the limit's unit.
// A *span* is any stretch of time as long as the limit's period, wherever it starts. Field names call it a window.
import type { Algorithm } from './algorithms.js';
import type { SpreadTotals, Unit } from './traffic.js';

export interface Findings {
  calls: number;
  unit: Unit;
  perMs: number;
  burst: number | undefined;
  maxWaitMs: number;
  /** Whether each algorithm ran at the smallest limit that it needs, and not at a given one. */
  searched: boolean;
  offered: Offered;
  algorithms: Record<Algorithm, AlgorithmResult>;
}

export interface Results extends Findings {
  /** The given limit, or the one that the recommended algorithm needs. */
  limit: number;
  recommendation: Recommendation;
}

export interface Recommendation {
  algorithm: Algorithm;
  reason: string;
}

export interface Offered {
  startMs: number;
  durationMs: number;
  amount: number;
  largestCall: number;
  /** The mean and the most in a span of `per`. */
  meanWindow: number;
  worstWindow: number;
  /** The cost of every call but the `unpricedCalls`. */
  usd: number | undefined;
  unpricedCalls: number | undefined;
  tenants: Record<string, { calls: number; share: number }> | undefined;
  /** Set if the file held totals, and not single calls. */
  totals: SpreadTotals | undefined;
}

export interface AlgorithmResult {
  limit: number;
  /** Calls larger than the limit ever allows. They count as refused, and have no wait. */
  neverFit: number;

  // When excess calls are refused:
  admitted: number;
  refused: number;
  admittedAmount: number;
  /** The most admitted in any span of `per`. */
  worstWindow: number;
  usd: number | undefined;

  // When they wait (`null` if no call fits):
  p50WaitMs: number | null;
  p99WaitMs: number | null;
  longestWaitMs: number | null;
  worstWindowWaiting: number;

  tenants: Record<string, TenantResult> | undefined;
}

export interface TenantResult {
  admitted: number;
  refused: number;
  /** Its part of the admitted amount, from 0 to 1. */
  share: number;
  usd: number | undefined;
  longestWaitMs: number | null;
}
