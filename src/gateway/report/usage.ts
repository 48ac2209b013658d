// How usage is stored. Each day has a counter set, `usage 2026-12-31`, which a fleet shares. A row's counters are named
// like `usd["2026-12-31","search","gpt-4.1","alice","azure","indexing"]`, and a call adds to one row in one step.
//
// Format 1 had a set for each month, `usage 2026-12`, whose names end after the model. Those are read where they lie.
//
// A month of 10,000 members is over a million counters, which take many seconds to read. So a large day that is over is
// also kept *packed*, as rows of JSON in notes. A packed day is filed under the number of writes that its set had had,
// so a late write makes it be packed again. The counters stay the only record, and lost notes cost only time.
import { type CallRecord, limitTokens } from '../../ai/gateway.js';
import type { Ledger } from '../../stores/store.js';
import { DAY_MS } from '../../time/duration.js';
import { giveWay, type Pause, shortRest, slices, sortInSlices, withPauses } from './slices.js';
import type { UsageTotals } from './snapshot.js';

/** In the order in which they are stored. */
export const COLUMNS = ['day', 'tenant', 'model', 'member', 'upstream', 'tag'] as const;
export const COUNTERS = [
  'requests',
  'inputTokens',
  'outputTokens',
  'cachedTokens',
  'usd',
  'estimatedUsd',
  'unpricedCalls',
] as const;

/** Places in `Counts`. */
export const [INPUT_TOKENS, OUTPUT_TOKENS, USD] = [1, 2, 4] as const;

export type Column = (typeof COLUMNS)[number];
/** Whose usage it is, and of what. */
export type Names = Record<Exclude<Column, 'day'>, string>;
/** In the order of `COUNTERS`. Dollars are in billionths, since a store's counters are whole numbers. */
export type Counts = [number, number, number, number, number, number, number];
/** Its names are in the order of `COLUMNS`. In format 1 they end after the model. */
export type Row = readonly [names: [day: string, tenant: string, model: string, ...string[]], counts: Counts];

type Charge = Pick<CallRecord, 'usage' | 'usd' | 'estimatedUsd'> & { readonly unpriced?: boolean };

export interface StoredDay {
  /** In UTC, as `2026-12-31`. */
  readonly day: string;
  /** It changes whenever the day's rows do. */
  readonly writes: number;
}

const NANOS = 1e9;
const WRITES = 'writes';
const ROWS_PER_NOTE = 250;
const NOTES_PER_READ = 4;
const PACKED_WITHIN_MS = 5 * 60_000;
const PACKED_KEPT_MS = 400 * DAY_MS;

export function dayOf(atMs: number): string {
  return new Date(atMs).toISOString().slice(0, 10);
}

export function monthOf(atMs: number): string {
  return dayOf(atMs).slice(0, 7);
}

export function lastDayOf(month: string): string {
  const date = new Date(month);
  return dayOf(date.setUTCMonth(date.getUTCMonth() + 1, 0));
}

/** Both ends are included. */
export function daysBetween(from: string, to: string): string[] {
  const length = (Date.parse(to) - Date.parse(from)) / DAY_MS + 1;
  return Array.from({ length }, (_, index) => dayOf(Date.parse(from) + index * DAY_MS));
}

export function noCounts(): Counts {
  return [0, 0, 0, 0, 0, 0, 0];
}

/** `requests` is 0 for a charge that belongs to a request which is counted elsewhere. */
export function countsOf(charge: Charge, requests: number): Counts {
  const { usage, usd, estimatedUsd, unpriced = false } = charge;
  const { inputTokens, outputTokens } = limitTokens(usage);
  const { round } = Math;
  return [
    requests,
    round(inputTokens),
    round(outputTokens),
    round(usage.cacheReadTokens),
    round(usd * NANOS),
    round(estimatedUsd * NANOS),
    Number(unpriced),
  ];
}

