// npm run bench:learn:servers -- [--only NAME,…] [--calls 1500] [--build OTHER/dist]
// A backlog through `pacedFetch`, with nothing configured, against real rate limiters on loopback. All run at once.
import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { createServer, type RequestListener } from 'node:http';
import type { AddressInfo } from 'node:net';
import { join } from 'node:path';
import { parseArgs } from 'node:util';
import express from 'express';
import { rateLimit } from 'express-rate-limit';
import { freePort } from '../../test/support/port.js';
import { Rig } from '../pace/rig.js';
import { printTable } from '../support/table.js';
import { productAt } from './product.js';

const { values } = parseArgs({
  options: {
    only: { type: 'string', default: '' },
    calls: { type: 'string', default: '1500' },
    build: { type: 'string' },
  },
});
const { pacedFetch } = await productAt(values.build);

const PER_SECOND = 20;
const WINDOW_MS = 5000;
const LIMIT = (PER_SECOND * WINDOW_MS) / 1000;
const ANSWER_MS = 300;

const answer: RequestListener = (request, response) => {
  request.resume();
  response.setHeader('content-type', 'application/json');
  setTimeout(
    () => response.end('{"choices":[],"usage":{"prompt_tokens":5,"completion_tokens":5}}'),
    ANSWER_MS,
  );
};

async function listen(listener: RequestListener) {
  const server = createServer(listener).listen(0, '127.0.0.1').unref();
  await once(server, 'listening');
  return `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
}

const withExpress = (options: object) => () =>
  listen(express().use(rateLimit({ limit: LIMIT, windowMs: WINDOW_MS, ...options }), answer));

const withNginx = (burst: number) => async (rig: Rig) =>
  (await rig.nginx(await listen(answer), { perSecond: PER_SECOND, burst })).url;

async function withHaproxy(rig: Rig) {
  const port = await freePort();
  const lines = [
    'defaults',
    'mode http',
    ...['connect', 'client', 'server'].map((side) => `timeout ${side} 1m`),
    'listen api',
    `bind 127.0.0.1:${port}`,
    `stick-table type ip size 10 expire 1m store http_req_rate(${WINDOW_MS}ms)`,
    'http-request track-sc0 src',
    `http-request deny deny_status 429 if { sc_http_req_rate(0) gt ${LIMIT} }`,
    `server answers ${new URL(await listen(answer)).host}`,
  ];
  writeFileSync(join(rig.folder, 'haproxy.cfg'), `${lines.join('\n')}\n`);
  await rig.program('haproxy', ['-db', '-f', 'haproxy.cfg'], port);
  return `http://127.0.0.1:${port}`;
}

/** Each server, and the calls that it lets through at once. */
const SERVERS: [string, (rig: Rig) => Promise<string>, number][] = [
  [
    'express-rate-limit, IETF headers',
    withExpress({ standardHeaders: 'draft-8', legacyHeaders: false }),
    LIMIT,
  ],
  ['express-rate-limit, default headers', withExpress({}), LIMIT],
  ['express-rate-limit, no headers', withExpress({ legacyHeaders: false }), LIMIT],
  ['HAProxy http_req_rate', withHaproxy, LIMIT],
  ['nginx, burst of 20', withNginx(20), 21],
  ['nginx, no burst', withNginx(0), 1],
];

async function race([name, start, burst]: (typeof SERVERS)[number]) {
  const rig = new Rig();
  const url = await start(rig);
  const calls = Number(values.calls);
  const sentAtMs: number[] = [];
  const paced = pacedFetch({
    fetch: (target, init) => {
      sentAtMs.push(performance.now());
      return fetch(target, init);
    },
  });
  const body = JSON.stringify({ model: 'm', messages: [{ role: 'user', content: 'Hello' }] });
  const call = async () => (await paced(`${url}/v1/chat/completions`, { method: 'POST', body })).text();
  await Promise.all(Array.from({ length: calls }, call));
  rig.close();
  const { throttled, failed } = paced.stats();
  const bestMs = (1000 * (calls - burst)) / PER_SECOND;
  return {
    Server: name,
    'Of the best pace': `${((100 * bestMs) / (sentAtMs.at(-1) - sentAtMs[0])).toFixed(1)}%`,
    '429s': `${throttled} (${((100 * throttled) / calls).toFixed(1)}%)`,
    Failed: failed,
  };
}

const chosen = SERVERS.filter(([name]) => values.only.split(',').some((part) => name.includes(part)));
printTable(`${values.calls} calls, at ${PER_SECOND} a second`, await Promise.all(chosen.map(race)));
