import { describe, expect, test } from 'vitest';
import { until } from '../support/until.js';
import {
  answer,
  bearer,
  CHAT,
  chatBody,
  configOf,
  gatewayFor,
  mockFor,
  OTHER_KEY,
  sandboxFor,
  TEAM_KEY,
  teamFile,
} from './support.js';

const ONE_AN_HOUR = [{ requests: 1, per: '1h' }];

/** A gateway with one slot upstream, and an upstream that answers when told to. */
async function oneAtATime(fields: Record<string, unknown> = {}) {
  const upstream = await mockFor(() => {});
  const file = teamFile(upstream.url, { upstream: { limits: [{ concurrency: 1 }] }, ...fields });
  const gateway = await gatewayFor(file);
  const replies: ReturnType<typeof gateway.chat>[] = [];
  return {
    ...gateway,
    upstream,
    file,
    replies,
    async enqueue(label: string, headers: Record<string, string> = {}, fields: object = {}) {
      replies.push(gateway.chat(fields, { 'x-request-id': label, ...headers }));
      await until(async () => {
        const { waiting, refused } = (await gateway.snapshot()).totals;
        expect(waiting + refused + upstream.seen.length).toBe(replies.length);
      });
    },
    async answerAll(count = replies.length) {
      for (let index = 0; index < count; index++) {
        await until(() => expect(upstream.seen.length).toBeGreaterThan(index));
        answer(upstream.seen[index].response);
      }
      await Promise.all(replies);
      return upstream.seen.map(({ headers }) => headers['x-request-id']);
    },
  };
}

test.each([
  [bearer(TEAM_KEY), ''],
  [{ 'x-api-key': TEAM_KEY }, ''],
  [{ 'api-key': TEAM_KEY }, ''],
  [{ 'x-goog-api-key': TEAM_KEY }, ''],
  [{ ...bearer('placeholder'), 'x-api-key': TEAM_KEY }, ''],
  [{}, `?key=${TEAM_KEY}`],
])('a tenant is known by %j%s', async (headers, query) => {
  const { send, calls } = await gatewayFor(teamFile((await mockFor()).url));
  await send(CHAT + query, {
    headers: { ...headers, 'x-tokenweir-tenant': 'other' },
    body: JSON.stringify(chatBody()),
  });
  expect(calls()).toMatchObject([{ status: 200, tenant: 'team' }]);
});

test('a tenant may use only its models', async () => {
  const { chat } = await gatewayFor(teamFile((await mockFor()).url, { team: { models: ['*-mini'] } }));
  expect((await chat({ model: 'gpt-4.1-mini' })).status).toBe(200);
  expect(await chat()).toMatchObject({ status: 403, json: { error: { code: 'MODEL_NOT_ALLOWED' } } });
});

test("a tenant's models hold on an unmetered endpoint too, in a form or in JSON", async () => {
  const path = '/v1/audio/transcriptions';
  const { url } = await gatewayFor(
    teamFile((await mockFor()).url, { upstream: { allowUnmetered: [path] }, team: { models: ['cheap'] } }),
  );
  const form = (...models: string[]) => {
    const body = new FormData();
    body.append('file', new File(['name="model"\r\n\r\ncheap'], 'a.wav'));
    for (const model of models) body.append('model', model);
    return body;
  };
  const statusOf = async (body: FormData | string, key: string) =>
    (await fetch(url + path, { method: 'POST', headers: bearer(key), body })).status;
  for (const [body, status] of [
    [form('cheap'), 200],
    [form(), 200],
    [form('dear'), 403],
    [form('cheap', 'dear'), 400],
    ['{"model":"cheap"}', 200],
    ['{"model":"dear","model":"cheap"}', 400],
    ['{"Model":"dear"}', 403],
    [`${' '.repeat(100)}{"model":"dear"}`, 403],
    ['model=dear', 400],
  ] as const) {
    expect([body, await statusOf(body, TEAM_KEY), await statusOf(body, OTHER_KEY)]).toEqual([
      body,
      status,
      200,
    ]);
  }
});

