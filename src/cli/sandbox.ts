import { Command, InvalidArgumentError, Option } from 'commander';
import { ERROR_FAMILIES, HEADER_FAMILIES, type SandboxOptions } from '../sandbox/options.js';
import { port } from './port.js';

interface Flags
  extends Pick<
    SandboxOptions,
    'spent' | 'stranger' | 'chargeMaxTokens' | 'headers' | 'errors' | 'firstTokenMs' | 'perTokenMs' | 'seed'
  > {
  port: number;
  rpm: number;
  tpm: number;
  rpd?: number;
  outputTpm?: number;
  concurrency?: number;
  window?: boolean;
  failRate?: number;
}

export function sandboxCommand(): Command {
  return new Command('sandbox')
    .description(
      'Run a practice provider that speaks the OpenAI, Anthropic and Gemini APIs and needs no key.',
    )
    .option('--port <number>', 'the port on 127.0.0.1, or 0 for any that is free', port, 8788)
    .option('--rpm <number>', 'requests a minute, for each key and model', amount, 500)
    .option('--tpm <number>', 'tokens a minute', amount, 30_000)
    .option('--rpd <number>', 'requests a day', amount)
    .option('--output-tpm <number>', 'output tokens a minute', amount)
    .option('--concurrency <number>', 'open calls', amount)
    .option('--window', 'reset limits when the minute ends, instead of refilling them steadily')
    .option('--charge-max-tokens', 'count max_tokens against the token limit')
    .option('--spent <share>', 'the share of each limit that starts spent', share)
    .option('--stranger <share>', 'the share of each limit that somebody else takes', share)
    .addOption(new Option('--headers <family>', 'whose rate-limit headers to send').choices(HEADER_FAMILIES))
    .addOption(new Option('--errors <family>', 'whose error bodies to send').choices(ERROR_FAMILIES))
    .option('--first-token-ms <ms>', 'the time to the first token (default: 300)', amount)
    .option('--per-token-ms <ms>', 'the time for each token (default: 5)', amount)
    .option('--fail-rate <share>', 'the share of calls that get a 503', share)
    .option('--seed <number>', 'fixes what is random', amount)
    .action(run);
}

async function run({
  rpm,
  tpm,
  rpd,
  outputTpm,
  concurrency,
  window,
  failRate,
  ...rest
}: Flags): Promise<void> {
  const { startSandbox } = await import('../sandbox/server.js');
  const { url } = await startSandbox({
    ...rest,
    limits: {
      requestsPerMinute: rpm,
      requestsPerDay: rpd,
      tokensPerMinute: tpm,
      outputTokensPerMinute: outputTpm,
      concurrency,
    },
    refill: window ? 'window' : 'continuous',
    faultRates: { 503: failRate ?? 0 },
    keepRequests: 0,
  });
  const [requests, tokens] = [rpm, tpm].map((limit) => limit.toLocaleString('en-US'));
  console.log(`Sandbox listening on ${url}
It allows ${requests} requests and ${tokens} tokens a minute, and keeps count at ${url}/sandbox/stats

  curl -i ${url}/v1/chat/completions -H 'content-type: application/json' \\
    -d '{"model": "gpt-4.1", "messages": [{"role": "user", "content": "Hello"}]}'`);
}

/** Takes `30000`, `30,000` and `30_000`. */
function amount(text: string): number {
  if (/^(\d+|[1-9]\d{0,2}([,_]\d{3})+|\d*\.\d+)$/.test(text)) return Number(text.replace(/[,_]/g, ''));
  throw new InvalidArgumentError('Expected a number, 0 or more.');
}

function share(text: string): number {
  if (amount(text) <= 1) return amount(text);
  throw new InvalidArgumentError('Expected a share from 0 to 1.');
}
