import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { parse } from 'csv-parse/sync';
import OpenAI from 'openai';
import { expect, test } from 'vitest';
import { loadConfig } from '../../src/gateway/config/load.js';
import { tempFolder } from '../support/folder.js';
import { until } from '../support/until.js';
import {
  bearer,
  configOf,
  gatewayFor,
  mockFor,
  OTHER_KEY,
  sandboxFor,
  TEAM_KEY,
  teamFile,
} from './support.js';

async function setUp(sandboxOptions = {}, fields = {}, options = {}) {
  const sandbox = await sandboxFor(sandboxOptions);
  const file = teamFile(sandbox.url, { limits: [{ usd: 1 }], ...fields });
  const made = await gatewayFor(file, options);
  const client = (apiKey = TEAM_KEY, url = made.url) =>
    new OpenAI({ apiKey, baseURL: `${url}/v1`, maxRetries: 0 });
  const usage = async () => (await made.admin('/usage')).json.tenants.team;
  return { ...made, sandbox, file, client, usage };
}

test('every report shows the estimated dollars and the unpriced calls', async () => {
  const { chat, admin, snapshot, calls, usage } = await setUp(
    { faults: [undefined, 'no-usage'] },
    { upstream: { allowUnpriced: ['ours'] } },
  );
  for (const model of ['gpt-4.1', 'gpt-4.1', 'ours']) await chat({ model });
  await until(() => expect(calls()).toHaveLength(3));
  const [, { estimatedUsd }, unpriced] = calls();
  expect(estimatedUsd).toBeGreaterThan(0);
  expect([unpriced.unpriced, unpriced.usd]).toEqual([true, undefined]);

  expect(await usage()).toMatchObject({ estimatedUsd, unpricedCalls: 1 });
  expect((await snapshot()).tenants[0].usage).toMatchObject({ estimatedUsd, unpricedCalls: 1 });
  expect(parse((await admin('/usage?format=csv')).text, { columns: true, cast: true })).toMatchObject([
    { model: 'gpt-4.1', estimatedUsd, unpricedCalls: 0 },
    { model: 'ours', estimatedUsd: 0, unpricedCalls: 1 },
  ]);
  const { text } = await admin('/metrics');
  expect(Number(/estimated_usd_total\{.*gpt-4.1"\} (.*)/.exec(text)?.[1])).toBeCloseTo(estimatedUsd, 9);
  expect(text).toContain('tokenweir_unpriced_calls_total{tenant="team",upstream="main",model="ours"} 1');
});

test('a cap that fits a budget is told in a header, and logged when it cuts an answer short', async () => {
  const { chat, calls } = await setUp({ sizes: { output: 30_000 } });
  const { headers } = await chat({ model: 'gpt-5', max_tokens: undefined });
  await until(() => expect(calls()[0].cutShortAt).toBeCloseTo(25_000, -1));
  expect(headers['x-tokenweir-max-tokens']).toBe(String(calls()[0].cutShortAt));
});

test("a tenant's models hold for an advisor and for fallbacks, and fallbacks count against token limits", async () => {
  const team = { models: ['claude-haiku-*'], limits: [{ tokens: 100, per: '1h' }] };
  const { chat } = await setUp(
    { sizes: { output: 50 } },
    { upstream: { type: 'anthropic' }, team, maxWait: '0' },
  );
  const status = async (fields) =>
    (await chat({ model: 'claude-haiku-4-5', ...fields }, {}, '/v1/messages')).status;
  expect(
    await status({ tools: [{ type: 'advisor_20260301', name: 'advisor', model: 'claude-fable-5' }] }),
  ).toBe(403);
  expect(await status({ fallbacks: [{ model: 'claude-fable-5' }] })).toBe(403);
  expect(await status({ fallbacks: 'default' })).toBe(403);
  const allowed = { fallbacks: [{ model: 'claude-haiku-5-5' }] };
  expect([await status(allowed), await status(allowed)]).toEqual([200, 429]);
});

test('a caller that leaves at finish_reason is charged the bill', async () => {
  const { client, usage, sandbox } = await setUp({ usageDelayMs: 200 });
  const stream = await client().chat.completions.create({
    model: 'gpt-4.1',
    messages: [{ role: 'user', content: 'Hi' }],
    stream: true,
  });
  for await (const { choices } of stream) if (choices[0]?.finish_reason) break;
  await until(async () => expect(await usage()).toMatchObject({ usd: sandbox.stats().usd, estimatedUsd: 0 }));
});

test('an upload is metered', async () => {
  const { client, usage } = await setUp();
  await client().audio.transcriptions.create({
    model: 'whisper-1',
    file: new File(['x'.repeat(320_000)], 'a.wav'),
  });
  expect(await usage()).toMatchObject({ requests: 1, usd: 0.001, estimatedUsd: 0 });
});

test('an upload is metered also as .NET writes it', async () => {
  const { url } = await mockFor((response) =>
    response.setHeader('content-type', 'application/json').end('{"text":"Hi","duration":60}'),
  );
  const { send, admin } = await gatewayFor(teamFile(url, { limits: [{ usd: 1 }] }));
  const part = (disposition, value) =>
    `--b\r\nContent-Disposition: form-data; ${disposition}\r\n\r\n${value}\r\n`;
  const { status } = await send('/v1/audio/transcriptions', {
    headers: { ...bearer(TEAM_KEY), 'content-type': 'multipart/form-data; boundary="b"' },
    body: `${part('name=model', 'whisper-1')}${part("name=file; filename=a.mp3; filename*=utf-8''a.mp3", 'x')}--b--\r\n`,
  });
  expect(status).toBe(200);
  expect((await admin('/usage')).json.tenants.team.usd).toBe(0.006);
});

test('a background response that was streamed to its end can be read again, for nothing', async () => {
  const { client, usage, sandbox } = await setUp();
  const asked = { model: 'gpt-4.1', input: 'Hi', background: true };
  const { id } = await client().responses.stream(asked).finalResponse();
  await until(async () => expect((await client().responses.retrieve(id)).status).toBe('completed'));
  await expect(client(OTHER_KEY).responses.retrieve(id)).rejects.toMatchObject({ status: 403 });
  expect(await usage()).toMatchObject({ requests: 1, usd: sandbox.stats().usd });
});

test('a background response can be cancelled while its stream is open, and is counted once', async () => {
  const { client, usage, sandbox, snapshot } = await setUp({ sizes: { output: 5000 }, perTokenMs: 20 });
  const stream = await client().responses.create({
    model: 'gpt-4.1',
    input: 'Hi',
    background: true,
    stream: true,
  });
  const { id } = (await stream[Symbol.asyncIterator]().next()).value.response;
  await expect(client(OTHER_KEY).responses.cancel(id)).rejects.toMatchObject({ status: 403 });
  expect((await client().responses.cancel(id)).status).toBe('cancelled');
  stream.controller.abort();
  await until(async () => expect((await snapshot()).limits[0].held).toBe(0));
  expect((await snapshot()).limits[0].spent).toBeCloseTo(sandbox.stats().usd, 9);
  expect((await usage()).usd).toBeCloseTo(sandbox.stats().usd, 9);
});

test('a background response is polled by its tenant alone, and counted once', async () => {
  const { client, usage, sandbox, snapshot } = await setUp({ firstTokenMs: 200 });
  const { id } = await client().responses.create({ model: 'gpt-4.1', input: 'Hi', background: true });
  expect((await snapshot()).limits[0].held).toBeGreaterThan(0.26);
  await expect(client(OTHER_KEY).responses.retrieve(id)).rejects.toMatchObject({ status: 403 });
  await until(async () => expect((await client().responses.retrieve(id)).status).toBe('completed'));
  await client().responses.retrieve(id);
  expect(await usage()).toMatchObject({ requests: 1, usd: sandbox.stats().usd, estimatedUsd: 0 });
  expect((await snapshot()).limits[0]).toMatchObject({ held: 0, spent: sandbox.stats().usd });
});

test('a background response outlives a restart of the gateway', async () => {
  const store = `sqlite:${join(tempFolder(), 'usage.db')}`;
  const { client, gateway, file, sandbox } = await setUp({ sizes: { output: 20_000 } }, {}, { store });
  const { id } = await client().responses.create({ model: 'gpt-4.1', input: 'Hi', background: true });
  await gateway.close();
  const { url, snapshot } = await gatewayFor(file, { store });
  expect((await snapshot()).limits[0]).toMatchObject({ held: 0, spent: expect.closeTo(0.0084, 3) });
  await client(TEAM_KEY, url).responses.retrieve(id);
  const { limits, tenants } = await snapshot();
  expect([limits[0].spent, tenants[0].usage.usd]).toEqual([
    expect.closeTo(sandbox.stats().usd, 6),
    expect.closeTo(sandbox.stats().usd, 6),
  ]);
});

test("prices come from a file in LiteLLM's format beside the gateway's own, and from another model", async () => {
  const at = tempFolder();
  const { url } = await sandboxFor({ sizes: { input: 1000, output: 0 } });
  writeFileSync(
    join(at, 'prices.json'),
    JSON.stringify({ listed: { input_cost_per_token: 1e-5, output_cost_per_token: 0 } }),
  );
  const prices = ['./prices.json', { alias: { like: 'listed', times: 2 }, flat: { perCall: '$0.25' } }];
  writeFileSync(
    join(at, 'tokenweir.yaml'),
    JSON.stringify({ store: 'memory', ...teamFile(url, { upstream: { prices } }) }),
  );
  const { chat, admin } = await gatewayFor(url, { config: await loadConfig(join(at, 'tokenweir.yaml')) });
  for (const model of ['listed', 'alias', 'flat']) await chat({ model }, bearer(TEAM_KEY));
  expect((await admin('/usage')).json.models).toMatchObject({
    listed: { usd: 0.01 },
    alias: { usd: 0.02 },
    flat: { usd: 0.25 },
  });
});

test.each([
  ['./missing.json', /line \d+: upstreams.main.prices .*ENOENT/],
  [8, /upstreams.main.prices must be a map of models to prices, or the path/],
  [{ a: { like: 'gpt-4,1' } }, /line \d+: upstreams.main.prices .*like must be a model whose price is known/],
])('prices of %j are refused with their line', (prices, message) => {
  expect(() => configOf(teamFile('http://127.0.0.1:1', { upstream: { prices } }))).toThrow(message);
});
