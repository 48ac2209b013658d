import { randomUUID } from 'node:crypto';
import { connect } from 'node:net';
import { parseList } from 'structured-headers';
import {
  adaptive,
  budget,
  concurrency,
  createLimiter,
  type Limiter,
  type LimiterOptions,
  type Limits,
  memoryStore,
  type Store,
  slidingWindow,
  tokenBucket,
} from 'tokenweir';
import type { Problem, RequestLease } from 'tokenweir/express';
import { redisStore } from 'tokenweir/redis';
import { afterAll, beforeAll, describe, expect, onTestFinished, test, vi } from 'vitest';
import { Lease } from '../../src/limiter/lease.js';
import { listen } from '../support/listen.js';
import { describeRedis, startRedis } from '../support/redis.js';
import { until } from '../support/until.js';
import { type App, frameworks, type Seen } from './apps.js';

const ME = 'ip:127.0.0.1';
const hourly = (limit: number, unit?: string) => slidingWindow({ limit, per: '1h', unit });
const user = (request: Seen) => request.header('x-user');
const remaining = async (limiter: Limiter, key = ME) =>
  Object.fromEntries(
    Object.entries(await limiter.peek(key)).map(([name, status]) => [name, status.remaining]),
  );
const comesTo = (limiter: Limiter, expected: object) =>
  until(async () => expect(await remaining(limiter)).toEqual(expected));

/** A body that has begun, and that the test ends. */
function openStream() {
  let controller!: ReadableStreamDefaultController<Uint8Array>;
  const body = new ReadableStream<Uint8Array>({
    start(given) {
      controller = given;
    },
  });
  controller.enqueue(new TextEncoder().encode('first'));
  return { body, controller };
}

