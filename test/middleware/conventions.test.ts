// What is particular to each framework.

import { createServer } from 'node:http';
import { connect } from 'node:http2';
import { fileURLToPath } from 'node:url';
import { build } from 'esbuild';
import express from 'express';
import fastify, { type FastifyInstance } from 'fastify';
import { Hono } from 'hono';
import { streamText } from 'hono/streaming';
import { concurrency, createLimiter, type Limiter, slidingWindow } from 'tokenweir';
import { rateLimit as onExpress } from 'tokenweir/express';
import { rateLimit as onFastify } from 'tokenweir/fastify';
import { rateLimit as onHono } from 'tokenweir/hono';
import { rateLimit as onWeb } from 'tokenweir/web';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { listen } from '../support/listen.js';
import { until } from '../support/until.js';

type Options = { limiter: Limiter; key?: string; trustProxy?: number };

const once = () => createLimiter({ limits: { rph: slidingWindow({ limit: 1, per: '1h' }) } });
const oneAtATime = () => createLimiter({ limits: { open: concurrency({ limit: 1 }) } });
const request = (init?: RequestInit) => new Request('http://localhost/', init);

async function inTurn(send: (path: string) => unknown, ...paths: string[]) {
  const statuses = [];
  for (const path of paths) {
    const response = (await send(path)) as { status?: number; statusCode?: number };
    statuses.push(response.statusCode ?? response.status);
  }
  return statuses;
}

test.each([onExpress, onFastify, onHono, onWeb])(
  'a mistaken option is refused at start-up (%#)',
  (rateLimit) => {
    const make = (options: object) => () => (rateLimit as (options: object) => unknown)(options);
    expect(make({})).toThrow(/limiter must be made by createLimiter/);
    expect(make({ limiter: once(), keyGenerator: () => 'a' })).toThrow(/keyGenerator/);
    expect(make({ limiter: once(), wait: 'soon' })).toThrow(/wait must be/);
    expect(make({ limiter: once(), trustProxy: true })).toThrow(/trustProxy/);
  },
);

test.each(['index', 'middleware/hono', 'middleware/web'])('%s bundles for a browser', async (entry) => {
  const entryPoints = [fileURLToPath(new URL(`../../src/${entry}.ts`, import.meta.url))];
  const { outputFiles } = await build({
    entryPoints,
    bundle: true,
    platform: 'browser',
    format: 'esm',
    write: false,
  });
  expect(outputFiles[0].text).not.toMatch(/\bnode:|\bBuffer\.|\bprocess\.\w/);
});

describe('Express', () => {
  test('guards one route', async () => {
    const app = express();
    app.get('/a', onExpress({ limiter: once() }), (_, res) => res.end());
    app.get('/b', (_, res) => res.end());
    const url = await listen(createServer(app));
    expect(await inTurn((path) => fetch(url + path), '/a', '/a', '/b')).toEqual([200, 429, 200]);
  });

  test('counts a throw in mid-stream as an error, and an option that throws nothing as one too', async () => {
    const limiter = oneAtATime();
    const tryAcquire = limiter.tryAcquireSync.bind(limiter);
    const release = vi.fn();
    limiter.tryAcquireSync = (...args) => Object.assign(tryAcquire(...args), { release });
    const app = express().set('env', 'test');
    app.get('/nothing', onExpress({ limiter, key: () => Promise.reject() }), (_, res) => res.end());
    app.get('/', onExpress({ limiter }), (_, res) => {
      res.write('first');
      throw new Error('broken');
    });
    const url = await listen(createServer(app));
    expect((await fetch(`${url}/nothing`)).status).toBe(500);
    await expect(fetch(url).then((response) => response.text())).rejects.toThrow();
    await until(() => expect(release).toHaveBeenCalledWith(expect.objectContaining({ outcome: 'error' })));
  });
});

