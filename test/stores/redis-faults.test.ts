import { setTimeout as sleep } from 'node:timers/promises';
import { budget, concurrency, createLimiter, type LimiterOptions, slidingWindow } from 'tokenweir';
import { redisStore } from 'tokenweir/redis';
import { afterEach, beforeEach, expect, it, onTestFinished, vi } from 'vitest';
import { MAX_KEPT_NOTES } from '../../src/stores/shared/dispatcher.js';
import { systemClock } from '../../src/time/system-clock.js';
import { describeRedis, type RedisServer, startRedis } from '../support/redis.js';
import { until } from '../support/until.js';
import { lossyLink } from './lossy-link.js';
import { closedAfterTest, PATIENT, UNAVAILABLE } from './support.js';

const RATE = { rate: slidingWindow({ limit: 10, per: '1h' }) };
const ALL = { ...RATE, slots: concurrency({ limit: 5 }), spend: budget({ limit: 100 }) };
const UNTOUCHED = { rate: { remaining: 10 }, slots: { remaining: 5 }, spend: { spent: 0, held: 0 } };

describeRedis('when Redis fails', () => {
  let redis: RedisServer;
  beforeEach(async () => {
    redis = await startRedis(['--appendonly', 'yes', '--appendfsync', 'always']);
    // Registered first, so that it runs after the stores have closed.
    onTestFinished(() => redis.stop());
  });
  afterEach(() => redis.thaw());

  async function connected({
    url = redis.url,
    timeout = PATIENT,
    ...options
  }: Partial<LimiterOptions & { url: string; timeout: string }> = {}) {
    const store = closedAfterTest(redisStore({ url, timeout }));
    const limiter = createLimiter({ name: 'test', store, limits: ALL, ...options });
    await until(() => limiter.peek('key'));
    return { limiter, ledger: store.ledger('test', systemClock) };
  }

  it('fails calls to a frozen server, sends it no more, and gives back what lands late', async () => {
    const { limiter } = await connected({ timeout: '200ms' });
    await redis.client.config('RESETSTAT');
    redis.freeze();
    for (const key of ['key', 'key', 'another']) {
      const message = expect.stringContaining('did not answer within 200ms');
      await expect(limiter.acquire(key, { usd: 1 })).rejects.toMatchObject({ ...UNAVAILABLE, message });
    }
    redis.thaw();
    // The first take, and its cancellation.
    await until(async () => expect(await redis.scriptCalls()).toBe(2));
    expect(await (await connected()).limiter.peek('key')).toMatchObject(UNTOUCHED);
  });

  it('does not blame the server for time that this process was blocked', async () => {
    const { limiter } = await connected({ timeout: '500ms' });
    const pending = limiter.peek('key');
    await new Promise(setImmediate);
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 1000);
    expect(await pending).toMatchObject(UNTOUCHED);
  });

  it('fails calls to a dead server, keeps settles and counts, and applies them unaided when it is back', async () => {
    const { limiter, ledger } = await connected();
    const lease = await limiter.acquire('key', { usd: 3 });
    await redis.kill();
    await expect(limiter.tryAcquire('key', { usd: 1 })).rejects.toMatchObject(UNAVAILABLE);
    await expect(limiter.peek('key')).rejects.toThrow(/cannot be reached: connect ECONNREFUSED/);
    await lease.settle({ usd: 1 });
    for (let count = 0; count < 3; count++) await ledger.count('sheet', new Map([['calls', 1]]));
    await redis.restart();
    const other = await connected();
    await until(async () => {
      expect((await other.limiter.peek('key')).spend).toMatchObject({ spent: 1, held: 0 });
      expect(await other.ledger.counters('sheet')).toEqual(new Map([['calls', 3]]));
    });
  });

  it("keeps each note's last write through an outage, for what is left of its time", async () => {
    const { ledger } = await connected();
    await ledger.writeNote('brief', 'old', Infinity);
    await redis.kill();
    for (const text of ['a', 'b', 'c']) await ledger.writeNote('long', text, 60_000);
    await ledger.writeNote('brief', 'new', 200);
    await expect(ledger.claimNote('long', 'd', 1000)).rejects.toMatchObject(UNAVAILABLE);
    await sleep(300);
    await redis.restart();
    const note = await until(() => ledger.readNote('long'));
    expect(note?.text).toBe('c');
    expect(await ledger.readNote('brief')).toBeUndefined();
    const ttlMs = await redis.client.pttl('tokenweir:note:test:long');
    expect(ttlMs > 0 && ttlMs < 59_800).toBe(true);
    expect(await redis.client.info('commandstats')).toContain('cmdstat_set:calls=1,');
  });

  it('keeps only the newest notes through an outage', async () => {
    const { ledger } = await connected();
    await redis.kill();
    const keys = Array.from({ length: MAX_KEPT_NOTES + 50 }, (_, index) => `${index}`);
    await Promise.all(keys.map((key) => ledger.writeNote(key, 'east', Infinity)));
    await redis.restart();
    await until(async () => expect(await redis.client.dbsize()).toBe(MAX_KEPT_NOTES));
    expect(await ledger.readNote('49')).toBeUndefined();
    expect((await ledger.readNote('50'))?.text).toBe('east');
  });

  it("lets calls through with onStoreError: 'allow', but never past a budget", async () => {
    const rated = await connected({ limits: RATE, onStoreError: 'allow' });
    const budgeted = await connected({ onStoreError: 'allow' });
    await redis.kill();
    expect((await rated.limiter.tryAcquire('key')).allowed).toBe(true);
    await expect(budgeted.limiter.tryAcquire('key', { usd: 1 })).rejects.toMatchObject(UNAVAILABLE);
  });

  it('loads its script again, and keeps the order of steps', async () => {
    const { limiter } = await connected();
    await redis.client.script('FLUSH');
    await redis.client.function('FLUSH');
    const pausing = limiter.pause('key', '1h');
    await new Promise(setImmediate);
    expect(await limiter.tryAcquire('key', { usd: 1 })).toMatchObject({ limitedBy: 'pause' });
    await pausing;
  });

  it('applies a settle or a count once, though its reply is lost', async () => {
    const link = await lossyLink(redis.port);
    const { limiter, ledger } = await connected({ url: link.url });
    const [first, second] = await Promise.all(
      [1, 2].map(() => limiter.acquire('key', { requests: 2, usd: 3 })),
    );
    link.loseNextReply();
    await first.settle({ requests: 1, usd: 4 });
    expect(await limiter.peek('key')).toMatchObject({
      rate: { remaining: 7 },
      slots: { remaining: 4 },
      spend: { spent: 4, held: 3 },
    });
    await second.cancel();
    expect((await limiter.peek('key')).spend).toMatchObject({ spent: 4, held: 0 });
    link.loseNextReply();
    await ledger.count('sheet', new Map([['calls', 1]]));
    await ledger.count('sheet', new Map([['calls', 10]]));
    expect(await ledger.counters('sheet')).toEqual(new Map([['calls', 11]]));
  });

  it.each([
    ['a recorded lease', ALL],
    ['a lease that only a receipt records', RATE],
  ])('releases and corrects %s once, though the reply to both is lost', async (_, limits) => {
    const link = await lossyLink(redis.port);
    const { limiter } = await connected({ url: link.url, limits });
    const [lease] = await Promise.all([1, 2].map(() => limiter.acquire('key', { requests: 2, usd: 3 })));
    link.loseNextReply();
    await Promise.all([lease.release(), lease.settle({ requests: 3, usd: 4 })]);
    expect(await limiter.peek('key')).toMatchObject({
      rate: { remaining: 5 },
      ...(limits === ALL && { slots: { remaining: 4 }, spend: { spent: 4, held: 3 } }),
    });
  });

  it('never resends a take whose reply is lost, and cancels it if it holds anything', async () => {
    const link = await lossyLink(redis.port);
    const { limiter } = await connected({ url: link.url });
    link.loseNextReply();
    await expect(limiter.tryAcquire('key', { usd: 3 })).rejects.toMatchObject(UNAVAILABLE);
    expect(await limiter.peek('key')).toMatchObject(UNTOUCHED);
    await limiter.setLimits(RATE);
    // The reply that is lost must be the take's, and not the subscriber's or a request for the script.
    await until(async () => expect(await redis.client.pubsub('CHANNELS')).toHaveLength(1));
    await limiter.tryAcquire('key', 0);
    link.loseNextReply();
    await expect(limiter.tryAcquire('key')).rejects.toMatchObject(UNAVAILABLE);
    expect((await limiter.peek('key')).rate.remaining).toBe(9);
  });

  it('calls its watchers after a restart, and listens again', async () => {
    const { ledger } = await connected();
    const onFreed = vi.fn();
    onTestFinished(ledger.watch('key', onFreed));
    await until(() => expect(onFreed).toHaveBeenCalledTimes(1));
    await redis.restart();
    await until(() => expect(onFreed).toHaveBeenCalledTimes(2));
    await (await connected()).limiter.resume('key');
    await until(() => expect(onFreed).toHaveBeenCalledTimes(3));
  });

  it('waits out a master that has become a replica', async () => {
    const { limiter } = await connected();
    const master = await startRedis(['--repl-diskless-sync-delay', '600']);
    onTestFinished(() => master.stop());
    await redis.client.replicaof('127.0.0.1', master.port);
    const pending = limiter.tryAcquire('key', { usd: 1 });
    await until(async () => expect(await redis.client.info('errorstats')).toContain('READONLY'));
    await redis.client.replicaof('NO', 'ONE');
    expect((await pending).allowed).toBe(true);
    expect((await limiter.peek('key')).spend.held).toBe(1);
  });

  it('charges nothing on a server that is out of memory', async () => {
    const { limiter } = await connected();
    await redis.client.config('SET', 'maxmemory', '1');
    await expect(limiter.tryAcquire('key', { usd: 1 })).rejects.toThrow(/OOM/);
    await redis.client.config('SET', 'maxmemory', '0');
    expect(await limiter.peek('key')).toMatchObject(UNTOUCHED);
  });
});
