// A key's board as it is stored, in JSON. ../redis/board.lua.ts does the same as `putPost`.
import type { Advance, Board, Post } from '../store.js';

/** The board is read and written whole, so it keeps only this many totals. */
export const MAX_TOTALS = 128;

export interface StoredBoard {
  posts: [id: string, line: number, text: string, expiresMs: number, status: string][];
  /** The latest to be advanced comes last. */
  totals: [name: string, total: number][];
}

export function hasPost(board: StoredBoard | undefined, inLine: number, nowMs: number): boolean {
  return board?.posts.some(([, line, , expiresMs]) => line === inLine && expiresMs > nowMs) ?? false;
}

/** Changes the board in place. `isNews` says whether other posters should look at it again. */
export function putPost(
  board: StoredBoard,
  { id, line, text, status, keepMs }: Post,
  advances: readonly Advance[],
  nowMs: number,
): { wasPosted: boolean; isNews: boolean } {
  const live = board.posts.filter(([, , , expiresMs]) => expiresMs > nowMs);
  const own = live.find((post) => post[0] === id);
  const others = live.filter((post) => post !== own);
  const isSame = own !== undefined && keepMs > 0 && own[1] === line && own[2] === text;
  board.posts = keepMs > 0 ? [...others, [id, line, text, nowMs + keepMs, status]] : others;

  const totals = new Map(live.length > 0 ? board.totals : []);
  const applied = own ? advances : [];
  for (const [name, floor, step] of applied) {
    const total = Math.max(totals.get(name) ?? floor, floor) + step;
    totals.delete(name);
    totals.set(name, total);
  }
  board.totals = [...totals].slice(-MAX_TOTALS);
  const hasMoved = applied.some(([, , step]) => step !== 0);
  return { wasPosted: own !== undefined, isNews: others.length > 0 && (hasMoved || !isSame) };
}

/** Lua writes an empty list as `{}`, which `Array.from` reads as empty too. */
export function boardOf({ posts, totals }: StoredBoard, wasPosted: boolean): Board {
  return {
    wasPosted,
    posts: Array.from(posts, ([id, line, text, , status]) => ({ id, line, text, status })),
    totals: new Map(Array.from(totals)),
  };
}
