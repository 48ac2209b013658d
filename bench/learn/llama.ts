// npm run bench:learn:llama -- [--slots 2] [--seconds 75] [--told] [--build OTHER/dist]
// One tenant floods a real llama.cpp while another calls now and then. It needs `llama-server`, and a `python` with
// the `gguf` package, on PATH: conda-forge's `llama.cpp` and `gguf` give both. With `--told`, the number
// of slots is written in `limits`, which shows the best that learning could reach.
import { execFileSync } from 'node:child_process';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { parseArgs } from 'node:util';
import { concurrency } from '../../src/index.js';
import { freePort } from '../../test/support/port.js';
import { Rig } from '../pace/rig.js';
import { median, printTable, times } from '../support/table.js';
import { productAt } from './product.js';
import { seeded } from './scenarios.js';

const { values } = parseArgs({
  options: {
    slots: { type: 'string', default: '2' },
    seconds: { type: 'string', default: '75' },
    told: { type: 'boolean' },
    build: { type: 'string' },
  },
});
const { pacedFetch } = await productAt(values.build);
const MEAN_TOKENS = 100;
const FLOOD_CALLS = 1000;
const LIGHT_GAP_MS = 1500;
/** The calls that were sent before the queue was noticed have this long to drain. */
const SETTLING_MS = 30_000;

const LONGEST_CALL_MS = 30_000;

const rig = new Rig();
const model = join(rig.folder, 'random.gguf');
execFileSync('python', [fileURLToPath(new URL('random-model.py', import.meta.url)), model]);
const port = await freePort();
const url = `http://127.0.0.1:${port}`;
const flags = `--host 127.0.0.1 --port ${port} --parallel ${values.slots} --threads 1 --chat-template chatml`;
await rig.program('llama-server', ['--model', model, '--log-disable', ...flags.split(' ')], port);
while (!(await fetch(`${url}/health`)).ok) await sleep(100);

/** When a slot was at work, by the server's own timings. */
const spells: { fromMs: number; untilMs: number }[] = [];

async function call(through: typeof fetch, tenant: string, tokens: number) {
  const startMs = performance.now();
  const response = await through(`${url}/v1/chat/completions`, {
    method: 'POST',
    headers: { 'x-tokenweir-tenant': tenant },
    body: JSON.stringify({
      model: 'random',
      messages: [{ role: 'user', content: 'hi' }],
      max_tokens: tokens,
      ignore_eos: true,
    }),
  });
  const { timings } = await response.json();
  const untilMs = performance.now();
  spells.push({ fromMs: untilMs - timings.prompt_ms - timings.predicted_ms, untilMs });
  return untilMs - startMs;
}

const idleMs: number[] = [];
while (idleMs.length < 7) idleMs.push(await call(fetch, 'light', MEAN_TOKENS));

const paced = pacedFetch(
  values.told ? { limits: { open: concurrency({ limit: Number(values.slots) }) } } : {},
);
const random = seeded(1);
const startMs = performance.now();
const endMs = startMs + 1000 * Number(values.seconds);
for (let index = 0; index < FLOOD_CALLS; index++)
  call(paced, 'flood', Math.round(MEAN_TOKENS * (0.4 + 1.2 * random()))).catch(() => {});
const light: { atMs: number; ratio: number }[] = [];
while (performance.now() < endMs) {
  await sleep(LIGHT_GAP_MS);
  const atMs = performance.now() - startMs;
  const tookMs = await Promise.race([
    call(paced, 'light', MEAN_TOKENS),
    sleep(LONGEST_CALL_MS, LONGEST_CALL_MS),
  ]);
  light.push({ atMs, ratio: tookMs / median(idleMs) });
}
await sleep(2000);

const busyMs = spells.reduce(
  (sum, { fromMs, untilMs }) => sum + Math.max(0, Math.min(endMs, untilMs) - Math.max(startMs, fromMs)),
  0,
);
const settled = light.filter(({ atMs }) => atMs > SETTLING_MS).map(({ ratio }) => ratio);
printTable(`llama.cpp with ${values.slots} slots; an idle call takes ${Math.round(median(idleMs))} ms`, [
  {
    'Light call, median': times(median(settled) ?? Number.NaN),
    Slowest: times(Math.max(...settled)),
    'Slowest while learning': times(Math.max(...light.map(({ ratio }) => ratio))),
    'Slots busy': `${((100 * busyMs) / Number(values.slots) / (endMs - startMs)).toFixed(1)}%`,
    'Open calls': paced.stats().providers[0].inFlight,
  },
]);
process.exit();
