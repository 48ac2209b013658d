import { expect, test } from 'vitest';
import { budgetChanges } from '../../src/gateway/config/reload.js';
import { tempFolder } from '../support/folder.js';
import { configOf, gatewayFor, mockFor, TEAM_KEY, teamFile } from './support.js';

const URL = 'http://127.0.0.1:1';
const monthly = [{ usd: 1, per: 'month' }];

test('a tenant keeps its spend under a new name, beside a gateway that has the old one', async () => {
  const { url } = await mockFor();
  const folder = tempFolder();
  const fileWith = (name: string, formerly?: string) =>
    teamFile(url, {
      store: `sqlite:${folder}/usage.db`,
      upstream: { prices: { '*': 1000 } },
      tenants: { [name]: { key: TEAM_KEY, limits: monthly, formerly } },
    });
  const [old, renamed] = [await gatewayFor(fileWith('search')), await gatewayFor(fileWith('search'))];
  await renamed.chat();
  renamed.gateway.reload(configOf(fileWith('discovery', 'search')));
  const remaining = [];
  for (const { chat } of [renamed, old, renamed])
    remaining.push(Number((await chat()).headers['x-tokenweir-remaining-usd']));

  expect(remaining[0] - remaining[1]).toBeCloseTo(0.03);
  expect(remaining[1] - remaining[2]).toBeCloseTo(0.03);
  expect((await renamed.chat({ max_tokens: 5000 })).text).toContain('tenant discovery');
});

test('two tenants cannot be stored under one name', () => {
  const load = (tenants: object) => () => configOf(teamFile(URL, { tenants }));
  expect(load({ a: { key: '1' }, b: { key: '2', formerly: 'a' } })).toThrow('tenants.b.formerly is the name');
  expect(load({ a: { key: '1', formerly: 'c' }, b: { key: '2', formerly: 'c' } })).toThrow(
    'tenants.b.formerly',
  );
  expect(load({ a: { key: '1', formerly: 'b' }, b: { key: '2', formerly: 'a' } })).not.toThrow();
});

test('a reload says which budgets start afresh, and which are gone', () => {
  const fileWith = (upstream: string, tenant: string, fields: object = {}) =>
    configOf({
      upstreams: { [upstream]: { url: URL, limits: monthly } },
      tenants: { [tenant]: { key: 'k', limits: [...monthly, { requests: 5, per: '1s' }], ...fields } },
    });
  const changesTo = (...next: Parameters<typeof fileWith>) =>
    budgetChanges(fileWith('east', 'ads'), fileWith(...next));

  expect(changesTo('east', 'sales', { formerly: 'ads', limits: [{ usd: 9, per: 'month' }] })).toEqual([]);
  expect(changesTo('east', 'ads', { limits: [{ usd: 1, per: 'week' }] })).toEqual([
    'these budgets no longer apply:\n  tenant ads: usd per month',
    'these budgets start afresh:\n  tenant ads: usd per week',
  ]);
  expect(changesTo('west', 'sales').slice(1)).toEqual([
    'these budgets start afresh:\n  upstream west: usd per month\n  tenant sales: usd per month',
    expect.stringContaining('formerly'),
  ]);
});
