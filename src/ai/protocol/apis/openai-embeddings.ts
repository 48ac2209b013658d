import type { JsonObject } from '../types.js';
import type { Api, EventSummary, OutputAsked } from './api.js';
import { errorOf, readOpenAiMedia, readOpenAiUsage } from './openai-common.js';

export const embeddings: Api = {
  name: 'embeddings',
  dialect: 'openai',
  path: /\/embeddings$/i,
  // Ollama's older endpoint of this name takes a `prompt`.
  contentFields: ['input', 'prompt'],
  readMedia: readOpenAiMedia,
  readCall: (): OutputAsked => ({ outputCap: 0, choices: 1 }),
  responseReader: () => readBody,
};

function readBody(body: JsonObject): EventSummary {
  return { error: errorOf(body), usage: readOpenAiUsage(body.usage, undefined, false), final: true };
}
