// pacedFetch, with nothing configured, against an API that the middleware guards.
import { createServer } from 'node:http';
import express from 'express';
import {
  adaptive,
  concurrency,
  createLimiter,
  fixedWindow,
  leakyBucket,
  slidingWindow,
  tokenBucket,
  weightedWindow,
} from 'tokenweir';
import { pacedFetch } from 'tokenweir/ai';
import { rateLimit } from 'tokenweir/express';
import { expect, test } from 'vitest';
import { listen } from './apps.js';

const CALLS = 50;

test.each([
  ['a token bucket', tokenBucket({ limit: 20, per: '1s' })],
  ['a token bucket with a burst', tokenBucket({ limit: 1200, per: '1m', burst: 15 })],
  ['a sliding window', slidingWindow({ limit: 20, per: '1s' })],
  ['a fixed window', fixedWindow({ limit: 20, per: '1s' })],
  ['a window under a second', slidingWindow({ limit: 12, per: '400ms' })],
  ['a weighted window', weightedWindow({ limit: 20, per: '1s' })],
  ['an adaptive rate', adaptive({ limit: 50, per: '1s' })],
  ['a leaky bucket', leakyBucket({ limit: 20, per: '1s' })],
  ['concurrency', concurrency({ limit: 10 })],
])('learns %s and draws no 429', async (_, limit) => {
  let refusals = 0;
  const app = express().use(
    rateLimit({
      limiter: createLimiter({ limits: { main: limit } }),
      refuse: (_request, response, problem) => {
        refusals++;
        response.json(problem);
      },
    }),
    (_request, response) => void setTimeout(() => response.json({ ok: true }), 20),
  );
  const url = await listen(createServer(app));
  const fetch = pacedFetch();
  const responses = await Promise.all(
    Array.from({ length: CALLS }, () => fetch(`${url}/things`).then((response) => response.json())),
  );
  expect({ refusals, responses }).toEqual({ refusals: 0, responses: Array(CALLS).fill({ ok: true }) });
});
