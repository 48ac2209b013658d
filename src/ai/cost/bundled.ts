import type { ModelInfo, ModelPrice, PriceCalculation } from '@pydantic/genai-prices';
import { invalid } from '../../errors.js';
import { hostAt, listedPrice, VARIANT_WORDS } from './facts.js';
import { loadPrices } from './load-prices.cjs';
import type { Listing, Rates, SomeRates } from './types.js';

type Listed = ModelPrice[string];

const TIERS = ['flex', 'priority', 'fast'];

/** Each of our rates, its name in genai-prices, and the number of our units in one of its. */
const NAMES: readonly (readonly [keyof Rates, string, number?])[] = [
  ['input', 'input_mtok'],
  ['output', 'output_mtok'],
  ['cachedInput', 'cache_read_mtok'],
  ['cachedAudioInput', 'cache_audio_read_mtok'],
  ['cacheWrite', 'cache_write_mtok'],
  ['cacheWrite1h', 'cache_write_1h_mtok'],
  ['audioInput', 'input_audio_mtok'],
  ['imageInput', 'input_image_mtok'],
  ['videoInput', 'input_video_mtok'],
  ['audioOutput', 'output_audio_mtok'],
  ['imageOutput', 'output_image_mtok'],
  ['videoOutput', 'output_video_mtok'],
  ['characters', 'input_mchars'],
  ['perAudioMinute', 'input_audio_hours', 60],
  ['perWebSearch', 'web_searches_kcount', 1000],
  ['perFileSearch', 'storage_searches_kcount', 1000],
  ['perCall', 'requests_kcount', 1000],
];

/** The bundled data's id for a provider that the user names. */
export function providerNamed(name: string): string {
  const id = typeof name === 'string' ? loadPrices().findProvider({ providerId: name })?.id : undefined;
  if (id !== undefined) return id;
  throw invalid('provider', "a provider with bundled prices, such as 'openai', or 'compatible'", name);
}

/** The provider whose own host `origin` is. One that merely begins like it, as a reseller's may, is not. */
export function providerAt(origin: string): string | undefined {
  const provider = loadPrices().findProvider({ providerApiUrl: origin });
  const ending = provider?.api_pattern.endsWith('.') ? '[a-z]+' : '';
  const isOwn = provider && new RegExp(`^(?:${provider.api_pattern})${ending}(?:/|$)`).test(origin);
  return hostAt(origin)?.provider ?? (isOwn ? provider.id : undefined);
}

/** With no `provider`, the price is that of the model's maker. */
export function bundledListing(
  provider: string | undefined,
  asked: string,
  nowMs: number,
): Listing | undefined {
  const model = asked.toLowerCase().replace(/^models\//, '');
  return listedPrice(provider, model, nowMs) ?? genaiListing(provider, model, nowMs);
}

function genaiListing(provider: string | undefined, model: string, nowMs: number): Listing | undefined {
  const lookUp = (providerId: string | undefined, tier?: string): PriceCalculation | null =>
    loadPrices().calcPrice({}, model, {
      providerId,
      timestamp: new Date(nowMs),
      priceContext: tier ? { service_tier: tier } : undefined,
    });
  const found = lookUp(provider);
  if (found === null || isVariant(model, found.model)) return undefined;
  const listed = found.model_price;
  const rates: SomeRates = {};
  for (const [ours, theirs, units = 1] of NAMES)
    if (listed[theirs] !== undefined) rates[ours] = rateAt(listed[theirs], 0) / units;
  // A model that is priced by the page, or not at all, has no price that we can apply.
  if (
    (rates.input ?? rates.characters ?? rates.perAudioMinute) === undefined &&
    !/\bfree$/.test(found.model.id)
  )
    return undefined;

  // A reseller that lists no tiers is taken to add what the model's maker does.
  const tiers: Record<string, number> = {};
  for (const tier of TIERS) {
    const [times] = [provider, undefined]
      .map(
        (id) =>
          rateAt(lookUp(id, tier)?.model_price.input_mtok, 0) / rateAt(lookUp(id)?.model_price.input_mtok, 0),
      )
      .filter((each) => each > 0 && each !== 1);
    if (times !== undefined) tiers[tier] = times;
  }
  return {
    model,
    rates,
    tiers,
    longContext: longContextOf(listed),
    contextWindow: found.model.context_window,
  };
}

/** Whether a name that was matched by its start is another model, as `gemini-3.8-flash-tts` is not `gemini-3.8-flash`. */
function isVariant(model: string, { id, match }: ModelInfo): boolean {
  const known = `${id} ${JSON.stringify(match)}`.toLowerCase();
  // What follows a colon is a fine-tuned model's own name, or a router's option.
  const words =
    model
      .replace(/^ft:/, '')
      .split(':')[0]
      ?.split(/[^a-z]+/) ?? [];
  return words.some((word) => VARIANT_WORDS.includes(word) && !known.includes(word));
}

function longContextOf({ input_mtok: input, output_mtok: output }: ModelPrice): Listing['longContext'] {
  const starts = [input, output].flatMap((price) =>
    typeof price === 'object' ? price.tiers.map(({ start }) => start) : [],
  );
  const times = (price: Listed, above: number): number => rateAt(price, above + 1) / rateAt(price, 0) || 1;
  return starts
    .sort((a, b) => a - b)
    .map((above) => ({ above, input: times(input, above), output: times(output, above) }));
}

function rateAt(price: Listed, inputTokens: number): number {
  if (typeof price !== 'object') return price ?? 0;
  return price.tiers.findLast((tier) => inputTokens > tier.start)?.price ?? price.base;
}
