// One entrant's server. Whenever it is asked, it gives its port and the processor time that it has used.
import type { ServerResponse } from 'node:http';
import type { AddressInfo } from 'node:net';
import fastifyRateLimit from '@fastify/rate-limit';
import { serve } from '@hono/node-server';
import express from 'express';
import { rateLimit as expressRateLimit } from 'express-rate-limit';
import fastify from 'fastify';
import { type Context, Hono } from 'hono';
import { rateLimiter as honoRateLimiter } from 'hono-rate-limiter';
import { createLimiter, fixedWindow } from '../../src/index.js';
import { rateLimit as onExpress } from '../../src/middleware/express.js';
import { rateLimit as onFastify } from '../../src/middleware/fastify.js';
import { rateLimit as onHono } from '../../src/middleware/hono.js';
import { answerWith } from '../support/rounds.js';

const { framework, entrant, fixedHeaders } = JSON.parse(process.argv[2]);
const [limit, windowMs] = [1e9, 60_000];
// Each peer counts in a fixed window, by the client's address.
const limiter = createLimiter({ limits: { rpm: fixedWindow({ limit, per: windowMs }) } });
const body = { hello: 'world' };
const host = '127.0.0.1';

/** All that the floor does: it counts nothing, and sends the same headers every time. */
function setFixedHeaders<Result>(response: ServerResponse, next: () => Result) {
  for (const [name, value] of fixedHeaders) response.setHeader(name, value);
  return next();
}

const servers: Record<string, (ready: (port: number) => void) => unknown> = {
  express(ready) {
    const app = express();
    if (entrant === 'peer')
      app.use(expressRateLimit({ limit, windowMs, standardHeaders: 'draft-8', legacyHeaders: true }));
    if (entrant === 'tokenweir') app.use(onExpress({ limiter }));
    if (entrant === 'floor') app.use((_req, res, next) => setFixedHeaders(res, next));
    app.get('/', (_req, res) => res.json(body));
    const server = app.listen(0, host, () => ready((server.address() as AddressInfo).port));
  },
  async fastify(ready) {
    const app = fastify();
    if (entrant === 'peer') await app.register(fastifyRateLimit, { max: limit, timeWindow: windowMs });
    if (entrant === 'tokenweir') await app.register(onFastify, { limiter, headers: 'legacy' });
    if (entrant === 'floor')
      app.addHook('onRequest', (_request, reply, done) => setFixedHeaders(reply.raw, done));
    app.get('/', async () => body);
    await app.listen({ port: 0, host });
    ready((app.server.address() as AddressInfo).port);
  },
  hono(ready) {
    const app = new Hono();
    const keyGenerator = (c: Context) => c.env.incoming.socket.remoteAddress;
    if (entrant === 'peer')
      app.use(honoRateLimiter({ limit, windowMs, standardHeaders: 'draft-7', keyGenerator }));
    if (entrant === 'tokenweir') app.use(onHono({ limiter, headers: 'ietf' }));
    if (entrant === 'floor') app.use((c: Context, next) => setFixedHeaders(c.env.outgoing, next));
    app.get('/', (c) => c.json(body));
    serve({ fetch: app.fetch, port: 0, hostname: host }, ({ port }) => ready(port));
  },
};

// Time in the kernel is left out: it is mostly spent waking the client, and varies more than a limiter costs.
servers[framework]((port) => answerWith(() => ({ port, cpuMicros: process.cpuUsage().user })));
