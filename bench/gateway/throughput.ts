import autocannon from 'autocannon';
import { median, printTable, times } from '../support/table.js';
import { CALL, CHAT, call, check, headersOf, type Server, startServer, writeConfig } from './rig.js';

const ROUNDS = 7;
/** The gateway's long path takes some 25,000 calls to be compiled. */
const WARM_UP_ROUNDS = 5;
const LIMITS = [
  { requests: '6M', per: '1m', algorithm: 'sliding-window' },
  { tokens: '900M', per: '1m' },
  { concurrency: 1000 },
  { usd: 5000, per: 'month' },
];

/** A fixed number of calls: a run that is stopped by the clock aborts those in flight, which only the gateway acts on. */
async function load(server: Server, calls: number) {
  const cpuMicros = async () =>
    server.usage().then(({ userCPUTime, systemCPUTime }) => userCPUTime + systemCPUTime);
  const before = await cpuMicros();
  const result = await autocannon({
    url: server.url + CHAT,
    method: 'POST',
    headers: headersOf('team'),
    body: JSON.stringify(CALL),
    connections: 64,
    amount: calls,
    sampleInt: 10,
  });
  check(result.non2xx + result.errors === 0, `${result.non2xx + result.errors} calls failed under load`);
  return {
    perSecond: result['2xx'] / result.duration,
    cpuMicros: ((await cpuMicros()) - before) / result['2xx'],
  };
}

async function medianMs({ url }: Server) {
  const tookMs = [];
  for (let index = 0; index < 150; index++) tookMs.push((await call(url, 'team')).tookMs);
  return median(tookMs);
}

/** The two take short turns, so that a change in the machine's load falls on both. */
export async function throughput(callsPerRound: number) {
  const provider = await startServer('provider');
  const servers = [
    await startServer('bare', provider.url),
    await startServer('gateway', writeConfig(provider.url, { team: { limits: LIMITS } })),
  ];
  for (const server of servers) await load(server, WARM_UP_ROUNDS * callsPerRound);
  const samples: Record<'perSecond' | 'cpuMicros' | 'latencyMs', number>[][] = [[], []];
  for (let round = 0; round < ROUNDS; round++) {
    for (const [index, server] of servers.entries())
      samples[index].push({ ...(await load(server, callsPerRound)), latencyMs: await medianMs(server) });
  }
  await Promise.all([provider, ...servers].map((server) => server.stop()));

  const middle = (index: number, field: keyof (typeof samples)[0][0]) =>
    median(samples[index].map((sample) => sample[field]));
  printTable(
    'Small calls on 64 connections; tokenweir with a tenant, three limits and a budget, on SQLite, logging to a file',
    ['bare undici proxy', 'tokenweir'].map((name, index) => ({
      proxy: name,
      'calls a second': Math.round(middle(index, 'perSecond')),
      'of bare': times(
        median(samples[index].map(({ perSecond }, round) => perSecond / samples[0][round].perSecond)),
      ),
      'CPU µs a call': Math.round(middle(index, 'cpuMicros')),
      'median ms, one at a time': middle(index, 'latencyMs').toFixed(2),
    })),
  );
}
