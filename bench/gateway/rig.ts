import { fork } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, openSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { Agent, request } from 'undici';
import { compile } from '../support/compile.js';

export const CHAT = '/v1/chat/completions';
export const CALL = {
  model: 'gpt-4.1',
  max_tokens: 50,
  messages: [{ role: 'user', content: 'Say hello to me.' }],
};
/** As long as a real key, since the gateway looks for one of that length in every answer. */
export const UPSTREAM_KEY = `sk-dummy-${'x'.repeat(40)}`;
export const headersOf = (tenant: string) => ({
  'content-type': 'application/json',
  authorization: `Bearer key-of-${tenant}`,
});

const compiled = compile(new URL('servers.ts', import.meta.url));
export const scratch = mkdtempSync(join(tmpdir(), 'tokenweir-bench-'));
process.once('exit', () => rmSync(scratch, { recursive: true, force: true }));
export const dispatcher = new Agent();

export type Server = Awaited<ReturnType<typeof startServer>>;

/** Its stdout, the gateway's log, goes to a file. With PROFILE set to a folder, a CPU profile is left there. */
export async function startServer(
  name: 'provider' | 'bare' | 'gateway' | 'gatewayOnLastDay' | 'month' | 'watchers' | 'peers',
  argument = '',
  flags: string[] = [],
) {
  const profiling =
    name.startsWith('gateway') && process.env.PROFILE
      ? ['--cpu-prof', `--cpu-prof-dir=${process.env.PROFILE}`]
      : [];
  const log = openSync(join(scratch, `${name}.log`), 'w');
  const child = fork(compiled, [name, argument], {
    execArgv: [...flags, ...profiling],
    env: {},
    stdio: ['ignore', log, 'inherit', 'ipc'],
  });
  const exited = once(child, 'exit');
  const reply = () =>
    Promise.race([once(child, 'message'), exited.then(() => Promise.reject(new Error(`The ${name} ended`)))]);
  const [url] = await reply();
  return {
    url: url as string,
    async usage() {
      child.send('usage');
      return (await reply())[0] as NodeJS.ResourceUsage;
    },
    async stop(signal?: 'SIGKILL') {
      if (signal) child.kill(signal);
      else child.disconnect();
      await exited;
    },
  };
}

/** A file in a new folder, so on the default store, with each tenant's key made from its name. */
export function writeConfig(upstream: string, tenants: Record<string, object>, fields: object = {}) {
  const path = join(mkdtempSync(join(scratch, 'gateway-')), 'tokenweir.yaml');
  const file = {
    adminKey: 'key-of-admin',
    upstreams: { main: { type: 'openai', url: upstream, key: UPSTREAM_KEY } },
    tenants: Object.fromEntries(
      Object.entries(tenants).map(([name, tenant]) => [name, { key: `key-of-${name}`, ...tenant }]),
    ),
    ...fields,
  };
  writeFileSync(path, JSON.stringify(file));
  return path;
}

export async function call(url: string, tenant: string) {
  const startMs = performance.now();
  const { statusCode, headers, body } = await request(url + CHAT, {
    method: 'POST',
    headers: headersOf(tenant),
    body: JSON.stringify(CALL),
    dispatcher,
  });
  await body.text();
  return {
    status: statusCode,
    waitedMs: Number(headers['x-tokenweir-waited-ms']),
    tookMs: performance.now() - startMs,
  };
}

export async function admin(url: string, path: string) {
  return JSON.parse(
    await (await request(url + path, { headers: headersOf('admin'), dispatcher })).body.text(),
  );
}

/** Marks the run as failed, and lets it go on. */
export function check(isRight: boolean, fault: string) {
  if (isRight) return;
  console.error(`WRONG: ${fault}`);
  process.exitCode = 1;
}
