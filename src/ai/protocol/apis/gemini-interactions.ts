import { amountOf, isGiven, isObject, listOf, objectOf, textOf } from '../json.js';
import type { Media } from '../media.js';
import type { Tally } from '../tally.js';
import type { AiRequest, JsonObject, Usage } from '../types.js';
import type { Api, EventSummary, OutputAsked } from './api.js';
import { billedSearches, readGeminiUsage } from './gemini-usage.js';
import { errorOf } from './openai-common.js';
import { onlyCap, readOutputCap } from './output-cap.js';

const MEDIA_TYPE = /^(?:image|audio|video|document)$/;
const CLIENT_TOOL = /^(?:function|computer_use)$/;

export const interactions: Api = {
  name: 'interactions',
  dialect: 'gemini',
  path: /\/interactions$/i,
  pollPath: /\/interactions\/(?<id>[\w.=-]+)(?<cancel>\/cancel)?$/i,
  contentFields: ['input', 'system_instruction'],
  schemaFields: ['tools', 'response_format'],
  responseReader: (request) => (event) => readEvent(event, request),

  readMedia(part: JsonObject, key: string): Media | undefined {
    const type = textOf(part.type) ?? '';
    if ((key !== 'data' && key !== 'uri') || !MEDIA_TYPE.test(type)) return undefined;
    return { type: textOf(part.mime_type) ?? type, base64: key === 'data' ? textOf(part.data) : undefined };
  },

  readCall(body: JsonObject, tally: Tally): OutputAsked {
    const { extras } = tally;
    tally.preamble(0, 64);
    extras.serviceTier = textOf(body.service_tier);
    extras.background = Boolean(body.background);
    extras.storesAnswer = body.store !== false;
    const formats = listOf(body.response_format).map((format) => objectOf(format).type);
    extras.audioOutput = [...listOf(body.response_modalities), ...formats].includes('audio');
    const stored = body.previous_interaction_id ?? body.cached_content;
    if (isGiven(stored)) tally.continues(stored);
    if (listOf(body.tools).some((tool) => !CLIENT_TOOL.test(textOf(objectOf(tool).type) ?? '')))
      tally.serverTool(undefined);
    const outputCap = readOutputCap(objectOf(body.generation_config), ['max_output_tokens']);
    return { outputCap, choices: 1 };
  },

  capOutput: (body: JsonObject, tokens: number): JsonObject => ({
    generation_config: onlyCap(objectOf(body.generation_config), 'max_output_tokens', tokens),
  }),
};

function readEvent(event: JsonObject, request: AiRequest): EventSummary {
  const interaction = isObject(event.interaction) ? event.interaction : event;
  const status = textOf(interaction.status);
  const running = status === 'queued' || status === 'in_progress';
  const usage = readUsage(objectOf(interaction.usage), textOf(interaction.service_tier), request);
  return {
    preamble: event.event_type === 'interaction.created' || event.event_type === 'interaction.status_update',
    error: errorOf(event),
    usage,
    final: usage !== undefined && !running,
    id: textOf(interaction.id),
    running: status === undefined ? undefined : running,
  };
}

/** The counts are those of `generateContent`, under other names. */
function readUsage(
  reported: JsonObject,
  serviceTier: string | undefined,
  { model, extras }: AiRequest,
): Usage | undefined {
  const counts = {
    promptTokenCount: reported.total_input_tokens,
    toolUsePromptTokenCount: reported.total_tool_use_tokens,
    cachedContentTokenCount: reported.total_cached_tokens,
    candidatesTokenCount: reported.total_output_tokens,
    thoughtsTokenCount: reported.total_thought_tokens,
    promptTokensDetails: reported.input_tokens_by_modality,
    cacheTokensDetails: reported.cached_tokens_by_modality,
    candidatesTokensDetails: reported.output_tokens_by_modality,
    serviceTier,
  };
  const usage = readGeminiUsage(counts, extras.serviceTier);
  if (usage === undefined) return undefined;
  for (const { type, count } of listOf(reported.grounding_tool_count).map(objectOf)) {
    usage[type === 'google_maps' ? 'mapsSearches' : 'webSearches'] += billedSearches(
      model,
      amountOf(count) ?? 0,
    );
  }
  return usage;
}
