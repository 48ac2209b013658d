import autocannon from 'autocannon';
import { median, printTable, times } from '../support/table.js';
import { CALL, CHAT, call, check, headersOf, type Server, startServer, writeConfig } from './rig.js';

const ROUNDS = 3;
const LIMITS = [
  { requests: '6M', per: '1m', algorithm: 'sliding-window' },
  { tokens: '900M', per: '1m' },
  { concurrency: 1000 },
  { usd: 5000, per: 'month' },
];

async function load(server: Server, seconds: number) {
  const cpuMicros = async () =>
    server.usage().then(({ userCPUTime, systemCPUTime }) => userCPUTime + systemCPUTime);
  const before = await cpuMicros();
  const result = await autocannon({
    url: server.url + CHAT,
    method: 'POST',
    headers: headersOf('team'),
    body: JSON.stringify(CALL),
    connections: 64,
    duration: seconds,
  });
  check(result.non2xx + result.errors === 0, `${result.non2xx + result.errors} calls failed under load`);
  return {
    perSecond: result['2xx'] / result.duration,
    cpuMicros: ((await cpuMicros()) - before) / result['2xx'],
  };
}

async function medianMs({ url }: Server) {
  const tookMs = [];
  for (let index = 0; index < 500; index++) tookMs.push((await call(url, 'team')).tookMs);
  return median(tookMs);
}

/** The two take turns, so that a change in the machine's load falls on both. */
export async function throughput(seconds: number) {
  const provider = await startServer('provider');
  const servers = [
    await startServer('bare', provider.url),
    await startServer('gateway', writeConfig(provider.url, { team: { limits: LIMITS } })),
  ];
  // The gateway's longer path takes some 20,000 calls to be compiled.
  for (const [index, server] of servers.entries()) await load(server, seconds * (1 + 2 * index));
  const samples: Record<'perSecond' | 'cpuMicros' | 'latencyMs', number>[][] = [[], []];
  for (let round = 0; round < ROUNDS; round++) {
    for (const [index, server] of servers.entries())
      samples[index].push({ ...(await load(server, seconds)), latencyMs: await medianMs(server) });
  }
  await Promise.all([provider, ...servers].map((server) => server.stop()));

  const middle = (index: number, field: keyof (typeof samples)[0][0]) =>
    median(samples[index].map((sample) => sample[field]));
  printTable(
    'Small calls on 64 connections; tokenweir with a tenant, three limits and a budget, on SQLite, logging to a file',
    ['bare undici proxy', 'tokenweir'].map((name, index) => ({
      proxy: name,
      'calls a second': Math.round(middle(index, 'perSecond')),
      'of bare': times(middle(index, 'perSecond') / middle(0, 'perSecond')),
      'CPU µs a call': Math.round(middle(index, 'cpuMicros')),
      'median ms, one at a time': middle(index, 'latencyMs').toFixed(2),
    })),
  );
}
