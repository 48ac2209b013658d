// npm run bench:stores -- [--only 'Redis, one limit'] [--rounds 7] [--seconds 0.3]
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { startRedis } from '../../test/support/redis-server.js';
import { compile, measure } from '../support/compile.js';
import { type Entrant, medianRatio, readFlags, startEntrant, takeTurns } from '../support/rounds.js';
import { median, printMachine, printTable, times } from '../support/table.js';
import { RACES } from './races.js';

const { rounds, seconds, isWanted } = readFlags({ rounds: 7, seconds: 0.3 });
/** The compiler warms up by the count of calls, so a slow entrant must not get fewer. */
const WARM_UP = { leastDecisions: 20_000 };
const RACE_TITLE = 'Four processes race for a limit';
const TITLES: Record<string, string> = {
  single: 'rate-limiter-flexible, RateLimiterRedis',
  union: 'rate-limiter-flexible, RateLimiterUnion',
  ping: 'a bare PING',
  floorOfOne: 'a function that only rewrites a record',
  floorOfThree: 'a function that only rewrites a record',
  bareUpdates: 'bare libsql updates',
  fixedWindow: 'one fixed window',
  fixedWindows: 'three fixed windows',
  tokenBuckets: 'three token buckets',
  mixed: 'bucket, sliding and fixed window',
  leases: 'bucket, slot and budget, taken and settled',
};

/** The first entrant of each is the peer. */
const COMPARISONS = [
  {
    title: 'Redis, one limit, one at a time',
    inFlight: 1,
    names: ['single', 'fixedWindow', 'floorOfOne', 'ping'],
  },
  { title: 'Redis, three limits, one at a time', inFlight: 1, names: ['union', 'fixedWindows', 'leases'] },
  {
    title: 'Redis, three limits, 256 in flight',
    names: ['union', 'fixedWindows', 'tokenBuckets', 'mixed', 'leases', 'floorOfThree'],
  },
  { title: 'Redis, one hot key, 256 in flight', keyCount: 1, names: ['union', 'fixedWindows'] },
  { title: 'SQLite, one at a time', inFlight: 1, names: ['bareUpdates', 'fixedWindows', 'leases'] },
  { title: 'SQLite, 256 in flight', names: ['bareUpdates', 'fixedWindows', 'mixed', 'leases'] },
];

const entrantScript = compile(new URL('entrant.ts', import.meta.url));
const folder = mkdtempSync(join(tmpdir(), 'tokenweir-bench-'));
const redis = await startRedis();
let files = 0;
const newFile = () => `sqlite:${join(folder, `${files++}.db`)}`;

async function race() {
  const racer = compile(new URL('racer.ts', import.meta.url));
  const limit = 1000;
  const rows = Object.entries(RACES).map(([kind, { admits = limit }]) => ({
    limit: kind,
    'must admit': admits,
  }));
  for (const [store, address] of Object.entries({ Redis: redis.url, SQLite: newFile() })) {
    const task = { address, name: 'race', limit, startAtMs: Date.now() + 1000 };
    const results = await Promise.all([1, 2, 3, 4].map(() => measure(racer, task)));
    for (const row of rows) {
      const shares: number[] = results.map((granted) => granted[row.limit]);
      const total = shares.reduce((sum, share) => sum + share);
      Object.assign(row, { [store]: `${total} (${shares.join(' + ')})` });
      if (total !== row['must admit']) process.exitCode = 1;
    }
  }
  printTable(`${RACE_TITLE}, each trying ${limit} times`, rows);
}

async function redisCpuMicros() {
  const info = await redis.client.info('cpu');
  const micros = (kind: string) => 1e6 * Number(new RegExp(`used_cpu_${kind}:(\\S+)`).exec(info)?.[1]);
  return micros('user') + micros('sys');
}

async function runRound(entrant: Entrant) {
  const redisBefore = await redisCpuMicros();
  const { decisions, elapsedMs, cpuMicros } = await entrant.ask({ seconds });
  return {
    perSecond: (1000 * decisions) / elapsedMs,
    nodeMicros: cpuMicros / decisions,
    redisMicros: ((await redisCpuMicros()) - redisBefore) / decisions,
  };
}

async function compare({ title, names, inFlight = 256, keyCount = 10_000 }: (typeof COMPARISONS)[number]) {
  const isRedis = title.startsWith('Redis');
  await redis.client.flushall();
  const entrants = await Promise.all(
    names.map((entrant) =>
      startEntrant(entrantScript, { entrant, address: isRedis ? redis.url : newFile(), keyCount, inFlight }),
    ),
  );
  for (const entrant of entrants) await entrant.ask(WARM_UP);
  const results = await takeTurns(entrants, rounds, runRound);
  await Promise.all(entrants.map((entrant) => entrant.stop()));
  const rates = results.map((each) => each.map(({ perSecond }) => perSecond));
  const rows = results.map((each, index) => ({
    Entrant: TITLES[names[index]],
    'Decisions a second': Math.round(median(rates[index])),
    'To the peer': times(medianRatio(rates[index], rates[0])),
    'µs in Node': median(each.map(({ nodeMicros }) => nodeMicros)).toFixed(1),
    ...(isRedis && { 'µs in Redis': median(each.map(({ redisMicros }) => redisMicros)).toFixed(1) }),
  }));
  printTable(title, rows);
}

try {
  printMachine();
  if (isWanted(RACE_TITLE)) await race();
  for (const comparison of COMPARISONS) if (isWanted(comparison.title)) await compare(comparison);
} finally {
  await redis.stop();
  rmSync(folder, { recursive: true, force: true });
}
