import { describe, expect, it } from 'vitest';
import { leakyProxy, rig, SILENT, sizes } from './rig.js';

const alike = (count: number) => Array(count).fill({ input: 20, output: 100 });

describe('with nothing but 429s to go by', () => {
  it.each([
    [10, 10, 400],
    [2, 50, 300],
    [20, 1, 600],
  ])('finds a rate of %i a second with a burst of %i', async (perSecond, burst, calls) => {
    const { run, learned } = rig({ ...SILENT, front: leakyProxy(perSecond, burst) });
    const { failed, refused, lastSentMs } = await run(sizes(calls));
    expect(failed).toBe(0);
    expect(refused).toBeLessThan(30);
    expect(calls / (burst + (perSecond * lastSentMs) / 1000)).toBeGreaterThan(0.85);
    expect(learned().rate.limit / 60 / perSecond).toBeCloseTo(1, 0);
  });

  it('finds a limit on open calls', async () => {
    const { run, learned } = rig({ ...SILENT, limits: { concurrency: 10 } });
    const { failed, refused } = await run(sizes(400));
    expect(failed).toBe(0);
    expect(refused).toBeLessThan(30);
    expect(learned().concurrency.limit).toBeOneOf([10, 11]);
  });

  it("finds that a minute's limit is enforced by the second", async () => {
    const { run } = rig({ limits: { requestsPerMinute: 600, requestsPerSecond: 10 }, errors: 'plain' });
    const { failed, refused, lastSentMs } = await run(alike(600));
    expect(failed).toBe(0);
    expect(refused).toBeLessThan(30);
    expect(lastSentMs).toBeLessThan(70_000);
  });

  it('is not starved by 429s that come at any rate', async () => {
    const { failed, lastSentMs } = await rig({ ...SILENT, faultRates: { 429: 0.1 } }).run(alike(500));
    expect(failed).toBe(0);
    expect(lastSentMs).toBeLessThan(200_000);
  });

  it.each([3, 8])('is not starved by such 429s when each states a wait of %i s', async (seconds) => {
    let attempts = 0;
    const refusal = () => new Response('Busy', { status: 429, headers: { 'retry-after': String(seconds) } });
    const front = (fetch) => async (url, init) => (++attempts % 20 === 0 ? refusal() : fetch(url, init));
    const { failed, lastSentMs } = await rig({ ...SILENT, front }).run(alike(400));
    expect(failed).toBe(0);
    expect(lastSentMs).toBeLessThan(240_000);
  });

  it.each([0, 2])(
    'takes no rate from a window that had room for only %i calls at the start',
    async (room) => {
      const front = (fetch, clock) => {
        const opensAtMs = clock.now() + 30_000;
        let attempts = 0;
        return async (url, init) => {
          const seconds = Math.ceil((opensAtMs - clock.now()) / 1000);
          if (++attempts <= room || seconds <= 0) return fetch(url, init);
          return new Response('Busy', { status: 429, headers: { 'retry-after': String(seconds) } });
        };
      };
      const { failed, lastSentMs } = await rig({ ...SILENT, front }).run(alike(200));
      expect(failed).toBe(0);
      expect(lastSentMs).toBeLessThan(60_000);
    },
  );

  it('gets out of the way of a fast provider with no limits', async () => {
    const { run, tally } = rig({ firstTokenMs: 5, perTokenMs: 0, networkDelayMs: 0, networkJitterMs: 0 });
    expect((await run(alike(600))).lastSentMs).toBeLessThan(500);
    expect(tally.writes).toBe(0);
  });
});

describe("with a 429's body to go by", () => {
  const gemini = (requestsPerMinute: number, refill = 'window') => ({
    api: 'gemini',
    limits: { requestsPerMinute },
    refill,
  });

  it.each(['window', 'continuous'])('keeps to a quota whose refill is %s', async (refill) => {
    const { failed, refused, used } = await rig(gemini(100, refill)).run(alike(490));
    expect(failed).toBe(0);
    expect(refused).toBeLessThan(25);
    expect(used).toBeGreaterThan(0.9);
  });

  it('notices that the quota has been raised', async () => {
    const { clock, sandbox, run, learned } = rig(gemini(20));
    clock.setTimer(() => sandbox.configure({ limits: { requestsPerMinute: 40 } }), 90_000);
    const { failed, refused } = await run(alike(400));
    expect(failed).toBe(0);
    expect(refused).toBeLessThan(20);
    expect(learned()['requests-minute'].limit).toBe(40);
  });
});

it('lets calls back after a pause one by one', async () => {
  const { run, sandbox, call, sleep, finish, sentAtMs } = rig({ limits: { requestsPerMinute: 1e7 } });
  await run(alike(1));
  sandbox.configure({ faults: [{ status: 429, headers: { 'retry-after': '5' }, body: {} }] });
  const later = alike(20).map((size) => sleep(1000).then(() => call(size)));
  await finish(Promise.all([call(alike(1)[0]), ...later]));
  const [, refusedAtMs, ...returns] = sentAtMs;
  expect(returns[0]).toBeGreaterThanOrEqual(refusedAtMs + 5000);
  expect(new Set(returns).size).toBe(21);
  expect(returns.at(-1) - returns[0]).toBeGreaterThan(300);
});

it('keeps pausing for a long wait that has never been shown to be needless, although headers show room', async () => {
  const refusalsInEachBlock = [];
  let [served, blockedUntilMs] = [0, 0];
  const front = (fetch, clock) => async (url, init) => {
    if (clock.now() >= blockedUntilMs && ++served % 151 === 0) {
      blockedUntilMs = clock.now() + 60_000;
      refusalsInEachBlock.push(0);
    }
    const seconds = Math.ceil((blockedUntilMs - clock.now()) / 1000);
    if (seconds <= 0) return fetch(url, init);
    refusalsInEachBlock[refusalsInEachBlock.length - 1]++;
    return Response.json({}, { status: 429, headers: { 'retry-after': String(seconds) } });
  };
  const { call, clock } = rig({ limits: { requestsPerMinute: 30_000 }, front });
  for (const size of alike(700)) {
    void call(size);
    await clock.advance(500);
  }
  expect(refusalsInEachBlock.slice(0, 4)).toEqual([1, 1, 1, 1]);
});
