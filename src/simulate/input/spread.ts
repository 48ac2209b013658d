// Turns rows of totals into calls. The rows of one period share it: their calls are interleaved, at even intervals.
// So an hour of 60 calls and 60,000 tokens becomes a call of 1,000 tokens each minute.
import { badInput } from '../../errors.js';
import { type LoggedCall, MAX_CALLS, type SpreadTotals, type TrafficBuilder, type Unit } from '../traffic.js';

/** All that was used from `timeMs` up to `endMs`. */
export interface TotalRow extends LoggedCall {
  readonly endMs: number;
  /** `undefined` if the file does not count them. */
  readonly calls: number | undefined;
}

/** The rows with one start and end, largest first. */
type Period = [TotalRow, ...TotalRow[]];

/** Past this many calls, or with no count of them, a period is cut into equal pieces instead. */
const MAX_COUNTED_CALLS = 1_000_000;
/** Every span of the limit's period gets the same whole number of pieces, so that the cutting itself makes no peak. */
const MAX_PIECES_PER_SPAN = 20;
/** A long file gets fewer pieces a span, down to one, to stay near this many in all. */
const TARGET_PIECES = 300_000;
const SMALLEST_PIECE_USD = 1e-4;

export function spread(rows: TotalRow[], builder: TrafficBuilder, unit: Unit, perMs: number): SpreadTotals {
  const periods = periodsOf(rows);
  const isCounted = sumOf(rows, ({ calls }) => calls ?? Infinity) <= MAX_COUNTED_CALLS;
  const spansIn = ([{ timeMs, endMs }]: Period): number => (endMs - timeMs) / perMs;
  const piecesPerSpan = Math.floor(TARGET_PIECES / sumOf(periods, spansIn));
  const countsOf = (period: Period): number[] => {
    const pieces = Math.ceil(spansIn(period) * Math.max(1, Math.min(MAX_PIECES_PER_SPAN, piecesPerSpan)));
    return isCounted || sumOf(period, ({ calls }) => calls ?? Infinity) <= pieces
      ? period.map(({ calls }) => Number(calls))
      : equalPieces(period, pieces, unit === 'usd' ? SMALLEST_PIECE_USD : 1);
  };

  const counts = periods.map(countsOf);
  if (sumOf(counts.flat(), Number) > MAX_CALLS) {
    throw badInput('The totals cover too many spans of --per. Replay a part of them, or give a longer --per');
  }
  for (const [index, period] of periods.entries()) addCalls(period, counts[index] as number[], builder, unit);
  const rowMs = periods.reduce((most, [{ timeMs, endMs }]) => Math.max(most, endMs - timeMs), 0);
  return { rows: rows.length, rowMs, isCounted };
}

/** The result does not depend on the order of the rows. */
function periodsOf(rows: TotalRow[]): Period[] {
  const byTenant = ({ tenant: a = '' }: TotalRow, { tenant: b = '' }: TotalRow): number =>
    a < b ? -1 : +(a > b);
  rows.sort((a, b) => a.timeMs - b.timeMs || a.endMs - b.endMs || b.amount - a.amount || byTenant(a, b));
  const periods: Period[] = [];
  for (const row of rows) {
    const last = periods.at(-1);
    if (last?.[0].timeMs === row.timeMs && last[0].endMs === row.endMs) last.push(row);
    else periods.push([row]);
  }
  return periods;
}

/** How many of a period's pieces each row gets: at least one, and the largest row makes up the number. */
function equalPieces(period: Period, pieces: number, smallestPiece: number): number[] {
  const amount = sumOf(period, (row) => row.amount);
  const wanted = Math.min(pieces, Math.floor(amount / smallestPiece));
  const [largest = 1, ...others] = period.map((row) => Math.round((wanted * row.amount) / amount) || 1);
  return [Math.max(Math.ceil(largest / 2), wanted - sumOf(others, Number)), ...others];
}

/** Adds a period's calls to the traffic. `counts` says into how many calls each of its rows is divided. */
function addCalls(period: Period, counts: readonly number[], builder: TrafficBuilder, unit: Unit): void {
  const calls = period.flatMap((row, index) => {
    const count = counts[index] as number;
    // Tokens and requests stay whole, and add up to the row's own.
    const upTo = (call: number): number =>
      call === count ? row.amount : Math.floor((row.amount * call) / count);
    return Array.from({ length: count }, (_, call) => ({
      position: (call + 0.5) / count,
      amount: unit === 'usd' ? row.amount / count : upTo(call + 1) - upTo(call),
      tenant: row.tenant,
      usd: row.usd && row.usd / count,
    }));
  });
  const [{ timeMs, endMs }] = period;
  calls.sort((a, b) => a.position - b.position);
  for (const [index, { amount, tenant, usd }] of calls.entries()) {
    builder.add({
      timeMs: timeMs + Math.floor((index * (endMs - timeMs)) / calls.length),
      amount,
      tenant,
      usd,
    });
  }
}

function sumOf<Item>(items: readonly Item[], sizeOf: (item: Item) => number): number {
  return items.reduce((total, item) => total + sizeOf(item), 0);
}
