import { DAY_MS, MINUTE_MS } from '../time/duration.js';
import type { Throttled } from './account.js';
import { errorResponse, QUOTA_EXCEEDED } from './error-responses.js';
import { goDuration } from './limit-headers.js';
import type { CannedResponse, ErrorFamily } from './options.js';
import type { QuotaReading } from './quota.js';

/** A call that a rate limit refused. */
interface RateLimitHit extends Throttled {
  readonly reading: QuotaReading;
  readonly model: string;
  readonly nowMs: number;
}

const periodOf = ({ periodMs }: QuotaReading): string =>
  periodMs === DAY_MS ? 'day' : periodMs === MINUTE_MS ? 'minute' : 'second';

const retryAfter = (waitMs: number): Record<string, string> =>
  waitMs === Infinity ? {} : { 'retry-after': `${Math.ceil(waitMs / 1000)}` };

/** OpenAI's wording, which Groq follows. */
function detailedMessage(
  { reading, requested, waitMs }: RateLimitHit,
  subject: string,
  period: string,
): [string, object] {
  const type = reading.unit === 'requests' ? 'requests' : 'tokens';
  const initials = `${type[0]}P${period[0]}`.toUpperCase();
  const limit = `for ${subject} on ${type} per ${period} (${initials}): Limit ${reading.limit}`;
  const message =
    waitMs === Infinity
      ? `Request too large ${limit}, Requested ${requested}. The input or output tokens must be reduced in order to run successfully.`
      : `Rate limit reached ${limit}, Used ${reading.limit - reading.remaining}, Requested ${requested}. Please try again in ${goDuration(Math.ceil(waitMs))}.`;
  return [message, { type, code: 'rate_limit_exceeded' }];
}

function openai(hit: RateLimitHit): CannedResponse {
  const { model, reading, waitMs } = hit;
  const period = periodOf(reading).replace('minute', 'min');
  return {
    ...errorResponse('openai', 429, ...detailedMessage(hit, `${model} in organization org-sandbox`, period)),
    headers: waitMs === Infinity ? {} : { ...retryAfter(waitMs), 'retry-after-ms': `${Math.ceil(waitMs)}` },
  };
}

function groq(hit: RateLimitHit): CannedResponse {
  const { model, reading, waitMs } = hit;
  const subject = `model \`${model}\` in organization \`org_sandbox\` service tier \`on_demand\``;
  return {
    ...errorResponse(
      'groq',
      waitMs === Infinity ? 413 : 429,
      ...detailedMessage(hit, subject, periodOf(reading)),
    ),
    headers: retryAfter(waitMs),
  };
}

/** Azure tells a call that can never fit to come back in a day. */
function azure({ reading, waitMs }: RateLimitHit): CannedResponse {
  const headers = retryAfter(Math.min(waitMs, DAY_MS));
  const kind = reading.unit === 'requests' ? 'call' : 'token';
  const message = `Requests to the ChatCompletions_Create Operation have exceeded ${kind} rate limit of your current pricing tier. Please retry after ${headers['retry-after']} seconds.`;
  return { ...errorResponse('azure', 429, message), headers };
}

function anthropic({ reading, model, waitMs }: RateLimitHit): CannedResponse {
  const unit = reading.unit === 'tokens' ? 'input tokens' : reading.unit;
  const limit = `${reading.limit.toLocaleString('en-US')} ${unit} per ${periodOf(reading)}`;
  const message = `This request would exceed your organization's rate limit of ${limit} (org: sandbox, model: ${model}).`;
  return {
    ...errorResponse('anthropic', 429, message),
    headers: { ...retryAfter(waitMs === Infinity ? MINUTE_MS : waitMs), 'x-should-retry': 'true' },
  };
}

/** Gemini's delay is cut to whole seconds, and is under a minute even when waiting that long cannot help. */
function gemini({ reading, model, waitMs, nowMs }: RateLimitHit): CannedResponse {
  const delayMs = waitMs <= MINUTE_MS ? waitMs : MINUTE_MS - (nowMs % MINUTE_MS);
  const period = periodOf(reading).replace(/^./, (initial) => initial.toUpperCase());
  const [metric, quotaId] =
    reading.unit === 'requests'
      ? ['requests', `GenerateRequestsPer${period}PerProjectPerModel`]
      : ['input_token_count', `GenerateContentPaidTierInputTokensPerModelPer${period}`];
  const quotaMetric = `generativelanguage.googleapis.com/generate_content_paid_tier_${metric}`;
  const quotaDimensions = { model, location: 'global' };
  const message = `${QUOTA_EXCEEDED}\n* Quota exceeded for metric: ${quotaMetric}, limit: ${reading.limit}, model: ${model}\nPlease retry in ${(delayMs / 1000).toFixed(6)}s.`;
  const details = [
    {
      '@type': 'type.googleapis.com/google.rpc.QuotaFailure',
      violations: [{ quotaMetric, quotaId, quotaDimensions, quotaValue: `${reading.limit}` }],
    },
    { '@type': 'type.googleapis.com/google.rpc.RetryInfo', retryDelay: `${Math.floor(delayMs / 1000)}s` },
  ];
  return errorResponse('gemini', 429, message, { details });
}

function openrouter({ reading, waitMs, nowMs }: RateLimitHit): CannedResponse {
  const headers = {
    'X-RateLimit-Limit': `${reading.limit}`,
    'X-RateLimit-Remaining': `${reading.remaining}`,
    'X-RateLimit-Reset': `${Math.ceil(nowMs + Math.min(waitMs, reading.periodMs))}`,
  };
  const message = `Rate limit exceeded: free-models-per-${periodOf(reading).replace('minute', 'min')}.`;
  return errorResponse('openrouter', 429, message, { metadata: { headers, provider_name: null } });
}

function cerebras({ reading }: RateLimitHit): CannedResponse {
  const [kind, code] = reading.unit === 'requests' ? ['Requests', 'request'] : ['Tokens', 'token'];
  const fields = { type: 'too_many_requests_error', param: 'quota', code: `${code}_quota_exceeded` };
  return errorResponse('cerebras', 429, `${kind} per ${periodOf(reading)} limit exceeded.`, fields);
}

const RESPONSES: Record<ErrorFamily, (hit: RateLimitHit) => CannedResponse> = {
  openai,
  azure,
  anthropic,
  gemini,
  groq,
  openrouter,
  cerebras,
  mistral: () => errorResponse('mistral', 429, 'Rate limit exceeded', { type: 'rate_limited', code: '1300' }),
  plain: () => errorResponse('plain', 429),
};

/** How a provider says that a limit was reached. None of them explains a limit on open calls. */
export function throttledResponse(
  family: ErrorFamily,
  throttled: Throttled,
  model: string,
  nowMs: number,
): CannedResponse {
  const { reading } = throttled;
  return reading ? RESPONSES[family]({ ...throttled, reading, model, nowMs }) : errorResponse(family, 429);
}
