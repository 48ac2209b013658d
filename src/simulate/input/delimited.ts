import { pipeline, Readable } from 'node:stream';
import { CsvError, parse } from 'csv-parse';
import { parse as parseAll } from 'csv-parse/sync';
import { listed, matchColumns, type NamedColumns, rolesFound } from './columns.js';
import { type Body, LONGEST_ROW, type Notes, type Row, type Table, unreadable } from './table.js';
import { looksLikeTime } from './times.js';

const DELIMITERS = [',', '\t', ';', '|'];
const LONGEST_HEADER = 32_768;
const LENIENT = { relax_quotes: true, relax_column_count: true };

export interface Header {
  /** How many lines stand above it. */
  readonly index: number;
  readonly delimiter: string;
  readonly names: string[];
}

function cellsOf(line: string, delimiter: string): string[] {
  try {
    return parseAll(line, { ...LENIENT, trim: true, delimiter })[0] ?? [];
  } catch {
    return [];
  }
}

/** The line that names the most columns that we know, a time among them. Titles and remarks name fewer. */
export function findHeader(lines: readonly string[], named: NamedColumns): Header {
  let best: (Header & { score: number }) | undefined;
  let widest: string[] = [];
  for (const [index, line] of lines.entries()) {
    if (line.length > LONGEST_HEADER) continue;
    const delimiters = DELIMITERS.filter((delimiter) => delimiter === ',' || line.includes(delimiter));
    const readings = delimiters.map((delimiter) => ({ index, delimiter, names: cellsOf(line, delimiter) }));
    const isData = readings.some(({ names }) => names.some((name) => looksLikeTime(name)));
    for (const reading of readings) {
      const columns = matchColumns(reading.names, named);
      const score = rolesFound(columns) + Math.min(0.9, reading.names.filter(Boolean).length / 1000);
      if (!isData && columns.time.length > 0 && score > (best?.score ?? 0)) best = { ...reading, score };
      if (reading.names.length > widest.length) widest = reading.names;
    }
    // Below the first call there is no header to find, only text that may look like one.
    if (isData && best && best.score >= 2) break;
  }
  if (best) return best;
  if (widest.length === 0 || widest.some(looksLikeTime)) {
    throw unreadable(
      'No header line was found. Put one first, such as: timestamp,input_tokens,output_tokens',
    );
  }
  const sought =
    named.time === undefined ? 'No column has a usual name for the time' : 'No column has that name';
  throw unreadable(`${sought}. Give --time-column one of ${listed(widest)}`);
}

export function delimitedTable(header: Header, body: Body, notes: Notes): Table {
  return { ...header, batches: batchesOf(header, body, notes) };
}

async function* batchesOf(
  header: Header,
  { texts, opening, firstLine }: Body,
  notes: Notes,
): AsyncIterable<Row[]> {
  // The parser's trimming is slow, and only a quote after a space needs it.
  const trim = opening.includes(' "') || opening.includes('" ');
  const { delimiter } = header;
  const parser = parse({ ...LENIENT, trim, delimiter, record_delimiter: '\n', max_record_size: LONGEST_ROW });
  // A failure on either side surfaces in the loop below.
  pipeline(Readable.from(texts), parser, () => {});
  const shaper = new RowShaper(header, firstLine, notes);
  try {
    for await (const first of parser) {
      const records: string[][] = [];
      for (let cells = first; cells !== null; cells = parser.read()) records.push(cells);
      yield shaper.rowsOf(records);
    }
  } catch (error) {
    if (!(error instanceof CsvError)) throw error;
    const line = firstLine + parser.info.records + shaper.extraLines;
    throw unreadable(`Line ${line} has a quote that is not closed, or is longer than 16 MB`);
  }
}

/** A tenant such as `#general` and a spreadsheet's `#N/A` start rows of the full width, and with no space. */
function isComment(cells: readonly string[], width: number): boolean {
  return (cells.length < width ? /^(#|```)/ : /^# /).test(cells[0] ?? '');
}

/** Numbers the parser's records by line, passes over those that are no calls, and marks those of the wrong width. */
class RowShaper {
  /** Line breaks inside quoted cells so far. */
  extraLines = 0;
  readonly #header: Header;
  readonly #notes: Notes;
  #nextLine: number;
  /** Some programs end every row with a delimiter, so most rows may be wider than the header. */
  #usualWidth: number | undefined;

  constructor(header: Header, firstLine: number, notes: Notes) {
    this.#header = header;
    this.#nextLine = firstLine;
    this.#notes = notes;
  }

  rowsOf(records: readonly string[][]): Row[] {
    this.#usualWidth ??= records.map((cells) => cells.length).sort((a, b) => a - b)[
      (records.length - 1) >> 1
    ];
    const rows: Row[] = [];
    for (const cells of records) this.#add(cells, rows);
    return rows;
  }

  #add(cells: string[], rows: Row[]): void {
    const line = this.#nextLine++ + this.extraLines;
    for (let index = 0; index < cells.length; index++) {
      const cell = cells[index] as string;
      if (cell.includes('\n')) this.#countLines(cell, line);
      cells[index] = cell.trim();
    }
    const { names } = this.#header;
    if (cells.every((cell) => cell === '')) return;
    if (names.every((name, index) => name === cells[index])) {
      this.#notes.add('Repeated headers skipped', line);
    } else if (isComment(cells, names.length)) {
      this.#notes.add('Comments skipped', line);
    } else {
      rows.push({ line, cells, fault: this.#widthFault(cells) });
    }
  }

  #widthFault(cells: readonly string[]): string | undefined {
    const { names, delimiter } = this.#header;
    if (cells.length <= names.length) return undefined;
    const isPadded = cells.length <= Number(this.#usualWidth) && !cells.slice(names.length).some(Boolean);
    if (isPadded) return undefined;
    const hint = delimiter === ',' ? ' (a number or a name with a comma in it needs quotes)' : '';
    return `it has ${cells.length} cells and the header has ${names.length}${hint}`;
  }

  /** A stray quote runs on to the next one, and would take the rows between them with it. */
  #countLines(cell: string, line: number): void {
    const { names, delimiter } = this.#header;
    const inner = cell.split('\n').slice(1);
    this.extraLines += inner.length;
    const isRow = (parts: string[]): boolean =>
      parts.length <= names.length &&
      parts.length > 1 &&
      parts.some((part) => /^[\d\s:.TZ/+-]+$/.test(part) && looksLikeTime(part));
    if (inner.some((text) => isRow(text.split(delimiter)))) {
      throw unreadable(`Line ${line} has a quote that is not closed, and it takes in the rows below`);
    }
  }
}
