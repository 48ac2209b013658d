import { isGiven, isObject, listOf, objectOf, textOf } from '../json.js';
import type { Media } from '../media.js';
import type { Tally } from '../tally.js';
import type { AiRequest, JsonObject } from '../types.js';
import type { Api, EventSummary, OutputAsked } from './api.js';
import { billedSearches, readGeminiUsage } from './gemini-usage.js';
import { errorOf } from './openai-common.js';
import { onlyCap, readChoices, readOutputCap } from './output-cap.js';

// Gemini takes every field in camel case or in snake case.
const CONFIGS = ['generationConfig', 'generation_config'];
const CAPS = ['maxOutputTokens', 'max_output_tokens'];
const CLIENT_TOOL = /^(?:function_?declarations|computer_?use)$/i;

export const generate: Api = {
  name: 'generate',
  dialect: 'gemini',
  path: /\/(?:models|tunedModels)\/(?<model>[^/:]+):(?<stream>stream)?generateContent$/i,
  contentFields: ['contents', 'systemInstruction', 'system_instruction'],
  schemaFields: ['tools'],
  responseReader,

  readMedia(part: JsonObject, key: string): Media | undefined {
    if (!/^(?:inline|file)(?:Data|_data)$/.test(key)) return undefined;
    const { mimeType, mime_type, data } = objectOf(part[key]);
    return {
      type: textOf(mimeType ?? mime_type) ?? 'file',
      base64: key.startsWith('inline') ? textOf(data) : undefined,
    };
  },

  readCall(body: JsonObject, tally: Tally): OutputAsked {
    tally.preamble(0, 64);
    tally.extras.serviceTier = textOf(body.serviceTier ?? body.service_tier)?.toLowerCase();
    const cache = body.cachedContent ?? body.cached_content;
    if (isGiven(cache)) tally.continues(cache);
    const tools = listOf(body.tools).flatMap((tool) => Object.keys(objectOf(tool)));
    if (tools.some((tool) => !CLIENT_TOOL.test(tool))) tally.serverTool(undefined);

    const configs = CONFIGS.map((name) => body[name]).filter(isObject);
    tally.extras.audioOutput = configs
      .flatMap((config) => listOf(config.responseModalities ?? config.response_modalities))
      .some((modality) => modality !== 'TEXT' && modality !== 'IMAGE');
    const caps = configs.map((config) => readOutputCap(config, CAPS) ?? Infinity);
    const cap = Math.max(...caps);
    return {
      outputCap: Number.isFinite(cap) ? cap : undefined,
      // Only the path asks for a stream.
      stream: false,
      choices: readChoices(configs.flatMap((each) => [each.candidateCount, each.candidate_count])),
    };
  },

  capOutput(body: JsonObject, tokens: number): JsonObject {
    const given = CONFIGS.filter((name) => isObject(body[name]));
    const names = given.length > 0 ? given : ['generationConfig'];
    return Object.fromEntries(
      names.map((name) => [name, onlyCap(objectOf(body[name]), 'maxOutputTokens', tokens)]),
    );
  },
};

export const embed: Api = {
  ...generate,
  name: 'embed',
  path: /\/models\/(?<model>[^/:]+):(?:embedContent|batchEmbedContents)$/i,
  contentFields: ['content', 'requests'],
  schemaFields: [],
  readCall: (): OutputAsked => ({ outputCap: 0, choices: 1, stream: false }),
  capOutput: undefined,
};

function responseReader(request: AiRequest, streamed: boolean): (event: JsonObject) => EventSummary {
  let known: JsonObject = {};
  let searches = 0;
  let usedMaps = false;
  let finished = 0;
  let complete = false;
  return (event) => {
    const candidates = listOf(event.candidates).map(objectOf);
    for (const { finishReason, groundingMetadata } of candidates) {
      const { webSearchQueries, imageSearchQueries, groundingChunks } = objectOf(groundingMetadata);
      if (finishReason) finished++;
      searches = Math.max(searches, listOf(webSearchQueries).length + listOf(imageSearchQueries).length);
      usedMaps ||= listOf(groundingChunks).some((chunk) => isGiven(objectOf(chunk).maps));
    }
    const blocked = isGiven(objectOf(event.promptFeedback).blockReason);
    known = { ...known, ...objectOf(event.usageMetadata) };
    complete ||= isObject(event.usageMetadata) && (!streamed || blocked || finished >= request.choices);
    const usage = readGeminiUsage(known, request.extras.serviceTier);
    if (usage !== undefined) {
      usage.webSearches = billedSearches(request.model, searches);
      usage.mapsSearches = Number(usedMaps);
    }
    return { preamble: candidates.length === 0 && !blocked, error: errorOf(event), usage, final: complete };
  };
}
