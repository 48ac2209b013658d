// Tells whether a file's rows are single calls or totals, and how much time a row of totals covers.
import { DAY_MS, HOUR_MS, MINUTE_MS } from '../../time/duration.js';
import { plainName } from './columns.js';
import { hasClock } from './dates.js';
import type { Cell } from './table.js';

export interface RowPeriod {
  /** The end of the time that a row covers, given its start. Without it, each row gives its own end. */
  endMs: ((startMs: number) => number) | undefined;
  /** Whether the rows are surely totals. Otherwise they may be single calls with coarse times. */
  isCertain: boolean;
}

export interface SampleTime {
  cell: Cell;
  startMs: number;
  endMs: number | undefined;
}

const PERIOD_NAME = /bucket|period|window|interval|aggregat|usagedate|^(month|week|day|hour|minute)/;
const MIDNIGHT = /[T ]0?0:00(?!:(?!00))/;
/** From this many different times, the gaps between them show a row's length better than how round they are. */
const ENOUGH_TIMES = 4;
/** How many different times must be on the hour, or on every fifth minute, before that is no chance. */
const [ROUND_HOURS, ROUND_FIVE_MINUTES] = [3, 10];

/** `undefined` if each row is a call. `hasCounts` says whether some row stands for several requests. */
export function rowPeriodOf(
  timeName: string,
  sample: readonly SampleTime[],
  hasCounts: boolean,
): RowPeriod | undefined {
  if (sample.length === 0) return undefined;
  // A single call may have an end too, but not on the minute.
  const bounded = sample.filter(
    ({ startMs, endMs = startMs }) =>
      endMs > startMs &&
      (hasCounts || (startMs % MINUTE_MS === 0 && exclusiveEndMs(endMs) % MINUTE_MS === 0)),
  );
  if (bounded.length > 0.9 * sample.length) return { endMs: undefined, isCertain: true };

  const startsMs = [...new Set(sample.map(({ startMs }) => startMs))].sort((a, b) => a - b);
  const isDates = sample.every(({ cell }) => !hasClock(String(cell)) && /[-/ ]|\..*\./.test(String(cell)));
  const isDaily = isDates || sample.every(({ cell }) => MIDNIGHT.test(String(cell)));
  const lengthMs = lengthOf(startsMs, isDaily);
  const isCertain =
    (hasCounts && lengthMs >= (startsMs.length > 1 ? 1000 : DAY_MS)) ||
    (PERIOD_NAME.test(plainName(timeName)) && lengthMs >= MINUTE_MS);
  const isLikely =
    isDates ||
    (lengthMs >= HOUR_MS && startsMs.length >= ROUND_HOURS) ||
    (lengthMs >= 5 * MINUTE_MS && startsMs.length >= ROUND_FIVE_MINUTES);
  if (!isCertain && !isLikely) return undefined;
  const isMonthly =
    lengthMs >= DAY_MS && startsMs.length > 1 && startsMs.every((ms) => new Date(ms).getUTCDate() === 1);
  return { endMs: isMonthly ? nextMonthMs : (startMs) => startMs + lengthMs, isCertain };
}

/** Some files end an hour at 12:59:59, and mean 13:00. */
export function exclusiveEndMs(endMs: number): number {
  return endMs % MINUTE_MS >= 59_000 ? Math.ceil(endMs / MINUTE_MS) * MINUTE_MS : endMs;
}

/** The longest step that all the times are on, or 0 if they are not even on whole seconds. */
function lengthOf(startsMs: readonly number[], isDaily: boolean): number {
  const roundMs = [DAY_MS, HOUR_MS, MINUTE_MS, 1000].find((ms) => startsMs.every((each) => each % ms === 0));
  if (roundMs === undefined) return 0;
  if (startsMs.length < ENOUGH_TIMES) return isDaily ? DAY_MS : roundMs;
  const gapsMs = startsMs.slice(1).map((ms, index) => ms - (startsMs[index] as number));
  // Summer time makes one local day an hour short.
  return Math.max(gapsMs.reduce(greatestCommonDivisor), isDaily ? DAY_MS : 0);
}

function greatestCommonDivisor(a: number, b: number): number {
  return b === 0 ? a : greatestCommonDivisor(b, a % b);
}

function nextMonthMs(startMs: number): number {
  const date = new Date(startMs);
  return date.setUTCMonth(date.getUTCMonth() + 1);
}
