import { copyFileSync, existsSync, renameSync, rmSync } from 'node:fs';
import { budget, createLimiter, type Store } from 'tokenweir';
import { redisStore } from 'tokenweir/redis';
import { sqliteStore } from 'tokenweir/sqlite';
import { afterAll, beforeAll, describe, expect, it, onTestFinished } from 'vitest';
import { BUDGET_WIDTH, LOST_HOLD_MS } from '../../src/limits/budget.js';
import { LearnedBucket } from '../../src/limits/learned-bucket.js';
import { Plan } from '../../src/limits/plan.js';
import { systemClock } from '../../src/time/clock.js';
import { DAY_MS } from '../../src/time/duration.js';
import { kinds, models } from '../conformance/models.js';
import { describeRedis, type RedisServer, startCluster, startRedis } from '../support/redis.js';
import { until } from '../support/until.js';
import { closedAfterTest, freshName, PATIENT, tempPaths } from './support.js';

const LIMITS = { spend: budget({ limit: 10, per: '36500d' }) };

interface Place {
  open(options, internals): Store;
  lose(): unknown;
}

/** Each call of the result stands for one more process on the place. */
function fleetOn(place: Place, limits = LIMITS) {
  const name = freshName();
  return (internals?) => {
    const warnings: string[] = [];
    const store = closedAfterTest(
      place.open({ timeout: PATIENT, onWarning: (text) => warnings.push(text) }, internals),
    );
    const limiter = createLimiter({ name, store, limits });
    return {
      store,
      limiter,
      warnings,
      pay: async (usd: number, key = 'k') => (await limiter.acquire(key, { usd })).settle(),
      spend: async (key = 'k') => (await limiter.peek(key)).spend,
      correct: (usd: number) => store.ledger(name, systemClock).adjust('k', new Plan(limits), 0, [usd]),
    };
  };
}

