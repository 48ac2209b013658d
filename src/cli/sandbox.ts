import { Command, InvalidArgumentError, Option } from 'commander';
import { ERROR_FAMILIES, HEADER_FAMILIES, type SandboxOptions } from '../sandbox/options.js';
import type { SandboxServer } from '../sandbox/server.js';
import { parsePort } from './flags.js';

interface Flags
  extends Pick<
    SandboxOptions,
    'spent' | 'stranger' | 'chargeMaxTokens' | 'headers' | 'errors' | 'firstTokenMs' | 'perTokenMs' | 'seed'
  > {
  port: number;
  rpm: number[];
  tpm: number[];
  rpd?: number;
  outputTpm?: number;
  concurrency?: number;
  window?: boolean;
  failRate?: number;
}

interface Deployment {
  name: string;
  server: SandboxServer;
  limitsText: string;
}

export function sandboxCommand(): Command {
  return new Command('sandbox')
    .description(
      'Run a practice provider that speaks the OpenAI, Anthropic and Gemini APIs and needs no key.',
    )
    .option('--port <number>', 'the port on 127.0.0.1, or 0 for any that is free', parsePort, 8788)
    .addOption(
      new Option('--rpm <numbers>', 'requests a minute, for each key and model')
        .argParser(parseAmounts)
        .default([500], '500'),
    )
    .addOption(
      new Option('--tpm <numbers>', 'tokens a minute; several, as in 1200000,800000, start a deployment each')
        .argParser(parseAmounts)
        .default([30_000], '30000'),
    )
    .option('--rpd <number>', 'requests a day', parseAmount)
    .option('--output-tpm <number>', 'output tokens a minute', parseAmount)
    .option('--concurrency <number>', 'open calls', parseAmount)
    .option('--window', 'reset limits when the minute ends, instead of refilling them steadily')
    .option('--charge-max-tokens', 'count max_tokens against the token limit')
    .option('--spent <share>', 'the share of each limit that starts spent', parseShare)
    .option('--stranger <share>', 'the share of each limit that somebody else takes', parseShare)
    .addOption(new Option('--headers <family>', 'whose rate-limit headers to send').choices(HEADER_FAMILIES))
    .addOption(new Option('--errors <family>', 'whose error bodies to send').choices(ERROR_FAMILIES))
    .option('--first-token-ms <ms>', 'the time to the first token (default: 300)', parseAmount)
    .option('--per-token-ms <ms>', 'the time for each token (default: 5)', parseAmount)
    .option('--fail-rate <share>', 'the share of calls that get a 503', parseShare)
    .option('--seed <number>', 'fixes what is random', parseAmount)
    .action(run);
}

async function run(flags: Flags): Promise<void> {
  const { rpm, tpm } = flags;
  const count = Math.max(rpm.length, tpm.length);
  if ([rpm, tpm].some(({ length }) => length !== 1 && length !== count))
    throw new Error('--rpm and --tpm must each have one value, or one for each deployment');
  const deployments: Deployment[] = [];
  try {
    for (let index = 0; index < count; index++) deployments.push(await startDeployment(flags, index));
  } catch (error) {
    await Promise.all(deployments.map(({ server }) => server.close()));
    throw error;
  }
  const [first] = deployments as [Deployment];
  console.log(count === 1 ? singleServerText(first) : poolText(deployments, first));
}

async function startDeployment(flags: Flags, index: number): Promise<Deployment> {
  const { startSandbox } = await import('../sandbox/server.js');
  const { port, rpm, tpm, rpd, outputTpm, concurrency, window, failRate, seed = 1, ...rest } = flags;
  const [requestsPerMinute = 0, tokensPerMinute = 0] = [rpm, tpm].map((each) => each[index] ?? each[0]);
  const server = await startSandbox({
    ...rest,
    port: port && port + index,
    seed: seed + index,
    limits: {
      requestsPerMinute,
      requestsPerDay: rpd,
      tokensPerMinute,
      outputTokensPerMinute: outputTpm,
      concurrency,
    },
    refill: window ? 'window' : 'continuous',
    faultRates: { 503: failRate ?? 0 },
    keepRequests: 0,
  });
  const [requests, tokens] = [requestsPerMinute, tokensPerMinute].map((limit) =>
    limit.toLocaleString('en-US'),
  );
  return {
    name: `sandbox${index + 1}`,
    server,
    limitsText: `${requests} requests and ${tokens} tokens a minute`,
  };
}

function singleServerText({ server: { url }, limitsText }: Deployment): string {
  return `Sandbox listening on ${url}
It allows ${limitsText}, and keeps count at ${url}/sandbox/stats

  curl -i ${url}/v1/chat/completions -H 'content-type: application/json' \\
    -d '{"model": "gpt-4.1", "messages": [{"role": "user", "content": "Hello"}]}'`;
}

function poolText(all: readonly Deployment[], first: Deployment): string {
  return `${all.map(({ server, limitsText }) => `Sandbox listening on ${server.url} with ${limitsText}`).join('\n')}

Each keeps count at /sandbox/stats. To pool them, save this as tokenweir.yaml and run \`tokenweir serve\`:

upstreams:
${all.map(({ name, server }) => `  ${name}: { url: "${server.url}", key: any }`).join('\n')}
pools:
  "*": [${all.map(({ name }) => name).join(', ')}]

To take one down for a while:

  curl -X POST '${first.server.url}/sandbox/outage?for=30s'`;
}

/** `30000`, `30,000` or `30_000`. */
const NUMBER = /^(?:0|[1-9]\d*|[1-9]\d{0,2}(?:(?:,\d{3})+|(?:_\d{3})+)|\d*\.\d+)$/;
/** Such as `600,000,300,000`, which is either one number or two. */
const AMBIGUOUS_COMMAS = /,\d{3},[1-9]\d\d,\d{3}/;

function parseAmount(text: string): number {
  if (NUMBER.test(text)) return Number(text.replace(/[,_]/g, ''));
  throw new InvalidArgumentError('Expected a number, 0 or more.');
}

/** `30,000` is one number. `500, 300` and `1200000,800000` are two, since their commas cannot be marking thousands. */
function parseAmounts(text: string): number[] {
  const parts = text
    .trim()
    .split(/,?\s+/)
    .flatMap((part) => (NUMBER.test(part) ? part : part.split(',')));
  if (parts.every((part) => NUMBER.test(part)) && !AMBIGUOUS_COMMAS.test(text)) return parts.map(parseAmount);
  throw new InvalidArgumentError(
    'Expected a number, or several with no commas inside them, as in 1200000,800000.',
  );
}

function parseShare(text: string): number {
  const share = parseAmount(text);
  if (share <= 1) return share;
  throw new InvalidArgumentError('Expected a share from 0 to 1.');
}
