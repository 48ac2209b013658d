// Times `tokenweir simulate` against csv-parse merely reading the same file.
// npm run bench:simulate -- [--rows 1000000] [--rounds 3]
import { appendFileSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { parseArgs } from 'node:util';
import { seededRandom } from '../../src/sandbox/random.js';
import { compile, measure } from '../support/compile.js';
import { median, printMachine, printTable, times } from '../support/table.js';

const { values } = parseArgs({
  options: { rows: { type: 'string', default: '1000000' }, rounds: { type: 'string', default: '3' } },
});
const ROWS = Number(values.rows);
const TENANTS = 50;
/** Near the traffic's mean, so that calls are refused and long lines form. */
const LIMIT = 1_250_000;

const folder = mkdtempSync(join(tmpdir(), 'tokenweir-bench-'));
process.once('exit', () => rmSync(folder, { recursive: true, force: true }));
const compiled = compile(new URL('entrant.ts', import.meta.url));

/** About 1,000 calls a minute, of 1,250 tokens each, rising and falling by half every 20 minutes. */
function writeTraffic(rows: number, withTenants: boolean) {
  const file = join(folder, `${rows}-${withTenants}.csv`);
  const random = seededRandom(1);
  const below = (bound: number) => Math.floor(bound * random());
  let atMs = Date.UTC(2025, 0, 6);
  const row = () => {
    atMs += (-60 * Math.log(1 - random())) / (1 + 0.5 * Math.sin((2 * Math.PI * atMs) / 1_200_000));
    const tenant = withTenants ? `,team-${below(TENANTS * random())}` : '';
    return `${new Date(atMs).toISOString()},${below(2200)},${below(300)}${tenant}\n`;
  };
  writeFileSync(file, `timestamp,input_tokens,output_tokens${withTenants ? ',tenant' : ''}\n`);
  for (let left = rows; left > 0; left -= 10_000) {
    appendFileSync(file, Array.from({ length: Math.min(left, 10_000) }, row).join(''));
  }
  return file;
}

async function race(rows: number, withTenants: boolean) {
  const file = writeTraffic(rows, withTenants);
  const rounds = [];
  for (let round = 0; round < Number(values.rounds); round++) {
    const peer = await measure(compiled, { entrant: 'csv-parse', file });
    const ours = await measure(compiled, { entrant: 'simulate', file, limit: LIMIT });
    if (peer.calls !== rows || ours.calls !== rows) throw new Error(`Read ${ours.calls} of ${rows} rows`);
    if (ours.worstWindow > LIMIT) throw new Error(`The sliding window let ${ours.worstWindow} through`);
    rounds.push({ peer, ours });
  }
  return {
    rows,
    tenants: withTenants ? TENANTS : 'none',
    'csv-parse ms': Math.round(median(rounds.map(({ peer }) => peer.ms))),
    'simulate ms': Math.round(median(rounds.map(({ ours }) => ours.ms))),
    ratio: times(median(rounds.map(({ peer, ours }) => ours.ms / peer.ms))),
    'peak MB': Math.round(Math.max(...rounds.map(({ ours }) => ours.peakMb))),
  };
}

printMachine();
const [tenth, whole] = [await race(Math.round(ROWS / 10), false), await race(ROWS, false)];
printTable('Reading a file and replaying it through five algorithms, both refusing and waiting', [
  tenth,
  whole,
  await race(ROWS, true),
]);
console.log(`\nTen times the rows took ${times(whole['simulate ms'] / tenth['simulate ms'])} as long.`);
