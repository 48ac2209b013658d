// npm run bench:watch -- [sqlite] [redis] [--tenants N] [--rounds N] [--seconds N] [--rate N]
// What it costs calls that a large gateway is watched on its month's last day, and how long that month takes to read.
import { setTimeout as sleep } from 'node:timers/promises';
import { parseArgs } from 'node:util';
import { request } from 'undici';
import { slices } from '../../src/gateway/report/slices.js';
import { daysBetween, lastDayOf, monthOf } from '../../src/gateway/report/usage.js';
import { startRedis } from '../../test/support/redis-server.js';
import { median, printMachine, printTable, times } from '../support/table.js';
import { admin, call, check, dispatcher, headersOf, type Server, startServer, writeConfig } from './rig.js';

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    tenants: { type: 'string', default: '10000' },
    rounds: { type: 'string', default: '3' },
    seconds: { type: 'string', default: '20' },
    rate: { type: 'string', default: '200' },
  },
});
const tenants = Array.from({ length: Number(values.tenants) }, (_, index) => `team-${index}`);
const month = monthOf(Date.now());
const days = daysBetween(`${month}-01`, lastDayOf(month));
const LIMITS = [
  { requests: 600, per: '1m' },
  { usd: 500, per: 'month' },
];

async function cpuMs(server: Server) {
  const { userCPUTime, systemCPUTime } = await server.usage();
  return (userCPUTime + systemCPUTime) / 1000;
}

/** Calls go at a steady rate, whether or not earlier ones have been answered, until `work` is done. */
async function underLoad(gateway: Server, work: Promise<unknown>) {
  let isDone = false;
  const done = work.finally(() => {
    isDone = true;
  });
  const [startMs, startCpuMs] = [performance.now(), await cpuMs(gateway)];
  const calls = [];
  while (!isDone) {
    calls.push(call(gateway.url, tenants[Math.floor(Math.random() * tenants.length)]));
    await sleep(1000 / Number(values.rate));
  }
  await done;
  const seconds = (performance.now() - startMs) / 1000;
  const results = await Promise.all(calls);
  const failed = results.filter(({ status }) => status !== 200).length;
  check(failed === 0, `${failed} calls failed`);
  const tookMs = results.map((result) => result.tookMs).sort((a, b) => a - b);
  return {
    seconds: seconds.toFixed(2),
    calls: results.length,
    failed,
    'p50 ms': tookMs[tookMs.length >> 1].toFixed(1),
    'p99 ms': tookMs[Math.floor(0.99 * tookMs.length)].toFixed(1),
    'gateway CPU ms': Math.round((await cpuMs(gateway)) - startCpuMs),
  };
}

/** The answer is checked after the clock has stopped. */
async function readMonth(gateway: Server, query: string, rows: number) {
  const chunks = request(`${gateway.url}/usage?${query}`, { headers: headersOf('admin'), dispatcher }).then(
    ({ body }) => body.toArray(),
  );
  const figures = await underLoad(gateway, chunks);
  const found = JSON.parse(Buffer.concat(await chunks).toString()).rows.length;
  check(found === rows, `/usage?${query} has ${found} rows, and not ${rows}`);
  return figures;
}

async function whileWatched(gateway: Server, until: (gateway: Server) => Promise<void>) {
  const watchers = await startServer('watchers', gateway.url);
  const figures = await underLoad(gateway, until(gateway));
  // This rejects if the watchers have met an error.
  await watchers.usage();
  await watchers.stop();
  return figures;
}

/** It lasts until a reading of the store has ended, so that none runs on into the next round. The first is the dearest. */
async function watchUntilRead({ url }: Server) {
  const startMs = Date.now();
  const { readAtMs: formerMs } = await admin(url, '/dashboard/data');
  while ((await admin(url, '/dashboard/data')).readAtMs === formerMs) await sleep(1000);
  const { usage } = await admin(url, '/dashboard/data');
  check(usage.requests > days.length * tenants.length, 'the dashboard lacks part of the month');
  await sleep(Math.max(0, startMs + 1000 * Number(values.seconds) - Date.now()));
}

/** Each of the nine other gateways has a call open for every tenant. */
async function watchUntilWhole({ url }: Server) {
  await sleep(1000 * Number(values.seconds));
  while ((await admin(url, '/dashboard/data')).tenants[0].inFlight < 9) await sleep(1000);
}

async function run(name: string, url: string) {
  const provider = await startServer('provider');
  const file = writeConfig(
    provider.url,
    Object.fromEntries(tenants.map((each) => [each, { limits: LIMITS }])),
    {
      store: url,
    },
  );
  const [gateway, writer] = await Promise.all([
    startServer('gatewayOnLastDay', file),
    startServer('month', file),
  ]);
  await writer.stop();
  // Every tenant gets its series in the metrics, and the gateway's code is compiled.
  for await (const slice of slices(tenants, 50))
    await Promise.all(slice.map((each) => call(gateway.url, each)));

  const members = tenants.length + 1;
  const unpacked = await readMonth(gateway, 'by=member', members);
  // The machine's speed drifts, so each watched round is set against the unwatched one before it.
  const rounds = [];
  while (rounds.length < Number(values.rounds)) {
    const quiet = await underLoad(gateway, sleep(1000 * Number(values.seconds)));
    const watched = await whileWatched(gateway, watchUntilRead);
    rounds.push({ quiet, watched, ratio: Number(watched['p99 ms']) / Number(quiet['p99 ms']) });
  }
  const peers = await startServer('peers', file);
  const inFleet = await whileWatched(gateway, watchUntilWhole);
  await peers.stop();
  // These come last, since their answers leave this process much garbage to collect.
  const byMember = await readMonth(gateway, 'by=member', members);
  const whole = await readMonth(gateway, '', days.length * tenants.length);
  for (const server of [gateway, provider]) await server.stop();

  const rows = {
    ...Object.fromEntries(
      rounds.flatMap(({ quiet, watched }, index) => [
        [`${index + 1}: nobody watches`, quiet],
        [`${index + 1}: five dashboards, and a scrape every 5 s`, watched],
      ]),
    ),
    'the same, in a fleet of ten': inFleet,
    '/usage?by=member': byMember,
    '/usage, a row for each tenant and day': whole,
    '/usage?by=member, with no day packed yet': unpacked,
  };
  printTable(
    `${name}: ${tenants.length.toLocaleString('en-US')} tenants with ${days.length} days of usage each`,
    Object.entries(rows).map(([meanwhile, figures]) => ({ meanwhile, ...figures })),
  );
  const ratios = rounds.map(({ ratio }) => ratio);
  console.log(
    `\np99 watched, to unwatched: ${times(median(ratios))}, the median of ${ratios.map((each) => times(each)).join(', ')}`,
  );
}

printMachine();
const stores = positionals.length > 0 ? positionals : ['sqlite', 'redis'];
if (stores.includes('sqlite')) await run('SQLite', 'sqlite:./tokenweir.db');
if (stores.includes('redis')) {
  const redis = await startRedis();
  await run('Redis', redis.url).finally(() => redis.stop());
}
await dispatcher.destroy();
