// npm run bench:stores -- [--seconds 1] [--rounds 3] [--only race,redis,trips,sqlite]
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { parseArgs } from 'node:util';
import { startRedis } from '../../test/support/redis-server.js';
import { compile, measure } from '../support/compile.js';
import { median, printMachine, printTable, times } from '../support/table.js';
import { RACES } from './races.js';

const { values } = parseArgs({
  options: {
    seconds: { type: 'string', default: '1' },
    rounds: { type: 'string', default: '3' },
    only: { type: 'string', default: 'race,redis,trips,sqlite' },
  },
});
const [seconds, rounds] = [Number(values.seconds), Number(values.rounds)];
const MANY_KEYS = 10_000;
const IN_FLIGHT = 256;
const TITLES: Record<string, string> = {
  union: 'rate-limiter-flexible, RateLimiterUnion',
  ping: 'a bare PING',
  bareUpdates: 'bare libsql updates',
  fixedWindows: 'three fixed windows',
  tokenBuckets: 'three token buckets',
  mixed: 'bucket, sliding and fixed window',
  leases: 'bucket, slot and budget, taken and settled',
};

const entrantScript = compile(new URL('entrant.ts', import.meta.url));
const folder = mkdtempSync(join(tmpdir(), 'tokenweir-bench-'));
const redis = await startRedis();
let files = 0;
const newFile = () => `sqlite:${join(folder, `${files++}.db`)}`;
const emptyRedis = () => redis.client.flushall().then(() => redis.url);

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
  printTable(`Four processes, each trying ${limit} times for one limit`, rows);
}

/** The entrants take turns, and the first is the peer. Each is compared with it in the same round. */
async function compare(title: string, entrants: string[], keyCount: number, newAddress: () => unknown) {
  const rates = entrants.map((): number[] => []);
  for (let round = 0; round < rounds; round++) {
    for (const [index, entrant] of entrants.entries()) {
      const task = { entrant, address: await newAddress(), keyCount, inFlight: IN_FLIGHT, seconds };
      rates[index].push((await measure(entrantScript, task)).perSecond);
    }
  }
  const rows = entrants.map((entrant, index) => ({
    entrant: TITLES[entrant],
    'decisions/s': Math.round(median(rates[index])),
    ratio: times(median(rates[index].map((rate, round) => rate / rates[0][round]))),
  }));
  printTable(`${title}, ${IN_FLIGHT} in flight`, rows);
}

async function serverReads() {
  return Number(/total_reads_processed:(\d+)/.exec(await redis.client.info('stats'))?.[1]);
}

async function alone(entrant: string, address: string) {
  const task = { entrant, address, keyCount: MANY_KEYS, inFlight: 1, seconds };
  const { decisions, medianMs } = await measure(entrantScript, task);
  return { decisions, row: { entrant: TITLES[entrant], 'median µs': Math.round(1000 * medianMs) } };
}

async function trips() {
  const rows = [];
  for (const entrant of ['ping', 'union', 'fixedWindows']) {
    const readsBefore = await serverReads();
    const { decisions, row } = await alone(entrant, await emptyRedis());
    rows.push({
      ...row,
      'server reads each': (((await serverReads()) - readsBefore) / decisions).toFixed(2),
    });
  }
  printTable('Redis, one decision at a time', rows);
}

async function sqlite() {
  await compare(
    'SQLite, 10,000 keys',
    ['bareUpdates', 'fixedWindows', 'mixed', 'leases'],
    MANY_KEYS,
    newFile,
  );
  const rows = [];
  for (const entrant of ['bareUpdates', 'fixedWindows', 'leases'])
    rows.push((await alone(entrant, newFile())).row);
  printTable('SQLite, one decision at a time', rows);
}

async function onRedis() {
  await compare(
    'Redis, 10,000 keys',
    ['union', 'fixedWindows', 'tokenBuckets', 'mixed'],
    MANY_KEYS,
    emptyRedis,
  );
  await compare('Redis, one hot key', ['union', 'fixedWindows', 'mixed'], 1, emptyRedis);
}

try {
  printMachine();
  for (const [name, part] of Object.entries({ race, redis: onRedis, trips, sqlite })) {
    if (values.only.split(',').includes(name)) await part();
  }
} finally {
  await redis.stop();
  rmSync(folder, { recursive: true, force: true });
}
