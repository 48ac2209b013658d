// One burst of calls through the bare OpenAI SDK and through tokenweir, each against a sandbox of its own.
import { clearScreenDown, moveCursor } from 'node:readline';
import OpenAI, { type ClientOptions } from 'openai';
import { paced } from 'tokenweir/ai';
import { startSandbox } from 'tokenweir/testing';
import { printTable } from '../bench/support/table.js';

const CALLS = 400;
const LIMITS = { tokensPerMinute: 300_000, requestsPerMinute: 1000 };
const BAR_WIDTH = 30;

/** From 200 to 1,900 tokens, asking for 20 to 220: together, a third more than a minute allows. */
const prompts = Array.from({ length: CALLS }, (_, index) => {
  const words = 160 + ((index * 7919) % 1360);
  return `[sandbox output=${20 + ((index * 37) % 200)}]${' word'.repeat(words)}`;
});

async function enter(name: string, options: ClientOptions) {
  const sandbox = await startSandbox({ limits: LIMITS, keepRequests: 0 });
  const openai = new OpenAI({ baseURL: `${sandbox.url}/v1`, apiKey: 'sk-sandbox', ...options });
  const tally = { name, answered: 0, failed: 0, seconds: 0, stats: sandbox.stats };

  async function ask(content: string) {
    try {
      await openai.chat.completions.create({ model: 'gpt-4.1', messages: [{ role: 'user', content }] });
      tally.answered++;
    } catch {
      tally.failed++;
    }
  }

  async function run() {
    const startMs = performance.now();
    await Promise.all(prompts.map(ask));
    tally.seconds = (performance.now() - startMs) / 1000;
    await sandbox.close();
  }

  return { tally, run };
}

const entrants = [await enter('Bare SDK', {}), await enter('With paced()', paced())];
const tallies = entrants.map(({ tally }) => tally);

function progressLine({ name, answered, failed, stats }: (typeof tallies)[number]) {
  const cells = (calls: number) => Math.round((BAR_WIDTH * calls) / CALLS);
  const bar = '█'
    .repeat(cells(answered))
    .padEnd(cells(answered + failed), '×')
    .padEnd(BAR_WIDTH, '·');
  return `${name.padEnd(12)} ${bar} ${answered} answered, ${failed} failed, ${stats().rateLimited} 429s`;
}

/** Redraws in place on a terminal, and prints afresh into a file or a pipe. */
function showProgress({ redraw }: { redraw: boolean }) {
  if (redraw) {
    moveCursor(process.stdout, 0, -tallies.length);
    clearScreenDown(process.stdout);
  }
  // A line that wrapped would put the next redraw out of place.
  for (const tally of tallies) console.log(progressLine(tally).slice(0, process.stdout.columns || undefined));
}

const tokens = LIMITS.tokensPerMinute.toLocaleString('en-US');
console.log(`${CALLS} calls at once, to a practice provider that allows ${tokens} tokens a minute.\n`);
const redraw = process.stdout.isTTY;
showProgress({ redraw: false });
const ticker = setInterval(showProgress, redraw ? 100 : 5000, { redraw });
await Promise.all(entrants.map(({ run }) => run()));
clearInterval(ticker);
showProgress({ redraw });

printTable(
  'The only difference is `new OpenAI({ ...paced() })`. It was told no limits.',
  tallies.map(({ name, answered, failed, seconds, stats }) => ({
    Client: name,
    Answered: answered,
    Failed: failed,
    '429s': stats().rateLimited,
    Time: `${seconds.toFixed(1)} s`,
  })),
);
