import { pipeline, Readable } from 'node:stream';
import { CsvError, parse } from 'csv-parse';
import { parse as parseAll } from 'csv-parse/sync';
import { badInput } from '../errors.js';
import { LONGEST_ROW, type TextBody } from './text.js';

const DELIMITERS = [',', '\t', ';', '|'];
const LONGEST_HEADER = 32_768;
const MAX_LINES_ABOVE_HEADER = 100;
const LENIENT = { relax_quotes: true, relax_column_count: true };

export interface Header {
  /** How many lines stand above it. */
  readonly index: number;
  readonly delimiter: string;
  readonly names: string[];
}

export interface DelimitedRow {
  /** Where it starts in the file, from 1. */
  readonly line: number;
  readonly cells: string[];
  /** What is wrong with its width, if anything is. */
  readonly problem: string | undefined;
}

/**
 * Reads each of a file's first lines as if it were the header, once for each delimiter. The caller picks the one
 * with the names that it expects.
 */
export function* possibleHeaders(lines: readonly string[]): Iterable<Header[]> {
  for (const [index, line] of lines.slice(0, MAX_LINES_ABOVE_HEADER).entries()) {
    if (line.length > LONGEST_HEADER) continue;
    const delimiters = DELIMITERS.filter((delimiter) => delimiter === ',' || line.includes(delimiter));
    yield delimiters.map((delimiter) => ({ index, delimiter, names: cellsOf(line, delimiter) }));
  }
}

function cellsOf(line: string, delimiter: string): string[] {
  try {
    return parseAll(line, { ...LENIENT, trim: true, delimiter })[0] ?? [];
  } catch {
    return [];
  }
}

/**
 * The index of the first line below the header that is not blank. If csv-parse began on a blank one, it would be
 * slow on every wider row.
 */
export function startOfRows(lines: readonly string[], header: Header): number {
  let start = header.index + 1;
  while (start < lines.length - 2 && lines[start] === '') start++;
  return start;
}

/**
 * The rows that are not blank, in batches. Spaces around a cell are removed. So are those inside its quotes,
 * unless `keepsQuotedSpaces`.
 */
export async function* delimitedRowsOf(
  header: Header,
  body: TextBody,
  { keepsQuotedSpaces = false }: { keepsQuotedSpaces?: boolean } = {},
): AsyncIterable<DelimitedRow[]> {
  const { texts, opening, firstLine } = body;
  // The parser's trimming is slow, and only a quote after a space needs it.
  const trim = keepsQuotedSpaces || opening.includes(' "') || opening.includes('" ');
  const { delimiter } = header;
  const parser = parse({ ...LENIENT, trim, delimiter, record_delimiter: '\n', max_record_size: LONGEST_ROW });
  // A failure on either side surfaces in the loop below.
  pipeline(Readable.from(texts), parser, () => {});
  let rowCount = 0;
  let linesInCells = 0;
  let usualWidth: number | undefined;
  try {
    for await (const first of parser) {
      const records: string[][] = [];
      for (let cells = first; cells !== null; cells = parser.read()) records.push(cells);
      usualWidth ??= records.map((cells) => cells.length).sort((a, b) => a - b)[(records.length - 1) >> 1];
      const rows: DelimitedRow[] = [];
      for (const cells of records) {
        const line = firstLine + rowCount++ + linesInCells;
        for (let index = 0; index < cells.length; index++) {
          const cell = cells[index] as string;
          if (cell.includes('\n')) linesInCells += cell.split('\n').length - 1;
          if (!keepsQuotedSpaces) cells[index] = cell.trim();
        }
        if (cells.some(Boolean)) rows.push({ line, cells, problem: widthProblem(cells, header, usualWidth) });
      }
      yield rows;
    }
  } catch (error) {
    if (!(error instanceof CsvError)) throw error;
    const line = firstLine + parser.info.records + linesInCells;
    if (error.code === 'CSV_NON_TRIMABLE_CHAR_AFTER_CLOSING_QUOTE')
      throw badInput(
        `Line ${line} has a quote that is not closed at the end of its cell. Put the whole cell in quotes, and double each quote inside it`,
      );
    throw badInput(`Line ${line} has a quote that is not closed, or is longer than 16 MB`);
  }
}

/** Some programs end every row with a delimiter, so rows of the `usualWidth` may be wider than the header. */
function widthProblem(
  cells: readonly string[],
  { names, delimiter }: Header,
  usualWidth = 0,
): string | undefined {
  if (cells.length <= names.length) return undefined;
  if (cells.length <= usualWidth && !cells.slice(names.length).some(Boolean)) return undefined;
  const hint = delimiter === ',' ? ' (a number or a name with a comma in it needs quotes)' : '';
  return `it has ${cells.length} cells and the header has ${names.length}${hint}`;
}
