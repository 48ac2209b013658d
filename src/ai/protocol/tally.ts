import { isText } from '../../checks.js';
import { isObject, listOf, shortened, textOf } from './json.js';
import { fileTokens, imageTokens, type Media } from './media.js';
import { addText, emptySize } from './text-size.js';
import type { Dialect, Estimate, Extras, JsonObject, OtherModel, Usage } from './types.js';

/** Says what attachment, if any, the field `key` of a content part holds. */
export type MediaReader = (part: JsonObject, key: string) => Media | undefined;

/** The allowance for a prompt, or for items, that the provider has stored. */
const STORED_ITEMS_TOKENS = 128_000;
/** The allowance for a server-side tool: this many uses unless the request caps them, each with a result. */
const TOOL_USES = 10;
const TOOL_RESULT_TOKENS = 10_000;

const LONGEST_NAME = 500;
const MESSAGE_TOKENS = 4;
/** The most that markup adds around a message, or quotes and indentation around a JSON value. */
const MAX_MARKUP_TOKENS = 4;
const RATE_LIMIT_IMAGE_TOKENS = 765;

/** The fields of a message or part that can hold further parts. Anywhere else, what looks like a picture is text. */
const NESTING_KEYS = new Set([
  'content',
  'parts',
  'output',
  'source',
  'functionResponse',
  'function_response',
]);
/** Fields that the model does not read as text. */
const UNREAD_KEYS = new Set(['role', 'type', 'signature', 'thoughtSignature', 'encrypted_content']);

/** How often a tool may be used: the request's own limit, or else an allowance. */
export function usesOf(maxUses: unknown, allowance = TOOL_USES): number {
  return typeof maxUses === 'number' && maxUses >= 1 ? Math.min(Math.ceil(maxUses), 1e6) : allowance;
}

/** An id or a model's name, which is kept for as long as the call lasts. */
function nameOf(value: unknown): string | undefined {
  return isText(value) ? shortened(value, LONGEST_NAME) : undefined;
}

/** Adds up the input of one request. An allowance is the size that is assumed for what the request does not show. */
export class Tally {
  readonly extras: Extras = {
    hiddenInputTokens: 0,
    toolUses: 0,
    previewSearch: false,
    containerGb: 0,
    modelRuns: 1,
    otherModels: [],
    continues: undefined,
    storesAnswer: false,
    units: undefined,
    predictedTokens: 0,
    uncappedReasoningTokens: 0,
    cacheWrite: 'none',
    audioInput: false,
    videoInput: false,
    audioOutput: false,
    longContext: false,
    background: false,
    serviceTier: undefined,
    mayBeRegional: false,
  };
  readonly #size = emptySize();
  readonly #dialect: Dialect;
  readonly #model: string;
  readonly #readMedia: MediaReader | undefined;
  #images = 0;

  constructor(dialect: Dialect, model: string, readMedia?: MediaReader) {
    this.#dialect = dialect;
    this.#model = model;
    this.#readMedia = readMedia;
  }

  get estimate(): Estimate {
    const { likelyTokens, utf8Bytes, maxTokens } = this.#size;
    const inputTokens = Math.ceil(likelyTokens);
    return {
      inputTokens,
      rateLimitTokens: Math.ceil(utf8Bytes / 4),
      maxInputTokens: Math.max(inputTokens, Math.ceil(maxTokens)),
      images: this.#images,
    };
  }

  /** Text, token ids, messages, their parts, or lists of these. */
  content(value: unknown): void {
    if (typeof value === 'string') this.#text(value);
    else if (typeof value === 'number') this.#tokens(1, 1, 1);
    else if (Array.isArray(value)) for (const item of value) this.content(item);
    else if (isObject(value)) this.#part(value);
  }

  /** JSON that the model reads, such as a tool's schema. */
  schema(value: unknown, countsForRateLimit: boolean): void {
    const { utf8Bytes } = this.#size;
    this.#texts(this.#textsOfJson(value, []));
    if (!countsForRateLimit) this.#size.utf8Bytes = utf8Bytes;
  }

  /**
   * A field that is probably not part of the prompt. Some server may bill it all the same, so it raises only the
   * upper bound.
   */
  setting(key: string, value: unknown): void {
    if (typeof value === 'number' || typeof value === 'boolean') return;
    const { likelyTokens, utf8Bytes } = this.#size;
    this.#texts(this.#textsOfField(key, value, []));
    this.#size.likelyTokens = likelyTokens;
    this.#size.utf8Bytes = utf8Bytes;
  }

  /** Text that the provider adds to the prompt. */
  preamble(likelyTokens: number, maxTokens: number): void {
    this.#tokens(likelyTokens, 0, maxTokens);
  }

