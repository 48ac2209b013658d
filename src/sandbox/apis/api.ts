import type { SandboxSettings, SandboxSizes } from '../options.js';
import type { JsonObject, Prompt } from '../prompt.js';
import type { Caching } from '../prompt-cache.js';

/** A request for a model's work, in terms common to every API. */
export interface ModelRequest {
  readonly body: JsonObject;
  readonly prompt: Prompt;
  readonly streamed: boolean;
  readonly maxTokens: number | undefined;
  readonly choices?: number;
  readonly thinks?: boolean;
  /** The id of the stored answer that it continues. */
  readonly continues?: string | undefined;
  /** The characters, seconds, pictures or search units, for an API whose models may be billed by those. */
  readonly units?: number;
}

export interface Answer {
  readonly id: string;
  readonly model: string;
  readonly createdSeconds: number;
  readonly call: ModelRequest;
  /** With `output` for one choice. */
  readonly sizes: SandboxSizes;
  /** Whether the call's cap cut it short. */
  readonly capped: boolean;
  /** A background answer that was stopped. `sizes` says how far it got. */
  readonly cancelled?: boolean;
  readonly reportsUsage: boolean;
  readonly streamUsage: SandboxSettings['streamUsage'];
}

/** The text of each stage of a stream. Spans count tokens from the start of the answer, thinking first. */
export interface StreamFormat {
  readonly contentType?: string;
  opening(): string;
  tokens(from: number, to: number): string;
  closing(): string;
  /** What follows `closing` after a moment, where the usage has an event of its own. */
  usage?(): string;
  /** What an overloaded provider sends after its 200. */
  error(): string;
}

export interface Api {
  readonly caching?: Caching;
  /** For an API that stores its answers, and can make one in the background: its id, and how it looks until it is done. */
  readonly stored?: { idOf(answer: Answer): string; started(answer: Answer): unknown };
  /** The type of a whole answer that is a string. */
  readonly contentType?: string;
  /** Throws a `BadRequest` for a body that the provider would refuse. */
  read(body: JsonObject): ModelRequest;
  /** What the prompt counts for against a rate limit, where that is not the input that is billed. */
  charge?(call: ModelRequest, sizes: SandboxSizes): number;
  whole(answer: Answer): unknown;
  stream?(answer: Answer): StreamFormat;
}

export class BadRequest extends Error {
  /** Laid over the error that the provider gives, such as its `code`. */
  readonly fields: object;

  constructor(message: string, fields: object = {}) {
    super(message);
    this.fields = fields;
  }
}

export function requiredList(body: JsonObject, field: string): unknown[] {
  const list = body[field];
  if (Array.isArray(list) && list.length > 0) return list;
  throw new BadRequest(`'${field}' must be a list that is not empty.`);
}

export function requiredText(body: JsonObject, field: string): string {
  const text = body[field];
  if (typeof text === 'string' && text !== '') return text;
  throw new BadRequest(`'${field}' is required.`);
}

export function optionalCount(body: JsonObject, field: string, most = Infinity): number | undefined {
  const count = body[field];
  if (count == null) return undefined;
  if (typeof count === 'number' && Number.isInteger(count) && count >= 1 && count <= most) return count;
  throw new BadRequest(`'${field}' must be a whole number from 1${most < Infinity ? ` to ${most}` : ''}.`);
}

const WORDS = ['Water', ' flows', ' over', ' the', ' weir', ' —', ' never', ' too', ' fast', '. '];

/** The visible text within a span of the answer, at one word a token. */
export function textOf({ sizes }: Answer, from = 0, to = sizes.output): string {
  return words(Math.max(0, from - sizes.thinking), to - sizes.thinking);
}

export function words(from: number, to: number): string {
  let text = '';
  for (let index = from; index < to; index++) text += WORDS[index % WORDS.length];
  return text;
}

export const dataEvent = (data: unknown): string => `data: ${JSON.stringify(data)}\n\n`;

export const namedEvent = (type: string, data: object = {}): string =>
  `event: ${type}\n${dataEvent({ type, ...data })}`;
