/** Headers by lower-case name, as Node and undici give them. From fetch: `Object.fromEntries(headers)`. */
export type HeaderRecord = Readonly<Record<string, string | readonly string[] | undefined>>;

export type JsonObject = Readonly<Record<string, unknown>>;

/** The provider whose API style a caller uses. It decides the shape of the errors that we send to that caller. */
export type Dialect = 'openai' | 'anthropic' | 'gemini';

export type ApiName =
  | 'chat'
  | 'completions'
  | 'responses'
  | 'compact'
  | 'embeddings'
  | 'images'
  | 'speech'
  | 'transcription'
  | 'rerank'
  | 'messages'
  | 'generate'
  | 'embed'
  | 'interactions'
  | 'vertexEmbeddings'
  | 'ollama'
  | 'ollamaEmbed';

/** The two names of a chat's cap. OpenAI's reasoning models refuse the first, and many other services ignore the second. */
export type CapName = 'max_tokens' | 'max_completion_tokens';

export interface RawRequest {
  method: string;
  /** A whole URL, or a path with its query. */
  url: string;
  headers: HeaderRecord;
  /** For a multipart body, the form that `formIn` makes of it. */
  body?: string | Uint8Array | FormData | undefined;
}

export interface Estimate {
  /** The input that will probably be billed. */
  inputTokens: number;
  /** What OpenAI charges its rate limit for this input, about bytes / 4, which is not what it bills. */
  rateLimitTokens: number;
  /** The most input that can be billed for what the request shows. */
  maxInputTokens: number;
  /** How many pictures the prompt has. */
  images: number;
}

/** A model that a request may run besides its own, and that is billed at its own rates. */
export interface OtherModel {
  /** A `fallback` answers in place of the request's model, an `advisor` reads the same prompt, and an `image` model draws. */
  role: 'fallback' | 'advisor' | 'image';
  /** `undefined` where the request leaves the choice to the provider. */
  model: string | undefined;
  /** How many times it may run, and the cap on its output each time. */
  runs: number;
  outputCap: number | undefined;
}

/**
 * What a request may cost beyond the text that it shows. An allowance here is a size that we assume for something
 * that we cannot see, such as a file given by its URL.
 */
export interface Extras {
  /** The allowance for stored prompts, files, URLs and the results of server-side tools. */
  hiddenInputTokens: number;
  /** The allowance for searches and other server-side tools that are billed by the use. */
  toolUses: number;
  /** Its web search is the preview, which has a price of its own. */
  previewSearch: boolean;
  /** The memory of the containers that its tools may start. */
  containerGb: number;
  /** How many times the model may run, each time reading the prompt and writing up to the cap. */
  modelRuns: number;
  otherModels: OtherModel[];
  /** The stored conversation or cache that is read before the prompt. If it `grows`, the answer is added under the same id. */
  continues: { id: string; grows: boolean } | undefined;
  /** The provider keeps the answer, so that a later request can continue it. */
  storesAnswer: boolean;
  /**
   * For pictures, speech, transcripts and rankings: the counts that will probably be billed, and the highest
   * possible.
   */
  units: { likely: Partial<Usage>; most: Partial<Usage> } | undefined;
  /** Predicted output, which is billed as output even where it is rejected. */
  predictedTokens: number;
  /** The allowance for reasoning that the output cap does not limit. */
  uncappedReasoningTokens: number;
  /** The dearest cache write that the request asks for. `1h` is any that lasts longer than the usual one. */
  cacheWrite: 'none' | '5m' | '1h';
  audioInput: boolean;
  videoInput: boolean;
  audioOutput: boolean;
  /** The request asks for a larger context window than the model's usual one. */
  longContext: boolean;
  /** The model goes on writing after its caller has left. */
  background: boolean;
  serviceTier: string | undefined;
  /** It may be served within one region, which costs more. */
  mayBeRegional: boolean;
}

export interface AiRequest {
  /**
   * - `metered`: a call whose cost we can bound and read.
   * - `free`: known to cost nothing, such as listing models or counting tokens.
   * - `unreadable`: one of the main APIs for text, but a body that is not JSON or could be read in two ways.
   * - `unmetered`: anything else.
   */
  metering: 'metered' | 'free' | 'unreadable' | 'unmetered';
  /** Why the body of a request to an API that we meter cannot be read, for the caller to see. */
  problem: string | undefined;
  api: ApiName | undefined;
  dialect: Dialect;
  /** On Azure, the deployment. */
  model: string | undefined;
  /** Whether the URL is Azure's. */
  azure: boolean;
  stream: boolean;
  /** The cap on each choice's output; 0 for embeddings, `undefined` when the request sets none. */
  outputCap: number | undefined;
  /** Whether `rewriteBody` can write a cap into it. */
  takesCap: boolean;
  /** How many outputs are billed: `n`, `best_of` or `candidateCount`, times the number of prompts. */
  choices: number;
  /** The id of the background answer that this free request reads or cancels. */
  polls: string | undefined;
  /** The end user that the body names. */
  user: string | undefined;
  /** A stream that reports no usage unless `rewriteBody` asks for it. */
  lacksStreamUsage: boolean;
  estimate: Estimate;
  extras: Extras;
  /** Whether the body was read as a multipart form. */
  isForm: boolean;
  /** The body as text and parsed, when it is a JSON object. */
  body: { text: string; json: JsonObject } | undefined;
}

