import type { StoreFile } from './file.js';
import { deleteKeys } from './stored-key.js';

/** A slice is swept after half as many keys are used, so that idle ones go faster than new ones can come. */
export const KEYS_PER_SWEEP = 1024;
/** An idle key stays this long, so that one in regular use is not deleted and made again. */
const GRACE_MS = 10_000;
/** A process that falls further behind than this wakes all its waiters. */
const FREED_ROWS_KEPT = 1000;

const SLICE = `SELECT json_array(count(*), max(id), json_group_array(id) FILTER (WHERE record ->> 'idleAtMs' < ?))
  FROM (SELECT * FROM keys WHERE id > (SELECT after_key FROM sweep) ORDER BY id LIMIT ${KEYS_PER_SWEEP})`;

/** Deletes the idle keys in the next slice of the table. The place is kept in the file, for short-lived processes. */
export function sweep(file: StoreFile, nowMs: number): void {
  const [seen, lastKey, idle] = JSON.parse(file.value(SLICE, nowMs - GRACE_MS) as string);
  if (idle.length > 0) deleteKeys(file, idle);
  file.run('UPDATE sweep SET after_key = ?', seen < KEYS_PER_SWEEP ? '' : lastKey);
  file.run(`DELETE FROM freed WHERE sequence <= (SELECT max(sequence) FROM freed) - ${FREED_ROWS_KEPT}`);
}
