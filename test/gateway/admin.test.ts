import { randomBytes } from 'node:crypto';
import { expect, onTestFinished, test, vi } from 'vitest';
import { runCli } from '../support/cli.js';
import { describeRedis, startRedis } from '../support/redis.js';
import { until } from '../support/until.js';
import { ADMIN_KEY, answer, bearer, configOf, gatewayFor, mockFor, TEAM_KEY, teamFile } from './support.js';

const ALICE = { tenant: 'team', member: 'alice' };
/** Each call costs $0.03, and holds more. */
const upstream = { prices: { '*': 1000 } };

async function adminOf(file: object) {
  const rig = await gatewayFor(file, { warn: () => {} });
  const ask = (method: string, path: string, body?: unknown, headers: object = bearer(ADMIN_KEY)) =>
    rig.send(`/admin/${path}`, {
      method,
      headers: { ...headers },
      body: typeof body === 'string' ? body : JSON.stringify(body),
    });
  return {
    ...rig,
    ask,
    issue: async (fields = {}) => (await ask('POST', 'keys', { ...ALICE, ...fields })).json,
    status: async (key: string) => (await rig.chat({}, bearer(key))).status,
    changes: () => rig.calls().filter(({ msg }) => msg !== 'call'),
    waiting: (count: number) => until(async () => expect((await rig.snapshot()).totals.waiting).toBe(count)),
  };
}

test('a key is issued, listed and revoked, and each change is logged without it', async () => {
  const rig = await adminOf(teamFile((await mockFor()).url));
  const limits = [{ usd: 1.125, per: 'month' }];
  const { id, key } = await rig.issue({ limits, expires: '2999-01-01' });
  await rig.issue({ tenant: 'other' });
  expect(await rig.status(key)).toBe(200);
  const expires = '2999-01-01T00:00:00.000Z';
  const listing = await rig.ask('GET', 'keys?tenant=team');
  expect(listing.json.keys).toEqual([
    { id, ...ALICE, state: 'active', limits, expires, issuedAt: expect.any(String), revokedAt: null },
  ]);
  expect((await rig.ask('DELETE', `keys/${id}`)).json.state).toBe('revoked');
  expect(await rig.status(key)).toBe(401);
  expect((await rig.ask('DELETE', 'keys/unknown')).status).toBe(404);
  expect(rig.changes()).toMatchObject([
    { msg: 'key issued', id, ...ALICE, limits, expires, time: expect.any(String) },
    { msg: 'key issued' },
    { msg: 'key revoked', id, ...ALICE },
  ]);
  expect(listing.text + rig.lines.join()).not.toContain(key);
});

test("limits stay with the member through a new key and the tenant's rename, until others are issued", async () => {
  const file = teamFile((await mockFor()).url);
  const rig = await adminOf(file);
  const first = await rig.issue({ limits: { requests: 1, per: 'day' } });
  expect(await rig.status(first.key)).toBe(200);
  const { key } = await rig.issue();
  await rig.ask('DELETE', `keys/${first.id}`);
  rig.gateway.reload(configOf({ ...file, tenants: { crew: { formerly: 'team', members: {} } } }));
  expect(await rig.status(key)).toBe(429);
  await rig.issue({ tenant: 'crew', limits: [] });
  expect(await rig.status(key)).toBe(200);
  rig.gateway.reload(configOf({ ...file, tenants: {} }));
  expect(await rig.status(key)).toBe(401);
});

test('a waiting call is stopped when its key expires', async () => {
  const rig = await adminOf(teamFile((await mockFor()).url, { limits: [{ requests: 1, per: '1m' }] }));
  const { key } = await rig.issue({ expires: '30s' });
  await rig.chat();
  const waiting = rig.chat({}, bearer(key));
  await rig.waiting(1);
  vi.useFakeTimers({ toFake: ['Date'], now: Date.now() + 30_000 });
  onTestFinished(() => void vi.useRealTimers());
  expect(await waiting).toMatchObject({ status: 401, text: expect.stringContaining('expired') });
});

