import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { request } from 'node:http';
import { buffer } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { brotliCompressSync, gzipSync } from 'node:zlib';
import OpenAI from 'openai';
import { expect, test } from 'vitest';
import { freePort } from '../support/port.js';
import { until } from '../support/until.js';
import {
  ANSWER,
  answer,
  bearer,
  CHAT,
  chatBody,
  gatewayFor,
  mockFor,
  sandboxFor,
  TEAM_KEY,
} from './support.js';

const STREAM = JSON.stringify(chatBody({ stream: true, stream_options: { include_usage: true } }));
const EVENT = 'data: {"choices":[{"delta":{"content":"สวัสดี"}}]}\n\n';
const SSE = { 'content-type': 'text/event-stream' };

function openStream(url: string) {
  const outgoing = request(url + CHAT, { method: 'POST', agent: false }).on('error', () => {});
  return outgoing.end(STREAM);
}

test("paces the SDK's burst with the caller's own key, and draws no 429", async () => {
  const sandbox = await sandboxFor({ limits: { requestsPerMinute: 1200 }, spent: 0.98, keys: ['sk-mine'] });
  const { url, calls } = await gatewayFor(sandbox.url);
  const openai = new OpenAI({ baseURL: `${url}/v1`, apiKey: 'sk-mine', maxRetries: 0 });
  await Promise.all(Array.from({ length: 60 }, () => openai.chat.completions.create(chatBody())));
  expect(sandbox.stats()).toMatchObject({ admitted: 60, rateLimited: 0 });
  expect(calls().filter(({ status, tenant }) => status === 200 && tenant === 'default')).toHaveLength(60);
});

test.each([
  ['', CHAT, CHAT],
  ['/', '//v1//chat/completions?a=%20&key=k', `${CHAT}?a=%20&key=k`],
  ['/v1', CHAT, CHAT],
  ['/v1/', '/chat/completions', CHAT],
  ['/api/v1', CHAT, `/api${CHAT}`],
  ['/api/v1', `/api${CHAT}`, `/api${CHAT}`],
  ['/openai', CHAT, `/openai${CHAT}`],
  ['/v1beta/openai', CHAT, '/v1beta/openai/chat/completions'],
  ['/api/paas/v4', CHAT, '/api/paas/v4/chat/completions'],
  ['', '/v1/models/org%2Fname%zz', '/v1/models/org%2Fname%zz'],
])('under the base %j, %s goes to %s', async (base, path, expected) => {
  const upstream = await mockFor();
  const { chat } = await gatewayFor(upstream.url + base);
  expect((await chat({}, {}, path)).status).toBe(200);
  expect(upstream.seen.map(({ url }) => url)).toEqual([expected]);
});

test.each([
  ['POST', CHAT, 'application/json', Buffer.from('{"not json')],
  ['POST', CHAT, 'nonsense', Buffer.from(` ${JSON.stringify(chatBody())}\n`)],
  ['POST', '/v1/audio/transcriptions', 'multipart/form-data; boundary=x', randomBytes(3_000_000)],
  ['PUT', '/v1/files/1', 'application/octet-stream', Buffer.from([0xff, 0, 0xfe])],
  ['DELETE', '/v1/files/1', 'application/json', Buffer.alloc(0)],
])('%s %s as %s goes and comes back unchanged', async (method, path, type, body) => {
  const upstream = await mockFor((response, seen) =>
    response.writeHead(201, { 'content-length': seen.body.length }).end(seen.body),
  );
  const { send } = await gatewayFor(upstream.url);
  const reply = await send(path, {
    method,
    headers: { 'content-type': type, 'transfer-encoding': 'chunked' },
    body,
  });
  expect(reply.status).toBe(201);
  expect(reply.bytes.equals(body)).toBe(true);
  expect(upstream.seen).toMatchObject([{ method, headers: { 'content-type': type } }]);
});

test('answers with no body pass, whatever their headers say of one', async () => {
  const upstream = await mockFor((response, { method }) =>
    response.writeHead(method === 'HEAD' ? 200 : 204, { 'content-encoding': 'gzip' }).end(),
  );
  const { send } = await gatewayFor(upstream.url);
  expect((await send('/v1/files/1', { method: 'HEAD' })).status).toBe(200);
  expect((await send('/v1/files/1', { method: 'DELETE' })).status).toBe(204);
  expect(upstream.seen).toHaveLength(2);
});

