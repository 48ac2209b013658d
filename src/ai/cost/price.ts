import { DEAREST, STANDARD_TIERS, type Traits, traitsOf, USUAL_FEES } from './facts.js';
import type { Listing, Price, Rates, SomeRates } from './types.js';

export const INPUT_RATES = [
  'input',
  'cachedInput',
  'cachedAudioInput',
  'cacheWrite',
  'cacheWrite1h',
  'audioInput',
  'imageInput',
  'videoInput',
] as const;
export const OUTPUT_RATES = ['output', 'audioOutput', 'imageOutput', 'videoOutput'] as const;
/** Rates that some models have in place of those for tokens. */
export const UNIT_RATES = ['characters', 'perAudioMinute', 'perImage', 'perSearchUnit', 'perCall'] as const;
export const TOOL_RATES = [
  'perWebSearch',
  'perPreviewSearch',
  'perMapsSearch',
  'perFileSearch',
  'perContainerGb',
] as const;

export interface PriceContext {
  nowMs: number;
  /** Every call to this host is served within one region. */
  regional: boolean;
  other: Price['other'];
}

/**
 * Completes a listing from what is known of its model. A rate for tokens is the listed one, times the multiples for a
 * long context, the service tier and the region.
 */
export function priceFrom(listing: Listing, context: PriceContext): Price {
  const traits = traitsOf(listing.model, context.nowMs);
  const standard = completeRates(listing.rates, traits);
  const tiers = new Map(Object.entries({ ...DEAREST.tiers, ...traits.tiers, ...listing.tiers }));
  const byMultiples = new Map<string, Rates>();
  return {
    rates(inputTokens: number, serviceTier = 'standard', regional = false): Rates {
      const long = listing.longContext?.findLast(({ above }) => inputTokens > above);
      // A tier that we do not recognise may be the dearest there is.
      const name = serviceTier.toLowerCase();
      const tier = tiers.get(name) ?? (STANDARD_TIERS.has(name) ? 1 : DEAREST.tiers.unknown);
      const times = tier * ((regional || context.regional) && traits.regional ? traits.regional : 1);
      if (long === undefined && times === 1) return standard;
      const key = `${times} ${long?.above}`;
      const rates =
        byMultiples.get(key) ?? scaled(standard, times * (long?.input ?? 1), times * (long?.output ?? 1));
      byMultiples.set(key, rates);
      return rates;
    },
    contextWindow: listing.contextWindow,
    maxOutputTokens: listing.maxOutputTokens ?? traits.maxOutputTokens,
    isOwn: listing.isOwn ?? false,
    other: context.other,
  };
}

/** `rates` with those for tokens multiplied. */
export function scaled<Some extends SomeRates>(rates: Some, inputTimes: number, outputTimes: number): Some {
  const result: SomeRates = { ...rates };
  const scale = (name: keyof Rates, times: number): void => {
    const rate = result[name];
    // Rounding keeps 0.15 x (0.25 / 0.15) at 0.25.
    if (rate !== undefined) result[name] = Math.round(rate * times * 1e10) / 1e10;
  };
  for (const name of INPUT_RATES) scale(name, inputTimes);
  for (const name of OUTPUT_RATES) scale(name, outputTimes);
  return result as Some;
}

export function completeRates(listed: SomeRates, traits: Traits): Rates {
  const rate = (name: keyof Rates, otherwise = 0): number =>
    listed[name] ?? traits.rates?.[name] ?? otherwise;
  const fee = (name: keyof Rates): number => rate(name, USUAL_FEES[name]);
  const input = rate('input');
  const output = rate('output');
  const cachedInput = rate('cachedInput', input);
  const audioInput = rate('audioInput', input);
  const cacheWrite = rate('cacheWrite', input * (traits.cacheWrite ?? 1));
  return {
    input,
    output,
    cachedInput,
    cachedAudioInput: rate('cachedAudioInput', audioInput > input ? audioInput : cachedInput),
    cacheWrite,
    cacheWrite1h: rate('cacheWrite1h', Math.max(cacheWrite, input * (traits.cacheWrite1h ?? 1))),
    audioInput,
    imageInput: rate('imageInput', input),
    videoInput: rate('videoInput', input),
    audioOutput: rate('audioOutput', output),
    imageOutput: rate('imageOutput', output),
    videoOutput: rate('videoOutput', output),
    characters: rate('characters'),
    perWebSearch: fee('perWebSearch'),
    perPreviewSearch: rate('perPreviewSearch', fee('perWebSearch')),
    perMapsSearch: fee('perMapsSearch'),
    perFileSearch: fee('perFileSearch'),
    perContainerGb: fee('perContainerGb'),
    perAudioMinute: rate('perAudioMinute'),
    perImage: rate('perImage'),
    perSearchUnit: rate('perSearchUnit'),
    perCall: rate('perCall'),
  };
}
