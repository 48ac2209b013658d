// npm run bench:middleware -- [--only fastify] [--rounds 7] [--seconds 1]
// Each framework bare, with its usual rate limiter, and with tokenweir sending the same headers as that limiter.
// The floor only sends those headers, and so shows the most that any limiter could reach.
// The load comes from wrk, since a generator in Node is slower than these servers. It takes whole seconds.
import { deepStrictEqual, ok } from 'node:assert';
import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { compile } from '../support/compile.js';
import { medianRatio, readFlags, startEntrant, takeTurns } from '../support/rounds.js';
import { median, printMachine, printTable, times } from '../support/table.js';

const PEERS: Record<string, string> = {
  express: 'express-rate-limit',
  fastify: '@fastify/rate-limit',
  hono: 'hono-rate-limiter',
};
/** The compiler warms up by the count of requests, so a slow entrant must not get fewer. */
const WARM_UP_REQUESTS = 20_000;

const { rounds, seconds, isWanted } = readFlags({ rounds: 7, seconds: 1 });
const script = compile(new URL('server.ts', import.meta.url));

async function start(framework: string, entrant: string, fixedHeaders?: [string, string][]) {
  const server = await startEntrant(script, { framework, entrant, fixedHeaders });
  const url = `http://127.0.0.1:${(await server.ask({})).port}`;
  const { headers } = await fetch(url);

  async function load() {
    const before = await server.ask({});
    const { stdout } = await promisify(execFile)('wrk', ['-t1', '-c32', `-d${seconds}s`, url]);
    ok(!/Non-2xx|Socket errors/.test(stdout), `${framework} with ${entrant} failed requests:\n${stdout}`);
    const requests = Number(/(\d+) requests in/.exec(stdout)?.[1]);
    const perSecond = Number(/Requests\/sec:\s*(\S+)/.exec(stdout)?.[1]);
    return {
      requests,
      perSecond,
      cpuMicros: ((await server.ask({})).cpuMicros - before.cpuMicros) / requests,
    };
  }
  return {
    load,
    stop: server.stop,
    limitHeaders: [...headers].filter(([name]) => name.includes('ratelimit')),
  };
}

printMachine();
for (const framework of Object.keys(PEERS).filter(isWanted)) {
  const entrants = await Promise.all(['bare', 'peer', 'tokenweir'].map((name) => start(framework, name)));
  const [, peer, ours] = entrants;
  const [ourNames, peerNames] = [ours, peer].map(({ limitHeaders }) => limitHeaders.map(([name]) => name));
  deepStrictEqual(ourNames, peerNames);
  entrants.push(await start(framework, 'floor', ours.limitHeaders));
  for (const { load } of entrants) {
    for (let served = 0; served < WARM_UP_REQUESTS; ) served += (await load()).requests;
  }
  const results = await takeTurns(entrants, rounds, ({ load }) => load());
  await Promise.all(entrants.map(({ stop }) => stop()));
  const rates = results.map((each) => each.map(({ perSecond }) => perSecond));
  printTable(
    `${framework}, sending ${peerNames.join(', ')}`,
    results.map((each, index) => ({
      Limiter: ['none', PEERS[framework], 'tokenweir', 'the headers alone'][index],
      'Requests a second': Math.round(median(rates[index])),
      'To the peer': times(medianRatio(rates[index], rates[1])),
      'Server user CPU, µs a request': median(each.map(({ cpuMicros }) => cpuMicros)).toFixed(1),
    })),
  );
}
