import { DAY_MS, HOUR_MS, MINUTE_MS } from '../../time/duration.js';
import type { HeaderRecord } from './types.js';

/** No limit's period, and so no wait, is longer than a month. */
const LONGEST_MS = 32 * DAY_MS;
const YEAR_2200_MS = Date.UTC(2200, 0);
const UNIT_MS: Readonly<Record<string, number>> = {
  ns: 1e-6,
  us: 1e-3,
  µs: 1e-3,
  ms: 1,
  s: 1000,
  m: MINUTE_MS,
  h: HOUR_MS,
  d: DAY_MS,
};
const DURATION = /^(?:\d{1,12}(?:\.\d{1,12})?(?:[nuµm]s|[smhd])){1,4}$/;
const DURATION_PART = /([\d.]+)([^\d.]+)/g;
const DATE = /^(?:\d{4}-\d\d-\d\dT\d\d:\d\d|[a-z]{3,9},? [\w -]{6,12} \d\d:\d\d:\d\d)/i;
const ZONE = /(?:z|gmt|utc|[+-]\d\d:?\d\d)$/i;

/** A header's value, with repeats joined as fetch joins them. */
export function header(headers: HeaderRecord, name: string): string | undefined {
  const value = headers[name];
  return typeof value === 'string' ? value.trim() : value?.join(', ');
}

/** A plain decimal number, 0 or more. */
export function decimal(text: string | undefined): number | undefined {
  return text !== undefined && /^\d{1,16}(?:\.\d{1,20})?$/.test(text) ? Number(text) : undefined;
}

/** A duration as Go prints it, such as `12ms` or `20m52.666s`. */
export function goDurationMs(text: string): number | undefined {
  if (!DURATION.test(text)) return undefined;
  let totalMs = 0;
  for (let part = DURATION_PART.exec(text); part; part = DURATION_PART.exec(text))
    totalMs += Number(part[1]) * (UNIT_MS[part[2] as string] ?? 0);
  return plausibleMs(totalMs);
}

/** An HTTP date, an RFC 3339 date, or a count of seconds or milliseconds since 1970. */
export function momentMs(text: string): number | undefined {
  const number = decimal(text) ?? 0;
  let atMs = Number.NaN;
  if (number >= 1e9) atMs = number < 1e11 ? number * 1000 : number;
  else if (DATE.test(text)) atMs = Date.parse(ZONE.test(text) ? text : `${text}Z`);
  return atMs >= 0 && atMs < YEAR_2200_MS ? atMs : undefined;
}

/** The time by the provider's clock, which its dates must be measured against. */
export function providerNowMs(headers: HeaderRecord, nowMs: number): number {
  return momentMs(header(headers, 'date') ?? '') ?? nowMs;
}

/** Whole milliseconds, rounded up and never negative; `undefined` if absurdly long. */
export function plausibleMs(durationMs: number): number | undefined {
  // The small step down keeps 8.64 × 1000 = 8640.000000000002 from becoming 8641.
  return durationMs <= LONGEST_MS ? Math.max(0, Math.ceil(durationMs - 1e-6)) : undefined;
}
