import type { StoreFile } from './file.js';
import { deleteKeys } from './stored-key.js';

const KEYS_PER_SWEEP = 256;
/** A slice is swept after half as many keys are added, so that idle ones go faster than new ones can come. */
export const ADDITIONS_PER_SWEEP = KEYS_PER_SWEEP / 2;
/** An idle key stays this long, so that one in regular use is not deleted and made again. */
const GRACE_MS = 10_000;
/** A process that falls further behind than this wakes all its waiters. */
const FREED_ROWS_KEPT = 1000;

const SLICE = `SELECT json_array(count(*), max(place), json_group_array(id) FILTER (WHERE idle_at_ms < ?))
  FROM (SELECT rowid AS place, id, record ->> 'idleAtMs' AS idle_at_ms FROM keys WHERE rowid > (SELECT after_row FROM sweep)
    ORDER BY rowid LIMIT ${KEYS_PER_SWEEP})`;

/** Deletes the idle keys in the next slice of the table. The place is kept in the file, for short-lived processes. */
export function sweep(file: StoreFile, nowMs: number): void {
  const [seen, lastRow, idle] = JSON.parse(file.value(SLICE, nowMs - GRACE_MS) as string);
  if (idle.length > 0) deleteKeys(file, idle);
  file.run('UPDATE sweep SET after_row = ?', seen < KEYS_PER_SWEEP ? 0 : lastRow);
  file.run(`DELETE FROM freed WHERE sequence <= (SELECT max(sequence) FROM freed) - ${FREED_ROWS_KEPT}`);
}
