import { Command, InvalidArgumentError, Option } from 'commander';
import type { UserPrice } from '../ai/cost/types.js';
import { numberIn } from '../simulate/input/numbers.js';
import type { SimulateJob } from '../simulate/run.js';
import { SCENARIOS } from '../simulate/scenarios.js';
import { UNITS } from '../simulate/traffic.js';
import { parseDuration } from '../time/duration.js';
import { parsePrice } from './flags.js';

const COLUMNS = {
  time: 'when each call arrived',
  input: 'its input tokens',
  cached: 'its input tokens that were read from a cache',
  output: 'its output tokens',
  tokens: 'its input and output tokens together',
  requests: 'how many requests it counts as',
  tenant: 'whose call it is',
  model: 'its model',
  cost: 'its cost in dollars',
};

type Flags = Omit<SimulateJob, 'file' | 'columns' | 'prices' | 'decimal'> &
  Partial<Record<`${keyof typeof COLUMNS}Column`, string>> & {
    price?: Record<string, UserPrice>;
    decimal?: 'point' | 'comma';
  };

export function simulateCommand(): Command {
  const command = new Command('simulate')
    .description('Replay traffic through every algorithm, to choose one and its limit.')
    .argument('[file]', 'CSV, TSV, JSON, JSON Lines or an access log; - or nothing for standard input')
    .option(
      '--limit <number>',
      'the limit; without it, the smallest that meets --max-wait is found',
      parseAmount,
    )
    .option('--per <duration>', "the limit's period (default: 1m)", checkDuration)
    .addOption(
      new Option(
        '--unit <unit>',
        'what the limit counts (default: requests, if the file counts them)',
      ).choices(UNITS),
    )
    .option('--burst <number>', "the token bucket's size (default: the limit)", parseAmount)
    .option('--max-wait <duration>', 'the p99 wait to stay under (default: 5s)', checkDuration)
    .addOption(
      new Option('--scenario <name>', 'made-up traffic, instead of a file').choices(Object.keys(SCENARIOS)),
    )
    .option('--seed <number>', "fixes a scenario's traffic", parseSeed, 1)
    .option(
      '--price <model=input/output>',
      'dollars per million tokens, as in gpt-*=2/8; may be repeated',
      parsePrice,
    )
    .option('--json', 'print the results as JSON')
    .option('--html <file>', 'also write a page with charts')
    .optionsGroup('Reading the file:');
  for (const [role, meaning] of Object.entries(COLUMNS)) command.option(`--${role}-column <name>`, meaning);
  return command
    .option('--row-covers <duration>', 'how much time each row totals; 0s if each is one call', checkDuration)
    .addOption(
      new Option(
        '--cached <place>',
        'where the file counts cached tokens: inside the input or beside it',
      ).choices(['inside', 'beside']),
    )
    .addOption(
      new Option('--time-unit <unit>', 'for times that are numbers').choices([
        's',
        'ms',
        'us',
        'ns',
        'excel',
      ]),
    )
    .addOption(
      new Option('--date-order <order>', 'for dates such as 01/02/2024').choices(['dmy', 'mdy', 'ymd']),
    )
    .addOption(new Option('--decimal <mark>', 'for numbers such as 1.234').choices(['point', 'comma']))
    .option('--encoding <name>', 'such as utf-16le or windows-1252 (default: utf-8)')
    .option('--skip-bad-rows', 'leave out rows that cannot be read, and say how many')
    .action(run);
}

async function run(file: string | undefined, flags: Flags, command: Command): Promise<void> {
  if (file !== undefined && flags.scenario) command.error('error: give a file or --scenario, not both');
  if (file === undefined && !flags.scenario && process.stdin.isTTY) {
    command.error('error: give a file of traffic, or try --scenario flash-sale');
  }
  const { runJob } = await import('../simulate/run.js');
  const roles = Object.keys(COLUMNS) as (keyof typeof COLUMNS)[];
  await runJob({
    ...flags,
    file,
    columns: Object.fromEntries(roles.map((role) => [role, flags[`${role}Column`]])),
    prices: flags.price,
    decimal: flags.decimal && (flags.decimal === 'point' ? '.' : ','),
  });
}

/** Takes `450000`, `450,000`, `450k` and `1.5M`. */
function parseAmount(text: string): number {
  const [, digits = '', suffix] = /^\$?(.*?)([kKM])?$/.exec(text.trim()) ?? [];
  const value = Number((numberIn(digits, '.') * (suffix ? (suffix === 'M' ? 1e6 : 1e3) : 1)).toPrecision(15));
  if (value >= 1e-6 && value <= 1e15) return value;
  throw new InvalidArgumentError('Expected a number above 0, such as 450000 or 450k.');
}

/** It has its own message, since the library's suggests a bare number of milliseconds, which a flag does not take. */
function checkDuration(text: string): string {
  try {
    parseDuration(text);
    return text;
  } catch {
    throw new InvalidArgumentError('Expected a duration with its unit, such as 500ms, 60s, 1m or 30d.');
  }
}

function parseSeed(text: string): number {
  if (/^\d{1,9}$/.test(text)) return Number(text);
  throw new InvalidArgumentError('Expected a whole number of up to nine digits.');
}
