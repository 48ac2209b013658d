import { once } from 'node:events';
import { request } from 'node:http';
import { PassThrough } from 'node:stream';
import { brotliCompressSync, deflateSync, gzipSync } from 'node:zlib';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { BlockingJobs, takingTurns } from '../../src/gateway/proxy/event-loop.js';
import { BodyHold, BodyMemory, CALLER_LEFT } from '../../src/gateway/proxy/memory.js';
import { until } from '../support/until.js';
import {
  ANSWER,
  bearer,
  CHAT,
  chatBody,
  gatewayFor,
  mockFor,
  OTHER_KEY,
  TEAM_KEY,
  teamFile,
} from './support.js';
import { zstdFrame } from './zstd.js';

const BODY = JSON.stringify(chatBody());
const saying = (bytes: number) => ({ messages: [{ role: 'user', content: 'é'.repeat(bytes / 2) }] });

/** Sends the headers and a first piece, and leaves the request open. */
function begin(url: string, headers: object, piece: string) {
  const outgoing = request(url + CHAT, {
    method: 'POST',
    headers: { ...bearer(TEAM_KEY), ...headers },
    agent: false,
  });
  outgoing.on('error', () => {}).write(piece);
  onTestFinished(() => void outgoing.destroy());
  return outgoing;
}

describe.each([
  ['gzip', gzipSync],
  ['deflate', deflateSync],
  ['br', brotliCompressSync],
  ['zstd', (text: string) => zstdFrame(text.trimEnd(), Math.floor(text.length / 2 ** 17))],
])('a body in %s', (encoding, compress) => {
  test('is counted and sent plain, and is refused if it is damaged or grows too large', async () => {
    const upstream = await mockFor();
    const { send, calls } = await gatewayFor(teamFile(upstream.url, { maxBodySize: '8MB' }));
    const post = (body: Buffer) =>
      send(CHAT, { body, headers: { ...bearer(TEAM_KEY), 'content-encoding': encoding } });
    expect((await post(compress(BODY))).status).toBe(200);
    await until(() => expect(calls()).toMatchObject([{ model: 'gpt-4.1', outputTokens: 20 }]));
    expect((await post(compress(BODY).subarray(0, -9))).json.error.code).toBe('UNREADABLE_REQUEST');
    expect((await post(compress(BODY.padEnd(2 ** 23 + 2 ** 17)))).json.error.code).toBe('BODY_TOO_LARGE');
    expect(upstream.seen.map(({ body, headers }) => [String(body), headers['content-encoding']])).toEqual([
      [BODY, undefined],
    ]);
  });
});

test('a body in another encoding is refused', async () => {
  const { chat } = await gatewayFor((await mockFor()).url);
  expect((await chat({}, { 'content-encoding': 'compress' })).status).toBe(415);
});

test('JSON that is too deep or has too many values is never parsed, and a form has few parts', async () => {
  const upstream = await mockFor();
  const { send, url } = await gatewayFor(teamFile(upstream.url, { upstream: { allowUnmetered: ['/*'] } }));
  const parse = vi.spyOn(JSON, 'parse');
  onTestFinished(() => parse.mockRestore());
  const post = async (path: string, body: string) =>
    (await send(path, { headers: bearer(TEAM_KEY), body })).status;
  const flat = `{"model":"gpt-4.1","messages":[${'0,'.repeat(500_000)}0]}`;
  expect(await post(CHAT, `{"messages":${'['.repeat(50_000)}${']'.repeat(50_000)}}`)).toBe(400);
  expect(await post(CHAT, `${'['.repeat(50_000)}${']'.repeat(50_000)}`)).toBe(400);
  const shortButDeep = `{"model":${'['.repeat(9000)}${']'.repeat(9000)}}`;
  expect(await post(CHAT, shortButDeep)).toBe(400);
  expect(await post('/v1/messages/batches', shortButDeep)).toBe(200);
  expect(await post(CHAT, flat)).toBe(413);
  expect(await post(CHAT, `{${'"a":0,'.repeat(100_000)}"b":0}`)).toBe(413);
  expect(await post('/v1/messages/batches', flat)).toBe(200);
  expect(parse.mock.calls.filter(([text]) => text.length > 10_000)).toEqual([]);
  expect(await post(CHAT, JSON.stringify(chatBody({ stop: '[,\\"'.repeat(600_000) })))).toBe(200);
  const body = new FormData();
  for (let part = 0; part < 1001; part++) body.append('a', '');
  expect((await fetch(`${url}/v1/files`, { method: 'POST', headers: bearer(TEAM_KEY), body })).status).toBe(
    413,
  );
});

test('a large body is refused if a long name in it would be kept for the whole call', async () => {
  const upstream = await mockFor();
  const { send } = await gatewayFor(teamFile(upstream.url));
  const statusOf = async (fields: object) =>
    (await send(CHAT, { headers: bearer(TEAM_KEY), body: JSON.stringify(chatBody(fields)) })).status;
  expect(await statusOf({ user: 'u'.repeat(300_000) })).toBe(400);
  expect(await statusOf({ user: 'ann', ...saying(300_000) })).toBe(200);
});

