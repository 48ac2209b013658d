import { googleDetails, type ProviderError } from './error-body.js';
import { decimal, goDurationMs, header, momentMs, plausibleMs, providerNowMs } from './header-values.js';
import { objectOf, textOf } from './json.js';
import type { HeaderRecord } from './types.js';
import { leadingDurationMs, untilLeadingMomentMs } from './written-time.js';

/** How an error introduces a time: by the name of a field, or by the words just before it. */
interface Cues {
  field: RegExp;
  words: RegExp;
}

const RETRY: Cues = {
  field: /^retry_?(?:after|in|at)_?(?:seconds|secs?|s|ms)?$/i,
  words: /(?:try again|retry) (?:in|after|at|on) |please wait (?:for )?|请(?:在|于|等待)? ?(?=\d)/gi,
};
const RESET: Cues = {
  field:
    /^(?:quota_?|limit_?)?resets?_?(?:in|after|delay|at|time|timestamp|date)?_?(?:seconds|secs?|s|ms)?$/i,
  words:
    /(?:reset|renew|refreshe?|available again|regain access)s?(?: (?:in|after|at|on))?:? |(?:将[在于]|重置时间[:：为]?) ?/gi,
};
const ROUGHLY = /^(?:~|about |approximately )/i;

/** The longest wait that the headers or the error ask for, so that a retry is never early. */
export function statedWaitMs(error: ProviderError, headers: HeaderRecord, nowMs: number): number | undefined {
  return longest([
    inHeaders(headers, nowMs),
    inBody(error, RETRY, providerNowMs(headers, nowMs)),
    ...googleDetails(error, 'retryDelay').map(inRetryInfo),
  ]);
}

/**
 * How long until the limit resets, by the error's own words. Use it only for a 429, since a 502 can say "connection
 * reset after 30s".
 */
export function statedResetMs(
  error: ProviderError,
  headers: HeaderRecord,
  nowMs: number,
): number | undefined {
  return inBody(error, RESET, providerNowMs(headers, nowMs));
}

export function longest(waitsMs: readonly (number | undefined)[]): number | undefined {
  return waitsMs.reduce(
    (most, waitMs) => (waitMs === undefined ? most : Math.max(most ?? 0, waitMs)),
    undefined,
  );
}

function inHeaders(headers: HeaderRecord, nowMs: number): number | undefined {
  const coarseMs = inRetryAfter(header(headers, 'retry-after') ?? '', headers, nowMs);
  const exactMs = plausibleMs(decimal(header(headers, 'retry-after-ms')) ?? Infinity);
  // `retry-after` is often just `retry-after-ms` rounded up to a second, and then the exact one is used. That does
  // not apply to 0 ms, which Azure sends together with a `retry-after` of 1 s.
  const isRoundedUp = exactMs && coarseMs === Math.ceil(exactMs / 1000) * 1000;
  return isRoundedUp ? exactMs : longest([coarseMs, exactMs]);
}

function inRetryAfter(text: string, headers: HeaderRecord, nowMs: number): number | undefined {
  const untilMs = momentMs(text);
  if (untilMs !== undefined) return plausibleMs(untilMs - providerNowMs(headers, nowMs));
  // A proxy can repeat the header.
  const values = text.split(',').map((value) => value.trim());
  return longest(
    values.map((value) => goDurationMs(value) ?? plausibleMs((decimal(value) ?? Infinity) * 1000)),
  );
}

/** A field such as `retry_after` is preferred to the message, whose time may be rounded or may name no zone. */
function inBody(error: ProviderError, { field, words }: Cues, nowMs: number): number | undefined {
  const { body, fields, message } = error;
  const entries = [
    body,
    fields,
    fields.details,
    fields.detail,
    fields.metadata,
    ...googleDetails(error, 'metadata'),
  ]
    .flatMap((holder) => Object.entries(objectOf(holder)))
    .filter(([name]) => field.test(name));
  const phrases = [...message.matchAll(words)].map(({ 0: cue, index }) => message.slice(index + cue.length));
  return (
    longest(entries.map(([name, value]) => inField(name, value, nowMs))) ??
    longest(phrases.map((phrase) => inWords(phrase, nowMs)))
  );
}

function inField(name: string, value: unknown, nowMs: number): number | undefined {
  const text = typeof value === 'number' ? String(value) : (textOf(value) ?? '');
  const amount = decimal(text);
  if (amount === undefined) return inWords(text, nowMs);
  const untilMs = momentMs(text);
  return plausibleMs(untilMs === undefined ? amount * (/ms$/i.test(name) ? 1 : 1000) : untilMs - nowMs);
}

function inWords(text: string, nowMs: number): number | undefined {
  return leadingDurationMs(text.replace(ROUGHLY, '')) ?? untilLeadingMomentMs(text, nowMs);
}

/** Gemini cuts the fraction off: `48s` can mean 48.9 s. */
function inRetryInfo(delay: unknown): number | undefined {
  const text = textOf(delay) ?? '';
  const waitMs = goDurationMs(text);
  return waitMs === undefined || text.includes('.') ? waitMs : waitMs + 1000;
}
