import { NOTHING_SPENT, type Spend } from '../cost/estimate.js';
import { type Evidence, NO_EVIDENCE } from '../cost/likely.js';
import type { AiRequest, BodyTap } from '../protocol/types.js';
import type { Option } from './option.js';

/** How an attempt that was sent has ended. The times are counted from its start. */
export interface Ending {
  readonly ending: Evidence['ending'];
  /** `undefined` if no headers came. */
  readonly status: number | undefined;
  readonly tap: BodyTap | undefined;
  readonly latencyMs: number;
  readonly lastDataMs: number | undefined;
  readonly elapsedMs: number;
}

/** A proxy's error that took this long came after the model had been reached. Cloudflare's 524 always did. */
const SLOW_PROXY_ERROR_MS = 5000;
const PROXY_ERRORS = [502, 504, 520];

/**
 * What an attempt cost. A reported usage also goes into the endpoint's history, to estimate attempts that report
 * none.
 */
export function chargeFor({ estimate, request, endpoint }: Option, end: Ending): Spend {
  const { ending, status, tap, latencyMs, lastDataMs, elapsedMs } = end;
  const usage = tap?.usage;
  if (usage && tap.final) {
    const answered = {
      usage,
      storedTokens: estimate.storedTokens,
      latencyMs,
      elapsedMs,
      shownTokens: tap.output.tokens,
    };
    if (request.metering === 'metered') endpoint.billing.record(request, answered);
    return estimate.billed(usage);
  }
  if (status !== undefined && status >= 300) {
    const hasReachedModel =
      status === 524 || (PROXY_ERRORS.includes(status) && latencyMs >= SLOW_PROXY_ERROR_MS);
    return hasReachedModel ? estimate.estimated({ ...NO_EVIDENCE, elapsedMs }) : NOTHING_SPENT;
  }
  // An answer that had begun and then fell silent was not being written meanwhile.
  const hasBegun = !request.stream || tap?.output.any === true;
  // A proxy that loses its upstream may end the stream as if it were whole.
  const isCut = ending === 'whole' && request.stream && tap?.output.isUnfinished;
  return estimate.estimated({
    ending: tap?.error ? 'failed' : isCut ? 'broken' : ending,
    wasAccepted: status !== undefined,
    elapsedMs: hasBegun ? (lastDataMs ?? elapsedMs) : elapsedMs,
    output: tap?.output,
    usage,
  });
}

export function reachedCap(
  { outputCap = Infinity, choices }: AiRequest,
  { output, usage }: BodyTap,
): boolean {
  return output.reachedCap || (usage?.outputTokens ?? 0) >= outputCap * choices;
}