export function addCounts(sum: Counts, counts: Counts, sign: 1 | -1 = 1): void {
  for (let index = 0; index < sum.length; index++) (sum[index] as number) += sign * (counts[index] as number);
}

export function usageTotals(counts: Counts = noCounts()): UsageTotals {
  const [requests, inputTokens, outputTokens, , usd, estimatedUsd, unpricedCalls] = counts;
  return {
    requests,
    inputTokens,
    outputTokens,
    usd: usd / NANOS,
    estimatedUsd: estimatedUsd / NANOS,
    unpricedCalls,
  };
}

/** Counts added up by name. */
export class Totals extends Map<string, Counts> {
  add(name: string, counts: Counts): void {
    const sum = this.get(name);
    if (sum) addCounts(sum, counts);
    else this.set(name, [...counts]);
  }
}

export function byText(a: string, b: string): number {
  return a < b ? -1 : Number(a > b);
}

/**
 * One day's rows, put together from counters that come in any order. Until they are read they are one list of numbers, and
 * no object each, since whatever outlives a garbage collection makes that collection longer.
 */
class DayRows {
  /** Where each row's counts begin, by the JSON of its names. */
  readonly #starts = new Map<string, number>();
  readonly #counts: number[] = [];

  get size(): number {
    return this.#starts.size;
  }

  set(id: string, counter: string, total: number): void {
    let start = this.#starts.get(id);
    if (start === undefined) {
      start = this.#counts.length;
      this.#starts.set(id, start);
      this.#counts.push(...noCounts());
    }
    this.#counts[start + (COUNTERS as readonly string[]).indexOf(counter)] = total;
  }

