import { budget, concurrency } from 'tokenweir';
import { pacedFetch } from 'tokenweir/ai';
import { redisStore } from 'tokenweir/redis';
import { createSandbox } from 'tokenweir/testing';
import { expect, it, onTestFinished } from 'vitest';
import { describeRedis, startRedis } from '../../support/redis.js';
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
});
