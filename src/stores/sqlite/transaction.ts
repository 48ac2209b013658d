import type { Batch, Step } from '../shared/backend.js';
import { checkVersion, type StoreFile } from './file.js';
import { type KeyRecord, type Occasion, StoredKey } from './stored-key.js';

// A statement costs more than a row, so all of a transaction's keys are read by one and written by one.
const READ_KEYS = `SELECT '[' || group_concat(coalesce(record, 'null')) || ']'
  FROM json_each(?) AS wanted LEFT JOIN keys ON keys.id = wanted.value`;
const WRITE_KEYS = 'REPLACE INTO keys SELECT value ->> 0, value -> 1 FROM json_each(?)';
const ADD_COUNTS = `INSERT INTO counters SELECT ?, value -> 0, value ->> 1 FROM json_each(?) WHERE true
  ON CONFLICT DO UPDATE SET total = total + excluded.total`;

/** Applies the batches inside an open transaction. Returns their answers, and the keys that now have more room. */
export function applyBatches(
  batches: readonly Batch[],
  occasion: Occasion,
): { answers: unknown[][]; freed: string[] } {
  const { file } = occasion;
  checkVersion(file.value('PRAGMA user_version') as number);
  const ids = JSON.stringify(batches.map(({ id }) => id));
  const records: (KeyRecord | null)[] = JSON.parse(file.value(READ_KEYS, ids) as string);
  const rows: [string, KeyRecord][] = [];
  const freed: string[] = [];
  const answers = batches.map(({ id, orders }, index) => {
    if (id.startsWith('sheet:')) return orders.map(({ step }) => applyToSheet(file, id, step));
    const key = new StoredKey(id, records[index] ?? null, occasion);
    const own = orders.map(({ step, serial }) => key.apply(step, serial));
    const record = key.save();
    if (record) rows.push([id, record]);
    if (key.wasFreed) freed.push(id);
    return own;
  });
  if (rows.length > 0) file.run(WRITE_KEYS, JSON.stringify(rows));
  return { answers, freed };
}

/** A counter's name is stored as JSON, which any text survives. */
function applyToSheet(file: StoreFile, id: string, step: Step): Map<string, number> | undefined {
  if (step.op === 'count') return void file.run(ADD_COUNTS, id, JSON.stringify([...step.increments]));
  const rows = file.rows('SELECT name, total FROM counters WHERE sheet = ?', id) as [string, number][];
  return new Map(rows.map(([name, total]) => [JSON.parse(name), total]));
}
