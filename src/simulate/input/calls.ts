import { MINUTE_MS } from '../../time/duration.js';
import { printable, quoted } from '../../wording.js';
import type { Pricer } from '../prices.js';
import type { LoggedCall, Unit } from '../traffic.js';
import { type CachePlace, InputReader, type InputTokens } from './input-tokens.js';
import type { Layout } from './layout.js';
import { NumberReader, showsDecimalComma } from './numbers.js';
import { exclusiveEndMs, type RowPeriod, rowPeriodOf, type SampleTime } from './row-period.js';
import type { TotalRow } from './spread.js';
import { BadRow, type Cell, contentOf, type Notes, type Row, type Table, tryRead } from './table.js';
import { type TimeOptions, TimeReader } from './times.js';
import { TOKEN_ROLES } from './token-names.js';

export interface CallOptions extends TimeOptions {
  unit: Unit;
  price: Pricer;
  cached?: CachePlace | undefined;
  /** How much time each row totals, or 0 for single calls. By default the file shows it. */
  rowMs?: number | undefined;
}

const NO_TENANT = '(none)';
const LARGEST_AMOUNT = 1e12;
/** A total with no count is priced as calls of this size, so that it does not get the price of one long prompt. */
const ORDINARY_CALL_TOKENS = 10_000;

/** Turns rows into calls or totals. It learns which they are, and how the file spells things, from a sample of them. */
export class CallReader {
  readonly #names: readonly string[];
  readonly #isDelimited: boolean;
  readonly #layout: Layout;
  readonly #options: CallOptions;
  readonly #notes: Notes;
  readonly #times: TimeReader;
  readonly #counts: NumberReader;
  readonly #dollars: NumberReader;
  readonly #inputs: InputReader;
  /** `undefined` if each row is one call. */
  readonly #rowPeriod: RowPeriod | undefined;
  /** The columns that say how much was used. */
  readonly #usageColumns: readonly number[];

