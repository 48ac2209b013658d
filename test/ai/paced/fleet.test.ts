import { budget, concurrency, tokenBucket } from 'tokenweir';
import { pacedFetch } from 'tokenweir/ai';
import { redisStore } from 'tokenweir/redis';
import { createSandbox } from 'tokenweir/testing';
import { expect, it, onTestFinished } from 'vitest';
import { describeRedis, startRedis } from '../../support/redis.js';
import { until } from '../../support/until.js';
import { CHAT_URL, chatInit } from './rig.js';

describeRedis('three fetches on one Redis', () => {
  it('keep to one budget and one concurrency limit, and use the budget up', async () => {
    const redis = await startRedis();
    const stores = [1, 2, 3].map(() => redisStore({ url: redis.url, timeout: '30s' }));
    onTestFinished(async () => {
      await Promise.all(stores.map((store) => store.close()));
      await redis.stop();
    });
    const sandbox = createSandbox({
      firstTokenMs: 5,
      perTokenMs: 0,
      sizes: { output: 1000 },
      limits: { requestsPerMinute: 1e6 },
    });
    const limits = { spend: budget({ limit: 0.5 }), open: concurrency({ limit: 4 }) };
    const calls = stores.flatMap((store) => {
      const fetch = pacedFetch({
        store,
        limits,
        prices: { '*': { input: 2, output: 8 } },
        fetch: sandbox.fetch,
      });
      return Array.from({ length: 40 }, (_, index) =>
        fetch(CHAT_URL, chatInit({ model: `model-${index % 3}`, max_tokens: 5000 })),
      );
    });
    expect(new Set((await Promise.all(calls)).map(({ status }) => status))).toEqual(new Set([200, 402]));
    const { usd, mostOpen } = sandbox.stats();
    expect(mostOpen).toBeLessThanOrEqual(4);
    expect(usd).toBeGreaterThan(0.45);
    expect(usd).toBeLessThanOrEqual(0.5);
  });

  it('count every background answer that one of them polls, even past the budget', async () => {
    const redis = await startRedis();
    const stores = [1, 2].map(() => redisStore({ url: redis.url, timeout: '30s' }));
    onTestFinished(async () => {
      await Promise.all(stores.map((store) => store.close()));
      await redis.stop();
    });
    const url = 'http://sandbox.invalid/v1/responses';
    const done = { status: 'completed', usage: { input_tokens: 1, output_tokens: 100_000 } };
    let made = 0;
    const fetchOn = (store, limit) =>
      pacedFetch({
        store,
        limits: { spend: budget({ limit }) },
        prices: { '*': { input: 0, output: 8, maxOutputTokens: 1000 } },
        fetch: async (_, { method }) =>
          Response.json(
            method === 'POST' ? { id: `resp_${++made}`, status: 'queued' } : { id: 'any', ...done },
          ),
      });
    const [maker, poller, auditor] = [fetchOn(stores[0], 1), fetchOn(stores[1], 1), fetchOn(stores[1], 10)];
    for (const _ of [1, 2, 3]) await (await maker(url, chatInit({ background: true }))).text();
    for (const id of [1, 2, 3]) await (await poller(`${url}/resp_${id}`)).text();
    await until(async () => {
      const { error } = await (await auditor(CHAT_URL, chatInit({ max_tokens: 1e9 }))).json();
      expect(Number(/has \$([\d.]+) left/.exec(error.message)[1])).toBeCloseTo(10 - 3 * 0.8, 1);
    });
  });
});

describeRedis('two fetches that sell plans on one Redis', () => {
  it("share a tenant's credit, balance and spent allowance", async () => {
    const redis = await startRedis();
    const stores = [1, 2].map(() => redisStore({ url: redis.url, timeout: '30s' }));
    onTestFinished(async () => {
      await Promise.all(stores.map((store) => store.close()));
      await redis.stop();
    });
    const limits = { spend: budget({ limit: 0 }), daily: tokenBucket({ limit: 1, per: 'day' }) };
    const options = {
      prices: { '*': { perCall: 1 } },
      tenants: async () => ({ limits }),
      fetch: createSandbox({ firstTokenMs: 0 }).fetch,
    };
    const [one, other] = stores.map((store) => pacedFetch({ ...options, store }));
    const init = chatInit({ tenant: 'ann' });
    const check = async () => (await other.check({ tenant: 'ann', body: init.body }))?.status;

    expect(await check()).toBe(402);
    await Promise.all(
      [one, other].map((fetch) => fetch.grant({ tenant: 'ann' }, { usd: 5 }, { id: 'payment' })),
    );
    expect(await check()).toBeUndefined();
    await (await one(CHAT_URL, init)).text();
    await until(async () => expect((await other.peek({ tenant: 'ann' })).spend.remaining).toBe(4));
    expect([await check(), (await other(CHAT_URL, init)).status]).toEqual([429, 429]);
  });
});
