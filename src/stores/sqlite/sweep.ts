import type { StoreFile } from './file.js';
import { deleteKeys } from './key-states.js';
import { decodeIdleAtMs, HEAD_LENGTH } from './record.js';

const KEYS_PER_SWEEP = 256;
/** A slice is swept after half as many keys are added, so that idle ones go faster than new ones can come. */
export const ADDITIONS_PER_SWEEP = KEYS_PER_SWEEP / 2;
/** An idle key stays this long, so that one in regular use is not deleted and made again. */
const GRACE_MS = 10_000;
/** A process that falls further behind than this wakes all its waiters. */
const FREED_ROWS_KEPT = 1000;

const SLICE = `SELECT json_group_array(json_array(place, id, substr(record, 1, ${HEAD_LENGTH})))
  FROM (SELECT rowid AS place, * FROM keys WHERE rowid > (SELECT after_row FROM sweep) ORDER BY rowid LIMIT ${KEYS_PER_SWEEP})`;

const EXPIRED_NOTES = `SELECT id FROM notes WHERE expires_ms <= ? LIMIT ${KEYS_PER_SWEEP}`;

/**
 * Deletes some expired notes, and the idle keys in the next slice of the table.
 * The place is kept in the file, for short-lived processes.
 */
export function sweep(file: StoreFile, nowMs: number): void {
  const rows: [place: number, id: string, head: string][] = JSON.parse(file.value(SLICE) as string);
  const idle = rows.filter(([, , head]) => decodeIdleAtMs(head) < nowMs - GRACE_MS).map(([, id]) => id);
  if (idle.length > 0) deleteKeys(file, idle);
  file.run(`DELETE FROM notes WHERE id IN (${EXPIRED_NOTES})`, nowMs);
  file.run('UPDATE sweep SET after_row = ?', rows[KEYS_PER_SWEEP - 1]?.[0] ?? 0);
  file.run(`DELETE FROM freed WHERE sequence <= (SELECT max(sequence) FROM freed) - ${FREED_ROWS_KEPT}`);
}
