import { adaptive, concurrency, leakyBucket, memoryStore, slidingWindow, tokenBucket } from 'tokenweir';
import { pacedFetch } from 'tokenweir/ai';
import { describe, expect, it } from 'vitest';
import { countBy, rig } from './rig.js';

const perSecond = (limit: number) => ({ rate: tokenBucket({ limit, per: '1s', burst: 1 }) });

describe('limits in each scope', () => {
  it('does not delay eight calls to an idle provider', async () => {
    const { many, finish, sentAt } = rig();
    expect(countBy(await finish(many(8)), 'status')).toEqual({ 200: 8 });
    expect(sentAt()).toEqual(Array(8).fill(0));
  });

  it('learns the limits, and answers a burst with no 429', async () => {
    const { many, finish, sandbox, fetch } = rig(
      {},
      { limits: { requestsPerMinute: 60, tokensPerMinute: 1e6 } },
    );
    expect(countBy(await finish(many(150)), 'status')).toEqual({ 200: 150 });
    expect(sandbox.stats().rateLimited).toBe(0);
    expect(fetch.stats().providers[0].limits).toContainEqual(
      expect.objectContaining({ unit: 'requests', limit: 60 }),
    );
  });

  it('keeps to a limit on all calls, over all models', async () => {
    const { many, finish, sentAt } = rig({ limits: { rps: slidingWindow({ limit: 2, per: '1s' }) } });
    await finish(Promise.all([many(3, { model: 'a' }), many(3, { model: 'b' })]));
    expect(sentAt().map((ms) => Math.floor(ms / 1000))).toEqual([0, 0, 1, 1, 2, 2]);
  });

  it("gives each model its own allowance, and one model's wait holds up no other", async () => {
    const { many, chat, finish } = rig({
      limits: { all: tokenBucket({ limit: 100, per: '1s' }) },
      models: { 'dear-*': { limits: perSecond(1) }, '*': {} },
    });
    const [first, second, cheap] = await finish(
      Promise.all([many(3, { model: 'dear-1' }), many(3, { model: 'dear-2' }), chat({ model: 'cheap' })]),
    );
    expect(first.map(({ atMs }) => atMs)).toEqual([100, 1100, 2100]);
    expect(second.map(({ atMs }) => atMs)).toEqual([100, 1100, 2100]);
    expect(cheap.atMs).toBe(100);
  });

  it("holds no model's rate while it waits for a slot, so that sendings do not bunch", async () => {
    const { chat, clock, many, finish, sandbox, sentAt } = rig(
      { limits: { open: concurrency({ limit: 3 }) }, models: { paced: { limits: perSecond(1) } } },
      { firstTokenMs: 10_000 },
    );
    const slow = many(3, { model: 'slow' });
    await clock.advance(0);
    await finish(Promise.all([slow, ...[1, 2, 3].map(() => chat({ model: 'paced' }))]));
    expect(sentAt().slice(3)).toEqual([10_000, 11_000, 12_000]);
    expect(sandbox.stats().mostOpen).toBe(3);
  });

  it('lets a tenant that is stuck on its own limits hold up nobody', async () => {
    const { many, chat, finish } = rig({
      tenants: (id) => (id === 'slow' ? { limits: perSecond(1) } : undefined),
    });
    const [slow, other] = await finish(Promise.all([many(3, { tenant: 'slow' }), chat({ tenant: 'other' })]));
    expect(slow.map(({ atMs }) => atMs)).toEqual([100, 1100, 2100]);
    expect(other.atMs).toBe(100);
  });

  it('settles tokens to what was used', async () => {
    const tpm = tokenBucket({ limit: 1000, per: '1h', unit: 'tokens' });
    const { many, finish } = rig({ limits: { tpm } }, { sizes: { input: 10, output: 10 } });
    const answers = await finish(many(5, { max_tokens: 800 }));
    expect(answers.map(({ atMs }) => atMs)).toEqual([100, 200, 300, 400, 500]);
  });

  it('refuses at once a call that can never fit, and names both numbers', async () => {
    const { chat, finish, sandbox } = rig({
      limits: { tpm: tokenBucket({ limit: 100, per: '1m', unit: 'tokens' }) },
    });
    const { status, error, headers } = await finish(chat({ text: 'word '.repeat(1000) }));
    expect([status, error.code, headers.get('x-should-retry')]).toEqual([413, 'COST_TOO_LARGE', 'false']);
    expect(error.message).toMatch(/\d{4} tokens.*at most 100\b/);
    expect(sandbox.stats().received).toBe(0);
    expect((await finish(chat({ max_tokens: 5000 }))).status).toBe(200);
  });

  it('tells an adaptive limit each outcome', async () => {
    const gapAfter = async (faults: number[]) => {
      const limits = { rate: adaptive({ limit: 10, min: 1, max: 10, per: '1s' }) };
      const { chat, many, finish, sentAt } = rig({ limits, retry: false }, { faults, errors: 'plain' });
      await finish(chat());
      await finish(many(3));
      return sentAt()[3] - sentAt()[2];
    };
    expect(await gapAfter([429])).toBeGreaterThan(await gapAfter([]));
  });
});

