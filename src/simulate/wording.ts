// Amounts, shares and waits, as a simulation's report gives them.

import { DAY_MS, formatDuration, HOUR_MS } from '../time/duration.js';
import { count, counted } from '../wording.js';
import type { Findings } from './results.js';
import type { SpreadTotals, Unit } from './traffic.js';

const UNIT_WORDS = {
  requests: 'request',
  tokens: 'token',
  inputTokens: 'input token',
  outputTokens: 'output token',
};
const PERIOD_WORDS: Record<number, string> = {
  1000: 'a second',
  60000: 'a minute',
  3600000: 'an hour',
  [DAY_MS]: 'a day',
  [7 * DAY_MS]: 'a week',
};

export function dollars(usd: number): string {
  const isSmall = usd < 1 && Number(usd.toFixed(2)) !== usd;
  const digits = isSmall
    ? { maximumSignificantDigits: 4 }
    : { minimumFractionDigits: 2, maximumFractionDigits: 2 };
  return `$${usd.toLocaleString('en-US', digits)}`;
}

/** An amount where the unit is plain from the context. */
export function bareAmount(value: number, unit: Unit): string {
  return unit === 'usd' ? dollars(value) : count(value);
}

export function amount(value: number, unit: Unit): string {
  return unit === 'usd' ? dollars(value) : counted(value, UNIT_WORDS[unit]);
}

export function rate(value: number, { unit, perMs }: Pick<Findings, 'unit' | 'perMs'>): string {
  return `${amount(value, unit)} ${PERIOD_WORDS[perMs] ?? `every ${formatDuration(perMs)}`}`;
}

export function describeTotals({ rows, rowMs, isCounted }: SpreadTotals, calls: number): string {
  const result = isCounted
    ? counted(calls, 'call')
    : `${counted(calls, 'equal piece')}, since their calls are not counted or are too many`;
  return `Rows that total ${formatDuration(rowMs)}, spread evenly over it: ${count(rows)} (as ${result})`;
}

/** Never rounds a few to none, or most to all. */
export function percent(share: number): string {
  if (share > 0 && share < 0.001) return '<0.1%';
  return share < 1 && share > 0.999 ? '>99.9%' : `${(100 * share).toFixed(1)}%`;
}

export function times(ratio: number): string {
  return `${ratio.toFixed(2)}×`;
}

/** `250ms`, `4.99s` or `6m 18s`. It rounds down, so that a wait under a bound reads as under it. */
export function duration(ms: number | null): string {
  if (ms === null) return '–';
  if (ms < 1000) return ms === 0 ? '0' : `${ms}ms`;
  if (ms < 60_000) return `${ms < 10_000 ? Math.floor(ms / 10) / 100 : Math.floor(ms / 100) / 10}s`;
  const [largeMs, smallMs] =
    ms < HOUR_MS ? [60_000, 1000] : ms < DAY_MS ? [HOUR_MS, 60_000] : [DAY_MS, HOUR_MS];
  const rest = Math.floor((ms % largeMs) / smallMs) * smallMs;
  return formatDuration(ms - (ms % largeMs)) + (rest > 0 ? ` ${formatDuration(rest)}` : '');
}
