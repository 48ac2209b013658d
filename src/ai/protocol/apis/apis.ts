import { isGiven } from '../json.js';
import type { ApiName, JsonObject } from '../types.js';
import { messages } from './anthropic-messages.js';
import type { Api } from './api.js';
import { embed, generate } from './gemini.js';
import { interactions } from './gemini-interactions.js';
import { ollama, ollamaEmbed } from './ollama.js';
import { speech, transcription } from './openai-audio.js';
import { chat, completions } from './openai-chat.js';
import { embeddings } from './openai-embeddings.js';
import { images } from './openai-images.js';
import { compact, responses } from './openai-responses.js';
import { rerank } from './rerank.js';
import { vertexEmbeddings } from './vertex-embeddings.js';

const BY_NAME: Readonly<Record<ApiName, Api>> = {
  chat,
  completions,
  responses,
  embeddings,
  messages,
  generate,
  embed,
  compact,
  images,
  speech,
  transcription,
  rerank,
  interactions,
  vertexEmbeddings,
  ollama,
  ollamaEmbed,
};

export const APIS: readonly Api[] = Object.values(BY_NAME);

const ALWAYS_METERED = new Set(
  [chat, completions, responses, embeddings, messages, generate, embed].map(({ name }) => name),
);

/**
 * Whether this is one of the main APIs for text, which `allowUnmetered` never covers. It may cover the others,
 * because small servers offer those with bodies of their own, which may name no model and so have no known cost.
 */
export function isAlwaysMetered(name: ApiName | undefined): boolean {
  return name !== undefined && ALWAYS_METERED.has(name);
}

export function apiNamed(name: ApiName): Api {
  return BY_NAME[name];
}

/** The API that a body is most likely meant for, when there is no URL to say. */
export function apiOfBody(body: JsonObject): Api | undefined {
  const model = typeof body.model === 'string' ? body.model : '';
  if (isGiven(body.messages)) return isGiven(body.system) || model.startsWith('claude') ? messages : chat;
  if (isGiven(body.input)) return model.includes('embed') ? embeddings : responses;
  return APIS.find((api) => api.contentFields.some((field) => isGiven(body[field])));
}
