import { inspect } from 'node:util';
import { Redis } from 'ioredis';
import {
  budget,
  concurrency,
  createLimiter,
  fixedWindow,
  type Limits,
  slidingWindow,
  tokenBucket,
} from 'tokenweir';
import { redisStore } from 'tokenweir/redis';
import { afterAll, beforeAll, beforeEach, describe, expect, it, onTestFinished, vi } from 'vitest';
import { describeRedis, type RedisServer, startRedis } from '../support/redis.js';
import { until } from '../support/until.js';
import { sharing } from './sharing.js';
import { closedAfterTest, PATIENT } from './support.js';

const RATE = { rate: tokenBucket({ limit: 1, per: '1h' }) };
const SPEND = { spend: budget({ limit: 10, per: 'day' }) };

describeRedis('the Redis store', () => {
  let redis: RedisServer;
  beforeAll(async () => {
    redis = await startRedis();
  });
  afterAll(() => redis.stop());
  beforeEach(() => redis.client.flushall());

  function limiterOf(limits: Limits, url = redis.url) {
    return createLimiter({
      name: 'test',
      store: closedAfterTest(redisStore({ url, timeout: PATIENT })),
      limits,
    });
  }

  async function scriptCallsIn(work: () => Promise<unknown>) {
    await redis.client.config('RESETSTAT');
    await work();
    return redis.scriptCalls();
  }

  describe('between processes', () => {
    sharing(
      () => redis.url,
      (url, internals = {}) => redisStore({ url, timeout: PATIENT }, internals),
    );
  });

  it('makes the decisions of one tick in one script call', async () => {
    const limiter = limiterOf({ ...RATE, ...SPEND });
    await limiter.peek('key');
    const decideMany = () =>
      Promise.all(Array.from({ length: 200 }, (_, index) => limiter.tryAcquire(`${index % 20}`, { usd: 1 })));
    expect(await scriptCallsIn(decideMany)).toBe(1);
  });

  it('sends equal limits once in a script call, and still counts their keys apart', async () => {
    const store = closedAfterTest(redisStore({ url: redis.url, timeout: PATIENT }));
    const limiters = ['a', 'b', 'c'].map((name) => createLimiter({ name, store, limits: SPEND }));
    await limiters[0].peek('key');
    const monitor = await redis.client.monitor();
    onTestFinished(() => monitor.disconnect());
    const plans: string[] = [];
    monitor.on('monitor', (_, args: string[]) => plans.push(...args.filter((arg) => arg.startsWith('[{'))));
    const results = await Promise.all(limiters.map((limiter) => limiter.tryAcquire('key', { usd: 6 })));
    expect(results.map(({ allowed }) => allowed)).toEqual([true, true, true]);
    await until(() => expect(plans).toHaveLength(1));
  });

  it.each([
    ['a function where it may', '+@all', 'fcall'],
    ['a script where it may not load a function', '-function', 'evalsha'],
    ['a script where it may not call one', '-fcall', 'evalsha'],
  ])('runs its Lua as %s', async (_, rule, command) => {
    await redis.client.call('function', 'flush');
    await redis.client.acl('SETUSER', 'narrow', 'reset', 'on', '>secret', '~*', '&*', '+@all', rule);
    const limiter = limiterOf(SPEND, redis.url.replace('//', '//narrow:secret@'));
    await limiter.peek('key');
    await redis.client.config('RESETSTAT');
    await (await limiter.acquire('key', { usd: 6 })).settle({ usd: 4 });
    expect((await limiter.peek('key')).spend).toMatchObject({ spent: 4, held: 0 });
    expect(await redis.client.info('commandstats')).toContain(`cmdstat_${command}:calls=3,`);
  });

  it('runs its Lua as a script on a server that loads a function but has no command to call it', async () => {
    const server = await startRedis(['--rename-command', 'fcall', '']);
    onTestFinished(() => server.stop());
    const limiter = limiterOf(RATE, server.url);
    expect((await limiter.tryAcquire('key')).allowed).toBe(true);
    expect((await limiter.tryAcquire('key')).allowed).toBe(false);
  });

  it("reclaims another process's hold on a budget with the script that has no budgets", async () => {
    await redis.client.acl('SETUSER', 'scripts', 'reset', 'on', '>secret', '~*', '&*', '+@all', '-fcall');
    const slots = concurrency({ limit: 1 });
    const limits = { slots, spend: budget({ limit: 10 }) };
    const store = closedAfterTest(redisStore({ url: redis.url, timeout: PATIENT }, { leaseMs: 100 }));
    const gone = createLimiter({ name: 'test', store, limits });
    await gone.grant('key', { usd: 5 });
    await gone.acquire('key', { usd: 4 });
    await store.close();
    const slotsOnly = limiterOf({ slots }, redis.url.replace('//', '//scripts:secret@'));
    await until(async () => expect((await slotsOnly.peek('key')).slots.remaining).toBe(1));
    expect((await limiterOf(limits).peek('key')).spend).toMatchObject({ spent: 4, held: 0, remaining: 11 });
  });

  it('decides by each of more plans than the server keeps set up', async () => {
    const limiter = limiterOf(RATE);
    const sizes = Array.from({ length: 1100 }, (_, index) => index + 1);
    await Promise.all(
      sizes.map((limit) => limiter.setLimits({ rate: tokenBucket({ limit, per: '1h' }) }, `${limit}`)),
    );
    const statuses = await Promise.all(sizes.map((limit) => limiter.peek(`${limit}`)));
    expect(statuses.map(({ rate }) => rate.remaining)).toEqual(sizes);
  });

  it('lets a waiter sleep for the stated wait', async () => {
    const limiter = limiterOf({ rate: tokenBucket({ limit: 1, per: '500ms' }) });
    await limiter.acquire('key');
    // Denied, posted, looked at again once it listens, posted again, and granted. A timer may also be early or late.
    expect(await scriptCallsIn(() => limiter.acquire('key'))).toBeLessThanOrEqual(8);
  });

  it('expires state when it no longer matters, and stores nothing for a look', async () => {
    const brief = limiterOf({ rate: slidingWindow({ limit: 5, per: '50ms' }) });
    await (await brief.acquire('brief')).settle();
    await limiterOf(RATE).acquire('hourly');
    await brief.acquire('hourly');
    await brief.acquire('spender');
    await limiterOf(SPEND).acquire('spender', { usd: 1 });
    await brief.acquire('spender');
    await limiterOf(SPEND).peek('unused');
    await until(async () =>
      expect((await redis.client.keys('*')).sort()).toEqual([
        'tokenweir:key:test:hourly',
        'tokenweir:key:test:spender',
      ]),
    );
    expect(await redis.client.pttl('tokenweir:key:test:hourly')).toBeGreaterThan(3_500_000);
    const { resetMs } = (await limiterOf(SPEND).peek('spender')).spend;
    const pastRenewalMs = (await redis.client.pttl('tokenweir:key:test:spender')) - resetMs;
    expect(pastRenewalMs).toBeGreaterThan(-10_000);
    expect(pastRenewalMs).toBeLessThan(30_000);
  });

  it('keeps a long log in small pages, and deletes them as they expire', async () => {
    let nowMs = 1;
    const store = closedAfterTest(redisStore({ url: redis.url, timeout: PATIENT }, { now: () => nowMs }));
    const limiter = createLimiter({
      name: 'test',
      store,
      limits: { rate: slidingWindow({ limit: 999, per: '1s' }) },
    });
    const values = () => redis.client.hvalsBuffer('tokenweir:key:test:key');
    for (; nowMs < 200; nowMs++) await limiter.tryAcquire('key');
    expect(Math.max(...(await values()).map(({ length }) => length))).toBeLessThan(400);
    nowMs += 1000;
    await limiter.peek('key');
    expect(await values()).toHaveLength(1);
  });

  it.each([30_000, -30_000, 400 * 86_400_000, -400 * 86_400_000])(
    'gives nothing to a client whose clock is off by %d ms',
    async (skewMs) => {
      // In this zone, midnight is hours away.
      const timeZone = new Date().getUTCHours() < 12 ? 'Asia/Bangkok' : 'America/Los_Angeles';
      const limits = {
        rate: slidingWindow({ limit: 1, per: '25s' }),
        month: fixedWindow({ limit: 1, per: 'month', timeZone }),
      };
      const honest = limiterOf(limits);
      await honest.acquire('key');
      const before = await honest.peek('key');
      vi.useFakeTimers({ toFake: ['Date'], now: Date.now() + skewMs });
      onTestFinished(() => void vi.useRealTimers());
      const { status, allowed } = await limiterOf(limits).tryAcquire('key', 1, { status: true });
      expect({ allowed, ...status }).toMatchObject({
        allowed: false,
        rate: { remaining: 0 },
        month: { remaining: 0 },
      });
      expect(Math.abs(before.month.resetMs - (status?.month.resetMs ?? 0))).toBeLessThan(25_000);
    },
  );

  it('refuses a budget, new or old, where any key may be evicted, but not a rate', async () => {
    const running = limiterOf(SPEND);
    await running.acquire('old', { usd: 1 });
    await redis.client.config('SET', 'maxmemory-policy', 'allkeys-lru');
    onTestFinished(async () => void (await redis.client.config('SET', 'maxmemory-policy', 'noeviction')));
    await expect(running.tryAcquire('new', { usd: 1 })).rejects.toThrow(/allkeys-lru could evict a budget/);
    await expect(limiterOf(SPEND).peek('old')).rejects.toThrow(/allkeys-lru could evict a budget/);
    expect((await limiterOf(RATE).tryAcquire('key')).allowed).toBe(true);
  });

  it("refuses a key in a newer format or of another program's, and serves those beside it", async () => {
    // Only its first byte may be read, since the rest is too long to unpack as today's format.
    const record = '\x03'.padEnd(100_000);
    await redis.client.hset('tokenweir:key:test:newer', 'record', record);
    await redis.client.set('tokenweir:key:test:foreign', 'text');
    const limiter = limiterOf(RATE);
    const results = await Promise.all(
      ['a', 'newer', 'foreign', 'b'].map((key) =>
        limiter.tryAcquire(key).then(({ allowed }) => allowed, String),
      ),
    );
    expect(results).toEqual([
      true,
      expect.stringMatching(/format 3, from a newer/),
      expect.stringMatching(/WRONGTYPE/),
      true,
    ]);
    expect(await redis.client.hgetall('tokenweir:key:test:newer')).toEqual({ record });
  });

  it("follows a client's database and prefix, and leaves the client open", async () => {
    const client = new Redis(redis.port, '127.0.0.1', { db: 3, keyPrefix: 'app:' });
    onTestFinished(() => client.disconnect());
    const stores = [1, 2].map(() => closedAfterTest(redisStore({ client, timeout: PATIENT })));
    const [one, other] = stores.map((store) => createLimiter({ name: 'test', store, limits: RATE }));
    const lease = await one.acquire('key');
    const waiting = other.acquire('key');
    await until(async () =>
      expect(await redis.client.pubsub('CHANNELS')).toEqual(['app:tokenweir:key:test:key']),
    );
    await lease.cancel();
    await waiting;
    await stores[0].close();
    expect(await client.keys('*')).toEqual(['app:tokenweir:key:test:key']);
  });

  it('refuses a database that does not exist, where ioredis would use the first', async () => {
    await expect(limiterOf(RATE, `${redis.url}/99`).peek('key')).rejects.toThrow(/DB index is out of range/);
  });

  it('logs in, and shows a password in no error', async () => {
    await redis.client.acl(
      'SETUSER',
      'app',
      'on',
      '>s3cret/#',
      '~tokenweir:*',
      '&tokenweir:*',
      '+@all',
      '-@dangerous',
    );
    const at = (login: string) => redis.url.replace('//', `//${login}@`);
    expect((await limiterOf(SPEND, at('app:s3cret%2F%23')).tryAcquire('key', { usd: 1 })).allowed).toBe(true);
    const attempts = [
      () => limiterOf(RATE, at('app:s3cret')).peek('key'),
      ...['app:s3cret/#', 'app:1/s3cret', 'app:s3cret%'].map(
        (login) => async () => limiterOf(RATE, at(login)),
      ),
      async () => redisStore(at(':s3cret') as never),
      async () => redisStore({ client: at(':s3cret') as never }),
    ];
    const errors = await Promise.all(attempts.map((attempt) => attempt().catch((error) => error)));
    expect(errors.map(({ code }) => code)).toEqual([
      'STORE_UNAVAILABLE',
      ...Array(5).fill('INVALID_ARGUMENT'),
    ]);
    expect(errors[0].message).toContain('WRONGPASS');
    expect(inspect(errors, { depth: 9, showHidden: true })).not.toContain('s3cret');
  });
});