function survivesLoss(newPlace: () => Place) {
  function start() {
    const place = newPlace();
    const join = fleetOn(place);
    return { lose: place.lose, join, a: join(), b: join() };
  }

  it('admits no call on what was spent, and says so', async () => {
    const { a, lose } = start();
    await a.pay(9);
    expect(a.warnings).toEqual([]);
    await lose();
    expect(await a.limiter.tryAcquire('k', { usd: 2 })).toMatchObject({ code: 'BUDGET_EXHAUSTED' });
    expect(a.warnings[0]).toMatch(/writing back/);
  });

  it('writes back the keys that are not being used', async () => {
    const { a, join, lose } = start();
    await Promise.all(Array.from({ length: 300 }, (_, index) => a.pay(1 + index / 100, `user ${index}`)));
    await lose();
    await a.spend('user 0');
    const newcomer = join();
    await until(async () => expect((await newcomer.spend('user 1')).spent).toBe(1.01));
    await until(async () => expect((await newcomer.spend('user 299')).spent).toBe(3.99));
  });

  it('is noticed by a process that is idle', async () => {
    const { a, join, lose } = start();
    await a.pay(9);
    await lose();
    const newcomer = join();
    await until(async () => expect((await newcomer.spend()).spent).toBe(9));
  });

  it('adds what is spent meanwhile to the latest that any process knew', async () => {
    const { a, b, join, lose } = start();
    await a.pay(3);
    await b.pay(2);
    await lose();
    await join().pay(1);
    await a.pay(0.5);
    expect((await b.spend()).spent).toBe(6.5);
    expect((await a.spend()).spent).toBe(6.5);
  });

  it('charges a lease that was open its real cost', async () => {
    const { a, lose } = start();
    await a.pay(1);
    const lease = await a.limiter.acquire('k', { usd: 5 });
    await lose();
    await lease.settle({ usd: 2 });
    expect(await a.spend()).toMatchObject({ spent: 3, held: 0 });
  });

  it('holds the money of calls in flight, in any process, until they end', async () => {
    const { a, b, lose } = start();
    const leases = [await a.limiter.acquire('k', { usd: 4 }), await b.limiter.acquire('k', { usd: 5 })];
    await lose();
    expect(await b.limiter.tryAcquire('k', { usd: 2 })).toMatchObject({ allowed: false });
    await leases[0].settle({ usd: 1 });
    expect(await b.spend()).toMatchObject({ spent: 1, held: 5 });
    await leases[1].settle({ usd: 2 });
    expect(await a.spend()).toMatchObject({ spent: 3, held: 0, remaining: 7 });
  });

  it('keeps holds through two losses in a row', async () => {
    const { a, join, lose } = start();
    const leases = [];
    for (const usd of [4, 5]) {
      leases.push(await a.limiter.acquire('k', { usd }));
      await lose();
      await join().pay(0.25);
      await a.spend();
    }
    expect(await a.spend()).toMatchObject({ spent: 0.5, held: 9 });
    for (const lease of leases) await lease.settle({ usd: 1 });
    expect(await a.spend()).toMatchObject({ spent: 2.5, held: 0 });
  });

  it('has credit pay for a lost hold that is still open when its period ends', async () => {
    let nowMs = Date.parse('2040-01-01');
    const place = newPlace();
    const join = fleetOn(place, { spend: budget({ limit: 1, per: 'day' }) });
    const a = join({ now: () => nowMs });
    await a.limiter.grant('k', { usd: 10 }, { id: 'payment' });
    const lease = await a.limiter.acquire('k', { usd: 8 });
    await place.lose();
    await join({ now: () => nowMs }).spend();
    expect(await a.spend()).toMatchObject({ held: 8, remaining: 3 });
    nowMs += DAY_MS;
    expect(await a.spend()).toMatchObject({ spent: 0, credit: 3, remaining: 4 });
    await lease.settle({ usd: 8 });
    expect(await a.spend()).toMatchObject({ spent: 0, credit: 3, remaining: 4 });
  });

  it('keeps credit, with its ids and what is left of it', async () => {
    const { a, lose } = start();
    await a.limiter.grant('k', { usd: 5 }, { id: 'payment', expires: '1d' });
    await a.pay(12);
    await lose();
    expect(await a.limiter.grant('k', { usd: 5 }, { id: 'payment' })).toBe(false);
    expect(await a.spend()).toMatchObject({ spent: 12, credit: 3, remaining: 3 });
  });

  describe.each([
    ['reset', (process) => process.limiter.reset('k'), 0],
    ['correction', (process) => process.correct(4), 4],
  ])('never undoes a %s', (_, change, spent) => {
    it('that no loss follows', async () => {
      const { a, b } = start();
      await a.pay(9);
      await change(b);
      expect((await a.spend()).spent).toBe(spent);
      expect([...a.warnings, ...b.warnings]).toEqual([]);
    });

    it('that comes before the loss', async () => {
      const { a, b, lose } = start();
      await a.pay(9);
      await change(b);
      await lose();
      await a.spend();
      expect((await b.spend()).spent).toBe(spent);
      expect((await a.spend()).spent).toBe(spent);
    });

    it('that comes after the loss, from a process that knew nothing', async () => {
      const { a, join, lose } = start();
      await a.pay(9);
      await lose();
      await change(join());
      expect((await a.spend()).spent).toBe(spent);
    });
  });
}

/** `goBack` returns the store to what it held at `save`. */
async function countsSnapshotLeasesOnce(place: Place, save: () => unknown, goBack: () => unknown) {
  const a = fleetOn(place)({ leaseMs: 400 });
  const [ended, open] = [await a.limiter.acquire('k', { usd: 3 }), await a.limiter.acquire('k', { usd: 2 })];
  await save();
  await ended.settle({ usd: 1 });
  await goBack();
  await open.settle({ usd: 0.5 });
  await until(async () => expect(await a.spend()).toMatchObject({ spent: 1.5, held: 0 }));
}

