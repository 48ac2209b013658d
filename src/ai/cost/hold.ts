// The most that one attempt can cost: every token that it can be billed for, at the dearest rate that it can have.
import type { AiRequest, OtherModel, Usage } from '../protocol/types.js';
import { usageOf } from '../protocol/usage.js';
import { feesOf, otherPrice } from './cost.js';
import type { Price, Rates } from './types.js';

export interface HoldOptions {
  /** The most that the model writes when the request sets no cap. It overrides the figure in the price. */
  maxOutputTokens?: number | undefined;
  /** The size of the stored conversation that the request continues. */
  storedTokens?: number | undefined;
  /** The tier on which this model's last answer was served, which may be an account's default. */
  lastTier?: string | undefined;
}

/** Allowances, for a model whose limit on output is not known, and for a stored conversation whose size is not. */
const OUTPUT_ALLOWANCE_TOKENS = 128_000;
export const STORED_ALLOWANCE_TOKENS = 128_000;
/** The allowance for what an image model reads when it is used as a tool. */
const PICTURE_PROMPT_TOKENS = 10_000;

/** The tokens of the request's own model, and whatever else it can be billed for. */
export function maxUsageOf(price: Price | undefined, request: AiRequest, options: HoldOptions = {}): Usage {
  const { choices, extras } = request;
  const limit = options.maxOutputTokens ?? outputLimit(price);
  const cap =
    request.outputCap === undefined
      ? limit
      : request.outputCap + Math.min(limit, extras.uncappedReasoningTokens);
  return usageOf({
    ...extras.units?.most,
    inputTokens: maxPromptTokens(price, request, options) * extras.modelRuns + extras.hiddenInputTokens,
    outputTokens: (cap * extras.modelRuns + extras.predictedTokens) * choices,
    containerGb: extras.containerGb,
    serviceTier: extras.serviceTier,
  });
}

/** In dollars. */
export function maxCostOf(price: Price, request: AiRequest, options: HoldOptions = {}): number {
  const { extras } = request;
  const usage = maxUsageOf(price, request, options);
  const promptTokens = maxPromptTokens(price, request, options) + extras.hiddenInputTokens;
  // A call may be served on the standard tier, whichever it asked for.
  const tiers = [undefined, extras.serviceTier, options.lastTier];
  const tokensUsd = (by: Price, inputTokens: number, outputTokens: number): number => {
    let most = 0;
    for (const tier of tiers) {
      const rates = by.rates(promptTokens, tier, extras.mayBeRegional);
      most = Math.max(
        most,
        inputTokens * dearestInput(rates, request) + outputTokens * dearestOutput(rates, request),
      );
    }
    return most / 1e6;
  };
  const otherUsd = (other: OtherModel): number => {
    const by = otherPrice(price, other) ?? price;
    const cap =
      other.outputCap ?? (other.role === 'fallback' ? request.outputCap : undefined) ?? outputLimit(by);
    const inputTokens = other.role === 'image' ? PICTURE_PROMPT_TOKENS : promptTokens;
    return other.runs * tokensUsd(by, inputTokens, cap * request.choices);
  };

  const rates = price.rates(promptTokens);
  let usd = tokensUsd(price, usage.inputTokens, usage.outputTokens) + feesOf(rates, usage);
  usd += extras.toolUses * dearestUse(rates, request);
  for (const other of extras.otherModels) usd += otherUsd(other);
  return usd;
}

/** The largest output cap with which the request's hold would fit in `usd`; 0 if none would. */
export function outputCapThatFits(
  price: Price,
  request: AiRequest,
  usd: number,
  options: HoldOptions = {},
): number {
  return largest((outputCap) => maxCostOf(price, { ...request, outputCap }, options) <= usd);
}

/** The largest count of tokens that `fits`, given that all smaller counts then fit too; 0 if none does. */
export function largest(fits: (tokens: number) => boolean): number {
  let enough = 0;
  let tooMany = 2 ** 31;
  while (tooMany - enough > 1) {
    const tokens = Math.floor((enough + tooMany) / 2);
    if (fits(tokens)) enough = tokens;
    else tooMany = tokens;
  }
  return enough;
}

function outputLimit(price: Price | undefined): number {
  return price?.maxOutputTokens ?? Math.min(OUTPUT_ALLOWANCE_TOKENS, price?.contextWindow ?? Infinity);
}

/** What the model reads each time that it runs. A stored conversation of unknown size may fill the context window. */
function maxPromptTokens(
  price: Price | undefined,
  { api, estimate, extras }: AiRequest,
  options: HoldOptions,
): number {
  const window = price?.contextWindow;
  const storedTokens = extras.continues ? (options.storedTokens ?? window ?? STORED_ALLOWANCE_TOKENS) : 0;
  const tokens = estimate.maxInputTokens + storedTokens;
  // Anthropic refuses a prompt that is larger than the context window, and bills nothing for it. So the window bounds
  // the hold, which matters for agents' long prompts. For other providers, the bundled window can be too low to rely
  // on.
  const isBoundByWindow = api === 'messages' && !extras.longContext && estimate.inputTokens <= (window ?? 0);
  return isBoundByWindow ? Math.min(tokens, window ?? tokens) : tokens;
}

function dearestInput(rates: Rates, { api, estimate, extras }: AiRequest): number {
  // A stored conversation or a file may hold anything.
  const isUnseen = extras.continues !== undefined || extras.hiddenInputTokens > 0;
  return Math.max(
    rates.input,
    rates.cachedInput,
    // Anthropic writes to its cache only when asked; others do so by themselves.
    api !== 'messages' || extras.cacheWrite !== 'none' ? rates.cacheWrite : 0,
    extras.cacheWrite === '1h' ? rates.cacheWrite1h : 0,
    isUnseen || estimate.images > 0 ? rates.imageInput : 0,
    isUnseen || extras.audioInput ? rates.audioInput : 0,
    isUnseen || extras.videoInput ? rates.videoInput : 0,
  );
}

function dearestOutput(rates: Rates, { extras }: AiRequest): number {
  return Math.max(
    rates.output,
    rates.imageOutput,
    rates.videoOutput,
    extras.audioOutput ? rates.audioOutput : 0,
  );
}

function dearestUse(rates: Rates, { dialect, extras }: AiRequest): number {
  return Math.max(
    rates.perWebSearch,
    rates.perFileSearch,
    extras.previewSearch ? rates.perPreviewSearch : 0,
    dialect === 'gemini' ? rates.perMapsSearch : 0,
  );
}
