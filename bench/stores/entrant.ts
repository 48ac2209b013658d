// One entrant. Whenever it is asked, it makes decisions for a while and says how fast they went.
import { Redis } from 'ioredis';
import Database from 'libsql';
import { RateLimiterRedis, RateLimiterUnion } from 'rate-limiter-flexible';
import {
  budget,
  concurrency,
  createLimiter,
  fixedWindow,
  type Limits,
  slidingWindow,
  tokenBucket,
} from 'tokenweir';
import { openStore } from '../../src/stores/open.js';
import { answerWith } from '../support/rounds.js';

const { entrant, address, keyCount, inFlight } = JSON.parse(process.argv[2]);
/** Never reached, so that every decision is a grant and a write. */
const limit = 1e9;
const PERIODS_S = [1, 60, 3600];
const keys = Array.from({ length: keyCount }, (_, index) => `user-${index}`);

let seed = 1;

/** A fixed cycle would visit rows in the order that they were stored, which flatters SQLite. */
function randomKey() {
  seed = (seed * 48_271) % 2_147_483_647;
  return keys[seed % keyCount];
}

type Decide = (key: string) => unknown;

async function limiterOf(limits: Limits) {
  return createLimiter({ name: `bench-${process.pid}`, store: await openStore(address), limits });
}

async function deciding(limits: Limits): Promise<Decide> {
  const limiter = await limiterOf(limits);
  return async (key) => {
    if (!(await limiter.tryAcquire(key)).allowed) throw new Error('A call under the limit was refused');
  };
}

const three = (make: typeof fixedWindow) =>
  Object.fromEntries(PERIODS_S.map((periodS) => [periodS, make({ limit, per: 1000 * periodS })]));

const peerOf = (storeClient: Redis, duration: number) =>
  new RateLimiterRedis({
    storeClient,
    points: limit,
    duration,
    keyPrefix: `peer-${process.pid}-${duration}`,
  });

/** The least that a store of this design does in Redis. It reads the time, and rewrites a record of numbers for each key. */
const FLOOR_LUA = `#!lua name=floor
redis.register_function('floor', function(keys, arguments)
  local format, time = arguments[1], redis.call('TIME')
  for _, key in ipairs(keys) do
    local record = redis.call('HGET', key, 'record') or string.rep(' ', struct.size(format))
    local numbers = { struct.unpack(format, record) }
    numbers[1] = time[2]
    redis.call('HSET', key, 'record', struct.pack(format, unpack(numbers)))
  end
  return 1
end)`;

/** Its records are as long as the store's for this many fixed windows, and it sends as many keys in a call. */
async function floor(windows: number): Promise<Decide> {
  const client = new Redis(address);
  await client.call('function', 'load', 'replace', FLOOR_LUA);
  const format = `<${'d'.repeat(6 + 6 * windows)}`;
  const keysPerCall = Math.min(inFlight, 128);
  let batch: { keys: string[]; answer: Promise<unknown>; resolve(reply: unknown): void } | undefined;
  function send() {
    batch?.resolve(client.call('fcall', 'floor', batch.keys.length, ...batch.keys, format));
    batch = undefined;
  }
  return (key) => {
    if (!batch) {
      let resolve = (_reply: unknown) => {};
      const answer = new Promise((given) => (resolve = given));
      batch = { keys: [], answer, resolve };
      if (keysPerCall > 1) setImmediate(send);
    }
    const { keys, answer } = batch;
    if (keys.push(`floor-${windows}:${key}`) === keysPerCall) send();
    return answer;
  };
}

const ENTRANTS: Record<string, () => Decide | Promise<Decide>> = {
  /** The peer's own algorithm. */
  fixedWindow: () => deciding({ minute: fixedWindow({ limit, per: '1m' }) }),
  fixedWindows: () => deciding(three(fixedWindow)),
  tokenBuckets: () => deciding(three(tokenBucket)),
  mixed: () =>
    deciding({
      second: tokenBucket({ limit, per: '1s' }),
      minute: slidingWindow({ limit, per: '1m' }),
      hour: fixedWindow({ limit, per: '1h' }),
    }),
  /** A slot and a budget's hold, taken and settled. */
  async leases() {
    const limiter = await limiterOf({
      rate: tokenBucket({ limit, per: '1m' }),
      slots: concurrency({ limit }),
      spend: budget({ limit: 1e6, per: 'month' }),
    });
    return async (key) => (await limiter.acquire(key, { usd: 0.002 })).settle({ usd: 0.001 });
  },
  single() {
    const limiter = peerOf(new Redis(address), 60);
    return (key) => limiter.consume(key);
  },
  union() {
    const client = new Redis(address);
    const union = new RateLimiterUnion(...PERIODS_S.map((periodS) => peerOf(client, periodS)));
    return (key) => union.consume(key);
  },
  floorOfOne: () => floor(1),
  floorOfThree: () => floor(3),
  ping() {
    const client = new Redis(address);
    return () => client.ping();
  },
  /** One update a transaction, or as many as are in flight. */
  bareUpdates() {
    const database = new Database(address.slice('sqlite:'.length));
    database.exec('PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL');
    database.exec('CREATE TABLE usage (key TEXT PRIMARY KEY, used INTEGER) WITHOUT ROWID; BEGIN');
    const update = database.prepare(
      'INSERT INTO usage VALUES (?, 1) ON CONFLICT DO UPDATE SET used = used + 1',
    );
    let updates = 0;
    return (key) => {
      update.run(key);
      if (++updates % inFlight === 0) database.exec('COMMIT; BEGIN');
    };
  },
};

const decide = await ENTRANTS[entrant]();

answerWith(async ({ seconds = 0, leastDecisions = 0 }) => {
  const [startMs, startCpu] = [performance.now(), process.cpuUsage()];
  let decisions = 0;
  async function decideUntilDone() {
    for (; decisions < leastDecisions || performance.now() < startMs + 1000 * seconds; decisions++)
      await decide(randomKey());
  }
  await Promise.all(Array.from({ length: inFlight }, decideUntilDone));
  const { user, system } = process.cpuUsage(startCpu);
  return { decisions, elapsedMs: performance.now() - startMs, cpuMicros: user + system };
});
