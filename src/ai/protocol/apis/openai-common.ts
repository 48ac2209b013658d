import { isError } from '../error-body.js';
import { amountOf, isGiven, isObject, objectOf, textOf } from '../json.js';
import { type Media, mediaAt } from '../media.js';
import type { JsonObject, Usage } from '../types.js';
import { usageOf } from '../usage.js';

/** The most that a compatible service's chat template or hidden system prompt is taken to add. */
export const MAX_TEMPLATE_TOKENS = 128;
const XAI_TICKS_PER_USD = 1e10;

/** The attachments of chat and of Responses, which compatible services mix. */
export function readOpenAiMedia(part: JsonObject, key: string): Media | undefined {
  const value = part[key];
  if (!isGiven(value)) return undefined;
  switch (key) {
    // Some services take a PDF or a video in place of a picture.
    case 'image_url':
      return mediaAt('image', isObject(value) ? value.url : value);
    case 'result':
      return part.type === 'image_generation_call' ? { type: 'image', base64: undefined } : undefined;
    case 'input_audio':
    case 'audio':
      return { type: 'audio', base64: textOf(objectOf(value).data) };
    case 'audio_url':
    case 'video_url':
      return mediaAt(key, isObject(value) ? value.url : value);
    case 'file':
      return fileAt(objectOf(value).file_data);
    case 'file_id':
      return { type: part.type === 'input_image' ? 'image' : 'file', base64: undefined };
    case 'file_data':
    case 'file_url':
    case 'document_url':
      return fileAt(value);
    default:
      return undefined;
  }
}

function fileAt(data: unknown): Media {
  const isBareBase64 = typeof data === 'string' && !data.slice(0, 10).includes(':');
  return isBareBase64 ? { type: 'file', base64: data } : mediaAt('file', data);
}

/** The event or body itself, if it is an error. */
export function errorOf(event: JsonObject): JsonObject | undefined {
  return isError(event) ? event : undefined;
}

/**
 * Usage under the names of chat or of Responses, where each detail is part of its total.
 * No real call has no input, so a service that reports none is not counting.
 */
export function readOpenAiUsage(
  reported: unknown,
  serviceTier: unknown,
  hasOutput = true,
): Usage | undefined {
  if (!isObject(reported)) return undefined;
  const total = amountOf(reported.total_tokens);
  const stated = amountOf(reported.prompt_tokens ?? reported.input_tokens ?? (hasOutput ? undefined : total));
  const output = hasOutput ? amountOf(reported.completion_tokens ?? reported.output_tokens) : 0;
  if (stated === undefined || (output === undefined && total === undefined)) return undefined;

  const inputs = objectOf(
    reported.prompt_tokens_details ?? reported.input_tokens_details ?? reported.input_token_details,
  );
  const outputs = objectOf(reported.completion_tokens_details ?? reported.output_tokens_details);
  // Proxies for Claude use Anthropic's names. Some also follow it in leaving the cache out of the input.
  const read = amountOf(reported.cache_read_input_tokens) ?? 0;
  const written = amountOf(reported.cache_creation_input_tokens) ?? 0;
  const excludesCache =
    read + written > stated || (read + written > 0 && total === stated + read + written + (output ?? 0));
  const input = excludesCache ? stated + read + written : stated;
  if (input === 0) return undefined;
  const cacheReadTokens = partOf(
    input,
    inputs.cached_tokens || reported.prompt_cache_hit_tokens || reported.cached_tokens || read,
  );
  const writes = partOf(input - cacheReadTokens, inputs.cache_write_tokens || written);
  const cacheWrite1hTokens = partOf(
    writes,
    objectOf(inputs.cache_write_tokens_details).ttl_12h_tokens ??
      objectOf(reported.cache_creation).ephemeral_1h_input_tokens,
  );
  const inputTokens = input - cacheReadTokens - writes;
  const inputAudioTokens = partOf(inputTokens, inputs.audio_tokens);
  // Gemini and xAI leave reasoning out of the output, so that it shows only in the total.
  const outputTokens = hasOutput ? Math.max(output ?? 0, (total ?? 0) - input) : 0;
  const outputAudioTokens = partOf(outputTokens, outputs.audio_tokens);
  return usageOf({
    inputTokens,
    cacheReadTokens,
    cacheWriteTokens: writes - cacheWrite1hTokens,
    cacheWrite1hTokens,
    outputTokens,
    reasoningTokens: partOf(
      outputTokens,
      outputs.reasoning_tokens ?? outputTokens - (output ?? outputTokens),
    ),
    inputAudioTokens,
    inputImageTokens: partOf(inputTokens - inputAudioTokens, inputs.image_tokens),
    outputAudioTokens,
    outputImageTokens: partOf(outputTokens - outputAudioTokens, outputs.image_tokens),
    statedUsd: statedUsd(reported),
    serviceTier: textOf(serviceTier),
  });
}

function partOf(whole: number, part: unknown): number {
  return Math.min(whole, amountOf(part) ?? 0);
}

/** The cost as xAI, Perplexity or OpenRouter states it. */
function statedUsd(reported: JsonObject): number | undefined {
  const ticks = amountOf(reported.cost_in_usd_ticks);
  if (ticks) return ticks / XAI_TICKS_PER_USD;
  const usd = amountOf(objectOf(reported.cost).total_cost ?? reported.cost);
  if (usd === undefined || reported.is_byok !== true) return usd;
  // With the caller's own provider key, OpenRouter's cost is only its fee.
  const upstreamUsd = amountOf(objectOf(reported.cost_details).upstream_inference_cost);
  return upstreamUsd === undefined ? undefined : usd + upstreamUsd;
}
