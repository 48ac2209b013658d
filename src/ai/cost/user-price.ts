import { knownOptions, nonNegative, wholeNumber } from '../../checks.js';
import { invalid } from '../../errors.js';
import { isObject } from '../protocol/json.js';
import { DEAREST, traitsOf } from './facts.js';
import { completeRates, INPUT_RATES, OUTPUT_RATES, scaled, TOOL_RATES, UNIT_RATES } from './price.js';
import type { Listing, SomeRates, UserPrice } from './types.js';

const TOKEN_RATES = [...INPUT_RATES, ...OUTPUT_RATES];
/** The fields of a price that has rates of its own, apart from `maxOutputTokens`. */
export const RATE_FIELDS = [...TOKEN_RATES, ...UNIT_RATES, ...TOOL_RATES, 'perSearch'] as const;

/** Throws unless `given` is a `UserPrice`. */
export function checkUserPrice(pattern: string, given: unknown): UserPrice {
  const owner = `prices['${pattern}']`;
  if (typeof given === 'number') return nonNegative(owner, given);
  if (!isObject(given))
    throw invalid(owner, 'dollars per million tokens, { input, output }, { like } or { perCall }', given);
  const { like, maxOutputTokens, ...amounts } = given;
  knownOptions(owner, given, [...(like === undefined ? RATE_FIELDS : ['times']), 'like', 'maxOutputTokens']);
  if (like !== undefined && typeof like !== 'string') throw invalid(`${owner}.like`, "a model's name", like);
  if (maxOutputTokens !== undefined) wholeNumber(`${owner}.maxOutputTokens`, maxOutputTokens, 1);
  for (const [name, amount] of Object.entries(amounts)) nonNegative(`${owner}.${name}`, amount ?? 0);
  const has = (names: readonly string[]): boolean => names.some((name) => given[name] !== undefined);
  if (like === undefined && (has(TOKEN_RATES) || !has(UNIT_RATES)))
    for (const name of ['input', 'output']) nonNegative(`${owner}.${name}`, given[name]);
  return given;
}

/** The listing for a user's price. `listed` finds what else is known of a model's price. */
export function userListing(
  model: string,
  given: UserPrice,
  listed: (model: string) => Listing | undefined,
  nowMs: number,
): Listing | undefined {
  if (typeof given === 'object' && 'like' in given) {
    const { like, times = 1, maxOutputTokens } = given;
    const listing = listed(like);
    return (
      listing && {
        ...listing,
        rates: scaled(listing.rates, times, times),
        maxOutputTokens: maxOutputTokens ?? listing.maxOutputTokens,
      }
    );
  }
  const known = listed(model);
  if (typeof given === 'number') {
    const rates = Object.fromEntries(TOKEN_RATES.map((name) => [name, given]));
    return { ...known, model, rates, longContext: undefined, isOwn: true };
  }
  const { maxOutputTokens = known?.maxOutputTokens, perSearch, ...own } = given;
  const rates = { ...impliedRates(own, known, nowMs) };
  if (perSearch !== undefined)
    for (const name of TOOL_RATES) if (name.endsWith('Search')) rates[name] = perSearch;
  for (const [name, rate] of Object.entries(own)) if (rate != null) rates[name as keyof SomeRates] = rate;
  return { ...known, model, rates, maxOutputTokens, isOwn: true };
}

/**
 * Fills in what a LiteLLM listing leaves out from the model's `known` listing, in the same way as for a user's price.
 */
export function withOmissions(listing: Listing, known: Listing | undefined, nowMs: number): Listing {
  if (known === undefined || listing.rates.input === undefined) return listing;
  const rates = { output: known.rates.output, ...listing.rates };
  return {
    ...listing,
    rates: { ...impliedRates(rates, known, nowMs), ...rates },
    tiers: { ...known.tiers, ...listing.tiers },
    longContext: listing.longContext?.length ? listing.longContext : known.longContext,
    contextWindow: listing.contextWindow ?? known.contextWindow,
  };
}

/**
 * The rates that a user's price leaves out. A kind of token that the known price makes dearer than text, such as audio
 * or a cache write, is dearer by as much. A discount, such as for a cache read, is never assumed.
 */
function impliedRates(
  { input = 0, output = 0 }: SomeRates,
  known: Listing | undefined,
  nowMs: number,
): SomeRates {
  if (known === undefined)
    return { cacheWrite: input * DEAREST.cacheWrite, cacheWrite1h: input * DEAREST.cacheWrite1h };
  const full = completeRates(known.rates, traitsOf(known.model, nowMs));
  const rates: SomeRates = {};
  for (const name of INPUT_RATES) rates[name] = input * Math.max(1, full.input && full[name] / full.input);
  for (const name of OUTPUT_RATES)
    rates[name] = output * Math.max(1, full.output && full[name] / full.output);
  for (const name of TOOL_RATES) rates[name] = full[name];
  return scaled(rates, 1, 1);
}
