import { existsSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { type Browser, type BrowserContextOptions, chromium } from 'playwright-core';
import { afterAll, beforeAll, describe, onTestFinished } from 'vitest';

/** The headless shell comes first, as it opens a page at a fraction of the cost. */
const NAMES = [
  'chromium-headless-shell',
  'chromium',
  'chromium-browser',
  'google-chrome',
  'google-chrome-stable',
];
const STAY_OFFLINE = [
  '--disable-background-networking',
  '--disable-component-update',
  '--disable-sync',
  '--disable-quic',
];

const folders = (process.env.PATH ?? '').split(delimiter);
const executablePath = NAMES.flatMap((name) => folders.map((folder) => join(folder, name))).find(existsSync);

/** A fresh page, closed when the test ends, with the URLs that it asked for and the errors that it logged. */
async function openPage(browser: Browser, options?: BrowserContextOptions) {
  const page = await browser.newPage(options);
  onTestFinished(() => page.close());
  const requests: string[] = [];
  const errors: string[] = [];
  page.on('request', (request) => requests.push(request.url()));
  page.on('pageerror', (error) => errors.push(error.message));
  page.on('console', (message) => message.type() === 'error' && errors.push(message.text()));
  return { page, requests, errors };
}

export type NewPage = (options?: BrowserContextOptions) => ReturnType<typeof openPage>;

/** `describe` for tests that need Chromium. Without it, it skips and says so, except in CI, where it fails. */
export function describeBrowser(title: string, tests: (newPage: NewPage) => void) {
  if (executablePath === undefined) {
    const advice =
      'Chromium was not found on PATH. Install it with "apt-get install chromium-headless-shell".';
    if (process.env.CI) throw new Error(advice);
    process.stderr.write(`\n*** SKIPPED "${title}": ${advice}\n\n`);
  }
  describe.skipIf(executablePath === undefined)(title, () => {
    let browser: Browser;
    beforeAll(async () => {
      browser = await chromium.launch({ executablePath, args: STAY_OFFLINE });
    });
    afterAll(() => browser?.close());
    tests((options) => openPage(browser, options));
  });
}
