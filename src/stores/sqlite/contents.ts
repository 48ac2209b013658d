import {
  AMOUNT,
  appendEntry,
  entryCount,
  FIELD_AFTER_LOG,
  readEntry,
  TIME_MS,
} from '../../limits/ring-log.js';
import { copyOfLog, OPEN } from '../../limits/state.js';
import type { Contents, Item, KeyContents, StateContents, WindowContents } from '../shared/contents.js';
import { StoreFile } from './file.js';
import { deleteKeys } from './key-states.js';
import {
  blankRecord,
  decodeCharges,
  decodeRecord,
  encodeChargeRecords,
  encodeRecord,
  type StateRecord,
} from './record.js';
import { StoredState } from './stored-state.js';

/** The table also has keys' boards, which mean nothing in another store. */
const NOTES = "SELECT * FROM notes WHERE id > ? AND id LIKE 'note:%' ORDER BY id";
const ROWS_PER_PAGE = 500;
const WINDOW_USED = FIELD_AFTER_LOG;
const WINDOW_WIDTH = WINDOW_USED + 1;
/** A budget of format 1 is as wide as a window, but has a time since 1970 where a window has its count of entries. */
const MAX_WINDOW_ENTRIES = 1e9;

export class SqliteContents implements Contents {
  readonly #file: StoreFile;

  constructor(path: string) {
    this.#file = new StoreFile(path, true);
  }

  *read(): Iterable<Item[]> {
    for (const rows of this.#pages<[string, string]>('SELECT id, record FROM keys WHERE id > ? ORDER BY id'))
      yield rows.map(([id, record]) => this.#readKey(id, record));
    for (const rows of this.#pages<[string, number, string]>(NOTES))
      yield rows.map(([id, expiresMs, text]) => ({ kind: 'note', id, expiresMs, text }));
    for (const [id] of this.#file.rows('SELECT DISTINCT sheet FROM counters') as [string][]) {
      const sql = 'SELECT name, total FROM counters WHERE name > ? AND sheet = ? ORDER BY name';
      for (const totals of this.#pages<[string, number]>(sql, id)) yield [{ kind: 'counters', id, totals }];
    }
  }

  /** The query's first value is the name after which a page starts, and its first column is that name. */
  *#pages<Row extends [string, ...unknown[]]>(sql: string, ...values: string[]): Iterable<Row[]> {
    const pageAfter = (name: string): Row[] =>
      this.#file.rows(`${sql} LIMIT ${ROWS_PER_PAGE}`, name, ...values) as Row[];
    for (let rows = pageAfter(''); rows.length > 0; rows = pageAfter((rows.at(-1) as Row)[0])) yield rows;
  }

  #readKey(id: string, text: string): KeyContents {
    const { generation, seenMs, pausedUntilMs, idleAtMs, states } = decodeRecord(text);
    const leases = this.#file.rows('SELECT lease, expires_ms, charge FROM leases WHERE key = ?', id) as [
      number,
      number,
      string,
    ][];
    return {
      kind: 'key',
      id,
      generation,
      seenMs,
      pausedUntilMs,
      keptUntilMs: idleAtMs,
      states: states.map((record) => contentsOf(new StoredState(record, this.#file, id))),
      leases: leases.map(([serial, expiresMs, charge]) => ({
        serial,
        expiresMs,
        charges: decodeCharges(charge),
      })),
    };
  }

  write(items: readonly Item[]): void {
    const file = this.#file;
    file.transact(() => {
      for (const item of items) {
        if (item.kind === 'key') this.#writeKey(item);
        else if (item.kind === 'note')
          file.run('INSERT OR REPLACE INTO notes VALUES (?, ?, ?)', item.id, item.expiresMs, item.text);
        else
          for (const total of item.totals)
            file.run('INSERT OR REPLACE INTO counters VALUES (?, ?, ?)', item.id, ...total);
      }
    });
  }

  #writeKey({ id, generation, seenMs, pausedUntilMs, keptUntilMs, states, leases }: KeyContents): void {
    const file = this.#file;
    deleteKeys(file, [id]);
    const record = { ...blankRecord(), generation, seenMs, pausedUntilMs, idleAtMs: keptUntilMs };
    for (const state of states) record.states.push(this.#writeState(id, state));
    for (const { serial, expiresMs, charges } of leases) {
      file.run('INSERT INTO leases VALUES (?, ?, ?, ?)', id, serial, expiresMs, encodeChargeRecords(charges));
      record.reclaimAtMs = Math.min(record.reclaimAtMs, expiresMs);
    }
    file.run('INSERT INTO keys VALUES (?, ?)', id, encodeRecord(record));
  }

  #writeState(id: string, contents: StateContents | WindowContents): StateRecord {
    const fields = 'entries' in contents ? new Array(WINDOW_WIDTH).fill(0) : [...contents.fields];
    const state = new StoredState(
      { tag: contents.tag, fields, log: undefined, pagedLength: 0, pages: undefined },
      this.#file,
      id,
    );
    if ('entries' in contents) {
      state.set(OPEN, contents.open);
      state.set(WINDOW_USED, contents.used);
      for (const entry of contents.entries) appendEntry(state, ...entry);
    } else if (contents.log.length > 0) {
      state.log = [...contents.log];
    }
    state.save();
    return state.record;
  }

  close(): Promise<void> {
    return this.#file.close();
  }
}

function contentsOf(state: StoredState): StateContents | WindowContents {
  const { tag, fields } = state.record;
  if (fields.length !== WINDOW_WIDTH || entryCount(state) > MAX_WINDOW_ENTRIES)
    return { tag, fields, log: copyOfLog(state) };
  const entries = Array.from(
    { length: entryCount(state) },
    (_, index) => [readEntry(state, index, TIME_MS), readEntry(state, index, AMOUNT)] as const,
  );
  return { tag, open: state.get(OPEN), used: state.get(WINDOW_USED), entries };
}
