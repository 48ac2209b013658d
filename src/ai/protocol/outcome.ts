import { calendarPeriods, type Periods } from '../../time/calendar.js';
import { DAY_MS } from '../../time/duration.js';
import { decode } from './bytes.js';
import { describe, type ProviderError, parseError, readError } from './error-body.js';
import { type NamedLimit, namedLimits, toReading } from './error-limits.js';
import {
  hasPaceLabel,
  hasQuotaLabel,
  isUnpaidQuota,
  namesShortPeriod,
  saysLongQuota,
  saysNoMoney,
  saysTooFast,
} from './error-words.js';
import { header, providerNowMs } from './header-values.js';
import { parseJson, textOf } from './json.js';
import { unitIn } from './reading.js';
import { readLimits } from './readings.js';
import { longest, statedResetMs, statedWaitMs } from './stated-wait.js';
import type { AiRequest, HeaderRecord, JsonObject, Outcome, OutcomeKind } from './types.js';

export interface RawResponse {
  status: number;
  headers: HeaderRecord;
  /** The text of an error's body. */
  body?: string | undefined;
}

/** What was sent, and where. The same error can mean one thing from one host, and another from the next. */
export interface Sent {
  request?: AiRequest | undefined;
  origin?: string;
  body?: string | Uint8Array | undefined;
}

/** If a provider asks for a longer wait than this, the caller gets the error by default, in place of a retry. */
export const LONG_WAIT_MS = 600_000;
/** When a quota of hours or more is spent and the provider does not say until when, look again after this long. */
const UNSTATED_LONG_WAIT_MS = 900_000;
/** An estimate must pass a quota by this much before the prompt is taken never to fit. */
const ESTIMATE_MARGIN = 1.15;

/** Anthropic limits how many new schemas it compiles. Calls that bring none are served as usual. */
const ABOUT_ONE_CALL = /schema_compilation/;
/** A strict validator does not always name the field that it refuses. */
const REFUSES_STREAM_OPTIONS =
  /stream_options|include_usage|extra (?:field|input|parameter)s|additional properties/i;
const CALLERS_FAULT =
  /invalid|bad.?request|validation|unsupported|not.?found|auth|permission|content_|context_|too_large|policy|safety|moderation|image|tool_use|residency/;
const LABEL_STATUSES: readonly (readonly [RegExp, number])[] = [
  [/resource_exhausted|usage_limit/, 429],
  [/overloaded|unavailable|capacity|system_resource/, 503],
  [/server_error|api_error|internal|timeout/, 500],
  [CALLERS_FAULT, 400],
];

let pacificDays: Periods | undefined;

/** What a response means for the call that got it. */
export function classify(
  { status, headers, body = '' }: RawResponse,
  nowMs: number,
  sent: Sent = {},
): Outcome {
  if (status >= 400) return classifyError(status, headers, parseError(body), nowMs, sent);
  const kind = status < 300 ? 'ok' : 'failed';
  return { kind, status, message: '', waitMs: undefined, tooLarge: undefined, readings: [] };
}

/** What an error inside a 200 body or stream means. */
export function classifyEmbedded(event: JsonObject | undefined, nowMs: number, sent: Sent = {}): Outcome {
  const error = readError(event ?? {});
  const stated = [error.fields.status_code, error.fields.code, error.fields.status]
    .map((value) => (typeof value === 'object' ? Number.NaN : Number(value)))
    .find((value) => Number.isInteger(value) && value >= 400 && value < 600);
  return classifyError(stated ?? statusOf(error), {}, error, nowMs, sent);
}

/** An error of an unknown kind came after the request was accepted, and so is taken to be the provider's. */
function statusOf(error: ProviderError): number {
  if (hasPaceLabel(error) || hasQuotaLabel(error)) return 429;
  const labelled = LABEL_STATUSES.find(([label]) => label.test(error.labels))?.[1];
  return labelled ?? (saysTooFast(error) || saysLongQuota(error) ? 429 : 500);
}

function classifyError(
  given: number,
  headers: HeaderRecord,
  error: ProviderError,
  nowMs: number,
  sent: Sent,
): Outcome {
  const status = isMislabelledThrottle(given, error) ? 429 : given;
  const limits = status === 429 || status === 413 ? namedLimits(error, headers, nowMs) : [];
  const tooLarge = findTooLarge(limits, sent.request);
  const askedMs = statedWaitMs(error, headers, nowMs);
  // A limit can have room long before it resets, so a wait that is asked for comes first.
  const statedMs = status === 429 ? askedMs || (resetMsOf(error, headers, nowMs) ?? askedMs) : askedMs;
  let kind: OutcomeKind = 'neverFits';
  if (tooLarge === undefined)
    kind = isBilling(status, error, statedMs, sent) ? 'billing' : kindOf(status, error, statedMs);
  const waitMs = kind === 'throttled' ? throttledWaitMs(statedMs, limits, error, headers, nowMs) : statedMs;
  if (kind === 'throttled' && waitMs !== undefined && waitMs > LONG_WAIT_MS) kind = 'longWait';

  const shouldRetry = header(headers, 'x-should-retry');
  if (shouldRetry === 'true' && kind === 'failed') kind = 'retryable';
  if (shouldRetry === 'false' && status === 402) kind = 'billing';
  if (shouldRetry === 'false' && (kind === 'throttled' || kind === 'retryable')) kind = 'failed';
  // A long wait would block every call to the endpoint, although this error is about one call only.
  if (ABOUT_ONE_CALL.test(error.labels) && (waitMs ?? 0) > LONG_WAIT_MS) kind = 'failed';
  return {
    kind,
    // An empty balance is no outage, even where it comes as a 500.
    status: kind === 'billing' && status >= 500 ? 402 : status,
    message: error.message,
    waitMs: kind === 'neverFits' || kind === 'billing' ? undefined : waitMs,
    tooLarge,
    readings: limits.flatMap((limit) => toReading(limit) ?? []),
  };
}