  constructor(
    { names, delimiter }: Table,
    layout: Layout,
    sample: readonly Row[],
    options: CallOptions,
    notes: Notes,
  ) {
    this.#names = names;
    this.#isDelimited = delimiter !== undefined;
    this.#layout = layout;
    this.#options = options;
    this.#notes = notes;
    const { decimal } = options;
    const sampleOf = (columns: number[]): Cell[] =>
      sample.flatMap(({ cells }) => columns.flatMap((column) => contentOf(cells[column]) ?? []));
    const counted = [...TOKEN_ROLES.flatMap((role) => layout[role]), ...layout.requests];
    const times = sample.flatMap((row) => this.#timeCell(row) ?? []);

    const costs = sampleOf(layout.cost).map(withoutCurrency);
    const context = { decimal, isCommaLocale: delimiter === ';' || costs.some(showsDecimalComma) };
    this.#times = new TimeReader(this.#nameOf(layout.time), times, options, context.isCommaLocale);
    this.#counts = new NumberReader(sampleOf(counted), { ...context, isCount: true });
    this.#dollars = new NumberReader(costs, { ...context, isCount: false });
    this.#inputs = new InputReader(names, layout, sample, this.#count.bind(this), options.cached, notes);
    this.#usageColumns = [...counted, ...layout.cost];
    this.#rowPeriod = this.#rowPeriodOf(sample);
  }

  /** Whether the rows are surely totals, and no column says of how many requests. */
  get lacksRequestCounts(): boolean {
    return this.#rowPeriod?.isCertain === true && this.#layout.requests.length === 0;
  }

  /** `undefined` for a period in which nothing was used. */
  read(row: Row): LoggedCall | TotalRow | undefined {
    if (row.problem) throw new BadRow(row.problem);
    const { time, requests } = this.#layout;
    const timeCell = this.#timeCell(row);
    if (timeCell === undefined) throw this.#missing(time);
    const timeMs = this.#times.read(timeCell);
    if (this.#isEmptyPeriod(row)) return undefined;
    const count = this.#count(row, requests);
    const input = this.#inputs.read(row);
    const usd = this.#usd(row, input, count);
    const amount = this.#amount(row, input, usd);
    if (amount > LARGEST_AMOUNT) throw new BadRow(`${amount} is too large for one row`);
    const tenant =
      this.#layout.tenant.length > 0 ? this.#text(row, this.#layout.tenant) || NO_TENANT : undefined;
    if (this.#rowPeriod) {
      if (count === 0 && amount === 0 && !usd) return undefined;
      const calls = this.#options.unit === 'requests' ? amount : count;
      const endMs = this.#rowPeriod.endMs?.(timeMs) ?? this.#statedEndMs(row, timeMs);
      return {
        timeMs,
        endMs,
        amount,
        usd,
        tenant,
        calls: calls === undefined ? calls : Math.ceil(calls) || 1,
      };
    }
    if (Number(count) > 1) {
      this.#notes.add('Rows of several requests, sent all at once', row.line, '--row-covers spreads them');
    }
    return { timeMs, amount, usd, tenant };
  }

  /** Whether it is a spreadsheet's row of sums, which has a label in place of a time. */
  isFooter({ cells }: Row): boolean {
    const label = cells[this.#layout.time[0] as number] || cells.find(Boolean);
    return /^((grand |sub)?totals?|sum):?$/i.test(String(label));
  }

  #rowPeriodOf(sample: readonly Row[]): RowPeriod | undefined {
    const { rowMs } = this.#options;
    if (rowMs === 0) return undefined;
    if (rowMs !== undefined) return { endMs: (startMs) => startMs + rowMs, isCertain: false };
    const { time, end, requests } = this.#layout;
    const msOf = (cell: Cell | undefined): number | undefined =>
      cell === undefined ? undefined : tryRead(() => this.#times.read(cell));
    const hasCounts =
      requests.length > 0 && sample.some((row) => Number(tryRead(() => this.#count(row, requests))) > 1);
    // Totals with no count of requests start on the minute. So if the first row does not, the rows are single calls.
    if (!hasCounts && Number(msOf(this.#timeCell(sample[0] as Row))) % MINUTE_MS > 0) return undefined;
    const times = sample.flatMap((row): SampleTime | [] => {
      const cell = this.#timeCell(row);
      const startMs = msOf(cell);
      if (cell === undefined || startMs === undefined) return [];
      return { cell, startMs, endMs: msOf(this.#cell(row, end)) };
    });
    return rowPeriodOf(this.#nameOf(time), times, hasCounts);
  }

  #timeCell({ cells }: Row): Cell | undefined {
    const { time, clock } = this.#layout;
    const cell = contentOf(cells[time[0] as number]);
    if (clock === undefined || cell === undefined) return cell;
    const timeOfDay = contentOf(cells[clock]);
    if (timeOfDay === undefined) return undefined;
    return `${cell} ${timeOfDay}${String(timeOfDay).includes(':') ? '' : ':00'}`;
  }

  #statedEndMs(row: Row, startMs: number): number {
    const { end } = this.#layout;
    const cell = this.#cell(row, end);
    if (cell === undefined) throw this.#missing(end);
    const endMs = exclusiveEndMs(this.#times.read(cell));
    if (endMs < startMs) throw new BadRow('it ends before it starts');
    return endMs;
  }

  /** For a period with no traffic, an export of totals has a row with a time and no figures. */
  #isEmptyPeriod(row: Row): boolean {
    const mayBeEmpty = this.#rowPeriod !== undefined || this.#layout.requests.length > 0;
    return mayBeEmpty && this.#usageColumns.length > 0 && this.#cell(row, this.#usageColumns) === undefined;
  }

  /** As in a real limit, tokens that were written to a cache count, and those that were read from one do not. */
  #amount(row: Row, input: InputTokens | undefined, usd: number | undefined): number {
    const { requests, output, tokens, cached, estimate } = this.#layout;
    const { unit } = this.#options;
    if (unit === 'requests') {
      if (requests.length > 0) return this.#needed(row, requests);
      if (this.#rowPeriod) this.#notes.add('Rows with no count of requests, counted as one', row.line);
      return 1;
    }
    if (unit === 'outputTokens') return this.#outputTokens(row);
    if (unit === 'usd') {
      if (usd !== undefined && !Number.isNaN(usd)) return usd;
      throw new BadRow(
        `its cost is not known (--price prices a model: ${quoted(this.#text(row, this.#layout.model))})`,
      );
    }
    const hasTotal = unit === 'tokens' && tokens.length > 0;
    const lacksPart = hasTotal && (!input || this.#count(row, output) === undefined);
    const total = lacksPart ? this.#count(row, tokens) : undefined;
    let used = input ? input.inputTokens + input.cacheWriteTokens + input.cacheWrite1hTokens : 0;
    if (total !== undefined) used = Math.max(used, total - cachedPartOf(total, this.#count(row, cached)));
    else if (!input)
      throw this.#missing(hasTotal ? tokens : [...this.#layout.input, ...this.#layout.uncached]);
    else if (unit === 'tokens') used += this.#outputTokens(row);
    const estimated = used === 0 ? this.#count(row, estimate) : undefined;
    if (estimated) this.#notes.add('Calls that were never served, counted at their estimate', row.line);
    return estimated ?? used;
  }

  /** An embedding or a failed call writes nothing, and logs leave that blank. */
  #outputTokens(row: Row): number {
    const { output } = this.#layout;
    const tokens = this.#statedOutput(row);
    if (tokens !== undefined) return tokens;
    if (this.#isDelimited && (output[0] as number) >= row.cells.length) throw this.#missing(output);
    this.#notes.add('Calls with no output tokens, counted as 0', row.line);
    return 0;
  }

  #statedOutput(row: Row): number | undefined {
    const output = this.#count(row, this.#layout.output);
    const thoughts = this.#count(row, this.#layout.thoughts);
    return thoughts === undefined ? output : thoughts + (output ?? 0);
  }

  /** The cost that the row states, or else its tokens at its model's price. A word, such as "Included", states none. */
  #usd(row: Row, input: InputTokens | undefined, count: number | undefined): number | undefined {
    const { cost, isPriced } = this.#layout;
    const stated = this.#cell(row, cost);
    if (stated !== undefined && !/^[a-z ]+$/i.test(String(stated))) {
      return this.#dollars.read(withoutCurrency(stated), this.#nameOf(cost));
    }
    if (isPriced) return this.#priced(row, input, count);
    return cost.length > 0 ? Number.NaN : undefined;
  }

  #priced(row: Row, input: InputTokens | undefined, count: number | undefined): number {
    const { model, tokens, cached } = this.#layout;
    const output = this.#statedOutput(row);
    const total = !input || output === undefined ? this.#count(row, tokens) : undefined;
    if (!input && total === undefined) {
      this.#notes.add('Calls left out of the cost', row.line, 'no tokens');
      return Number.NaN;
    }
    const prompt = input
      ? input.inputTokens + input.cacheReadTokens + input.cacheWriteTokens + input.cacheWrite1hTokens
      : Math.max(0, Number(total) - (output ?? 0));
    const cacheReadTokens = input?.cacheReadTokens ?? cachedPartOf(prompt, this.#count(row, cached));
    const usage = {
      inputTokens: input?.inputTokens ?? prompt - cacheReadTokens,
      cacheReadTokens,
      cacheWriteTokens: input?.cacheWriteTokens ?? 0,
      cacheWrite1hTokens: input?.cacheWrite1hTokens ?? 0,
      outputTokens: output ?? Math.max(0, (total ?? 0) - prompt),
    };
    const name = this.#text(row, model);
    const calls = count ?? (this.#rowPeriod ? Math.ceil(prompt / ORDINARY_CALL_TOKENS) : 1);
    const usd = this.#options.price(name, usage, calls || 1);
    if (Number.isNaN(usd)) {
      const cause = `give --price "${printable(name) || '*'}=INPUT/OUTPUT"`;
      this.#notes.add('Calls left out of the cost', row.line, cause);
    } else if (!input && output === undefined) {
      this.#notes.add('Calls with only a total of tokens, priced as all input', row.line);
    }
    return usd;
  }

  #cell({ cells }: Row, columns: readonly number[]): Cell | undefined {
    for (const column of columns) {
      const cell = contentOf(cells[column]);
      if (cell !== undefined) return cell;
    }
    return undefined;
  }

  /** From the first of the columns that has a value, since a log of several providers uses several names. */
  #count({ cells }: Row, columns: readonly number[]): number | undefined {
    for (const column of columns) {
      const cell = contentOf(cells[column]);
      if (cell !== undefined) return this.#counts.read(cell, this.#names[column] as string);
    }
    return undefined;
  }

  #needed(row: Row, columns: readonly number[]): number {
    const value = this.#count(row, columns);
    if (value === undefined) throw this.#missing(columns);
    return value;
  }

  #text({ cells }: Row, columns: readonly number[]): string {
    const text = columns[0] === undefined ? '' : String(cells[columns[0]] ?? '');
    // Names that look the same are the same, whatever spaces and accents they were typed with.
    return /^[!-~]*$/.test(text)
      ? text
      : text
          .normalize()
          .replace(/[\s\0]+/g, ' ')
          .trim();
  }

  #nameOf(columns: readonly number[]): string {
    return this.#names[columns[0] as number] as string;
  }

  #missing(columns: readonly number[]): BadRow {
    return new BadRow(`it has nothing under ${quoted(this.#nameOf(columns))}`);
  }
}

function withoutCurrency(cell: Cell): Cell {
  return typeof cell === 'string' ? cell.replace(/^(US)?\$\s?|^USD\s?|\s?(\$|USD)$/, '') : cell;
}

/** More cached tokens than the whole cannot be a part of it. */
function cachedPartOf(whole: number, cached = 0): number {
  return cached <= whole ? cached : 0;
}
