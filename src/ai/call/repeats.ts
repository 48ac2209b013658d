import { boundedCache } from '../../bounded-cache.js';
import { quickHash } from '../../hash.js';
import type { Clock } from '../../time/clock.js';
import { header } from '../protocol/header-values.js';
import type { HeaderRecord } from '../protocol/types.js';
import type { CallSpec } from './types.js';

type CallIdentity = Pick<CallSpec, 'placement' | 'body'>;

/** The longest that a client waits before it tries again. */
const REMEMBERED_MS = 60_000;
const MAX_REMEMBERED = 10_000;

/** Whether the client retries even when told not to, as Vercel's AI SDK, Google's and LangChain do. */
export function ignoresShouldRetry(headers: HeaderRecord): boolean {
  // LangChain's Anthropic client does not name itself, but it always asks for this access.
  if (headers['anthropic-dangerous-direct-browser-access'] !== undefined) return true;
  return /\b(?:ai-sdk[/-]|google-genai-sdk\/|langchainjs-)/.test(header(headers, 'user-agent') ?? '');
}

/** The calls whose retries we have just used up. If a client repeats one of them, it gets only a single attempt. */
export class Repeats {
  readonly #clock: Clock;
  readonly #givenUpAtMs = boundedCache<number>(MAX_REMEMBERED);
  #latestAtMs = -Infinity;

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  add(call: CallIdentity): void {
    this.#latestAtMs = this.#clock.steadyNow();
    this.#givenUpAtMs.set(digestOf(call), this.#latestAtMs);
  }

  /** Ask when the call arrives, since it may then stand in line for longer than it is remembered. */
  has(call: CallIdentity): boolean {
    const sinceMs = this.#clock.steadyNow() - REMEMBERED_MS;
    return this.#latestAtMs > sinceMs && (this.#givenUpAtMs.get(digestOf(call)) ?? -Infinity) > sinceMs;
  }
}

/** The same prompt from another tenant, or for a model that the path names, is another call. */
function digestOf({ placement: { tenant, destinations }, body }: CallIdentity): string {
  const where = JSON.stringify([tenant, destinations[0]?.account.origin, destinations[0]?.target.path]);
  return where + quickHash(body ?? '');
}
