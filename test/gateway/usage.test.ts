import { join } from 'node:path';
import { parse } from 'csv-parse/sync';
import fc from 'fast-check';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { Engine, usageOf } from '../../src/ai/gateway.js';
import { Labels } from '../../src/gateway/report/labels.js';
import { MonthSpend } from '../../src/gateway/report/month-spend.js';
import { firstInOrder, giveWay } from '../../src/gateway/report/slices.js';
import { countsOf, dayOf, UsageBook } from '../../src/gateway/report/usage.js';
import { openStore } from '../../src/stores/open.js';
import { tempFolder } from '../support/folder.js';
import { bearer, gatewayFor, mockFor, OTHER_KEY, sandboxFor, teamFile } from './support.js';

const tagged = (tag: string) => ({ 'x-tokenweir-tag': tag });

/** A SQLite file, with a way into it from outside the gateway. */
async function storeFor() {
  const folder = tempFolder();
  const url = `sqlite:${join(folder, 'usage.db')}`;
  const store = await openStore(url);
  onTestFinished(() => store.close());
  const { ledger } = new Engine({ store });
  const book = new UsageBook(ledger);
  const add = (day: string, names: object = {}) =>
    book.add(
      { tenant: 'team', model: 'm', member: '', upstream: 'main', tag: '', ...names },
      countsOf({ usage: usageOf({ inputTokens: 3 }), usd: 0.5, estimatedUsd: 0 }, 1),
      Date.parse(day),
    );
  const gateway = async () => {
    await book.days('2020-01-01', '2020-01-01');
    return gatewayFor(teamFile((await mockFor()).url), { store: url });
  };
  return { ledger, book, add, gateway };
}

describe('/usage', () => {
  test('equals the provider’s bill in every grouping', async () => {
    const sandbox = await sandboxFor();
    const { chat, admin } = await gatewayFor(teamFile(sandbox.url));
    await chat({}, tagged('index'));
    await chat({ model: 'o3' }, tagged('index'));
    await chat({}, { ...tagged('chat'), ...bearer(OTHER_KEY) });
    await chat();
    for (const by of ['tenant', 'member', 'model', 'upstream', 'tag', 'day', 'tag,day,tenant']) {
      const { rows, total } = (await admin(`/usage?by=${by}`)).json;
      expect(Object.keys(rows[0]).slice(0, -7)).toEqual(by.split(','));
      for (const usd of [total.usd, rows.reduce((sum, row) => sum + row.usd, 0)])
        expect(usd).toBeCloseTo(sandbox.stats().usd, 9);
    }
    const { rows, tenants } = (await admin('/usage?by=tag,upstream&tenant=team')).json;
    expect(rows).toMatchObject([
      { tag: '', upstream: 'main', requests: 1 },
      { tag: 'index', upstream: 'main', requests: 2 },
    ]);
    expect(Object.keys(tenants)).toEqual(['team']);
    expect((await admin('/usage?tag=chat&tag=&model=gpt-4.1')).json.total.requests).toBe(2);
  });

  test('counts a failed attempt’s charge at its own upstream', async () => {
    const [east, west] = await Promise.all([mockFor((response) => response.destroy()), mockFor()]);
    const upstreamAt = ({ url }: { url: string }) => ({ url, key: 'dummy', prices: { '*': 1000 } });
    const { chat, admin, calls } = await gatewayFor(
      teamFile('', {
        retries: 0,
        upstreams: { east: upstreamAt(east), west: upstreamAt(west) },
        pools: { 'gpt-4.1': { members: ['east'], fallback: ['west'] } },
      }),
    );
    await chat();
    const [{ usd, estimatedUsd, attemptDetails }] = calls();
    expect(estimatedUsd).toBeGreaterThan(0);
    expect(attemptDetails).toMatchObject([{ upstream: 'east' }, { upstream: 'west' }]);
    expect((await admin('/usage?by=upstream')).json).toMatchObject({
      rows: [
        { upstream: 'east', requests: 0, usd: estimatedUsd, estimatedUsd },
        { upstream: 'west', requests: 1, usd: 0.03, estimatedUsd: 0, inputTokens: 10 },
      ],
      total: { usd },
    });
  });

  test('takes a range of days across months, with both ends', async () => {
    const { add, gateway } = await storeFor();
    for (const day of ['2020-01-30', '2020-01-31', '2020-02-01', '2020-02-02']) add(day, { member: 'ann' });
    const { admin } = await gateway();
    expect((await admin('/usage?by=member&from=2020-01-31&to=2020-02-01')).json).toMatchObject({
      month: null,
      rows: [{ member: 'ann', requests: 2, inputTokens: 6, usd: 1 }],
      days: { '2020-01-31': { usd: 0.5 }, '2020-02-01': { usd: 0.5 } },
    });
    expect((await admin('/usage?to=2020-01-30&by=member,day&format=csv')).text).toBe(
      'member,day,requests,inputTokens,outputTokens,cachedTokens,usd,estimatedUsd,unpricedCalls\r\n' +
        'ann,2020-01-30,1,3,0,0,0.5,0,0\r\n',
    );
  });

  test('shows what format 1 stored, whole, beside what is added to the same day', async () => {
    const { ledger, add, gateway } = await storeFor();
    const counts = { requests: 2, inputTokens: 20, outputTokens: 40, cachedTokens: 5, usd: 42e6 };
    for (const id of ['["2020-12-30","gone","m"]', '["2020-12-31","team","m"]'])
      await ledger.count('usage 2020-12', new Map(Object.entries(counts).map(([name, n]) => [name + id, n])));
    add('2020-12-31');
    const { admin } = await gateway();
    const usual = { ...counts, model: 'm', estimatedUsd: 0, unpricedCalls: 0 };
    expect((await admin('/usage?month=2020-12')).json.rows).toEqual([
      { ...usual, day: '2020-12-30', tenant: 'gone', usd: 0.042 },
      { ...usual, day: '2020-12-31', tenant: 'team', requests: 3, inputTokens: 23, usd: 0.542 },
    ]);
  });

  test('names the parameter that is wrong', async () => {
    const { admin } = await gatewayFor(teamFile((await mockFor()).url));
    const faults = {
      'tennant=team': '"tennant" is not a parameter',
      'by=member,user': 'by must be one of',
      'by=': 'by must be one of',
      'month=2001-13': 'month must be like',
      'month=2001-01&month=2001-02': 'month must be given once',
      'month=2001-01&to=2001-01-05': 'month cannot be given with',
      'from=2001-02-30': 'from must be a day',
      'to=yesterday': 'to must be a day',
      'from=2001-01-02&to=2001-01-01': 'from must not be after to',
      'from=2001-01-01&to=2002-01-02': 'at most 366 days',
      'format=xml': 'format must be one of',
    };
    for (const [query, words] of Object.entries(faults)) {
      const { status, json } = await admin(`/usage?${query}`);
      expect([status, json.error.message]).toEqual([400, expect.stringContaining(words)]);
    }
  });
});

