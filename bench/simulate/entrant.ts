// One timed run in a process of its own, so that its peak memory is its own.
import { createReadStream } from 'node:fs';
import { finished } from 'node:stream/promises';
import { parse } from 'csv-parse';
import { readTraffic } from '../../src/simulate/input/read.js';
import { simulate } from '../../src/simulate/simulate.js';

const { entrant, file, limit } = JSON.parse(process.argv[2]);

/** The quickest way to use csv-parse: arrays of cells, counted and thrown away. */
async function readOnly() {
  let rows = 0;
  const parser = createReadStream(file).pipe(parse());
  await finished(parser.on('data', () => rows++));
  return { calls: rows - 1 };
}

async function replay() {
  const { traffic } = await readTraffic(createReadStream(file), { unit: 'tokens' });
  const { calls, algorithms } = simulate(traffic, { limit, per: '1m', unit: 'tokens', maxWaitMs: 5000 });
  const { worstWindow, worstWindowWaiting } = algorithms.slidingWindow;
  return { calls, worstWindow: Math.max(worstWindow, worstWindowWaiting) };
}

const startMs = performance.now();
const result = await (entrant === 'csv-parse' ? readOnly() : replay());
const ms = performance.now() - startMs;
console.log(JSON.stringify({ ...result, ms, peakMb: process.resourceUsage().maxRSS / 1024 }));
