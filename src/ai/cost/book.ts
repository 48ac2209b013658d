import { boundedCache } from '../../bounded-cache.js';
import { knownOptions, nonNegative } from '../../checks.js';
import { invalid } from '../../errors.js';
import { firstMatch, matchesPattern } from '../../pattern.js';
import { isObject } from '../protocol/json.js';
import type { JsonObject } from '../protocol/types.js';
import { bundledListing, providerAt, providerNamed } from './bundled.js';
import { hostAt, liteLlmPrefixes } from './facts.js';
import { checkLiteLlmEntry, isLiteLlmEntry, liteLlmListing, readLiteLlmFile } from './litellm.js';
import { priceFrom } from './price.js';
import type { Listing, Price, PriceBook, PriceTable, Rates, UserPrice } from './types.js';
import { checkUserPrice, userListing, withOmissions } from './user-price.js';

export interface PriceOptions {
  /**
   * By model name or pattern, such as `'gpt-*'`, where the first match wins; or in LiteLLM's format; or a list of
   * these. A price of your own comes first, then one of LiteLLM's, and then the bundled one.
   */
  prices?: PriceTable | readonly PriceTable[] | undefined;
  /** Whose bundled prices apply, whatever the host. */
  provider?: string | undefined;
}

export interface PriceOfOptions extends PriceOptions {
  /** The size of the prompt, since a long one can cost more for each token. */
  inputTokens?: number | undefined;
  serviceTier?: string | undefined;
}

/** Bundled prices change with the date and the time of day, always on a whole minute. */
const CACHE_PERIOD_MS = 60_000;
const MAX_CACHED_PRICES = 1000;

export function priceBook({ prices, provider: name }: PriceOptions = {}): PriceBook {
  const named = name === undefined || name === 'compatible' ? undefined : providerNamed(name);
  const { own, liteLlm } = readTables(prices);
  const cache = boundedCache<{ price: Price | undefined; period: number }>(MAX_CACHED_PRICES);

  function listed(
    provider: string | undefined,
    model: string,
    nowMs: number,
    mayUseMakersPrice: boolean,
  ): Listing | undefined {
    const lower = model.toLowerCase();
    const keys = [
      ...(provider ? liteLlmPrefixes(provider) : []).map((prefix) => `${prefix}/${lower}`),
      lower,
    ];
    const entry = keys.map((key) => liteLlm.get(key)).find((each) => each !== undefined);
    const fromLiteLlm = entry && liteLlmListing(lower, entry);
    const bundled =
      (provider ? bundledListing(provider, model, nowMs) : undefined) ??
      (mayUseMakersPrice || fromLiteLlm ? bundledListing(undefined, model, nowMs) : undefined);
    return fromLiteLlm ? withOmissions(fromLiteLlm, bundled, nowMs) : bundled;
  }

  /** A model that another is priced like may itself have a price of the user's own, under its exact name. */
  function likeListing(provider: string | undefined, model: string, nowMs: number): Listing | undefined {
    const given = Object.hasOwn(own, model) ? own[model] : undefined;
    const known = (other: string): Listing | undefined => listed(provider, other, nowMs, true);
    return given === undefined || isLike(given) ? known(model) : userListing(model, given, known, nowMs);
  }

  function find(origin: string, model: string, nowMs: number, mayUseMakersPrice: boolean): Price | undefined {
    const period = Math.floor(nowMs / CACHE_PERIOD_MS);
    const key = `${mayUseMakersPrice} ${origin} ${model}`;
    const cached = cache.get(key);
    if (cached?.period === period) return cached.price;

    const provider = named ?? providerAt(origin);
    const given = firstMatch(own, model);
    const known = (other: string): Listing | undefined =>
      isLike(given) ? likeListing(provider, other, nowMs) : listed(provider, other, nowMs, true);
    const listing =
      given === undefined
        ? listed(provider, model, nowMs, mayUseMakersPrice)
        : userListing(model.toLowerCase(), given, known, nowMs);
    const regional = !listing?.isOwn && matchesPattern(hostAt(origin)?.regional ?? '', model);
    const price =
      listing && priceFrom(listing, { nowMs, regional, other: (other) => find(origin, other, nowMs, true) });
    cache.set(key, { price, period });
    return price;
  }

  for (const [pattern, given] of Object.entries(own)) {
    if (isLike(given) && likeListing(named, given.like, Date.now()) === undefined)
      throw invalid(`prices['${pattern}'].like`, 'a model whose price is known', given.like);
  }
  return {
    find: (origin, model, nowMs) => find(origin, model, nowMs, origin === '' && name === undefined),
    hasProvider: (origin) => (named ?? providerAt(origin)) !== undefined,
  };
}

/** A model's price today; by default its maker's. `undefined` if none is known. */
export function priceOf(model: string, options: PriceOfOptions = {}): Rates | undefined {
  if (typeof model !== 'string') throw invalid('The model', 'a name', model);
  knownOptions('priceOf', options, ['prices', 'provider', 'inputTokens', 'serviceTier']);
  const inputTokens = nonNegative('inputTokens', options.inputTokens ?? 0);
  const price = priceBook(options).find('', model, Date.now());
  return price?.rates(inputTokens, options.serviceTier);
}

function isLike(price: UserPrice | undefined): price is Extract<UserPrice, { like: string }> {
  return typeof price === 'object' && 'like' in price;
}

function readTables(prices: PriceOptions['prices']): {
  own: Record<string, UserPrice>;
  liteLlm: Map<string, JsonObject>;
} {
  const own: Record<string, UserPrice> = Object.create(null);
  const liteLlm = new Map<string, JsonObject>();
  for (const given of [prices ?? []].flat()) {
    const table = typeof given === 'string' ? readLiteLlmFile(given) : given;
    if (!isObject(table)) throw invalid('prices', 'an object of prices by model', table);
    // LiteLLM's own file has a few entries that are not models.
    const isLiteLlmFile = isLiteLlmEntry(table.sample_spec);
    for (const [key, entry] of Object.entries(table)) {
      if (isLiteLlmEntry(entry))
        liteLlm.set(key.toLowerCase(), liteLlm.get(key.toLowerCase()) ?? checkLiteLlmEntry(key, entry));
      else if (!isLiteLlmFile) own[key] ??= checkUserPrice(key, entry);
    }
  }
  return { own, liteLlm };
}
