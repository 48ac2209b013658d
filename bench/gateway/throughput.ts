import { execFile } from 'node:child_process';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { startRedis } from '../../test/support/redis-server.js';
import { printTable } from '../support/table.js';
import { check, headersOf, type Server, scratch, startServer, UPSTREAM_KEY, writeConfig } from './rig.js';
import { compare, warmUp } from './rounds.js';
import { chosen, SHAPES, type Shape } from './shapes.js';

const LIMITS = [
  { requests: '6M', per: '1m', algorithm: 'sliding-window' },
  { tokens: 900e9, per: '1m' },
  { concurrency: 1000 },
  { usd: 500_000, per: 'month' },
];
const { small, ...others } = SHAPES;
const ROWS: Record<string, Shape & { isOnRedis?: boolean }> = {
  small,
  redis: { ...small, title: 'The same on Redis', isOnRedis: true },
  ...others,
};

/** Writes the script by which wrk sends this shape, and returns its path. */
function writeScript({ body, answer }: Shape) {
  const path = join(scratch, 'call.lua');
  const headers = Object.entries({ ...headersOf('team'), 'x-request-id': answer });
  const lines = [
    'wrk.method = "POST"',
    `wrk.body = [==[${JSON.stringify(body)}]==]`,
    ...headers.map(([name, value]) => `wrk.headers["${name}"] = "${value}"`),
  ];
  writeFileSync(path, lines.join('\n'));
  return path;
}

async function load(server: Server, shape: Shape, seconds: number) {
  const cpuMicros = () => server.usage().then((usage) => usage.userCPUTime + usage.systemCPUTime);
  const flags = ['-t1', '-c64', `-d${seconds}s`, '--timeout', '30s', '-s', writeScript(shape)];
  const before = await cpuMicros();
  const { stdout } = await promisify(execFile)('wrk', [...flags, server.url + shape.path]);
  check(!/Non-2xx|Socket errors/.test(stdout), `calls failed under load:\n${stdout}`);
  return {
    perSecond: Number(/Requests\/sec:\s*(\S+)/.exec(stdout)?.[1]),
    cpuMicros: ((await cpuMicros()) - before) / Number(/(\d+) requests in/.exec(stdout)?.[1]),
  };
}

export async function throughput(only: string, rounds: number, seconds: number) {
  const provider = await startServer('provider');
  const upstreams = Object.fromEntries(
    ['openai', 'anthropic', 'gemini'].map((type) => [type, { type, url: provider.url, key: UPSTREAM_KEY }]),
  );
  const redis = await startRedis();
  const startWarm = async (name: 'bare' | 'gateway', argument: string) => {
    const server = await startServer(name, argument);
    await warmUp(() => load(server, small, 1));
    return server;
  };
  const bare = await startWarm('bare', provider.url);
  const gateways = new Map<string | undefined, Server>();
  const table = [];
  for (const row of chosen(ROWS, only)) {
    const store = row.isOnRedis ? redis.url : undefined;
    const gateway =
      gateways.get(store) ??
      (await startWarm(
        'gateway',
        writeConfig(provider.url, { team: { limits: LIMITS } }, { upstreams, store }),
      ));
    gateways.set(store, gateway);
    const cells = await compare(
      rounds,
      () => load(bare, row, seconds),
      () => load(gateway, row, seconds),
    );
    table.push({ Call: row.title, ...cells });
  }
  await Promise.all([bare, ...gateways.values()].map((server) => server.stop()));
  await Promise.all([provider.stop(), redis.stop()]);
  printTable(
    'Under wrk with 64 connections: a bare undici proxy, and tokenweir with a tenant, three limits and a budget',
    table,
  );
}
