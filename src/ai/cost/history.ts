import type { AiRequest, Usage } from '../protocol/types.js';
import { promptTokens } from '../protocol/usage.js';

/** Each answer multiplies the weight of those before it by this, so about the last fifty count. */
const DECAY = 0.98;
/** A shorter answer's time is mostly latency, which says little of the model's speed. */
const LEAST_TOKENS_TO_TIME = 100;
/** Only small models on special hardware write this fast. */
const MAX_TOKENS_PER_MS = 3;

/** What is assumed of a model before any of its answers is seen. */
const UNSEEN = {
  outputTokens: 1000,
  tokensPerMs: 0.1,
  /** Billed tokens for each that we estimate. Anthropic's newer tokeniser makes about 30% more. */
  tokenRatio: 1.3,
  /** What files and the results of tools add to a prompt. */
  hiddenTokens: 10_000,
  /** No model is taken to have started on a call whose connection fails sooner than this. */
  reachModelMs: 250,
};

/** One answer that reported its usage. */
export interface Answered {
  readonly usage: Usage;
  /** The size of the stored conversation that it continued; 0 if none, and `undefined` if not known. */
  readonly storedTokens: number | undefined;
  /** From the attempt's start until the headers came, and until the end. */
  readonly latencyMs: number;
  readonly elapsedMs: number;
  /** Our estimate of the text in a stream; 0 for a whole body. */
  readonly shownTokens: number;
}

/** A ratio of two sums, in which older terms fade. */
class FadingRatio {
  #numerator = 0;
  #denominator = 0;

  add(numerator: number, denominator = 1): void {
    if (denominator <= 0) return;
    this.#numerator = DECAY * this.#numerator + numerator;
    this.#denominator = DECAY * this.#denominator + denominator;
  }

  /** The ratio, or `otherwise` if nothing has been added. */
  or(otherwise: number): number {
    return this.#denominator > 0 ? this.#numerator / this.#denominator : otherwise;
  }
}

/** What one model's recent answers were billed for. It is used to estimate an attempt that reports no usage. */
export class BillingHistory {
  /** The service tier of the latest answer. */
  lastTier: string | undefined;
  readonly #output = new FadingRatio();
  readonly #inputRatio = new FadingRatio();
  readonly #shownRatio = new FadingRatio();
  readonly #hidden = new FadingRatio();
  readonly #storedCached = new FadingRatio();
  readonly #reasoningShare = new FadingRatio();
  readonly #speed = new FadingRatio();
  #reachModelMs = UNSEEN.reachModelMs;

  /** The mean output of one choice. */
  get typicalOutputTokens(): number {
    return this.#output.or(UNSEEN.outputTokens);
  }

  /** Billed tokens for each that we estimate, in a prompt and in the text of a stream. */
  get inputRatio(): number {
    return this.#inputRatio.or(UNSEEN.tokenRatio);
  }

  get shownRatio(): number {
    return this.#shownRatio.or(UNSEEN.tokenRatio);
  }

  /** The mean input beyond what the request shows, in calls that have files or server-side tools. */
  get hiddenTokens(): number {
    return Math.max(0, this.#hidden.or(UNSEEN.hiddenTokens));
  }

  /** The share of a stored conversation that is read from the cache. */
  get storedCachedShare(): number {
    return this.#storedCached.or(0);
  }

  /** Whether a stream may be billed for reasoning that it does not show. */
  get mayThinkUnseen(): boolean {
    return this.#reasoningShare.or(1) > 0.01;
  }

  get tokensPerMs(): number {
    return Math.min(MAX_TOKENS_PER_MS, this.#speed.or(UNSEEN.tokensPerMs));
  }

  /** The least time in which a call can reach the model and fail there. */
  get reachModelMs(): number {
    return this.#reachModelMs;
  }

  record({ estimate, extras, choices }: AiRequest, answered: Answered): void {
    const { usage, storedTokens, latencyMs, elapsedMs, shownTokens } = answered;
    const output = usage.outputTokens / choices;
    // Only a tier that the request did not ask for can be the account's default.
    if (extras.serviceTier === undefined || extras.serviceTier === 'auto') this.lastTier = usage.serviceTier;
    this.#reachModelMs = Math.min(this.#reachModelMs, latencyMs / 2);
    this.#output.add(output);
    this.#reasoningShare.add(usage.reasoningTokens, usage.outputTokens);
    this.#shownRatio.add(usage.outputTokens - usage.reasoningTokens, shownTokens);
    // Long answers get more weight, because the speed matters most when a long call's charge is estimated from its
    // time.
    if (output >= LEAST_TOKENS_TO_TIME) this.#speed.add(output * output, output * Math.max(1, elapsedMs));

    if (storedTokens === undefined) return;
    const input = promptTokens(usage) - storedTokens;
    this.#storedCached.add(Math.min(storedTokens, usage.cacheReadTokens), storedTokens);
    if (extras.hiddenInputTokens > 0) this.#hidden.add(input - estimate.inputTokens * this.inputRatio);
    else if (storedTokens === 0 && input > 0) this.#inputRatio.add(input, estimate.inputTokens);
  }
}
