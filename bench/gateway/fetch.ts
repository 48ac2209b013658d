// npm run bench:fetch -- [--only small,agent] [--rounds 5] [--seconds 1]
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { parseArgs } from 'node:util';
import { compile, measure } from '../support/compile.js';
import { printMachine, printTable } from '../support/table.js';
import { scratch, startServer } from './rig.js';
import { chosen, SHAPES } from './shapes.js';

const { values } = parseArgs({
  options: {
    only: { type: 'string', default: 'all' },
    rounds: { type: 'string', default: '5' },
    seconds: { type: 'string', default: '1' },
  },
});
const caller = compile(new URL('fetch-caller.ts', import.meta.url));
const taskFile = join(scratch, 'task.json');

printMachine();
const provider = await startServer('provider');
const task = {
  origin: provider.url,
  small: SHAPES.small,
  shapes: chosen(SHAPES, values.only),
  rounds: Number(values.rounds),
  seconds: Number(values.seconds),
};
writeFileSync(taskFile, JSON.stringify(task));
const table = await measure(caller, taskFile);
await provider.stop();
printTable(
  "64 callers in one process: Node's fetch, and pacedFetch with three limits and a budget, in memory",
  table,
);
