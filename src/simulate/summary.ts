import { largest, rankOf, rounded, sum, worstWindow } from './measures.js';
import type { Replay } from './replay.js';
import type { AlgorithmResult, Offered, TenantResult } from './results.js';
import type { Traffic } from './traffic.js';

/** One algorithm's two replays. */
export interface Replays {
  readonly limit: number;
  readonly refusing: Replay;
  readonly waiting: Replay;
}

export function summarizeOffered(traffic: Traffic, perMs: number): Offered {
  const { timesMs, amounts, usd } = traffic;
  const startMs = timesMs[0] as number;
  const durationMs = (timesMs.at(-1) as number) - startMs;
  const amount = sum(amounts);
  const tenants = byTenant(traffic, () => true);
  return {
    startMs,
    durationMs: Math.round(durationMs),
    amount,
    largestCall: largest(amounts),
    meanWindow: Number((amount / Math.max(1, durationMs / perMs)).toPrecision(7)),
    worstWindow: worstWindow(traffic, perMs),
    usd: usd && sum(usd),
    unpricedCalls: usd?.reduce((count, each) => count + Number(Number.isNaN(each)), 0),
    tenants:
      tenants &&
      Object.fromEntries(tenants.map(([name, { admitted, share }]) => [name, { calls: admitted, share }])),
    totals: traffic.totals,
  };
}

export function summarize(
  traffic: Traffic,
  { limit, refusing, waiting }: Replays,
  perMs: number,
): AlgorithmResult {
  const calls = traffic.timesMs.length;
  const isAdmitted = (index: number): boolean => refusing.waitsMs[index] === 0;
  const admitted = refusing.series;
  const waited = waiting.series;
  // NaN sorts last, so the calls that never went lie beyond every rank.
  const sortedWaitsMs = waiting.waitsMs.toSorted();
  const waitAt = (percent: number): number | null =>
    sortedWaitsMs[rankOf(percent, waited.timesMs.length) - 1] ?? null;
  const tenants = byTenant(traffic, isAdmitted, waiting.waitsMs);
  return {
    limit,
    neverFit: calls - waited.timesMs.length,
    admitted: admitted.timesMs.length,
    refused: calls - admitted.timesMs.length,
    admittedAmount: sum(admitted.amounts),
    worstWindow: worstWindow(admitted, perMs),
    usd: traffic.usd && sum(traffic.usd.map((usd, index) => (isAdmitted(index) ? usd : 0))),
    p50WaitMs: waitAt(50),
    p99WaitMs: waitAt(99),
    longestWaitMs: waitAt(100),
    worstWindowWaiting: worstWindow(waited, perMs),
    tenants: tenants && Object.fromEntries(tenants),
  };
}

/** In order of name. */
function byTenant(
  { tenants, amounts, usd }: Traffic,
  isAdmitted: (index: number) => boolean,
  waitsMs?: Float64Array,
): [name: string, TenantResult][] | undefined {
  if (!tenants) return undefined;
  const tallies = tenants.names.map((name) => ({
    name,
    admitted: 0,
    refused: 0,
    amount: 0,
    usd: 0,
    waitMs: -1,
  }));
  tenants.ofCall.forEach((id, index) => {
    const tally = tallies[id] as (typeof tallies)[number];
    const waitMs = waitsMs?.[index] ?? Number.NaN;
    if (waitMs > tally.waitMs) tally.waitMs = waitMs;
    if (isAdmitted(index)) {
      tally.admitted++;
      tally.amount += amounts[index] as number;
      tally.usd += usd?.[index] || 0;
    } else {
      tally.refused++;
    }
  });
  tallies.sort((a, b) => (a.name < b.name ? -1 : 1));
  const total = tallies.reduce((all, { amount }) => all + amount, 0) || 1;
  return tallies.map((tally) => [
    tally.name,
    {
      admitted: tally.admitted,
      refused: tally.refused,
      share: rounded(tally.amount / total),
      usd: usd && rounded(tally.usd),
      longestWaitMs: tally.waitMs < 0 ? null : tally.waitMs,
    },
  ]);
}
