// Times one shape through bare `fetch` and through `pacedFetch`, and prints the table's cells.
import { readFileSync } from 'node:fs';
import { pacedFetch } from '../../src/ai/index.js';
import { budget, concurrency, memoryStore, slidingWindow, tokenBucket } from '../../src/index.js';
import { compare } from './rounds.js';

const CALLERS = 64;
const WARM_UP_SECONDS = 3;

const { url, headers, bodyFile, rounds, seconds } = JSON.parse(process.argv[2]);
const init = { method: 'POST', headers, body: readFileSync(bodyFile, 'utf8') };
const paced = pacedFetch({
  store: memoryStore(),
  provider: url.includes('/messages') ? 'anthropic' : url.includes('gemini') ? 'gemini' : 'openai',
  limits: {
    requests: slidingWindow({ limit: 6e6, per: '1m' }),
    tokens: tokenBucket({ limit: 900e9, per: '1m', unit: 'tokens' }),
    open: concurrency({ limit: 1000 }),
    spend: budget({ limit: 500_000, per: 'month' }),
  },
});

async function load(send: typeof paced | typeof fetch, seconds: number) {
  const [startMs, before] = [performance.now(), process.cpuUsage()];
  let calls = 0;
  async function callInTurn() {
    for (; performance.now() < startMs + 1000 * seconds; calls++) {
      const response = await send(url, init);
      if (!response.ok) throw new Error(await response.text());
      for await (const _ of response.body ?? []);
    }
  }
  await Promise.all(Array.from({ length: CALLERS }, callInTurn));
  const { user, system } = process.cpuUsage(before);
  return { perSecond: (1000 * calls) / (performance.now() - startMs), cpuMicros: (user + system) / calls };
}

await load(paced, WARM_UP_SECONDS);
const cells = await compare(
  rounds,
  () => load(fetch, seconds),
  () => load(paced, seconds),
);
console.log(JSON.stringify(cells));
