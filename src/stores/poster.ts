import { boardOf, putPost, type StoredBoard } from './shared/board.js';
import type { Board, Ledger } from './store.js';

/** Puts a post on a board, or with a `keepMs` of 0 removes it, and gives all the posts that are there. */
export type Poster = (id: string, text: string, keepMs: number) => Promise<Board['posts']>;

/** The board at a key. A store in this process's memory has none, so it gets one that only this poster sees. */
export function posterAt(ledger: Ledger, key: string): Poster {
  const own: StoredBoard = { posts: [], totals: [] };
  return async (id, text, keepMs) => {
    const post = { id, line: 0, text, status: '', keepMs };
    if (ledger.post) return (await ledger.post(key, post, [])).posts;
    return boardOf(own, putPost(own, post, [], Date.now()).wasPosted).posts;
  };
}