test('a large body with no length is changed for a stream, and arrives whole', async () => {
  const upstream = await mockFor();
  const { url } = await gatewayFor(teamFile(upstream.url));
  const text = JSON.stringify(chatBody({ stream: true, ...saying(700_000) }));
  await once(begin(url, {}, text.slice(0, 1000)).end(text.slice(1000)), 'response');
  expect(String(upstream.seen[0].body)).toBe(text.replace(/}$/, ',"stream_options":{"include_usage":true}}'));
});

describe('when bodies fill maxQueueSize', () => {
  const fields = { maxQueueSize: '1MB' };

  test("stalled uploads hold up neither another tenant's, nor their own tenant's small calls", async () => {
    const { url, chat, calls } = await gatewayFor(teamFile((await mockFor()).url, fields));
    const refused = () => calls().filter(({ code }) => code === 'QUEUE_FULL').length;
    // Two start, and eight wait in the other half.
    for (let index = 0; index < 11; index++) begin(url, { 'content-length': 256 * 1024 }, '{');
    await until(() => expect(refused()).toBe(1));
    expect((await chat()).status).toBe(200);
    expect((await chat(saying(200_000), bearer(OTHER_KEY))).status).toBe(200);
  });

  test.each([400_000, 700_000])(
    'streamed calls of %i bytes wait for room, and all are sent',
    async (bytes) => {
      let [open, mostOpen] = [0, 0];
      const upstream = await mockFor((response) => {
        mostOpen = Math.max(mostOpen, ++open);
        setTimeout(() => response.end(ANSWER, () => open--), 20);
      });
      const { chat } = await gatewayFor(teamFile(upstream.url, { maxQueueSize: '2MB' }));
      const replies = await Promise.all(
        Array.from({ length: 8 }, () => chat({ stream: true, ...saying(bytes) })),
      );
      expect(replies.map(({ status }) => status)).toEqual(Array(8).fill(200));
      expect(mostOpen).toBeLessThanOrEqual(2);
    },
  );

  test('a body counts until its stream begins, and the next waits no longer than maxWait', async () => {
    const upstream = await mockFor(() => {});
    const { chat, url } = await gatewayFor(teamFile(upstream.url, { ...fields, maxWait: '200ms' }));
    const body = JSON.stringify(chatBody({ stream: true, ...saying(600_000) }));
    const first = begin(url, { 'content-length': Buffer.byteLength(body) }, body).end();
    await until(() => expect(upstream.seen).toHaveLength(1));
    expect(await chat(saying(600_000))).toMatchObject({ status: 429, headers: { 'retry-after': '1' } });
    upstream.seen[0].response.write('data: {"choices":[{"delta":{"content":"Hi"}}]}\n\n');
    await once(first, 'response');
    chat(saying(600_000)).catch(() => {});
    await until(() => expect(upstream.seen).toHaveLength(2));
  });

  test('an unfinished event of an answer counts too', async () => {
    const upstream = await mockFor((response) =>
      response.setHeader('content-type', 'text/event-stream').write(`data: "${'x'.repeat(400_000)}`),
    );
    const { chat, calls } = await gatewayFor(teamFile(upstream.url, fields));
    for (let index = 0; index < 2; index++) chat({ stream: true }).catch(() => {});
    await until(() => expect(calls()).toHaveLength(1));
  });
});

test("large jobs run one at a time, another tenant's go first, and one whose request has ended is dropped", async () => {
  vi.useFakeTimers();
  onTestFinished(() => void vi.useRealTimers());
  const [memory, jobs, done] = [new BodyMemory(() => Infinity), new BlockingJobs(), []];
  const run = (name: string) => {
    const hold = new BodyHold(memory, name[0]);
    const job = async () => {
      done.push(`${name} begins`);
      await new Promise((resolve) => setTimeout(resolve, 100));
      done.push(`${name} ends`);
    };
    jobs.run(hold, job).catch(() => {});
    return hold;
  };
  ['a1', 'a2', 'a3', 'b1'].map(run)[1].end(CALLER_LEFT);
  await vi.advanceTimersByTimeAsync(1000);
  expect(done).toEqual(['a1', 'b1', 'a3'].flatMap((name) => [`${name} begins`, `${name} ends`]));
});

test("a tenant's transfers pause only once they add up, in one turn of the event loop", async () => {
  const isPausedBy = (tenant: string, kilobytes: number) => {
    const transfer = new PassThrough().resume();
    takingTurns(tenant, transfer)(Buffer.alloc(kilobytes * 1024));
    return () => transfer.isPaused();
  };
  const transfers = [500, 500, 500, 10].map((size) => isPausedBy('fast', size));
  transfers.push(isPausedBy('other', 500));
  expect(transfers.map((isPaused) => isPaused())).toEqual([false, false, true, false, false]);
  await new Promise(setImmediate);
  expect(transfers.some((isPaused) => isPaused())).toBe(false);
});

test("a tenant's smaller jobs wait only once they add up, in one turn of the event loop", async () => {
  const jobs = new BlockingJobs();
  const waits = (tenant: string, kilobytes: number) => jobs.mustWait(tenant, kilobytes * 1024);
  expect(Array.from({ length: 5 }, () => waits('a', 250))).toEqual([false, false, false, false, true]);
  expect([waits('a', 1), waits('b', 250), waits('b', Infinity)]).toEqual([false, false, true]);
  await new Promise(setImmediate);
  expect(waits('a', 250)).toBe(false);
});
