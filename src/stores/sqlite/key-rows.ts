import { checkVersion } from '../shared/format.js';
import type { StoreFile } from './file.js';
import { decodeRecord, encodeRecord, type KeyRecord } from './record.js';

// A statement costs more than a row, so all of a transaction's keys are read by one and written by one.
const READ_KEYS = `SELECT group_concat(coalesce(record, ''))
  FROM json_each(?) AS wanted LEFT JOIN keys ON keys.id = wanted.value`;
const WRITE_KEYS = `INSERT INTO keys SELECT key, value FROM json_each(?) WHERE true
  ON CONFLICT DO UPDATE SET record = excluded.record`;
const MAX_REMEMBERED = 64;

/** The table of keys. What this connection last wrote is not read back, unless another has written since. */
export class KeyRows {
  #remembered = new Map<string, KeyRecord>();
  #dataVersion: unknown;

  /** Comes first in a transaction. The caller changes the records in place, and gives them to `write`. */
  read(file: StoreFile, ids: readonly string[]): Map<string, KeyRecord> {
    const dataVersion = file.value('PRAGMA data_version');
    if (dataVersion !== this.#dataVersion) {
      checkVersion(file.value('PRAGMA user_version') as number);
      this.forget();
      this.#dataVersion = dataVersion;
    }
    const records = new Map<string, KeyRecord>();
    const unknown: string[] = [];
    for (const id of ids) {
      const record = this.#remembered.get(id);
      if (record) records.set(id, record);
      else unknown.push(id);
    }
    if (unknown.length === 0) return records;
    const texts = (file.value(READ_KEYS, JSON.stringify(unknown)) as string).split(',');
    for (const [index, text] of texts.entries()) {
      if (text) records.set(unknown[index] as string, decodeRecord(text));
    }
    return records;
  }

  write(file: StoreFile, records: readonly (readonly [id: string, record: KeyRecord])[]): void {
    if (records.length === 0) return;
    const rows = records.map(([id, record]) => `${JSON.stringify(id)}:"${encodeRecord(record)}"`);
    file.run(WRITE_KEYS, `{${rows}}`);
    for (const [id, record] of records) {
      if (this.#remembered.size >= MAX_REMEMBERED) break;
      this.#remembered.set(id, record);
    }
  }

  /** For when the file is opened again. */
  startOver(): void {
    this.#dataVersion = undefined;
  }

  /** For when rows are deleted or a transaction fails. */
  forget(): void {
    // After `clear`, V8 would keep the old records until its next full collection.
    this.#remembered = new Map();
  }
}
