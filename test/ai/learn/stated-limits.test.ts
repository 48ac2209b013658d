import { describe, expect, it } from 'vitest';
import { rig, sizes } from './rig.js';

const tokens = (tokensPerMinute: number) => ({ tokensPerMinute, requestsPerMinute: 5000 });
const output = { outputTokensPerMinute: 20_000, inputTokensPerMinute: 1e7, requestsPerMinute: 4000 };
const SLOW = { firstTokenMs: 30_000, perTokenMs: 0 };

describe('a backlog draws no 429 and uses the capacity', () => {
  it.each([
    ['of a full allowance', { limits: tokens(100_000) }],
    ['of one three quarters spent', { limits: tokens(100_000), spent: 0.75 }],
    ['of a tiny one', { limits: tokens(10_000), spent: 0.5 }],
    ['when requests bind', { limits: { requestsPerMinute: 60, tokensPerMinute: 1e6 } }],
    ['at three requests a minute', { limits: { requestsPerMinute: 3 } }],
    ['when max_tokens is charged', { limits: tokens(200_000), chargeMaxTokens: true, maxTokens: 2048 }],
    ['when a large max_tokens is not', { limits: tokens(100_000), spent: 0.5, maxTokens: 16_000 }],
    ['that a stranger leaves', { limits: tokens(100_000), stranger: 0.3 }],
    ['when output binds', { limits: output, api: 'anthropic', maxTokens: 4096 }, 200],
    ['with three processes', { limits: tokens(100_000), processes: 3 }],
    ['when calls take over a second to arrive', { limits: tokens(100_000), networkJitterMs: 1500 }, 200],
    ['with resets in whole seconds', { limits: tokens(100_000), headers: 'azure-seconds' }],
    ['with no reset', { limits: tokens(100_000), headers: 'mistral' }],
    ['with no limit stated', { limits: tokens(100_000), headers: 'azure-remaining', spent: 0.5 }],
    ['when remaining never moves', { limits: tokens(100_000), headers: 'xai' }],
    ['from the IETF fields', { limits: { requestsPerMinute: 100 }, headers: 'ietf' }],
    ['of a window', { limits: { requestsPerMinute: 100 }, headers: 'ietf', refill: 'window' }, 200],
    ["of a window in a bucket's headers", { limits: { requestsPerMinute: 100 }, refill: 'window' }, 200],
  ])('%s', async (_, options, calls = 130) => {
    const { failed, refused, used } = await rig(options).run(sizes(calls));
    expect({ failed, refused }).toEqual({ failed: 0, refused: 0 });
    expect(used).toBeGreaterThan(0.95);
  });

  it('when answers take 30 s', async () => {
    const { failed, refused, used } = await rig({ limits: tokens(50_000), ...SLOW }).run(sizes(280));
    expect({ failed, refused }).toEqual({ failed: 0, refused: 0 });
    expect(used).toBeGreaterThan(0.9);
  });

  it.each([
    [50_000, 220],
    [300_000, 500],
  ])('when the limit changes to %i', async (changed, calls) => {
    const { clock, sandbox, run, learned } = rig({ limits: tokens(100_000) });
    clock.setTimer(() => sandbox.configure({ limits: tokens(changed) }), 20_000);
    const { refused, used } = await run(sizes(calls));
    expect(refused).toBe(0);
    expect(used).toBeGreaterThan(0.95);
    expect(learned().tokens.limit).toBe(changed);
  });
});

