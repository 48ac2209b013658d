import { expect, it } from 'vitest';
import { gatewayFor, sandboxFor } from '../gateway/support.js';
import type { NewPage } from '../support/browser.js';
import { ADMIN_KEY, card, eventually, overflowOf, startRig, textOf } from './support.js';

const PHONE = { viewport: { width: 340, height: 700 } };

export function pageTests(newPage: NewPage) {
  it('starts empty, follows calls without a reload, and asks nobody but the gateway', async () => {
    const rig = await startRig({}, { limits: { requestsPerDay: 10 } });
    const { page, requests, errors } = await newPage();
    await page.goto(`${rig.url}/`);
    await textOf(card(page, 'Right now')).toContain(
      `No calls yet Set an SDK’s base URL to ${rig.gateway.url}/v1`,
    );
    await textOf(card(page, 'Budgets')).toContain('None is set');

    for (const _ of [1, 2, 3]) await rig.call({ content: '[sandbox input=900 output=100]' });
    await textOf(page.locator('.figures')).toMatch(/Answered 3 .* Spent this month \$0\.03 3,000 tokens/);
    await textOf(card(page, 'Right now')).toContain('Nothing is waiting');
    await textOf(card(page, 'Provider limits')).toMatch(/gpt-4\.1 on main 10 requests per day 7 left 30%/);
    await eventually(() => page.getByRole('img', { name: /Calls a second, at most: (?!0 )/ }).count()).toBe(
      1,
    );

    expect(requests.filter((url) => !url.startsWith(rig.url))).toEqual([]);
    expect(errors).toEqual([]);
  });

  it('says who is waiting, and for whose limit', async () => {
    const oneAnHour = [{ requests: 1, per: '1h' }];
    const rig = await startRig({
      adminKey: ADMIN_KEY,
      upstream: { perModel: { scarce: oneAnHour } },
      tenants: {
        search: { key: 'search-key', limits: [{ requests: 2, per: '1h', burst: 1 }] },
        chat: { key: 'chat-key', perUser: oneAnHour },
        batch: { key: 'batch-key' },
      },
    });
    for (const _ of [1, 2, 3, 4]) void rig.call({ key: 'search-key' });
    for (const _ of [1, 2, 3]) void rig.call({ key: 'chat-key' });
    for (const _ of [1, 2]) void rig.call({ key: 'batch-key', model: 'scarce' });
    const { page } = await newPage();
    await page.goto(rig.link);

    const now = textOf(card(page, 'Right now'));
    await now.toContain('6 calls are waiting');
    await now.toContain('3 search is waiting for its own limit on requests per hour.');
    await now.toContain('2 chat is waiting for a user’s limit on requests per hour.');
    await now.toContain(
      '1 batch is waiting for the model’s limit on requests per hour. scarce · the next goes in',
    );
    await textOf(page.getByRole('row', { name: 'search' })).toMatch(/^search 3 /);
    await textOf(card(page, 'Your rate limits')).toContain('search 2 requests per hour 0 left 100%');
  });

  it('shows a provider’s 429 and the pause that it asked for', async () => {
    const rig = await startRig({}, { faults: [{ status: 429, headers: { 'retry-after': '50' } }] });
    void rig.call();
    const { page } = await newPage();
    await page.goto(rig.url);
    await textOf(card(page, 'Right now')).toContain(
      'is waiting for the end of a pause that the provider asked for',
    );
    await textOf(card(page, 'Provider limits')).toMatch(/1 × 429 paused for \d+ s/);
    await textOf(page.locator('.figures')).toContain('429s from providers 1');
  });

  it('shows each member of a pool, with its share, headroom and health', async () => {
    const [east, west] = await Promise.all([
      sandboxFor({ keys: [] }),
      sandboxFor({ limits: { requestsPerDay: 10 } }),
    ]);
    const { chat, url } = await gatewayFor({
      upstreams: { east: { url: east.url, key: 'a' }, west: { url: west.url, key: 'b' } },
      pools: {
        'gpt-4.1': { members: ['east', 'west'], fallback: [{ upstream: 'west', model: '<b>mini</b>' }] },
      },
    });
    for (const _ of [1, 2, 3]) await chat();
    const { page, errors } = await newPage(PHONE);
    await page.goto(`${url}/dashboard`);
    const pools = textOf(card(page, 'Pools'));
    await pools.toMatch(
      /east Share 0% Headroom unknown down the provider refuses its key; next probe in \d+ s/,
    );
    await pools.toContain('west Share 100% Headroom 70% up 0 in flight west <b>mini</b> fallback Share 0%');
    expect([await overflowOf(page), errors]).toEqual([0, []]);
  });

  it('shows a model that is shut by a long stated wait, with no pool', async () => {
    const rig = await startRig({}, { faults: [{ status: 503, headers: { 'retry-after': '86400' } }] });
    void rig.call();
    const { page } = await newPage();
    await page.goto(rig.url);
    await textOf(card(page, 'Provider limits')).toContain(
      'gpt-4.1 on main down it has asked for a wait of over 10 minutes; next probe in 10 min',
    );
    expect(await card(page, 'Pools').count()).toBe(0);
  });

  it('shows spend against each budget, and what calls in flight hold', async () => {
    const rig = await startRig({
      adminKey: ADMIN_KEY,
      limits: [{ usd: 2 }],
      tenants: { support: { key: 'support-key', limits: [{ usd: 0.5 }] } },
    });
    await rig.call({ key: 'support-key', content: '[sandbox input=44900 output=100]' });
    rig.sandbox.configure({ faults: ['hang'] });
    void rig.call({ key: 'support-key' });
    const { page } = await newPage();
    await page.goto(rig.link);

    await textOf(card(page, 'Budgets')).toContain(
      'support in all $0.45 of $0.50 90% Never renews. Add credit Correct All calls in all $0.45 of $2 22%',
    );
    const meter = page.getByRole('meter', { name: 'support' });
    await eventually(() => meter.getAttribute('aria-valuetext')).toMatch(/in flight hold \$0\.00\d+/);
    const widthOf = async (part = meter) => (await part.boundingBox())?.width ?? Number.NaN;
    expect((await widthOf(meter.locator('i').first())) / (await widthOf())).toBeCloseTo(0.9, 1);
  });

  it('marks estimates, and never shows a cost that is not known as $0.00', async () => {
    const tenants = { known: { key: 'known-key' }, mystery: { key: 'mystery-key' } };
    const rig = await startRig(
      { adminKey: ADMIN_KEY, tenants, upstream: { prices: { 'gpt-*': 1000 } } },
      { faults: ['no-usage'] },
    );
    await rig.call({ key: 'known-key' });
    await rig.call({ key: 'mystery-key', model: 'ours' });
    const { page } = await newPage();
    await page.goto(rig.link);
    await textOf(page.getByRole('row', { name: /^mystery/ })).toMatch(/unknown 1 unpriced$/);
    await textOf(page.locator('.figures')).toMatch(
      /Spent this month \$0\.\d\d\+ .* \$0\.\d\d estimated · 1 unpriced/,
    );
  });

  it('keeps any name as text, inside a phone’s width', async () => {
    const names = ['<img src=x onerror=alert(1)>', '</script><b>', 'ฝ่ายบริการลูกค้า', `${'W'.repeat(100)}-end`];
    const limits = [{ usd: 5 }, { requests: 1, per: '1h' }];
    const tenants = Object.fromEntries(
      names.map((name, index) => [name, { key: `tenant-key-${index}`, limits }]),
    );
    const rig = await startRig({ adminKey: ADMIN_KEY, tenants });
    for (const [index, model] of [...names.entries(), ...names.entries()])
      void rig.call({ key: `tenant-key-${index}`, model });
    const { page, errors } = await newPage(PHONE);
    await page.goto(rig.link);

    await textOf(card(page, 'Right now')).toContain('4 calls are waiting');
    await card(page, 'Right now').getByRole('button', { name: 'Show all 4' }).click();
    for (const title of ['Right now', 'Provider limits', 'Budgets', 'Tenants']) {
      for (const name of names) await textOf(card(page, title)).toContain(name);
    }
    expect(await page.locator('img').count()).toBe(0);
    expect(await overflowOf(page)).toBe(0);
    expect(errors).toEqual([]);
  });

  it('picks out what matters among 500 tenants, by keyboard alone', async () => {
    const tenants = Object.fromEntries(
      Array.from({ length: 500 }, (_, n) => [`team-${n}`, { key: `tenant-key-${n}`, limits: [{ usd: 1 }] }]),
    );
    const rig = await startRig({ adminKey: ADMIN_KEY, tenants });
    await rig.call({ key: 'tenant-key-437', content: '[sandbox input=49900 output=100]' });
    const { page } = await newPage();
    await page.goto(rig.link);
    const rows = page.getByRole('rowheader');
    const tabTo = async (selector: string) => {
      for (let presses = 0; (await page.locator(`${selector}:focus`).count()) === 0; presses++) {
        expect(presses).toBeLessThan(30);
        await page.keyboard.press('Tab');
      }
    };

    await textOf(rows).toMatch(/^team-437 team-0 team-1 team-2 .* team-10$/);
    await textOf(card(page, 'Budgets')).toContain('team-437 in all $0.50 of $1 50%');
    await tabTo('[type=search]');
    await page.keyboard.type('TEAM-49');
    await textOf(rows).toMatch(/^team-49 team-490 .* team-499$/);
    await page.keyboard.press('Escape');
    await textOf(rows).toMatch(/^team-437 /);
    await tabTo('thead button');
    await page.keyboard.press('Enter');
    await textOf(rows).toMatch(/^team-0 /);
    await tabTo('.more');
    await page.keyboard.press('Enter');
    await textOf(rows).toMatch(/^team-0 team-1 .* team-498 team-499$/);
    await textOf(page.locator(':focus')).toBe('Show fewer');

    await card(page, 'Budgets').getByRole('button', { name: 'Show all 500' }).press('Enter');
    await eventually(() => card(page, 'Budgets').getByRole('meter').count()).toBe(500);
    await page.keyboard.press('Enter');
    await textOf(page.locator(':focus')).toBe('Show all 500');
  });

  it('leads from a tenant to its models and tags, and back', async () => {
    const rig = await startRig({ adminKey: ADMIN_KEY, tenants: { search: { key: 'search-key' } } });
    await rig.call({ key: 'search-key', tag: '<b>index', content: '[sandbox input=2900 output=100]' });
    await rig.call({ key: 'search-key', model: 'o3', content: '[sandbox input=900 output=100]' });
    await rig.call({ key: 'no-such-key' });
    const { page, errors } = await newPage(PHONE);
    await page.goto(rig.link);
    await textOf(page.locator('.figures')).toContain('Refused by the gateway 1 1 for a bad key');
    await page.getByRole('button', { name: 'search' }).press('Enter');
    await textOf(page.getByRole('dialog')).toContain(
      'Models gpt-4.1 1 call $0.03 o3 1 call $0.01 Tags <b>index 1 call $0.03 No tag 1 call $0.01',
    );
    await page.keyboard.press('Escape');
    await textOf(page.locator(':focus')).toBe('search');
    expect([await overflowOf(page), errors]).toEqual([0, []]);
  });

  it('follows the system’s theme', async () => {
    const rig = await startRig();
    const { page } = await newPage({ colorScheme: 'light' });
    await page.goto(rig.url);
    const brightness = () =>
      page.evaluate(() => Number(getComputedStyle(document.body).backgroundColor.match(/\d+/)));
    expect(await brightness()).toBeGreaterThan(200);
    await page.emulateMedia({ colorScheme: 'dark' });
    expect(await brightness()).toBeLessThan(50);
  });

  it('lets no other code run, and no markup in', async () => {
    const rig = await startRig();
    const { page } = await newPage();
    const policy = (await page.goto(rig.url))?.headers()['content-security-policy'];
    expect(policy).toContain("default-src 'none'");
    expect(policy).not.toMatch(/unsafe|\*/);
    await expect(
      page.evaluate(() => document.body.insertAdjacentHTML('beforeend', '<b></b>')),
    ).rejects.toThrow('TrustedHTML');
  });
}
