// Embeds each line of a file, within a budget that is kept in SQLite. Stop it at any time and run it again:
// it goes on where it was, and what it spent before still counts.
import { appendFileSync, readFileSync, truncateSync } from 'node:fs';
import OpenAI from 'openai';
import { budget } from 'tokenweir';
import { paced } from 'tokenweir/ai';
import { sqliteStore } from 'tokenweir/sqlite';

const LINES_PER_CALL = 16;
const CALLS_AT_ONCE = 4;

const [input, usd = '5'] = process.argv.slice(2);
if (!input) {
  console.error('Usage: embed-on-a-budget.ts FILE [DOLLARS]');
  process.exit(2);
}
const output = `${input}.embeddings.jsonl`;

/** The texts in the output so far. A line that a crash cut short is dropped. */
function finishedTexts(): Set<string> {
  const bytes = readFileSync(output, { flag: 'a+' });
  const whole = bytes.subarray(0, bytes.lastIndexOf('\n') + 1);
  truncateSync(output, whole.length);
  return new Set(
    whole
      .toString()
      .split('\n')
      .slice(0, -1)
      .map((line) => JSON.parse(line).text),
  );
}

const texts = new Set(
  readFileSync(input, 'utf8')
    .split('\n')
    .map((line) => line.trim()),
);
const finished = finishedTexts();
const pending = [...texts].filter((text) => text !== '' && !finished.has(text));

const store = sqliteStore({ path: `${input}.budget.db` });
const openai = new OpenAI({
  ...paced({
    name: 'embeddings',
    store,
    provider: 'openai',
    limits: { spend: budget({ limit: Number(usd) }) },
  }),
});

let stopReason: string | undefined;
// Calls that are under way will be billed, so the first Ctrl-C lets them finish.
process.once('SIGINT', () => {
  stopReason = 'Interrupted.';
});

async function work(): Promise<void> {
  while (pending.length > 0 && !stopReason) {
    const batch = pending.splice(0, LINES_PER_CALL);
    try {
      const { data } = await openai.embeddings.create({ model: 'text-embedding-3-small', input: batch });
      const lines = data.map(
        ({ index, embedding }) => `${JSON.stringify({ text: batch[index], embedding })}\n`,
      );
      appendFileSync(output, lines.join(''));
      for (const text of batch) finished.add(text);
      console.log(`${finished.size} embedded`);
    } catch (error) {
      // The budget's refusal comes as a 402, which says what was spent.
      stopReason = (error as Error).message;
    }
  }
}

await Promise.all(Array.from({ length: CALLS_AT_ONCE }, work));
await store.close();
console.log(stopReason ? `${stopReason} Run it again to go on.` : `All ${finished.size} are in ${output}`);
process.exitCode = stopReason ? 1 : 0;
