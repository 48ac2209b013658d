import Anthropic from '@anthropic-ai/sdk';
import { describe, expect, test } from 'vitest';
import { describeBrowser } from '../support/browser.js';
import { until } from '../support/until.js';
import {
  ADMIN_KEY,
  answer,
  bearer,
  CHAT,
  chatBody,
  gatewayFor,
  mockFor,
  PROVIDER_KEY,
  TEAM_KEY,
  teamFile,
} from './support.js';

const ID = 'x-tokenweir-request-id';

describe('on a shared key', () => {
  const picking = {
    'anthropic-workspace-id': 'w',
    'anthropic-user-profile-id': 'u',
    'x-ms-spillover-deployment': 'd',
    'x-vertex-ai-llm-shared-request-type': 'priority',
    'x-newly-invented': '1',
  };

  test('only known headers go upstream, with those that the upstream allows', async () => {
    const upstream = await mockFor();
    const { chat } = await gatewayFor(
      teamFile(upstream.url, { upstream: { allowHeaders: ['Helicone-*', '*-key'] } }),
    );
    const known = {
      'anthropic-beta': 'a,b',
      'openai-beta': 'c',
      'x-stainless-lang': 'js',
      'helicone-user': 'e',
    };
    await chat({}, { ...picking, ...known, 'x-api-key': 'my-own-key' });
    const [{ headers }] = upstream.seen;
    expect(headers).toMatchObject(known);
    expect(Object.keys(headers).filter((name) => name in picking || name === 'x-api-key')).toEqual([]);
  });

  test("an SDK's own headers arrive, apart from its key", async () => {
    const upstream = await mockFor();
    const { url } = await gatewayFor(teamFile(upstream.url, { upstream: { type: 'anthropic' } }));
    for (const baseURL of [upstream.url, url]) {
      const { beta } = new Anthropic({ baseURL, apiKey: TEAM_KEY, authToken: null, maxRetries: 0 });
      await beta.messages.create({ model: 'claude-haiku-4-5', max_tokens: 5, messages: [], betas: ['x'] });
    }
    const [direct, relayed] = upstream.seen.map(({ headers }) => Object.keys(headers));
    expect(direct.filter((name) => !relayed.includes(name))).toEqual(['authorization', 'sec-fetch-mode']);
  });

  test('a tier that is not passed on is not charged', async () => {
    const usage = { usageMetadata: { promptTokenCount: 1000, candidatesTokenCount: 1000 } };
    const upstream = await mockFor((response) => response.end(JSON.stringify(usage)));
    const { send, calls } = await gatewayFor(teamFile(upstream.url, { upstream: { type: 'gemini' } }));
    for (const more of [{}, picking]) {
      const sent = { headers: { ...bearer(TEAM_KEY), ...more }, body: '{"contents":[]}' };
      await send('/v1beta/models/gemini-2.5-pro:generateContent', sent);
    }
    await until(() => expect(calls().map(({ usd }) => usd)).toEqual([0.01125, 0.01125]));
  });

  test.each([{}, { tenants: undefined }])(
    'no header that names the account comes back, with %j',
    async (fields) => {
      const naming = [
        'anthropic-workspace-id',
        'anthropic-organization-id',
        'openai-project',
        'x-acme-account-id',
      ];
      const kept = { 'request-id': 'r', 'openai-processing-ms': '3' };
      const upstream = await mockFor((response) => {
        for (const name of naming) response.setHeader(name, 'ours');
        answer(response.setHeaders(new Map(Object.entries(kept))));
      });
      const { headers } = await (await gatewayFor(teamFile(upstream.url, fields))).chat();
      expect(headers).toMatchObject(kept);
      expect(Object.values(headers)).not.toContain('ours');
    },
  );

  test.each([
    ['whole', 'application/json', '{"error":{"message":"Bad KEY"}}'],
    [
      'streamed',
      'text/event-stream',
      'data: {"choices":[{"delta":{"content":"Hi"}}]}\n\ndata: {"error":"Bad KEY"}\n\n',
    ],
  ])('the key is blanked out of an error in a %s 200', async (kind, type, body) => {
    const upstream = await mockFor((response) =>
      response.setHeader('content-type', type).end(body.replace('KEY', PROVIDER_KEY)),
    );
    const { chat } = await gatewayFor(teamFile(upstream.url, { retries: 0 }));
    const { text } = await chat({ stream: kind === 'streamed' });
    expect(text).toBe(body.replace('KEY', '*'.repeat(PROVIDER_KEY.length)));
  });
});

test('every answer has the id of its line in the log', async () => {
  const upstream = await mockFor((response) => answer(response.setHeader(ID, 'from-another-gateway')));
  const file = teamFile(upstream.url, { maxWait: '0', team: { limits: [{ requests: 1, per: '1h' }] } });
  const { chat, send, calls } = await gatewayFor(file);
  const replies = [await chat(), await chat(), await chat({}, bearer('stranger'))];
  replies.push(await send('/v1/models', { headers: bearer(TEAM_KEY) }));
  expect(replies.map(({ status }) => status)).toEqual([200, 429, 401, 200]);
  await until(() => expect(calls()).toHaveLength(4));
  for (const { status, headers } of replies)
    expect(calls().find((line) => Object.values(line).includes(headers[ID]))).toMatchObject({ status });
});

describe('a page of one of allowedOrigins', () => {
  const origin = 'https://app.example';
  const asking = {
    origin,
    'access-control-request-method': 'POST',
    'access-control-request-headers': 'authorization',
  };
  const start = async () => gatewayFor(teamFile((await mockFor()).url, { allowedOrigins: [origin] }));

  test('has its preflight answered with no key, and may read answers and refusals', async () => {
    const { send, chat } = await start();
    expect(await send(CHAT, { method: 'OPTIONS', headers: asking })).toMatchObject({
      status: 204,
      headers: { 'access-control-allow-origin': origin, 'access-control-allow-headers': 'authorization' },
    });
    for (const key of [TEAM_KEY, 'stranger']) {
      const { headers } = await chat({}, { origin, ...bearer(key) });
      expect(headers).toMatchObject({ 'access-control-allow-origin': origin, vary: 'Origin' });
      expect(headers['access-control-expose-headers']).toContain(ID);
    }
  });

  test('is the only one that may, and never at an admin route', async () => {
    const { send } = await start();
    const foreign = await send(CHAT, {
      method: 'OPTIONS',
      headers: { ...asking, origin: 'https://site.example' },
    });
    const usage = await send('/usage', { headers: { origin, ...bearer(ADMIN_KEY) } });
    const preflight = await send('/usage', { method: 'OPTIONS', headers: asking });
    for (const { status, headers } of [foreign, usage, preflight])
      expect([status, headers['access-control-allow-origin']]).toEqual([403, undefined]);
  });
});

describeBrowser('in a browser', (newPage) => {
  test('a page of one of allowedOrigins makes a call, and reads its headers', async () => {
    const site = await mockFor((response) => response.setHeader('content-type', 'text/html').end('App'));
    const { url } = await gatewayFor(teamFile((await mockFor()).url, { allowedOrigins: [site.url] }));
    const { page } = await newPage();
    await page.goto(site.url);
    const init = { method: 'POST', headers: bearer(TEAM_KEY), body: JSON.stringify(chatBody()) };
    const seen = await page.evaluate(
      async ([address, init]) => Object.fromEntries((await fetch(address, init)).headers),
      [url + CHAT, init] as const,
    );
    expect(seen).toMatchObject({ 'x-tokenweir-upstream': 'main', [ID]: expect.any(String) });
  });
});