test("credit is added once, also for today only, and a budget's spend is corrected", async () => {
  const perMember = [{ usd: 0, per: 'month', timeZone: 'Asia/Kolkata' }];
  const rig = await adminOf(
    teamFile((await mockFor()).url, { upstream, team: { perMember, limits: [{ usd: 9, per: 'month' }] } }),
  );
  const { key } = await rig.issue();
  expect(await rig.status(key)).toBe(402);
  const credit = { ...ALICE, usd: 2, id: 'ticket 7', expires: 'today' };
  expect((await rig.ask('POST', 'credits', credit)).json).toEqual({
    added: true,
    expires: expect.stringContaining('T18:30:00'),
  });
  expect((await rig.ask('POST', 'credits', credit)).json).toEqual({ added: false });
  expect(await rig.status(key)).toBe(200);
  const corrected = await rig.ask('POST', 'spend', { tenant: 'team', usd: 9 });
  expect(corrected.json).toEqual({ budget: 'usd per month', usd: 9, formerUsd: 0.03 });
  expect(await rig.status(key)).toBe(402);
  expect(rig.changes().slice(1)).toMatchObject([
    { msg: 'credit added', ...ALICE, usd: 2, id: 'ticket 7' },
    { msg: 'spend corrected', tenant: 'team', usd: 9, formerUsd: 0.03 },
  ]);
});

test('a wrong request gets a 400 that names its field, and changes nothing', async () => {
  const limits = [
    { usd: 9, per: 'month' },
    { usd: 1, per: 'day' },
  ];
  const rig = await adminOf(
    teamFile('http://127.0.0.1:1', { team: { limits, members: { bob: { limits } } } }),
  );
  const credit = { tenant: 'team', usd: 1, id: 'a' };
  for (const [path, body, field] of [
    ['keys', '{', 'The body'],
    ['keys', [], 'The body'],
    ['keys', undefined, 'The body'],
    ['keys', { tenant: 'team' }, 'member'],
    ['keys', { ...ALICE, tenant: 'nobody' }, 'tenant'],
    ['keys', { ...ALICE, member: 'two\nlines' }, 'member'],
    ['keys', { ...ALICE, limit: limits }, 'limit'],
    ['keys', { ...ALICE, limits: [{ usd: -1 }] }, 'limits[0].usd'],
    ['keys', { ...ALICE, member: 'bob', limits }, 'limits'],
    ['keys', { ...ALICE, expires: '2020-01-01' }, 'expires'],
    ['keys', { ...ALICE, expires: '2999-02-30' }, 'expires'],
    ['credits', { ...credit, usd: 0 }, 'usd'],
    ['credits', { ...credit, usd: 1e12 }, 'usd'],
    ['credits', { ...credit, id: undefined }, 'id'],
    ['credits', { ...credit, tenant: undefined }, 'tenant'],
    ['credits', { ...credit, tenant: 'other' }, 'tenant'],
    ['credits', { ...credit, member: 'nobody' }, 'member'],
    ['credits', { ...credit, member: null }, 'member'],
    ['credits?member=bob', credit, 'member'],
    ['spend', { tenant: 'team', usd: 1 }, 'budget'],
    ['resume', { upstream: 'nowhere' }, 'upstream'],
  ] as const) {
    const { status, json } = await rig.ask('POST', path, body);
    expect([status, json.error.message.slice(0, field.length + 1)]).toEqual([400, `${field} `]);
  }
  expect((await rig.ask('POST', 'keys', ' '.repeat(20_000))).status).toBe(413);
  expect((await rig.ask('GET', 'keys?team=a')).status).toBe(400);
  expect((await rig.ask('GET', 'keys')).json.keys).toEqual([]);
  expect(rig.changes()).toEqual([]);
});

test('only the admin key reaches an admin route, and never from a page of another origin', async () => {
  const provider = await mockFor();
  const origin = 'https://app.example.com';
  const rig = await adminOf(teamFile(provider.url, { readOnlyKey: 'viewers-key', allowedOrigins: [origin] }));
  const { id, key } = await rig.issue();
  for (const route of [
    'GET keys',
    'POST keys',
    `DELETE keys/${id}`,
    'POST credits',
    'POST spend',
    'POST resume',
    'PUT keys',
  ]) {
    const [method, path] = route.split(' ');
    expect((await rig.ask(method, path, undefined, {})).status).toBe(401);
    for (const headers of [
      bearer(TEAM_KEY),
      bearer(key),
      bearer('viewers-key'),
      { ...bearer(ADMIN_KEY), origin },
    ])
      expect((await rig.ask(method, path, undefined, headers)).status).toBe(403);
    const preflight = await rig.ask('OPTIONS', path, undefined, {
      origin,
      'access-control-request-method': method,
    });
    expect([preflight.status, preflight.headers['access-control-allow-origin']]).toEqual([403, undefined]);
  }
  expect(provider.seen).toEqual([]);
  expect((await (await gatewayFor(provider.url)).send('/admin/keys')).json.error.code).toBe(
    'ADMIN_KEY_UNSET',
  );
});