it('knows money by a width that no other limit has', () => {
  const others = kinds
    .filter((kind) => kind !== 'budget')
    .map((kind) => models[kind].make({ limit: 1, per: 1 }));
  expect([...others, new LearnedBucket('tokens')].map(({ width }) => width)).not.toContain(BUDGET_WIDTH);
});

describe('when the SQLite file is deleted', () => {
  const newPath = tempPaths();
  const placeAt = (path: string, endings = ['', '-wal', '-shm']): Place => ({
    open: (options, internals) => sqliteStore({ path, ...options }, internals),
    lose: () => endings.map((ending) => rmSync(path + ending)),
  });
  survivesLoss(() => placeAt(newPath()));

  it('writes back what other processes spent, into a file that a newcomer made first', async () => {
    const place = placeAt(newPath());
    const join = fleetOn(place);
    const [a, b] = [join(), join()];
    await b.pay(3);
    await b.store.close();
    place.lose();
    await join().pay(1);
    expect((await a.spend()).spent).toBe(4);
  });

  it('counts only once the calls that were open in an old copy which takes its place', () => {
    const path = newPath();
    const place = placeAt(path);
    const endings = ['', '-wal'];
    return countsSnapshotLeasesOnce(
      place,
      () => endings.map((ending) => copyFileSync(path + ending, `${path}.old${ending}`)),
      () => endings.map((ending) => renameSync(`${path}.old${ending}`, path + ending)),
    );
  });

  it('puts back all that it held, also if its log was left behind', async () => {
    const path = newPath();
    const place = placeAt(path, ['']);
    const join = fleetOn(place);
    const [a, b] = [join(), join()];
    await a.store.ledger('usage', systemClock).count('january', new Map([['calls', 7]]));
    await b.pay(3);
    place.lose();
    await a.pay(1);
    await b.pay(1);
    expect(existsSync(path)).toBe(true);
    const newcomer = join();
    expect((await newcomer.spend()).spent).toBe(5);
    expect(await newcomer.store.ledger('usage', systemClock).counters('january')).toEqual(
      new Map([['calls', 7]]),
    );
  });
});

