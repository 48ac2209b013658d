import { concurrency, createLimiter, fixedWindow, leakyBucket, slidingWindow, tokenBucket } from 'tokenweir';
import { pacedFetch } from 'tokenweir/ai';
import { manualClock } from 'tokenweir/testing';
import { describe, expect, it } from 'vitest';
import { Plan } from '../../src/limits/plan.js';
import { Line, Waiter } from '../../src/queue/line.js';
import { seededRandom } from '../../src/sandbox/random.js';
import { simulatedFleet } from './simulated-fleet.js';

const PER_SECOND = 50;
const BUCKET = tokenBucket({ limit: PER_SECOND, per: '1s' });
const HOLD_MS = 200;

/** Processes whose callers each call again as soon as their last call has passed. A step takes about a millisecond. */
function fleetOf(size: number, limit = BUCKET) {
  const clock = manualClock(1.8e12);
  const random = seededRandom(1);
  const sleep = (ms: number) => new Promise<void>((resolve) => clock.setTimer(resolve, ms));
  const { join, steps } = simulatedFleet(clock, () => 0.25 + random() / 2);
  const processes = Array.from({ length: size }, join);
  const limiters = processes.map(({ store }) =>
    createLimiter({ name: 'api', store, clock, limits: { limit } }),
  );
  const passed: { label: string; cost: number; callsAhead: number }[] = [];

  function load(label: string, on: number[], { callers = 40, cost = 1, restMs = 0, ...options } = {}) {
    async function keepCalling(limiter) {
      for (;;) {
        const before = passed.length;
        const lease = await limiter.acquire('key', cost, { tenant: label, ...options });
        passed.push({ label, cost, callsAhead: passed.length - before });
        if (limit.kind === 'concurrency') await sleep(HOLD_MS * (0.5 + random())).then(() => lease.settle());
        if (restMs > 0) await sleep(restMs * (0.5 + random()));
      }
    }
    for (const index of on)
      for (let caller = 0; caller < callers; caller++) void keepCalling(limiters[index]);
  }

  async function measure(seconds = 4, afterMs = 1500) {
    await clock.advance(afterMs);
    const from = passed.length;
    await clock.advance(1000 * seconds);
    const calls = passed.slice(from);
    const costOf = (label?: string) =>
      calls.reduce((sum, call) => sum + ((label ?? call.label) === call.label ? call.cost : 0), 0);
    return {
      calls,
      used: costOf() / PER_SECOND / seconds,
      percent: (label) => (100 * costOf(label)) / costOf(),
    };
  }

  return { clock, processes, limiters, steps, passed, load, measure };
}

function expectWithinThree(percent: number, wanted: number) {
  expect(Math.abs(percent - wanted), `${percent}% against ${wanted}%`).toBeLessThanOrEqual(3);
}

describe.each([
  ['a token bucket', BUCKET],
  ['a leaky bucket', leakyBucket({ limit: PER_SECOND, per: '1s' })],
  ['a sliding window', slidingWindow({ limit: PER_SECOND, per: '1s' })],
  ['a fixed window', fixedWindow({ limit: PER_SECOND, per: '1s' })],
  ['a limit on open calls', concurrency({ limit: (PER_SECOND * HOLD_MS) / 1000 })],
])('under %s', (_, limit) => {
  it('ten processes share by weight, and waste nothing', async () => {
    const { load, measure } = fleetOf(10, limit);
    load('heavy', [0], { weight: 3, callers: 60 });
    load('flood', [1, 2, 3, 4, 5, 6, 7, 8, 9]);
    const { percent, used } = await measure();
    expectWithinThree(percent('heavy'), 75);
    expect(used).toBeGreaterThanOrEqual(0.97);
  });

  it("a light tenant waits for at most three of a flood's calls", async () => {
    const { load, measure } = fleetOf(3, limit);
    load('light', [0], { callers: 1, restMs: 100 });
    load('flood', [1, 2]);
    const waits = (await measure()).calls.filter(({ label }) => label === 'light');
    expect(waits.length).toBeGreaterThan(2);
    expect(Math.max(...waits.map(({ callsAhead }) => callsAhead))).toBeLessThanOrEqual(3);
  });

  it('the processes of one tenant take turns', async () => {
    const { load, measure } = fleetOf(3, limit);
    for (const index of [0, 1, 2]) load(`process ${index}`, [index], { tenant: 'one' });
    const { percent } = await measure();
    for (const index of [0, 1, 2]) expect(percent(`process ${index}`)).toBeGreaterThan(20);
  });
});

it("does not starve a tenant's calls in a process that also serves another", async () => {
  const { load, measure } = fleetOf(2);
  load('here', [0], { tenant: 'one' });
  load('there', [1], { tenant: 'one' });
  load('other', [0]);
  expectWithinThree((await measure()).percent('here'), 25);
});

