import { memoryStore } from 'tokenweir';
import { pacedFetch } from 'tokenweir/ai';
import { expect, it, vi } from 'vitest';
import { FAMILY_NAMES, scenarioOf } from '../../../bench/learn/scenarios.js';
import { runTrial } from '../../../bench/learn/trial.js';

const product = { memoryStore, pacedFetch };

/** Families that have tests of their own. */
const TESTED_APART = /long waits|even|slow network|few calls|stalled|spent|high|far away/;

/** A run's cost is its calls, so these are few. The benchmark runs the full sizes. */
function smallScenarioOf(family, seed) {
  const { kind, headers } = scenarioOf(seed, family);
  if (kind === 'queue') return scenarioOf(seed, family, { perSecond: 1.5, durationMs: 200_000 });
  if (kind === 'none') return scenarioOf(seed, family, { perSecond: 4, durationMs: 75_000, load: 1 });
  if (family === 'stated window') return scenarioOf(seed, family, { perSecond: 2, durationMs: 60_000 });
  const isStatedBucket = kind === 'bucket' && headers !== 'none';
  return scenarioOf(seed, family, {
    perSecond: isStatedBucket ? 1.2 : headers === 'body' ? 2 : 5,
    durationMs: isStatedBucket ? 75_000 : 150_000,
  });
}

it('keeps up with one made-up provider of each family', async () => {
  const totals = { silent: { caused: 0, calls: 0 }, stated: { caused: 0, calls: 0 } };
  for (const [seed, family] of FAMILY_NAMES.entries()) {
    if (TESTED_APART.test(family)) continue;
    const scenario = smallScenarioOf(family, seed);
    const { calls, lost, caused, capacity, lightTenant = 1 } = await runTrial(scenario, product);
    expect(lost, family).toBe(0);
    expect(capacity, family).toBeGreaterThan(0.85);
    expect(lightTenant, family).toBeLessThan(3);
    const total = totals[['none', 'body'].includes(scenario.headers) ? 'silent' : 'stated'];
    total.caused += caused;
    total.calls += calls;
  }
  expect(totals.stated.caused / totals.stated.calls).toBeLessThan(0.005);
  expect(totals.silent.caused / totals.silent.calls).toBeLessThan(0.03);
}, 300_000);

const unlimited = { kind: 'none', headers: 'none', load: 1 };
const plain = { ...scenarioOf(0), ...unlimited, perSecond: 10, durationMs: 60_000 };
const faults = (share, waitMs?) => ({ fromMs: 5000, untilMs: Infinity, share, waitMs });

it.each([
  ['4% that state a wait', { faults: faults(0.04, 1000) }],
  ['4% that state a wait, beside headers that show room', { faults: faults(0.04, 1000), headers: 'openai' }],
  ['a quarter', { faults: faults(0.25) }],
])('is not slowed by 429s that come at any pace: %s', async (_, changes) => {
  const { capacity, timedOut } = await runTrial({ ...plain, ...changes }, product);
  expect(timedOut).toBe(0);
  expect(capacity).toBeGreaterThan(0.95);
});

it.each([503, 529])('loses no call to %i above 24 open calls', async (refusalStatus) => {
  const scenario = {
    ...plain,
    kind: 'concurrency',
    slots: 24,
    answerMs: 2400,
    load: undefined,
    durationMs: 75_000,
  };
  const { calls, lost, caused, capacity } = await runTrial(
    { ...scenario, refusalStatus, statesWait: false },
    product,
  );
  expect(lost).toBe(0);
  expect(caused / calls).toBeLessThan(0.03);
  expect(capacity).toBeGreaterThan(0.9);
});

it.each([
  [900330, 'open calls', {}, 0.1],
  [1152, 'open calls, slow network', { slots: 4, answerMs: 2044, isStreamed: true, load: undefined }, 0.25],
])(
  'is not flooded with 503s when a slow network blurs the count of open calls, at seed %i',
  async (seed, family, changes, most) => {
    const { calls, lost, caused } = await runTrial(
      scenarioOf(seed, family, { ...changes, durationMs: 40_000 }),
      product,
    );
    expect(lost).toBe(0);
    expect(caused / calls).toBeLessThan(most);
  },
);

it('is not slowed by 503s that come at any pace', async () => {
  const overloads = { ...faults(0.1), status: 503 };
  expect(
    (await runTrial({ ...plain, faults: overloads, durationMs: 40_000 }, product)).addedWaitMs,
  ).toBeLessThan(1000);
});

it('turns no call away when 429s that come at any pace state a wait of 25 s', async () => {
  const { lost, addedWaitMs } = await runTrial(
    scenarioOf(1004, 'random long waits', { durationMs: 100_000 }),
    product,
  );
  expect(lost).toBe(0);
  expect(addedWaitMs).toBeLessThan(10_000);
});