describe('order', () => {
  it('serves priority first across the models under one limit', async () => {
    const { many, finish, sends } = rig({ limits: perSecond(10) });
    await finish(Promise.all([many(5, { model: 'a' }), many(5, { model: 'b', priority: 1 })]));
    expect(
      sends()
        .map(({ model }) => model)
        .join(''),
    ).toBe('abbbbbaaaa');
  });

  it.each([
    ['one model', ['m'], ['m']],
    ['a model each', ['a'], ['b']],
    ['three models against one', ['a', 'b', 'c'], ['d']],
    ['a model in common and one apart', ['a', 'b'], ['b']],
    ['a model in common and one apart, the other way', ['b'], ['a', 'b']],
  ])('shares by weight with %s', async (_, heavyModels, lightModels) => {
    for (const limits of [
      perSecond(10),
      { window: slidingWindow({ limit: 8, per: '1s' }) },
      { open: concurrency({ limit: 2 }) },
    ]) {
      const { many, firstSends } = rig({ limits, tenants: (id) => ({ weight: id === 'heavy' ? 3 : 1 }) });
      for (const model of heavyModels) void many(50, { model, tenant: 'heavy' });
      for (const model of lightModels) void many(30, { model, tenant: 'light' });
      const { light: lightTurns } = countBy((await firstSends(56)).slice(8), 'tenant');
      expect(Math.abs(lightTurns - 12)).toBeLessThanOrEqual(2);
    }
  });

  it("shares the provider's own limit, so that a light tenant does not wait behind a flood", async () => {
    const { many, chat, clock, finish } = rig(
      {},
      { limits: { requestsPerMinute: 60, tokensPerMinute: 1e6 } },
    );
    const flood = many(200, { tenant: 'flood' });
    await clock.advance(30_000);
    expect((await finish(chat({ tenant: 'light' }))).atMs).toBeLessThan(32_500);
    await finish(flood);
  });
});

describe('maxWait', () => {
  it('refuses a flood at once with a true Retry-After, and still takes a light tenant', async () => {
    const { many, chat, finish } = rig({
      limits: { rate: leakyBucket({ limit: 1, per: '1s' }) },
      maxWait: '5s',
    });
    const [flood, light] = await finish(
      Promise.all([many(50, { tenant: 'flood' }), chat({ tenant: 'light' })]),
    );
    const refusedAtOnce = flood.filter(({ status, atMs }) => status === 429 && atMs === 0);
    expect(refusedAtOnce).toHaveLength(45);
    expect(refusedAtOnce[0].error.code).toBe('WAIT_TIMEOUT');
    expect(refusedAtOnce[0].headers.get('retry-after')).toBe('6');
    expect([light.status, light.atMs <= 2100]).toEqual([200, true]);
  });

  it('does not refuse the calls that a window will free together', async () => {
    const { many, finish } = rig({
      limits: { rate: slidingWindow({ limit: 5, per: '10s' }) },
      maxWait: '11s',
    });
    const answers = await finish(many(12));
    expect(countBy(answers, 'status')).toEqual({ 200: 10, 429: 2 });
    expect(answers.at(-1)?.atMs).toBe(0);
  });

  it('ends a wait for a slot when its time is up', async () => {
    const { many, finish } = rig(
      { limits: { open: concurrency({ limit: 1 }) }, maxWait: '2s' },
      { firstTokenMs: 9000 },
    );
    expect((await finish(many(2))).map(({ status, atMs }) => [status, atMs])).toEqual([
      [200, 9000],
      [429, 2000],
    ]);
  });
});

describe('aborts', () => {
  it("leaves the line, and gives back the tenant's lease", async () => {
    const { chat, clock, finish, sandbox } = rig({
      limits: perSecond(1),
      tenants: () => ({ limits: { daily: slidingWindow({ limit: 2, per: '1d' }) } }),
    });
    const controller = new AbortController();
    const first = chat();
    const aborted = chat({ signal: controller.signal }).catch((reason) => reason);
    await clock.advance(10);
    controller.abort('enough');
    expect(await aborted).toBe('enough');
    expect((await finish(Promise.all([first, chat()])))[1].atMs).toBe(1100);
    expect(sandbox.stats().received).toBe(2);
    expect(clock.nextTimerInMs()).toBeUndefined();
  });
});

describe('fetches on one store', () => {
  it.each([
    ['limits', (limits) => ({ limits })],
    ['models', (limits) => ({ models: { '*': { limits } } })],
    ['tenants', (limits) => ({ tenants: () => ({ limits }) })],
  ])('each go by their own %s', async (_, optionsFor) => {
    const { clock, sandbox, chat, finish } = rig();
    const shared = { clock, fetch: sandbox.fetch, store: memoryStore() };
    const slow = pacedFetch({ ...shared, ...optionsFor({ slow: slidingWindow({ limit: 1, per: '1m' }) }) });
    const quick = pacedFetch({ ...shared, ...optionsFor(perSecond(1)) });
    const answers = await finish(Promise.all([slow, slow, quick, quick].map((fetch) => chat({}, fetch))));
    expect(answers.map(({ atMs }) => atMs)).toEqual([100, 60_100, 100, 1100]);
  });
});

describe('fetches with no store', () => {
  it('pace together when one is made for each request, but not under different limits', async () => {
    const { clock, sandbox, chat, finish } = rig();
    const through = (rate: number) =>
      chat({}, pacedFetch({ clock, fetch: sandbox.fetch, limits: perSecond(rate) }));
    const answers = await finish(Promise.all([through(1), through(1), through(1), through(5)]));
    expect(answers.map(({ atMs }) => atMs)).toEqual([100, 1100, 2100, 100]);
  });
});
