import { memoized } from '../../memo.js';
import { DAY_MS, MINUTE_MS } from '../../time/duration.js';
import { decimal, goDurationMs, header, momentMs, plausibleMs, providerNowMs } from './header-values.js';
import { readIetfLimits } from './ietf-readings.js';
import { periodMsIn, readingOf, unitIn } from './reading.js';
import type { HeaderRecord, Reading } from './types.js';

/** The headers about one limit, as they were written. */
interface Fields {
  anthropic: boolean;
  limit?: string;
  remaining?: string;
  reset?: string;
  renewalperiod?: string;
}

type Field = Exclude<keyof Fields, 'anthropic'>;

const FIELD_FIRST =
  /^(?:x-)?rate-?limit-(?<field>limit|remaining|reset|renewalperiod)(?:-(?<name>[\w-]{1,60}))?$/;
/** Not `anthropic-priority-*`: calls beyond that capacity are served on the standard tier, not refused. */
const ANTHROPIC = /^anthropic-(?:ratelimit-|(?=fast-))(?<name>[\w-]{1,60})-(?<field>limit|remaining|reset)$/;
const POLICY = /\b(\d{1,16});\s?w=(\d{1,9})/g;
const ANTHROPIC_TOKEN_ROUNDING = 1000;
/** Two durations agree if they are within this ratio of each other. */
const TOLERANCE_RATIO = 1.05;

/** Every limit that a response's headers describe. Malformed and absurd ones are left out. */
export function readLimits(headers: HeaderRecord, nowMs: number): Reading[] {
  const readings = readIetfLimits(headers);
  const ietfHasLimit =
    header(headers, 'ratelimit-policy')?.includes('tokenweir-') ||
    readings.some((reading) => reading.limit !== undefined);
  const byName = groupFields(headers);
  for (const [name, fields] of byName) {
    // A server that sends both kinds describes the same limit twice.
    if (name === '' && ietfHasLimit) continue;
    if (name === 'tokens' && fields.anthropic && repeatsOtherLimits(fields, byName)) continue;
    const reading = readFields(name, name === '' ? withPolicy(fields, headers) : fields, headers, nowMs);
    if (reading !== undefined) readings.push(reading);
  }
  return readings;
}

/** Anthropic's fast mode has token limits of its own, and an answer may show both kinds. A call meets only one. */
export function limitsOfTier(readings: Reading[], tier: string | undefined): Reading[] {
  const isFast = ({ dimension }: Reading): boolean => dimension.startsWith('fast-');
  if (!readings.some(isFast)) return readings;
  return readings.filter((each) =>
    tier === 'fast' ? isFast(each) || each.unit === 'requests' : !isFast(each),
  );
}

const meaningOf = memoized((key): { anthropic: boolean; name: string; field: Field } | undefined => {
  const anthropic = key.startsWith('anthropic-');
  const groups = (anthropic ? ANTHROPIC : FIELD_FIRST).exec(key)?.groups;
  return groups && { anthropic, name: groups.name ?? '', field: groups.field as Field };
});

const unitAndPeriodIn = memoized(
  (name) => ({ unit: name === '' ? 'requests' : unitIn(name), periodMs: periodMsIn(name) }) as const,
);

function groupFields(headers: HeaderRecord): Map<string, Fields> {
  const byName = new Map<string, Fields>();
  for (const key in headers) {
    const meaning = meaningOf(key);
    if (meaning === undefined) continue;
    const { anthropic, name, field } = meaning;
    const fields = byName.get(name) ?? { anthropic };
    fields[field] = header(headers, key);
    byName.set(name, fields);
  }
  return byName;
}

/** The IETF's early drafts list policies such as `100;w=60`, after the limit itself or in a field of their own. */
function withPolicy(fields: Fields, headers: HeaderRecord): Fields {
  const [limit] = fields.limit?.split(/[,;]/) ?? [];
  if (limit === undefined) return fields;
  const policies = `${fields.limit},${header(headers, 'ratelimit-policy')}`.matchAll(POLICY);
  const seconds = [...policies].find(([, quota]) => quota === limit)?.[2];
  return seconds === undefined ? fields : { ...fields, limit, renewalperiod: seconds };
}

