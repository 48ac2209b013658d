import { amountOf, listOf, objectOf } from '../json.js';
import type { AiRequest, JsonObject } from '../types.js';
import { usageOf } from '../usage.js';
import type { Api, EventSummary, OutputAsked } from './api.js';
import { errorOf } from './openai-common.js';

/** Vertex's `:predict` serves many kinds of model. Only those that embed text report tokens. */
export const vertexEmbeddings: Api = {
  name: 'vertexEmbeddings',
  dialect: 'gemini',
  path: /\/models\/(?<model>(?:text|gemini)[^/:]*embedding[^/:]*):predict$/i,
  contentFields: ['instances'],
  responseReader: (request) => (body) => readBody(body, request),
  readCall: (body: JsonObject): OutputAsked => ({
    outputCap: 0,
    choices: Math.max(1, listOf(body.instances).length),
  }),
};

function readBody(body: JsonObject, { choices }: AiRequest): EventSummary {
  const counts = listOf(body.predictions).flatMap(
    (prediction) =>
      amountOf(objectOf(objectOf(objectOf(prediction).embeddings).statistics).token_count) ?? [],
  );
  const inputTokens = counts.reduce((sum, count) => sum + count, 0);
  return {
    error: errorOf(body),
    usage: counts.length >= choices ? usageOf({ inputTokens }) : undefined,
    final: true,
  };
}
