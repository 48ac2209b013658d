import type { AiRequest, Usage } from '../protocol/types.js';
import { addUsage, limitTokens, usageOf } from '../protocol/usage.js';
import { assumedCostOf, costOf, unpricedModels } from './cost.js';
import {
  type HoldOptions,
  largest,
  maxCostOf,
  maxUsageOf,
  outputCapThatFits,
  STORED_ALLOWANCE_TOKENS,
} from './hold.js';
import { type Evidence, likelyUsage, NO_EVIDENCE, type PriorKnowledge } from './likely.js';
import type { Price } from './types.js';

export const UNITS = ['requests', 'inputTokens', 'outputTokens', 'tokens', 'usd'] as const;

/** A cost in every unit that a limit may count. */
export type Units = Readonly<Record<(typeof UNITS)[number], number>>;

/** A call as a provider's rate limits see it. */
export type Demand = Pick<AiRequest, 'api' | 'estimate' | 'outputCap' | 'choices'> & {
  /** The input that will probably be read from a cache. */
  readonly cachedTokens?: number;
  /** Whether other upstreams could take the call. */
  readonly isPooled?: boolean | undefined;
};

/** What one attempt, or a whole call, is charged. */
export interface Spend {
  readonly usage: Usage;
  readonly usd: number;
  /** The part of `usd` that no provider reported. */
  readonly estimatedUsd: number;
  /**
   * `billed` means that the provider reported the usage, `estimated` that we guessed it, and `free` that there was
   * none.
   */
  readonly basis: 'billed' | 'estimated' | 'free';
  /** It may have cost money that `usd` leaves out, because no price is known. */
  readonly isUnpriced: boolean;
}

export const NOTHING_SPENT: Spend = {
  usage: usageOf({}),
  usd: 0,
  estimatedUsd: 0,
  basis: 'free',
  isUnpriced: false,
};

/** How a hold that can never fit a budget is made smaller. */
export interface Fit {
  /** The cap to write into a request that has none. */
  readonly outputCap?: number | undefined;
  /** What to hold for a stored conversation of unknown size, in place of a whole context window. */
  readonly storedTokens?: number | undefined;
}

export interface EstimateOptions extends PriorKnowledge {
  /** The most that the model writes when the request sets no cap, where the user has said. */
  readonly maxOutputTokens: number | undefined;
  readonly fit: Fit | undefined;
  readonly isPooled?: boolean;
}

/**
 * A rate limit reserves a call's whole cap, up to this many tokens. A far larger cap is seldom used up, so reserving
 * it would waste the limit.
 */
const LARGEST_CAP_RESERVED = 4096;
/** The output that is assumed to be typical until a model has answered. */
const FIRST_OUTPUT_TOKENS = 256;
/**
 * When we add a cap to make a call fit a budget, the output may cost this share of what is left. If that allows fewer
 * tokens than `SMALLEST_CAP_WRITTEN`, which could spoil the answer, the call is refused.
 */
const CAP_SHARE = 0.25;
const SMALLEST_CAP_WRITTEN = 8192;
const ROUNDING_USD = 1e-6;

export function units(requests: number, inputTokens: number, outputTokens: number, usd: number): Units {
  return { requests, inputTokens, outputTokens, tokens: inputTokens + outputTokens, usd };
}

export function unitsSpent({ usage, usd }: Pick<Spend, 'usage' | 'usd'>, requests: number): Units {
  const { inputTokens, outputTokens } = limitTokens(usage);
  return units(requests, inputTokens, outputTokens, usd);
}

export function addSpend(sum: Spend, more: Spend): Spend {
  if (sum === NOTHING_SPENT) return more;
  if (more === NOTHING_SPENT) return sum;
  return {
    usage: addUsage(sum.usage, more.usage),
    usd: sum.usd + more.usd,
    estimatedUsd: sum.estimatedUsd + more.estimatedUsd,
    basis: sum.basis === 'estimated' || more.basis === 'free' ? sum.basis : more.basis,
    isUnpriced: sum.isUnpriced || more.isUnpriced,
  };
}

/**
 * One request's cost at one endpoint. Its hold, `most`, is the most that an attempt can cost. Its charge is what the
 * attempt did cost: `billed` where the provider says, and otherwise `estimated`.
 */
export class CostEstimate {
  readonly request: AiRequest;
  readonly price: Price | undefined;
  /** The request as the provider's limits will see it. */
  readonly demand: Demand;
  /** The models of a metered request that have no price which we can apply. */
  readonly unpricedModels: readonly string[];
  /** The least that an attempt can take from rate limits. A prompt that may be read from a cache counts as nothing. */
  readonly least: Units;
  readonly #options: EstimateOptions;
  readonly #holdOptions: HoldOptions;
  readonly #uncachedTokens: number;
  #most: Units | undefined;
  #likely: Spend | undefined;

  /**
   * Input that will probably be read from a cache is left out for rate limits, but a budget's hold covers all of it.
   */
  constructor(request: AiRequest, price: Price | undefined, options: EstimateOptions) {
    const { cachedTokens, isPooled, maxOutputTokens, storedTokens, fit, history } = options;
    this.request = request;
    this.price = price;
    this.demand = cachedTokens === 0 && !isPooled ? request : { ...request, cachedTokens, isPooled };
    this.#options = options;
    this.#holdOptions = {
      maxOutputTokens,
      storedTokens: storedTokens ?? fit?.storedTokens,
      lastTier: history.lastTier,
    };
    this.#uncachedTokens = Math.max(0, request.estimate.inputTokens - cachedTokens);
    this.unpricedModels = unpricedModels(price, request);
    this.least = units(1, request.extras.cacheWrite === 'none' ? this.#uncachedTokens : 0, 0, 0);
  }

