// Looks things up in facts.json, which holds every price and limit that we ship beside those of genai-prices.
import { matchesPattern } from '../../pattern.js';
import facts from './facts.json' with { type: 'json' };
import type { Listing, SomeRates } from './types.js';

interface Entry {
  models: readonly string[];
  until?: string;
}

/** What is true of a family of models, wherever it is hosted. */
export interface Traits {
  /** Rates that a price may lack. */
  rates?: SomeRates;
  tiers?: Listing['tiers'];
  /** Multiples of the rate for input. */
  cacheWrite?: number;
  cacheWrite1h?: number;
  /** The multiple for being served within one region. */
  regional?: number;
  maxOutputTokens?: number;
}

export const DEAREST = facts.dearest;
export const USUAL_FEES: SomeRates = facts.usualFees.rates;
/** Service tiers that never cost more than the standard one. */
export const STANDARD_TIERS: ReadonlySet<string> = new Set(facts.standardTiers);
/** The categories in which Anthropic does not bill a refusal that comes before any output. */
export const FREE_REFUSALS: ReadonlySet<string | undefined> = new Set(facts.freeRefusals);
/** Words that make a model's name that of another model, with another price. */
export const VARIANT_WORDS: readonly string[] = facts.variantWords;

const DATE = /[-@]20\d\d-?\d\d-?\d\d$/;
/** What hosts put before a model's name, as in `openai/gpt-5`, `us.anthropic.claude-opus-5` and `ft:gpt-4.1`. */
const PREFIX = /^.*\/|^(?:[a-z-]+\.)+(?=[a-z])|^ft:/;

function applies({ models, until }: Entry, model: string, nowMs: number): boolean {
  return (
    (until === undefined || nowMs < Date.parse(until)) &&
    models.some((pattern) => matchesPattern(pattern, model))
  );
}

/** A model's price at a provider, or with no provider, at whichever has one. */
export function listedPrice(provider: string | undefined, model: string, nowMs: number): Listing | undefined {
  const sellers = [provider, ...((facts.resells as Record<string, string[]>)[provider ?? ''] ?? [])];
  const entry = facts.prices.find(
    (each) =>
      (provider === undefined || sellers.includes(each.provider)) &&
      applies(each, model.replace(DATE, ''), nowMs),
  );
  return entry && { ...entry, model };
}

export function traitsOf(model: string, nowMs: number): Traits {
  const name = model.replace(PREFIX, '');
  const entries: (Entry & Traits)[] = [...facts.traits, ...facts.outputLimits];
  const traits: Traits = {};
  for (const entry of entries.filter((each) => applies(each, name, nowMs)).reverse()) {
    Object.assign(traits, entry, {
      rates: { ...traits.rates, ...entry.rates },
      tiers: { ...traits.tiers, ...entry.tiers },
    });
  }
  return traits;
}

/** A provider's host that genai-prices does not know, or on which the models that fit `regional` cost more. */
export function hostAt(origin: string): { provider: string; regional?: string } | undefined {
  return facts.hosts.find(({ host }) => matchesPattern(`https://${host}`, origin));
}

/** What LiteLLM puts before the names of a provider's models. */
export function liteLlmPrefixes(provider: string): readonly string[] {
  return (facts.litellmPrefixes as Record<string, string[]>)[provider] ?? [provider];
}
