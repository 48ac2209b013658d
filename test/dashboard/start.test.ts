import { exec } from 'node:child_process';
import { once } from 'node:events';
import { readdir } from 'node:fs/promises';
import { createRequire } from 'node:module';
import { type AddressInfo, createServer } from 'node:net';
import { pathToFileURL } from 'node:url';
import { promisify } from 'node:util';
import OpenAI from 'openai';
import { expect, it, onTestFinished } from 'vitest';
import type { Snapshot } from '../../src/gateway/report/snapshot.js';
import { inRepo, startNode } from '../support/cli.js';
import { tempFolder } from '../support/folder.js';
import { eventually } from './support.js';

const TSX = pathToFileURL(createRequire(import.meta.url).resolve('tsx')).href;

function start(port: string, cwd?: string) {
  const env = { PORT: port, TSX_TSCONFIG_PATH: inRepo('tsconfig.json') };
  const script = startNode(['--import', TSX, inRepo('scripts/start.ts')], { env, cwd });
  onTestFinished(async () => void (await script.stop('SIGKILL')));
  return script;
}

it('serves its curl line, any key and the dashboard amid sample traffic, and leaves nothing behind', async () => {
  const cwd = tempFolder();
  const script = start('0', cwd);
  const [curl = '', url] = await script.printed(/^curl (http:\/\/127\.0\.0\.1:\d+).*$/m);
  const snapshot = async () => (await (await fetch(`${url}/dashboard/data`)).json()) as Snapshot;
  await eventually(async () => (await snapshot()).totals.waiting).toBeGreaterThan(0);

  const { stdout } = await promisify(exec)(curl, { env: { PATH: process.env.PATH } });
  expect(JSON.parse(stdout).object).toBe('chat.completion');
  const openai = new OpenAI({ baseURL: `${url}/v1`, apiKey: 'whatever', maxRetries: 0 });
  const answer = await openai.chat.completions.create({
    model: 'any-model',
    messages: [{ role: 'user', content: 'Hi' }],
  });
  expect(answer.choices[0]?.message.content).toBeTruthy();

  expect(script.output.stdout).toContain(`${url}/dashboard`);
  expect((await fetch(`${url}/dashboard`)).status).toBe(200);
  await eventually(async () => (await snapshot()).tenants.filter(({ usage }) => usage.usd === 0)).toEqual([]);
  await eventually(async () => (await snapshot()).pools[0].members.map(({ calls }) => calls > 0)).toEqual([
    true,
    true,
    true,
  ]);
  const { tenants, totals } = await snapshot();
  expect(tenants.find(({ name }) => name === 'you')?.answered).toBe(2);
  expect(totals).toMatchObject({ refused: 0, failed: 0 });

  const welcome = script.output.stdout;
  expect(await script.stop('SIGINT')).toEqual({ code: 0, stdout: welcome, stderr: '' });
  expect(welcome).toMatch(/Ctrl-C stops it\.\n$/);
  expect(await readdir(cwd)).toEqual([]);
});

it('says in one line that its port is busy', async () => {
  const other = createServer().listen(0, '127.0.0.1');
  onTestFinished(() => void other.close());
  await once(other, 'listening');
  const { port } = other.address() as AddressInfo;
  const { code, stderr } = await start(String(port)).exited;
  expect(code).toBe(1);
  expect(stderr).toMatch(new RegExp(`^Port ${port} is in use.*PORT=.*\n$`));
});

it('refuses a PORT that is no port', async () => {
  expect(await start('80a').exited).toMatchObject({ code: 1, stderr: expect.stringContaining('not "80a"') });
});