describeRedis('when Redis loses data', () => {
  let redis: RedisServer;
  beforeAll(async () => {
    redis = await startRedis();
  });
  afterAll(() => redis.stop());
  const place: Place = {
    open: (options, internals) => redisStore({ url: redis.url, ...options }, internals),
    lose: () => redis.client.flushall(),
  };
  survivesLoss(() => place);

  it('does not take the expiry of a key that has spent nothing for a loss', async () => {
    const a = fleetOn(place)({ leaseMs: 100 });
    await place.lose();
    await a.pay(0);
    await until(async () => expect(await redis.client.dbsize()).toBe(0));
    await a.spend();
    expect(a.warnings).toEqual([]);
  });

  it('counts a lost hold as spent once it has lapsed, until its call ends', async () => {
    let nowMs = Date.now();
    const a = fleetOn(place)({ now: () => nowMs });
    const [slow] = [await a.limiter.acquire('k', { usd: 4 }), await a.limiter.acquire('k', { usd: 3 })];
    await place.lose();
    expect(await a.spend()).toMatchObject({ spent: 0, held: 7 });
    nowMs += LOST_HOLD_MS;
    expect(await a.spend()).toMatchObject({ spent: 7, held: 0, remaining: 3 });
    await slow.settle({ usd: 1 });
    expect(await a.spend()).toMatchObject({ spent: 4, held: 0, remaining: 6 });
  });

  it('does not undo the reset of a process that has since ended', async () => {
    const join = fleetOn(place);
    const [a, b] = [join(), join()];
    await a.pay(9);
    await until(async () => expect(await redis.client.pubsub('CHANNELS', '*corrections')).toHaveLength(1));
    await b.limiter.reset('k');
    await b.store.close();
    await place.lose();
    expect((await a.spend()).spent).toBe(0);
  });

  it('brings a snapshot up to date, with a lease that was taken after it', async () => {
    const own = await startRedis();
    onTestFinished(own.stop);
    const a = fleetOn({ ...place, open: (options) => redisStore({ url: own.url, ...options }) })();
    await a.pay(2);
    await own.client.save();
    await a.pay(3);
    const lease = await a.limiter.acquire('k', { usd: 4 });
    await own.restart();
    await lease.settle({ usd: 1 });
    await until(async () => expect(await a.spend()).toMatchObject({ spent: 6, held: 0 }));
  });

  it('counts only once the calls that were open in a snapshot', async () => {
    const own = await startRedis();
    onTestFinished(own.stop);
    const open = (options, internals) => redisStore({ url: own.url, ...options }, internals);
    await countsSnapshotLeasesOnce({ ...place, open }, () => own.client.save(), own.restart);
  });

  it('is mended by a user with only the rights that the docs list', async () => {
    const rights = '~tokenweir:* &tokenweir:* +@all -@dangerous +info'.split(' ');
    await redis.client.call('ACL', 'SETUSER', 'gateway', 'on', '>dummy', ...rights);
    const url = redis.url.replace('//', '//gateway:dummy@');
    const join = fleetOn({ ...place, open: (options) => redisStore({ url, ...options }) });
    const [a, b] = [join(), join()];
    await a.pay(9);
    await b.correct(4);
    await b.pay(1);
    await place.lose();
    expect((await b.spend()).spent).toBe(5);
    expect((await a.spend()).spent).toBe(5);
    expect(await a.store.risks?.()).toHaveLength(1);
  });

  it("is noticed on a cluster's node that an idle process did not use last", async () => {
    const { nodes, stop } = await startCluster();
    onTestFinished(async () => void (await stop()));
    const url = `redis+cluster://127.0.0.1:${nodes[0].port}`;
    const a = fleetOn({ ...place, open: (options) => redisStore({ url, ...options }) })();
    for (let user = 0; user < 20; user++) await a.pay(1, `user ${user}`);
    const names = await Promise.all(nodes.map(({ client }) => client.keys('*')));
    const lost = names.findIndex((own) => own.length > 0 && !own.some((name) => name.endsWith('user 19')));
    await nodes[lost].client.flushall();
    await until(async () => expect(await nodes[lost].client.dbsize()).toBe(names[lost].length));
  });

  it('names a server that would forget at a restart', async () => {
    const risks = () => closedAfterTest(redisStore({ url: redis.url, timeout: PATIENT })).risks?.();
    expect(await risks()).toEqual([expect.stringContaining('has no persistence')]);
    await redis.client.config('SET', 'save', '3600 1');
    expect(await risks()).toEqual([expect.stringContaining('since its last snapshot')]);
    await redis.client.config('SET', 'appendonly', 'yes');
    expect(await risks()).toEqual([]);
  });

  it('gives a budget in use no expiry where that could evict it, and sweeps it once it is idle', async () => {
    const { url, client, stop } = await startRedis(['--maxmemory-policy', 'volatile-lru']);
    onTestFinished(stop);
    const store = closedAfterTest(redisStore({ url, timeout: PATIENT }, { leaseMs: 1000 }));
    const spendOn = (name: string, per: string | number, keys: number) => {
      const limiter = createLimiter({ name, store, limits: { spend: budget({ limit: 1, per }) } });
      const pay = async (_, key) => (await limiter.acquire(`${key} ${Math.random()}`, { usd: 0.1 })).settle();
      return Promise.all(Array.from({ length: keys }, pay));
    };
    await spendOn('long', '36500d', 1);
    expect(await client.pttl((await client.keys('*:long:*'))[0])).toBe(-1);
    await spendOn('short', 300, 5);
    await until(async () => {
      await spendOn('long', '36500d', 30);
      expect(await client.keys('*:short:*')).toEqual([]);
    });
  });
});
