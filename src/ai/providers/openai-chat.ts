import { isGiven, listOf, objectOf, textOf } from '../wire/json.js';
import type { Tally } from '../wire/tally.js';
import { addText } from '../wire/text-size.js';
import type { AiRequest, JsonObject } from '../wire/types.js';
import type { Api, Call, EventNews } from './api.js';
import { errorOf, MAX_TEMPLATE_TOKENS, readOpenAiMedia, readOpenAiUsage } from './openai-common.js';
import { onlyCap, readChoices, readOutputCap } from './output-cap.js';

const CHAT_CAPS = ['max_tokens', 'max_completion_tokens'];
const OPENAI_MODEL = /^(?:ft:)?(?:gpt-(?!oss)|chatgpt|o\d)/i;
const SEARCHING_MODEL = /search|:online$|sonar/i;

export const chat: Api = {
  name: 'chat',
  dialect: 'openai',
  path: /\/chat\/completions$/i,
  contentFields: ['messages'],
  schemaFields: ['tools', 'functions', 'response_format'],
  streamUsageIsOptional: true,
  readMedia: readOpenAiMedia,
  responseReader,

  readCall(body: JsonObject, tally: Tally): Call {
    tally.preamble(3, MAX_TEMPLATE_TOKENS);
    tally.extras.serviceTier = textOf(body.service_tier);
    tally.extras.audioOutput = listOf(body.modalities).includes('audio');
    if (isGiven(body.prediction)) tally.extras.predictedTokens = mostTokens(JSON.stringify(body.prediction));
    if (usesServerTools(body)) tally.serverTool(undefined);
    return { outputCap: readOutputCap(body, CHAT_CAPS), choices: readChoices([body.n, body.best_of]) };
  },

  // OpenAI's reasoning models refuse the old name, and many other services ignore the new one.
  capOutput(body: JsonObject, tokens: number, { azure, model = '' }: AiRequest): JsonObject {
    return onlyCap(body, azure || OPENAI_MODEL.test(model) ? 'max_completion_tokens' : 'max_tokens', tokens);
  },
};

/** The legacy API, which answers each of a list of prompts. */
export const completions: Api = {
  ...chat,
  name: 'completions',
  path: /(?:\/fim)?\/completions$/i,
  contentFields: ['prompt', 'suffix'],
  schemaFields: [],

  readCall(body: JsonObject): Call {
    const prompts = listOf(body.prompt).filter((prompt) => typeof prompt !== 'number').length;
    const choices = readChoices([body.n, body.best_of]);
    return {
      outputCap: readOutputCap(body, ['max_tokens']),
      choices: choices && choices * Math.max(1, prompts),
    };
  },

  capOutput: (body: JsonObject, tokens: number): JsonObject => onlyCap(body, 'max_tokens', tokens),
};

function mostTokens(text: string): number {
  const size = { likelyTokens: 0, utf8Bytes: 0, maxTokens: 0 };
  addText(size, text);
  return size.maxTokens;
}

function usesServerTools(body: JsonObject): boolean {
  return (
    isGiven(body.web_search_options ?? body.search_parameters ?? body.data_sources ?? body.plugins) ||
    SEARCHING_MODEL.test(textOf(body.model) ?? '') ||
    listOf(body.tools).some(
      (tool) => !/^(?:function|custom)$/.test(textOf(objectOf(tool).type) ?? 'function'),
    )
  );
}

function responseReader(request: AiRequest, streamed: boolean): (event: JsonObject) => EventNews {
  const searches = request.body?.json.web_search_options === undefined ? 0 : 1;
  return (event) => {
    const choices = listOf(event.choices).map(objectOf);
    const usage = readOpenAiUsage(event.usage ?? objectOf(event.x_groq).usage, event.service_tier);
    if (usage !== undefined) usage.webSearches = searches;
    const error = errorOf(event);
    // Some services repeat a running usage in every chunk, which is not final until the output is.
    const finished = choices.length >= request.choices && choices.every((choice) => choice.finish_reason);
    const whole = choices.some((choice) => choice.message !== undefined) || !streamed;
    return {
      preamble: usage === undefined && Array.isArray(event.choices) && choices.every(isEmptyChoice),
      error,
      usage,
      final: usage !== undefined && (whole || finished || choices.length === 0 || error !== undefined),
    };
  };
}

/** A choice that gives the role and nothing else. */
function isEmptyChoice(choice: JsonObject): boolean {
  if (choice.finish_reason || choice.message || choice.text) return false;
  return Object.entries(objectOf(choice.delta)).every(([field, value]) => field === 'role' || !value);
}
