/** A cell is a number only if it came from JSON. Text such as `1.234` has yet to be interpreted. */
export type Cell = string | number;

export interface Row {
  /** Where it starts in the file, from 1. */
  readonly line: number;
  readonly cells: readonly (Cell | undefined)[];
  /** What is wrong with its shape, if anything is. */
  readonly problem?: string | undefined;
}

/** A file of any format as named columns. Rows come in batches, to spare a promise for each. */
export interface Table {
  /** JSON Lines adds names as it meets them. */
  readonly names: readonly string[];
  readonly delimiter: string | undefined;
  readonly batches: AsyncIterable<readonly Row[]>;
}

const MAX_FIELD_DEPTH = 4;
const MAX_FIELDS = 2000;

/** Each field is a column, and a nested one is named by its path, as in `usage.prompt_tokens`. */
export class Fields {
  readonly names: string[] = [];
  readonly #columns = new Map<string, number>();

  /**
   * Puts a record's values into `cells`, by column. Arrays are skipped, since they hold messages and never a call's
   * own figures.
   */
  flatten(record: object, cells: Cell[] = [], prefix = '', depth = 1): Cell[] {
    for (const key in record) {
      const value = (record as Record<string, unknown>)[key];
      if (typeof value !== 'object') {
        const column = this.#columnOf(prefix + key);
        if (column !== undefined) cells[column] = typeof value === 'number' ? value : String(value);
      } else if (value !== null && !Array.isArray(value) && depth < MAX_FIELD_DEPTH) {
        this.flatten(value, cells, `${prefix}${key}.`, depth + 1);
      }
    }
    return cells;
  }

  #columnOf(name: string): number | undefined {
    if (!this.#columns.has(name) && this.names.length < MAX_FIELDS) {
      this.#columns.set(name, this.names.push(name) - 1);
    }
    return this.#columns.get(name);
  }
}

/** A problem with one row, which `--skip-bad-rows` can leave out. */
export class BadRow extends Error {}

/** A value with two readings. Leaving its row out would not help: a flag must say which is meant. */
export class AmbiguousValue extends Error {}

/** Gives `undefined` for a bad value. It is for the sample only: the problem is reported later, when its row is read. */
export function tryRead<Value>(read: () => Value): Value | undefined {
  try {
    return read();
  } catch (error) {
    if (error instanceof BadRow || error instanceof AmbiguousValue) return undefined;
    throw error;
  }
}

const NO_VALUE = /^(--?|–|null|nil|none|nan|#?n\/?a|\\N|undefined)?$/i;

/**
 * The cell without padding, and without the `'` or `="…"` that keeps a spreadsheet from reformatting it.
 * `undefined` if it holds no value.
 */
export function contentOf(cell: Cell | undefined): Cell | undefined {
  if (typeof cell !== 'string') return cell;
  const text = cell.trim();
  if (text.charAt(0) >= '0' && text.charAt(0) <= '9') return text;
  return NO_VALUE.test(text) ? undefined : text.replace(/^'|^="(.*)"$/, '$1');
}

/** Counts what the reader passed over or filled in, so that it does nothing silently. */
export class Notes {
  readonly #tallies = new Map<string, { count: number; first: string }>();

  add(what: string, line: number, detail?: string): void {
    const tally = this.#tallies.get(what);
    if (tally) tally.count++;
    else this.#tallies.set(what, { count: 1, first: `line ${line}${detail ? `: ${detail}` : ''}` });
  }

  list(): string[] {
    return [...this.#tallies].map(
      ([what, { count, first }]) =>
        `${what}: ${count.toLocaleString('en-US')} (${count > 1 ? 'first at ' : ''}${first})`,
    );
  }
}
