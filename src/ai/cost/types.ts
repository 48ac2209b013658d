/** Dollars per million tokens or characters. Those named `per…` are dollars each. */
export interface Rates {
  input: number;
  output: number;
  /** Cache reads. */
  cachedInput: number;
  cachedAudioInput: number;
  cacheWrite: number;
  /** A write that lasts longer than the usual one: an hour at Anthropic, and twelve at OpenAI. */
  cacheWrite1h: number;
  audioInput: number;
  imageInput: number;
  videoInput: number;
  audioOutput: number;
  imageOutput: number;
  videoOutput: number;
  /** Text that is read out. */
  characters: number;
  perWebSearch: number;
  perPreviewSearch: number;
  perMapsSearch: number;
  perFileSearch: number;
  /** One 20-minute session of a container, for each gigabyte of its memory. */
  perContainerGb: number;
  perAudioMinute: number;
  perImage: number;
  /** One ranking of up to 100 documents. */
  perSearchUnit: number;
  perCall: number;
}

export type SomeRates = { [Name in keyof Rates]?: number | undefined };

/**
 * One number is the price of every token. Otherwise give `input` and `output`, or a rate that stands for them, such as
 * `perCall`; or name the model that this one is priced `like`.
 */
export type UserPrice =
  | number
  | (SomeRates & {
      /** Dollars for each search, of any kind, by a server-side tool. */
      perSearch?: number | undefined;
      /** The most that the model writes when a request sets no cap. */
      maxOutputTokens?: number | undefined;
    })
  | {
      like: string;
      /** A multiple of that model's rates for tokens, such as 1.1 for a deployment that is kept to one region. */
      times?: number | undefined;
      maxOutputTokens?: number | undefined;
    };

/** Prices by model name or pattern, or the path of a file in LiteLLM's format, or what such a file holds. */
export type PriceTable = Readonly<Record<string, UserPrice | LiteLlmEntry>> | string;

/** An entry of LiteLLM's `model_prices_and_context_window.json`. */
export interface LiteLlmEntry {
  litellm_provider?: string;
  input_cost_per_token?: number;
  output_cost_per_token?: number;
}

/** What one source says of a model's price. `priceFrom` fills in the rest. */
export interface Listing {
  /** The model's usual name, by which facts about it are found. */
  model: string;
  rates: SomeRates;
  /** Past `above` tokens of input, the whole call's rates for input and for output are these multiples. In rising order. */
  longContext?: readonly { above: number; input: number; output: number }[] | undefined;
  /** The multiple of the rates for tokens on each service tier. */
  tiers?: Readonly<Record<string, number | undefined>> | undefined;
  contextWindow?: number | undefined;
  maxOutputTokens?: number | undefined;
  /** Whether the user set this price. If so, a lower cost that the provider states does not replace it. */
  isOwn?: boolean | undefined;
}

/** What one model costs. */
export interface Price {
  /** The rates for a call with this much input in all, since long contexts can cost more. */
  rates(inputTokens: number, serviceTier?: string, regional?: boolean): Rates;
  contextWindow: number | undefined;
  maxOutputTokens: number | undefined;
  isOwn: boolean;
  /** The price of another model in the same call, such as an advisor. */
  other(model: string): Price | undefined;
}

export interface PriceBook {
  /**
   * The user's price, else the bundled one if `origin` is the provider's own or the provider is named.
   * With no provider and an empty `origin`, the bundled price is that of the model's maker.
   */
  find(origin: string, model: string, nowMs: number): Price | undefined;
  /** Whether some provider's bundled prices apply there. */
  hasProvider(origin: string): boolean;
}
