import { once } from 'node:events';
import { createServer } from 'node:http';
import { createServer as createSocketServer } from 'node:net';
import { buffer } from 'node:stream/consumers';
import { memoryStore, tokenBucket } from 'tokenweir';
import { pacedFetch } from 'tokenweir/ai';
import { Agent, getGlobalDispatcher, setGlobalDispatcher } from 'undici';
import { describe, expect, it, onTestFinished } from 'vitest';
import { chatInit, rig } from './rig.js';

/** Answers each request with `answer(response, path, count)`, and keeps what it received. */
async function serve(answer = (response, _path, _count) => response.end('ok')) {
  const received = [];
  const server = createServer(async (request, response) => {
    received.push({ method: request.method, headers: request.headers, body: String(await buffer(request)) });
    answer(response, request.url, received.length);
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => {
    server.close().closeAllConnections();
  });
  return { url: `http://127.0.0.1:${server.address().port}`, received };
}

const failOnce = (response, _path, count) => response.writeHead(count === 1 ? 503 : 200).end();
// Fetches with no store share what they learn of an address, and a later test's server may get the same port.
const quick = () => pacedFetch({ store: memoryStore(), retry: { baseDelay: 1 } });

describe('pacedFetch as a fetch', () => {
  const form = new FormData();
  form.set('file', new Blob(['héllo']));
  const post = (body) => ({ method: 'POST', body, duplex: 'half' });

  it.each([
    ['text that is not JSON', (url) => [`${url}/v1/chat/completions`, post('héllo')]],
    ['a URL and bytes', (url) => [new URL(url), post(new TextEncoder().encode('héllo'))]],
    ['a Request', (url) => [new Request(url, post('héllo'))]],
    ['a Request with another body', (url) => [new Request(url, post('no')), { body: 'héllo' }]],
    ['a stream', (url) => [url, post(new Blob(['héllo']).stream())]],
    ['a Blob', (url) => [url, post(new Blob(['héllo']))]],
    ['a form', (url) => [url, post(form)]],
  ])('sends %s, and sends it again', async (_, argumentsFor) => {
    const { url, received } = await serve(failOnce);
    expect((await quick()(...argumentsFor(url))).status).toBe(200);
    const sent = { method: 'POST', body: expect.stringContaining('héllo') };
    expect(received).toMatchObject([sent, sent]);
  });

  it('sends on every header but its own', async () => {
    const { url, received } = await serve();
    const headers = new Headers({ 'X-Tokenweir-Tenant': 'a', 'x-tokenweir-priority': '2', 'X-Mine': '1' });
    await quick()(url, { headers });
    expect(Object.keys(received[0].headers).filter((name) => name.startsWith('x-'))).toEqual(['x-mine']);
  });

  it('returns a response like that of fetch', async () => {
    const bytes = Buffer.from(Array.from({ length: 300_000 }, (_, index) => index % 251));
    const { url } = await serve((response, path) => {
      if (path === '/old') response.writeHead(302, { location: '/new' }).end();
      else if (path === '/empty') response.writeHead(204).end();
      else response.writeHead(201, 'Made', { 'set-cookie': ['a=1', 'b=2'] }).end(bytes);
    });
    const response = await quick()(`${url}/old`);
    const like = { url: `${url}/new`, redirected: true, status: 201, statusText: 'Made' };
    expect(response.clone()).toMatchObject(like);
    expect(response.headers.getSetCookie()).toEqual(['a=1', 'b=2']);
    expect(bytes.equals(Buffer.from(await response.arrayBuffer()))).toBe(true);
    expect((await quick()(`${url}/empty`)).body).toBeNull();
    expect((await quick()(`${url}/old`, { redirect: 'manual' })).status).toBe(302);
  });

  it('rejects as fetch does, and sends nothing', async () => {
    const { url, received } = await serve();
    await expect(quick()('not a URL')).rejects.toThrow(TypeError);
    await expect(quick()(url, { body: 'with GET' })).rejects.toThrow(TypeError);
    await expect(quick()(url, { signal: AbortSignal.abort('early') })).rejects.toBe('early');
    expect(received).toEqual([]);
  });

  it.each([
    [{}, { 'x-tokenweir-priority': 'high' }, /priority must be a number/],
    [{ tenants: () => ({ weight: 0 }) }, {}, /weight/],
  ])('answers 400 to a call that cannot be placed (%#)', async (options, headers, message) => {
    const { url, received } = await serve();
    const response = await pacedFetch(options)(url, { headers });
    expect([response.status, received]).toEqual([400, []]);
    expect((await response.json()).error.message).toMatch(message);
  });

  it.each(['999 Denied', '200 成功'])('passes on the status line %s', async (line) => {
    const answer = `HTTP/1.1 ${line}\r\nconnection: close\r\ncontent-length: 2\r\n\r\nhi`;
    const server = createSocketServer((socket) => socket.once('data', () => socket.end(answer)));
    await once(server.listen(0, '127.0.0.1'), 'listening');
    onTestFinished(() => void server.close());
    const url = `http://127.0.0.1:${server.address().port}`;
    const { status, statusText, ok } = await fetch(url);
    const response = await pacedFetch({ retry: false })(url);
    expect(response).toMatchObject({ status, statusText, ok });
    expect(await response.text()).toBe('hi');
  });

  it("follows a Request's signal", async () => {
    const controller = new AbortController();
    const { url } = await serve(() => controller.abort('enough'));
    await expect(quick()(new Request(url, { signal: controller.signal }))).rejects.toBe('enough');
  });

  it("uses the global dispatcher, without that dispatcher's own timeouts", async () => {
    const { url } = await serve();
    const former = getGlobalDispatcher();
    const seen = [];
    const spy = (dispatch) => (options, handler) => seen.push(options) && dispatch(options, handler);
    setGlobalDispatcher(new Agent().compose(spy));
    onTestFinished(() => setGlobalDispatcher(former));
    await quick()(url);
    expect(seen).toMatchObject([{ headersTimeout: 0, bodyTimeout: 0 }]);
  });

  it("uses a call's own dispatcher, without its timeouts either", async () => {
    const { url } = await serve();
    const seen = [];
    const spy = (dispatch) => (options, handler) => seen.push(options) && dispatch(options, handler);
    await quick()(url, { dispatcher: new Agent().compose(spy) });
    expect(seen).toMatchObject([{ headersTimeout: 0, bodyTimeout: 0 }]);
  });

  it('can stand in for the global fetch', async () => {
    const { url } = await serve();
    const former = globalThis.fetch;
    globalThis.fetch = quick();
    onTestFinished(() => {
      globalThis.fetch = former;
    });
    expect(await (await fetch(url)).text()).toBe('ok');
  });
});

describe('options', () => {
  it.each([
    [{ maxwait: 5 }, /maxwait/],
    [{ maxWait: 'soon' }, /maxWait/],
    [{ timeout: 0 }, /timeout/],
    [{ retry: -1 }, /retries/],
    [{ retry: { tries: 2 } }, /tries/],
    [{ tenants: {} }, /tenants/],
    [{ store: 'redis://secret@host' }, /store must be made by .* got "string"/],
    [{ defaultMaxTokens: 0.5 }, /defaultMaxTokens/],
    [{ limits: { rpm: 60 } }, /"rpm"/],
    [{ limits: { tpm: tokenBucket({ limit: 1, per: '1m', unit: 'token' }) } }, /unit of "tpm"/],
    [{ models: { 'gpt-*': { rpm: tokenBucket({ limit: 1, per: '1m' }) } } }, /"gpt-\*".*limits/],
  ])('refuses %o', (options, message) => {
    expect(() => pacedFetch(options)).toThrow(message);
  });
});

describe('stats and events', () => {
  it('say why a call waits and what it came to, and show no key', async () => {
    const limits = { rps: tokenBucket({ limit: 1, per: '1s' }) };
    const { many, clock, finish, fetch, events } = rig(
      { limits, prices: { '*': 1000 } },
      { sizes: { input: 10 } },
    );
    const calls = many(3, { tenant: 'docs', key: 'sk-secret' });
    await clock.advance(500);
    const reason = { scope: 'all calls', limitedBy: 'rps' };
    expect(fetch.stats()).toMatchObject({ open: 2, lines: [{ ...reason, waiting: 2, nextInMs: 500 }] });
    await finish(calls);
    expect(events.filter(({ id }) => id === events.at(-1).id)).toMatchObject([
      { type: 'wait', tenant: 'docs', model: 'gpt-4.1', ...reason },
      { type: 'send', attempt: 1, waitedMs: 2000 },
      { type: 'done', status: 200, usd: 0.03 },
    ]);
    const totals = { calls: 3, waitedMs: 3000, longestWaitMs: 2000, inputTokens: 30, outputTokens: 60 };
    expect(fetch.stats()).toMatchObject({ ...totals, models: { 'gpt-4.1': totals }, lines: [] });
    expect(JSON.stringify([fetch.stats(), events])).not.toContain('sk-secret');
  });

  it('survive a listener that throws', async () => {
    const { many, finish } = rig({ onEvent: () => JSON.parse('{') });
    expect(await finish(many(20))).toMatchObject(Array(20).fill({ status: 200 }));
  });

  it('keep a bounded number of models', async () => {
    const fetch = pacedFetch({ store: memoryStore(), fetch: async () => Response.json({}) });
    const url = 'http://bounded.invalid/v1/chat/completions';
    for (let index = 0; index < 1050; index++) await fetch(url, chatInit({ model: `model-${index}` }));
    expect(fetch.stats().providers.length).toBeLessThanOrEqual(1001);
    expect(Object.keys(fetch.stats().models)).toHaveLength(1001);
  });
});
