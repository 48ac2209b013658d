import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, expect, test } from 'vitest';
import { runCli } from '../support/cli.js';
import { tempFolder } from '../support/folder.js';

import { TRAFFIC } from './support.js';

const cwd = tempFolder(afterAll);

writeFileSync(join(cwd, 'traffic.csv'), TRAFFIC);

const simulate = (args: string, input?: string) => runCli(['simulate', ...args.split(' ')], { cwd, input });

test('--json prints only JSON, here from standard input', async () => {
  const { code, stdout, stderr } = await simulate('--limit 1k --per 1m --unit tokens --json', TRAFFIC);
  const { calls, algorithms, offered } = JSON.parse(stdout);
  expect([code, calls, offered.usd]).toEqual([0, 3, 0.0054]);
  expect(algorithms.slidingWindow).toMatchObject({ admitted: 2, refused: 1, worstWindow: 1000, usd: 0.0032 });
  expect(Object.keys(algorithms.slidingWindow.tenants)).toContain('__proto__');
  expect(stderr).toBe('Note: Lines above the table skipped: 1 (line 1)\n');
});

test('the table fits 80 columns and ends with a recommendation', async () => {
  const { stdout } = await simulate('traffic.csv --unit tokens');
  expect(stdout).toMatch(/Sliding window +1,800 /);
  expect(stdout.trimEnd().split('\n\n').at(-1)).toMatch(
    /^Recommendation: Token bucket at 1,422 tokens a minute\n./,
  );
  expect(Math.max(...stdout.split('\n').map((line) => line.length))).toBeLessThanOrEqual(80);
  expect(stdout).not.toContain('\x1b');
});

test('a scenario needs no file and no limit', async () => {
  const { limit, algorithms } = JSON.parse((await simulate('--scenario boundary-burst --json')).stdout);
  expect(algorithms.fixedWindow.worstWindow).toBe(2 * limit);
});

test.each([
  ['missing.csv', /no file missing.csv/],
  ['traffic.csv --limit 0', /above 0/],
  ['traffic.csv --per 1M', /--per.*Expected a duration with its unit/],
  ['traffic.csv --max-wait 5', /--max-wait.*Expected a duration with its unit/],
  ['traffic.csv --scenario indie', /not both/],
  ['traffic.csv --html ./traffic.csv', /--html must be another file/],
])('%s fails with a reason, and harms nothing', async (args, message) => {
  expect(await simulate(args)).toMatchObject({ code: 1, stdout: '', stderr: expect.stringMatching(message) });
  expect(readFileSync(join(cwd, 'traffic.csv'), 'utf8')).toBe(TRAFFIC);
});
