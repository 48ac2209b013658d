const TOKENS_PER_ATTACHMENT = 765;
const TEXT_FIELDS = ['text', 'content', 'parts', 'output', 'arguments', 'function', 'tool_calls'];
const ATTACHMENT_FIELDS = [
  'image_url',
  'input_audio',
  'file',
  'file_id',
  'file_data',
  'source',
  'inlineData',
  'inline_data',
  'fileData',
];

export type JsonObject = Record<string, unknown>;

export function isJsonObject(value: unknown): value is JsonObject {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}

/** What a request gives the model to read, whichever API it came through. */
export class Prompt {
  text = '';
  /** Where in `text` each message or part ends, and each that has a `cache_control` mark. */
  readonly partEnds: number[] = [];
  readonly marks: number[] = [];
  readonly #messages: number;
  readonly #tools: string;
  #attachments = 0;

  constructor(messages: unknown[], tools?: unknown) {
    const given = messages.filter((message) => message != null);
    this.#messages = given.length;
    this.#tools = JSON.stringify(tools) ?? '';
    this.#read(given);
  }

  /** OpenAI's quick count for its rate limit, which runs no tokeniser and leaves tools out. */
  get roughTokens(): number {
    const textTokens = Math.floor(Buffer.byteLength(this.text) / 4);
    return textTokens + this.#messages + this.#attachments * TOKENS_PER_ATTACHMENT;
  }

  get billedTokens(): number {
    const textTokens = countTokens(this.text) + countTokens(this.#tools);
    return textTokens + 3 * this.#messages + this.#attachments * TOKENS_PER_ATTACHMENT;
  }

  #read(part: unknown): void {
    if (typeof part === 'string') this.text += part;
    // Embeddings take lists of token ids.
    else if (typeof part === 'number') this.text += ' tok';
    else if (Array.isArray(part)) for (const item of part) this.#read(item);
    else if (isJsonObject(part)) {
      if (ATTACHMENT_FIELDS.some((field) => field in part)) this.#attachments++;
      else for (const field of TEXT_FIELDS) this.#read(part[field]);
      this.partEnds.push(this.text.length);
      if (part.cache_control) this.marks.push(this.text.length);
    }
  }
}

/** Stands in for a tokeniser: four ASCII characters make a token, and a Thai or Chinese one about half of one. */
export function countTokens(text: string): number {
  const extraBytes = Buffer.byteLength(text) - text.length;
  return Math.ceil(text.length / 4 + extraBytes / 8);
}