describe('Fastify', () => {
  const routes = (app: FastifyInstance) => app.get('/a', async () => 'a').get('/b', async () => 'b');

  test.each([
    ['with options', (app: FastifyInstance) => app.register(onFastify, { limiter: once() })],
    ['already made', (app: FastifyInstance) => app.register(onFastify({ limiter: once() }))],
    ['as a hook', (app: FastifyInstance) => app.addHook('onRequest', onFastify({ limiter: once() }))],
  ])('is added %s', async (_, add) => {
    const app = fastify();
    add(app);
    routes(app);
    expect(await inTurn((path) => app.inject(path), '/a', '/b', '/missing')).toEqual([200, 429, 429]);
  });

  test('guards one route, or one scope', async () => {
    const app = routes(fastify());
    app.get('/route', { preHandler: onFastify({ limiter: once() }) }, async () => 'route');
    app.register(
      async (scope) => void scope.register(onFastify, { limiter: once() }).get('/scope', async () => 's'),
    );
    const paths = ['/route', '/route', '/scope', '/scope', '/a', '/a'];
    expect(await inTurn((path) => app.inject(path), ...paths)).toEqual([200, 429, 200, 429, 200, 200]);
  });

  test('fails to start with a mistaken option', async () => {
    const app = fastify().register(onFastify, { limiter: once(), hook: 'onSend' as never });
    await expect(app.ready()).rejects.toThrow(/hook must be/);
  });

  test('counts a request whose body is malformed, unless it must wait for the body', async () => {
    const send = async (options: object) => {
      const app = fastify().register(onFastify, { limiter: once(), ...options });
      app.post('/', async () => 'ok');
      const headers = { 'content-type': 'application/json' };
      return inTurn((url) => app.inject({ method: 'POST', url, headers, body: '{' }), '/', '/');
    };
    expect(await send({})).toEqual([400, 429]);
    expect(await send({ key: () => 'a' })).toEqual([400, 400]);
    expect(await send({ key: () => 'a', hook: 'onRequest' })).toEqual([400, 429]);
  });

  test('serves a handler that writes to the raw response', async () => {
    const app = fastify().register(onFastify, { limiter: oneAtATime() });
    app.get('/', (_, reply) => void reply.hijack().raw.end('raw'));
    expect((await app.inject('/')).headers.ratelimit).toBe('"open";r=0');
    expect((await app.inject('/')).statusCode).toBe(200);
  });

  test('frees the slot of a cancelled HTTP/2 stream', async () => {
    const limiter = oneAtATime();
    const app = fastify({ http2: true }).register(onFastify, { limiter, key: 'k' });
    app.get('/', () => new Promise(() => {}));
    const session = connect(await app.listen({ port: 0, host: '127.0.0.1' }));
    onTestFinished(() => void app.close(() => {}));
    onTestFinished(() => session.destroy());
    const free = (slots: number) =>
      until(async () => expect((await limiter.peek('k')).open.remaining).toBe(slots));
    const stream = session.request({ ':path': '/' }).end();
    await free(0);
    stream.close();
    await free(1);
  });
});

describe('Hono', () => {
  test('guards one route, and keeps the headers and stream of the handler', async () => {
    const app = new Hono().get('/b', (c) => c.text('b'));
    app.get('/a', onHono({ limiter: once(), address: (c) => c.req.header('cf-connecting-ip') }), (c) => {
      c.header('set-cookie', 'a=1', { append: true });
      c.header('set-cookie', 'b=2', { append: true });
      return streamText(c, async (stream) => void (await stream.write('a')));
    });
    const send = (path: string, ip = '192.0.2.1') =>
      app.request(path, { headers: { 'cf-connecting-ip': ip } });
    const response = await send('/a', '192.0.2.2');
    expect([await response.text(), response.headers.getSetCookie()]).toEqual(['a', ['a=1', 'b=2']]);
    expect(await inTurn(send, '/a', '/a', '/b')).toEqual([200, 429, 200]);
  });

  test("finds the address on Bun's server", async () => {
    const limiter = once();
    const app = new Hono().use(onHono({ limiter })).get('/', (c) => c.text('ok'));
    await app.fetch(request(), { requestIP: () => ({ address: '192.0.2.7' }) });
    expect((await limiter.peek('ip:192.0.2.7')).rph.remaining).toBe(0);
  });
});

