import { createHash } from 'node:crypto';
import { describe, expect, test } from 'vitest';
import { summarize } from '../../src/gateway/config/summary.js';
import { until } from '../support/until.js';
import { answer, bearer, configOf, gatewayFor, mockFor, TEAM_KEY, teamFile } from './support.js';

const [ALICE, BOB] = [bearer('alices-secret-key'), bearer('bobs-secret-key')];
const hashed = (key: string) => `sha256:${createHash('sha256').update(key).digest('hex')}`;
const members = { alice: { key: hashed('alices-secret-key') }, bob: { key: 'bobs-secret-key' } };
const aDay = (requests: number) => [{ requests, per: 'day' }];

async function rigFor(team: object, top: object = {}, reply?: Parameters<typeof mockFor>[0]) {
  const upstream = await mockFor(reply);
  const file = (fields: object) => teamFile(upstream.url, { team: { members, ...fields }, ...top });
  const rig = await gatewayFor(file(team));
  const statuses = async (count: number, headers: Record<string, string>, fields = {}) => {
    const found = [];
    while (found.length < count) found.push((await rig.chat(fields, headers)).status);
    return found;
  };
  return {
    ...rig,
    upstream,
    statuses,
    reload: (fields: object) => rig.gateway.reload(configOf(file(fields))),
  };
}

describe('a member', () => {
  test('is known by a key or its hash, which is no key itself and never goes upstream', async () => {
    const rig = await rigFor({});
    await rig.chat({}, { ...ALICE, 'x-request-id': 'alices-secret-key', 'x-user-id': 'bob' });
    expect((await rig.chat({}, bearer(members.alice.key))).status).toBe(401);
    await until(() => expect(rig.calls()[0]).toMatchObject({ tenant: 'team', member: 'alice', status: 200 }));
    expect(JSON.stringify(rig.upstream.seen[0].headers)).not.toContain('alices-secret-key');
  });

  test("has their own limits or else perMember, inside the tenant's, and keeps their count from one to the other", async () => {
    const own = { ...members, alice: { ...members.alice, limits: aDay(3) } };
    const rig = await rigFor({ limits: aDay(6), perMember: aDay(1), members: own });
    expect(await rig.statuses(4, ALICE)).toEqual([200, 200, 200, 429]);
    expect(await rig.statuses(2, BOB)).toEqual([200, 429]);
    rig.reload({ limits: aDay(6), perMember: aDay(4) });
    expect(await rig.statuses(2, ALICE)).toEqual([200, 429]);
    expect(await rig.statuses(2, BOB)).toEqual([200, 429]);
  });

  test('is logged with the scope of the budget that refused their call', async () => {
    const rig = await rigFor({ perMember: [{ usd: 0.000001 }] });
    expect(await rig.statuses(1, ALICE, { max_tokens: 1000 })).toEqual([402]);
    await until(() =>
      expect(rig.calls()[0]).toMatchObject({ limitedBy: 'usd in all', budgetScope: 'each member of team' }),
    );
  });

  test('is named in a refusal by limits of their own', async () => {
    const own = { ...members, alice: { ...members.alice, limits: [{ usd: 0.000001 }] } };
    const rig = await rigFor({ perMember: [{ usd: 5 }], members: own });
    expect((await rig.chat({ max_tokens: 1000 }, ALICE)).text).toContain('(member alice of team)');
  });

  test("cannot spend the allowance of another member's user", async () => {
    const rig = await rigFor({ perUser: aDay(1) });
    for (const key of [ALICE, BOB, bearer(TEAM_KEY)])
      expect(await rig.statuses(2, key, { user: 'ann' })).toEqual([200, 429]);
    expect(await rig.statuses(1, ALICE, { user: 'ben' })).toEqual([200]);
  });

  test('gets no more turns by naming many users', async () => {
    const rig = await rigFor({}, { limits: [{ concurrency: 1 }] }, () => {});
    const waiting = (count: number) =>
      until(async () => expect((await rig.snapshot()).totals.waiting).toBe(count));
    const calls = Array.from({ length: 9 }, (_, index) => rig.chat({ user: `alice ${index}` }, ALICE));
    await waiting(8);
    calls.push(...[0, 1, 2].map(() => rig.chat({ user: 'bob' }, BOB)));
    await waiting(11);
    for (const index of calls.keys())
      answer((await until(() => rig.upstream.seen[index] ?? expect.unreachable())).response);
    await Promise.all(calls);
    const order = rig.upstream.seen.map(({ body }) => JSON.parse(body.toString()).user);
    // Alice's eight users would leave Bob's last call to the end.
    expect(order.indexOf('bob', order.indexOf('bob') + 1)).toBeLessThan(8);
  });

  test.each([
    ['disabled', { members: { alice: { ...members.alice, disabled: true } } }],
    ['disabled', { disabled: true }],
    ['expired', { members: { alice: { ...members.alice, expires: '2020-01-01' } } }],
  ])('is stopped once %s, in a call that waits too', async (word, change) => {
    const rig = await rigFor({}, { limits: [{ concurrency: 1 }] }, () => {});
    void rig.chat().catch(() => {});
    await until(() => expect(rig.upstream.seen).toHaveLength(1));
    const waiting = rig.chat({}, ALICE);
    await until(async () => expect((await rig.snapshot()).totals.waiting).toBe(1));
    rig.reload(change);
    expect(await waiting).toMatchObject({ status: 401, text: expect.stringContaining(word) });
  });
});

