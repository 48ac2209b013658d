// npm run bench:fetch -- [--only small,agent] [--rounds 5] [--seconds 1]
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { parseArgs } from 'node:util';
import { compile, measure } from '../support/compile.js';
import { printMachine, printTable } from '../support/table.js';
import { headersOf, scratch, startServer } from './rig.js';
import { chosen, SHAPES } from './shapes.js';

const { values } = parseArgs({
  options: {
    only: { type: 'string', default: 'all' },
    rounds: { type: 'string', default: '5' },
    seconds: { type: 'string', default: '1' },
  },
});
const caller = compile(new URL('fetch-caller.ts', import.meta.url));
const bodyFile = join(scratch, 'body.json');

printMachine();
const provider = await startServer('provider');
const table = [];
for (const { title, path, body, answer } of chosen(SHAPES, values.only)) {
  writeFileSync(bodyFile, JSON.stringify(body));
  const cells = await measure(caller, {
    url: provider.url + path,
    headers: { ...headersOf('caller'), 'x-request-id': answer },
    bodyFile,
    rounds: Number(values.rounds),
    seconds: Number(values.seconds),
  });
  table.push({ Call: title, ...cells });
}
await provider.stop();
printTable(
  "64 callers in one process: Node's fetch, and pacedFetch with three limits and a budget, in memory",
  table,
);