  /** Content that the model reads `times` over. */
  repeated(value: unknown, times: number): void {
    const once = new Tally(this.#dialect, this.#model);
    once.content(value);
    const { inputTokens, rateLimitTokens, maxInputTokens } = once.estimate;
    this.#tokens(inputTokens * times, rateLimitTokens * times, maxInputTokens * times);
  }

  /** Notes that the request refers to a prompt or to items that the provider has stored. */
  storedItems(): void {
    this.extras.hiddenInputTokens += STORED_ITEMS_TOKENS;
  }

  /** Notes the stored conversation or cache that the request continues. */
  continues(id: unknown, grows = false): void {
    this.extras.continues = { id: nameOf(id) ?? '', grows };
  }

  /** Notes a tool that the provider runs itself, such as a web search. */
  serverTool(maxUses: unknown): void {
    const uses = usesOf(maxUses);
    this.extras.toolUses += uses;
    this.extras.hiddenInputTokens += uses * TOOL_RESULT_TOKENS;
  }

  otherModel(role: OtherModel['role'], model: unknown, runs: number, outputCap: number | undefined): void {
    this.extras.otherModels.push({ role, model: nameOf(model), runs, outputCap });
  }

  units(likely: Partial<Usage>, most: Partial<Usage>): void {
    this.extras.units = { likely, most };
  }

  /** Notes a `cache_control`, or options of that shape. */
  cacheWrite(control: unknown): void {
    if (!isObject(control) || this.extras.cacheWrite === '1h') return;
    this.extras.cacheWrite = /^(?:5m|30m)$/.test(textOf(control.ttl) ?? '5m') ? '5m' : '1h';
  }

  #part(part: JsonObject): void {
    if (part.role === undefined) this.#tokens(0, 0, MAX_MARKUP_TOKENS);
    else this.#tokens(MESSAGE_TOKENS, 1, MAX_MARKUP_TOKENS);
    for (const key in part) {
      const value = part[key];
      const media = this.#readMedia?.(part, key);
      // The field may be a list, as Ollama's `images` is, or null.
      if (media !== undefined) for (const _ of listOf(value)) this.media(media);
      else if (typeof value === 'string' && UNREAD_KEYS.has(key)) this.#unread(value);
      else if (typeof value === 'string' || NESTING_KEYS.has(key)) this.content(value);
      else this.#texts(this.#textsOfField(key, value, []));
    }
  }

  /** A field such as `role` is not read as text, so it raises only the upper bound, by its length in bytes at most. */
  #unread(text: string): void {
    this.#size.maxTokens += text.length * (/^[ -~]*$/.test(text) ? 1 : 3);
  }

  /** Notes what a field says of caching, and appends its key and its value's texts to `texts`. */
  #textsOfField(key: string, value: unknown, texts: string[]): string[] {
    if (key === 'cache_control' || key === 'prompt_cache_options') this.cacheWrite(value);
    // OpenAI caches unasked, but a request with this key expects it, as an agent's does.
    if (key === 'prompt_cache_key' && value && this.extras.cacheWrite === 'none')
      this.extras.cacheWrite = '5m';
    texts.push(key);
    return this.#textsOfJson(value, texts);
  }

  /** Counts the markup of a JSON value, and appends its keys and values to `texts`. */
  #textsOfJson(value: unknown, texts: string[]): string[] {
    this.#tokens(1, 0, MAX_MARKUP_TOKENS);
    if (Array.isArray(value)) for (const item of value) this.#textsOfJson(item, texts);
    else if (isObject(value)) for (const key in value) this.#textsOfField(key, value[key], texts);
    else texts.push(String(value));
    return texts;
  }

  media(media: Media): void {
    const type = media.type.toLowerCase();
    if (type.startsWith('image')) {
      const { likely, most } = imageTokens(this.#dialect, this.#model);
      this.#images++;
      this.#tokens(likely, RATE_LIMIT_IMAGE_TOKENS, most);
      return;
    }
    const { likely, most } = fileTokens({ type, base64: media.base64 });
    if (/^(?:audio|video)/.test(type)) this.extras.audioInput = true;
    if (type.startsWith('video')) this.extras.videoInput = true;
    if (media.base64 === undefined) this.extras.hiddenInputTokens += most;
    this.#tokens(likely, likely, media.base64 === undefined ? likely : most);
  }

  #text(text: string): void {
    addText(this.#size, text);
    this.#size.maxTokens += 1;
  }

  /** Many short texts are far quicker to measure as one. The spaces that join them are not the request's bytes. */
  #texts(texts: readonly string[]): void {
    addText(this.#size, texts.join(' '));
    this.#size.utf8Bytes -= Math.max(0, texts.length - 1);
    this.#size.maxTokens += texts.length;
  }

  #tokens(likely: number, rateLimit: number, most: number): void {
    this.#size.likelyTokens += likely;
    this.#size.utf8Bytes += rateLimit * 4;
    this.#size.maxTokens += most;
  }
}
