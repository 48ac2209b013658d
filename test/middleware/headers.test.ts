import fc from 'fast-check';
import { parseList } from 'structured-headers';
import {
  adaptive,
  budget,
  type Cost,
  concurrency,
  createLimiter,
  fixedWindow,
  type Limits,
  leakyBucket,
  memoryStore,
  slidingWindow,
  tokenBucket,
} from 'tokenweir';
import { manualClock } from 'tokenweir/testing';
import { type RateLimitOptions, rateLimit } from 'tokenweir/web';
import { expect, test } from 'vitest';

async function headersOf(limits: Limits, cost?: Cost, options?: Partial<RateLimitOptions>) {
  const limiter = createLimiter({ limits, store: memoryStore(), clock: manualClock(Date.UTC(2027, 0, 1)) });
  const handler = rateLimit({ limiter, key: 'k', cost, ...options }, () => new Response(null));
  return Object.fromEntries((await handler(new Request('http://localhost'))).headers);
}

test.each([
  [tokenBucket({ limit: 60, per: '1m' }), 'q=60;w=60', 'r=59;t=1'],
  [tokenBucket({ limit: 60, per: '1m', burst: 10 }), 'q=10;w=10', 'r=9;t=1'],
  [tokenBucket({ limit: 90, per: '1m', unit: 'tokens' }), 'q=90;w=60;tokenweir-unit="tokens"', 'r=79;t=7'],
  [
    slidingWindow({ limit: 5, per: '250ms' }),
    'q=5;w=1;tokenweir-window-ms=250',
    'r=4;t=1;tokenweir-reset-ms=250',
  ],
  [fixedWindow({ limit: 2.5, per: 'day' }), 'q=2;w=86400', 'r=1;t=86400'],
  [leakyBucket({ limit: 0.5, per: '1m' }), 'q=1;w=120', 'r=0;t=120'],
  [adaptive({ limit: 30, per: '1m' }), 'q=1;w=2', 'r=0;t=2;tokenweir-reset-ms=2000'],
  [leakyBucket({ limit: 90, per: '1m', unit: 'tokens' }), 'q=90;w=60;tokenweir-unit="tokens"', 'r=0;t=7'],
  [concurrency({ limit: 8 }), 'q=8;qu="concurrent-requests"', 'r=7'],
  [budget({ limit: 0.5 }), 'q=500000;tokenweir-unit="micro-usd"', 'r=430000'],
  [
    budget({ limit: 50, per: 'month' }),
    'q=50000000;w=2592000;tokenweir-unit="micro-usd"',
    'r=49930000;t=2678400',
  ],
])('states each kind of limit (%#)', async (limit, policy, state) => {
  expect(await headersOf({ a: limit }, { tokens: 10.5, usd: 0.07 })).toMatchObject({
    'ratelimit-policy': `"a";${policy};tokenweir-algorithm="${limit.kind}"`,
    ratelimit: `"a";${state}`,
  });
});

test('a limit that refuses names no later time than Retry-After', async () => {
  const limits = { a: tokenBucket({ limit: 30, per: '1m' }) };
  const limiter = createLimiter({ limits, clock: manualClock(0) });
  await limiter.acquire('k', 30);
  expect(await headersOf(limits, 1, { limiter })).toMatchObject({
    'retry-after': '2',
    ratelimit: '"a";r=0;t=2;tokenweir-reset-ms=60000',
  });
});

test('any name, unit and size make valid fields with whole numbers', async () => {
  const text = fc.oneof(
    fc.constantFrom('ต่อนาที', 'a"b\\c', 'a\r\nb: c', '100%'),
    fc.string({ unit: 'grapheme', minLength: 1 }),
  );
  const size = fc.double({ min: 1e-3, max: 1e18, noNaN: true });
  const kind = fc.constantFrom(tokenBucket, slidingWindow, leakyBucket, adaptive);
  const property = fc.asyncProperty(text, text, size, size, kind, async (name, unit, limit, per, make) => {
    const headers = await headersOf({ [name]: make({ limit, per, unit }) }, { [unit]: limit / 3 });
    for (const field of [headers['ratelimit-policy'], headers.ratelimit]) {
      const [[label, parameters]] = parseList(field);
      expect(decodeURIComponent(label as string)).toBe(name);
      expect(field.replace(/"[^"]*"/g, '')).toMatch(/^(;[a-z-]+=\d*)+$/);
      expect(parameters.get('w')).not.toBe(0);
    }
    for (const part of ['limit', 'remaining', 'reset'])
      expect(headers[`x-ratelimit-${part}`]).toMatch(/^\d+$/);
  });
  await fc.assert(property, { seed: 1, numRuns: 300 });
});

test('X-RateLimit shows the fewest requests left, or else the limit that refused', async () => {
  const limits = {
    open: concurrency({ limit: 1 }),
    tokens: slidingWindow({ limit: 100, per: '1m', unit: 'tokens' }),
    day: slidingWindow({ limit: 1000, per: 'day' }),
    minute: slidingWindow({ limit: 20, per: '1m' }),
  };
  expect((await headersOf(limits, { tokens: 99 }))['x-ratelimit-limit']).toBe('20');
  expect((await headersOf(limits, { tokens: 101 }))['x-ratelimit-limit']).toBe('100');
});

test.each([
  ['ietf', ['ratelimit', 'ratelimit-policy']],
  ['legacy', ['x-ratelimit-limit', 'x-ratelimit-remaining', 'x-ratelimit-reset']],
  [false, []],
] as const)('headers: %s', async (headers, names) => {
  expect(Object.keys(await headersOf({ a: concurrency({ limit: 1 }) }, 1, { headers }))).toEqual(names);
});
