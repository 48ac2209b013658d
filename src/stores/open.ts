import { resolve } from 'node:path';
import { TokenweirError } from '../errors.js';
import { memoryStore } from './memory/index.js';
import type { Store } from './store.js';

/**
 * The store that `redis://…`, `rediss://…`, `sqlite:PATH` or `memory` names. Only that store's driver is loaded.
 * A relative path starts from `directory`.
 */
export async function openStore(address: string, directory = '.'): Promise<Store> {
  const text = address.trim();
  if (text === 'memory') return memoryStore();
  const path = /^sqlite:(?:\/\/)?(.+)$/i.exec(text)?.[1];
  if (path) {
    const { sqliteStore } = await import('./sqlite/index.js');
    return sqliteStore({ path: path === ':memory:' ? path : resolve(directory, path) });
  }
  if (/^rediss?:\/\//i.test(text)) {
    const { redisStore } = await import('./redis/index.js');
    return redisStore({ url: text });
  }
  // The address is not repeated, since a mistyped URL may still hold a password.
  throw new TokenweirError(
    'INVALID_ARGUMENT',
    'The store must be redis://HOST, rediss://HOST, sqlite:PATH or memory',
  );
}