/** Anthropic's `tokens` is the sum of its input and output limits, unless a workspace's own limit binds. */
function repeatsOtherLimits({ limit }: Fields, byName: ReadonlyMap<string, Fields>): boolean {
  return (
    Number(limit) === Number(byName.get('input-tokens')?.limit) + Number(byName.get('output-tokens')?.limit)
  );
}

function readFields(name: string, fields: Fields, headers: HeaderRecord, nowMs: number): Reading | undefined {
  const { unit, periodMs } = unitAndPeriodIn(name);
  if (unit === undefined) return undefined;
  const reading = readingOf({
    dimension: name || 'requests',
    unit,
    // If either number is bad, such as Azure's -1, the whole reading is dropped.
    limit: fields.limit === undefined ? undefined : (decimal(fields.limit) ?? Number.NaN),
    remaining: fields.remaining === undefined ? undefined : (decimal(fields.remaining) ?? Number.NaN),
    rounding: fields.anthropic && unit !== 'requests' ? ANTHROPIC_TOKEN_ROUNDING : 1,
    windowMs: fields.anthropic ? MINUTE_MS : (periodMs ?? (decimal(fields.renewalperiod) ?? 0) * 1000),
    refill: fields.anthropic ? 'continuous' : 'unknown',
    charged: unit === 'tokens' ? decimal(header(headers, 'x-ratelimit-tokens-query-cost')) : undefined,
  });
  if (reading === undefined || fields.reset === undefined) return reading;

  const resetAtMs = momentMs(fields.reset);
  if (resetAtMs !== undefined) {
    const atMs = providerNowMs(headers, nowMs);
    reading.resetMs = plausibleMs(resetAtMs - atMs);
    if (name === '' && headers.date !== undefined) reading.dated = { atMs, resetAtMs };
    return reading;
  }
  // Only OpenAI's family, whose limits have names, gives the time until a bucket is full.
  setRelativeReset(reading, fields.reset, name !== '');
  if (name !== '') inferRefill(reading);
  return reading;
}

function setRelativeReset(reading: Reading, text: string, mayBeMs: boolean): void {
  const bare = decimal(text);
  const inMs = bare !== undefined && mayBeMs && isMilliseconds(bare, reading);
  reading.resetMs = bare === undefined ? goDurationMs(text) : plausibleMs(inMs ? bare : bare * 1000);
  if (bare === undefined || inMs || !Number.isInteger(bare)) reading.resetRoundingMs = 1;
}

/** Azure has sent bare resets both in seconds and in milliseconds. The other numbers tell which. */
function isMilliseconds(reset: number, { limit, remaining, windowMs }: Reading): boolean {
  if (windowMs !== undefined && reset * 1000 > 2 * windowMs) return true;
  if (reset === 0 || limit === undefined || remaining === undefined) return false;
  const refillMs = ((limit - remaining) / limit) * (windowMs ?? MINUTE_MS);
  return reset <= refillMs * TOLERANCE_RATIO + 1 && reset >= refillMs / TOLERANCE_RATIO - 1;
}

/** In a token bucket, reset = used / limit × window. Where that holds for a likely window, it is one. */
function inferRefill(reading: Reading): void {
  const { limit, remaining, resetMs, resetRoundingMs } = reading;
  if (limit === undefined || remaining === undefined || resetMs === undefined || remaining === limit) return;
  // `remaining` is rounded down, so up to one less may be in use; but this call itself used one.
  const mostUsed = limit - remaining;
  const leastUsed = Math.max(mostUsed - 1, Math.min(mostUsed, 1));
  const shortestMs = ((resetMs - resetRoundingMs) * limit) / mostUsed / TOLERANCE_RATIO;
  const longestMs = (((resetMs + resetRoundingMs) * limit) / leastUsed) * TOLERANCE_RATIO;
  const windowMs = likelyWindowsMs(reading).find((each) => each >= shortestMs && each <= longestMs);
  if (windowMs === undefined) return;
  reading.windowMs = windowMs;
  reading.refill = 'continuous';
}

/**
 * The windows that a limit may have. Providers often count requests by the day without saying so. For tokens, a day
 * is tried only if the reset is over a minute away, since a minute's numbers can fit a day by chance.
 */
function likelyWindowsMs({ unit, windowMs, resetMs = 0 }: Reading): number[] {
  if (windowMs !== undefined) return [windowMs];
  return unit === 'requests' || resetMs > MINUTE_MS ? [MINUTE_MS, DAY_MS] : [MINUTE_MS];
}
