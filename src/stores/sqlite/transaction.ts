import type { Batch, Step } from '../shared/backend.js';
import { checkVersion, type StoreFile } from './file.js';
import { decodeRecord, encodeRecord } from './record.js';
import { type Occasion, StoredKey } from './stored-key.js';

// A statement costs more than a row, so all of a transaction's keys are read by one and written by one.
const READ_KEYS = `SELECT group_concat(coalesce(record, ''))
  FROM json_each(?) AS wanted LEFT JOIN keys ON keys.id = wanted.value`;
const WRITE_KEYS = `INSERT INTO keys SELECT key, value FROM json_each(?) WHERE true
  ON CONFLICT DO UPDATE SET record = excluded.record`;
const ADD_COUNTS = `INSERT INTO counters SELECT ?, value -> 0, value ->> 1 FROM json_each(?) WHERE true
  ON CONFLICT DO UPDATE SET total = total + excluded.total`;

export interface Applied {
  readonly answers: unknown[][];
  /** The keys that now have more room. */
  readonly freed: string[];
  /** How many keys are new to the file. */
  readonly added: number;
}

/** Applies the batches inside an open transaction. */
export function applyBatches(batches: readonly Batch[], occasion: Occasion): Applied {
  const { file } = occasion;
  checkVersion(file.value('PRAGMA user_version') as number);
  const ids = JSON.stringify(batches.map(({ id }) => id));
  const stored = (file.value(READ_KEYS, ids) as string).split(',');
  const rows: string[] = [];
  const freed: string[] = [];
  let added = 0;
  const answers = batches.map(({ id, orders }, index) => {
    if (id.startsWith('sheet:')) return orders.map(({ step }) => applyToSheet(file, id, step));
    const text = stored[index];
    const key = new StoredKey(id, text ? decodeRecord(text) : undefined, occasion);
    const own = orders.map(({ step, serial }) => key.apply(step, serial));
    const record = key.save();
    if (record) rows.push(`${JSON.stringify(id)}:"${encodeRecord(record)}"`);
    if (record && !text) added++;
    if (key.wasFreed) freed.push(id);
    return own;
  });
  if (rows.length > 0) file.run(WRITE_KEYS, `{${rows}}`);
  occasion.leases.write();
  return { answers, freed, added };
}

/** A counter's name is stored as JSON, which any text survives. */
function applyToSheet(file: StoreFile, id: string, step: Step): Map<string, number> | undefined {
  if (step.op === 'count') return void file.run(ADD_COUNTS, id, JSON.stringify([...step.increments]));
  const rows = file.rows('SELECT name, total FROM counters WHERE sheet = ?', id) as [string, number][];
  return new Map(rows.map(([name, total]) => [JSON.parse(name), total]));
}
