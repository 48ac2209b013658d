import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { Redis } from 'ioredis';
import { freePort } from './port.js';

/** Set TOKENWEIR_REDIS_SERVER to another binary, such as valkey-server, to test on that. */
export const REDIS_SERVER = process.env.TOKENWEIR_REDIS_SERVER ?? 'redis-server';

function launch(args: string[]) {
  const child = spawn(REDIS_SERVER, args, { stdio: ['ignore', 'pipe', 'inherit'] });
  const kill = () => child.kill('SIGKILL');
  process.once('exit', kill);
  return new Promise<ChildProcess>((resolve, reject) => {
    let log = '';
    child.stdout.on('data', (text) => {
      log += text;
      if (/Ready to accept connections|\+monitor master/i.test(log)) resolve(child);
    });
    child.once('error', reject).once('close', () => {
      process.off('exit', kill);
      reject(new Error(`${REDIS_SERVER} ended:\n${log}`));
    });
  });
}

/** Starts a real server on a free loopback port. `settings` are its arguments, and `fileText` its file of settings. */
export async function startRedis(settings: string[] = [], fileText?: string) {
  const port = await freePort();
  const dir = mkdtempSync(join(tmpdir(), 'tokenweir-redis-'));
  const args = ['--bind', '127.0.0.1', '--port', `${port}`, '--dir', dir, '--save', '', ...settings];
  if (fileText !== undefined) {
    args.unshift(join(dir, 'redis.conf'));
    writeFileSync(args[0], fileText);
  }
  let child = await launch(args);
  const options = { lazyConnect: true, retryStrategy: () => 20, maxRetriesPerRequest: null };
  const client = new Redis(port, '127.0.0.1', options).on('error', () => {});

  async function kill() {
    if (child.kill('SIGKILL')) await once(child, 'close');
  }

  return {
    port,
    url: `redis://127.0.0.1:${port}`,
    /** For looking at the server from outside the store. */
    client,
    /** How often the store's Lua has been called, as a function or a script. */
    async scriptCalls() {
      const counts = (await client.info('commandstats')).matchAll(/_(?:fcall|evalsha):calls=(\d+)/g);
      return [...counts].reduce((total, [, count]) => total + Number(count), 0);
    },
    freeze: () => void child.kill('SIGSTOP'),
    thaw: () => void child.kill('SIGCONT'),
    kill,
    /** Kills it if it runs, and starts it on the same port and files. */
    async restart() {
      await kill();
      child = await launch(args);
    },
    async stop() {
      client.disconnect();
      await kill();
      rmSync(dir, { recursive: true, force: true });
    },
  };
}

export type RedisServer = Awaited<ReturnType<typeof startRedis>>;

/** Starts a cluster node with no slots and no peers. */
export async function startClusterNode(moreSettings: string[] = []) {
  const busPort = await freePort();
  const settings = `--cluster-enabled yes --cluster-port ${busPort} --repl-diskless-sync-delay 0`;
  return { ...(await startRedis([...settings.split(' '), ...moreSettings])), busPort };
}

/** Starts three masters that share the slots. */
export async function startCluster(settings: string[] = []) {
  const start = () => startClusterNode(settings);
  const nodes = [await start(), await start(), await start()];
  for (const [index, { client }] of nodes.entries()) {
    const firstSlot = (third: number) => Math.ceil((16_384 * third) / 3);
    await client.call('CLUSTER', 'ADDSLOTSRANGE', firstSlot(index), firstSlot(index + 1) - 1);
    await client.call('CLUSTER', 'SET-CONFIG-EPOCH', index + 1);
  }
  for (const [index, { client }] of nodes.entries()) {
    for (const peer of nodes.slice(0, index))
      await client.call('CLUSTER', 'MEET', '127.0.0.1', peer.port, peer.busPort);
  }
  for (const { client } of nodes) {
    while (!(await client.cluster('INFO')).includes('cluster_state:ok')) await sleep(50);
  }
  return {
    nodes,
    seeds: nodes.map(({ port }) => ({ host: '127.0.0.1', port })),
    stop: () => Promise.all(nodes.map((node) => node.stop())),
  };
}