test('drops hop-by-hop headers and our own, and keeps the rest', async () => {
  const upstream = await mockFor((response) => {
    response.writeEarlyHints({ link: '</a>; rel=preload' });
    response.setHeaders(
      new Map(
        Object.entries({
          connection: 'x-hop',
          'x-hop': '1',
          'x-request-id': 'r1',
          'x-ratelimit-limit-requests': '9',
        }),
      ),
    );
    answer(response.setHeader('set-cookie', ['a=1', 'b=2']));
  });
  const { chat } = await gatewayFor(upstream.url);
  const hop = {
    connection: 'X-Hop',
    'x-hop': '1',
    te: 'trailers',
    expect: '100-continue',
    'proxy-authorization': 'p',
    'x-tokenweir-priority': '-1',
  };
  const { headers } = await chat({}, { ...hop, 'x-custom': 'kept', 'openai-project': 'mine' });

  const sent = upstream.seen[0].headers;
  expect(sent).toMatchObject({
    ...bearer(TEAM_KEY),
    'x-custom': 'kept',
    'openai-project': 'mine',
    host: new URL(upstream.url).host,
  });
  expect(Object.keys(sent).filter((name) => name in hop)).toEqual(['connection']);
  expect(headers).toMatchObject({
    'x-request-id': 'r1',
    'set-cookie': ['a=1', 'b=2'],
    'x-ratelimit-limit-requests': '9',
  });
  expect(headers['x-hop']).toBeUndefined();
});

test.each([
  ['gzip', gzipSync],
  ['br', brotliCompressSync],
])('an answer in %s, though none was asked for, is metered and arrives plain', async (encoding, compress) => {
  const text = ANSWER.replace('[]', JSON.stringify([randomBytes(300_000).toString('hex')]));
  const body = compress(text, { params: { 1: 1 } });
  const upstream = await mockFor((response) =>
    response
      .writeHead(200, {
        'content-type': 'application/json',
        'content-encoding': encoding,
        'content-length': body.length,
      })
      .end(body),
  );
  const { chat, calls } = await gatewayFor(upstream.url);
  const reply = await chat({}, { 'accept-encoding': 'gzip' });
  expect(upstream.seen[0].headers['accept-encoding']).toBe('identity');
  expect([reply.text === text, reply.headers['content-encoding']]).toEqual([true, undefined]);
  expect(calls()).toMatchObject([{ inputTokens: 10, outputTokens: 20 }]);
});

test('a stream arrives as it is written, and one that breaks is seen to break', async () => {
  const upstream = await mockFor((response) => response.writeHead(200, SSE).write(EVENT));
  const { url, calls } = await gatewayFor(upstream.url);
  const [response] = await once(openStream(url), 'response');
  expect(String((await once(response, 'data'))[0])).toBe(EVENT);
  upstream.seen[0].response.destroy();
  await expect(once(response, 'end')).rejects.toThrow('aborted');
  expect(calls()).toMatchObject([{ status: 200, code: 'BODY_BROKEN', attempts: 1 }]);
});

test.each(['before the answer', 'in mid-stream'])(
  'a caller that leaves %s cancels the upstream call',
  async (when) => {
    const upstream = await mockFor(
      (response) => when === 'in mid-stream' && response.writeHead(200, SSE).write(EVENT),
    );
    const { url, calls } = await gatewayFor(upstream.url);
    const outgoing = openStream(url);
    if (when === 'in mid-stream') await once(outgoing, 'response');
    await until(() => expect(upstream.seen).toHaveLength(1));
    outgoing.destroy();
    await once(upstream.seen[0].response, 'close');
    await until(() => expect(calls()).toMatchObject([{ code: 'ABORTED' }]));
  },
);

test('a caller that does not read holds the upstream back, and then gets every byte', async () => {
  const chunk = Buffer.from(`data: {"choices":[{"delta":{"content":"${'x'.repeat(65_000)}"}}]}\n\n`);
  const chunks = 1000;
  let written = 0;
  const upstream = await mockFor(async (response) => {
    response.writeHead(200, SSE);
    for (; written < chunks; written++) if (!response.write(chunk)) await once(response, 'drain');
    response.end();
  });
  const { url } = await gatewayFor(upstream.url);
  const [response] = await once(openStream(url), 'response');
  for (let before = -1; before !== written; await sleep(200)) before = written;
  expect(written).toBeLessThan(chunks / 2);
  expect((await buffer(response)).length).toBe(chunks * chunk.length);
});

