import { subscribe, unsubscribe } from 'node:diagnostics_channel';
import type { Socket } from 'node:net';
import { parse } from 'csv-parse/sync';
import { expect, onTestFinished, test, vi } from 'vitest';
import { Histogram } from '../../src/gateway/report/exposition.js';
import { SqliteBackend } from '../../src/stores/sqlite/backend.js';
import { describeRedis, startRedis } from '../support/redis.js';
import { until } from '../support/until.js';
import {
  ADMIN_KEY,
  answer,
  bearer,
  CHAT,
  gatewayFor,
  mockFor,
  OTHER_KEY,
  sandboxFor,
  teamFile,
} from './support.js';

const PRICED = { upstream: { prices: { '*': { input: 100, output: 1000 } } } };
/** What the mock upstream's answer comes to at those prices. */
const callsWorth = (count: number) => ({
  requests: count,
  inputTokens: 10 * count,
  outputTokens: 20 * count,
  usd: (21 * count) / 1000,
  estimatedUsd: 0,
  unpricedCalls: 0,
});
const ODD_NAME = '=cmd|"a",\n<b>ไทย\\';

test('each request gets one JSON line, dated by its arrival', async () => {
  const upstream = await mockFor(() => {});
  const { chat, lines, calls } = await gatewayFor(teamFile(upstream.url, PRICED));
  const reply = chat({ user: ODD_NAME }, {}, `${CHAT}?a=1`);
  await until(() => expect(upstream.seen).toHaveLength(1));
  const sentByMs = Date.now();
  await chat({}, bearer('nobody'));
  upstream.seen[0].response.end('{"usage":{"prompt_tokens":10,"completion_tokens":20}}');
  await reply;

  expect(lines.map((line) => line.split('\n').length)).toEqual([2, 2]);
  expect(calls()).toMatchObject([
    { msg: 'call', status: 401, code: 'INVALID_API_KEY', inputTokens: 0, outputTokens: 0, usd: 0 },
    {
      msg: 'call',
      status: 200,
      tenant: 'team',
      user: ODD_NAME,
      upstream: 'main',
      model: 'gpt-4.1',
      path: CHAT,
      inputTokens: 10,
      outputTokens: 20,
      usd: 0.021,
      waitedMs: expect.any(Number),
      attempts: 1,
    },
  ]);
  expect(Date.parse(calls()[1].time)).toBeLessThanOrEqual(sentByMs);
});

test('a line says what its call waited for, and how each attempt went', async () => {
  const upstream = await mockFor((response) => {
    const turn = upstream.seen.length;
    response.setHeader('x-request-id', `req_${turn}`);
    if (turn === 1) response.writeHead(429, { 'retry-after-ms': '500' }).end('{}');
    else if (turn === 2) response.writeHead(503, { 'retry-after-ms': '1' }).end('{}');
    else answer(response);
  });
  const { chat, calls } = await gatewayFor(teamFile(upstream.url));
  await chat();
  await chat({}, bearer('nobody'));
  const [line, refused] = calls();
  expect(line).toMatchObject({
    providerRequestId: 'req_3',
    attempts: 3,
    attemptDetails: [
      { upstream: 'main', status: 429, cause: 'throttled', providerRequestId: 'req_1' },
      { upstream: 'main', status: 503, cause: 'providerError', providerRequestId: 'req_2' },
      { upstream: 'main', status: 200, providerRequestId: 'req_3' },
    ],
  });
  expect(line.waitedFor[0]).toMatchObject({ scope: 'provider' });
  expect(line.attemptDetails[1].afterMs).toBeGreaterThanOrEqual(line.attemptDetails[0].afterMs + 499);
  expect(new Set([line.requestId, refused.requestId, undefined]).size).toBe(3);
});

test('/usage adds up served calls by tenant, model and day', async () => {
  const { chat, admin } = await gatewayFor(
    teamFile((await mockFor()).url, { ...PRICED, team: { models: ['a', 'b'] } }),
  );
  for (const model of ['a', 'a', 'b', 'refused']) await chat({ model });
  await chat({ model: 'a' }, {}, '/v1/messages/count_tokens');
  const { json } = await admin('/usage');
  expect(json.tenants).toEqual({ team: callsWorth(3), other: callsWorth(0) });
  expect(json.models).toEqual({ a: callsWorth(2), b: callsWorth(1) });
  expect(json.days).toEqual({ [new Date().toISOString().slice(0, 10)]: callsWorth(3) });
  expect((await admin('/usage?month=2001-01')).json.rows).toEqual([]);
});

