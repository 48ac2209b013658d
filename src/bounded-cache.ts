import { LRUCache } from 'lru-cache';

/** Keeps the entries that were used last. Unlike a cache with `max`, it takes memory only as it fills. */
export function boundedCache<Value extends {}>(maxEntries: number, ttlMs = 0): LRUCache<string, Value> {
  return new LRUCache({ maxSize: maxEntries, sizeCalculation: () => 1, ttl: ttlMs });
}