describe('the first calls', () => {
  it('all go at once if they are a light load', async () => {
    const { run, sentAtMs } = rig({ limits: tokens(2e6) });
    await run(sizes(8));
    expect(sentAtMs).toEqual(Array(8).fill(0));
  });

  it('do not wait for a slow answer if they come a second apart', async () => {
    const { call, sleep, finish, sentAtMs } = rig({ limits: tokens(2e6), ...SLOW });
    const dueAtMs = Array.from({ length: 60 }, (_, second) => 1000 * second);
    await finish(Promise.all(dueAtMs.map((ms) => sleep(ms).then(() => call({ input: 1000, output: 50 })))));
    expect(sentAtMs).toEqual(dueAtMs);
  });

  it('do not grow with time alone', async () => {
    const { run, sentAtMs } = rig({ limits: tokens(2e6), ...SLOW });
    await run(Array(200).fill({ input: 1000, output: 50 }));
    expect(sentAtMs.filter((ms) => ms < 30_000).length).toBeLessThan(50);
  });

  it('do not wait for an answer if they are few and huge', async () => {
    const { run } = rig({ limits: tokens(2e6), ...SLOW });
    expect((await run(Array(8).fill({ input: 20_000, output: 50 }))).lastSentMs).toBeLessThan(250);
  });

  it.each([0, 5])('draw no 429 if they are many and huge, and come %i ms apart', async (gapMs) => {
    const { call, sleep, finish, tally } = rig({ limits: tokens(30_000), firstTokenMs: 3000 });
    const send = (_, index) => sleep(index * gapMs).then(() => call({ input: 20_000, output: 50 }));
    await finish(Promise.all(Array.from({ length: 9 }, send)));
    expect(tally.refused).toBe(0);
  });

  it('of a process that joins late go by what the fleet has learned', async () => {
    const { run } = rig({ limits: tokens(30_000), processes: 2 });
    await run(sizes(50), () => 0);
    expect(await run(sizes(8, 2), () => 1)).toMatchObject({ failed: 0, refused: 0 });
  });

  it('after the store has forgotten go by what was learned', async () => {
    const { run, clock } = rig({ limits: tokens(30_000), ...SLOW });
    await run(sizes(5));
    await clock.advance(3_600_000);
    expect(await run(sizes(80, 2))).toMatchObject({ failed: 0, refused: 0 });
  });
});

it("tells a day's quota from a minute's", async () => {
  const { run, learned } = rig({
    limits: { requestsPerDay: 1000, tokensPerMinute: 30_000 },
    headers: 'groq',
  });
  expect(await run(sizes(50))).toMatchObject({ failed: 0, refused: 0 });
  expect(learned()).toMatchObject({
    requests: { limit: 1000, perMs: 86_400_000 },
    tokens: { limit: 30_000, perMs: 60_000 },
  });
});

it("does not take a day's window of a few calls for a bucket", async () => {
  const { call, sleep, finish, clock } = rig({ limits: { requestsPerDay: 3 }, refill: 'window' });
  await clock.advance(86_400_000 - (clock.now() % 86_400_000) + 6 * 3_600_000);
  let answer: { text: string };
  for (let count = 0; count < 4; count++)
    answer = await finish(sleep(2000).then(() => call({ input: 20, output: 20 })));
  expect(answer.text).toContain('Try again in 18h');
});

it('refuses a call larger than the limit unsent, with both numbers', async () => {
  const { run, call, finish, sentAtMs } = rig({ limits: tokens(30_000) });
  await run(sizes(1));
  const { status, text } = await finish(call({ input: 40_000, output: 10 }));
  expect(status).toBe(413);
  expect(text).toMatch(/30,?000/);
  expect(text).toMatch(/(39|40),?\d{3}/);
  expect(sentAtMs).toHaveLength(1);
});

it('ignores a limit that the answered call could not have passed', async () => {
  const headers = { 'x-ratelimit-limit-tokens': '1', 'x-ratelimit-remaining-tokens': '0' };
  const { run, learned } = rig({ front: () => async () => Response.json({}, { headers }) });
  expect(await run(sizes(20))).toMatchObject({ failed: 0 });
  expect(learned()).toEqual({});
});

it('drops a limit that answers no longer mention', async () => {
  const { run, sandbox, learned } = rig({ limits: tokens(30_000) });
  await run(sizes(5));
  sandbox.configure({ limits: { requestsPerMinute: 5000 } });
  const { lastSentMs } = await run(sizes(200));
  expect(Object.keys(learned())).toEqual(['requests']);
  expect(lastSentMs).toBeLessThan(180_000);
});

it('keeps out of the way of high limits, and spares the store', async () => {
  const limits = { requestsPerMinute: 1e7, tokensPerMinute: 1e10 };
  const { run, tally } = rig({
    limits,
    firstTokenMs: 5,
    perTokenMs: 0,
    networkDelayMs: 0,
    networkJitterMs: 0,
  });
  expect((await run(sizes(500))).lastSentMs).toBeLessThan(100);
  expect(tally.writes).toBeLessThan(10);
});
