// What a report says, whether in a terminal or on a page.

import { formatDuration } from '../../time/duration.js';
import { count, counted, printable } from '../../wording.js';
import { ALGORITHMS, TITLES } from '../algorithms.js';
import type { AlgorithmResult, Results, TenantResult } from '../results.js';
import { amount, bareAmount, dollars, duration, percent, rate, times } from '../wording.js';

export interface ReportTable {
  title: string;
  /** The first row is the headings, and the first column names each row. */
  rows: string[][];
}

export interface ReportContent {
  source: string;
  facts: [label: string, text: string][];
  tables: ReportTable[];
  verdict: string;
  reason: string;
}

export interface TrafficSource {
  /** The file or the scenario. */
  name: string;
  columns?: string | undefined;
}

const MAX_TENANTS = 8;
const LONGEST_NAME = 24;

type Column = [heading: string, cell: (result: AlgorithmResult) => string];

export function reportContent(results: Results, origin: TrafficSource): ReportContent {
  const { recommendation, limit } = results;
  // A search puts the waits first, since they show the limits that it found.
  const tables = [refusingTable(results), waitingTable(results)];
  return {
    source: printable(origin.name, 200),
    facts: facts(results, origin),
    tables: [...(results.searched ? tables.reverse() : tables), ...tenantTables(results)],
    verdict: `${TITLES[recommendation.algorithm]} at ${rate(limit, results)}`,
    reason: recommendation.reason,
  };
}

function facts(results: Results, { columns }: TrafficSource): ReportContent['facts'] {
  const { calls, offered, unit, burst, searched } = results;
  const total = unit === 'usd' || offered.amount === calls ? '' : `, ${amount(offered.amount, unit)}`;
  const cost =
    offered.usd === undefined ? '' : `, ${offered.unpricedCalls ? 'at least ' : ''}${dollars(offered.usd)}`;
  const limit = searched
    ? `for each, the smallest with a p99 wait under ${formatDuration(results.maxWaitMs)}`
    : rate(results.limit, results);
  const per = formatDuration(results.perMs);
  const lines: ReportContent['facts'] = [
    [
      'Traffic',
      `${counted(calls, offered.totals?.isCounted === false ? 'piece' : 'call')} in ${duration(offered.durationMs)}${total}${cost}`,
    ],
    [
      'Offered',
      `${rate(offered.meanWindow, results)} on average, ${bareAmount(offered.worstWindow, unit)} at the peak`,
    ],
    [
      'Limit',
      limit + (burst === undefined ? '' : `; the token bucket's burst is ${bareAmount(burst, unit)}`),
    ],
    [
      'Span',
      `any stretch of ${per}, wherever it starts. The worst span is the one that lets the most through: "Most in any ${per}" below`,
    ],
  ];
  return columns ? [...lines, ['Columns', columns]] : lines;
}

function algorithmTable(title: string, { algorithms }: Results, columns: (Column | false)[]): ReportTable {
  const shown = columns.filter((column) => column !== false);
  const rows = ALGORITHMS.map((name) => [TITLES[name], ...shown.map(([, cell]) => cell(algorithms[name]))]);
  return { title, rows: [['', ...shown.map(([heading]) => heading)], ...rows] };
}

function worstSpan({ unit, perMs }: Results, field: 'worstWindow' | 'worstWindowWaiting'): Column {
  return [
    `Most in any ${formatDuration(perMs)}`,
    (result) => `${bareAmount(result[field], unit)} (${times(result[field] / result.limit)})`,
  ];
}

function refusingTable(results: Results): ReportTable {
  return algorithmTable('If excess calls are refused', results, [
    ['Admitted', ({ admitted }) => count(admitted)],
    ['Refused', ({ refused }) => `${count(refused)} (${percent(refused / results.calls)})`],
    worstSpan(results, 'worstWindow'),
    results.offered.usd !== undefined && ['Cost', ({ usd = 0 }) => dollars(usd)],
  ]);
}

function waitingTable(results: Results): ReportTable {
  return algorithmTable('If they wait', results, [
    results.searched && ['Limit', ({ limit }) => bareAmount(limit, results.unit)],
    ['p50', ({ p50WaitMs }) => duration(p50WaitMs)],
    ['p99', ({ p99WaitMs }) => duration(p99WaitMs)],
    ['Longest', ({ longestWaitMs }) => duration(longestWaitMs)],
    worstSpan(results, 'worstWindowWaiting'),
    ALGORITHMS.some((name) => results.algorithms[name].neverFit > 0) && [
      'Never fit',
      ({ neverFit }) => count(neverFit),
    ],
  ]);
}

function tenantTables({ offered, algorithms }: Results): ReportTable[] {
  const tenants = Object.entries(offered.tenants ?? {}).sort(([, a], [, b]) => b.share - a.share);
  if (tenants.length < 2) return [];
  const shown = tenants.slice(0, MAX_TENANTS);
  const which =
    tenants.length > shown.length ? ` (the largest ${shown.length} of ${count(tenants.length)})` : '';
  const headings = ALGORITHMS.map((algorithm) => TITLES[algorithm].replace(/ .*/, ''));
  const of = (name: string): TenantResult[] =>
    ALGORITHMS.flatMap((each) => algorithms[each].tenants?.[name] ?? []);
  const shares = shown.map(([name, offer]) => [
    printable(name, LONGEST_NAME),
    ...[offer, ...of(name)].map(({ share }) => percent(share)),
  ]);
  const waits = shown.map(([name]) => [
    printable(name, LONGEST_NAME),
    ...of(name).map(({ longestWaitMs }) => duration(longestWaitMs)),
  ]);
  return [
    {
      title: `Each tenant's share, if calls are refused${which}`,
      rows: [['', 'Offered', ...headings], ...shares],
    },
    { title: "Each tenant's longest wait, if they wait", rows: [['', ...headings], ...waits] },
  ];
}
