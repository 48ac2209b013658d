import { memoryStore } from 'tokenweir';
import { pacedFetch } from 'tokenweir/ai';
import { redisStore } from 'tokenweir/redis';
import { sqliteStore } from 'tokenweir/sqlite';
import { createSandbox } from 'tokenweir/testing';
import { describe, expect, it, onTestFinished, vi } from 'vitest';
import { scenarioOf } from '../../../bench/learn/scenarios.js';
import { runTrial } from '../../../bench/learn/trial.js';
import { closedAfterTest, PATIENT, tempPaths } from '../../stores/support.js';
import { describeRedis, startRedis } from '../../support/redis.js';
import { CHAT_URL, chatInit } from '../paced/rig.js';
import { SILENT } from './rig.js';

const silent = {
  ...scenarioOf(0),
  unit: 'requests',
  headers: 'none',
  statesWait: false,
  perSecond: 5,
  answerMs: 1000,
  spent: 0,
  load: undefined,
  durationMs: 69_999,
};

describe('ten processes on one store', () => {
  it('draw about the 429s of one from a rate, a window and a limit on open calls', async () => {
    const limits = [
      { kind: 'bucket', periodMs: 2000 },
      { kind: 'firstHit', periodMs: 10_000 },
      { kind: 'concurrency', slots: 12, answerMs: 2400, refusalStatus: 529 },
    ];
    const caused = { one: 0, ten: 0 };
    for (const limit of limits) {
      const run = (processes) => runTrial({ ...silent, ...limit, processes }, { memoryStore, pacedFetch });
      const [one, ten] = [await run(1), await run(10)];
      expect(ten.lost, limit.kind).toBe(0);
      expect(ten.capacity, limit.kind).toBeGreaterThan(one.capacity - 0.05);
      caused.one += one.caused;
      caused.ten += ten.caused;
    }
    // A run draws only a dozen or two, so a single one says little.
    expect(caused.ten).toBeLessThan(2 * caused.one);
  });

  it('find a rate in just the same way when their clocks are a minute apart', async () => {
    let processes = 0;
    function withOwnClock({ clock, ...options }) {
      const offsetMs = 60_000 * processes++;
      return pacedFetch({ ...options, clock: { ...clock, steadyNow: () => clock.steadyNow() + offsetMs } });
    }
    const bucket = { ...silent, kind: 'bucket', periodMs: 2000, processes: 10, durationMs: 40_000 };
    const apart = await runTrial(bucket, { memoryStore, pacedFetch: withOwnClock });
    const together = await runTrial(bucket, { memoryStore, pacedFetch });
    expect(apart).toEqual(together);
  });

  it('together keep a server that queues just full', async () => {
    const keep = vi.fn(pacedFetch);
    const server = {
      kind: 'queue',
      slots: 4,
      answerMs: 800,
      answerSpread: 0.05,
      networkMs: 1,
      processes: 10,
      durationMs: 99_999,
    };
    const { capacity } = await runTrial({ ...silent, ...server }, { memoryStore, pacedFetch: keep });
    const open = keep.mock.results.reduce((sum, { value }) => sum + value.stats().providers[0].inFlight, 0);
    expect(open).toBeLessThanOrEqual(7);
    expect(capacity).toBeGreaterThan(0.95);
  });
});

/** Three processes meet a limit on open calls. One that joins later must keep to it without being refused. */
async function sharesWhatItFinds(openStore) {
  const sandbox = createSandbox({ ...SILENT, firstTokenMs: 400, perTokenMs: 0 });
  let open = 0;
  async function fetch(url, init) {
    if (open >= 6) return new Response('{}', { status: 529 });
    open++;
    return sandbox.fetch(url, init).finally(() => open--);
  }
  const fetches = [1, 2, 3, 4].map(() => pacedFetch({ store: closedAfterTest(openStore()), fetch }));
  const run = (each, calls) => Promise.all(Array.from({ length: calls }, () => each(CHAT_URL, chatInit())));
  const answers = await Promise.all(fetches.slice(0, 3).map((each) => run(each, 20)));
  expect(answers.flat().every(({ ok }) => ok)).toBe(true);

  const latecomer = fetches[3];
  await run(latecomer, 1);
  await run(latecomer, 1);
  const { limits } = latecomer.stats().providers[0];
  expect(limits.find(({ name }) => name === 'concurrency').limit).toBeLessThan(10);
}

const tempPath = tempPaths();

it('shares a limit through SQLite', () => {
  const path = tempPath();
  return sharesWhatItFinds(() => sqliteStore({ path }));
});

describeRedis('on Redis', () => {
  it('shares a limit', async () => {
    const redis = await startRedis();
    onTestFinished(() => redis.stop());
    await sharesWhatItFinds(() => redisStore({ url: redis.url, timeout: PATIENT }));
  });
});
