import { apiNamed } from './apis/apis.js';
import { capMayBeIgnored, likelyCapName } from './apis/openai-chat.js';
import { isGiven, type JsonText } from './json.js';
import { outlineOf, parseWithout, patchJson } from './json-patch.js';
import type { AiRequest, CapName, JsonObject } from './types.js';

export interface Rewrites {
  /** Replaces the body's `model`, if it has one. This applies to any JSON body, metered or not. */
  model?: string | undefined;
  /** The cap to write into a request that has none. */
  outputCap?: number | undefined;
  /** Renames `max_completion_tokens` to `max_tokens` for a service that might ignore the first name. */
  firmCap?: boolean | undefined;
  /** The name for a chat's cap. By default it is guessed from the model's name. */
  capName?: CapName | undefined;
  /** Ask a stream to report its usage, if it otherwise would not. */
  streamUsage?: boolean | undefined;
}

/**
 * The new body, or `undefined` if nothing needs to change. All that is not changed stays as it was written.
 * `body` must be a JSON object, from which `request` was read.
 */
export function rewriteBody(request: AiRequest, body: JsonText, rewrites: Rewrites): JsonText | undefined {
  const api = request.api && apiNamed(request.api);
  const outline = outlineOf(body);
  const json = parseWithout(body, [...(api?.contentFields ?? []), ...(api?.schemaFields ?? [])], outline);
  const { model = json.model } = rewrites;
  const patch = {
    ...(json.model !== undefined && model !== json.model && { model }),
    // The name of the cap depends on the model that will answer.
    ...capPatch({ ...request, model: rewrites.model ?? request.model }, json, rewrites),
    ...(rewrites.streamUsage && request.lacksStreamUsage && { stream_options: { include_usage: true } }),
  };
  return Object.keys(patch).length === 0 ? undefined : patchJson(body, patch, outline);
}

function capPatch(
  request: AiRequest,
  json: JsonObject,
  { outputCap, firmCap, capName }: Rewrites,
): JsonObject | undefined {
  const cap = request.outputCap ?? outputCap;
  if (cap === undefined || request.api === undefined || !request.takesCap) return undefined;
  const needed =
    request.outputCap === undefined || (firmCap && capMayBeIgnored(request, isGiven(json.max_tokens)));
  return needed ? apiNamed(request.api).capOutput?.(json, cap, capName ?? likelyCapName(request)) : undefined;
}
