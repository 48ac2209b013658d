import fc from 'fast-check';
import { budget, concurrency, memoryStore, slidingWindow, TokenweirError, tokenBucket } from 'tokenweir';
import { manualClock } from 'tokenweir/testing';
import { describe, expect, it } from 'vitest';
import { Engine } from '../../../src/ai/call/engine.js';
import { DEFAULT_RETRY } from '../../../src/ai/call/retry.js';
import { priceBook } from '../../../src/ai/cost/book.js';
import { readRequest } from '../../../src/ai/protocol/request.js';
import { accountOf } from '../../../src/ai/upstream/account.js';
import { chatInit, countBy, runUntilDone } from './rig.js';

const ANSWER = Buffer.from(
  JSON.stringify({ choices: [], usage: { prompt_tokens: 10, completion_tokens: 90 } }),
);
const ROOMY = {
  'content-type': 'application/json',
  'x-ratelimit-limit-requests': '1000000',
  'x-ratelimit-remaining-requests': '999999',
  'x-ratelimit-reset-requests': '0s',
};

/** The memory store, answering as a shared one does: later, and not at all while it `isDown`. */
function distantStore(clock, delayMs) {
  const store = { isDown: false, takes: 0, close: async () => {} };
  store.ledger = (name) => {
    const ledger = memoryStore().ledger(name, clock);
    const later =
      (step) =>
      (...values) => {
        if (step === 'take') store.takes++;
        const error = store.isDown && new TokenweirError('STORE_UNAVAILABLE', 'down');
        const answer = error || ledger[step](...values);
        return new Promise((resolve, reject) =>
          clock.setTimer(() => (error ? reject(error) : resolve(answer)), delayMs),
        );
      };
    return {
      ...Object.fromEntries(
        ['take', 'inspect', 'adjust', 'pause', 'resume', 'readNote', 'claimNote'].map((step) => [
          step,
          later(step),
        ]),
      ),
      settle: async (...values) => ledger.settle(...values),
      writeNote: async (...values) => ledger.writeNote(...values),
      watch: (key, onFreed) => ledger.watch(key, onFreed),
    };
  };
  return store;
}

/** An engine on a transport that answers each call after `answerMs`. At these prices an answer costs $0.01. */
function engineRig({ delayMs = undefined, ...settings } = {}) {
  const clock = manualClock();
  const store = delayMs === undefined ? memoryStore() : distantStore(clock, delayMs);
  const engine = new Engine({ store, clock });
  const watches = new Set();
  const watch = engine.ledger.watch.bind(engine.ledger);
  engine.ledger.watch = (key, onFreed) => {
    const stop = watch(key, onFreed);
    watches.add(stop);
    return () => watches.delete(stop) && stop();
  };
  const policy = {
    retry: DEFAULT_RETRY,
    maxWaitMs: Infinity,
    ...settings,
  };
  const prices = priceBook({ prices: { '*': 100 } });
  const account = accountOf('http://provider.invalid', '', {});
  const sent = [];

  function call({
    own = [],
    shared = [],
    tenant = '',
    user = '',
    priority = 0,
    abortAtMs = undefined,
    answerMs = 100,
    statuses = [],
    headers: answerHeaders = ROOMY,
    ...fields
  } = {}) {
    const { method, headers, body } = chatInit({ max_tokens: 100, ...fields });
    const request = readRequest({ method, headers, body, url: '/v1/chat/completions' });
    const destination = {
      account,
      names: { deployment: request.model, model: request.model },
      scopes: shared,
      prices,
    };
    const place = { tenant, user, priority, weight: 1, ownScopes: own, fallbackAfterMs: Infinity };
    const spec = { request, body, placement: { policy, ...place, destinations: [destination] } };
    const result = { heard: [] };
    const note = (name) => () => result.heard.push(name);
    let attempts = 0;
    let timer: { cancel(): void };
    return new Promise((resolve) => {
      const handle = engine.start(spec, {
        send(_body, receiver) {
          sent.push({ tenant, user, atMs: clock.now() });
          timer = clock.setTimer(() => {
            receiver.onHead(statuses[attempts++] ?? 200, answerHeaders);
            receiver.onData(ANSWER);
            receiver.onEnd();
          }, answerMs);
        },
        cancel: () => timer.cancel(),
        refuse: (_refusal, admission) => Object.assign(result, { admission }).heard.push('refuse'),
        respond: (_status, _headers, admission) => Object.assign(result, { admission }).heard.push('respond'),
        write() {},
        end: note('end'),
        fail: note('fail'),
        close: (record) => resolve({ ...result, ...record, atMs: clock.now() }),
      });
      if (abortAtMs !== undefined) clock.setTimer(() => handle.abort('left'), abortAtMs);
    });
  }

  const many = (count, options) => Promise.all(Array.from({ length: count }, () => call(options)));
  return {
    clock,
    store,
    engine,
    sent,
    call,
    many,
    watched: () => watches.size,
    finish: (work) => runUntilDone(clock, work),
  };
}

