import type { UserPrice } from '../../ai/cost/types.js';
import { badInput } from '../../errors.js';
import { startOfRows } from '../../files/delimited.js';
import { startOfJsonLines } from '../../files/json-lines.js';
import { openText, peek, type TextFile } from '../../files/text.js';
import { MINUTE_MS } from '../../time/duration.js';
import { pricer } from '../prices.js';
import { MAX_CALLS, type Traffic, TrafficBuilder, type Unit } from '../traffic.js';
import { describeTotals } from '../wording.js';
import { accessLogTable, startOfAccessLog } from './access-log.js';
import { type CallOptions, CallReader } from './calls.js';
import type { NamedColumns } from './columns.js';
import { delimitedTable, findHeader } from './delimited.js';
import { jsonLinesTable } from './json-lines.js';
import { describeLayout, type Layout, layoutOf } from './layout.js';
import { pivoted } from './pivot.js';
import { spread, type TotalRow } from './spread.js';
import { AmbiguousValue, BadRow, Notes, type Row, type Table } from './table.js';

export interface ReadOptions extends Omit<CallOptions, 'price' | 'unit'> {
  /** By default requests, or where the file does not count them, tokens or else dollars. */
  unit?: Unit | undefined;
  /** The limit's period, which decides how finely totals are cut. */
  perMs?: number | undefined;
  columns?: NamedColumns | undefined;
  prices?: Readonly<Record<string, UserPrice>> | undefined;
  encoding?: string | undefined;
  skipBadRows?: boolean | undefined;
}

export interface ReadResult {
  traffic: Traffic;
  unit: Unit;
  /** Which column was taken for what. */
  columns: string;
  /** Says which lines were skipped, and what had to be assumed. */
  notes: string[];
}

/** Columns, and how dates and numbers are written, are learned from this many rows. */
const SAMPLE_ROWS = 10_000;

/** Reads CSV, TSV, JSON Lines or an access log as a stream. Whatever it cannot read for certain is an `INVALID_ARGUMENT`. */
export async function readTraffic(
  bytes: AsyncIterable<Uint8Array>,
  options: ReadOptions,
): Promise<ReadResult> {
  const { columns = {}, skipBadRows, perMs = MINUTE_MS } = options;
  const notes = new Notes();
  const opened = await sampled(openTable(await openText(bytes, options.encoding), columns, notes));
  const pivotedTable = await pivoted(opened.table, opened.sample);
  const { table, sample } = pivotedTable ? await sampled(pivotedTable) : opened;
  const { unit, layout, reader } = readerOf(table, sample, options, notes);
  const builder = new TrafficBuilder();
  const totals: TotalRow[] = [];

  const add = (row: Row): void => {
    try {
      const used = reader.read(row);
      if (used === undefined) notes.add('Rows with no usage skipped', row.line);
      else if ('endMs' in used) totals.push(used);
      else builder.add(used);
    } catch (error) {
      if (error instanceof AmbiguousValue) throw badInput(`Line ${row.line}: ${error.message}`);
      if (!(error instanceof BadRow)) throw error;
      if (reader.isFooter(row)) notes.add('Rows of totals skipped', row.line);
      else if (skipBadRows) notes.add('Bad rows skipped', row.line, error.message);
      else throw badInput(`Line ${row.line}: ${error.message}. Mend it, or give --skip-bad-rows`);
    }
  };
  for await (const rows of table.batches) {
    rows.forEach(add);
    if (builder.size + totals.length > MAX_CALLS)
      throw badInput('The file has more than 20 million calls. Replay a part of it');
  }
  const spreadTotals = totals.length > 0 ? spread(totals, builder, unit, perMs) : undefined;
  if (builder.size === 0) throw badInput(`No row can be read. ${notes.list().join('. ')}`);
  return {
    traffic: { ...builder.build(), totals: spreadTotals },
    unit,
    columns: describeLayout(layout, table.names),
    notes: [...notes.list(), ...(spreadTotals ? [describeTotals(spreadTotals, builder.size)] : [])],
  };
}

function readerOf(
  table: Table,
  sample: readonly Row[],
  options: ReadOptions,
  notes: Notes,
): { unit: Unit; layout: Layout; reader: CallReader } {
  const { unit = 'requests', columns = {}, prices } = options;
  const layout = layoutOf(table.names, sample, { unit, columns, hasOwnPrices: prices !== undefined });
  const reader = new CallReader(table, layout, sample, { ...options, unit, price: pricer(prices) }, notes);
  if (unit !== 'requests' || !reader.lacksRequestCounts) return { unit, layout, reader };
  if (options.unit === undefined && (layout.hasTokens || layout.cost.length > 0))
    return readerOf(table, sample, { ...options, unit: layout.hasTokens ? 'tokens' : 'usd' }, notes);
  throw badInput(
    'The rows are totals, and no column counts their requests. Give --unit tokens or usd, or --requests-column. If each row is one call, give --row-covers 0s',
  );
}

/** Reads ahead for a sample of rows that have no problem. The table that it returns still has all of its rows. */
async function sampled(table: Table): Promise<{ table: Table; sample: Row[] }> {
  const { head, all } = await peek(table.batches, SAMPLE_ROWS);
  const rows = head.flat();
  const sample = rows.filter(({ problem }) => !problem).slice(0, SAMPLE_ROWS);
  if (sample.length > 0) return { table: { ...table, batches: all }, sample };
  const [bad] = rows;
  throw badInput(
    bad ? `No row can be read. Line ${bad.line}: ${bad.problem}` : 'The file has no calls in it',
  );
}

/** Tells the format from the opening lines, and passes over a title above the table. */
function openTable(file: TextFile, named: NamedColumns, notes: Notes): Table {
  const { opening, lines, bodyFrom } = file;
  if (opening.trim() === '') throw badInput('The file has no calls in it');
  const noteTitles = (end: number): void => {
    for (let index = 0; index < end; index++) {
      if (/[^\s,;|"]/.test(lines[index] as string)) notes.add('Lines above the table skipped', index + 1);
    }
  };

  const firstRequest = startOfAccessLog(lines);
  if (firstRequest >= 0) {
    noteTitles(firstRequest);
    return accessLogTable(bodyFrom(firstRequest), notes);
  }
  const firstJson = startOfJsonLines(file);
  if (firstJson >= 0) {
    noteTitles(firstJson);
    return jsonLinesTable(bodyFrom(firstJson), notes);
  }
  const header = findHeader(lines, named);
  noteTitles(header.index);
  return delimitedTable(header, bodyFrom(startOfRows(lines, header)), notes);
}
