import { quoted } from '../../wording.js';
import { type DateOrder, DateReader, hasClock } from './dates.js';
import { type DecimalMark, NumberReader, numberIn } from './numbers.js';
import { AmbiguousValue, BadRow, type Cell } from './table.js';

/** Microseconds in each unit. `excel` is a spreadsheet's days since 30 December 1899. */
const MICROS = { s: 1e6, ms: 1e3, us: 1, ns: 1e-3, excel: 86_400e6 };
const EPOCH_UNITS = [MICROS.s, MICROS.ms, MICROS.us, MICROS.ns];
const EXCEL_DAYS_TO_EPOCH = 25_569;
/** Between these years, the size of an epoch time tells its unit. */
const [EARLIEST_MICROS, LATEST_MICROS] = [Date.UTC(2000, 0) * 1000, Date.UTC(2100, 0) * 1000];
const END_OF_TIME_MICROS = Date.UTC(3000, 0) * 1000;

export type TimeUnit = keyof typeof MICROS;

export interface TimeOptions {
  timeUnit?: TimeUnit | undefined;
  dateOrder?: DateOrder | undefined;
  decimal?: DecimalMark | undefined;
}

/** Any number but fourteen digits that spell a date, such as 20240131120000. */
function isNumeric(cell: Cell): boolean {
  if (typeof cell === 'number') return true;
  if (cell.includes(':') || /^20\d{12}$/.test(cell)) return false;
  return /^\d+$/.test(cell) || !Number.isNaN(numberIn(cell, '.')) || !Number.isNaN(numberIn(cell, ','));
}

function epochUnitOf(value: number): number | undefined {
  return EPOCH_UNITS.find((micros) => value * micros >= EARLIEST_MICROS && value * micros < LATEST_MICROS);
}

/** Whether the cell has the look of a moment, and not of a duration, a count or a name. */
export function looksLikeTime(cell: Cell): boolean {
  const text = String(cell).trim();
  if (!isNumeric(text)) return /^\d{1,4}[-/.]\d\d?[-/.]\d|^20\d{6}T?\d{6}/.test(text) || hasClock(text);
  return epochUnitOf(numberIn(text, '.') || numberIn(text, ',')) !== undefined;
}

/** Reads a column of times, which may be dates or numbers. */
export class TimeReader {
  readonly #column: string;
  readonly #unit: TimeUnit | undefined;
  readonly #dates: DateReader;
  readonly #numbers: NumberReader;
  /** Among real dates, a small number is a bad row and not the sign of a clock that starts at zero. */
  readonly #hasRealDates: boolean;

  constructor(column: string, sample: readonly Cell[], options: TimeOptions, isCommaLocale: boolean) {
    this.#column = column;
    this.#unit = options.timeUnit;
    this.#dates = new DateReader(sample.map(String), options.dateOrder);
    this.#numbers = new NumberReader(sample.filter(isNumeric), {
      decimal: options.decimal,
      isCommaLocale,
      isCount: false,
    });
    this.#hasRealDates = 2 * sample.filter(looksLikeTime).length >= sample.length;
  }

  /** Epoch milliseconds, to the microsecond whichever way the time was written. */
  read(cell: Cell): number {
    const micros = isNumeric(cell) ? this.#fromNumber(cell) : this.#dates.micros(cell as string);
    if (micros >= 0 && micros < END_OF_TIME_MICROS) return Math.round(micros) / 1000;
    throw new BadRow(
      `${this.#subject(cell)} ${problemOf(String(cell))} (--time-column names another column)`,
    );
  }

  #fromNumber(cell: Cell): number {
    const value = this.#numbers.read(cell, this.#column);
    if (this.#unit === 'excel')
      return Math.round(((value - EXCEL_DAYS_TO_EPOCH) * MICROS.excel) / 1000) * 1000;
    const unitMicros = this.#unit ? MICROS[this.#unit] : epochUnitOf(value);
    if (unitMicros === undefined) {
      if (this.#hasRealDates) return Number.NaN;
      throw new AmbiguousValue(
        `${this.#subject(cell)} is not an epoch time, so its unit is not known. Give --time-unit s, ms, us, ns or excel, or name another column with --time-column`,
      );
    }
    if (typeof cell === 'string' && lastDigitSize(cell) * unitMicros > MICROS.s) {
      throw new BadRow(
        `${this.#subject(cell)} has lost its last digits to a spreadsheet; export the column as text`,
      );
    }
    return value * unitMicros;
  }

  #subject(cell: Cell): string {
    return `${quoted(String(cell))} under ${quoted(this.#column)}`;
  }
}

function problemOf(text: string): string {
  if (/^\d\d?:\d\d/.test(text)) return 'has no date';
  const zone = / (?!GMT)([A-Z]{2,3}T)$/.exec(text)?.[1];
  if (zone) return `names its zone ${zone}, and such names are not unique; write an offset, as in -08:00`;
  return 'is not a time such as 2024-01-31T12:00:00Z or 1706702400';
}

/** For a time that a spreadsheet has shortened to six digits, as in 1.70016E+12. Otherwise 0. */
function lastDigitSize(text: string): number {
  const [, fraction = '', exponent] = /^\d(?:[.,](\d{1,5}))?E\+?(\d\d)$/i.exec(text) ?? [];
  return exponent ? 10 ** (Number(exponent) - fraction.length) : 0;
}
