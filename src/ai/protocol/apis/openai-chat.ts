import { amountOf, isGiven, isObject, listOf, objectOf, textOf } from '../json.js';
import type { Tally } from '../tally.js';
import { addText, emptySize } from '../text-size.js';
import type { AiRequest, CapName, JsonObject } from '../types.js';
import type { Api, EventSummary, OutputAsked } from './api.js';
import { errorOf, MAX_TEMPLATE_TOKENS, readOpenAiMedia, readOpenAiUsage } from './openai-common.js';
import { onlyCap, readChoices, readOutputCap, uncappedReasoningTokens } from './output-cap.js';

const CHAT_CAPS = ['max_tokens', 'max_completion_tokens'];
const OPENAI_MODEL = /(?:^|[/:.])(?:gpt-(?!oss)|chatgpt|chat-latest|codex|o\d)/i;
const SEARCHING_MODEL = /\bsearch|deep-research|:online$|sonar|compound/i;

export const chat: Api = {
  name: 'chat',
  dialect: 'openai',
  path: /\/chat\/completions$/i,
  contentFields: ['messages'],
  schemaFields: ['tools', 'functions', 'response_format'],
  streamUsageIsOptional: true,
  readMedia: readOpenAiMedia,
  responseReader,

  readCall(body: JsonObject, tally: Tally): OutputAsked {
    tally.preamble(3, MAX_TEMPLATE_TOKENS);
    tally.extras.serviceTier = textOf(body.service_tier);
    tally.extras.audioOutput = listOf(body.modalities).includes('audio');
    if (isGiven(body.prediction)) tally.extras.predictedTokens = mostTokens(JSON.stringify(body.prediction));
    tally.extras.uncappedReasoningTokens = uncappedReasoningTokens(body);
    if (usesServerTools(body)) tally.serverTool(undefined);
    const outputCap = readOutputCap(body, CHAT_CAPS);
    // OpenRouter and LiteLLM try these in turn.
    for (const fallback of [...listOf(body.models), ...listOf(body.fallbacks)])
      tally.otherModel('fallback', objectOf(fallback).model ?? fallback, 1, undefined);
    return { outputCap, choices: readChoices([body.n, body.best_of]) };
  },

  capOutput: (body: JsonObject, tokens: number, name: CapName): JsonObject => onlyCap(body, name, tokens),
};

/** The name of the cap that a model's service most likely goes by. */
export function likelyCapName({ azure, model = '' }: Pick<AiRequest, 'azure' | 'model'>): CapName {
  return azure || OPENAI_MODEL.test(model) ? 'max_completion_tokens' : 'max_tokens';
}

/** Whether the request's only cap has a name that its service may not know. */
export function capMayBeIgnored(request: AiRequest, setsMaxTokens: boolean): boolean {
  const { api, outputCap } = request;
  if (api !== 'chat' || outputCap === undefined) return false;
  return !setsMaxTokens && likelyCapName(request) === 'max_tokens';
}

/** The legacy API, which answers each of a list of prompts. */
export const completions: Api = {
  ...chat,
  name: 'completions',
  path: /(?:\/fim)?\/completions$/i,
  contentFields: ['prompt', 'suffix'],
  schemaFields: [],

  readCall(body: JsonObject): OutputAsked {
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
  const size = emptySize();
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

function responseReader(request: AiRequest, streamed: boolean): (event: JsonObject) => EventSummary {
  // A model that always searches bills one search a call, which its usage does not show.
  const searches = /-search(?:-|$)/i.test(request.model ?? '') ? 1 : 0;
  let known: JsonObject = {};
  let serviceTier: unknown;
  return (event) => {
    const choices = listOf(event.choices).map(objectOf);
    const reported = event.usage ?? objectOf(event.x_groq).usage ?? choices[0]?.usage;
    if (hasCounts(reported)) known = withLatest(known, reported);
    serviceTier = event.service_tier ?? serviceTier;
    const usage = hasCounts(reported) ? readOpenAiUsage(known, serviceTier) : undefined;
    if (usage !== undefined) usage.webSearches = searches;
    if (usage !== undefined && request.extras.otherModels.length > 0)
      usage.parts = [{ model: textOf(event.model), role: 'fallback', usage: { ...usage } }];
    // Some proxies drop their upstream's error, and send only the empty shell of an answer.
    const error = errorOf(event) ?? (!streamed && event.choices === null ? event : undefined);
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

function hasCounts(reported: unknown): reported is JsonObject {
  return isObject(reported) && Object.values(reported).some(amountOf);
}

/** A proxy for Anthropic's models may report the input first, and the output last with 0 for the input. */
function withLatest(known: JsonObject, reported: JsonObject): JsonObject {
  return reported.prompt_tokens || !known.prompt_tokens
    ? reported
    : { ...known, completion_tokens: reported.completion_tokens };
}

/** A choice that gives the role and nothing else. */
function isEmptyChoice(choice: JsonObject): boolean {
  if (choice.finish_reason || choice.message || choice.text) return false;
  return Object.entries(objectOf(choice.delta)).every(([field, value]) => field === 'role' || !value);
}
