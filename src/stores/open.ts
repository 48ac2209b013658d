import { storeAddress } from './address.js';
import { memoryStore } from './memory/index.js';
import type { SharedOptions } from './shared/session.js';
import type { Store } from './store.js';

/** The store at an address such as `redis://…`, `sqlite:PATH` or `memory`. Only that store's driver is loaded. */
export async function openStore(text: string, folder = '.', options: SharedOptions = {}): Promise<Store> {
  const address = storeAddress(text, folder);
  if (address.kind === 'memory') return memoryStore();
  if (address.kind === 'sqlite') {
    const { sqliteStore } = await import('./sqlite/index.js');
    return sqliteStore({ path: address.path, ...options });
  }
  const { redisStore } = await import('./redis/index.js');
  const { clientFor } = await import('./redis/server.js');
  return redisStore({ client: clientFor(address), ...options });
}