  *[Symbol.iterator](): Generator<Row> {
    for (const [id, start] of this.#starts) yield [JSON.parse(id), this.#countsAt(start)];
  }

  /** Lists of rows, as JSON. They are sorted, so that two gateways that pack a day at once write the same notes. */
  async *packed(pause: Pause): AsyncGenerator<string> {
    const jsonOf = (id: string): string => `[${id},[${this.#countsAt(this.#starts.get(id) as number)}]]`;
    for await (const ids of slices(
      await sortInSlices([...this.#starts.keys()], byText, pause),
      ROWS_PER_NOTE,
      pause,
    ))
      yield `[${ids.map(jsonOf)}]`;
  }

  #countsAt(start: number): Counts {
    return this.#counts.slice(start, start + COUNTERS.length) as Counts;
  }
}

/** Writes and reads usage. Its reads reject while the store is down. */
export class UsageBook {
  readonly #ledger: Ledger;
  #today = { number: 0, day: '', set: '' };

  constructor(ledger: Ledger) {
    this.#ledger = ledger;
  }

  add({ tenant, model, member, upstream, tag }: Names, counts: Counts, nowMs: number): void {
    if (Math.floor(nowMs / DAY_MS) !== this.#today.number) this.#startDay(nowMs);
    const { day, set } = this.#today;
    const id = JSON.stringify([day, tenant, model, member, upstream, tag]);
    const increments = new Map<string, number>().set(WRITES, 1);
    counts.forEach((count, index) => {
      if (count > 0) increments.set(COUNTERS[index] + id, count);
    });
    void this.#ledger.count(set, increments);
  }

  /** A failed attempt may have been charged, and that belongs to its own upstream. */
  addCall(names: Names, record: CallRecord, requests: number, nowMs: number): void {
    const counts = countsOf(record, requests);
    for (const attempt of record.attemptDetails) {
      const { upstream = '' } = attempt;
      if (upstream === names.upstream || attempt.usd === 0) continue;
      const elsewhere = countsOf(attempt, 0);
      this.add({ ...names, upstream }, elsewhere, nowMs);
      addCounts(counts, elsewhere, -1);
    }
    this.add(names, counts, nowMs);
  }

  #startDay(nowMs: number): void {
    const day = dayOf(nowMs);
    this.#today = { number: Math.floor(nowMs / DAY_MS), day, set: `usage ${day}` };
    // At a random time, so that one gateway of a fleet does the work and the others find it done.
    const pack = (): void => void this.#packMonthBefore(nowMs).catch(() => {});
    setTimeout(pack, Math.random() * PACKED_WITHIN_MS).unref();
  }

  /** Spares a month's first reader the packing. If it fails, that reader does it. */
  async #packMonthBefore(nowMs: number): Promise<void> {
    for (const stored of await this.days(dayOf(nowMs - 31 * DAY_MS), dayOf(nowMs - DAY_MS)))
      if (!(await this.#ledger.readNote(noteKey(stored, 0)))) await this.rows(stored, shortRest);
  }

  /** Every day from the first to the last, with or without usage. */
  async days(from: string, to: string): Promise<StoredDay[]> {
    const days: StoredDay[] = [];
    const read = async (day: string): Promise<StoredDay> => {
      const counters = await this.#ledger.counters(`usage ${day}`, [WRITES]);
      return { day, writes: counters.get(WRITES) ?? 0 };
    };
    for await (const slice of slices(daysBetween(from, to), 32))
      days.push(...(await Promise.all(slice.map(read))));
    return days;
  }

  /** Each row is made as it is asked for, and is the caller's to change. */
  async rows(stored: StoredDay, pause: Pause = giveWay): Promise<Iterable<Row>> {
    if (stored.writes === 0) return [];
    const isOver = stored.day < dayOf(Date.now());
    const notes = isOver ? await this.#readPacked(stored, pause) : undefined;
    if (notes) return unpacked(notes);
    const rows = (await this.#readSet(`usage ${stored.day}`, pause)).get(stored.day) ?? new DayRows();
    if (isOver && rows.size > ROWS_PER_NOTE) await this.#writePacked(stored, rows, pause);
    return rows;
  }

  /** What format 1 stored for a month, by day. */
  formatOneRows(month: string, pause: Pause = giveWay): Promise<ReadonlyMap<string, Iterable<Row>>> {
    return this.#readSet(`usage ${month}`, pause);
  }

  async #readSet(set: string, pause: Pause): Promise<Map<string, DayRows>> {
    const days = new Map<string, DayRows>();
    for await (const page of withPauses(this.#ledger.counterPages(set), pause)) {
      for (const [name, total] of page) {
        if (name === WRITES) continue;
        const idAt = name.indexOf('[');
        const day = name.slice(idAt + 2, idAt + 12);
        const rows = days.get(day) ?? (days.set(day, new DayRows()).get(day) as DayRows);
        rows.set(name.slice(idAt), name.slice(0, idAt), total);
      }
    }
    return days;
  }

  /** Each note begins with how many the day has. */
  async #writePacked(stored: StoredDay, rows: DayRows, pause: Pause): Promise<void> {
    const count = Math.ceil(rows.size / ROWS_PER_NOTE);
    let index = 0;
    for await (const json of rows.packed(pause))
      await this.#ledger.writeNote(noteKey(stored, index++), count + json, PACKED_KEPT_MS);
  }

  /** The JSON in the day's notes, unless one is missing. */
  async #readPacked(stored: StoredDay, pause: Pause): Promise<string[] | undefined> {
    const lists: string[] = [];
    for (let first = 0; ; first += NOTES_PER_READ) {
      const keys = Array.from({ length: NOTES_PER_READ }, (_, index) => noteKey(stored, first + index));
      for (const note of await Promise.all(keys.map((key) => this.#ledger.readNote(key)))) {
        if (!note) return undefined;
        if (lists.push(note.text.slice(note.text.indexOf('['))) === Number.parseInt(note.text, 10))
          return lists;
      }
      await pause();
    }
  }
}

function noteKey({ day, writes }: StoredDay, index: number): string {
  return `usage ${day} ${writes} ${index}`;
}

function* unpacked(lists: readonly string[]): Generator<Row> {
  for (const json of lists) yield* JSON.parse(json) as Row[];
}
