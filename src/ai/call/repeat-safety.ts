// Which calls must not be sent again, here or anywhere else, once they may have been carried out.
import { header } from '../protocol/header-values.js';
import type { AiRequest, HeaderRecord } from '../protocol/types.js';
import type { Failure } from './attempt.js';
import type { Call } from './call.js';
import type { Repeatability } from './types.js';

/** A path that probably creates something: it ends in a plural, as `/files` does, or has one of these words in it. */
const CREATES = /^[^:]*s\/?$|batch|job|upload|create|import|submit|async|longrunning|video|fine.?tun/i;
/** These look like that too, but only run a model or stop one. */
const STORES_NOTHING = /(?:\/(?:completions|embeddings)|[/:]cancel|:batchEmbed\w+)\/?$/i;
/** Anthropic's SDK allows an hour for 128,000 tokens, and so ten minutes for this many. */
const LONG_ANSWER_TOKENS = 21_333;
/** Proxies commonly close a connection that has been silent for this long. */
const LONG_SILENCE_MS = 60_000;

export function repeatabilityOf(
  { api, metering, extras }: AiRequest,
  method: string,
  path: string,
  headers: HeaderRecord,
): Repeatability {
  const isWrite = method === 'POST' || method === 'PATCH';
  const mayCreate =
    isWrite && api === undefined && metering !== 'free' && CREATES.test(path) && !STORES_NOTHING.test(path);
  if (!mayCreate && !extras.background) return 'always';
  return header(headers, 'idempotency-key') ? 'atOnePlace' : 'never';
}

/** Whether another attempt could make a second batch or file, or pay for a second answer that comes too late. */
export function isUnsafeToRepeat(call: Call, failure: Failure, lastedMs: number): boolean {
  if (!mayHaveRun(failure)) return false;
  const { repeatability, placement, payload } = call;
  if (repeatability === 'never') return true;
  if (repeatability === 'atOnePlace') return placement.destinations.length > 1;
  const { stream, outputCap = 0 } = payload.request;
  const hasTimedOut = !failure.outcome && failure.refusal.code === 'UPSTREAM_TIMEOUT';
  return !stream && outputCap > LONG_ANSWER_TOKENS && (hasTimedOut || lastedMs >= LONG_SILENCE_MS);
}

/** A 5xx does not say how far the provider got, and a proxy may send one while the work goes on behind it. */
function mayHaveRun(failure: Failure): boolean {
  if (!failure.outcome) return !failure.isUnsent;
  const { kind, status } = failure.outcome;
  return status >= 500 || (kind === 'retryable' && status !== 429);
}
