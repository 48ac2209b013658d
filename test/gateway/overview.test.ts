import { expect, onTestFinished, test, vi } from 'vitest';
import { OwnLimits } from '../../src/gateway/report/own-limits.js';
import { systemClock } from '../../src/time/system-clock.js';
import { until } from '../support/until.js';
import {
  bearer,
  configOf,
  gatewayFor,
  mockFor,
  OTHER_KEY,
  sharedStore,
  TEAM_KEY,
  teamFile,
} from './support.js';

/** The mock's answer costs $0.03 at this price. */
const PRICES = { prices: { '*': 1000 } };

test('spend includes renamed and removed tenants, and equals /usage', async () => {
  const file = teamFile((await mockFor()).url, { upstream: PRICES });
  const { gateway, chat, admin, snapshot } = await gatewayFor(file);
  await chat();
  await chat({}, bearer(OTHER_KEY));
  gateway.reload(configOf({ ...file, tenants: { search: { key: TEAM_KEY, formerly: 'team' } } }));
  await chat();
  const [{ usage, tenants }, { json }] = [await snapshot(), await admin('/usage')];
  expect([usage, usage.usd]).toEqual([json.total, 0.09]);
  expect(tenants).toMatchObject([
    { name: 'search', usage: { usd: 0.06 } },
    { name: 'other', usage: { usd: 0.03 }, isRemoved: true },
  ]);
  expect(Object.fromEntries(tenants.map(({ name, usage }) => [name, usage]))).toEqual(json.tenants);
});

test('budgets of users and models are listed, fullest first, by a gateway that saw none of their calls', async () => {
  const options = sharedStore();
  const file = teamFile((await mockFor()).url, {
    upstream: { ...PRICES, perModel: { 'gpt-*': [{ usd: 2 }] } },
    team: { limits: [{ usd: 100, per: 'month' }], perUser: [{ usd: 1, per: 'month' }] },
  });
  const first = await gatewayFor(file, options);
  expect((await first.snapshot()).limits.map(({ scope, subject }) => [scope, subject])).toEqual([
    ['model', 'gpt-*'],
    ['tenant', undefined],
    ['user', undefined],
  ]);
  for (const user of ['ann', 'bob', 'bob']) await first.chat({ user });
  const second = await gatewayFor(file, options);
  const { limits } = await second.snapshot();
  expect(limits).toMatchObject([
    { scope: 'user', owner: 'team', subject: 'bob', spent: 0.06, resetMs: expect.any(Number) },
    { scope: 'model', owner: 'main', subject: 'gpt-4.1', spent: 0.09, resetMs: null },
    { scope: 'user', owner: 'team', subject: 'ann', spent: 0.03 },
    { scope: 'tenant', owner: 'team', spent: 0.09 },
  ]);
  expect((await second.admin('/metrics')).text).not.toContain('bob');
});

test('many watchers share one reading, and get only the first rows unless they ask for all', async () => {
  const tenants = Object.fromEntries(
    Array.from({ length: 60 }, (_, n) => [`t${n}`, { key: `tenant-key-${n}`, limits: [{ usd: 1 }] }]),
  );
  const { chat, admin } = await gatewayFor(teamFile((await mockFor()).url, { upstream: PRICES, tenants }));
  await chat({}, bearer('tenant-key-57'));
  const read = vi.spyOn(OwnLimits.prototype, 'read');
  onTestFinished(() => read.mockRestore());
  // With time held still, a reading is reused however slowly the watchers come.
  vi.useFakeTimers({ toFake: ['setTimeout'] });
  onTestFinished(() => void vi.useRealTimers());
  const queries = ['', '?all=tenants,budgets', '?search=T5&sort=name'];
  const [usual, all, found] = await Promise.all([
    ...queries.map(async (query) => (await admin(`/dashboard/data${query}`)).json),
    admin('/metrics'),
  ]);
  expect(read).toHaveBeenCalledOnce();
  expect(usual).toMatchObject({ counts: { tenants: 60, budgets: 60 } });
  expect([usual.tenants[0].name, usual.limits[0].owner]).toEqual(['t57', 't57']);
  expect([usual, all].map(({ tenants, limits }) => [tenants.length, limits.length])).toEqual([
    [50, 50],
    [60, 60],
  ]);
  expect(found.tenants.map(({ name }) => name).join()).toMatch(/^t5,t50,.*,t59$/);
});

test('a line behind a call that never ends is stuck, and one that waits for a stated time is not', async () => {
  const upstream = await mockFor(() => {});
  const file = teamFile(upstream.url, {
    maxWait: '1d',
    tenants: {
      team: { key: TEAM_KEY, limits: [{ concurrency: 1 }] },
      other: { key: OTHER_KEY, limits: [{ requests: 1, per: '1h' }] },
    },
  });
  const { chat, snapshot } = await gatewayFor(file);
  for (const key of [TEAM_KEY, TEAM_KEY, TEAM_KEY, OTHER_KEY, OTHER_KEY])
    chat({}, bearer(key)).catch(() => {});
  await until(async () => expect((await snapshot()).totals).toMatchObject({ waiting: 3, inFlight: 2 }));
  const laterMs = systemClock.steadyNow() + 30_000;
  const clock = vi.spyOn(systemClock, 'steadyNow').mockReturnValue(laterMs);
  const { waiting } = await snapshot().finally(() => clock.mockRestore());
  expect(waiting).toMatchObject([
    { tenant: 'team', nextInMs: null },
    { tenant: 'other', nextInMs: expect.any(Number), stuckForMs: 0 },
  ]);
  expect(waiting[0].stuckForMs).toBeGreaterThanOrEqual(30_000);
});

test('a bad key shows, whether it is a caller’s or that of an upstream in no pool', async () => {
  const upstream = await mockFor((response) => response.writeHead(401).end('{}'));
  const { chat, admin, snapshot } = await gatewayFor(teamFile(upstream.url));
  await chat({}, bearer('nobody'));
  await chat();
  expect(await snapshot()).toMatchObject({
    totals: { refused: 1, badKeys: 1 },
    providers: [{ upstream: 'main', outage: { cause: 'badKey' } }],
  });
  expect((await admin('/metrics')).text.split('\n')).toEqual(
    expect.arrayContaining([
      'tokenweir_errors_total{tenant="",code="INVALID_API_KEY"} 1',
      'tokenweir_upstream_down{upstream="main",model="gpt-4.1",cause="badKey"} 1',
    ]),
  );
});
