import { badInput } from '../../errors.js';
import { delimitedRowsOf, type Header, possibleHeaders } from '../../files/delimited.js';
import type { TextBody } from '../../files/text.js';
import { listed } from '../../wording.js';
import { matchColumns, type NamedColumns, rolesFound } from './columns.js';
import type { Notes, Row, Table } from './table.js';
import { looksLikeTime } from './times.js';

/** The line that names the most columns that we know, a time among them. Titles and remarks name fewer. */
export function findHeader(lines: readonly string[], named: NamedColumns): Header {
  let best: (Header & { score: number }) | undefined;
  let widest: string[] = [];
  for (const readings of possibleHeaders(lines)) {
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
    throw badInput('No header line was found. Put one first, such as: timestamp,input_tokens,output_tokens');
  }
  const sought =
    named.time === undefined ? 'No column has a usual name for the time' : 'No column has that name';
  throw badInput(`${sought}. Give --time-column one of ${listed(widest)}`);
}

export function delimitedTable(header: Header, body: TextBody, notes: Notes): Table {
  const { names } = header;
  const isCall = ({ line, cells }: { line: number; cells: readonly string[] }): boolean => {
    if (cells.some((cell) => cell.includes('\n') && holdsRow(cell, header))) {
      throw badInput(`Line ${line} has a quote that is not closed, and it takes in the rows below`);
    }
    if (names.every((name, index) => name === cells[index])) notes.add('Repeated headers skipped', line);
    else if (isComment(cells, names.length)) notes.add('Comments skipped', line);
    else return true;
    return false;
  };
  async function* batches(): AsyncIterable<Row[]> {
    for await (const rows of delimitedRowsOf(header, body)) yield rows.filter(isCall);
  }
  return { ...header, batches: batches() };
}

/** A tenant such as `#general` and a spreadsheet's `#N/A` start rows of the full width, and with no space. */
function isComment(cells: readonly string[], width: number): boolean {
  return (cells.length < width ? /^(#|```)/ : /^# /).test(cells[0] ?? '');
}

/** A stray quote runs on to the next one, and would take the rows between them with it. */
function holdsRow(cell: string, { names, delimiter }: Header): boolean {
  const isRow = (parts: string[]): boolean =>
    parts.length <= names.length &&
    parts.length > 1 &&
    parts.some((part) => /^[\d\s:.TZ/+-]+$/.test(part) && looksLikeTime(part));
  const inner = cell.split('\n').slice(1);
  return inner.some((text) => isRow(text.split(delimiter)));
}
