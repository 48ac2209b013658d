// Each framework bare, with its usual rate limiter, and with tokenweir sending the same headers as that limiter.
// Entrants take turns in short rounds, so that a noisy moment falls on all of them.
import { deepStrictEqual, ok } from 'node:assert';
import { fork } from 'node:child_process';
import { once } from 'node:events';
import { parseArgs } from 'node:util';
import autocannon from 'autocannon';
import { compile } from '../support/compile.js';
import { median, printMachine, printTable, times } from '../support/table.js';

const PEERS: Record<string, string> = {
  express: 'express-rate-limit',
  fastify: '@fastify/rate-limit',
  hono: 'hono-rate-limiter',
};

const { values: flags } = parseArgs({
  options: {
    rounds: { type: 'string', default: '15' },
    seconds: { type: 'string', default: '0.4' },
    warm: { type: 'string', default: '25000' },
    only: { type: 'string' },
  },
});
const script = compile(new URL('server.ts', import.meta.url));

async function start(framework: string, entrant: string) {
  const child = fork(script, [framework, entrant], { execArgv: [], env: { NODE_ENV: 'production' } });
  const reply = async (): Promise<number> => (await once(child, 'message'))[0];
  const url = `http://127.0.0.1:${await reply()}`;
  const cpuMicroseconds = () => child.send('cpu') && reply();
  const { headers } = await fetch(url);
  const rounds: { perSecond: number; cpuEach: number }[] = [];

  async function load(extent: { duration: number } | { amount: number }) {
    const before = Number(await cpuMicroseconds());
    const result = await autocannon({ url, connections: 32, pipelining: 1, ...extent, sampleInt: 100 });
    const answered = result['2xx'];
    ok(answered > 0 && result.non2xx + result.errors === 0, `${framework} with ${entrant} failed requests`);
    const cpuEach = (Number(await cpuMicroseconds()) - before) / answered;
    return { perSecond: answered / result.duration, cpuEach };
  }
  const limitHeaders = [...headers.keys()].filter((name) => name.includes('ratelimit'));
  return { child, rounds, load, limitHeaders };
}

printMachine();
for (const framework of flags.only ? [flags.only] : Object.keys(PEERS)) {
  const entrants = await Promise.all(['bare', 'peer', 'tokenweir'].map((name) => start(framework, name)));
  const [, peer, ours] = entrants;
  deepStrictEqual(ours.limitHeaders, peer.limitHeaders);
  // The compiler warms up by the count of requests, so a slow machine must not get fewer.
  for (const { load } of entrants) await load({ amount: Number(flags.warm) });
  for (let round = 0; round < Number(flags.rounds); round++) {
    for (const { rounds, load } of round % 2 ? entrants.toReversed() : entrants)
      rounds.push(await load({ duration: Number(flags.seconds) }));
  }
  printTable(
    `${framework}, sending ${peer.limitHeaders.join(', ')}`,
    entrants.map(({ rounds }, index) => ({
      Limiter: ['none', PEERS[framework], 'tokenweir'][index],
      'Requests a second': Math.round(median(rounds.map(({ perSecond }) => perSecond))),
      'To the peer': times(median(rounds.map(({ perSecond }, at) => perSecond / peer.rounds[at].perSecond))),
      'Server user CPU, µs a request': median(rounds.map(({ cpuEach }) => cpuEach)).toFixed(1),
    })),
  );
  for (const { child } of entrants) child.disconnect();
}
