import { setTimeout as sleep } from 'node:timers/promises';
import { startSandbox } from '../../src/sandbox/server.js';
import { printTable } from '../support/table.js';
import { call, check, startServer, writeConfig } from './rig.js';

const percentile = (values: number[], share: number) =>
  Math.round(values.toSorted((a, b) => a - b)[Math.ceil(values.length * share) - 1] ?? 0);

async function offer(url: string, tenant: string, perMinute: number, seconds: number) {
  const calls = [];
  const startMs = performance.now();
  for (let atMs = 0; atMs < seconds * 1000; atMs += 60_000 / perMinute) {
    const earlyMs = startMs + atMs - performance.now();
    if (earlyMs > 0) await sleep(earlyMs);
    calls.push(call(url, tenant));
  }
  const results = await Promise.all(calls);
  const answered = results.filter(({ status }) => status === 200);
  const refusalsMs = results.filter(({ status }) => status === 429).map(({ tookMs }) => tookMs);
  check(
    answered.length + refusalsMs.length === results.length,
    `${tenant} had calls that were neither answered nor refused`,
  );
  return {
    tenant,
    calls: results.length,
    answered: answered.length,
    refused: refusalsMs.length,
    'p99 wait ms': percentile(
      answered.map(({ waitedMs }) => waitedMs),
      0.99,
    ),
    'refused after over 1 s': refusalsMs.filter((ms) => ms > 1000).length,
    'p50 ms to refuse': percentile(refusalsMs, 0.5),
    'p99 ms to refuse': percentile(refusalsMs, 0.99),
  };
}

/** The provider's allowance starts nine tenths spent, so that nearly all of the run is an overload. */
export async function flashSale(seconds: number) {
  const sandbox = await startSandbox({
    port: 0,
    limits: { requestsPerMinute: 3000 },
    spent: 0.9,
    keepRequests: 0,
  });
  const gateway = await startServer(
    'gateway',
    writeConfig(sandbox.url, { sale: {}, light: {} }, { maxWait: '5s' }),
  );
  const rows = await Promise.all([
    offer(gateway.url, 'sale', 10_000, seconds),
    offer(gateway.url, 'light', 300, seconds),
  ]);
  const { rateLimited, capacityUsed } = sandbox.stats();
  await gateway.stop();
  await sandbox.close();
  printTable(`A flash sale for ${seconds} s: 10,000 calls a minute against 3,000, maxWait 5s`, rows);
  console.log(
    `\nThe provider sent ${rateLimited} 429s, and ${(capacityUsed * 100).toFixed(1)}% of its capacity was used.`,
  );
}