const perSecond = (limit) => ({ rate: tokenBucket({ limit, per: '1s', burst: 1 }) });

describe('the engine', () => {
  it("reports the tenant's and the user's limits, also on a refusal", async () => {
    const { engine, call, finish } = engineRig({ maxWaitMs: 0 });
    const user = engine.define('users', { rpm: slidingWindow({ limit: 1, per: '1m' }) }, true).each('ann');
    const tenant = engine.define(
      'tenant',
      {
        rpm: slidingWindow({ limit: 5, per: '1m' }),
        spend: budget({ limit: 1 }),
      },
      true,
    );
    const options = { own: [user, tenant], shared: [engine.define('all', perSecond(1000))] };
    for (const status of [200, 429]) {
      expect(await finish(call(options))).toMatchObject({
        status,
        admission: {
          limits: [{ status: { remaining: 0 } }, { status: { remaining: 4 } }, { name: 'spend' }],
        },
      });
    }
  });

  it("shares a tenant's turn among its users", async () => {
    const { engine, many, finish, sent } = engineRig();
    const own = [engine.define('tenant', perSecond(1))];
    await finish(Promise.all([many(6, { own, user: 'a' }), many(2, { own, user: 'b' })]));
    expect(sent.findLastIndex(({ user }) => user === 'b')).toBeLessThanOrEqual(4);
  });

  it('keeps usage and waiting calls when limits are defined again', async () => {
    const { engine, many, clock, finish } = engineRig();
    const hourly = (limit) => ({ rate: slidingWindow({ limit, per: '1h' }) });
    const calls = many(4, { shared: [engine.define('all', hourly(1))] });
    await clock.advance(1000);
    engine.define('all', hourly(3));
    expect((await finish(calls)).map(({ waitedMs }) => waitedMs)).toEqual([0, 1000, 1000, 3_600_000]);
  });

  it('drains: finishes what it can, then ends and settles the rest', async () => {
    const { engine, call, many, finish } = engineRig();
    const all = engine.define('all', { open: concurrency({ limit: 1 }), spend: budget({ limit: 1 }) });
    const calls = many(4, { shared: [all], answerMs: 1000 });
    const drained = engine.drain(1500);
    expect((await call()).code).toBe('SHUTTING_DOWN');
    await finish(drained);
    expect((await calls).map(({ status, attempts }) => `${status} ${attempts}`)).toEqual([
      '200 1',
      '503 1',
      '503 0',
      '503 0',
    ]);
    const [open, spend] = await all.inspect();
    expect([open.status.remaining, spend.status.held, spend.status.spent > 0.02]).toEqual([1, 0, true]);
  });
});

describe('on a store that answers later', () => {
  it('asks for many calls and all their limits in one round trip', async () => {
    const { engine, store, call, many, finish } = engineRig({ delayMs: 10 });
    const shared = [
      engine.define('all', { rate: tokenBucket({ limit: 1000, per: '1s' }), spend: budget({ limit: 99 }) }),
    ];
    await finish(many(20, { shared }));
    expect((await finish(call({ shared }))).waitedMs).toBe(10);
    const own = [engine.define('tenant', perSecond(1))];
    expect((await finish(call({ own, shared }))).waitedMs).toBe(10);
    store.takes = 0;
    await finish(many(100, { shared }));
    expect(store.takes).toBeLessThan(20);
  });

  it('refuses a flood at once', async () => {
    const { engine, many, finish } = engineRig({ delayMs: 1, maxWaitMs: 5500 });
    const results = await finish(many(100, { own: [engine.define('tenant', perSecond(1))] }));
    expect(countBy(results, 'status')).toEqual({ 200: 6, 429: 94 });
    expect(results.filter(({ status, atMs }) => status === 429 && atMs > 100)).toEqual([]);
  });

  it('fails every call within one deadline while the store is down', async () => {
    const { store, call, many, finish } = engineRig({ delayMs: 1000 });
    store.isDown = true;
    const results = await finish(many(1000));
    expect(results.every(({ code, atMs }) => code === 'STORE_UNAVAILABLE' && atMs <= 2000)).toBe(true);
    store.isDown = false;
    expect((await finish(call())).status).toBe(200);
  });

  describe.each([
    ['a rate', () => perSecond(1), 100],
    ['money', () => ({ spend: budget({ limit: 1.5 }) }), 1000],
  ])('a batch that has long waited for %s', (_, limits, answerMs) => {
    async function meetOutage() {
      const rig = engineRig({ delayMs: 10 });
      const options = { shared: [rig.engine.define('all', limits())], max_tokens: 8000, answerMs };
      const batch = rig.many(60, options);
      await rig.clock.advance(40_000);
      rig.store.isDown = true;
      await rig.clock.advance(3000);
      return { ...rig, options, batch };
    }

    it('outlives a short outage, in which new calls fail at once', async () => {
      const { clock, store, engine, call, finish, options, batch } = await meetOutage();
      expect(engine.scheduler.snapshot()).toMatchObject([{ scope: 'store', limitedBy: 'outage' }]);
      const { code, waitedMs } = await finish(call(options));
      expect([code, waitedMs <= 20]).toEqual(['STORE_UNAVAILABLE', true]);
      await clock.advance(20_000);
      store.isDown = false;
      expect(countBy(await finish(batch), 'status')).toEqual({ 200: 60 });
    });

    it('fails in a long one', async () => {
      const { clock, finish, batch } = await meetOutage();
      expect((await finish(batch)).at(-1).code).toBe('STORE_UNAVAILABLE');
      expect(clock.now()).toBeLessThan(72_000);
    });
  });

  it('keeps to a stated wait whose pause met an outage', async () => {
    const { clock, store, call, finish, sent } = engineRig({ delayMs: 10 });
    const throttled = call({ statuses: [429], headers: { 'retry-after': '20' } });
    await clock.advance(50);
    store.isDown = true;
    await clock.advance(1000);
    store.isDown = false;
    await finish(Promise.all([throttled, call()]));
    expect(sent[1].atMs).toBeGreaterThan(20_000);
  });

  it('lets calls through an outage if told to, but none under a budget', async () => {
    const { engine, store, many, finish } = engineRig({ delayMs: 10, allowsInOutage: true });
    store.isDown = true;
    const scopes = [
      engine.define('rate', perSecond(1)),
      engine.define('money', { spend: budget({ limit: 1 }) }),
    ];
    const results = await finish(Promise.all(scopes.map((scope) => many(50, { own: [scope] }))));
    expect(results.map((each) => countBy(each, 'status'))).toEqual([{ 200: 50 }, { 503: 50 }]);
    expect(results[1].at(-1).waitedMs).toBeLessThanOrEqual(30);
  });
});

