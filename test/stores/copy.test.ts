import { existsSync, readFileSync } from 'node:fs';
import Database from 'libsql';
import { budget, createLimiter, memoryStore } from 'tokenweir';
import { redisStore } from 'tokenweir/redis';
import { sqliteStore } from 'tokenweir/sqlite';
import { manualClock } from 'tokenweir/testing';
import { afterAll, beforeAll, beforeEach, expect, it } from 'vitest';
import { storeAddress } from '../../src/stores/address.js';
import { copyStore } from '../../src/stores/copy.js';
import { openStore } from '../../src/stores/open.js';
import { systemClock } from '../../src/time/system-clock.js';
import { startCli } from '../support/cli.js';
import { describeRedis, type RedisServer, startRedis } from '../support/redis.js';
import { lookAtEverything, NAME, START_MS, useEverything } from './fixture-usage.js';
import { closedAfterTest, PATIENT, tempPaths } from './support.js';

describeRedis('copying a store', () => {
  const newPath = tempPaths();
  const copy = (from: string, to: string, overwrites = false) =>
    copyStore(storeAddress(from), storeAddress(to), overwrites);
  const limits = { spend: budget({ limit: 10, per: '36500d' }) };
  let redis: RedisServer;
  beforeAll(async () => {
    redis = await startRedis();
  });
  afterAll(() => redis.stop());
  beforeEach(() => redis.client.flushall());

  async function opened(address: string) {
    const store = closedAfterTest(await openStore(address, '.', { timeout: PATIENT }));
    return {
      store,
      limiter: createLimiter({ name: 'a', store, limits }),
      ledger: store.ledger('a', systemClock),
    };
  }

  it.each([1, 2])('takes every kind of limit in format %i to Redis and back', async (version) => {
    const [path, backPath] = [newPath(), newPath()];
    const database = new Database(path);
    database.exec(readFileSync(new URL(`fixtures/version-${version}.sqlite.sql`, import.meta.url), 'utf8'));
    database.close();
    await copyStore(storeAddress(`sqlite:${path}`), storeAddress(redis.url), false, { now: () => START_MS });
    await copy(redis.url, `sqlite:${backPath}`);

    const clock = manualClock(START_MS);
    const [expected, ...copies] = [
      memoryStore(),
      redisStore({ url: redis.url, timeout: PATIENT }, { now: clock.now }),
      sqliteStore({ path: backPath, timeout: PATIENT }, { now: clock.now }),
    ].map((store) => closedAfterTest(store).ledger(NAME, clock));
    await (await useEverything(expected, clock))();
    for (const elapsedMs of [0, 45, 9500, 49_900, 300]) {
      clock.stall(elapsedMs);
      for (const ledger of copies)
        expect(await lookAtEverything(ledger)).toEqual(await lookAtEverything(expected));
    }
  });

  it('moves credit, notes and many counters with one command', async () => {
    const from = `sqlite:${newPath()}`;
    const source = await opened(from);
    const counters = new Map(Array.from({ length: 1200 }, (_, index) => [`ก "${index}"`, index + 1]));
    for (let index = 0; index < 30; index++) await source.limiter.grant('k', { usd: 1 }, { id: `${index}` });
    await (await source.limiter.acquire('k', { usd: 12 })).settle();
    await source.ledger.count('usage', counters);
    await source.ledger.writeNote('issued', 'for good', Infinity);
    await source.store.close();

    const { exited } = startCli(['store', 'copy', from, redis.url]);
    expect(await exited).toMatchObject({
      code: 0,
      stdout: expect.stringContaining('Keys: 1, usage counters: 1200, notes: 1.'),
    });
    const { limiter, ledger } = await opened(redis.url);
    expect(await limiter.grant('k', { usd: 1 }, { id: '7' })).toBe(false);
    expect((await limiter.peek('k')).spend).toMatchObject({ spent: 12, credit: 28 });
    expect(await ledger.counters('usage')).toEqual(counters);
    expect(await ledger.readNote('issued')).toEqual({ text: 'for good', expiresInMs: Infinity });
  });

  it('refuses a source that is in use and a target that has usage, and never adds twice', async () => {
    const from = `sqlite:${newPath()}`;
    const { limiter, ledger } = await opened(from);
    await ledger.count('usage', new Map([['calls', 1]]));
    const lease = await limiter.acquire('k', { usd: 3 });
    await expect(copy(from, redis.url)).rejects.toThrow('has calls in flight');
    expect(await redis.client.dbsize()).toBe(0);
    await lease.settle();
    await copy(from, redis.url);
    expect(await redis.client.pttl('tokenweir:key:a:k')).toBeGreaterThan(0);
    await expect(copy(from, redis.url)).rejects.toThrow('already has usage');
    await copy(from, redis.url, true);
    const target = await opened(redis.url);
    expect((await target.limiter.peek('k')).spend.spent).toBe(3);
    expect(await target.ledger.counters('usage')).toEqual(new Map([['calls', 1]]));
  });

  it('makes no file of a mistyped source, and names a store that cannot be reached', async () => {
    const path = newPath();
    await expect(copy(`sqlite:${path}`, redis.url)).rejects.toThrow('does not exist');
    expect(existsSync(path)).toBe(false);
    await expect(copy(`${redis.url}/9999`, `sqlite:${path}`)).rejects.toThrow(
      `${redis.url}/9999 cannot be used`,
    );
  });
});
