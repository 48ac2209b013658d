import { amountOf, objectOf } from '../json.js';
import type { Media } from '../media.js';
import type { Tally } from '../tally.js';
import type { JsonObject } from '../types.js';
import { usageOf } from '../usage.js';
import type { Api, EventSummary, OutputAsked } from './api.js';
import { errorOf, MAX_TEMPLATE_TOKENS } from './openai-common.js';
import { isCount } from './output-cap.js';

/** Ollama's own API, which streams lines of JSON unless it is told not to. */
export const ollama: Api = {
  name: 'ollama',
  dialect: 'openai',
  path: /\/api\/(?:chat|generate)$/i,
  contentFields: ['messages', 'prompt', 'system', 'suffix', 'context'],
  schemaFields: ['tools', 'format'],
  mediaFields: ['images'],
  responseReader: () => (event) => readEvent(event, event.done === true),

  readMedia: (_: JsonObject, key: string): Media | undefined =>
    key === 'images' ? { type: 'image', base64: undefined } : undefined,

  readCall(body: JsonObject, tally: Tally): OutputAsked {
    tally.preamble(3, MAX_TEMPLATE_TOKENS);
    const cap = objectOf(body.options).num_predict;
    return {
      outputCap: cap === 0 || isCount(cap) ? cap : undefined,
      choices: 1,
      stream: body.stream !== false,
    };
  },

  capOutput: (_: JsonObject, tokens: number): JsonObject => ({ options: { num_predict: tokens } }),
};

export const ollamaEmbed: Api = {
  name: 'ollamaEmbed',
  dialect: 'openai',
  path: /\/api\/embed$/i,
  contentFields: ['input'],
  readCall: (): OutputAsked => ({ outputCap: 0, choices: 1 }),
  responseReader: () => (body) => readEvent(body, true),
};

function readEvent(event: JsonObject, isLast: boolean): EventSummary {
  const inputTokens = amountOf(event.prompt_eval_count);
  const outputTokens = amountOf(event.eval_count);
  const hasCounts = inputTokens !== undefined || outputTokens !== undefined;
  return {
    error: errorOf(event),
    usage: hasCounts ? usageOf({ inputTokens, outputTokens }) : undefined,
    final: isLast,
  };
}
