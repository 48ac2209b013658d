import { setFlagsFromString } from 'node:v8';
import { Command, InvalidArgumentError, Option } from 'commander';
import { type BatchOptions, DEFAULT_MAX_TOKENS } from '../batch/options.js';
import { parsePrice } from './flags.js';

type Flags = Omit<BatchOptions, 'input'>;

const PROMPT_FLAGS = ['model', 'system', 'systemFile', 'maxTokens', 'schema', 'idColumn'] as const;
const UPSTREAM_FLAGS = ['provider', 'keyEnv', 'price'] as const;
/** Under npm or npx one Ctrl-C arrives twice, from the terminal and from npm. Signals this close together count as one. */
const SAME_SIGNAL_WITHIN_MS = 500;

/**
 * These keep a job of 200,000 rows under 200 MB, where V8's defaults take over 350. They cost processor time, but a job
 * mostly waits for its provider. They must be set before the job's code is loaded.
 */
const SMALL_HEAP_FLAGS = [
  // The heap would otherwise grow to four times what is in use.
  '--heap-growing-percent=30',
  // The space for new objects would grow to 32 MB.
  '--semi-space-growth-factor=1',
  // undici's WebAssembly parser would be compiled a second time, by the optimising compiler.
  '--liftoff-only',
];

const EXAMPLES = `
Examples:
  tokenweir batch requests.jsonl --out results.jsonl --upstream https://api.openai.com --budget 20
  tokenweir batch reviews.csv --out results.jsonl --config tokenweir.yaml \\
    --model gpt-4.1-mini --prompt 'Classify: {{text}}' --dry-run

The same command, run again, goes on where it stopped and retries the rows that failed.
It exits with 0 only when every row has been answered.`;

export function batchCommand(): Command {
  return new Command('batch')
    .description('Send a file of requests or rows as fast as the limits allow, and resume if it is stopped.')
    .argument('<input>', "OpenAI's or Anthropic's batch lines; or with --prompt, rows of CSV or JSON Lines")
    .option('-o, --out <file>', "the answers, as lines in OpenAI's batch format")
    .option('--csv <file>', "also write the answers as CSV, beside the input's columns")
    .option('--budget <dollars>', 'the most that the job may cost, over all its runs', parseDollars)
    .option('--dry-run', 'send nothing, and show the rows, tokens, cost and first request')
    .optionsGroup('Where the calls go:')
    .addOption(
      new Option(
        '--upstream <url>',
        'one provider, with the key in its usual variable, such as OPENAI_API_KEY',
      ).conflicts('config'),
    )
    .option('--key-env <variable>', 'another variable that holds the key')
    .addOption(
      new Option(
        '--provider <name>',
        "whose API, prices and key apply, where the URL is not the provider's own",
      ).choices(['openai', 'azure', 'anthropic', 'gemini']),
    )
    .option(
      '--price <model=input/output>',
      'dollars per million tokens, as in llama-*=0.2/0.6; may be repeated',
      parsePrice,
    )
    .option(
      '-c, --config <file>',
      "the gateway's file, with its pools, prices, limits and store (default: tokenweir.yaml)",
    )
    .optionsGroup('Making a call of each row:')
    .option('--model <name>', 'the model to ask')
    .addOption(
      new Option('--prompt <text>', "what to ask, with {{column}} for a row's cell").conflicts('promptFile'),
    )
    .option('--prompt-file <file>', 'the prompt, from a file')
    .addOption(new Option('--system <text>', 'a system prompt').conflicts('systemFile'))
    .option('--system-file <file>', 'the system prompt, from a file')
    .option('--max-tokens <number>', `the longest answer (default: ${DEFAULT_MAX_TOKENS})`, parseTokens)
    .option('--schema <file>', 'a JSON schema that each answer must fit')
    .option('--id-column <name>', "each row's id (default: custom_id or id, or else the row's number)")
    .option('--no-id-column', 'number the rows, although a column is named id')
    .option('--encoding <name>', 'of the input, such as utf-16le or windows-1252 (default: utf-8)')
    .addHelpText('after', EXAMPLES)
    .action(run);
}

async function run(input: string, flags: Flags, command: Command): Promise<void> {
  const refuseWithout = (needed: string, names: readonly (keyof Flags)[]): void => {
    const given = command.options.find((option) =>
      names.some((name) => name === option.attributeName() && flags[name] !== undefined),
    );
    if (given) command.error(`error: ${given.long} needs ${needed}`);
  };
  if (flags.out === undefined && !flags.dryRun)
    command.error('error: give a file for the answers, as in --out results.jsonl');
  if ((flags.prompt ?? flags.promptFile) === undefined)
    refuseWithout('--prompt. A batch line carries its own request', PROMPT_FLAGS);
  if (flags.upstream === undefined)
    refuseWithout("--upstream. The gateway's file has a setting for it", UPSTREAM_FLAGS);

  for (const flag of SMALL_HEAP_FLAGS) setFlagsFromString(flag);
  const { runBatch } = await import('../batch/run.js');
  const { stdout, stderr, env } = process;
  // A pipe that closes, as after `| head`, must not end the job.
  for (const stream of [stdout, stderr]) stream.on('error', () => {});
  process.exitCode = await runBatch({ ...flags, input }, { stdout, stderr, env, interruption });
}

/** The first signal stops the job cleanly, and a second ends the process. */
function interruption(): AbortSignal {
  const controller = new AbortController();
  let firstAtMs = Infinity;
  const interrupt = (): void => {
    if (Date.now() - firstAtMs > SAME_SIGNAL_WITHIN_MS) process.exit(130);
    firstAtMs = Math.min(firstAtMs, Date.now());
    controller.abort();
  };
  process.on('SIGINT', interrupt).on('SIGTERM', interrupt);
  return controller.signal;
}

function parseDollars(text: string): number {
  const usd = /^\$?(?:\d+\.?\d*|\.\d+)$/.test(text) ? Number(text.replace('$', '')) : 0;
  if (usd > 0 && usd <= 9e6) return usd;
  throw new InvalidArgumentError(
    'Expected dollars above 0, such as 20 or 0.50, with no $ for the shell to read.',
  );
}

function parseTokens(text: string): number {
  if (/^[1-9]\d{0,8}$/.test(text)) return Number(text);
  throw new InvalidArgumentError('Expected a whole number above 0, such as 200.');
}
