// Times as a provider writes them for people, such as "2 hours 5 minutes" or "2am (Australia/Sydney)".
import { DAY_MS, HOUR_MS, MINUTE_MS } from '../../time/duration.js';
import { plausibleMs } from './header-values.js';

const UNITS: readonly (readonly [name: RegExp, ms: number])[] = [
  [/^µs$/, 0.001],
  [/^(?:ms|milli|毫秒)/, 1],
  [/^(?:s|秒)/, 1000],
  [/^(?:m|分)/, MINUTE_MS],
  [/^(?:h|小时)/, HOUR_MS],
  [/^(?:d|天)/, DAY_MS],
  [/^w/, 7 * DAY_MS],
];
const DURATION_PART =
  /(\d{1,12}(?:\.\d{1,12})?) ?((?:millisecond|sec(?:ond)?|min(?:ute)?|hour|hr|day|week)s?|[mµ]s|[smhd]|毫秒|秒钟?|分钟?|小时|天)(?![a-z])(?:,? (?:and )?)?/gy;

const MONTH = '(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}';
const DATE = new RegExp(
  String.raw`^(?:(\d{4}-\d\d-\d\d)t?|(?:\w{3,9}, )?(${MONTH} \d\d?|\d\d? ${MONTH})(?:st|nd|rd|th)?(?:,? (\d{4}))?)`,
  'i',
);
const TIME =
  /^,? ?(?:at )?(?:midnight|(\d\d?)(?=:| ?[ap]m)(?::(\d\d)(?::(\d\d(?:\.\d+)?))?)? ?(?:([ap])m)?)/i;
const OFFSET = /^ ?\(?(?:(?:utc|gmt)?([+-])(\d\d?):?(\d\d)?|utc|gmt|z\b)/i;
const ZONE_NAME = /^ ?\(?([a-z]+\/[\w/-]+|p[sd]?t\b|pacific)/i;
/** A time that names no zone is either in UTC or, from providers such as Zhipu, in China's zone. */
const LIKELY_OFFSETS_MS = [0, 8 * HOUR_MS];
/** A time that passed less than this long ago means now, and not tomorrow or another zone. */
const JUST_PASSED_MS = 5 * MINUTE_MS;

/** The duration with which `text` begins. */
export function leadingDurationMs(text: string): number | undefined {
  const partsMs = [...text.toLowerCase().matchAll(DURATION_PART)].map(
    ([, amount, unit = '']) => Number(amount) * (UNITS.find(([name]) => name.test(unit))?.[1] ?? 0),
  );
  return partsMs.length === 0 ? undefined : plausibleMs(partsMs.reduce((sum, ms) => sum + ms));
}

/**
 * How long it is until the date or time with which `text` begins. If that could mean several moments, the soonest
 * counts.
 */
export function untilLeadingMomentMs(text: string, nowMs: number): number | undefined {
  const [date = '', isoDate, monthAndDay, year] = DATE.exec(text) ?? [];
  const [time = '', hour = 0, minute = 0, second = 0, half] = TIME.exec(text.slice(date.length)) ?? [];
  if (date === '' && time === '') return undefined;
  const hours = half ? (Number(hour) % 12) + (/p/i.test(half) ? 12 : 0) : Number(hour);
  const timeOfDayMs = hours * HOUR_MS + Number(minute) * MINUTE_MS + Number(second) * 1000;
  const statedOffsetMs = zoneOffsetMs(text.slice(date.length + time.length), nowMs);
  // A time of day with neither a date nor a zone could be any moment.
  if (date === '' && statedOffsetMs === undefined) return undefined;

  const thisYear = new Date(nowMs).getUTCFullYear();
  const today = Math.floor(nowMs / DAY_MS);
  let midnightsMs = [today - 1, today, today + 1, today + 2].map((day) => day * DAY_MS);
  if (isoDate) midnightsMs = [Date.parse(isoDate)];
  else if (monthAndDay)
    midnightsMs = (year ? [year] : [thisYear, thisYear + 1]).map((each) =>
      Date.parse(`${monthAndDay} ${each} UTC`),
    );
  const momentsMs = (statedOffsetMs === undefined ? LIKELY_OFFSETS_MS : [statedOffsetMs]).flatMap(
    (offsetMs) => midnightsMs.map((midnightMs) => midnightMs + timeOfDayMs - offsetMs),
  );
  return plausibleMs(Math.min(...momentsMs.filter((atMs) => atMs >= nowMs - JUST_PASSED_MS)) - nowMs);
}

/** How far ahead of UTC the zone is with which `text` begins. */
function zoneOffsetMs(text: string, nowMs: number): number | undefined {
  const [offset, sign, hours = 0, minutes = 0] = OFFSET.exec(text) ?? [];
  if (offset) return (sign === '-' ? -1 : 1) * (Number(hours) * HOUR_MS + Number(minutes) * MINUTE_MS);
  const name = ZONE_NAME.exec(text)?.[1];
  if (name === undefined) return undefined;
  try {
    const timeZone = name.includes('/') ? name : 'America/Los_Angeles';
    const written = new Intl.DateTimeFormat('en', { timeZone, timeZoneName: 'longOffset' }).format(nowMs);
    return zoneOffsetMs(written.slice(written.indexOf('GMT')), nowMs);
  } catch {
    return undefined;
  }
}