test('a call that cannot make maxWait is refused at once with its true wait, and holds up no other tenant', async () => {
  const { chat } = await gatewayFor(teamFile((await mockFor()).url, { team: { limits: ONE_AN_HOUR } }));
  await chat();
  const { status, headers } = await chat();
  expect([status, headers['x-ratelimit-remaining-requests']]).toEqual([429, '0']);
  expect(Number(headers['retry-after'])).toBeGreaterThan(3560);
  expect(Number(headers['retry-after'])).toBeLessThanOrEqual(3600);
  expect((await chat({}, bearer(OTHER_KEY))).status).toBe(200);
});

test("a response shows the tenant's limits and its wait, and nothing of the shared account", async () => {
  const sandbox = await sandboxFor({ limits: { requestsPerMinute: 5000, tokensPerMinute: 900_000 } });
  const limits = [
    { requests: 7, per: '1h' },
    { requests: 100, per: 'day' },
    { usd: 5, per: 'month' },
  ];
  const { chat } = await gatewayFor(teamFile(sandbox.url, { team: { limits } }));
  const { headers } = await chat();
  expect(headers).toMatchObject({
    'x-ratelimit-limit-requests': '7',
    'x-ratelimit-remaining-requests': '6',
    'x-tokenweir-limit-usd': '5',
  });
  expect(headers['x-tokenweir-waited-ms']).toMatch(/^\d+$/);
  expect(headers['x-ratelimit-limit-tokens']).toBeUndefined();
  const anthropic = await chat({}, {}, '/v1/messages');
  expect(anthropic.headers['anthropic-ratelimit-requests-remaining']).toBe('5');
  expect(
    Object.keys((await chat({}, bearer(OTHER_KEY))).headers).filter((name) => /ratelimit/.test(name)),
  ).toEqual([]);
});

test('each user has an allowance, however it is named, and calls that name none share one', async () => {
  const { chat } = await gatewayFor(teamFile((await mockFor()).url, { team: { perUser: ONE_AN_HOUR } }));
  const long = 'x'.repeat(5000);
  const statuses = [];
  for (const fields of [
    { user: 'zoë' },
    { safety_identifier: 'bo' },
    { metadata: { user_id: 'bo' } },
    {},
    {},
    { user: `${long}1` },
    { user: `${long}2` },
  ]) {
    statuses.push((await chat(fields)).status);
  }
  expect(statuses).toEqual([200, 200, 429, 200, 429, 200, 200]);
  for (const name of ['zoë', Buffer.from('zoë').toString('latin1')])
    expect((await chat({ user: 'new' }, { 'x-user-id': name })).status).toBe(429);
});

test('each model has its own allowance, in any letter case', async () => {
  const { chat } = await gatewayFor(
    teamFile((await mockFor()).url, { upstream: { perModel: { 'gpt-*': ONE_AN_HOUR } } }),
  );
  const statuses = [];
  for (const model of ['gpt-a', 'gpt-b', 'GPT-A', 'o3', 'o3']) statuses.push((await chat({ model })).status);
  expect(statuses).toEqual([200, 200, 429, 200, 200]);
});

test("the company's budget covers all tenants, and the provider's bill stays under it", async () => {
  const sandbox = await sandboxFor({ sizes: { output: 50 } });
  const { chat } = await gatewayFor(teamFile(sandbox.url, { limits: [{ usd: 0.005, per: 'month' }] }));
  const replies = await Promise.all(
    Array.from({ length: 30 }, (_, index) => chat({}, bearer(index % 2 ? TEAM_KEY : OTHER_KEY))),
  );
  expect(new Set(replies.map(({ status }) => status))).toEqual(new Set([200, 402]));
  expect(sandbox.stats().usd).toBeGreaterThan(0.004);
  expect(sandbox.stats().usd).toBeLessThanOrEqual(0.005);
});