it('ends every call once, keeps every limit and leaks nothing, whatever the mix', async () => {
  const oneOf = (...values) => fc.constantFrom(...values);
  const aCall = fc.record({
    tenant: oneOf('a', 'b', 'c'),
    user: oneOf('x', 'y'),
    model: oneOf('m', 'n', 'o'),
    priority: oneOf(0, 0, 1),
    max_tokens: oneOf(100, 500, 1500),
    answerMs: oneOf(1, 100, 3000),
    statuses: fc.array(oneOf(429, 500, 400), { maxLength: 2 }),
    startAtMs: oneOf(0, 0, 100, 1000, 3001),
    abortAtMs: fc.option(oneOf(0, 3, 100, 1000, 3000), { nil: undefined, freq: 2 }),
  });
  const aRun = fc.record({
    delayMs: oneOf(undefined, 0, 2),
    maxWaitMs: oneOf(Infinity, 4000),
    calls: fc.array(aCall, { minLength: 20, maxLength: 50 }),
  });
  const property = fc.asyncProperty(aRun, async ({ calls, ...settings }) => {
    const { engine, clock, call, finish, sent, watched } = engineRig(settings);
    const slots = (limit) => ({ open: concurrency({ limit }) });
    const all = engine.define('all', {
      rate: slidingWindow({ limit: 4, per: '1s' }),
      spend: budget({ limit: 0.5 }),
    });
    const upstream = engine.define('upstream', slots(5));
    const models = engine.define('models', { ...perSecond(3), ...slots(3) });
    const tenants = engine.define('tenants', { ...slots(6), spend: budget({ limit: 0.25 }) });
    const users = engine.define('users', slots(4));
    const used = new Set([all, upstream]);
    const start = async ({ startAtMs, ...options }) => {
      await new Promise((resolve) => clock.setTimer(resolve, startAtMs));
      const own = [users.each(options.tenant + options.user), tenants.each(options.tenant)];
      const shared = [all, upstream, models.each(options.model)];
      for (const scope of [...own, ...shared]) used.add(scope);
      return call({ ...options, own, shared });
    };
    const results = await finish(Promise.all(calls.map(start)));
    await clock.advance(10_000);

    for (const { heard } of results) expect(heard.join()).toMatch(/^(refuse|fail|respond,end)$/);
    // A sending follows its lease by up to two round trips.
    for (let index = 4; index < sent.length; index++) {
      expect(sent[index].atMs - sent[index - 4].atMs).toBeGreaterThanOrEqual(990);
    }
    const limits = (await finish(Promise.all([...used].map((scope) => scope.inspect())))).flat();
    for (const { name, status } of limits) {
      if (name === 'open') expect(status.remaining).toBe(status.limit);
      if (name === 'spend') expect([status.held, status.spent <= status.limit]).toEqual([0, true]);
    }
    expect(limits[1].status.spent).toBeCloseTo(
      results.reduce((sum, { usd }) => sum + usd, 0),
      6,
    );
    expect([engine.waiting, engine.inFlight, engine.scheduler.snapshot(), watched()]).toEqual([0, 0, [], 0]);
    expect(clock.nextTimerInMs()).toBeUndefined();
  });
  await fc.assert(property, { seed: 1, numRuns: 30 });
});