it.each([113017, 117317, 210217])(
  'does not take two long random waits in a row for a window, at seed %i',
  async (seed) => {
    expect((await runTrial(scenarioOf(seed, 'random long waits'), product)).capacity).toBeGreaterThan(0.75);
  },
);

it('does not stay at a rate that two random 429s in a row seemed to prove', async () => {
  const scenario = scenarioOf(502011, 'random refusals', { ...unlimited, durationMs: 60_000 });
  expect((await runTrial(scenario, product)).capacity).toBeGreaterThan(0.85);
});

it("does not take a distant limit's 429s for more of the random ones", async () => {
  const { caused, calls } = await runTrial(
    scenarioOf(503611, 'random refusals', { networkMs: 150, durationMs: 120_000 }),
    product,
  );
  expect(caused / calls).toBeLessThan(0.25);
});

it.each([
  ['bucket', 1000, 'openai'],
  ['fixed', 1000, 'ietf'],
  ['sliding', 2000, 'epoch'],
])('fills a stated %s limit of %i ms, with %s headers', async (kind, periodMs, headers) => {
  const limit = { kind, periodMs, headers, unit: 'requests', perSecond: 8, answerMs: 700, load: undefined };
  const { caused, capacity } = await runTrial({ ...plain, ...limit, durationMs: 59_999 }, product);
  expect(caused).toBeLessThan(3);
  expect(capacity).toBeGreaterThan(0.85);
});

it('finds an unstated rate of 40 calls a second', async () => {
  const bucket = { kind: 'bucket', periodMs: 2000, perSecond: 40, load: undefined, durationMs: 40_000 };
  const { calls, lost, caused, capacity } = await runTrial(
    scenarioOf(0, 'high silent rate', bucket),
    product,
  );
  expect(lost).toBe(0);
  expect(caused / calls).toBeLessThan(0.03);
  expect(capacity).toBeGreaterThan(0.85);
});

it('does not hold back calls to a host whose even answers come to take four times as long', async () => {
  const even = { perSecond: 5, answerMs: 3000, lengthSpread: 0, answerSpread: 0.05 };
  const slowdown = { fromMs: 20_000, untilMs: Infinity, factor: 4 };
  expect((await runTrial({ ...plain, ...even, slowdown }, product)).addedWaitMs).toBeLessThan(100);
});

it('does not keep to what was left of a window that was mostly spent', async () => {
  const scenario = scenarioOf(900452, 'spent window', { perSecond: 2 });
  expect((await runTrial(scenario, product)).capacity).toBeGreaterThan(0.75);
});

it('does not keep lowering a limit on open calls that is really a rate', async () => {
  expect((await runTrial(scenarioOf(900020, 'spent window'), product)).capacity).toBeGreaterThan(0.86);
});

it('makes up for the turns that a stalled process misses, where the limit has room for that', async () => {
  expect((await runTrial(scenarioOf(900503, 'stalled process'), product)).capacity).toBeGreaterThan(0.9);
});

it('keeps a server with three slots and uneven answers busy', async () => {
  const scenario = scenarioOf(1007, 'uneven server', { durationMs: 120_000 });
  expect((await runTrial(scenario, product)).capacity).toBeGreaterThan(0.97);
});

it.each([
  ['its 429s come 1.5 s late', { refusalDelayMs: 1500 }],
  [
    'the process stalls and most sockets open 4 s late',
    { stallMs: 60, late: { fromMs: 2000, untilMs: 30_000, share: 0.7, delayMs: 4000 } },
  ],
])("does not flood a minute's window when %s", async (_, delays) => {
  const window = {
    kind: 'fixed',
    unit: 'requests',
    phase: 0,
    headers: 'body',
    perSecond: 5,
    load: undefined,
  };
  const scenario = { ...plain, ...window, answerMs: 600, isStreamed: false, durationMs: 119_000, ...delays };
  const { caused, capacity } = await runTrial(scenario, product);
  expect(caused).toBeLessThan(250);
  expect(capacity).toBeGreaterThan(0.95);
});

it('finds a limit of ten calls a minute without a 429 for every other call', async () => {
  const bucket = {
    kind: 'bucket',
    unit: 'requests',
    perSecond: 1 / 6,
    spent: 0,
    statesWait: false,
    load: undefined,
  };
  const { calls, caused, capacity } = await runTrial({ ...plain, ...bucket, durationMs: 1_800_000 }, product);
  expect(caused / calls).toBeLessThan(0.2);
  expect(capacity).toBeGreaterThan(0.95);
});

