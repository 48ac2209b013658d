import { quoted } from '../../wording.js';
import { AmbiguousValue, BadRow, type Cell } from './table.js';

export type DecimalMark = '.' | ',';

const LONGEST_NUMBER = 48;
const LARGEST_NUMBER = 1e19;

/** Digits may be grouped in threes, or in twos and a last three as in India. */
function pattern(mark: DecimalMark, otherMark: DecimalMark): RegExp {
  const gap = `[${otherMark}\\s'’_]`;
  const grouped = `[1-9]\\d{0,2}(?:${gap}\\d{3})+|[1-9]\\d?(?:${gap}\\d{2})+${gap}\\d{3}`;
  return new RegExp(`^\\+?(?=[${mark}]?\\d)(${grouped}|\\d*)(?:[${mark}](\\d*))?(e[+-]?\\d+)?$`, 'i');
}

const PATTERNS = { '.': pattern('.', ','), ',': pattern(',', '.') };

/** NaN unless the text is a number, 0 or more, as it is written where `mark` starts the fraction. */
export function numberIn(text: string, mark: DecimalMark): number {
  const match = text.length <= LONGEST_NUMBER && PATTERNS[mark].exec(text);
  if (!match) return Number.NaN;
  const [, whole = '', fraction = '', exponent = ''] = match;
  return Number(`${whole.replace(/\D/g, '') || 0}.${fraction}${exponent}`);
}

/** The mark that a number can only be using: `0.5` and `1,234,567` show one, and `1,234` does not. */
function markShownBy(cell: Cell): DecimalMark | undefined {
  if (typeof cell === 'number' || !/[.,]/.test(cell)) return undefined;
  const fitsPoint = !Number.isNaN(numberIn(cell, '.'));
  const fitsComma = !Number.isNaN(numberIn(cell, ','));
  if (fitsPoint === fitsComma) return undefined;
  return fitsPoint ? '.' : ',';
}

export function showsDecimalComma(cell: Cell): boolean {
  return markShownBy(cell) === ',';
}

export interface NumberContext {
  /** From `--decimal`. It overrides what the file shows. */
  decimal: DecimalMark | undefined;
  /** Whether the rest of the file, such as its semicolons, comes from where the comma is the decimal mark. */
  isCommaLocale: boolean;
  /** Whether the values count things, and so are whole unless they show otherwise. */
  isCount: boolean;
}

/** Reads numbers of one kind. They share a decimal mark, which it learns from a sample or from the first to show one. */
export class NumberReader {
  readonly #context: NumberContext;
  /** Whether the counts could be whole numbers printed with three decimals. */
  readonly #allEndInZeros: boolean;
  #mark: DecimalMark | undefined;

  constructor(sample: readonly Cell[], context: NumberContext) {
    const marks = sample.map(markShownBy).filter((mark) => mark !== undefined);
    const points = marks.filter((mark) => mark === '.').length;
    this.#context = context;
    this.#allEndInZeros = sample.every((cell) => /[.,]000$/.test(String(cell)));
    // In a file full of values like 1,234, a single value that shows a mark is more likely a bad row than the rule.
    const doubtful = sample.find((cell) => typeof cell === 'string' && /^[1-9]\d{0,2}[.,]\d{3}$/.test(cell));
    const usual = doubtful === undefined ? undefined : this.#usualMark(String(doubtful));
    const shown = marks.length > 0 ? (2 * points >= marks.length ? '.' : ',') : undefined;
    this.#mark = context.decimal ?? (marks.length === 1 && usual ? usual : shown);
  }

  read(cell: Cell, column: string): number {
    const value =
      typeof cell === 'number' || /^\d+$/.test(cell) ? Number(cell) : this.#parseText(cell, column);
    if (value >= 0 && value < LARGEST_NUMBER) return value;
    const cause = value > 0 ? 'too large' : 'not a number, 0 or more';
    throw new BadRow(`${quoted(String(cell))} under ${quoted(column)} is ${cause}`);
  }

  #parseText(text: string, column: string): number {
    const [withPoint, withComma] = [numberIn(text, '.'), numberIn(text, ',')];
    if (Object.is(withPoint, withComma)) return withPoint;
    this.#mark ??= markShownBy(text) ?? this.#usualMark(text);
    const subject = `${quoted(text)} under ${quoted(column)}`;
    if (this.#mark === undefined) {
      throw new AmbiguousValue(
        `${subject} could be ${withPoint} or ${withComma}. Give --decimal point for the first, or --decimal comma for the second`,
      );
    }
    const value = this.#mark === '.' ? withPoint : withComma;
    if (!Number.isNaN(value)) return value;
    const [used, other] = this.#mark === '.' ? ['point', 'comma'] : ['comma', 'point'];
    throw new BadRow(
      `${subject} is not a number with a decimal ${used} (for a ${other}, give --decimal ${other})`,
    );
  }

  /** What `1,234` or `1.234` means when no other value shows it; `undefined` if it is not safe to say. */
  #usualMark(text: string): DecimalMark | undefined {
    const { isCount, isCommaLocale } = this.#context;
    const hasPoint = text.includes('.');
    if (!isCommaLocale) return isCount === hasPoint ? undefined : '.';
    if (!isCount || this.#allEndInZeros) return undefined;
    return hasPoint ? ',' : '.';
  }
}