test("Claude Code's conversations share the allowance of their account, or else of their device", async () => {
  const rig = await rigFor({ perUser: aDay(1) });
  const status = async (account_uuid: string, device_id: string) => {
    const user_id = JSON.stringify({ device_id, account_uuid, session_id: Math.random() });
    return (await rig.chat({ metadata: { user_id } })).status;
  };
  expect([await status('', 'laptop'), await status('', 'laptop'), await status('', 'desk')]).toEqual([
    200, 429, 200,
  ]);
  expect([await status('ann', 'laptop'), await status('ann', 'desk')]).toEqual([200, 429]);
});

describe('the file', () => {
  const fileWith = (team: object) => ({ ...teamFile('http://127.0.0.1:1'), tenants: { team } });

  test.each([
    [{ weight: 2 }, 'tenants.team.key is missing'],
    [{ members: { a: { key: 'sha256:9f2c' } } }, 'members.a.key[0] must have 64 hex digits'],
    [
      { key: 'k', members: { a: { key: hashed('k').toUpperCase() } } },
      'members.a.key is the same as tenants.team.key',
    ],
    [{ members: { a: { expires: '30.06.2027' } } }, 'members.a.expires must be a date'],
    [{ members: { a: { disabled: 'maybe' } } }, 'members.a.disabled must be true or false'],
    [{ members: { a: { limits: [] } } }, 'members.a.limits is empty'],
  ])('refuses %j', (team, message) => expect(() => configOf(fileWith(team))).toThrow(message));

  test('needs no key for a tenant with members, and sums them up without theirs', () => {
    const bob = { ...members.bob, expires: '2999-06-30', limits: aDay(2) };
    const summary = summarize(configOf(fileWith({ perMember: aDay(1), members: { bob } })));
    expect(summary).toContain(
      '  each member: 1 requests per day\n  member bob, expires at 2999-06-30T00:00:00.000Z\n    2 requests per day',
    );
    expect(summary).not.toContain('secret');
  });
});

describe('reports', () => {
  async function usedRig() {
    const budget = [{ usd: 5, per: 'month' }];
    const rig = await rigFor(
      { limits: budget, perMember: budget },
      { readOnlyKey: 'viewers-key', limits: budget },
    );
    await rig.chat({}, { ...ALICE, 'x-tokenweir-tag': 'indexing' });
    await rig.chat({ model: 'gpt-4o' }, { ...BOB, 'x-tokenweir-tag': 'triage' });
    await rig.chat({ model: 'o3' }, { ...bearer('secret-other-key'), 'x-tokenweir-tag': 'ads' });
    return { ...rig, get: (path: string, headers: Record<string, string>) => rig.send(path, { headers }) };
  }
  const USAGE = '/usage?by=tenant,member,model,tag';

  test("show a member's key that member alone, and a tenant's key that tenant alone", async () => {
    const { get } = await usedRig();
    for (const path of [USAGE, `${USAGE}&format=csv`, '/dashboard/data?all=tenants,budgets&search=o']) {
      const [ofAlice, ofTeam] = [await get(path, ALICE), await get(path, bearer(TEAM_KEY))];
      expect(ofAlice.text).toContain('alice');
      expect(ofAlice.text).not.toMatch(/bob|other|gpt-4o|o3|triage|ads|"(?:all|tenant)",/);
      expect(ofTeam.text).toContain('bob');
      expect(ofTeam.text).not.toMatch(/other|o3|ads|"all"/);
    }
    expect((await get(USAGE, ALICE)).json.tenants.team.requests).toBe(1);
    for (const query of ['member=bob', 'member=nobody', 'member=alice&member=', 'tenant=other'])
      expect((await get(`/usage?${query}`, ALICE)).status).toBe(403);
    expect((await get('/metrics', ALICE)).status).toBe(401);
  });

  test("show a tenant's key the budgets of all its members, however many", async () => {
    const members = Object.fromEntries(
      Array.from({ length: 60 }, (_, index) => [`m${index}`, { key: `key-${index}` }]),
    );
    const team = { members, perMember: [{ usd: 5, per: 'month' }] };
    const { send } = await gatewayFor(teamFile('http://127.0.0.1:1', { team }));
    await until(async () =>
      expect((await send('/dashboard/data', { headers: bearer(TEAM_KEY) })).json.limits).toHaveLength(60),
    );
  });

  test('show the read-only key everything, and it cannot call', async () => {
    const { get, chat } = await usedRig();
    const reader = bearer('viewers-key');
    expect((await get(USAGE, reader)).json.total.requests).toBe(3);
    expect((await get('/dashboard/data', reader)).json).toMatchObject({
      viewer: 'reader',
      counts: { budgets: 4 },
    });
    expect(await get('/metrics', reader)).toMatchObject({
      status: 200,
      text: expect.not.stringContaining('"member"'),
    });
    expect((await chat({}, reader)).status).toBe(401);
  });
});