test('a name stays text in the CSV and in labels', async () => {
  const { chat, admin, send } = await gatewayFor(teamFile((await mockFor()).url, PRICED));
  await chat({ model: ODD_NAME });
  const { text } = await send('/usage', { headers: { ...bearer(ADMIN_KEY), accept: 'text/csv' } });
  expect(parse(text, { columns: true, cast: true })).toMatchObject([
    { tenant: 'team', model: `'${ODD_NAME}`, ...callsWorth(1) },
  ]);
  expect((await admin('/metrics')).text).toContain(`model=${JSON.stringify(ODD_NAME)}`);
});

test('/metrics counts calls, tokens, dollars and what is left of a budget', async () => {
  const { chat, admin } = await gatewayFor(
    teamFile((await mockFor()).url, { ...PRICED, limits: [{ usd: 1 }] }),
  );
  await chat({ user: 'somebody' });
  await chat();
  await chat({ max_tokens: 1e6 });
  const { text, headers } = await admin('/metrics');
  expect(headers['content-type']).toContain('text/plain');
  expect(text.split('\n')).toEqual(
    expect.arrayContaining([
      'tokenweir_calls_total{tenant="team",upstream="main",model="gpt-4.1",status="200"} 2',
      'tokenweir_errors_total{tenant="team",code="BUDGET_EXHAUSTED"} 1',
      'tokenweir_tokens_total{tenant="team",upstream="main",model="gpt-4.1",kind="output"} 40',
      'tokenweir_usd_total{tenant="team",upstream="main",model="gpt-4.1"} 0.042',
      '# TYPE tokenweir_usd_total counter',
      'tokenweir_wait_seconds_bucket{le="600",tenant="team"} 2',
      'tokenweir_wait_seconds_bucket{le="+Inf",tenant="team"} 2',
      'tokenweir_wait_seconds_count{tenant="team"} 2',
      'tokenweir_waiting{tenant="other"} 0',
      'tokenweir_store_up 1',
      'tokenweir_limit_remaining{scope="all",owner="",name="usd in all"} 0.958',
    ]),
  );
  expect(text).not.toContain('somebody');
});

