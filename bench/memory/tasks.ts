// One measurement in a process of its own. Prints its result as JSON.
import PQueue from 'p-queue';
import { concurrency, createLimiter, type Lease, leakyBucket } from 'tokenweir';
import { manualClock } from 'tokenweir/testing';
import { median } from '../support/table.js';
import { decider, makeKeys } from './entrants.js';

function bytesInUse() {
  globalThis.gc?.();
  globalThis.gc?.();
  const { heapUsed, arrayBuffers } = process.memoryUsage();
  return heapUsed + arrayBuffers;
}

/** The least that any queue does: one slot, and a promise for each waiter, in order of arrival. */
function floorQueue() {
  const waiting: ((lease: unknown) => void)[] = [];
  let served = 0;
  const lease = { settle: () => waiting[++served]?.(lease) };
  return {
    acquire: () => new Promise((resolve) => waiting.push(resolve) === served + 1 && resolve(lease)),
  };
}

const tasks = {
  /** Bytes a key after a number of calls on each, and then the median speed of one more pass, in fifths. */
  async manyKeys({ name, keyCount, calls = 1 }) {
    const keys = makeKeys(keyCount);
    const before = bytesInUse();
    const decideMany = decider(name, keys);
    await decideMany(calls * keyCount);
    const bytes = (bytesInUse() - before) / keyCount;
    const rates = [];
    while (rates.length < 5) rates.push(await decideMany(keyCount / 5));
    return { bytes, perSecond: median(rates) };
  },

  /** Waiters join behind one slot and go through it one at a time. Returns milliseconds. */
  async waiters({ name, count, priorities = 1, halfAbort = false }) {
    const queue = new PQueue({ concurrency: 1 });
    const limiter =
      name === 'floor'
        ? floorQueue()
        : createLimiter({ limits: { open: concurrency({ limit: 1 }) }, maxQueue: Infinity });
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