test('a redirect goes back to the caller', async () => {
  const elsewhere = await mockFor();
  const upstream = await mockFor((response) => response.writeHead(307, { location: elsewhere.url }).end());
  const { chat } = await gatewayFor(upstream.url);
  expect(await chat()).toMatchObject({ status: 307, headers: { location: elsewhere.url } });
  expect(elsewhere.seen).toEqual([]);
});

test("an upstream that is down gives a 502 in the caller's error shape", async () => {
  const url = `http://127.0.0.1:${await freePort()}`;
  const { chat } = await gatewayFor({ retries: 0, upstreams: { main: { url } } });
  expect(await chat()).toMatchObject({ status: 502, json: { error: { type: 'server_error' } } });
  expect(await chat({}, {}, '/v1/messages')).toMatchObject({ status: 502, json: { type: 'error' } });
});

test('a 429 is retried after its wait, unseen by the caller', async () => {
  const sandbox = await sandboxFor({
    faults: [{ status: 429, headers: { 'retry-after-ms': '30' }, body: '{}' }],
  });
  const { chat, snapshot } = await gatewayFor(sandbox.url);
  expect(await chat()).toMatchObject({ status: 200, headers: { 'x-tokenweir-retries': '1' } });
  expect((await snapshot()).totals).toMatchObject({ answered: 1, throttled: 1 });
});

test('a long path and headers that are not ASCII pass byte for byte', async () => {
  const name = Buffer.from('attachment; filename="รายงาน.txt"').toString('latin1');
  const upstream = await mockFor((response) => {
    const head = `HTTP/1.1 200 OK\r\ncontent-length: 2\r\ncontent-disposition: ${name}\r\nx-name: ${name}\r\n\r\nok`;
    response.socket?.end(head, 'latin1');
  });
  const { send } = await gatewayFor(upstream.url);
  const reply = await send(`/v1/files/${'a'.repeat(3000)}`, { headers: { 'x-name': name } });
  expect(reply).toMatchObject({ text: 'ok', headers: { 'content-disposition': name, 'x-name': name } });
  expect(upstream.seen[0].headers['x-name']).toBe(name);
});

test.each([
  ['its length', (bytes: number) => `content-length: ${bytes}\r\n`],
  ['nothing', () => ''],
])('an upstream that states %s and closes while the caller lags loses no byte', async (_, lengthOf) => {
  const upstream = await mockFor((response, { url }) => {
    const bytes = Number(url.slice(1));
    response.socket?.end(
      `HTTP/1.1 200 OK\r\nconnection: close\r\n${lengthOf(bytes)}\r\n${'x'.repeat(bytes)}`,
    );
  });
  const { url } = await gatewayFor(upstream.url);
  const sizes = [20_000, 65_536, 200_000, 3_000_000, 9_000_000];
  const received = sizes.map(async (bytes) => {
    const [response] = await once(request(`${url}/${bytes}`, { agent: false }).end(), 'response');
    await sleep(100);
    return (await buffer(response)).length;
  });
  expect(await Promise.all(received)).toEqual(sizes);
});

test('a large body is sent whole on each attempt, with its length', async () => {
  const upstream = await mockFor((response) =>
    upstream.seen.length === 1 ? response.writeHead(429, { 'retry-after-ms': '1' }).end() : answer(response),
  );
  const { chat } = await gatewayFor(upstream.url);
  const messages = [{ role: 'user', content: 'ไทย'.repeat(50_000) }];
  expect((await chat({ messages, stream: true })).status).toBe(200);
  expect(upstream.seen).toHaveLength(2);
  for (const { body, headers } of upstream.seen) {
    expect([JSON.parse(String(body)).messages, headers['content-length']]).toEqual([
      messages,
      String(body.length),
    ]);
  }
});

test('a caller that leaves in mid-upload sends nothing upstream', async () => {
  const upstream = await mockFor();
  const { url, calls } = await gatewayFor(upstream.url);
  const outgoing = request(url + CHAT, {
    method: 'POST',
    headers: { expect: '100-continue', 'content-length': 99 },
  });
  await once(
    outgoing.on('error', () => {}),
    'continue',
  );
  outgoing.write('{', () => outgoing.destroy());
  await until(() => expect(calls()).toMatchObject([{ status: 499 }]));
  expect(upstream.seen).toEqual([]);
});
