// Making and restoring a key's `Backup`. ../redis/backup.lua.ts is the same in Lua.
//
// A deleted file stays readable to a process that has it open. So backups are made only then, from all its keys.
import {
  allHeldNanos,
  BACKED_UP,
  BUDGET_WIDTH,
  FIRST_RESTORED,
  LOST_HELD_NANOS,
  LOST_HOLD_MS,
  LOST_UNTIL_MS,
  REVISION,
} from '../../limits/budget.js';
import { restoreGrants } from '../../limits/credit.js';
import { ENDS_MS, SEEN_MS, SINCE_MS } from '../../limits/periodic.js';
import { copyOfLog, type State } from '../../limits/state.js';
import { BACKUP_HEAD_LENGTH, type Backup } from '../shared/backend.js';
import { KeyFact, LeaseEntry } from '../shared/format.js';
import { KeyStates, type Transaction } from './key-states.js';
import { decodeCharges, decodeRecord, encodeChargeRecords } from './record.js';

/** One budget or credit in a backup. */
interface SavedState {
  readonly tag: number;
  readonly sinceMs: number;
  readonly endsMs: number;
  /** The fields of `BACKED_UP`, so the revision comes first. */
  readonly counts: readonly number[];
  readonly log: readonly number[];
}

/** A backup of each of the file's keys that holds money or remembers a reset, by its id. */
export function backUpAll(transaction: Transaction): Map<string, Backup> {
  const backups = new Map<string, Backup>();
  for (const [id, text] of transaction.file.rows('SELECT id, record FROM keys') as [string, string][]) {
    const key = new KeyStates(id, decodeRecord(text), transaction);
    const resetAtMs = key.fact(KeyFact.resetAtMs);
    const states = key.moneyStates().flatMap((state) => backUpState(state.record.tag, state, key.time.nowMs));
    if (states.length > 0 || resetAtMs > 0)
      backups.set(id, [key.record.generation, resetAtMs, key.record.idleAtMs, ...states]);
  }
  return backups;
}

/** A state's part of a backup, which is nothing if it is not in use. */
function backUpState(tag: number, state: State, nowMs: number): number[] {
  if (state.get(REVISION) === 0 || state.get(ENDS_MS) <= nowMs) return [];
  const log = copyOfLog(state);
  const counts = BACKED_UP.map((field) =>
    field === LOST_HELD_NANOS ? allHeldNanos(state) : state.get(field),
  );
  return [tag, state.get(SINCE_MS), state.get(ENDS_MS), ...counts, log.length, ...log];
}

/** Writes back what the key has lost since the backup was made, and returns whether there was any. */
export function restore(key: KeyStates, backup: Backup, serial: number): boolean {
  const [generation, resetAtMs, keptUntilMs] = backup as [number, number, number];
  const { nowMs } = key.time;
  // The key was reset since, or was free to expire.
  if (resetAtMs < key.fact(KeyFact.resetAtMs) || keptUntilMs <= nowMs) return false;
  let hadLost = resetAtMs > key.fact(KeyFact.resetAtMs);
  if (hadLost) key.reset(resetAtMs, keptUntilMs);
  const isSameGeneration = generation === key.record.generation;
  for (const saved of savedStates(backup)) {
    if (
      saved.endsMs > nowMs &&
      restoreState(key.state(saved.tag, BUDGET_WIDTH), saved, isSameGeneration, nowMs)
    ) {
      key.keepUntil(saved.endsMs);
      key.exists = hadLost = true;
    }
  }
  if (hadLost && isSameGeneration) {
    // The key went back to a snapshot. Leases that it has lost must not settle as if it still had them, and those that
    // the snapshot has are in the backup's numbers already, so they must cost nothing when they are reclaimed.
    key.record.generation = serial;
    key.transaction.leases.rewriteCharges(key.id, withFullRefunds);
  }
  return hadLost;
}

function withFullRefunds(encoded: string): string {
  const charges = decodeCharges(encoded).filter(({ entry }) => entry !== LeaseEntry.refund);
  const holds = charges.filter(({ entry }) => entry === LeaseEntry.hold);
  return encodeChargeRecords([...charges, ...holds.map((hold) => ({ ...hold, entry: LeaseEntry.refund }))]);
}

function* savedStates(backup: Backup): Iterable<SavedState> {
  let at = BACKUP_HEAD_LENGTH;
  const read = (length: number): number[] => {
    at += length;
    return backup.slice(at - length, at);
  };
  while (at < backup.length) {
    const [tag, sinceMs, endsMs] = read(3) as [number, number, number];
    yield { tag, sinceMs, endsMs, counts: read(BACKED_UP.length), log: read(read(1)[0] as number) };
  }
}

/**
 * Gives a state what it lacks of a saved one whose period has not ended, and returns whether it lacked any.
 *
 * - If it is the same count, with a lower revision, the store went back to a snapshot. It takes the saved numbers.
 * - If the count began again because the key was lost, the saved numbers are added to what was spent since. The state
 *   notes them, so that another process's later backup adds only the difference, and an earlier one nothing.
 * - If the count began again in the same generation of the key, nothing was lost: the budget has renewed.
 */
function restoreState(state: State, saved: SavedState, isSameGeneration: boolean, nowMs: number): boolean {
  const isMissing = state.get(ENDS_MS) <= saved.sinceMs;
  if (isMissing) {
    for (let field = 0; field < BUDGET_WIDTH; field++) state.set(field, 0);
    state.set(SEEN_MS, nowMs);
    state.set(SINCE_MS, Math.max(nowMs, saved.sinceMs + 1));
    state.set(ENDS_MS, saved.endsMs);
  }
  const isSameCount = state.get(SINCE_MS) === saved.sinceMs;
  if (!isMissing && !isSameCount && isSameGeneration) return false;
  const known = BACKED_UP.map((field, index) => state.get(isSameCount ? field : FIRST_RESTORED + index));
  if ((saved.counts[0] as number) <= (known[0] as number)) return false;
  for (const [index, field] of BACKED_UP.entries()) {
    const count = saved.counts[index] as number;
    state.set(field, Math.max(0, state.get(field) + count - (known[index] as number)));
    state.set(FIRST_RESTORED + index, count);
  }
  state.set(LOST_UNTIL_MS, nowMs + LOST_HOLD_MS);
  if (saved.log.length > 0) restoreGrants(state, saved.log);
  return true;
}
