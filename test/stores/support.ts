import { join } from 'node:path';
import type { Store } from 'tokenweir';
import { afterAll, onTestFinished } from 'vitest';
import { tempFolder } from '../support/folder.js';

let names = 0;

/** A limiter name that no other test has. */
export const freshName = () => `test-${process.pid}-${names++}`;

/** Returns a maker of new paths in a folder that goes when the suite ends. */
export function tempPaths() {
  const folder = tempFolder(afterAll);
  return () => join(folder, `${freshName()}.db`);
}

export function closedAfterTest(store: Store) {
  onTestFinished(() => store.close());
  return store;
}

export const UNAVAILABLE = { code: 'STORE_UNAVAILABLE' };
/** For tests that are not about deadlines, which a loaded machine must not trip. */
export const PATIENT = '30s';

/** A post expires within a second, so a busy machine would make a process that waits look dead, and change the order. */
export function withLastingPosts(store: Store): Store {
  function ledger(...given: Parameters<Store['ledger']>) {
    const own = store.ledger(...given);
    const send = own.post.bind(own);
    own.post = (key, post, advances) => send(key, { ...post, keepMs: post.keepMs && 60_000 }, advances);
    return own;
  }
  return { ledger, close: () => store.close() };
}