it.each([
  ['larger calls', 40, 7],
  ['a caller whose line ends at each call', 1, 1],
])('shares by weight with %s', async (_, callers, cost) => {
  const { load, measure } = fleetOf(3);
  load('heavy', [0], { weight: 3, callers });
  load('flood', [1, 2], { cost });
  expectWithinThree((await measure()).percent('heavy'), 75);
});

it('shares between more tenants than the board has totals', async () => {
  const { load, measure } = fleetOf(2, tokenBucket({ limit: 200, per: '1s' }));
  for (let tenant = 0; tenant < 150; tenant++) load(`tenant ${tenant}`, [1], { callers: 2 });
  load('heavy', [0], { weight: 50, callers: 100 });
  expectWithinThree((await measure(3)).percent('heavy'), 25);
});

it('goes on within a second of a freeze, and owes the frozen process nothing', async () => {
  const { clock, processes, load, measure } = fleetOf(3);
  load('heavy', [0], { weight: 3 });
  load('flood', [1, 2]);
  await clock.advance(1000);
  const thaw = processes[0].freeze();
  expect((await measure(2, 1000)).used).toBeGreaterThanOrEqual(0.97);
  thaw();
  expectWithinThree((await measure(2, 0)).percent('heavy'), 75);
});

it('keeps its order when the limits change under waiting calls', async () => {
  const { clock, limiters, load, measure } = fleetOf(3, tokenBucket({ limit: 1, per: '1h' }));
  load('heavy', [0], { weight: 3 });
  load('flood', [1, 2]);
  for (const limiter of limiters) {
    await clock.advance(200);
    await limiter.setLimits({ limit: BUCKET });
  }
  const { percent, used } = await measure();
  expectWithinThree(percent('heavy'), 75);
  expect(used).toBeGreaterThanOrEqual(0.97);
});

it('costs each process about one post for each call', async () => {
  const { clock, steps, load, measure } = fleetOf(10);
  load('flood', [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]);
  await clock.advance(1500);
  const before = steps.post;
  const { calls } = await measure(1, 0);
  expect((steps.post - before) / calls.length / 10).toBeLessThan(1.5);
});

it.each([
  ['user', 'ann'],
  ['user', ''],
  ['member', 'ann'],
])(
  "gives a tenant's %ss equal turns, when the one named '%s' floods every process",
  async (field, flooder) => {
    const { clock, processes, passed, measure } = fleetOf(4);
    const plan = new Plan({ limit: BUCKET });
    let order = 0;
    const lines = processes.map(({ store }) => {
      const ledger = store.ledger('api');
      const ask = { amounts: [1], lateMs: 0, withStatus: false };
      const line = new Line(clock, {
        shared: { ledger, key: 'key', line: () => plan.line },
        attempt: (calls, _dueAtMs, hasTurn) =>
          ledger.take(
            'key',
            plan,
            calls.map(() => ask),
            hasTurn ? 0 : plan.line,
          ),
        admit({ tenant, [field]: name }) {
          passed.push({ label: `${tenant} ${name}`, cost: 1, callsAhead: 0 });
          call(line, tenant, name);
        },
        onBlocked() {},
      });
      ledger.watch('key', () => line.wake());
      return line;
    });
    function call(line, tenant: string, name: string) {
      const place = { priority: 0, tenant, user: '', weight: 1, share: 1, order: order++ };
      line.join(Object.assign(new Waiter(place, clock.steadyNow(), Infinity, undefined), { [field]: name }));
    }
    for (let caller = 0; caller < 5; caller++) {
      for (const line of lines) call(line, 'search', flooder);
      call(lines[0], 'search', 'bob');
      call(lines[1], 'ads', 'cy');
    }
    const { percent } = await measure();
    expectWithinThree(percent('search bob'), 25);
    expectWithinThree(percent('ads cy'), 50);
  },
);

it("refuses an AI call as soon as it is known that it cannot outwait another process's first call", async () => {
  const { clock, processes } = fleetOf(2);
  const limits = { rate: tokenBucket({ limit: 1, per: '40s' }) };
  const answer = async () =>
    Response.json({ choices: [], usage: { prompt_tokens: 1, completion_tokens: 1 } });
  const fetches = processes.map(({ store }, index) =>
    pacedFetch({ store, clock, limits, fetch: answer, maxWait: ['1h', '1m'][index] }),
  );
  const statuses: number[] = [];
  async function call(process: number, headers = {}) {
    const body = JSON.stringify({
      model: 'gpt-4.1',
      max_tokens: 5,
      messages: [{ role: 'user', content: 'Hi' }],
    });
    void fetches[process]('http://127.0.0.1/v1/chat/completions', { method: 'POST', headers, body }).then(
      ({ status }) => statuses.push(status),
    );
    await clock.advance(1000);
  }
  await call(0);
  await call(0, { 'x-tokenweir-priority': '1' });
  await call(0, { 'x-tokenweir-priority': '1' });
  await call(1);
  expect(statuses).toEqual([200]);
  await clock.advance(38_000);
  expect(statuses).toEqual([200, 200, 429]);
});