function adapterSuite(framework: string, store: () => Store) {
  const limiterOf = (limits: Limits, options?: Partial<LimiterOptions>) =>
    createLimiter({ name: randomUUID(), store: store(), limits, ...options });

  async function start(guards: App['guards'][0], rest?: Partial<App>) {
    const url = await listen(await frameworks[framework]({ guards: [guards].flat(), ...rest }));
    const get = (headers: Record<string, string> = {}, signal?: AbortSignal) =>
      fetch(url, { headers, signal });
    const post = (body: unknown) =>
      fetch(url, {
        method: 'POST',
        headers: { 'content-type': 'application/json' },
        body: JSON.stringify(body),
      });
    const statuses = async (...requests: Record<string, string>[]) => {
      const seen = [];
      for (const headers of requests) seen.push((await get(headers)).status);
      return seen;
    };
    return { url, get, post, statuses };
  }

  describe('refusals', () => {
    test('passes up to the limit, then answers 429 with a problem', async () => {
      const handler = vi.fn();
      const { get } = await start({ limiter: limiterOf({ rph: hourly(2) }) }, { handler });
      const [first, , third] = [await get(), await get(), await get()];
      expect(await first.text()).toBe('ok');
      expect(Object.fromEntries(first.headers)).toMatchObject({
        'ratelimit-policy': '"rph";q=2;w=3600;tokenweir-algorithm="slidingWindow"',
        ratelimit: '"rph";r=1;t=3600',
        'x-ratelimit-limit': '2',
        'x-ratelimit-remaining': '1',
      });
      expect(
        Math.abs(Number(first.headers.get('x-ratelimit-reset')) - Date.now() / 1000 - 3600),
      ).toBeLessThan(60);
      const problem = (await third.json()) as Required<Problem>;
      expect(third.status).toBe(429);
      expect(problem).toMatchObject({ status: 429, code: 'RATE_LIMITED', 'violated-policies': ['rph'] });
      expect(third.headers.get('content-type')).toMatch(/^application\/problem\+json/);
      expect(third.headers.get('retry-after')).toBe(`${Math.ceil(problem.retryAfterMs / 1000)}`);
      expect(third.headers.get('ratelimit')).toMatch(/^"rph";r=0;/);
      expect(handler).toHaveBeenCalledTimes(2);
    });

    test('admits exactly the limit of a burst', async () => {
      const { get } = await start({ limiter: limiterOf({ rph: hourly(7) }) });
      const responses = await Promise.all(Array.from({ length: 20 }, () => get()));
      expect(responses.filter(({ ok }) => ok)).toHaveLength(7);
    });

    test.each([undefined, '5s'])('answers 413 to a cost that can never fit, with wait %s', async (wait) => {
      const { get } = await start({ limiter: limiterOf({ rph: hourly(2) }), cost: 3, wait });
      const response = await get();
      expect([response.status, response.headers.get('retry-after')]).toEqual([413, null]);
      expect(await response.json()).toMatchObject({ code: 'COST_TOO_LARGE' });
    });

    test('names no time to retry a budget that never renews', async () => {
      const limiter = limiterOf({ spend: budget({ limit: 0.5 }) });
      const { get } = await start({ limiter, cost: { usd: 0.3 } });
      await (await get()).text();
      await until(async () => expect((await limiter.peek(ME)).spend.held).toBe(0));
      const response = await get();
      expect([response.status, response.headers.get('retry-after')]).toEqual([429, null]);
      expect(await response.json()).toMatchObject({ code: 'BUDGET_EXHAUSTED' });
    });

    test('lets the application word the refusal', async () => {
      const refuse = (problem: Problem) => `No more ${problem['violated-policies']}`;
      const { get } = await start({ limiter: limiterOf({ cake: hourly(1) }), refuse });
      await get();
      const response = await get();
      expect([response.status, await response.text()]).toEqual([429, 'No more cake']);
      expect(Number(response.headers.get('retry-after'))).toBeGreaterThan(3000);
      expect(response.headers.get('x-ratelimit-remaining')).toBe('0');
    });

    test.each([
      ['a negative cost', { cost: () => -1 }],
      ['a constant cost that is no number', { cost: 'one' }],
      ['a key that is an object', { key: () => ({}) }],
      ['a key that throws', { key: () => Promise.reject(new Error('no session')) }],
      ['a plan with no limiter', { limiter: () => undefined }],
    ])('hands %s to the error handler, and only an earlier limiter counts it', async (_, options) => {
      const [limiter, handler] = [limiterOf({ rph: hourly(2) }), vi.fn()];
      const { get } = await start([{ limiter }, { limiter, ...options }], { handler });
      expect((await get()).status).toBe(500);
      expect(handler).not.toHaveBeenCalled();
      expect(await remaining(limiter)).toEqual({ rph: 1 });
    });
  });

  describe('who is counted', () => {
    test('keeps users apart, and apart from addresses', async () => {
      const limiter = limiterOf({ rph: hourly(1) });
      const { statuses } = await start({ limiter, key: async (request: Seen) => user(request) });
      const users = ['ann', 'bo', '127.0.0.1', ME, 'ann', ''].map((id) => ({ 'x-user': id }));
      expect(await statuses(...users, {})).toEqual([200, 200, 200, 200, 429, 200, 429]);
      expect(await remaining(limiter, 'ann')).toEqual({ rph: 0 });
    });

    const from = (...hops: string[]) => hops.map((hop) => ({ 'x-forwarded-for': hop }));

    test('ignores forwarding headers by default', async () => {
      const { statuses } = await start({ limiter: limiterOf({ rph: hourly(1) }) });
      expect(await statuses(...from('192.0.2.1', '192.0.2.2'))).toEqual([200, 429]);
    });

    test('believes only what a trusted proxy wrote', async () => {
      const { statuses } = await start({ limiter: limiterOf({ rph: hourly(1) }) }, { proxies: 1 });
      const ipv4 = from('192.0.2.1', '192.0.2.2', '192.0.2.9, 192.0.2.1', '::ffff:192.0.2.2');
      expect(await statuses(...ipv4)).toEqual([200, 200, 429, 429]);
      const ipv6 = from('2001:db8:0:100::1', '2001:db8:0:1ff::2', '2001:db8:0:200::1');
      expect(await statuses(...ipv6)).toEqual([200, 429, 200]);
    });

    test('reads key and cost from the body, and leaves it for the handler', async () => {
      const limiter = limiterOf({ tph: hourly(100, 'tokens') });
      const key = async (request: Seen) => (await request.json()).user;
      const cost = async (request: Seen) => ({ tokens: (await request.json()).text.length });
      const handler = async (_: unknown, request: Seen) => ({ body: (await request.json()).text });
      const { post } = await start({ limiter, key, cost }, { handler });
      expect(await (await post({ user: 42, text: 'สวัสดี' })).text()).toBe('สวัสดี');
      expect(await remaining(limiter, '42')).toEqual({ tph: 94 });
    });

    test('picks the limiter by plan', async () => {
      const [free, paid] = [limiterOf({ rph: hourly(1) }), limiterOf({ rph: hourly(2) })];
      const { statuses } = await start({ limiter: async (request: Seen) => (user(request) ? paid : free) });
      const ann = { 'x-user': 'ann' };
      expect(await statuses({}, {}, ann, ann, ann)).toEqual([200, 429, 200, 200, 429]);
    });

    test('lets a skipped request by, with a lease that settles nothing', async () => {
      const [limiter, cost] = [limiterOf({ rph: hourly(1) }), vi.fn()];
      const handler = (lease: RequestLease) => lease.settle(5).then(() => ({}));
      const { get } = await start({ limiter, cost, skip: async () => true }, { handler });
      const response = await get();
      expect([response.status, response.headers.get('ratelimit')]).toEqual([200, null]);
      expect(cost).not.toHaveBeenCalled();
      expect(await remaining(limiter)).toEqual({ rph: 1 });
    });
  });

  describe('the lease', () => {
    const metered = () => limiterOf({ open: concurrency({ limit: 1 }), spend: budget({ limit: 10 }) });
    const cost = { usd: 4 };

    test('settles to what the handler says, once', async () => {
      const limiter = metered();
      const handler = (lease: RequestLease) =>
        Promise.all([lease.settle({ usd: 1 }), lease.cancel()]).then(() => ({}));
      await (await (await start({ limiter, cost }, { handler })).get()).text();
      expect(await remaining(limiter)).toEqual({ open: 1, spend: 9 });
    });

    test.each([
      ['settled for more', (lease: RequestLease) => lease.settle(5), 5],
      ['settled for less', (lease: RequestLease) => lease.settle(1), 9],
      ['cancelled', (lease: RequestLease) => lease.cancel(), 10],
    ])('can be %s once, though it was released as it was granted', async (_, close, left) => {
      const limiter = limiterOf({ rph: hourly(10) });
      const handler = (lease: RequestLease) => Promise.all([close(lease), close(lease)]).then(() => ({}));
      await (await (await start({ limiter, cost: 3 }, { handler })).get()).text();
      expect(await remaining(limiter)).toEqual({ rph: left });
    });

    test('is held until a stream ends', async () => {
      const [limiter, stream] = [metered(), openStream()];
      const { get } = await start({ limiter, cost }, { handler: () => stream });
      const response = await get();
      expect((await get()).status).toBe(429);
      stream.controller.close();
      expect(await response.text()).toBe('first');
      await comesTo(limiter, { open: 1, spend: 6 });
      expect((await limiter.peek(ME)).spend).toMatchObject({ spent: 4, held: 0 });
    });

    test('ends with a HEAD request or an empty response', async () => {
      const limiter = metered();
      const handler = (_: unknown, request: Seen) => (user(request) ? { status: 204, body: '' } : {});
      const { url, get } = await start({ limiter, cost }, { handler });
      expect((await fetch(url, { method: 'HEAD' })).headers.get('ratelimit')).toContain('"open";r=0');
      await comesTo(limiter, { open: 1, spend: 6 });
      await get({ 'x-user': 'ann' });
      await comesTo(limiter, { open: 1, spend: 2 });
    });

    test.each([
      ['before the response', false, { usd: 1 }, 9],
      ['in mid-stream', true, { usd: 7 }, 3],
    ])(
      'frees the slot when the client leaves %s, and can still be settled',
      async (_, streams, actual, left) => {
        const [limiter, client, leases] = [metered(), new AbortController(), [] as RequestLease[]];
        const handler = (lease: RequestLease) => {
          leases.push(lease);
          return streams ? openStream() : new Promise<never>(() => {});
        };
        const { get } = await start({ limiter, cost }, { handler });
        const response = get({}, client.signal).catch(() => {});
        await (streams ? response : until(() => expect(leases).toHaveLength(1)));
        client.abort();
        await comesTo(limiter, { open: 1, spend: 6 });

        const other = await limiter.acquire(ME, { usd: 2 });
        await leases[0].settle(actual);
        await leases[0].settle({ usd: 0 });
        expect(await limiter.peek(ME)).toMatchObject({
          open: { remaining: 0 },
          spend: { spent: 10 - left, held: 2 },
        });
        await other.cancel();
      },
    );

    // Where there is only a `Request`, it is for the host to abort its signal.
    const seesSocket = ['express', 'fastify', 'hono'].includes(framework);

    if (seesSocket) {
      test('frees the slots of pipelined requests whose connection closes', async () => {
        const limiter = limiterOf({ open: concurrency({ limit: 20 }) });
        const { url } = await start({ limiter }, { handler: () => new Promise(() => {}) });
        const socket = connect(Number(new URL(url).port), '127.0.0.1');
        socket.write('GET / HTTP/1.1\r\nHost: localhost\r\n\r\n'.repeat(15));
        await comesTo(limiter, { open: 5 });
        socket.destroy();
        await comesTo(limiter, { open: 20 });
      });
    }

    test.each([
      ['a 200', () => ({}), 'ok'],
      ['a 404', () => ({ status: 404 }), 'ok'],
      ['a 429', () => ({ status: 429 }), 'throttled'],
      ['a throw', () => Promise.reject(new Error('broken')), 'error'],
      ['a stream that fails', openStream, 'error'],
      ['a client that left', openStream, undefined],
    ])('reports the outcome of %s', async (name, answer, outcome) => {
      const [limiter, client, answered] = [metered(), new AbortController(), vi.fn(answer as () => never)];
      const release = vi.spyOn(Lease.prototype, 'release');
      // Hono's server logs a stream's error.
      vi.spyOn(console, 'error').mockImplementation(() => {});
      const tryAcquire = vi.spyOn(limiter, limiter.isInMemory ? 'tryAcquireSync' : 'tryAcquire');
      await (await start({ limiter, cost }, { handler: answered })).get({}, client.signal);
      if (name === 'a stream that fails')
        answered.mock.results[0].value.controller.error(new Error('broken'));
      if (name === 'a client that left') client.abort();
      await comesTo(limiter, { open: 1, spend: 6 });
      const lease = await tryAcquire.mock.results[0].value;
      const heard = release.mock.calls.filter((_, index) => release.mock.contexts[index] === lease);
      expect(heard).toEqual([[outcome && { outcome, latencyMs: expect.any(Number) }]]);
    });

    test('moves an adaptive limit', async () => {
      const limiter = limiterOf({ pace: adaptive({ limit: 1000, per: '1s' }) });
      await (await start({ limiter }, { handler: () => ({ status: 429 }) })).get();
      await until(async () => expect((await limiter.peek(ME)).pace.limit).toBe(500));
    });
  });

  describe('waiting', () => {
    async function blocked(options?: Partial<LimiterOptions>) {
      const limiter = limiterOf({ open: concurrency({ limit: 1 }), rph: hourly(10) }, options);
      const waiting = (count: number) => until(() => expect(limiter.stats().waiting).toBe(count));
      return { limiter, waiting, blocker: await limiter.acquire(ME) };
    }

    test('serves the higher priority first', async () => {
      const [{ limiter, waiting, blocker }, served] = [await blocked(), [] as unknown[]];
      const priority = (request: Seen) => (user(request) === 'checkout' ? 1 : 0);
      const handler = (_: unknown, request: Seen) => void served.push(user(request));
      const { get } = await start({ limiter, wait: '1m', priority }, { handler });
      const browsing = get({ 'x-user': 'browsing' });
      await waiting(1);
      const checkout = get({ 'x-user': 'checkout' });
      await waiting(2);
      await blocker.settle();
      expect([(await browsing).status, (await checkout).status]).toEqual([200, 200]);
      expect(served).toEqual(['checkout', 'browsing']);
    });

    test.each([
      ['WAIT_TIMEOUT', '20ms', undefined],
      ['QUEUE_FULL', '1m', 0],
    ])('refuses with %s, and the headers', async (code, wait, maxQueue) => {
      const { limiter, blocker } = await blocked({ maxQueue });
      const response = await (await start({ limiter, wait })).get();
      expect(await response.json()).toMatchObject({ status: 429, code });
      expect(response.headers.get('retry-after')).toBe('1');
      expect(response.headers.get('ratelimit')).toMatch(/^"open";r=0, "rph";r=9;/);
      await blocker.cancel();
    });

    test('charges a client that leaves nothing, on any limiter', async () => {
      const { limiter, waiting, blocker } = await blocked();
      const [outer, client, handler] = [limiterOf({ rph: hourly(5) }), new AbortController(), vi.fn()];
      const { get } = await start([{ limiter: outer }, { limiter, wait: '1m' }], { handler });
      get({}, client.signal).catch(() => {});
      await waiting(1);
      client.abort();
      await waiting(0);
      await blocker.cancel();
      await comesTo(limiter, { open: 1, rph: 10 });
      await comesTo(outer, { rph: 5 });
      expect(handler).not.toHaveBeenCalled();
    });
  });

  describe('stacked limiters', () => {
    test('both show, and one settle reaches both', async () => {
      const outer = limiterOf({ main: tokenBucket({ limit: 3, per: '30d' }) });
      const inner = limiterOf({ main: hourly(100, 'tokens') });
      const handler = (lease: RequestLease) => lease.settle({ tokens: 10 }).then(() => ({}));
      const { get } = await start([{ limiter: outer }, { limiter: inner, cost: { tokens: 60 } }], {
        handler,
      });
      const { headers } = await get();
      const items = (name: string, parameter: string) =>
        parseList(headers.get(name) ?? '').map(([item, parameters]) =>
          [item, parameters.get(parameter)].join('='),
        );
      expect(items('ratelimit-policy', 'q')).toEqual(['main=3', 'main-2=100']);
      expect(items('ratelimit', 'r')).toEqual(['main=2', 'main-2=40']);
      expect(headers.get('x-ratelimit-remaining')).toBe('2');
      expect(await remaining(inner)).toEqual({ main: 90 });
    });

    test('a refusal by the second returns the charge of the first', async () => {
      const [outer, inner] = [limiterOf({ own: hourly(5) }), limiterOf({ shared: hourly(1) })];
      const { get } = await start([{ limiter: outer }, { limiter: inner, key: 'all' }]);
      await get();
      const { status, headers } = await get();
      expect([status, headers.get('x-ratelimit-limit')]).toEqual([429, '1']);
      expect(headers.get('ratelimit')).toMatch(/^"own";.*, "shared";r=0/);
      await comesTo(outer, { own: 4 });
    });
  });
}

