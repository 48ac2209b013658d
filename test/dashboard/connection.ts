import { expect, it } from 'vitest';
import type { NewPage } from '../support/browser.js';
import { describeRedis, startRedis } from '../support/redis.js';
import { ADMIN_KEY, card, startRig, textOf } from './support.js';

const tenants = { support: { key: 'support-key' } };

export function connectionTests(newPage: NewPage) {
  it('asks for the admin key, turns down others, and remembers it for the tab', async () => {
    const rig = await startRig({ adminKey: ADMIN_KEY, tenants });
    const { page, requests } = await newPage();
    const enter = async (key: string) => {
      await page.locator('[type=password]:focus').waitFor();
      await page.keyboard.insertText(key);
      await page.keyboard.press('Enter');
    };
    await page.goto(rig.url);
    await textOf(page.getByRole('main')).toContain('Enter your key');
    expect(await page.getByRole('alert').count()).toBe(0);

    for (const wrong of ['กุญแจ', 'a-guess']) {
      await Promise.all([page.waitForResponse((response) => response.status() === 401), enter(wrong)]);
      await textOf(page.getByRole('alert')).toContain('That key is unknown');
    }
    await enter(` ${ADMIN_KEY} `);
    await textOf(card(page, 'Tenants')).toContain('support');
    await page.reload();
    await textOf(page.getByRole('status')).toBe('Live');
    expect(new Set(requests.map((url) => url.split('?')[0]))).toEqual(
      new Set([rig.url, `${rig.url}/data`, `${rig.gateway.url}/admin/keys`]),
    );
  });

  it('takes the key from a link, and out of the address bar', async () => {
    const rig = await startRig({ adminKey: ADMIN_KEY });
    for (const isAlreadyOpen of [false, true]) {
      const { page } = await newPage();
      if (isAlreadyOpen) {
        await page.goto(rig.url);
        await textOf(page.getByRole('status')).toBe('Locked');
      }
      await page.goto(rig.link);
      await textOf(page.getByRole('status')).toBe('Live');
      expect(page.url()).toBe(rig.url);
    }
  });

  it('says what to do when the file has tenants and no admin key', async () => {
    const rig = await startRig({ tenants });
    const { page } = await newPage();
    await page.goto(rig.url);
    await textOf(page.getByRole('alert')).toContain('Set adminKey');
  });

  it('marks its figures as old while the gateway is down, and recovers by itself', async () => {
    const rig = await startRig();
    await rig.call();
    const { page } = await newPage();
    await page.goto(rig.url);
    await textOf(page.locator('.figures')).toContain('Answered 1');

    await rig.gateway.close();
    await textOf(page.getByRole('alert')).toMatch(/not answering.* from \d\d:\d\d:\d\d/);
    await textOf(page.locator('.figures')).toContain('Answered 1');
    await rig.startAgain();
    await textOf(page.getByRole('status')).toBe('Live');
    await textOf(page.locator('.figures')).toContain('Answered 0');
  });

  it('is not live while the gateway drains', async () => {
    const rig = await startRig({ drainTimeout: '1m', retries: '0' }, { faults: ['hang'] });
    void rig.call();
    const { page } = await newPage();
    await page.goto(rig.url);
    await textOf(page.locator('.figures')).toContain('1 more in flight');
    void rig.gateway.close();
    await textOf(page.getByRole('status')).toBe('Shutting down');
    await rig.sandbox.close();
  });

  it('holds still while paused', async () => {
    const rig = await startRig();
    const { page } = await newPage();
    await page.clock.install();
    await page.goto(rig.url);
    await textOf(page.locator('.figures')).toContain('Answered 0');
    await page.getByRole('button', { name: 'Pause' }).click();
    await page.clock.runFor(2000);
    await rig.call();
    await page.clock.runFor(2000);
    await textOf(page.getByRole('status')).toBe('Paused');
    await textOf(page.locator('.figures')).toContain('Answered 0');
    await page.getByRole('button', { name: 'Resume' }).click();
    await textOf(page.locator('.figures')).toContain('Answered 1');
  });

  describeRedis('on Redis', () => {
    it('shows spend as unknown, not as zero, while the store is down', async ({ onTestFinished }) => {
      const redis = await startRedis();
      onTestFinished(() => redis.stop());
      const rig = await startRig({ store: redis.url, limits: [{ usd: 5 }] });
      const { page } = await newPage();
      await page.goto(rig.url);
      await textOf(card(page, 'Budgets')).toContain('$0.00 of $5');

      await redis.kill();
      await textOf(page.getByRole('alert')).toContain('The store is not answering');
      await textOf(card(page, 'Budgets')).toContain('Unknown');
      expect(await page.getByRole('main').innerText()).not.toContain('$0');
    });
  });
}
