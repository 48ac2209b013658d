// One measurement in a process of its own. Prints its result as JSON.
import PQueue from 'p-queue';
import { concurrency, createLimiter, type Lease, leakyBucket, slidingWindow } from 'tokenweir';
import { manualClock } from 'tokenweir/testing';
import { entrant } from './entrants.js';

const ROOMY = { limit: 1e9, per: 3_600_000 };
/** So fast that a paced limit has drained by the next call, unless the clock has not yet ticked. */
const FLOWING = { limit: 1e12, per: 1 };

/** Flat strings, in an order that defeats the processor's prefetching. */
const makeKeys = (count: number) =>
  Array.from({ length: count }, (_, index) => Buffer.from(`user-${(index * 7919) % count}`).toString());

function bytesInUse() {
  globalThis.gc?.();
  globalThis.gc?.();
  const { heapUsed, arrayBuffers } = process.memoryUsage();
  return heapUsed + arrayBuffers;
}

/** The best rate of several rounds, after one to warm up. */
async function bestPerSecond(count: number, round: () => unknown) {
  await round();
  let bestMs = Infinity;
  for (let turn = 0; turn < Math.max(3, 2_000_000 / count); turn++) {
    const startMs = performance.now();
    await round();
    bestMs = Math.min(bestMs, performance.now() - startMs);
  }
  return (count / bestMs) * 1000;
}

function expectGrants(granted: number, count: number, leastShare: number) {
  if (granted < leastShare * count) throw new Error(`Only ${granted} of ${count} calls were granted`);
}

const tasks = {
  speed({ name, keyCount, awaited }) {
    const isPaced = name === 'leakyBucket' || name === 'adaptive';
    const leastShare = isPaced && keyCount === 1 ? 0.25 : 1;
    const decide = entrant(name, isPaced ? FLOWING : ROOMY, awaited);
    const keys = makeKeys(keyCount);
    const count = Math.max(keyCount, 100_000);
    const inTurn = () => {
      let granted = 0;
      for (let call = 0; call < count; call++) if (decide(keys[call % keyCount])) granted++;
      expectGrants(granted, count, leastShare);
    };
    const awaitingEach = async () => {
      let granted = 0;
      for (let call = 0; call < count; call++)
        if ((await decide(keys[call % keyCount])).allowed !== false) granted++;
      expectGrants(granted, count, leastShare);
    };
    return bestPerSecond(count, awaited ? awaitingEach : inTurn);
  },

  bytesPerKey({ name, keyCount, calls = 1 }) {
    const keys = makeKeys(keyCount);
    const before = bytesInUse();
    const decide = entrant(name, { limit: 1000, per: 3_600_000 }, false);
    for (let call = 0; call < calls; call++) for (const key of keys) decide(key);
    const bytes = bytesInUse() - before;
    // Using both once more keeps them from being collected first.
    decide(keys[0]);
    return bytes / keyCount;
  },

  /** A full window in which an entry leaves for each that comes. */
  fullWindow({ limit }) {
    const clock = manualClock();
    const limiter = createLimiter({ clock, limits: { window: slidingWindow({ limit, per: limit }) } });
    return bestPerSecond(1_500_000, () => {
      let granted = 0;
      for (let call = 0; call < 1_500_000; call++) {
        clock.stall(1);
        if (limiter.tryAcquireSync('key').allowed) granted++;
      }
      // A log this long merges entries, and frees them up to 0.1% late.
      expectGrants(granted, 1_500_000, 0.998);
    });
  },

  /** Waiters join behind one slot and go through it one at a time. Returns milliseconds. */
  async waiters({ name, count, priorities = 1, halfAbort = false }) {
    const queue = new PQueue({ concurrency: 1 });
    const limiter = createLimiter({ limits: { open: concurrency({ limit: 1 }) }, maxQueue: Infinity });
    const controllers = Array.from({ length: halfAbort ? count / 2 : 0 }, () => new AbortController());
    const terms = Array.from({ length: count }, (_, index) => {
      if (halfAbort && index % 2) return { signal: controllers[index >> 1].signal };
      return priorities > 1 ? { priority: index % priorities } : undefined;
    });
    const reason = new Error('aborted');
    const ignore = () => {};
    let left = count - controllers.length;
    const startMs = performance.now();
    await new Promise<void>((drained) => {
      const work = () => --left === 0 && drained();
      const workAndSettle = (lease: Lease) => {
        work();
        void lease.settle();
      };
      for (const each of terms) {
        if (name === 'p-queue') queue.add(work, each).catch(ignore);
        else limiter.acquire('key', 1, each).then(workAndSettle, ignore);
      }
      for (const controller of controllers) controller.abort(reason);
    });
    return performance.now() - startMs;
  },

  /** Three backlogged tenants with unequal weights and costs, and a light one that calls now and then. */
  async fairness() {
    const clock = manualClock();
    const limiter = createLimiter({ clock, limits: { rate: leakyBucket({ limit: 1000, per: '1s' }) } });
    const tenants = [
      { weight: 1, cost: 7 },
      { weight: 2, cost: 20 },
      { weight: 5, cost: 3 },
    ].map((each) => ({ ...each, used: 0 }));
    for (const [index, tenant] of tenants.entries()) {
      const terms = { tenant: `${index}`, weight: tenant.weight };
      for (let call = 0; call < 10_000; call++)
        limiter.acquire('shared', tenant.cost, terms).then(() => (tenant.used += tenant.cost));
    }
    let flooded = 0;
    let mostAhead = 0;
    for (let call = 0; call < 10_000; call++)
      limiter.acquire('flooded', 10, { tenant: 'flood' }).then(() => flooded++);
    for (let call = 0; call < 200; call++) {
      await clock.advance(137);
      const before = flooded;
      limiter
        .acquire('flooded', 10, { tenant: 'light' })
        .then(() => (mostAhead = Math.max(mostAhead, flooded - before)));
    }
    const used = tenants.reduce((total, tenant) => total + tenant.used, 0);
    return {
      mostAhead,
      worstShareError: Math.max(
        ...tenants.map((tenant) => Math.abs(tenant.used / used / (tenant.weight / 8) - 1)),
      ),
    };
  },
};

const { task, ...parameters } = JSON.parse(process.argv[2]);
process.stdout.write(JSON.stringify(await tasks[task](parameters)), () => process.exit());
