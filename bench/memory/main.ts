// npm run bench:memory [-- speed peers bytes window waiters fairness]
import { compile, measure } from '../support/compile.js';
import { printMachine, printTable, times } from '../support/table.js';
import { algorithms, peers } from './entrants.js';

const compiled = compile(new URL('tasks.ts', import.meta.url));
const run = (task: string, parameters = {}) => measure(compiled, { task, ...parameters });
const millions = (perSecond: number) => (perSecond / 1e6).toFixed(2);
const everyone = [...Object.keys(algorithms), ...Object.keys(peers)];

/** Measures each in turn, several times over, and keeps the best: a slow spell of the machine only ever takes away. */
async function bests(task: string, entries: object[], rounds: number) {
  const results = entries.map((): number[] => []);
  for (let round = 0; round < rounds; round++) {
    for (const [index, entry] of entries.entries()) results[index].push(await run(task, entry));
  }
  const best = task === 'waiters' ? Math.min : Math.max;
  return results.map((values) => best(...values));
}

const parts = {
  async peers() {
    const pairs = [
      ['limiter', false],
      ["limiter's bare TokenBucket", false],
      ['rate-limiter-flexible', true],
    ] as const;
    const rows = [];
    for (const [peer, awaited] of pairs) {
      const [ours, theirs] = await bests(
        'speed',
        ['tokenBucket', peer].map((name) => ({ name, awaited, keyCount: 10_000 })),
        5,
      );
      rows.push({
        Call: awaited ? 'await tryAcquire' : 'tryAcquireSync',
        Ours: millions(ours),
        Peer: peer,
        Theirs: millions(theirs),
        Ratio: times(ours / theirs),
      });
    }
    printTable('tokenBucket at 10,000 keys, millions of decisions a second', rows);
  },

  async speed() {
    const rows = [];
    for (const name of everyone) {
      const row = { Entrant: name };
      for (const keyCount of [1, 10_000, 1_000_000]) {
        row[`${keyCount.toLocaleString('en-US')} keys`] = millions(
          await run('speed', { name, keyCount, awaited: name === 'rate-limiter-flexible' }),
        );
      }
      rows.push(row);
    }
    printTable('Millions of decisions a second (synchronous, but for rate-limiter-flexible)', rows);
  },

  async bytes() {
    const rows = [];
    const cases = [
      ...everyone.map((name) => ({ name, calls: 1 })),
      ...[2, 3, 10].map((calls) => ({ name: 'slidingWindow', calls })),
    ];
    for (const { name, calls } of cases) {
      const bytes = Math.round(await run('bytesPerKey', { name, calls, keyCount: 1_000_000 }));
      rows.push({ Entrant: name, 'Calls a key': calls, Bytes: bytes });
    }
    printTable("Bytes a key at 1,000,000 keys, beyond the key's own string", rows);
  },

  async window() {
    const [small, large] = await bests('fullWindow', [{ limit: 100 }, { limit: 1_000_000 }], 2);
    printTable('A full slidingWindow, nanoseconds a decision', [
      {
        'Limit 100': Math.round(1e9 / small),
        'Limit 1,000,000': Math.round(1e9 / large),
        Ratio: times(small / large),
      },
    ]);
  },

  async waiters() {
    // With priorities or aborts, p-queue's time grows with the square of the waiters, so it is left out at the larger sizes.
    const cases = [
      ['alike', {}, [10_000, 100_000], [400_000]],
      ['3 priorities', { priorities: 3 }, [100_000], []],
      ['half abort', { halfAbort: true }, [10_000], [100_000, 400_000]],
    ] as const;
    const rows = [];
    for (const [label, shape, withPeer, alone] of cases) {
      for (const count of [...withPeer, ...alone]) {
        const names = withPeer.some((each) => each === count) ? ['tokenweir', 'p-queue'] : ['tokenweir'];
        const rounds = label === 'alike' && count <= 100_000 ? 5 : 1;
        const [ours, theirs] = await bests(
          'waiters',
          names.map((name) => ({ name, count, ...shape })),
          rounds,
        );
        const peer = theirs ? { 'p-queue ms': Math.round(theirs), Faster: times(theirs / ours) } : {};
        rows.push({
          Calls: label,
          Waiters: count,
          'Our ms': Math.round(ours),
          'µs each': ((ours / count) * 1000).toFixed(1),
          ...peer,
        });
      }
    }
    printTable('Waiters that join and drain through one slot', rows);
  },

  async fairness() {
    const { mostAhead, worstShareError } = await run('fairness');
    printTable('Fairness', [
      {
        "Most of a flood's calls ahead of a light tenant's": mostAhead,
        'Worst error in a share (weights 1, 2, 5)': `${(worstShareError * 100).toFixed(2)}%`,
      },
    ]);
  },
};

printMachine();
for (const part of process.argv.length > 2 ? process.argv.slice(2) : Object.keys(parts)) await parts[part]();
