// npm run bench:gateway -- [throughput] [sale] [streams] [crash] [--seconds N] [--streams N]
// `--only all` adds the other shapes of call to throughput.
// One row of throughput, briefly: npm run bench:gateway -- throughput --only agent --rounds 1
import { parseArgs } from 'node:util';
import { printMachine } from '../support/table.js';
import { crash } from './crash.js';
import { flashSale } from './flash-sale.js';
import { dispatcher } from './rig.js';
import { streams } from './streams.js';
import { throughput } from './throughput.js';

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    only: { type: 'string', default: 'small,redis,agent,stream' },
    rounds: { type: 'string', default: '5' },
    seconds: { type: 'string' },
    streams: { type: 'string', default: '2000' },
  },
});
const parts: Record<string, () => Promise<void>> = {
  throughput: () => throughput(values.only, Number(values.rounds), Number(values.seconds ?? 2)),
  sale: () => flashSale(Number(values.seconds ?? 25)),
  streams: () => streams(Number(values.streams), Number(values.seconds ?? 12)),
  crash,
};

printMachine();
for (const name of positionals.length > 0 ? positionals : Object.keys(parts)) {
  if (!Object.hasOwn(parts, name)) throw new Error(`The parts are ${Object.keys(parts).join(', ')}`);
  await parts[name]();
}
await dispatcher.destroy();