describe('the line', () => {
  test("a flooding tenant does not hold up another, nor a flooding user its tenant's other users", async () => {
    const { enqueue, answerAll } = await oneAtATime();
    for (let index = 0; index < 8; index++) await enqueue('flood', { 'x-user-id': 'a' });
    await enqueue('colleague', { 'x-user-id': 'b' });
    await enqueue('other', bearer(OTHER_KEY));
    expect((await answerAll()).slice(0, 5)).toEqual(expect.arrayContaining(['other', 'colleague']));
  });

  test("a tenant's priority goes first, and a header can only lower it", async () => {
    const { enqueue, answerAll } = await oneAtATime({ team: { priority: 1 } });
    await enqueue('first');
    await enqueue('humble', { 'x-tokenweir-priority': '-5' });
    await enqueue('pushy', { ...bearer(OTHER_KEY), 'x-tokenweir-priority': '9' });
    await enqueue('senior');
    expect(await answerAll()).toEqual(['first', 'senior', 'pushy', 'humble']);
  });

  test('when it holds too many bytes, the largest tenant is refused', async () => {
    const { enqueue, answerAll, replies } = await oneAtATime({ maxQueueSize: '25KB' });
    const large = { messages: [{ role: 'user', content: 'x'.repeat(10_000) }] };
    await enqueue('sent');
    await enqueue('kept', {}, large);
    await enqueue('shed', {}, large);
    await enqueue('other', bearer(OTHER_KEY), large);
    expect(await replies[2]).toMatchObject({ status: 429, json: { error: { code: 'QUEUE_FULL' } } });
    expect((await answerAll(3)).sort()).toEqual(['kept', 'other', 'sent']);
  });

  test('the snapshot says who waits, and why', async () => {
    const { enqueue, answerAll, snapshot } = await oneAtATime();
    for (const label of 'abc') await enqueue(label);
    expect(await snapshot()).toMatchObject({
      tenants: [
        { name: 'team', waiting: 2, inFlight: 1 },
        { name: 'other', waiting: 0 },
      ],
      waiting: [{ tenant: 'team', calls: 2, scope: 'upstream main', limitedBy: 'concurrency' }],
      limits: [{ scope: 'upstream', owner: 'main', name: 'concurrency', limit: 1, remaining: 0 }],
    });
    await answerAll();
  });
});

describe('a reload', () => {
  test('keeps waiting calls, which go by the new limits', async () => {
    const { gateway, enqueue, answerAll, upstream } = await oneAtATime();
    for (const label of 'abc') await enqueue(label);
    gateway.reload(configOf(teamFile(upstream.url, { upstream: { limits: [{ concurrency: 3 }] } })));
    await until(() => expect(upstream.seen).toHaveLength(3));
    await answerAll();
  });

  test('keeps usage through a new key, new numbers and a new order', async () => {
    const { url } = await mockFor();
    const { gateway, chat } = await gatewayFor(
      teamFile(url, { team: { limits: [...ONE_AN_HOUR, { usd: 5 }] } }),
    );
    await chat();
    gateway.reload(
      configOf(
        teamFile(url, { team: { key: 'rotated', limits: [{ usd: 6 }, { requests: 2, per: '60m' }] } }),
      ),
    );
    const statuses = [];
    for (const key of [TEAM_KEY, 'rotated', 'rotated']) statuses.push((await chat({}, bearer(key))).status);
    expect(statuses).toEqual([401, 200, 429]);
  });
});

test('a drain that runs out of time refuses waiting calls, and charges the one in flight', async () => {
  const { gateway, enqueue, replies, calls } = await oneAtATime({ drainTimeout: '50ms' });
  for (const label of 'ab') await enqueue(label);
  await gateway.close();
  expect((await Promise.all(replies)).map(({ status }) => status)).toEqual([503, 503]);
  expect(
    calls()
      .map(({ attempts, usd }) => [attempts, usd > 0])
      .sort(),
  ).toEqual([
    [0, false],
    [1, true],
  ]);
});

test('a guest tenant takes strangers on loopback, and nowhere else', async () => {
  const file = teamFile((await mockFor()).url, { adminKey: undefined });
  const config = { ...configOf(file), guestTenant: 'other' };
  for (const [host, statuses] of [
    ['127.0.0.1', [200, 200]],
    ['0.0.0.0', [401, 403]],
  ] as const) {
    const { chat, send } = await gatewayFor(file, { config, host });
    expect([(await chat({}, bearer('stranger'))).status, (await send('/usage')).status]).toEqual(statuses);
  }
});