describe('a tag', () => {
  test('stays text, stays out of the upstream and the metrics, and is refused if it is too long', async () => {
    const upstream = await mockFor();
    const { chat, admin, calls } = await gatewayFor(teamFile(upstream.url));
    const tag = '=SUM(1;2),"ไทย"';
    await chat({}, tagged(Buffer.from(tag).toString('latin1')));
    expect((await chat({}, tagged('x'.repeat(101)))).status).toBe(400);
    expect(parse((await admin('/usage?by=tag&format=csv')).text, { columns: true })).toMatchObject([
      { tag: `'${tag}`, requests: '1' },
    ]);
    expect(calls()[0].tag).toBe(tag);
    expect(upstream.seen.map(({ headers }) => headers['x-tokenweir-tag'])).toEqual([undefined]);
    expect((await admin('/metrics')).text).not.toContain('SUM');
  });

  test('is one of 200 for its caller and day', () => {
    const labels = new Labels();
    for (let index = 0; index < 200; index++) labels.tag('a', 'ann', `tag ${index}`, 0);
    expect([
      labels.tag('a', 'ann', 'tag 7', 0),
      labels.tag('a', 'ann', 'new', 0),
      labels.tag('a', 'bob', 'new', 0),
      labels.tag('b', 'ann', 'new', 0),
      labels.tag('a', 'ann', 'new', 86_400_000),
    ]).toEqual(['tag 7', '(other)', 'new', 'new', 'new']);
  });
});

describe('reading the store', () => {
  test('a large day that is over is read packed, until a late write or a lost note', async () => {
    const { ledger, book, add } = await storeFor();
    const day = '2020-01-01';
    for (let member = 0; member < 600; member++) add(day, { member: `m${member}` });
    const pages = vi.spyOn(ledger, 'counterPages');
    const read = async () => [...(await book.rows((await book.days(day, day))[0]))].sort();
    const first = await read();
    expect([await read(), first.length, pages.mock.calls.length]).toEqual([first, 600, 1]);

    await ledger.writeNote(`usage ${day} 600 1`, '', 0);
    expect(await read()).toEqual(first);
    add(day, { member: 'late' });
    expect([(await read()).length, pages.mock.calls.length]).toEqual([601, 3]);
  });

  test('the month’s spend reads again only the days that have changed', async () => {
    const { book, add } = await storeFor();
    const [spend, nowMs] = [new MonthSpend(book), Date.parse('2020-01-31')];
    for (let day = 0; day < 31; day++) add(dayOf(nowMs - day * 86_400_000));
    const requests = async () => (await spend.read(nowMs, new Map(), giveWay)).tenants.get('team')?.[0];
    expect(await requests()).toBe(31);
    const rows = vi.spyOn(book, 'rows');
    add('2020-01-31');
    expect([await requests(), await requests(), rows.mock.calls.length]).toEqual([32, 32, 1]);
    add('2020-01-05');
    expect(await requests()).toBe(33);
  });

  test('sorting in slices gives what sorting at once does', () =>
    fc.assert(
      fc.asyncProperty(
        fc.array(fc.nat(50), { maxLength: 1500, size: 'max' }),
        fc.constantFrom(1, 50, 400, Infinity),
        async (ranks, most) => {
          const items = ranks.map((rank, index) => [rank, index]);
          const compare = (a: number[], b: number[]) => a[0] - b[0];
          expect(await firstInOrder(items, compare, most)).toEqual(items.toSorted(compare).slice(0, most));
        },
      ),
      { seed: 1, numRuns: 20 },
    ));
});