it.each([
  ['ietf', 0.97],
  ['none', 0.85],
])('uses a window of 5 s that opens with its first call, with the headers %s', async (headers, least) => {
  const window = {
    kind: 'firstHit',
    unit: 'requests',
    periodMs: 5000,
    perSecond: 4,
    answerMs: 300,
    answerSpread: 0,
    lengthSpread: 0,
  };
  const scenario = {
    ...plain,
    ...window,
    headers,
    statesWait: true,
    isStreamed: false,
    load: undefined,
    durationMs: 74_999,
  };
  expect((await runTrial(scenario, product)).capacity).toBeGreaterThan(least);
});

it('turns no call away from a host with no limit, no headers and answers that take a minute', async () => {
  const slow = { perSecond: 16, answerMs: 60_000, answerSpread: 0.1, durationMs: 130_000 };
  const { timedOut, addedWaitMs } = await runTrial({ ...plain, ...slow }, product);
  expect(timedOut).toBe(0);
  expect(addedWaitMs).toBeLessThan(5000);
});

it('loses no call to 20 s of 429s that each state a wait of a second', async () => {
  const spell = { ...faults(1, 1000), untilMs: 25_000 };
  expect((await runTrial({ ...plain, faults: spell }, product)).lost).toBe(0);
});

it.each([
  ['a sliding window of 2 s', { kind: 'sliding', periodMs: 2000, seed: 1 }],
  ['a sliding window of 5 s whose 429s come late', { kind: 'sliding', periodMs: 5000, refusalDelayMs: 1500 }],
  ['a bucket of two calls', { kind: 'bucket', periodMs: 400 }],
])('finds the rate of %s, although each 429 costs a pause', async (_, limit) => {
  const backlog = { unit: 'requests', perSecond: 5, statesWait: true, load: undefined, durationMs: 179_999 };
  expect((await runTrial({ ...plain, ...backlog, ...limit }, product)).capacity).toBeGreaterThan(0.85);
});

it('gives a light tenant the next slot that comes free at a server that queues', async () => {
  const server = { kind: 'queue', slots: 2, perSecond: 2, answerMs: 1000, answerSpread: 0.05, networkMs: 1 };
  const { lightTenant } = await runTrial(
    { ...plain, ...server, load: undefined, durationMs: 240_000 },
    product,
  );
  expect(lightTenant).toBeLessThan(1.6);
});

it('finds that a window is a second shorter than its rounded headers say', async () => {
  const window = { kind: 'firstHit', unit: 'requests', periodMs: 5000, headers: 'epoch', answerMs: 100 };
  const { caused, capacity } = await runTrial(
    { ...plain, ...window, perSecond: 4, load: undefined, durationMs: 89_999 },
    product,
  );
  expect(caused).toBe(0);
  expect(capacity).toBeGreaterThan(0.9);
});

it.each(['fixed', 'firstHit', 'sliding'])(
  'fills a %s window that is shorter than its answers',
  async (kind) => {
    const window = { kind, unit: 'requests', periodMs: 2000, perSecond: 5, headers: 'ietf', answerMs: 3000 };
    const { caused, capacity } = await runTrial(
      { ...plain, ...window, load: undefined, durationMs: 59_999 },
      product,
    );
    expect(caused).toBeLessThan(5);
    expect(capacity).toBeGreaterThan(0.85);
  },
);

it.each([
  ['counts the calls that went before it was named', 802945],
  ['measures its length although the first answer outlasts it', 800208],
  ['takes a first reset that was rounded up for no second period', 801602],
])('with a stated window and slow answers, %s', async (_, seed) => {
  const { caused, capacity } = await runTrial(
    scenarioOf(seed, 'stated window', { durationMs: 60_000 }),
    product,
  );
  expect(caused).toBeLessThan(3);
  expect(capacity).toBeGreaterThan(0.8);
});

it('tries a second less than the longest reset, although the first call stated a shorter one', async () => {
  const { capacity } = await runTrial(scenarioOf(910062, 'stated window', { durationMs: 60_000 }), product);
  expect(capacity).toBeGreaterThan(0.88);
});

it('does not take the reset of a bucket that has all but refilled for its period', async () => {
  const { caused } = await runTrial(scenarioOf(900435, 'stale headers', { durationMs: 10_000 }), product);
  expect(caused).toBe(0);
});

it('is not slowed because the call that drew a named limit was a large one', async () => {
  expect((await runTrial(scenarioOf(801658, 'named in a 429'), product)).capacity).toBeGreaterThan(0.95);
});

it('shows its estimates in stats()', async () => {
  const keep = vi.fn(pacedFetch);
  await runTrial({ ...plain, headers: 'openai', faults: faults(0.1) }, { memoryStore, pacedFetch: keep });
  const [{ refusalNoise, limits }] = keep.mock.results[0].value.stats().providers;
  expect(refusalNoise).toBeCloseTo(0.1, 1);
  expect(limits[0].estimates).toMatchObject({ refill: 'bucket', margin: expect.any(Number) });
});