test('tokenweir key issues, lists and revokes', async () => {
  const rig = await adminOf(teamFile((await mockFor()).url));
  const env = { TOKENWEIR_ADMIN_KEY: ADMIN_KEY };
  const cli = (...args: string[]) => runCli(['key', ...args, '--url', rig.url], { env });
  const key = (await cli('issue', 'team', 'alice', '--limit', 'requests:1, per: day')).stdout.trim();
  expect([await rig.status(key), await rig.status(key)]).toEqual([200, 429]);
  const [, id] = /\n(\w+) +team +alice +active /.exec((await cli('list', 'team')).stdout) ?? [];
  await cli('revoke', id);
  expect((await cli('issue', 'team', 'bob', '--limit', 'usd: [5')).stderr).toContain('--limit must be like');
  expect(await rig.status(key)).toBe(401);
});

async function fleetFor(top = {}, reply?: Parameters<typeof mockFor>[0]) {
  const redis = await startRedis();
  onTestFinished(() => redis.stop());
  const provider = await mockFor(reply);
  const file = teamFile(provider.url, { store: redis.url, ...top });
  return {
    redis,
    provider,
    one: await adminOf(file),
    two: await adminOf(file),
    another: () => adminOf(file),
  };
}

describeRedis('gateways on Redis', () => {
  test('a key works on every gateway at once, and revoking it stops its waiting calls there', async () => {
    const { one, two } = await fleetFor({ limits: [{ requests: 1, per: '1m' }] });
    const { id, key } = await one.issue();
    expect(await two.status(key)).toBe(200);
    const waiting = two.status(key);
    await two.waiting(1);
    await one.ask('DELETE', `keys/${id}`);
    expect(await waiting).toBe(401);
  });

  test('unknown keys cost the store next to nothing', async () => {
    const { redis, one } = await fleetFor();
    const [before, startMs] = [await redis.scriptCalls(), performance.now()];
    const statuses = await Promise.all(
      Array.from({ length: 200 }, () => one.status(`twk_${randomBytes(24).toString('hex')}`)),
    );
    expect(new Set(statuses)).toEqual(new Set([401]));
    // The store is read at most every 50 ms, and the gateways' upkeep makes a few calls a second.
    expect((await redis.scriptCalls()) - before).toBeLessThan(20 + (performance.now() - startMs) / 25);
  });

  test('keys outlast a flush, and a revocation outlasts an old snapshot and an outage', async () => {
    const { redis, one, two, another } = await fleetFor();
    const [kept, revoked, late] = [await one.issue(), await one.issue(), await one.issue()];
    await redis.client.save();
    await one.ask('DELETE', `keys/${revoked.id}`);
    await redis.kill();
    expect((await one.ask('DELETE', `keys/${late.id}`)).status).toBe(503);
    expect((await one.ask('POST', 'keys', ALICE)).status).toBe(503);
    const expectOn = (rig: typeof one) =>
      until(async () =>
        expect(await Promise.all([kept, revoked, late].map(({ key }) => rig.status(key)))).toEqual([
          200, 401, 401,
        ]),
      );
    await redis.restart();
    await expectOn(two);
    await redis.client.flushall();
    await expectOn(await another());
  });

  test('an upstream that is resumed through one gateway is tried again by another', async () => {
    let isRefusing = true;
    const { one, two, provider } = await fleetFor({}, (response) =>
      isRefusing ? response.writeHead(429, { 'retry-after': '100' }).end('{}') : answer(response),
    );
    const waiting = two.chat();
    await until(async () => expect((await two.snapshot()).providers[0].pausedMs).toBeGreaterThan(0));
    const next = two.chat();
    isRefusing = false;
    expect(provider.seen).toHaveLength(1);
    await one.ask('POST', 'resume', { upstream: 'main', model: 'gpt-4.1' });
    expect([(await next).status, (await waiting).status]).toEqual([200, 200]);
    expect(one.changes()).toMatchObject([{ msg: 'upstream resumed', upstream: 'main', model: 'gpt-4.1' }]);
  });
});
