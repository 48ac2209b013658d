// Some exports, such as DeepSeek's, give each figure a row of its own, with its name in one column and its size in
// another: `output_tokens,120`, and then `request_count,3`.
import { matchColumns, plainName } from './columns.js';
import type { Cell, Row, Table } from './table.js';

const SIZE_NAME = /^(amount|quantity|value)$/;
/** These differ between the figures of one row. */
const PRICE_NAME = /price|unit/;
const MAX_FIGURES = 50;

/** The table with a column for each figure, or `undefined` if it is not of this kind. */
export async function pivoted(table: Table, sample: readonly Row[]): Promise<Table | undefined> {
  const { names } = table;
  const sizeColumn = names.findIndex((name) => SIZE_NAME.test(plainName(name)));
  const own = matchColumns(names, {});
  if (sizeColumn < 0 || own.input.length + own.tokens.length + own.cost.length > 0) return undefined;
  const nameColumn = names.findIndex((_, column) => {
    const values = [...new Set(sample.map(({ cells }) => String(cells[column] ?? '')))];
    if (values.length > MAX_FIGURES) return false;
    const { input, uncached, output } = matchColumns(values, {});
    return input.length + uncached.length + output.length > 0;
  });
  if (nameColumn < 0) return undefined;

  const isShared = names.map(
    (name, column) => column !== nameColumn && column !== sizeColumn && !PRICE_NAME.test(plainName(name)),
  );
  const allNames = [...names];
  const rows: Row[] = [];
  const cellsByKey = new Map<string, (Cell | undefined)[]>();
  for await (const batch of table.batches) {
    for (const row of batch) {
      const figure = String(row.cells[nameColumn] ?? '');
      if (!allNames.includes(figure, names.length) && allNames.length < names.length + MAX_FIGURES) {
        allNames.push(figure);
      }
      const column = allNames.indexOf(figure, names.length);
      if (row.problem || column < 0) {
        rows.push({ ...row, problem: row.problem ?? 'it names yet another kind of figure' });
        continue;
      }
      const key = JSON.stringify(row.cells.filter((_, index) => isShared[index]));
      let cells = cellsByKey.get(key);
      // A figure that comes twice, as at two prices, starts another row.
      if (cells === undefined || cells[column] !== undefined) {
        cells = names.map((_, index) => row.cells[index]);
        cellsByKey.set(key, cells);
        rows.push({ line: row.line, cells });
      }
      cells[column] = row.cells[sizeColumn];
    }
  }
  // A figure that has no row is zero.
  const filled = rows.map((row) => ({
    ...row,
    cells: allNames.map((_, column) => row.cells[column] ?? (column < names.length ? undefined : 0)),
  }));
  async function* batches(): AsyncIterable<Row[]> {
    yield filled;
  }
  return { ...table, names: allNames, batches: batches() };
}
