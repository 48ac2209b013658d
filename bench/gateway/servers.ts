// The servers of the benchmark. Each runs compiled, in a process of its own, and answers any message with its usage.
import { once } from 'node:events';
import { createServer, get, type RequestListener } from 'node:http';
import type { AddressInfo } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { Pool } from 'undici';
import { Engine, usageOf } from '../../src/ai/gateway.js';
import { loadConfig } from '../../src/gateway/config/load.js';
import { LiveActivity } from '../../src/gateway/report/activity.js';
import { Fleet } from '../../src/gateway/report/fleet.js';
import { slices } from '../../src/gateway/report/slices.js';
import {
  countsOf,
  dayOf,
  daysBetween,
  lastDayOf,
  monthOf,
  UsageBook,
} from '../../src/gateway/report/usage.js';
import { startGateway } from '../../src/gateway/server.js';
import { openStore } from '../../src/stores/open.js';
import { serveProvider } from '../support/provider.js';

async function listen(listener: RequestListener) {
  const server = createServer({ keepAliveTimeout: 60_000 }, listener).listen({
    port: 0,
    host: '127.0.0.1',
    backlog: 4096,
  });
  await once(server, 'listening');
  return `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
}

/** Sets the clock to this month's last day. It moves by whole days, so processes that share a SQLite file agree on the time. */
function moveToLastDay() {
  const { now } = Date;
  const offsetMs = Date.parse(lastDayOf(monthOf(now()))) - Date.parse(dayOf(now()));
  Date.now = () => now() + offsetMs;
}

const servers = {
  provider: () => serveProvider(),

  /** node:http and undici's `stream`: no framework, no parsing, no log. */
  bare(upstream: string) {
    const pool = new Pool(upstream);
    return listen((request, response) => {
      const chunks: Buffer[] = [];
      const { host: _host, connection: _connection, ...headers } = request.headers;
      request.on('data', (chunk) => chunks.push(chunk));
      request.on('end', () => {
        const options = { path: request.url as string, method: 'POST', headers, body: Buffer.concat(chunks) };
        pool.stream(
          options,
          (head) => response.writeHead(head.statusCode, head.headers),
          (error) => error && response.destroy(),
        );
      });
    });
  },

  gateway: async (file: string) => (await startGateway({ config: await loadConfig(file), port: 0 })).url,

  gatewayOnLastDay(file: string): Promise<string> {
    moveToLastDay();
    return servers.gateway(file);
  },

  /** Stores a row of usage for each tenant's one member on each day of this month. It serves nothing. */
  async month(file: string) {
    const config = await loadConfig(file);
    const store = await openStore(config.store, config.folder);
    const book = new UsageBook(new Engine({ store }).ledger);
    const usage = usageOf({ inputTokens: 900, outputTokens: 100 });
    const counts = countsOf({ usage, usd: 0.0026, estimatedUsd: 0 }, 1);
    const month = monthOf(Date.now());
    for (const day of daysBetween(`${month}-01`, lastDayOf(month))) {
      const dayMs = Date.parse(day);
      for await (const slice of slices(config.tenants.keys(), 250)) {
        for (const tenant of slice) {
          const names = {
            tenant,
            member: `member-of-${tenant}`,
            model: 'gpt-4.1',
            upstream: 'main',
            tag: '',
          };
          book.add(names, counts, dayMs);
        }
        await book.days(day, day);
      }
    }
    await store.close();
    return '';
  },

  /** Nine gateways as the store sees them, at each of which every tenant has a call open. They serve nothing. */
  async peers(file: string) {
    moveToLastDay();
    const { store, folder, tenants } = await loadConfig(file);
    const engine = new Engine({ store: await openStore(store, folder) });
    for (let index = 0; index < 9; index++) {
      const activity = new LiveActivity();
      for (const tenant of tenants.keys()) activity.opened(tenant);
      const fleet = new Fleet(engine, activity);
      setInterval(() => fleet.tick(), 1000);
      await sleep(100);
    }
    return '';
  },

  /**
   * Five dashboards and a Prometheus. An answer other than a 200 ends the process. They use node:http, since undici
   * would compile its parser during the first scrape, on the cores that the calls need.
   */
  async watchers(gateway: string) {
    const headers = { authorization: 'Bearer key-of-admin' };
    const watch = async (path: string, everyMs: number, afterMs: number) => {
      for (await sleep(afterMs); ; ) {
        const due = sleep(everyMs);
        const [answer] = await once(get(gateway + path, { headers }), 'response');
        if (answer.statusCode !== 200) throw new Error(`${path} answered ${answer.statusCode}`);
        await Promise.all([once(answer.resume(), 'end'), due]);
      }
    };
    for (const index of [0, 1, 2, 3, 4]) void watch('/dashboard/data', 1000, 200 * index);
    void watch('/metrics', 5000, 0);
    return gateway;
  },
};

const [name, argument] = process.argv.slice(2);
process.on('message', () => process.send?.(process.resourceUsage()));
process.on('disconnect', () => process.exit());
process.send?.(await servers[name as keyof typeof servers](argument));
