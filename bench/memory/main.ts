// npm run bench:memory -- [--only '100,000, all alike'] [--rounds 5]
import { compile, measure } from '../support/compile.js';
import { medianRatio, readFlags, startEntrant, takeTurns } from '../support/rounds.js';
import { median, printMachine, printTable, times } from '../support/table.js';
import { algorithms, peers } from './entrants.js';

const { rounds, isWanted } = readFlags({ rounds: 5 });
const [tasksScript, speedScript] = ['tasks.ts', 'speed.ts'].map((name) =>
  compile(new URL(name, import.meta.url)),
);
const run = (task: string, parameters = {}) => measure(tasksScript, { task, ...parameters });
const millions = (perSecond: number) => (perSecond / 1e6).toFixed(2);
const DECISIONS_PER_ROUND = 200_000;

/** Each entrant's decisions a second, by round. */
async function speeds(tasks: object[], { roundCount = rounds, warmUp = 2 * DECISIONS_PER_ROUND } = {}) {
  const entrants = await Promise.all(tasks.map((task) => startEntrant(speedScript, task)));
  for (const entrant of entrants) await entrant.ask({ count: warmUp });
  const rates: number[][] = await takeTurns(entrants, roundCount, (entrant) =>
    entrant.ask({ count: DECISIONS_PER_ROUND }),
  );
  await Promise.all(entrants.map((entrant) => entrant.stop()));
  return rates;
}

async function againstPeers() {
  const rows = [];
  for (const peer of Object.keys(peers)) {
    const isAwaited = peer === 'rate-limiter-flexible';
    const call = isAwaited ? 'await tryAcquire' : 'tryAcquireSync';
    if (!isWanted(`Peers: ${call}`)) continue;
    const [ours, theirs, floor] = await speeds(
      ['tokenBucket', peer, 'floor'].map((name) => ({ name, isAwaited, keyCount: 10_000 })),
      { roundCount: 5 * rounds },
    );
    rows.push({
      Call: call,
      Ours: millions(median(ours)),
      Peer: peer,
      Theirs: millions(median(theirs)),
      Ratio: times(medianRatio(ours, theirs)),
      "The floor's ratio": times(medianRatio(floor, theirs)),
    });
  }
  return rows;
}

async function byAlgorithm() {
  const names = [...Object.keys(algorithms), 'limiter', 'rate-limiter-flexible'].filter((name) =>
    isWanted(`Algorithms: ${name}`),
  );
  const oneKey = await speeds(names.map((name) => ({ name, keyCount: 1 })));
  const someKeys = await speeds(names.map((name) => ({ name, keyCount: 10_000 })));
  const rows = [];
  for (const [index, name] of names.entries()) {
    const manyKeys = (calls: number, keyCount: number) => run('manyKeys', { name, calls, keyCount });
    const { bytes, perSecond } = await manyKeys(1, 1_000_000);
    // A quarter as many keys fill the table of keys just as far.
    const longer =
      name === 'slidingWindow' ? `; ${Math.round((await manyKeys(10, 250_000)).bytes)} with ten entries` : '';
    rows.push({
      Entrant: name,
      '1 key': millions(median(oneKey[index])),
      '10,000 keys': millions(median(someKeys[index])),
      '1,000,000 keys': millions(perSecond),
      'Bytes a key': Math.round(bytes) + longer,
    });
  }
  return rows;
}

async function fullWindow() {
  if (!isWanted('A full window')) return [];
  const [small, large] = await speeds([{ fullWindow: 100 }, { fullWindow: 1_000_000 }], {
    warmUp: 1_200_000,
  });
  const nanos = (rates: number[]) => Math.round(1e9 / median(rates));
  return [
    { 'Limit 100': nanos(small), 'Limit 1,000,000': nanos(large), Ratio: times(medianRatio(small, large)) },
  ];
}

// With priorities or aborts, p-queue's time grows with the square of the waiters, so it is left out at the larger sizes.
const WAITERS = [
  { title: '10,000, all alike', count: 10_000 },
  { title: '100,000, all alike', count: 100_000 },
  { title: '400,000, all alike', count: 400_000, isAlone: true, isSlow: true },
  { title: '100,000 in three priorities', count: 100_000, priorities: 3, isSlow: true },
  { title: '10,000, half aborting', count: 10_000, halfAbort: true },
  { title: '100,000, half aborting', count: 100_000, halfAbort: true, isAlone: true, isSlow: true },
];

async function waiters() {
  const rows = [];
  for (const { title, isAlone, isSlow, ...shape } of WAITERS.filter(({ title }) =>
    isWanted(`Waiters: ${title}`),
  )) {
    const names = isAlone
      ? ['tokenweir']
      : ['tokenweir', 'p-queue', ...(shape.priorities || shape.halfAbort ? [] : ['floor'])];
    const [ours, theirs, floor] = await takeTurns(names, isSlow ? Math.ceil(rounds / 2) : rounds, (name) =>
      run('waiters', { name, ...shape }),
    );
    rows.push({
      Waiters: title,
      tokenweir: Math.round(median(ours)),
      'p-queue': theirs ? Math.round(median(theirs)) : '',
      Faster: theirs ? times(medianRatio(theirs, ours)) : '',
      "The floor's ratio": floor ? times(medianRatio(theirs, floor)) : '',
    });
  }
  return rows;
}

async function fairness() {
  if (!isWanted('Fairness')) return [];
  const { mostAhead, worstShareError } = await run('fairness');
  return [
    {
      "Most of a flood's calls ahead of a light tenant's": mostAhead,
      'Worst error in a share (weights 1, 2, 5)': `${(worstShareError * 100).toFixed(2)}%`,
    },
  ];
}

const TABLES = {
  'Peers: tokenBucket at 10,000 keys, in millions of decisions a second': againstPeers,
  "Algorithms: millions of decisions a second, and bytes at a million keys beyond the key's own string":
    byAlgorithm,
  'A full window: nanoseconds a decision of slidingWindow': fullWindow,
  'Waiters: milliseconds to join and drain through one slot, from a cold start': waiters,
  Fairness: fairness,
};

printMachine();
for (const [title, measureRows] of Object.entries(TABLES)) {
  const rows = await measureRows();
  if (rows.length > 0) printTable(title, rows);
}