/** What a call used. The four input counts do not overlap. */
export interface Usage {
  /** Input that was neither read from a cache nor written to one. */
  inputTokens: number;
  cacheReadTokens: number;
  cacheWriteTokens: number;
  /** Writes that last longer than the usual one: an hour at Anthropic, and twelve at OpenAI. */
  cacheWrite1hTokens: number;
  /** All output, with reasoning, audio and images. */
  outputTokens: number;
  reasoningTokens: number;
  /** Parts of `inputTokens`, of `cacheReadTokens` and of `outputTokens`. */
  inputAudioTokens: number;
  inputImageTokens: number;
  inputVideoTokens: number;
  cacheReadAudioTokens: number;
  outputAudioTokens: number;
  outputImageTokens: number;
  outputVideoTokens: number;
  webSearches: number;
  previewSearches: number;
  mapsSearches: number;
  fileSearches: number;
  /** The memory of the containers that ran. Answers do not say how long they ran, so each counts as one session. */
  containerGb: number;
  /**
   * Some models bill by these in place of tokens: text that is read aloud, the length of a recording, pictures and
   * rankings.
   */
  characters: number;
  audioSeconds: number;
  images: number;
  searchUnits: number;
  /** The cost, where the provider states it. */
  statedUsd: number | undefined;
  serviceTier: string | undefined;
  /** It was served within one region. */
  regional: boolean;
  /** Where a model ran more than once, or another model ran, the tokens of each run. They are priced apart. */
  parts: readonly UsagePart[] | undefined;
}

export interface UsagePart {
  /** `undefined` for the request's own model, or for the provider's choice of model in this `role`. */
  model: string | undefined;
  role?: OtherModel['role'] | undefined;
  usage: Usage;
  /** The answer shows that the model ran, but not its tokens. */
  assumed?: boolean;
  /** The category for which the model refused before it wrote anything. Some are not billed. */
  refusedFor?: string | undefined;
}

export type ReadingUnit = 'requests' | 'tokens' | 'inputTokens' | 'outputTokens' | 'images' | 'concurrency';

/** What a provider says about one of its limits. At least one of `limit` and `remaining` is known. */
export interface Reading {
  /**
   * The limit's name in the headers, such as `tokens`, `project-tokens` or `req-minute`. A 429's body
   * names none, so its readings are called by unit and period, such as `tokens-day`.
   */
  dimension: string;
  source: 'headers' | 'body';
  unit: ReadingUnit;
  limit: number | undefined;
  remaining: number | undefined;
  /** `remaining` is rounded to the nearest multiple of this. */
  rounding: number;
  /** From the response until the limit is full again, or until its window ends. */
  resetMs: number | undefined;
  /** `resetMs` may be wrong by this much: 1 where it is given in milliseconds, 1000 in whole seconds. */
  resetRoundingMs: number;
  /**
   * The answer's `Date` header and the moment of the reset, if `resetMs` was worked out from those. Both are by the
   * provider's clock, and in whole seconds.
   */
  dated?: { readonly atMs: number; readonly resetAtMs: number };
  /** The period of `limit`, if it is stated or follows from the other numbers. */
  windowMs: number | undefined;
  /** `continuous` for a token bucket, `window` for all at once at the reset, `sliding` as calls age out. */
  refill: 'continuous' | 'window' | 'sliding' | 'unknown';
  /** How much of this limit the provider says that the call used, or would have used. */
  charged: number | undefined;
}

export type OutcomeKind =
  | 'ok'
  /** Over a rate limit: pause the key and model, then retry. */
  | 'throttled'
  /** A fault at the provider, or a limit that only this call has met: retry with backoff. */
  | 'retryable'
  | 'billing'
  /** Larger than the limit itself. Other calls are not affected. */
  | 'neverFits'
  /** Over a limit for more than 10 minutes: fail this call and those behind it until `waitMs` has passed. */
  | 'longWait'
  /** The upstream does not accept `stream_options`. */
  | 'streamOptionsRefused'
  | 'failed';

export interface Outcome {
  kind: OutcomeKind;
  /**
   * The status that the error stands for. It can differ from the response's: a rate limit error inside a 200 is a
   * 429.
   */
  status: number;
  /** The provider's words. They can quote the prompt or the key, so keep them out of logs. */
  message: string;
  /** The stated wait, rounded up so that it is never early. */
  waitMs: number | undefined;
  /** For `neverFits`, the two numbers, where they are known. */
  tooLarge: { unit: ReadingUnit; limit: number; requested: number } | undefined;
  /** What the error's body says about limits. */
  readings: readonly Reading[];
}

/** Watches a 2xx body go by, streamed or not, in bounded memory. */
export interface BodyTap {
  /** Takes the next chunk and returns the bytes to relay: the same chunk, unless usage is being hidden. */
  push(chunk: Uint8Array): Uint8Array;
  /** Call when the body has ended. Returns any bytes that were still buffered. */
  end(): Uint8Array;
  /** `pending` until content begins or an error comes. It changes once. */
  readonly opening: 'pending' | 'content' | 'error';
  /** The first error inside the body, for `classifyEmbedded`. */
  readonly error: JsonObject | undefined;
  /** The latest usage seen. */
  readonly usage: Usage | undefined;
  /** Whether `usage` is complete, so that no later event will change it. */
  readonly final: boolean;
  /** The id under which the provider keeps the answer. */
  readonly id: string | undefined;
  /** The answer's last status says that the model is still at work. */
  readonly running: boolean;
  readonly output: OutputSeen;
}

/** What an answer has shown of its output, which is all that we know of one that reports no usage. */
export interface OutputSeen {
  /** The model had begun to think or to write, and nothing has said that it is done. */
  readonly isUnfinished: boolean;
  /** Whether there has been any output at all. */
  readonly any: boolean;
  /** An estimate of its text's tokens. */
  readonly tokens: number;
  /** The model has said why it stopped, and has written nothing since. Only the usage is still to come. */
  readonly ended: boolean;
  /** The model stopped because it reached the cap. A whole body that has a usage is not read for this. */
  readonly reachedCap: boolean;
}
