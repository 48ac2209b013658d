import { readFileSync } from 'node:fs';
import { likelyCapName } from '../ai/protocol/apis/openai-chat.js';
import { isObject, parseJson } from '../ai/protocol/json.js';
import type { JsonObject } from '../ai/protocol/types.js';
import type { UpstreamType } from '../ai/upstream/upstream.js';
import { badInput } from '../errors.js';
import { type BatchOptions, DEFAULT_MAX_TOKENS } from './options.js';

/** What is sent for one row. */
export interface BatchRequest {
  readonly path: string;
  readonly body: string;
  /**
   * What the row asks, without the job's settings or its upstream. If this changes between runs, the row's old
   * answer no longer fits.
   */
  readonly content: string;
}

/** The kind of upstream that serves a model, and the model's name there. */
export interface ModelHost {
  readonly type: UpstreamType;
  readonly model: string;
}

/** A name has no quote or brace in it, so an example of JSON in a prompt stays text. */
const PLACEHOLDER = /\{\{\s*([^{}"\s](?:[^{}"\n]*[^{}"\s])?)\s*\}\}/;

/** Turns rows into chat calls, or into messages on Anthropic. */
export class Prompt {
  /** The columns that it names. */
  readonly columns: readonly string[];
  /** The model, the templates, the cap and the schema, as one text. A job cannot be resumed with other settings. */
  readonly settings: string;
  /**
   * `Rate {{text}}.` is kept as `['Rate ', 'text', '.']`. It is split only once, so braces in a cell are never read
   * as a placeholder.
   */
  readonly #user: readonly string[];
  readonly #system: readonly string[];
  readonly #path: string;
  readonly #bodyOf: (system: string, user: string) => object;

  constructor(options: BatchOptions, hostOf: (model: string) => ModelHost) {
    const { model, maxTokens = DEFAULT_MAX_TOKENS } = options;
    if (!model) throw badInput('A prompt needs --model, such as --model gpt-4.1-mini');
    const user = options.prompt ?? readText('--prompt-file', options.promptFile);
    const system = options.system ?? readText('--system-file', options.systemFile);
    const format = options.schema === undefined ? undefined : readSchema(options.schema);
    this.#user = user.split(PLACEHOLDER);
    this.#system = system.split(PLACEHOLDER);
    this.columns = [
      ...new Set([this.#system, this.#user].flatMap((parts) => parts.filter((_, at) => at % 2))),
    ];
    if (this.columns.length === 0)
      throw badInput(
        "The prompt names no column. Put a column's name in double braces, as in 'Classify: {{text}}'",
      );
    this.settings = JSON.stringify([model, user, system, maxTokens, format]);

    const host = hostOf(model);
    if (host.type === 'anthropic' || (host.type === 'azure' && /claude/i.test(host.model))) {
      this.#path = '/v1/messages';
      this.#bodyOf = (system, content) => ({
        model,
        system: system || undefined,
        messages: [{ role: 'user', content }],
        max_tokens: maxTokens,
        output_config: format && { format: { type: 'json_schema', schema: format.schema } },
      });
    } else {
      const capName = likelyCapName({ azure: host.type === 'azure', model: host.model });
      this.#path = host.type === 'gemini' ? '/v1beta/openai/chat/completions' : '/v1/chat/completions';
      this.#bodyOf = (system, content) => ({
        model,
        messages: [...(system ? [{ role: 'system', content: system }] : []), { role: 'user', content }],
        [capName]: maxTokens,
        response_format: format && { type: 'json_schema', json_schema: format },
      });
    }
  }

  /** `undefined` if the row leaves the prompt empty. */
  requestFor(cellOf: (column: string) => string): BatchRequest | undefined {
    const fill = (parts: readonly string[]): string =>
      parts.map((part, at) => (at % 2 ? cellOf(part) : part)).join('');
    const [system, user] = [fill(this.#system), fill(this.#user)];
    if (user.trim() === '') return undefined;
    return {
      path: this.#path,
      body: JSON.stringify(this.#bodyOf(system, user)),
      content: `${system}\0${user}`,
    };
  }
}

/** The same text whichever editor saved it. */
function readText(flag: string, path: string | undefined): string {
  if (path === undefined) return '';
  try {
    return new TextDecoder('utf-8', { fatal: true })
      .decode(readFileSync(path))
      .replace(/\r\n?/g, '\n')
      .trimEnd();
  } catch (error) {
    const { code, syscall } = error as NodeJS.ErrnoException;
    const problem =
      code === 'ENOENT' ? 'does not exist' : syscall ? `cannot be read (${code})` : 'is not UTF-8 text';
    throw badInput(`${path}, the file of ${flag}, ${problem}`);
  }
}

/** Takes a bare schema, or one in OpenAI's `{ name, strict, schema }`. */
function readSchema(path: string): JsonObject {
  const given = parseJson(readText('--schema', path));
  if (!isObject(given)) throw badInput(`${path}, the file of --schema, is not a JSON object`);
  return { name: 'answer', strict: true, ...(isObject(given.schema) ? given : { schema: given }) };
}
