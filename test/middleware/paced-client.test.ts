// pacedFetch, with nothing configured, against an API that the middleware guards.

import { createServer } from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';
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
import { manualClock } from 'tokenweir/testing';
import { expect, test, vi } from 'vitest';
import { listen } from '../support/listen.js';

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
  // The sockets are real, and time passes only while nothing is on its way through them.
  const clock = manualClock(Date.UTC(2026, 5, 15, 12, 0, 0, 300));
  vi.spyOn(Date, 'now').mockImplementation(clock.now);
  let inTransit = 0;
  let refusals = 0;
  const app = express().use(
    rateLimit({
      limiter: createLimiter({ clock, limits: { main: limit } }),
      refuse: (_request, response, problem) => {
        refusals++;
        response.json(problem);
      },
    }),
    async (_request, response) => {
      inTransit--;
      await new Promise((resolve) => clock.setTimer(resolve, 20));
      inTransit++;
      response.set('date', new Date(clock.now()).toUTCString()).json({ ok: true });
    },
  );
  const url = await listen(createServer(app));
  async function send(url, init) {
    inTransit++;
    const response = await fetch(url, init);
    const whole = new Response(await response.text(), response);
    inTransit--;
    return whole;
  }

  const paced = pacedFetch({ clock, fetch: send });
  const responses = [];
  for (let call = 0; call < CALLS; call++)
    void paced(`${url}/things`).then(async (response) => responses.push(await response.json()));
  while (responses.length < CALLS) {
    await clock.advance(0);
    if (inTransit > 0) await sleep(1);
    else await clock.advance(clock.nextTimerInMs() ?? 0);
  }
  expect({ refusals, responses }).toEqual({ refusals: 0, responses: Array(CALLS).fill({ ok: true }) });
});
