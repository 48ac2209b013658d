// One of several processes that race for one limit. It prints how many calls it was granted.
import { setTimeout as sleep } from 'node:timers/promises';
import * as tokenweir from 'tokenweir';
import { openStore } from '../../src/stores/open.js';
import { RACES } from './races.js';

const { address, name, limit, startAtMs } = JSON.parse(process.argv[2]);
const IN_FLIGHT = 8;
const RACE_EVERY_MS = 250;

const store = await openStore(address);
const granted: Record<string, number> = {};
for (const [index, [kind, race]] of Object.entries(RACES).entries()) {
  const limiter = tokenweir.createLimiter({ name, store, limits: { raced: race.limit(limit) } });
  await limiter.peek(kind);
  await sleep(Math.max(0, startAtMs + index * RACE_EVERY_MS - Date.now()));
  granted[kind] = 0;
  const tryMany = async () => {
    for (let left = limit / IN_FLIGHT; left > 0; left--) {
      if ((await limiter.tryAcquire(kind)).allowed) granted[kind]++;
    }
  };
  await Promise.all(Array.from({ length: IN_FLIGHT }, tryMany));
}
await store.close();
console.log(JSON.stringify(granted));
