import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { expect, test } from 'vitest';
import type { NewPage } from '../support/browser.js';
import { runCli } from '../support/cli.js';
import { tempFolder } from '../support/folder.js';
import { HOSTILE, TRAFFIC } from './support.js';

export function htmlReportTests(newPage: NewPage) {
  test('writes a page that draws its charts, fits a phone and makes no request', async () => {
    const cwd = tempFolder();
    writeFileSync(join(cwd, 'traffic.csv'), TRAFFIC);
    await runCli('simulate traffic.csv --limit 1000 --unit tokens --html report.html'.split(' '), { cwd });
    const url = pathToFileURL(join(cwd, 'report.html'));
    expect(readFileSync(url, 'utf8')).toMatch(/uplot [\d.]+\s+The MIT License/);

    const { page, requests, errors } = await newPage({ viewport: { width: 360, height: 740 } });
    await page.goto(url.href);
    const inkedCharts = () =>
      [...document.querySelectorAll('canvas')].filter((canvas) =>
        canvas.getContext('2d')?.getImageData(0, 0, canvas.width, canvas.height).data.some(Boolean),
      ).length;
    await expect.poll(() => page.evaluate(inkedCharts), { timeout: 20_000 }).toBe(10);
    expect(await page.getByRole('rowheader', { name: HOSTILE }).count()).toBe(2);
    expect(await page.evaluate(() => document.documentElement.scrollWidth)).toBe(360);
    expect({ requests, errors }).toEqual({ requests: [url.href], errors: [] });
  });
}
