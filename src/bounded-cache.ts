import { LRUCache } from 'lru-cache';

/**
 * Keeps the entries that were used last, for `ttlMs` if that is given. It takes memory only as it fills, whereas
 * `LRUCache`'s own `max` allocates it all at once, which is costly if a fetch is made for each request.
 */
export function boundedCache<Value extends {}>(maxEntries: number, ttlMs = 0): LRUCache<string, Value> {
  return new LRUCache({ maxSize: maxEntries, sizeCalculation: () => 1, ttl: ttlMs });
}
