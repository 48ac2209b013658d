import { type ChildProcess, execFile } from 'node:child_process';
import { setTimeout as sleep } from 'node:timers/promises';
import { pacedFetch } from 'tokenweir/ai';
import { sqliteStore } from 'tokenweir/sqlite';
import { startSandbox } from 'tokenweir/testing';
import { expect, onTestFinished, test, vi } from 'vitest';
import { chatInit } from '../ai/paced/rig.js';
import { closedAfterTest, PATIENT, withLastingPosts } from '../stores/support.js';
import { CLI_PATH } from '../support/cli.js';
import { csvOf, scratchFolder } from './rig.js';

const ROWS = 60;

/** A job in processes of its own, against a sandbox on a socket. */
async function setUp(sandboxOptions = {}, store = 'memory') {
  const files = scratchFolder();
  const limits = { requestsPerMinute: 1e6 };
  const sandbox = await startSandbox({
    limits,
    firstTokenMs: 0,
    perTokenMs: 0,
    finishesDropped: true,
    ...sandboxOptions,
  });
  onTestFinished(() => sandbox.close());
  files.write('in.csv', csvOf(ROWS));
  const upstream = { url: sandbox.url, type: 'openai', key: 'sk-test' };
  files.write('tokenweir.yaml', JSON.stringify({ store, upstreams: { upstream } }));
  const job = 'in.csv --out out.jsonl --model gpt-4.1 --prompt {{text}} --max-tokens 100';

  /** `shellFirst` is run in the job's process before it starts. */
  function start(flags = '', shellFirst = ':') {
    const args = [
      '-c',
      `${shellFirst}; exec "$@"`,
      'sh',
      process.execPath,
      CLI_PATH,
      'batch',
      ...`${job} ${flags}`.trim().split(' '),
    ];
    let child: ChildProcess;
    const exited = new Promise((resolve) => {
      child = execFile('/bin/sh', args, { cwd: files.folder, env: {} }, (_, stdout, stderr) =>
        resolve({ code: child.exitCode, stdout, stderr }),
      );
    });
    onTestFinished(() => void child.kill('SIGKILL'));
    return { child, exited };
  }
  const untilOpen = () => vi.waitUntil(() => sandbox.stats().open > 0, { timeout: 50_000, interval: 5 });
  return { ...files, sandbox, start, untilOpen };
}

test('refuses a second run, and after a kill counts the open calls at their holds', async () => {
  const job = await setUp({ firstTokenMs: 600_000, sizes: { output: 10 } });
  const first = job.start('--budget 0.01');
  await job.untilOpen();
  expect(await job.start().exited).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('Another run is writing out.jsonl'),
  });
  first.child.kill('SIGKILL');
  await first.exited;

  const lost = job.sandbox.stats().admitted;
  job.sandbox.configure({ firstTokenMs: 0 });
  const { stderr } = await job.start('--budget 0.01').exited;
  // A hold covers 100 tokens at $8 a million, and an answer costs more than a tenth of that.
  expect(Number(/open calls count as \$([\d.]+)/.exec(stderr)[1])).toBeGreaterThanOrEqual(lost * 0.0008);
  expect(job.ids().length).toBeLessThanOrEqual((0.01 - lost * 0.0008) / 0.00008);
  expect((await job.start('--budget 1').exited).code).toBe(0);
  expect([new Set(job.ids()).size, job.ids().length, job.sandbox.stats().admitted]).toEqual([
    ROWS,
    ROWS,
    ROWS + lost,
  ]);
});

test('saves its open calls at a Ctrl-C, also one that comes twice', async () => {
  const job = await setUp({ firstTokenMs: 1000, limits: { requestsPerMinute: 10 } });
  // Its wall clock runs at a twentieth of the speed, so that even a busy machine brings the signals close together.
  job.write(
    'slow.cjs',
    'const startMs = Date.now(); Date.now = () => startMs + Math.floor(performance.now() / 20);',
  );
  const { child, exited } = job.start('', 'export NODE_OPTIONS="--require ./slow.cjs"');
  await job.untilOpen();
  child.kill('SIGINT');
  await sleep(20);
  child.kill('SIGINT');
  expect((await exited).code).toBe(130);
  expect(job.sandbox.stats()).toMatchObject({ admitted: job.ids().length, aborted: 0 });
});

test('goes on after a file could not grow', async () => {
  const job = await setUp({ sizes: { output: 100 } });
  // The unit is 512 bytes.
  expect(await job.start('', 'ulimit -f 48').exited).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('out.jsonl could not be written'),
  });
  expect((await job.start().exited).code).toBe(0);
  expect([new Set(job.ids()).size, job.ids().length]).toEqual([ROWS, ROWS]);
});

test('lets live calls on its store go first', async () => {
  const job = await setUp({ limits: { requestsPerMinute: 600 }, spent: 0.99 }, 'sqlite:usage.db');
  const store = closedAfterTest(
    withLastingPosts(sqliteStore({ path: job.path('usage.db'), timeout: PATIENT })),
  );
  const live = pacedFetch({ store });
  const call = async (text) =>
    (await live(`${job.sandbox.url}/v1/chat/completions`, chatInit({ text }))).text();
  job.start();
  await vi.waitUntil(() => job.sandbox.stats().admitted >= 12, { timeout: 50_000, interval: 5 });
  // A process that has yet to learn the limits waits for that, and holds nobody back meanwhile.
  await call('First');
  await Promise.all(Array.from({ length: 15 }, () => call('Hello')));
  const isLive = job.sandbox.requests.map(({ body }) => body.includes('Hello'));
  // Taking turns would put about 14 of the job's calls between the first live one and the last.
  expect(isLive.lastIndexOf(true) - isLive.indexOf(true) - 14).toBeLessThan(5);
  expect(job.ids().length).toBeLessThan(ROWS);
});
