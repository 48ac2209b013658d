import type { Locator, Page } from 'playwright-core';
import { expect, it } from 'vitest';
import type { NewPage } from '../support/browser.js';
import { ADMIN_KEY, card, eventually, overflowOf, startRig, textOf } from './support.js';

const PHONE = { viewport: { width: 360, height: 740 } };
const tenants = {
  search: { key: 'search-key', limits: [{ usd: 500, per: 'month' }] },
  ads: { key: 'ads-key' },
};
const THREE_CENTS = '[sandbox input=2900 output=100]';

/** Presses Tab until the button has the focus, and then Enter. */
async function press(page: Page, button: Locator) {
  await button.waitFor();
  for (
    let presses = 0;
    !(await button.evaluate((element) => element === document.activeElement));
    presses++
  ) {
    expect(presses).toBeLessThan(80);
    await page.keyboard.press('Tab');
  }
  await page.keyboard.press('Enter');
}

export function keysTests(newPage: NewPage) {
  it('are issued, used, given credit and revoked, on a phone and by keyboard alone', async () => {
    const rig = await startRig({ adminKey: ADMIN_KEY, tenants });
    const { page } = await newPage(PHONE);
    const { keyboard } = page;
    const dialog = page.getByRole('dialog');
    const focused = (name: string) => dialog.locator(`[name=${name}]:focus`).waitFor();
    const finish = async () => {
      await press(page, dialog.getByRole('button', { name: 'Done' }));
      await dialog.waitFor({ state: 'detached' });
    };
    await page.goto(rig.link);

    await press(page, page.getByRole('button', { name: 'Issue a key' }));
    await focused('tenant');
    for (const text of ['search', '<b>alice</b>', 'five']) {
      await keyboard.insertText(text);
      await keyboard.press('Tab');
    }
    await keyboard.press('Enter');
    await textOf(dialog.getByRole('alert')).toContain('The amount must be dollars');
    await keyboard.press('Shift+Tab');
    await keyboard.type('5\n');
    const key = await dialog.getByLabel('The new key').inputValue();
    await finish();

    expect((await rig.call({ key, content: THREE_CENTS }))?.status).toBe(200);
    await textOf(card(page, 'Budgets')).toMatch(/<b>alice<\/b> of search per month \$0\.03 of \$5\b/);

    await press(page, card(page, 'Issued keys').getByRole('button', { name: 'Add credit' }));
    await focused('usd');
    await keyboard.type('2');
    await keyboard.press('Tab');
    await keyboard.type(' \n');
    await finish();
    await textOf(card(page, 'Budgets')).toMatch(/\$0\.03 of \$7\b.* Includes \$2\.00 of credit/);
    expect(await overflowOf(page)).toBe(0);

    await press(page, page.getByRole('button', { name: 'Revoke' }));
    await press(page, dialog.getByRole('button', { name: 'Revoke' }));
    await finish();
    await textOf(card(page, 'Issued keys')).toContain('of search revoked');
    expect((await rig.call({ key }))?.status).toBe(401);
    expect(await page.content()).not.toContain(key);
  });

  it('open a page of their own for a member, and no controls for a reader', async () => {
    const members = { alice: { key: 'alice-key' }, bob: { key: 'bob-key' } };
    const search = { ...tenants.search, perMember: [{ usd: 5, per: 'month' }], members };
    const rig = await startRig({
      adminKey: ADMIN_KEY,
      readOnlyKey: 'reader-key',
      tenants: { ...tenants, search },
    });
    for (const key of ['alice-key', 'bob-key', 'ads-key'])
      await rig.call({ key, content: THREE_CENTS, tag: `work of ${key}` });
    const { page, errors } = await newPage(PHONE);
    await page.goto(`${rig.url}#key=alice-key`);
    const main = page.getByRole('main');
    await textOf(main).toMatch(/^alice of search Spent this month \$0\.03 .* of \$5\b.* work of alice-key/);
    await textOf(main).not.toMatch(/bob|ads|\$500/);
    expect(await overflowOf(page)).toBe(0);

    await page.goto(`${rig.url}#key=reader-key`);
    await textOf(card(page, 'Budgets')).toContain('bob of search');
    await eventually(() => page.getByRole('button', { name: /credit|Issue/ }).count()).toBe(0);
    expect(errors).toEqual([]);
  });
}
