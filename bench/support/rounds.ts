// Entrants live in processes of their own and take turns in short rounds, so that a slow spell of the machine falls on all.
import { fork } from 'node:child_process';
import { once } from 'node:events';
import { parseArgs } from 'node:util';
import { median } from './table.js';

/** `--only` keeps the rows whose titles hold its text. */
export function readFlags(defaults: { rounds: number; seconds?: number }) {
  const text = { type: 'string' } as const;
  const { values } = parseArgs({ options: { rounds: text, seconds: text, only: text } });
  return {
    rounds: Number(values.rounds ?? defaults.rounds),
    seconds: Number(values.seconds ?? defaults.seconds),
    isWanted: (title: string) => title.toLowerCase().includes(values.only?.toLowerCase() ?? ''),
  };
}

/** Starts a compiled script that calls `answerWith`, with `task` as JSON in its first argument. */
export async function startEntrant(compiled: string, task: object) {
  const child = fork(compiled, [JSON.stringify(task)], { execArgv: [], env: { NODE_ENV: 'production' } });
  const exited = once(child, 'exit');
  const failed = exited.then(() => Promise.reject(new Error(`The entrant ${JSON.stringify(task)} ended`)));
  const reply = async () => (await Promise.race([once(child, 'message'), failed]))[0];
  await reply();
  return {
    ask(question: object) {
      child.send(question);
      return reply();
    },
    async stop() {
      child.disconnect();
      await exited;
    },
  };
}

export type Entrant = Awaited<ReturnType<typeof startEntrant>>;

/** The entrant's side of `ask`. */
export function answerWith<Question>(answer: (question: Question) => unknown) {
  process.on('message', async (question: Question) => process.send?.((await answer(question)) as object));
  process.on('disconnect', () => process.exit());
  process.send?.('ready');
}

/** Returns each entrant's results, by round. Every other round goes in the opposite order. */
export async function takeTurns<One, Result>(
  entrants: One[],
  rounds: number,
  run: (entrant: One) => Promise<Result>,
) {
  const results = entrants.map((): Result[] => []);
  const turns = [...entrants.entries()];
  for (let round = 0; round < rounds; round++) {
    for (const [index, entrant] of round % 2 ? turns.toReversed() : turns)
      results[index].push(await run(entrant));
  }
  return results;
}

/** The median of the ratios within each round. */
export const medianRatio = (values: number[], bases: number[]) =>
  median(values.map((value, round) => value / bases[round]));
