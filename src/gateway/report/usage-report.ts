import { csvCell } from '../../files/csv-cell.js';
import { eachInSlices, giveWay, jsonInSlices, SLICE_SIZE, slices, sortInSlices } from './slices.js';
import {
  addCounts,
  byText,
  COLUMNS,
  COUNTERS,
  type Column,
  type Counts,
  noCounts,
  type Row,
  type StoredDay,
  Totals,
  type UsageBook,
  usageTotals,
} from './usage.js';

export interface UsageQuery {
  /** The first and last day, in UTC. */
  readonly from: string;
  readonly to: string;
  readonly by: readonly Column[];
  /** A row counts if it has one of these names in each of these columns. */
  readonly filters: ReadonlyMap<Column, readonly string[]>;
}

/** A tenant of the file. Its usage is stored under one name, and shown under the other. */
export interface TenantNames {
  readonly name: string;
  readonly storedName: string;
}

/** Its names are in the order of the query's `by`. */
type Group = readonly [names: string[], counts: Counts];

/** Today's name for each stored name of the file's tenants. */
export async function shownNames(tenants: readonly TenantNames[]): Promise<Map<string, string>> {
  const names = new Map<string, string>();
  await eachInSlices(tenants, ({ name, storedName }) => names.set(storedName, name));
  return names;
}

/** One answer of `/usage`, to be read once. It is sent as it is read from the store, a day at a time. */
export class UsageReport {
  readonly #book: UsageBook;
  readonly #query: UsageQuery;
  readonly #days: readonly StoredDay[];
  readonly #shownNames: ReadonlyMap<string, string>;
  readonly #totals = { tenants: new Totals(), models: new Totals(), days: new Totals() };

  /** Rejects if the store is down, while the caller can still be told so. */
  static async open(
    book: UsageBook,
    query: UsageQuery,
    tenants: readonly TenantNames[],
  ): Promise<UsageReport> {
    return new UsageReport(book, query, await book.days(query.from, query.to), await shownNames(tenants));
  }

  private constructor(
    book: UsageBook,
    query: UsageQuery,
    days: readonly StoredDay[],
    names: ReadonlyMap<string, string>,
  ) {
    this.#book = book;
    this.#query = query;
    this.#days = days;
    this.#shownNames = names;
  }

  async *json(): AsyncGenerator<string> {
    const { from, to, by, filters } = this.#query;
    const month = from.slice(0, 7);
    await eachInSlices(this.#shownNames.values(), (name) => {
      if (filters.get('tenant')?.includes(name) ?? true) this.#totals.tenants.set(name, noCounts());
    });
    yield `{"month":${JSON.stringify(to.startsWith(month) ? month : null)},"from":"${from}","to":"${to}","rows":`;
    yield* jsonInSlices('[]', this.#groups(), (group) => rowJson(by, group));
    for (const [field, totals] of Object.entries(this.#totals)) {
      yield `,"${field}":`;
      yield* jsonInSlices(
        '{}',
        slices(totals, SLICE_SIZE, giveWay),
        ([name, counts]) => `${JSON.stringify(name)}:${JSON.stringify(usageTotals(counts))}`,
      );
    }
    const total = noCounts();
    for (const counts of this.#totals.days.values()) addCounts(total, counts);
    yield `,"total":${JSON.stringify(usageTotals(total))}}`;
  }

  async *csv(): AsyncGenerator<string> {
    const line = (cells: readonly (string | number)[]): string => `${cells.join(',')}\r\n`;
    const lineOf = ([names, counts]: Group): string => {
      const { usd, estimatedUsd, unpricedCalls } = usageTotals(counts);
      return line([
        ...names.map(csvCell),
        ...counts.slice(0, 4),
        decimal(usd),
        decimal(estimatedUsd),
        unpricedCalls,
      ]);
    };
    yield line([...this.#query.by, ...COUNTERS]);
    for await (const slice of this.#groups()) yield slice.map(lineOf).join('');
  }

  /** In order of day, if they are grouped by it, and then of their other names. It adds up `#totals` on the way. */
  async *#groups(): AsyncGenerator<Group[]> {
    const { by, filters } = this.#query;
    const { tenants, models, days } = this.#totals;
    const indexes = by.map((column) => COLUMNS.indexOf(column));
    const tests = Array.from(filters, ([column, allowed]) => [COLUMNS.indexOf(column), allowed] as const);
    const groups = new Map<string, Group>();
    const add = ([names, counts]: Row): void => {
      names[1] = this.#shownNames.get(names[1]) ?? names[1];
      if (!tests.every(([index, allowed]) => allowed.includes(names[index] ?? ''))) return;
      days.add(names[0], counts);
      tenants.add(names[1], counts);
      models.add(names[2], counts);
      const own = indexes.map((index) => names[index] ?? '');
      const id = own.length === 1 ? (own[0] as string) : JSON.stringify(own);
      const group = groups.get(id);
      if (group) addCounts(group[1], counts);
      else groups.set(id, [own, counts]);
    };

    let formatOne: ReadonlyMap<string, Iterable<Row>> | undefined;
    for (const stored of this.#days) {
      const { day } = stored;
      if (!formatOne || day.endsWith('-01')) formatOne = await this.#book.formatOneRows(day.slice(0, 7));
      await eachInSlices(formatOne.get(day) ?? [], add, giveWay);
      await eachInSlices(await this.#book.rows(stored), add, giveWay);
      if (!by.includes('day') && stored !== this.#days.at(-1)) continue;
      for await (const ids of slices(
        await sortInSlices([...groups.keys()], byText, giveWay),
        SLICE_SIZE,
        giveWay,
      ))
        yield ids.map((id) => groups.get(id) as Group);
      groups.clear();
    }
  }
}

function rowJson(by: readonly Column[], [names, counts]: Group): string {
  const { requests, inputTokens, outputTokens, usd, estimatedUsd, unpricedCalls } = usageTotals(counts);
  const named = by.map((column, index) => `"${column}":${JSON.stringify(names[index])}`);
  const tokens = `"inputTokens":${inputTokens},"outputTokens":${outputTokens},"cachedTokens":${counts[3]}`;
  const money = `"usd":${usd},"estimatedUsd":${estimatedUsd},"unpricedCalls":${unpricedCalls}`;
  return `{${named},"requests":${requests},${tokens},${money}}`;
}

function decimal(usd: number): string {
  return usd.toFixed(9).replace(/\.?0+$/, '');
}
