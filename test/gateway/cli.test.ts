import { once } from 'node:events';
import { existsSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test, vi } from 'vitest';
import { loadAdminAccess } from '../../src/gateway/config/load.js';
import { configTemplate } from '../../src/gateway/config/template.js';
import { runCli, startCli } from '../support/cli.js';
import { tempFolder } from '../support/folder.js';
import { until } from '../support/until.js';
import { ADMIN_KEY, answer, bearer, CHAT, chatBody, mockFor, send, TEAM_KEY, teamFile } from './support.js';

function scratchFile() {
  const folder = tempFolder();
  return { folder, path: join(folder, 'tokenweir.yaml') };
}

async function serve(...args: string[]) {
  const cli = startCli(['serve', '--port', '0', ...args]);
  onTestFinished(async () => void (await cli.stop('SIGKILL')));
  const [, url] = await cli.printed(/listening on (http\S+)\n/);
  return {
    ...cli,
    url,
    chat: (key = TEAM_KEY) => send(url, CHAT, { headers: bearer(key), body: JSON.stringify(chatBody()) }),
    admin: async (path: string) => (await send(url, path, { headers: bearer(ADMIN_KEY) })).json,
  };
}

test('serve --upstream relays, logs only JSON on stdout, and finishes its calls on SIGTERM', async () => {
  const upstream = await mockFor(() => {});
  const gateway = await serve('--upstream', upstream.url);
  const reply = gateway.chat();
  await until(() => expect(upstream.seen).toHaveLength(1));
  gateway.child.kill('SIGTERM');
  await gateway.printed(/finishing/);
  expect((await gateway.chat()).status).toBe(503);
  expect((await send(gateway.url, '/healthz')).json).toEqual({ status: 'draining' });
  expect((await send(gateway.url, '/livez')).status).toBe(200);
  answer(upstream.seen[0].response);

  expect((await reply).status).toBe(200);
  const { code, stdout } = await gateway.exited;
  expect(code).toBe(0);
  expect(
    stdout
      .trim()
      .split('\n')
      .map((line) => JSON.parse(line).status),
  ).toEqual([503, 200]);
});

test('serve --config reloads on SIGHUP, survives a bad file, and keeps its spend through kill -9', async () => {
  const upstream = await mockFor();
  const { folder, path } = scratchFile();
  const fields = { upstream: { prices: { '*': 1000 } }, limits: [{ usd: 5, per: 'month' }] };
  const write = (team: object) =>
    writeFileSync(path, JSON.stringify(teamFile(upstream.url, { ...fields, team })));
  write({});
  const first = await serve('--config', path);
  expect(existsSync(join(folder, 'tokenweir.db'))).toBe(true);

  write({ key: 'new-key', wieght: 2 });
  first.child.kill('SIGHUP');
  await first.printed(/not reloaded.*\n.*tenants\.team\.wieght/);
  expect((await first.chat()).status).toBe(200);
  write({ key: 'new-key' });
  first.child.kill('SIGHUP');
  await first.printed(/reloaded its settings/);
  const { text: metrics } = await send(first.url, '/metrics', { headers: bearer(ADMIN_KEY) });
  expect(metrics).toMatch(/reloads_total\{result="rejected"\} 1/);
  expect([(await first.chat()).status, (await first.chat('new-key')).status]).toEqual([401, 200]);
  await first.stop('SIGKILL');

  const second = await serve('--config', path);
  const [{ spent, held }] = (await second.admin('/dashboard/data')).limits;
  expect(spent + held).toBeGreaterThanOrEqual(0.06);
  expect((await second.admin('/usage')).tenants.team).toMatchObject({ requests: 2, usd: 0.06 });
});

test('serve goes on with stderr closed, and exits with stdout unread', async () => {
  const { path } = scratchFile();
  const write = (key: string) =>
    writeFileSync(path, JSON.stringify(teamFile(upstream.url, { team: { key } })));
  const upstream = await mockFor();
  write(TEAM_KEY);
  const { child, url, chat } = await serve('--config', path);
  child.stdout.pause();
  child.stderr.destroy();
  for (const key of ['second', 'third', 'fourth']) {
    write(key);
    child.kill('SIGHUP');
    await until(async () => expect((await chat(key)).status).toBe(200));
  }
  // More lines than a pipe holds.
  for (let round = 0; round < 20; round++)
    await Promise.all(Array.from({ length: 50 }, () => send(url, `/${'long'.repeat(50)}`)));
  child.kill('SIGTERM');
  expect(await once(child, 'exit')).toEqual([0, null]);
  child.stdout.resume();
});