  /** The size of the stored conversation that the request continues: 0 if none, and `undefined` if not known. */
  get storedTokens(): number | undefined {
    return this.request.extras.continues ? this.#options.storedTokens : 0;
  }

  /** What budgets hold for one attempt. */
  get most(): Units {
    this.#most ??= this.#holdFor(this.request);
    return this.#most;
  }

  /** What an attempt is charged if nothing is ever learned of how it ended. */
  get likely(): Spend {
    this.#likely ??= this.estimated(NO_EVIDENCE);
    return this.#likely;
  }

  /** What rate limits reserve for one attempt, given the model's typical output so far. */
  expected(typicalOutput = FIRST_OUTPUT_TOKENS): Units {
    const { outputCap, choices } = this.request;
    const output =
      outputCap === undefined
        ? typicalOutput
        : Math.min(outputCap, Math.max(LARGEST_CAP_RESERVED, typicalOutput));
    return units(1, this.#uncachedTokens, Math.ceil(output) * choices, 0);
  }

  billed(usage: Usage): Spend {
    const { price, request } = this;
    const { otherModels, units } = request.extras;
    const usd = costOf(price, usage, otherModels);
    // A cost of 0 here means that the usage is in seconds and the price in tokens, or the reverse. So it is
    // estimated.
    if (usd === 0 && units && usage.statedUsd === undefined && this.likely.usd > 0) return this.likely;
    const isUnpriced = usage.statedUsd === undefined && this.unpricedModels.length > 0;
    return {
      usage,
      usd,
      estimatedUsd: assumedCostOf(price, usage, otherModels),
      basis: 'billed',
      isUnpriced,
    };
  }

  /** The charge for an attempt that may have reached the provider, and gave no final usage. */
  estimated(evidence: Evidence): Spend {
    const { price, request } = this;
    if (request.metering === 'free') return NOTHING_SPENT;
    if (request.metering !== 'metered') return { ...NOTHING_SPENT, isUnpriced: true };
    const usage = likelyUsage(request, this.#options, evidence, this.#maxUsage());
    if (usage === undefined) return NOTHING_SPENT;
    const usd = costOf(price, usage);
    // A whole answer is certain to have cost what is priced by the call, the character or the picture.
    const { characters, images } = usage;
    const certain =
      evidence.usage ?? (evidence.ending === 'whole' ? usageOf({ characters, images }) : undefined);
    const estimatedUsd = Math.max(0, usd - (certain ? costOf(price, certain) : 0));
    const isCertain = usd > 0 && estimatedUsd === 0 && evidence.ending === 'whole';
    return {
      // A model that is priced by the unit has used none of the tokens that were allowed for it.
      usage: isCertain && certain ? certain : usage,
      usd,
      estimatedUsd,
      basis: isCertain ? 'billed' : 'estimated',
      isUnpriced: this.unpricedModels.length > 0,
    };
  }

  /** The largest output cap whose hold fits in what is `left` of a unit; 0 if none does, or if the request takes no cap. */
  capThatFits(left: number, unit: keyof Units): number {
    const { request } = this;
    return request.takesCap
      ? largest((outputCap) => this.#holdFor({ ...request, outputCap })[unit] <= left)
      : 0;
  }

  /** How to make the hold fit a budget that has only `usd` left; `undefined` if the call must be refused. */
  fitTo(usd: number): Fit | undefined {
    const { price, request } = this;
    // A hold that came to exactly what is left could be denied again for its rounding.
    const leftUsd = usd - ROUNDING_USD;
    if (price === undefined || this.most.usd <= leftUsd) return undefined;
    const mayCap =
      request.takesCap &&
      (request.outputCap === undefined || request.outputCap === this.#options.fit?.outputCap);
    const isSizeUnknown = this.storedTokens === undefined;
    const least = {
      ...this.#holdOptions,
      ...(isSizeUnknown && {
        storedTokens: Math.min(STORED_ALLOWANCE_TOKENS, price.contextWindow ?? Infinity),
      }),
    };
    const holdUsd = (outputCap: number | undefined, options = least): number =>
      maxCostOf(price, { ...request, outputCap }, options);
    let outputCap = mayCap ? undefined : request.outputCap;
    if (holdUsd(outputCap) > leftUsd) {
      if (!mayCap) return undefined;
      outputCap = outputCapThatFits(
        price,
        request,
        Math.min(leftUsd, holdUsd(0) + CAP_SHARE * leftUsd),
        least,
      );
      if (outputCap < SMALLEST_CAP_WRITTEN) return undefined;
    }
    // A conversation that may be too large for the budget holds all that is left, so that such calls go one at a time.
    const fits = (storedTokens: number): boolean => holdUsd(outputCap, { ...least, storedTokens }) <= leftUsd;
    const storedTokens = isSizeUnknown
      ? Math.min(largest(fits), price.contextWindow ?? STORED_ALLOWANCE_TOKENS)
      : undefined;
    return { outputCap: mayCap ? outputCap : undefined, storedTokens };
  }

  #holdFor(request: AiRequest): Units {
    const { price } = this;
    if (request.metering !== 'metered') return units(1, 0, 0, 0);
    const usd = price ? maxCostOf(price, request, this.#holdOptions) : 0;
    return unitsSpent({ usage: maxUsageOf(price, request, this.#holdOptions), usd }, 1);
  }

  #maxUsage(): Usage {
    return maxUsageOf(this.price, this.request, this.#holdOptions);
  }
}
