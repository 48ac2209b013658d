import { MINUTE_MS } from '../wire/reading.js';
import type { Load } from './load.js';
import { LIGHT_LOAD } from './spacer.js';
import type { Demand } from './types.js';

/** The smallest limit that paid accounts commonly have. */
const ASSUMED_TOKENS_PER_MINUTE = 30_000;
/** A refusal comes back quickly. A call that has gone this long without one was let in. */
const SCOUT_MS = 1000;

/** Holds calls back until the provider first answers, which can take a reasoning model half a minute. */
export class Opening {
  #firstSentAtMs: number | undefined;
  #sendsScout = false;
  #promptTokens = 0;
  #open = 0;

  /** A backlog gains nothing by a head start, and an API that is no AI provider's may allow very few calls. */
  consider(demands: readonly Demand[]): void {
    if (demands.length >= LIGHT_LOAD || demands[0]?.api === undefined) this.#sendsScout = true;
  }

  waitMs({ promptTokens }: Load, nowMs: number): number {
    if (this.#firstSentAtMs === undefined) return 0;
    const excess = this.#promptTokens + promptTokens - ASSUMED_TOKENS_PER_MINUTE;
    const refillMs = (excess / ASSUMED_TOKENS_PER_MINUTE) * MINUTE_MS;
    return Math.max(0, this.#firstSentAtMs + Math.max(this.#sendsScout ? SCOUT_MS : 0, refillMs) - nowMs);
  }

  enter({ promptTokens }: Load, nowMs: number): void {
    this.#firstSentAtMs ??= nowMs;
    this.#promptTokens += promptTokens;
    this.#open++;
  }

  /** The call did not go, or ended with no answer. */
  leave({ promptTokens }: Load): void {
    this.#promptTokens -= promptTokens;
    if (--this.#open === 0) this.#firstSentAtMs = undefined;
  }
}