describe.each(Object.keys(frameworks))('%s on memory', (framework) => adapterSuite(framework, memoryStore));

describeRedis('on Redis', () => {
  let redis: Awaited<ReturnType<typeof startRedis>>;
  let store: Store;
  beforeAll(async () => {
    redis = await startRedis();
    store = redisStore({ url: redis.url, timeout: '20s' });
  });
  afterAll(async () => {
    await store.close();
    await redis.stop();
  });

  describe.each(Object.keys(frameworks))('%s', (framework) => adapterSuite(framework, () => store));

  test('a request under a rate alone takes one step in the store', async () => {
    const ledgerOf = vi.spyOn(store, 'ledger');
    const limiter = createLimiter({ name: 'one step', store, limits: { rph: hourly(5) } });
    const url = await listen(await frameworks.web({ guards: [{ limiter }] }));
    await limiter.peek(ME);
    const settle = vi.spyOn(ledgerOf.mock.results[0].value, 'settle');
    await (await fetch(url)).text();
    expect(await remaining(limiter)).toEqual({ rph: 4 });
    expect(settle).not.toHaveBeenCalled();
  });

  test('a response that outlives its store ends well', async () => {
    const [closing, stream] = [redisStore({ url: redis.url, timeout: '20s' }), openStream()];
    const limiter = createLimiter({
      name: 'closing',
      store: closing,
      limits: { open: concurrency({ limit: 1 }) },
    });
    const leases: RequestLease[] = [];
    const handler = (lease: RequestLease) => {
      leases.push(lease);
      return stream;
    };
    const response = await fetch(await listen(await frameworks.web({ guards: [{ limiter }], handler })));
    await closing.close();
    stream.controller.close();
    expect(await response.text()).toBe('first');
    await expect(leases[0].settle()).resolves.toBeUndefined();
  });

  test.each(Object.keys(frameworks))(
    '%s answers 503 when the store is down, unless told to allow',
    async (framework) => {
      const failing = await startRedis();
      const down = redisStore({ url: failing.url, timeout: '100ms' });
      onTestFinished(() => down.close());
      await failing.stop();
      const get = async (onStoreError: 'refuse' | 'allow', wait?: string) => {
        const limiter = createLimiter({
          name: 'down',
          store: down,
          onStoreError,
          limits: { rph: hourly(1) },
        });
        return fetch(await listen(await frameworks[framework]({ guards: [{ limiter, wait }] })));
      };
      for (const response of [await get('refuse'), await get('refuse', '1m')]) {
        expect([response.status, response.headers.get('retry-after')]).toEqual([503, '1']);
        expect(await response.text()).not.toContain(`${failing.port}`);
      }
      expect((await get('allow')).status).toBe(200);
    },
  );
});
