import { memoryStore } from 'tokenweir';
import { pacedFetch } from 'tokenweir/ai';
import { expect, it, vi } from 'vitest';
import { FAMILY_NAMES, scenarioOf } from '../../../bench/learn/scenarios.js';
import { runTrial } from '../../../bench/learn/trial.js';

const product = { memoryStore, pacedFetch };

// It runs one trial for each family, which takes over a minute on a busy machine.
it('keeps up with one made-up provider of each family', async () => {
  const totals = { silent: { caused: 0, calls: 0 }, stated: { caused: 0, calls: 0 } };
  for (const [seed, family] of FAMILY_NAMES.entries()) {
    const scenario = scenarioOf(seed);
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

const plain = { ...scenarioOf(0), kind: 'none', headers: 'none', load: 1, perSecond: 10, durationMs: 90_000 };
const faults = (share, statesWait) => ({ fromMs: 5000, untilMs: Infinity, share, statesWait });

it.each([
  ['4% that state a wait', { faults: faults(0.04, true) }],
  ['4% that state a wait, beside headers that show room', { faults: faults(0.04, true), headers: 'openai' }],
  ['a quarter', { faults: faults(0.25, false) }],
])('is not slowed by 429s that come at any pace: %s', async (_, changes) => {
  const { capacity, timedOut } = await runTrial({ ...plain, ...changes }, product);
  expect(timedOut).toBe(0);
  expect(capacity).toBeGreaterThan(0.95);
});

it.each([503, 529])('loses no call to %i above 24 open calls', async (refusalStatus) => {
  const scenario = { ...plain, kind: 'concurrency', slots: 24, answerMs: 2400, load: undefined };
  const { calls, lost, caused, capacity } = await runTrial(
    { ...scenario, refusalStatus, statesWait: false },
    product,
  );
  expect(lost).toBe(0);
  expect(caused / calls).toBeLessThan(0.03);
  expect(capacity).toBeGreaterThan(0.9);
});

it('is not flooded with 503s when a slow network blurs the count of open calls', async () => {
  const { calls, lost, caused } = await runTrial({ ...scenarioOf(900330), durationMs: 40_000 }, product);
  expect(lost).toBe(0);
  expect(caused / calls).toBeLessThan(0.1);
});

it('turns no call away from a host with no limit, no headers and answers that take a minute', async () => {
  const slow = { perSecond: 40, answerMs: 60_000, answerSpread: 0.1, durationMs: 200_000 };
  const { timedOut, addedWaitMs } = await runTrial({ ...plain, ...slow }, product);
  expect(timedOut).toBe(0);
  expect(addedWaitMs).toBeLessThan(5000);
});

it('loses no call to 20 s of 429s that each state a wait of a second', async () => {
  const spell = { ...faults(1, true), untilMs: 25_000 };
  expect((await runTrial({ ...plain, faults: spell, durationMs: 60_000 }, product)).lost).toBe(0);
});

it.each([
  ['a sliding window of 2 s', { kind: 'sliding', periodMs: 2000 }],
  ['a sliding window of 5 s whose 429s come late', { kind: 'sliding', periodMs: 5000, refusalDelayMs: 1500 }],
  ['a bucket of two calls', { kind: 'bucket', periodMs: 400 }],
])('finds the rate of %s, although each 429 costs a pause', async (_, limit) => {
  const backlog = { unit: 'requests', perSecond: 5, statesWait: true, load: undefined, durationMs: 179_999 };
  expect((await runTrial({ ...plain, ...backlog, ...limit }, product)).capacity).toBeGreaterThan(0.85);
});

it('gives a light tenant the next slot that comes free at a server that queues', async () => {
  const server = { kind: 'queue', slots: 2, perSecond: 2, answerMs: 1000, answerSpread: 0.05, networkMs: 1 };
  const { lightTenant } = await runTrial(
    { ...plain, ...server, load: undefined, durationMs: 400_000 },
    product,
  );
  expect(lightTenant).toBeLessThan(1.6);
});

it('finds that a window is a second shorter than its rounded headers say', async () => {
  const window = { kind: 'firstHit', unit: 'requests', periodMs: 5000, headers: 'epoch', answerMs: 100 };
  const { caused, capacity } = await runTrial(
    { ...plain, ...window, load: undefined, durationMs: 89_999 },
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
  const { caused, capacity } = await runTrial(scenarioOf(seed), product);
  expect(caused).toBeLessThan(3);
  expect(capacity).toBeGreaterThan(0.8);
});

it('is not slowed because the call that drew a named limit was a large one', async () => {
  expect((await runTrial(scenarioOf(801658), product)).capacity).toBeGreaterThan(0.95);
});

it('shows its estimates in stats()', async () => {
  const keep = vi.fn(pacedFetch);
  await runTrial(
    { ...plain, headers: 'openai', faults: faults(0.1, false) },
    { memoryStore, pacedFetch: keep },
  );
  const [{ refusalNoise, limits }] = keep.mock.results[0].value.stats().providers;
  expect(refusalNoise).toBeCloseTo(0.1, 1);
  expect(limits[0].estimates).toMatchObject({ refill: 'bucket', margin: expect.any(Number) });
});