test('check shows the store and what is allowed, and refuses a guessable key off loopback', async () => {
  const { path } = scratchFile();
  const check = (fields: object) => {
    writeFileSync(path, JSON.stringify(teamFile('http://127.0.0.1:1', fields)));
    return runCli(['check', path]);
  };
  const { stdout } = await check({
    store: 'redis://me:secret@127.0.0.1:1/2',
    allowedOrigins: ['https://app.example'],
    upstream: { allowUnmetered: ['get /v1/files/*', '/v1/batches'], allowUnpriced: ['llama*'] },
  });
  expect(stdout).toContain('Store: redis://127.0.0.1:1/2\n');
  expect(stdout).toContain('allowedOrigins: https://app.example\n');
  expect(stdout).toContain('allowUnmetered: GET /v1/files/*, /v1/batches\n  allowUnpriced: llama*\n');
  expect(await check({ host: '0.0.0.0', team: { key: 'sk-1234' } })).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('could guess tenants.team.key'),
  });
  expect(await check({ allowedHosts: ['ai.example'], tenants: undefined })).toMatchObject({
    code: 0,
    stderr: expect.stringContaining('anyone behind allowedHosts'),
  });
});

test('init writes a private file that check accepts, and never replaces one', async () => {
  const { folder: cwd, path } = scratchFile();
  expect((await runCli(['init'], { cwd })).code).toBe(0);
  const text = readFileSync(path, 'utf8');
  expect(statSync(path).mode & 0o077).toBe(0);
  expect(new Set((text + configTemplate()).match(/tw-\w+-\S{32}/g)).size).toBe(4);

  const [again, unset, valid] = await Promise.all([
    runCli(['init'], { cwd }),
    runCli(['check'], { cwd }),
    runCli(['check', '--config', path], { env: { OPENAI_API_KEY: 'dummy' } }),
  ]);
  expect(again).toMatchObject({ code: 1, stderr: expect.stringContaining('already exists') });
  expect(readFileSync(path, 'utf8')).toBe(text);
  expect(unset).toMatchObject({
    code: 1,
    stderr: expect.stringMatching(/line \d+: upstreams.openai.key .* OPENAI_API_KEY/),
  });
  expect(valid).toMatchObject({ code: 0, stdout: expect.stringContaining('100 usd per month') });
  expect(valid.stdout).not.toMatch(/tw-|dummy/);
});

test('serve says why it cannot start', async () => {
  const { url } = await mockFor();
  const { folder: cwd } = scratchFile();
  const failures = await Promise.all(
    [[], ['--upstream', url, '--port', new URL(url).port], ['--upstream', url, '--store', 'mongo']].map(
      (args) => runCli(['serve', ...args], { cwd }),
    ),
  );
  expect(failures).toMatchObject(
    ['needs --upstream', 'is in use', 'store must be'].map((cause) => ({
      code: 1,
      stdout: '',
      stderr: expect.stringContaining(cause),
    })),
  );
});

test("key finds the gateway in a shell that lacks the providers' keys", async () => {
  const { path } = scratchFile();
  const variable = (name: string) => `\${TOKENWEIR_TEST_${name}}`;
  const upstreams = { openai: { url: 'http://127.0.0.1:1', key: variable('PROVIDER_KEY') } };
  writeFileSync(path, JSON.stringify({ port: variable('PORT'), adminKey: variable('ADMIN_KEY'), upstreams }));
  onTestFinished(() => void vi.unstubAllEnvs());
  await expect(loadAdminAccess(path)).rejects.toThrow('port needs the environment variable');
  vi.stubEnv('TOKENWEIR_TEST_PORT', '9000');
  expect(await loadAdminAccess(path)).toEqual({ host: '127.0.0.1', port: 9000 });
  vi.stubEnv('TOKENWEIR_TEST_ADMIN_KEY', ADMIN_KEY);
  expect(await loadAdminAccess(path)).toEqual({ host: '127.0.0.1', port: 9000, adminKey: ADMIN_KEY });
});
