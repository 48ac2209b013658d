// Times calls through bare `fetch` and through `pacedFetch`, and prints the table's rows.
import { readFileSync } from 'node:fs';
import { pacedFetch } from '../../src/ai/index.js';
import { budget, concurrency, memoryStore, slidingWindow, tokenBucket } from '../../src/index.js';
import { compare, warmUp } from './rounds.js';
import type { Shape } from './shapes.js';

const CALLERS = 64;

const { origin, small, shapes, rounds, seconds } = JSON.parse(
  readFileSync(JSON.parse(process.argv[2]), 'utf8'),
);
const paced = pacedFetch({
  store: memoryStore(),
  prices: { '*': { input: 2, output: 8 } },
  limits: {
    requests: slidingWindow({ limit: 6e6, per: '1m' }),
    tokens: tokenBucket({ limit: 900e9, per: '1m', unit: 'tokens' }),
    open: concurrency({ limit: 1000 }),
    spend: budget({ limit: 500_000, per: 'month' }),
  },
});

async function load(send: typeof paced | typeof fetch, { path, body, answer }: Shape, seconds: number) {
  const headers = {
    'content-type': 'application/json',
    authorization: 'Bearer dummy',
    'x-request-id': answer,
  };
  const init = { method: 'POST', headers, body: JSON.stringify(body) };
  const [startMs, before] = [performance.now(), process.cpuUsage()];
  let calls = 0;
  async function callInTurn() {
    for (; performance.now() < startMs + 1000 * seconds; calls++) {
      const response = await send(origin + path, init);
      if (!response.ok) throw new Error(await response.text());
      for await (const _ of response.body ?? []);
    }
  }
  await Promise.all(Array.from({ length: CALLERS }, callInTurn));
  const { user, system } = process.cpuUsage(before);
  return { perSecond: (1000 * calls) / (performance.now() - startMs), cpuMicros: (user + system) / calls };
}

await warmUp(() => load(paced, small, 1));
const table = [];
for (const shape of shapes) {
  const cells = await compare(
    rounds,
    () => load(fetch, shape, seconds),
    () => load(paced, shape, seconds),
  );
  table.push({ Call: shape.title, ...cells });
}
console.log(JSON.stringify(table));
