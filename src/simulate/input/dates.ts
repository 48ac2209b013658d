// Dates and times of day as text. `Date.parse` will not do: it guesses, and takes the machine's zone.
import { AmbiguousValue } from './table.js';

export type DateOrder = 'dmy' | 'mdy' | 'ymd';

const LONGEST_TEXT = 100;
const CLOCK = /(?:^|[T\s_:,@])(\d\d?):(\d\d)(?::(\d\d)(?:[.,](\d+))?)?(?![\d:])\s*(?:([ap])\.?m\b\.?)?\s*/i;
const ZONE = /^(?:Z|UTC|GMT)?\s*(?:([+-])(\d\d?):?([0-5]\d)?(?:\s+[A-Z]{3,5})?)?\s*(?:\(.*\)|\[.*\])?$/i;
const ISO_UTC = /^\d{4}-\d\d-\d\d[T ]\d\d:\d\d:[0-5]\d(?:\.\d+)?Z?$/;
const ISO_MINUTE_LENGTH = '2024-01-31T12:00'.length;
const COMPACT = /^(\d{4})(\d\d)(\d\d)[T _-]?(\d\d)(\d\d)(\d\d)(?!\d)/;
const NUMERIC_DATE = /^(\d{1,4})([-/.]) ?(\d\d?)\2 ?(\d{1,4})\.?$/;
const WEEKDAY = /^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,?\s+/i;
const DAY_THEN_MONTH =
  /^(?<day>\d\d?)(?:st|nd|rd|th|\.)?[-/ ](?<month>[a-z]{3,9})\.?,?[-/ ](?<year>\d{4}|\d\d)$/i;
const MONTH_THEN_DAY = /^(?<month>[a-z]{3,9})\.?[-/ ]+(?<day>\d\d?)(?:st|nd|rd|th)?,?[-/ ](?<year>\d{4})$/i;
const MONTHS = 'january february march april may june july august september october november december'.split(
  ' ',
);

export function hasClock(text: string): boolean {
  return CLOCK.test(text);
}

function datePart(text: string): string {
  return text
    .slice(0, Math.min(LONGEST_TEXT, CLOCK.exec(text)?.index ?? Infinity))
    .replace(/(?:[\s,@]|\bat\b)+$/, '')
    .replace(WEEKDAY, '');
}

/** The order that a date can only be in, as 31/01/2024 shows that its day comes first. */
function orderShownBy(text: string): DateOrder | undefined {
  const [, first = '', separator, second] = NUMERIC_DATE.exec(datePart(text)) ?? [];
  if (first === '' || first.length > 2) return undefined;
  if (Number(second) > 12) return 'mdy';
  return Number(first) > 12 || separator === '.' ? 'dmy' : undefined;
}

/** NaN for a date that the calendar lacks, or one before 1970. */
function midnightMs(yearText: string, month: number, day: number): number {
  const year = Number(yearText) + (yearText.length === 2 ? 2000 : 0);
  const date = new Date(Date.UTC(year, month - 1, day));
  return year >= 1970 && date.getUTCMonth() === month - 1 && date.getUTCDate() === day
    ? date.getTime()
    : Number.NaN;
}

/** Reads the dates of one file, which share an order of day and month. */
export class DateReader {
  readonly #statedOrder: DateOrder | undefined;
  #order: DateOrder | undefined;
  // Rows come in runs of one date, and of one minute.
  #lastDate = '';
  #lastMidnightMs = Number.NaN;
  #lastMinute = '';
  #lastMinuteMicros = Number.NaN;

  constructor(sample: readonly string[], statedOrder: DateOrder | undefined) {
    this.#statedOrder = statedOrder;
    this.#order = statedOrder ?? orderShownBy(sample.find(orderShownBy) ?? '');
  }

  /** Microseconds since the epoch, or NaN. A time with no zone is in UTC. */
  micros(text: string): number {
    if (text.length > LONGEST_TEXT) return Number.NaN;
    if (!ISO_UTC.test(text)) return this.#parseText(text);
    // The usual spelling needs no taking apart while the minute stays the same.
    const minute = text.slice(0, ISO_MINUTE_LENGTH);
    if (minute !== this.#lastMinute) this.#lastMinuteMicros = this.#parseText(minute);
    this.#lastMinute = minute;
    return this.#lastMinuteMicros + Math.round(Number.parseFloat(text.slice(ISO_MINUTE_LENGTH + 1)) * 1e6);
  }

  #parseText(text: string): number {
    const clock = CLOCK.exec(text);
    if (!clock) {
      if (COMPACT.test(text)) return this.micros(text.replace(COMPACT, '$1-$2-$3T$4:$5:$6'));
      return this.#midnightMs(text) * 1000;
    }
    const seconds = secondsOfDay(clock) - zoneSeconds(text.slice(clock.index + clock[0].length));
    const fraction = clock[4] === undefined ? 0 : Math.round(Number(`0.${clock[4]}`) * 1e6);
    return this.#midnightMs(text.slice(0, clock.index)) * 1000 + seconds * 1e6 + fraction;
  }

  #midnightMs(date: string): number {
    if (date !== this.#lastDate) {
      this.#lastMidnightMs = this.#parse(datePart(date));
      this.#lastDate = date;
    }
    return this.#lastMidnightMs;
  }

  #parse(date: string): number {
    const named = (DAY_THEN_MONTH.exec(date) ?? MONTH_THEN_DAY.exec(date))?.groups;
    if (named) {
      const month = MONTHS.findIndex((name) => name.startsWith(String(named.month).toLowerCase())) + 1;
      return midnightMs(String(named.year), month, Number(named.day));
    }
    const [, first = '', separator, second = '', last = ''] = NUMERIC_DATE.exec(date) ?? [];
    if (first.length === 4 || this.#order === 'ymd') return midnightMs(first, Number(second), Number(last));
    if (last.length !== 4 && last.length !== 2) return Number.NaN;
    if (last.length === 2 && separator === '-' && !this.#statedOrder) {
      throw new AmbiguousValue(
        `the date ${date} could start or end with its year. Give --date-order ymd, dmy or mdy`,
      );
    }
    this.#order ??= orderShownBy(date);
    if (!this.#order && Number(first) !== Number(second)) {
      throw new AmbiguousValue(
        `the date ${date} could start with its day or its month. Give --date-order dmy or mdy`,
      );
    }
    const [month, day] = this.#order === 'mdy' ? [first, second] : [second, first];
    return midnightMs(last, Number(month), Number(day));
  }
}

function secondsOfDay([, hourText, minutes, seconds = '0', , half]: RegExpExecArray): number {
  let hours = Number(hourText);
  if (hours > (half ? 12 : 23) || Number(minutes) > 59 || Number(seconds) > 60) return Number.NaN;
  if (half) hours = (hours % 12) + (half.toLowerCase() === 'p' ? 12 : 0);
  return hours * 3600 + Number(minutes) * 60 + Number(seconds);
}

/** NaN for a name such as CST, which several zones share. */
function zoneSeconds(text: string): number {
  if (text === '' || text === 'Z') return 0;
  const zone = ZONE.exec(text);
  if (!zone) return Number.NaN;
  const [, sign, hours = '0', minutes = '0'] = zone;
  if (Number(hours) > 14) return Number.NaN;
  return (sign === '-' ? -1 : 1) * (Number(hours) * 3600 + Number(minutes) * 60);
}