test('invented models cannot grow the labels or the usage sheet without end', async () => {
  const { chat, admin } = await gatewayFor(teamFile((await mockFor()).url));
  await Promise.all(Array.from({ length: 230 }, (_, index) => chat({ model: `model-${index}` })));
  expect(new Set((await admin('/metrics')).text.match(/model="[^"]+"/g)).size).toBe(201);
  expect((await admin('/usage')).json.models['(other)'].requests).toBe(30);
});

test("the snapshot shows the provider's learned limits, and spend against budget", async () => {
  const sandbox = await sandboxFor({ limits: { tokensPerMinute: 9000 } });
  const fields = {
    team: { limits: [{ usd: 5, per: 'month' }] },
    upstream: { perModel: { 'gpt-*': [{ concurrency: 4 }] } },
  };
  const { chat, snapshot } = await gatewayFor(teamFile(sandbox.url, fields));
  await chat();
  const usd = expect.closeTo(sandbox.stats().usd, 9);
  expect(await snapshot()).toMatchObject({
    storeIsUp: true,
    tenants: [{ name: 'team', answered: 1, usage: { usd } }, { name: 'other' }],
    limits: [{ scope: 'tenant', owner: 'team', name: 'usd per month', limit: 5, spent: usd, held: 0 }],
    providers: [
      {
        upstream: 'main',
        model: 'gpt-4.1',
        learned: [{ name: 'tokens per 1m', limit: 9000 }],
        stated: [{ limit: 4 }],
      },
    ],
  });
  await until(async () =>
    expect((await snapshot()).history).toContainEqual(expect.objectContaining({ answered: 1 })),
  );
});

describeRedis('gateways on one Redis', () => {
  test('share limits and usage, and say so when it is down', async () => {
    const redis = await startRedis();
    onTestFinished(() => redis.stop());
    const file = teamFile((await mockFor()).url, {
      ...PRICED,
      team: { limits: [{ requests: 2, per: '1h' }] },
    });
    const [first, second] = await Promise.all([1, 2].map(() => gatewayFor(file, { store: redis.url })));
    const statuses = [];
    for (const { chat } of [first, second, first]) statuses.push((await chat()).status);
    expect(statuses).toEqual([200, 200, 429]);
    await until(async () => expect((await first.admin('/usage')).json.tenants.team).toEqual(callsWorth(2)));

    await redis.kill();
    const replies = await Promise.all([
      first.chat({}, bearer(OTHER_KEY)),
      first.admin('/usage'),
      first.send('/healthz'),
    ]);
    expect(replies.map(({ status }) => status)).toEqual([503, 503, 503]);
    expect((await first.snapshot()).storeIsUp).toBe(false);
  });
});

describeRedis('a Redis that answers with an error', () => {
  test.each([
    ['refuse', 503],
    ['allow', 200],
  ])('is explained to the operator once, with onStoreError: %s', async (onStoreError, status) => {
    const redis = await startRedis(['--appendonly', 'yes']);
    onTestFinished(() => redis.stop());
    const warnings: string[] = [];
    const file = teamFile((await mockFor()).url, {
      onStoreError,
      team: { limits: [{ requests: 9, per: '1h' }] },
    });
    const { chat } = await gatewayFor(file, { store: redis.url, warn: (text) => warnings.push(text) });
    await redis.client.call('ACL', 'SETUSER', 'default', '-@scripting');
    // The gateway would wait for its counts to be written before it closed.
    onTestFinished(async () => void (await redis.client.call('ACL', 'SETUSER', 'default', '+@all')));
    const replies = [await chat(), await chat()];
    expect(replies.map((reply) => reply.status)).toEqual([status, status]);
    expect(replies[0].text).not.toContain('NOPERM');
    expect(warnings).toEqual([expect.stringContaining('NOPERM')]);
  });
});

test('a call is counted before the last of its answer leaves', async () => {
  const upstream = await mockFor();
  let unsentWhenCounted = 0;
  let socket: Socket | undefined;
  const onRequest = (message: unknown) => {
    socket ??= (message as { socket: Socket }).socket;
  };
  subscribe('http.server.request.start', onRequest);
  onTestFinished(() => void unsubscribe('http.server.request.start', onRequest));
  const { run } = SqliteBackend.prototype;
  const spy = vi.spyOn(SqliteBackend.prototype, 'run').mockImplementation(function (
    this: SqliteBackend,
    batches,
  ) {
    const counts = batches.some(({ steps }) => steps.some(({ step }) => step.op === 'count'));
    if (counts) unsentWhenCounted = socket?.writableLength ?? 0;
    return run.call(this, batches);
  });
  onTestFinished(() => spy.mockRestore());
  const { text } = await (await gatewayFor(upstream.url, { store: 'sqlite::memory:' })).chat();
  expect(unsentWhenCounted).toBeGreaterThan(text.length);
});

test('a histogram counts the tenants past its first 500 together, and a bound takes a value equal to it', () => {
  const histogram = new Histogram('wait', '', 'tenant', [1]);
  for (let tenant = 0; tenant < 503; tenant++) histogram.observe(`t${tenant}`, 1);
  histogram.observe('t0', 2);
  const lines = [...histogram.lines()].join('').split('\n');
  expect(lines.filter((line) => /"(t0|t500|\(other\))"/.test(line))).toEqual([
    'tokenweir_wait_bucket{le="1",tenant="t0"} 1',
    'tokenweir_wait_bucket{le="+Inf",tenant="t0"} 2',
    'tokenweir_wait_sum{tenant="t0"} 3',
    'tokenweir_wait_count{tenant="t0"} 2',
    'tokenweir_wait_bucket{le="1",tenant="(other)"} 3',
    'tokenweir_wait_bucket{le="+Inf",tenant="(other)"} 3',
    'tokenweir_wait_sum{tenant="(other)"} 3',
    'tokenweir_wait_count{tenant="(other)"} 3',
  ]);
});
