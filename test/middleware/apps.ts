// biome-ignore-all lint/suspicious/noExplicitAny: one description stands for four frameworks' types.
// One app on each framework, described once, on a real socket.
import { createServer, type Server } from 'node:http';
import { Readable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { getRequestListener } from '@hono/node-server';
import express from 'express';
import fastify from 'fastify';
import { Hono } from 'hono';
import { rateLimit as expressLimit, type RequestLease } from 'tokenweir/express';
import { rateLimit as fastifyLimit } from 'tokenweir/fastify';
import { rateLimit as honoLimit } from 'tokenweir/hono';
import { rateLimit as webLimit } from 'tokenweir/web';

/** A request, as the suite's options and handlers see it. */
export type Seen = { header(name: string): string | undefined; json(): Promise<any> };
type Answer = { status?: number; body?: string | ReadableStream<Uint8Array> };
type Options = Record<string, any>;

export type App = {
  /** One `rateLimit` each, outermost first. `refuse` is `(problem) => text`. */
  guards: Options[];
  handler?: (lease: RequestLease, request: Seen) => Answer | undefined | Promise<Answer | undefined>;
  proxies?: number;
};

function translate(
  { refuse, ...options }: Options,
  see: (request: any) => Seen,
  nativeRefuse: (refuse: any) => unknown,
) {
  const entries = Object.entries(options).map(([name, value]) => [
    name,
    typeof value === 'function' ? (request: unknown) => value(see(request)) : value,
  ]);
  return { ...Object.fromEntries(entries), refuse: refuse && nativeRefuse(refuse) };
}

async function answer({ handler }: App, lease: RequestLease, request: Seen) {
  return { status: 200, body: 'ok', ...(await handler?.(lease, request)) };
}

const seeNode = (request: any): Seen => ({
  header: (name) => request.headers[name],
  json: async () => request.body,
});

function onExpress(app: App) {
  const server = express()
    .set('trust proxy', app.proxies ?? false)
    .set('env', 'test')
    .use(express.json());
  for (const guard of app.guards) {
    server.use(
      expressLimit(
        translate(
          guard,
          seeNode,
          (refuse) => (_: unknown, res: any, problem: unknown) => res.send(refuse(problem)),
        ),
      ),
    );
  }
  server.use(async (req, res) => {
    const { status, body } = await answer(app, req.lease, seeNode(req));
    if (typeof body === 'string') res.status(status).send(body);
    else await pipeline(Readable.fromWeb(body as never), res.status(status)).catch(() => {});
  });
  return createServer(server);
}

async function onFastify(app: App) {
  const server = fastify({ trustProxy: (_address, hop) => hop < (app.proxies ?? 0) });
  for (const guard of app.guards) {
    server.register(
      fastifyLimit,
      translate(guard, seeNode, (refuse) => (_: unknown, __: unknown, problem: unknown) => refuse(problem)),
    );
  }
  server.all('/', async (request, reply) => {
    const { status, body } = await answer(app, request.lease, seeNode(request));
    return reply.code(status).send(typeof body === 'string' ? body : Readable.fromWeb(body as never));
  });
  await server.ready();
  return server.server;
}

function honoApp(app: App) {
  const see = (c: any): Seen => ({ header: (name) => c.req.header(name), json: () => c.req.json() });
  const server = new Hono().onError((_error, c) => c.text('failed', 500));
  for (const guard of app.guards) {
    const options = translate(guard, see, (refuse) => (c: any, problem: unknown) => c.text(refuse(problem)));
    server.use(honoLimit({ ...options, trustProxy: app.proxies }));
  }
  return server.all('/', async (c) => {
    const { status, body } = await answer(app, c.get('lease'), see(c));
    return new Response(body || null, { status });
  });
}

function webHandler(app: App) {
  const see = (request: Request): Seen => ({
    header: (name) => request.headers.get(name) ?? undefined,
    json: () => request.json(),
  });
  const refusal = (refuse: any) => (_: unknown, problem: any) =>
    new Response(refuse(problem), { status: problem.status });
  return app.guards.reduceRight(
    (handler: any, guard) =>
      webLimit({ ...translate(guard, see, refusal), trustProxy: app.proxies }, handler),
    async (request: Request & { lease: RequestLease }) => {
      const { status, body } = await answer(app, request.lease, see(request));
      return new Response(body || null, { status });
    },
  );
}

const serveFetch = (handler: any) =>
  createServer(getRequestListener(handler, { overrideGlobalObjects: false }));

export const frameworks: Record<string, (app: App) => Server | Promise<Server>> = {
  express: onExpress,
  fastify: onFastify,
  hono: (app) => serveFetch(honoApp(app).fetch),
  // As on Deno, where there is no Node response to watch.
  'hono off Node': (app) => {
    const { fetch } = honoApp(app);
    return serveFetch((request: Request, { incoming }: any) =>
      fetch(request, { remoteAddr: { hostname: incoming.socket.remoteAddress } }),
    );
  },
  web: (app) => serveFetch(webHandler(app)),
};
