import type { QuotaReadings } from './account.js';
import type { HeaderFamily } from './options.js';
import type { QuotaReading } from './quota.js';

type Headers = Record<string, string>;
type Field = (reading: QuotaReading) => string | number;

/** What the provider knew when it admitted or refused a call. */
export interface Admission {
  readonly readings: QuotaReadings;
  readonly nowMs: number;
  readonly chargedTokens: number;
  readonly streamed: boolean;
}

/** As Go prints a duration: `0s`, `12ms`, `8.64s`, `20m52.666s`. */
export function goDuration(durationMs: number): string {
  const ms = Math.floor(durationMs + 1e-6);
  if (ms > 0 && ms < 1000) return `${ms}ms`;
  const hours = ms >= 3_600_000 ? `${Math.floor(ms / 3_600_000)}h` : '';
  const minutes = ms >= 60_000 ? `${Math.floor(ms / 60_000) % 60}m` : '';
  return `${hours}${minutes}${(ms % 60_000) / 1000}s`;
}

const limit: Field = (reading) => reading.limit;
const remaining: Field = (reading) => reading.remaining;
const goReset: Field = (reading) => goDuration(reading.fullInMs);
const renewalperiod: Field = (reading) => reading.periodMs / 1000;
const wholeSecondsToFull: Field = (reading) => Math.ceil(reading.fullInMs / 1000);

/** One header for each field of each reading that exists. */
function table(
  readings: Record<string, QuotaReading | undefined>,
  fields: Record<string, Field>,
  nameOf = (field: string, dimension: string): string => `x-ratelimit-${field}-${dimension}`,
): Headers {
  const headers: Headers = {};
  for (const [dimension, reading] of Object.entries(readings)) {
    if (!reading) continue;
    for (const [field, value] of Object.entries(fields))
      headers[nameOf(field, dimension)] = `${value(reading)}`;
  }
  return headers;
}

function requestsAndTokens(readings: QuotaReadings): Record<'requests' | 'tokens', QuotaReading | undefined> {
  return {
    requests: readings.requestsPerMinute ?? readings.requestsPerDay ?? readings.requestsPerSecond,
    tokens: readings.tokensPerMinute ?? readings.inputTokensPerMinute,
  };
}

function azure({ readings }: Admission, reset: Field): Headers {
  return table(requestsAndTokens(readings), { limit, remaining, reset, renewalperiod });
}

function anthropic({ readings, nowMs }: Admission): Headers {
  const rounded = (reading: QuotaReading | undefined): QuotaReading | undefined =>
    reading && {
      ...reading,
      remaining: Math.min(reading.limit, Math.round(reading.remaining / 1000) * 1000),
    };
  const input = rounded(readings.inputTokensPerMinute ?? readings.tokensPerMinute);
  const output = rounded(readings.outputTokensPerMinute);
  const both = input &&
    output && {
      ...input,
      limit: input.limit + output.limit,
      remaining: input.remaining + output.remaining,
      fullInMs: Math.min(input.fullInMs, output.fullInMs),
    };
  const reset: Field = ({ fullInMs }) => new Date(nowMs + fullInMs).toISOString().replace(/\.\d+/, '');
  return table(
    { requests: readings.requestsPerMinute, 'input-tokens': input, 'output-tokens': output, tokens: both },
    { limit, remaining, reset },
    (field, dimension) => `anthropic-ratelimit-${dimension}-${field}`,
  );
}

function mistral({ readings, chargedTokens, streamed }: Admission): Headers {
  const tokens = streamed ? undefined : readings.tokensPerMinute;
  return {
    ...table({ 'req-minute': readings.requestsPerMinute, 'tokens-minute': tokens }, { limit, remaining }),
    ...(tokens && { 'x-ratelimit-tokens-query-cost': `${chargedTokens}` }),
  };
}

/** The draft registers no unit for tokens, so only limits on requests show. */
function ietf({ readings }: Admission, remainingName: string, resetName: string): Headers {
  const policies = Object.entries(readings).filter(([, reading]) => reading.unit === 'requests');
  if (policies.length === 0) return {};
  const list = (parameters: Field): string =>
    policies.map(([name, reading]) => `"${name}";${parameters(reading)}`).join(', ');
  return {
    'ratelimit-policy': list((reading) => `q=${reading.limit};w=${renewalperiod(reading)}`),
    ratelimit: list(
      (reading) => `${remainingName}=${reading.remaining};${resetName}=${wholeSecondsToFull(reading)}`,
    ),
  };
}

export const LIMIT_HEADERS: Record<HeaderFamily, (admission: Admission) => Headers> = {
  openai: ({ readings }) => table(requestsAndTokens(readings), { limit, remaining, reset: goReset }),
  azure: (admission) => azure(admission, ({ fullInMs }) => Math.round(fullInMs)),
  'azure-seconds': (admission) => azure(admission, ({ fullInMs }) => Math.floor(fullInMs / 1000)),
  'azure-remaining': ({ readings }) => table(requestsAndTokens(readings), { remaining }),
  anthropic,
  groq: ({ readings }) =>
    table(
      { requests: readings.requestsPerDay, tokens: readings.tokensPerMinute },
      { limit, remaining, reset: goReset },
    ),
  mistral,
  cerebras: ({ readings }) =>
    table(
      { 'requests-day': readings.requestsPerDay, 'tokens-minute': readings.tokensPerMinute },
      { limit, remaining, reset: ({ fullInMs }) => (fullInMs / 1000).toFixed(6) },
    ),
  together: ({ readings }) =>
    table(
      { requests: readings.requestsPerSecond ?? readings.requestsPerMinute },
      { limit, remaining, reset: wholeSecondsToFull },
      (field) => `x-ratelimit-${field}`,
    ),
  // xAI's `remaining` stays at the limit, whatever has been used.
  xai: ({ readings }) => table(requestsAndTokens(readings), { limit, remaining: limit }),
  ietf: (admission) => ietf(admission, 'r', 't'),
  'ietf-12': (admission) => ietf(admission, 'a', 'w'),
  none: () => ({}),
};
