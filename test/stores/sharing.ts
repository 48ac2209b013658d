import { setTimeout as sleep } from 'node:timers/promises';
import {
  budget,
  concurrency,
  createLimiter,
  fixedWindow,
  type Limits,
  leakyBucket,
  type Store,
  slidingWindow,
  tokenBucket,
  weightedWindow,
} from 'tokenweir';
import { describe, expect, it, onTestFinished, vi } from 'vitest';
import { Plan } from '../../src/limits/plan.js';
import type { Internals } from '../../src/stores/shared/session.js';
import type { Charge, Ledger } from '../../src/stores/store.js';
import { systemClock } from '../../src/time/system-clock.js';
import { startScript } from '../support/cli.js';
import { until } from '../support/until.js';
import { fleetOrder } from './fleet-order.js';
import { closedAfterTest, freshName, UNAVAILABLE } from './support.js';

const HOLDING = { slots: concurrency({ limit: 1 }), spend: budget({ limit: 1e6 }) };

/** What holds between processes on any shared store. Each store opened on an address stands for one process. */
export function sharing(newAddress: () => string, openAt: (address: string, internals?: Internals) => Store) {
  function fleet(limits: Limits, internals?: Internals) {
    const [address, name] = [newAddress(), freshName()];
    const join = (own?: Internals) => {
      const store = closedAfterTest(openAt(address, own));
      return {
        store,
        ledger: store.ledger(name, systemClock),
        limiter: createLimiter({ name, store, limits }),
      };
    };
    const start = (act: string) => {
      const script = startScript('test/stores/fixtures/process.ts', [act, address, name]);
      onTestFinished(() => void script.stop('SIGKILL'));
      return script;
    };
    return { one: join(internals), other: join(internals), join, start };
  }

  describe('in one fair order', () => fleetOrder(newAddress, openAt));

  it('needs a name', () => {
    const { store } = fleet(HOLDING).one;
    expect(() => createLimiter({ store, limits: HOLDING })).toThrow(/name must be given with a shared store/);
  });

  it.each([tokenBucket, slidingWindow, weightedWindow, fixedWindow])(
    'admits exactly the limit of a %o to a crowd on one key',
    async (make) => {
      const { one, other } = fleet({ rate: make({ limit: 700, per: '36500d' }) });
      const results = await Promise.all(
        [one, other].flatMap(({ limiter }) => Array.from({ length: 600 }, () => limiter.tryAcquire('key'))),
      );
      const leases = results.filter((result) => result.allowed);
      expect(leases).toHaveLength(700);
      await Promise.all(leases.slice(0, 100).map((lease) => lease.cancel()));
      expect((await one.limiter.peek('key')).rate.remaining).toBeCloseTo(100, 1);
    },
  );

  it('judges each of the calls of one tick by its own cost, in order', async () => {
    const { limiter } = fleet({ rate: slidingWindow({ limit: 10, per: '1h' }) }).one;
    const results = await Promise.all([4, 4, 4, 4, 1, 1, 1].map((cost) => limiter.tryAcquire('key', cost)));
    expect(results.map(({ allowed }) => allowed)).toEqual([true, true, false, false, true, true, false]);
    await limiter.setLimits({ rate: leakyBucket({ limit: 10, per: '1h' }) });
    await limiter.peek('key');
    const paced = await Promise.all([0, 1, 1, 1].map((cost) => limiter.tryAcquire('key', cost)));
    expect(paced.map(({ allowed }) => allowed)).toEqual([true, true, false, false]);
  });

  it('calls a watcher when it starts to listen, and when another process frees the key', async () => {
    const { one, other } = fleet({ rate: tokenBucket({ limit: 1, per: '1h' }) });
    const lease = await one.limiter.acquire('key');
    const onFreed = vi.fn();
    onTestFinished(other.ledger.watch('key', onFreed));
    await until(() => expect(onFreed).toHaveBeenCalledTimes(1));
    await lease.cancel();
    await until(() => expect(onFreed).toHaveBeenCalledTimes(2));
  });

  it('keeps an open lease past its term', async () => {
    const { one, other } = fleet(HOLDING, { leaseMs: 2000 });
    await one.limiter.acquire('key', { usd: 3 });
    await sleep(3000);
    await one.limiter.peek('key');
    expect(await other.limiter.peek('key')).toMatchObject({ slots: { remaining: 0 }, spend: { held: 3 } });
  });

  it("gives a killed process's slot to a sleeping waiter, and counts its hold as spent", async () => {
    const { one, start } = fleet(HOLDING, { leaseMs: 2000 });
    const holder = start('hold');
    await holder.printed(/holding/);
    const waiting = one.limiter.acquire('key', { usd: 1 });
    await holder.stop('SIGKILL');
    await waiting;
    expect((await one.limiter.peek('key')).spend).toMatchObject({ spent: 3, held: 1 });
  });

  it('reclaims a lease from under other limits, and then only corrects it if it settles after all', async () => {
    const { one, join } = fleet({ slots: HOLDING.slots }, { leaseMs: 400 });
    const other = join();
    const plan = new Plan({ ...HOLDING, rate: slidingWindow({ limit: 5, per: '1h' }) });
    const [charge] = await one.ledger.take('key', plan, [
      { amounts: [1, 3, 1], lateMs: 0, withStatus: false },
    ]);
    await one.store.close();
    await until(async () => expect((await other.limiter.peek('key')).slots.remaining).toBe(1));
    await other.limiter.acquire('key');
    await other.ledger.settle('key', plan, charge as Charge, [1, 2, 0], undefined);
    const { statuses } = await other.ledger.inspect('key', plan);
    expect(statuses).toMatchObject([{ remaining: 0 }, { spent: 2, held: 0 }, { remaining: 5 }]);
  });

  describe("behind a dead process's lease", () => {
    const slots = HOLDING.slots;
    const spend = (per?: string) => budget({ limit: 10, per });
    const rate = slidingWindow({ limit: 1, per: 200 });
    const NOON_MS = Date.UTC(2030, 0, 15, 12);

    const LEASE_MS = 400;

    /** One process takes a lease of $8, which will probably cost `likelyUsd`, and is never heard from again. */
    async function afterDeath(limits: Limits, likelyUsd?: number, now?: () => number) {
      const { one, other } = fleet(limits, { leaseMs: LEASE_MS, now });
      const startMs = Date.now();
      const plan = new Plan(limits);
      const likely = likelyUsd === undefined ? undefined : plan.amounts({ usd: likelyUsd });
      const ask = { amounts: plan.amounts({ usd: 8 }), likely, lateMs: 0, withStatus: false };
      const [charge] = await one.ledger.take('key', plan, [ask]);
      await one.store.close();
      const settle = (ledger: Ledger, usd: number, more = {}) =>
        ledger.settle('key', plan, { ...(charge as Charge), ...more }, plan.amounts({ usd }), undefined);
      const spent = async () => (await other.limiter.peek('key')).spend;
      const reclaimed = () => until(async () => expect((await spent()).held).toBe(0));
      return { ...other, settle, spent, reclaimed, elapsedMs: () => Date.now() - startMs };
    }

    it.each([
      ['a slot', { slots }],
      ['a budget that never renews', { spend: spend() }],
      ["a month's budget", { spend: spend('month') }],
      ['a slot, a budget and a rate', { slots, spend: spend('month'), rate }],
    ])('wakes a call that waits for %s', async (_, limits) => {
      const { limiter, elapsedMs } = await afterDeath(limits, 1);
      await limiter.acquire('key', { usd: 5 });
      expect(elapsedMs()).toBeGreaterThanOrEqual(LEASE_MS - 1);
    });

    it('wakes a call that waits for a slot and a pause', async () => {
      const { limiter, elapsedMs } = await afterDeath({ slots });
      await limiter.pause('key', 1200);
      await limiter.acquire('key');
      expect(elapsedMs()).toBeGreaterThan(1000);
    });

    it('wakes a call whose period ends within a second', async () => {
      const { limiter, elapsedMs } = await afterDeath({ spend: spend('12h') }, 1, () => NOON_MS - 600);
      await limiter.acquire('key', { usd: 5 });
      expect(elapsedMs()).toBeGreaterThanOrEqual(LEASE_MS - 1);
    });

    it('refuses a waiting call when the hold turns out to have spent the budget', async () => {
      const { limiter } = await afterDeath({ spend: spend('month') });
      await expect(limiter.acquire('key', { usd: 5 })).rejects.toMatchObject({ code: 'BUDGET_EXHAUSTED' });
    });

    it.each([
      ['an inspection', async (ledger, plan) => (await ledger.inspect('key', plan, [1])).denial],
      ['a take', async (ledger, plan) => (await ledger.take('key', plan, [{ amounts: [1], lateMs: 0 }]))[0]],
    ])('keeps calling a watcher after %s was denied, without another', async (_, ask) => {
      // A watcher cannot tell a live owner from a dead one, and a live one's lease cannot expire before the denial.
      const { one, join } = fleet({ slots }, { leaseMs: LEASE_MS });
      const lease = await join().limiter.acquire('key');
      const plan = new Plan({ slots });
      const onFreed = vi.fn();
      onTestFinished(one.ledger.watch('key', onFreed));
      expect(await ask(one.ledger, plan)).toMatchObject({ limitedBy: 'slots' });
      await until(() => expect(onFreed.mock.calls.length).toBeGreaterThan(6));
      await lease.settle();
      expect((await one.ledger.inspect('key', plan, [1])).denial).toBeUndefined();
    });

    it.each([
      [0.000_000_123, 0.000_000_123],
      [0, 0],
      [9, 8],
    ])('charges budgets a likely cost of %s as %s, and rates in full', async (likelyUsd, usd) => {
      const flow = slidingWindow({ limit: 10, per: '1h', unit: 'usd' });
      const { limiter, reclaimed } = await afterDeath(
        { flow, spend: spend(), daily: spend('day') },
        likelyUsd,
        () => NOON_MS,
      );
      await reclaimed();
      expect(await limiter.peek('key')).toMatchObject({
        flow: { remaining: 2 },
        spend: { spent: usd },
        daily: { spent: usd, held: 0 },
      });
    });

    it.each([0, 0.3, 5, 9.5])(
      'corrects the likely cost to %s if the owner settles after all',
      async (usd) => {
        const { ledger, settle, spent, reclaimed } = await afterDeath({ spend: spend() }, 1.1);
        await reclaimed();
        await settle(ledger, usd);
        expect(await spent()).toMatchObject({ spent: usd, held: 0 });
      },
    );

    it('corrects it when the owner first releases the lease, and then settles', async () => {
      const { ledger, settle, spent, reclaimed } = await afterDeath({ spend: spend() }, 1);
      await reclaimed();
      await settle(ledger, 8);
      await settle(ledger, 3, { released: true });
      expect((await spent()).spent).toBe(3);
    });

    it('charges the next period nothing for a late settle within the hold', async () => {
      let nowMs = NOON_MS;
      const { ledger, settle, spent, reclaimed } = await afterDeath({ spend: spend('day') }, 1, () => nowMs);
      await reclaimed();
      nowMs += 86_400_000;
      await settle(ledger, 5);
      expect((await spent()).spent).toBe(0);
    });
  });

  it('grants nothing for a clock that steps back, and states the longer wait', async () => {
    let nowMs = Date.UTC(2030, 0, 1);
    const { limiter } = fleet({ rate: tokenBucket({ limit: 1, per: '1s' }) }, { now: () => nowMs }).one;
    await limiter.acquire('key');
    nowMs -= 30_000;
    expect(await limiter.tryAcquire('key')).toMatchObject({ retryAfterMs: 31_000 });
    nowMs += 30_999;
    expect(await limiter.tryAcquire('key')).toMatchObject({ retryAfterMs: 1 });
  });

  it('keeps apart names, keys and counters that differ only in awkward characters', async () => {
    const texts = [
      'a',
      'a:',
      ':a',
      'a%3a',
      '{a}',
      'a{b}',
      'a\0',
      'a\0b',
      '\ud800',
      '\udc00',
      '%ud800',
      '\ufffd',
      'ก',
      '🙂',
      '"',
      '\\',
      '__proto__',
      '1',
    ];
    const { store, ledger } = fleet({}).one;
    const prefix = freshName();
    const takes = texts.flatMap((name) => {
      const limits = {
        [name]: slidingWindow({ limit: 1, per: '1h', unit: `${name}s` }),
        slots: HOLDING.slots,
      };
      const limiter = createLimiter({ name: prefix + name, store, limits });
      return ['', ...texts].map((key) => () => limiter.tryAcquire(key, { [`${name}s`]: 1 }));
    });
    for (const expected of [true, false]) {
      const results = await Promise.all(takes.map((take) => take()));
      expect(results.filter(({ allowed }) => allowed !== expected)).toEqual([]);
    }
    const counts = new Map(texts.map((text, index) => [text, index]));
    await ledger.count('sheet', counts);
    expect(await ledger.counters('sheet')).toEqual(counts);
    expect(await ledger.counters('sheet', texts)).toEqual(counts);
  });

  it('reads a large counter set in pages, or only the counters that are named', async () => {
    const { ledger } = fleet({}).one;
    const counters = new Map(
      Array.from({ length: 4500 }, (_, index) => [`é "${index}"`, 2 ** 53 - 1 - index]),
    );
    await ledger.count('large', new Map(Array.from(counters.keys(), (name, index) => [name, index + 1])));
    void ledger.count(
      'large',
      new Map(Array.from(counters, ([name, sum], index) => [name, sum - index - 1])),
    );
    expect(await ledger.counters('large')).toEqual(counters);
    const some = [...counters].slice(100, 1200);
    expect(await ledger.counters('large', ['absent', ...some.map(([name]) => name)])).toEqual(new Map(some));
  });

  it("adds up processes' counters to the last billionth", async () => {
    const { one, other } = fleet({});
    await one.ledger.count('sheet', new Map([['nanos', 9e15]]));
    const counts = [one, other].flatMap(({ ledger }) =>
      Array.from({ length: 500 }, () => ledger.count('sheet', new Map([['nanos', 3]]))),
    );
    await Promise.all(counts);
    await other.ledger.count('sheet', new Map([['nanos', 1]]));
    expect(await one.ledger.counters('sheet')).toEqual(new Map([['nanos', 9e15 + 3001]]));
  });

  it('gives each claim to exactly one process', async () => {
    const { one, other } = fleet({});
    const keys = Array.from({ length: 200 }, (_, index) => `probe-${index}`);
    const [mine, theirs] = await Promise.all(
      [one, other].map(({ ledger }, who) =>
        Promise.all(keys.map((key) => ledger.claimNote(key, `${who}`, 6e4))),
      ),
    );
    expect(keys.filter((_, index) => mine[index]?.text === '1' || theirs[index]?.text === '0')).toEqual(keys);
    expect(keys.filter((_, index) => mine[index] && theirs[index])).toEqual([]);
  });

  it('lets a script end unclosed, after a settle that it did not await', async () => {
    const { one, start } = fleet(HOLDING);
    expect(await start('settle-and-end').exited).toMatchObject({ code: 0, stderr: '' });
    expect((await one.limiter.peek('key')).spend).toMatchObject({ spent: 2, held: 0 });
  });

  it('finishes pending writes on close, and then refuses waiters and new calls', async () => {
    const { one, other } = fleet(HOLDING);
    await one.limiter.acquire('full', { usd: 1 });
    const waiting = one.limiter.acquire('full', { usd: 1 }).catch((error) => error);
    void (await one.limiter.acquire('key', { usd: 3 })).settle({ usd: 1 });
    await one.store.close();
    expect(await waiting).toMatchObject(UNAVAILABLE);
    await expect(one.limiter.peek('key')).rejects.toThrow(/was closed/);
    expect((await other.limiter.peek('key')).spend).toMatchObject({ spent: 1, held: 0 });
  });
}