/** Some services report a rate limit with a 400 or a 403. A 400's message can quote the prompt, so only its code counts. */
function isMislabelledThrottle(status: number, error: ProviderError): boolean {
  if (status === 400) return hasPaceLabel(error);
  return status === 403 && (hasPaceLabel(error) || saysTooFast(error));
}

/**
 * Ignores a reset that is far off if the error names a limit for a second or a minute, since it must be another
 * limit's.
 */
function resetMsOf(error: ProviderError, headers: HeaderRecord, nowMs: number): number | undefined {
  const resetMs = statedResetMs(error, headers, nowMs);
  return (resetMs ?? 0) > LONG_WAIT_MS && namesShortPeriod(error) ? undefined : resetMs;
}

/**
 * Whether the account is out of money. Mistaking a rate limit for that fails calls, while the opposite mistake only
 * costs time. So any sign of a rate limit overrules the rest.
 */
function isBilling(status: number, error: ProviderError, statedMs: number | undefined, sent: Sent): boolean {
  // OpenRouter's 402 with a wait is about money held by calls in flight, whatever its words.
  if (status === 402) return statedMs === undefined;
  if (status >= 429 && (saysTooFast(error) || (statedMs ?? Infinity) <= LONG_WAIT_MS)) return false;
  // A 4xx other than 429 may quote the prompt, so a phrase about money counts only if we did not send it.
  const mayQuote = status < 500 && status !== 429;
  if (saysNoMoney(error, (phrase) => mayQuote && wasSent(phrase, sent))) return true;
  if (!hasQuotaLabel(error)) return false;
  return status !== 429 || (statedMs === undefined && isUnpaidQuota(error, sent.origin ?? ''));
}

function wasSent(phrase: string, { request, body = '' }: Sent): boolean {
  // Parsing undoes the escapes in which some clients write all that is not ASCII.
  const json = parseJson(typeof body === 'string' ? body : decode(body));
  return describe([request?.model, json]).includes(phrase);
}

function kindOf(
  status: number,
  { fields, labels, message }: ProviderError,
  statedMs: number | undefined,
): OutcomeKind {
  if (status === 413 || (status === 429 && /^request too large/i.test(message))) return 'neverFits';
  // Azure answers a prompt that is larger than a minute's tokens with a wait of exactly one day.
  if (status === 429 && statedMs === DAY_MS && /token rate limit/i.test(message)) return 'neverFits';
  if (status === 429) return ABOUT_ONE_CALL.test(labels) ? 'retryable' : 'throttled';
  if (status === 402 || (status === 503 && /slow.?down/i.test(labels + message))) return 'throttled';
  if (status === 400 || status === 422) {
    return REFUSES_STREAM_OPTIONS.test(message + textOf(fields.param)) ? 'streamOptionsRefused' : 'failed';
  }
  // 498 is Groq's "no flex capacity".
  return status >= 500 || status === 408 || status === 409 || status === 498 ? 'retryable' : 'failed';
}

function findTooLarge(limits: readonly NamedLimit[], request: AiRequest | undefined): Outcome['tooLarge'] {
  for (const { words, limit, charged } of limits) {
    const unit = unitIn(words);
    if (unit === undefined || limit === undefined) continue;
    if (charged !== undefined && charged > limit) return { unit, limit, requested: charged };
    // Gemini gives an ordinary 429 for a prompt larger than the quota, and for a quota of 0.
    const estimated =
      (unit === 'inputTokens' && request?.dialect === 'gemini' && request.estimate.inputTokens) || 1;
    if (charged === undefined && estimated > limit * ESTIMATE_MARGIN)
      return { unit, limit, requested: estimated };
  }
  return undefined;
}

function throttledWaitMs(
  statedMs: number | undefined,
  limits: readonly NamedLimit[],
  error: ProviderError,
  headers: HeaderRecord,
  nowMs: number,
): number | undefined {
  // Gemini states a short wait even for a daily quota, which renews at midnight in California.
  if (limits.some(({ words }) => words.includes('PerDay'))) {
    pacificDays ??= calendarPeriods('day', 'America/Los_Angeles');
    const atMs = providerNowMs(headers, nowMs);
    return longest([statedMs, Math.ceil(pacificDays(atMs).endMs - atMs)]);
  }
  const quotedResetMs = longest(limits.map(({ resetMs }) => resetMs));
  const waitMs = longest([statedMs, quotedResetMs]) ?? spentResetMs(headers, nowMs);
  return waitMs ?? (saysLongQuota(error) ? UNSTATED_LONG_WAIT_MS : undefined);
}

/**
 * How long until the spent limits reset. Token buckets are left out, since they have room long before they are full.
 */
function spentResetMs(headers: HeaderRecord, nowMs: number): number | undefined {
  const spent = readLimits(headers, nowMs).filter(
    ({ remaining, refill }) => remaining === 0 && refill !== 'continuous',
  );
  return longest(spent.map(({ resetMs }) => resetMs));
}
