import { amountOf, listOf, objectOf } from '../json.js';
import type { Tally } from '../tally.js';
import type { JsonObject } from '../types.js';
import { usageOf } from '../usage.js';
import type { Api, EventSummary, OutputAsked } from './api.js';
import { errorOf, readOpenAiUsage } from './openai-common.js';

/** Cohere bills a unit for each 100 documents, and counts one of over 500 tokens as several. */
const DOCUMENTS_PER_UNIT = 100;
const TOKENS_PER_DOCUMENT = 500;

/** The ranking of documents by a query, at Cohere, Voyage, Jina and their like. */
export const rerank: Api = {
  name: 'rerank',
  dialect: 'openai',
  path: /\/rerank$/i,
  contentFields: ['documents'],
  responseReader: () => readBody,

  readCall(body: JsonObject, tally: Tally): OutputAsked {
    const documents = listOf(body.documents).length;
    // The model reads the query once with each document.
    tally.repeated(body.query, documents);
    const { inputTokens, maxInputTokens } = tally.estimate;
    const unitsOf = (pieces: number): number => Math.max(1, Math.ceil(pieces / DOCUMENTS_PER_UNIT));
    tally.units(
      { searchUnits: unitsOf(Math.max(documents, inputTokens / TOKENS_PER_DOCUMENT)), outputTokens: 0 },
      { searchUnits: unitsOf(documents + maxInputTokens / TOKENS_PER_DOCUMENT) },
    );
    return { outputCap: 0, choices: 1 };
  },
};

function readBody(body: JsonObject): EventSummary {
  const searchUnits = amountOf(objectOf(objectOf(body.meta).billed_units ?? body.usage).search_units);
  const tokens = readOpenAiUsage(body.usage, undefined, false);
  const usage =
    tokens === undefined && searchUnits === undefined ? undefined : usageOf({ ...tokens, searchUnits });
  return { error: errorOf(body), usage, final: true };
}
