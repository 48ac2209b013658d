// Every test that needs Chromium, so that it starts once.
import { describe } from 'vitest';
import { connectionTests } from './dashboard/connection.js';
import { keysTests } from './dashboard/keys.js';
import { pageTests } from './dashboard/page.js';
import { htmlReportTests } from './simulate/html-report.js';
import { describeBrowser } from './support/browser.js';

describeBrowser('in Chromium', (newPage) => {
  describe('the dashboard', () => pageTests(newPage));
  describe('the dashboard’s connection', () => connectionTests(newPage));
  describe('keys in the dashboard', () => keysTests(newPage));
  describe('simulate --html', () => htmlReportTests(newPage));
});