describe('web', () => {
  test('passes on a subclass of Request and the arguments after it', async () => {
    class NextRequest extends Request {
      readonly #user = 'ann';
      get user() {
        return this.#user;
      }
    }
    const limiter = once();
    const guard = onWeb<NextRequest>({ limiter, key: (incoming) => incoming.user });
    const handler = guard((incoming, { id }: { id: number }) => new Response(`${incoming.user} ${id}`));
    expect(await (await handler(new NextRequest('http://localhost'), { id: 7 })).text()).toBe('ann 7');
    expect((await limiter.peek('ann')).rph.remaining).toBe(0);
  });

  test('adds headers to a response whose own are immutable', async () => {
    const handler = onWeb({ limiter: once(), key: 'k' }, () => Response.redirect('http://localhost/there'));
    const { status, headers } = await handler(request());
    expect([status, headers.get('location'), headers.get('x-ratelimit-limit')]).toEqual([
      302,
      'http://localhost/there',
      '1',
    ]);
  });

  test('frees the slot of a whole body that nobody reads, also for a Request that is used again', async () => {
    const [limiter, same] = [oneAtATime(), request()];
    const handler = onWeb({ limiter, key: 'k', wait: '20s' }, () => Response.json({}));
    const responses = [...(await Promise.all([handler(same), handler(same)])), await handler(same)];
    expect(responses.map(({ headers }) => headers.get('ratelimit'))).toEqual(Array(3).fill('"open";r=0'));
  });
});

describe.each([
  ['web', (options: Options) => onWeb(options, () => new Response('ok'))],
  [
    'Hono',
    (options: Options) =>
      new Hono()
        .use(onHono(options))
        .get('/', (c) => c.text('ok'))
        .onError((error) => Promise.reject(error)).fetch,
  ],
])('%s on a host that passes no socket', (_, guarded) => {
  const forwarded = { host: 'localhost:3000', 'x-forwarded-for': '192.0.2.1' };

  test.each([forwarded, { host: 'example.com' }, { host: 'example.com', 'cf-connecting-ip': '192.0.2.1' }])(
    'names the setting that it needs for %o, and charges nobody',
    async (headers) => {
      const limiter = once();
      const handler = guarded({ limiter });
      await expect(handler(request({ headers }))).rejects.toThrow(/no client address.*trustProxy/);
      expect((await handler(request())).status).toBe(200);
    },
  );

  test.each([{ key: 'ann' }, { trustProxy: 1 }])('needs no more than %o', async (options) => {
    const handler = guarded({ limiter: once(), ...options });
    expect(await inTurn(() => handler(request({ headers: forwarded })), '/', '/')).toEqual([200, 429]);
  });

  test('counts requests from this process or this machine as one client', async () => {
    const handler = guarded({ limiter: once() });
    const local: Record<string, string>[] = [{}, { 'x-forwarded-for': '192.0.2.1' }, { host: '[::1]:3000' }];
    const responses = await Promise.all(local.map((headers) => handler(request({ headers }))));
    expect(responses.map(({ status }) => status)).toEqual([200, 429, 429]);
  });

  test('tells clients apart on Cloudflare', async () => {
    const handler = guarded({ limiter: once() });
    const send = (address: string) =>
      handler(
        Object.assign(request({ headers: { host: 'example.com', 'cf-connecting-ip': address } }), { cf: {} }),
      );
    expect(await inTurn(send, '192.0.2.1', '192.0.2.2', '192.0.2.1')).toEqual([200, 200, 429]);
  });
});

test.each([
  ['a body', 'Hello'],
  ['no body', null],
])('an answer with %s ends only once the store has freed its slot', async (_, body) => {
  const limiter = oneAtATime();
  const lease = limiter.tryAcquireSync('a');
  let finishRelease = () => {};
  const release = vi.fn(
    () =>
      new Promise<void>((resolve) => {
        finishRelease = resolve;
      }),
  );
  vi.spyOn(limiter, 'tryAcquireSync').mockReturnValue(Object.assign(lease, { release }));
  const ended = vi.fn();
  const answer = onWeb(
    { limiter },
    () => new Response(body),
  )(request())
    .then((response) => response.text())
    .then(ended);
  await until(() => expect(release).toHaveBeenCalled());
  await new Promise(setImmediate);
  expect(ended).not.toHaveBeenCalled();
  finishRelease();
  await answer;
  expect(ended).toHaveBeenCalledWith(body ?? '');
});
