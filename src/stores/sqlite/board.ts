// A key's board is a note under the key's own id. Its posts expire by the host's clock, as leases do.
import { boardOf, hasPost, putPost, type StoredBoard } from '../shared/board.js';
import { KeyFact } from '../shared/format.js';
import type { Advance, Board, Post } from '../store.js';
import type { KeyStates } from './key-states.js';
import { applyToNote } from './notes.js';

/** A key on which nobody waits pays for one look at its record. */
function readBoard(key: KeyStates): StoredBoard | undefined {
  const { file, leases } = key.transaction;
  if (key.fact(KeyFact.postedUntilMs) <= leases.hostMs) return undefined;
  const note = applyToNote(file, key.id, { op: 'readNote' }, leases.hostMs);
  return note && JSON.parse(note.text);
}

export function isPosted(key: KeyStates, line: number): boolean {
  return line !== 0 && hasPost(readBoard(key), line, key.transaction.leases.hostMs);
}

export function postOn(key: KeyStates, post: Post, advances: readonly Advance[]): Board {
  const { file, leases } = key.transaction;
  const board = readBoard(key) ?? { posts: [], totals: [] };
  const { wasPosted, isNews } = putPost(board, post, advances, leases.hostMs);
  const untilMs = Math.max(0, ...board.posts.map(([, , , expiresMs]) => expiresMs));
  const keepMs = (): number => untilMs - leases.hostMs;
  applyToNote(file, key.id, { op: 'writeNote', text: JSON.stringify(board), keepMs }, leases.hostMs);
  key.setFact(KeyFact.postedUntilMs, untilMs);
  key.keepUntil(untilMs);
  key.exists ||= untilMs > 0;
  key.wasFreed ||= isNews;
  return boardOf(board, wasPosted);
}
