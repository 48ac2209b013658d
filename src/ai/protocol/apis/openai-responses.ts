import { amountOf, isGiven, isObject, listOf, objectOf, textOf } from '../json.js';
import { Tally, usesOf } from '../tally.js';
import type { AiRequest, Extras, JsonObject, Usage, UsagePart } from '../types.js';
import { usageOf } from '../usage.js';
import type { Api, EventSummary, OutputAsked } from './api.js';
import { errorOf, MAX_TEMPLATE_TOKENS, readOpenAiMedia, readOpenAiUsage } from './openai-common.js';
import { pictureTokens, readImageUsage } from './openai-images.js';
import { onlyCap, readOutputCap, uncappedReasoningTokens } from './output-cap.js';

const CLIENT_TOOL = /^(?:function|custom|namespace|local_shell|apply_patch|computer\w*)$/;
const PREAMBLE_EVENT = /^(?:response\.(?:created|queued|in_progress)|keepalive|ping)$/;
/** The allowance for `multi_agent`, which has no limit on its subagents. */
const SUBAGENTS = 10;

export const responses: Api = {
  name: 'responses',
  dialect: 'openai',
  path: /\/responses$/i,
  pollPath: /\/responses\/(?<id>[\w.=-]+)(?<cancel>\/cancel)?$/i,
  contentFields: ['input', 'instructions'],
  schemaFields: ['tools', 'text'],
  readMedia: readOpenAiMedia,
  responseReader: (request) => (event) => readEvent(event, request),

  readCall(body: JsonObject, tally: Tally): OutputAsked {
    const { extras } = tally;
    tally.preamble(3, MAX_TEMPLATE_TOKENS);
    extras.serviceTier = textOf(body.service_tier);
    extras.uncappedReasoningTokens = uncappedReasoningTokens(body);
    extras.background = Boolean(body.background);
    extras.storesAnswer = body.store !== false;
    if (objectOf(body.multi_agent).enabled) extras.modelRuns += SUBAGENTS;
    if (isGiven(body.conversation))
      tally.continues(objectOf(body.conversation).id ?? body.conversation, true);
    else if (isGiven(body.previous_response_id)) tally.continues(body.previous_response_id);
    if (isGiven(body.prompt) || listOf(body.input).some(isStoredItem)) tally.storedItems();
    readTools(body, tally);
    return { outputCap: readOutputCap(body, ['max_output_tokens']), choices: 1 };
  },

  capOutput: (body: JsonObject, tokens: number): JsonObject => onlyCap(body, 'max_output_tokens', tokens),
};

/** Compacting a conversation is billed as a response is, but takes no cap. */
export const compact: Api = {
  ...responses,
  name: 'compact',
  path: /\/responses\/compact$/i,
  pollPath: undefined,
  capOutput: undefined,
};

/** An item that stands for something which the provider has kept. */
function isStoredItem(item: unknown): boolean {
  const { id, type, role, encrypted_content } = objectOf(item);
  if (type === 'reasoning') return !isGiven(encrypted_content);
  return type === 'item_reference' || (isGiven(id) && !isGiven(type) && !isGiven(role));
}

function runsOnServer({ type, environment }: JsonObject): boolean {
  return type === 'shell' ? objectOf(environment).type !== 'local' : !CLIENT_TOOL.test(textOf(type) ?? '');
}

function readTools(body: JsonObject, tally: Tally): void {
  const tools = listOf(body.tools).map(objectOf).filter(runsOnServer);
  const uses = usesOf(body.max_tool_calls);
  if (tools.length > 0) tally.serverTool(uses);
  for (const tool of tools) {
    const type = textOf(tool.type) ?? '';
    if (type.startsWith('web_search_preview')) tally.extras.previewSearch = true;
    if (type === 'image_generation') tally.otherModel('image', tool.model, uses, pictureTokens(tool));
    if (type !== 'code_interpreter' && type !== 'shell') continue;
    const memory = textOf(objectOf(tool.container ?? tool.environment).memory_limit);
    tally.extras.containerGb += Number(/^\d{1,4}(?=g$)/i.exec(memory ?? '')?.[0] ?? 1);
  }
}

function readEvent(event: JsonObject, request: AiRequest): EventSummary {
  const response = isObject(event.response) ? event.response : event;
  const usage = readOpenAiUsage(response.usage, response.service_tier);
  if (usage !== undefined) addToolUsage(usage, response, extrasOf(request, response));
  const status = textOf(response.status);
  const running = status === 'queued' || status === 'in_progress';
  return {
    preamble: PREAMBLE_EVENT.test(textOf(event.type) ?? ''),
    error: errorOf(response) ?? (event.type === 'response.failed' ? response : undefined),
    usage,
    // A background response is answered at once, and billed for what it does later.
    final: usage !== undefined && !running,
    id: textOf(response.id),
    running: status === undefined ? undefined : running,
  };
}

/** A poll has no body, but its answer repeats the tools that the request had. */
function extrasOf({ polls, extras }: AiRequest, response: JsonObject): Extras {
  if (polls === undefined) return extras;
  const tally = new Tally('openai', '');
  readTools(response, tally);
  return tally.extras;
}

/** `tool_usage` is what was billed. Where it is missing, the output's items tell what was used. */
function addToolUsage(usage: Usage, response: JsonObject, extras: Extras): void {
  const items = listOf(response.output).map(objectOf);
  const uses = (wanted: string): JsonObject[] => items.filter(({ type }) => type === wanted);
  const { web_search, image_gen } = objectOf(response.tool_usage);
  // Opening a page, or finding a word in it, is free.
  const searches = uses('web_search_call').filter(
    ({ action }) => (objectOf(action).type ?? 'search') === 'search',
  );
  usage[extras.previewSearch ? 'previewSearches' : 'webSearches'] =
    amountOf(objectOf(web_search).num_requests) ?? searches.length;
  usage.fileSearches = uses('file_search_call').length;
  if (uses('code_interpreter_call').length + uses('shell_call').length > 0)
    usage.containerGb = extras.containerGb;

  const imageModel = extras.otherModels.find(({ role }) => role === 'image');
  const pictures = uses('image_generation_call').length;
  const drawn = readImageUsage(image_gen);
  if (drawn === undefined && pictures === 0) return;
  const tokens = pictures * (imageModel?.outputCap ?? pictureTokens({}));
  const picturePart: UsagePart = {
    model: imageModel?.model,
    role: 'image',
    usage: drawn ?? usageOf({ outputTokens: tokens, outputImageTokens: tokens }),
    assumed: drawn === undefined,
  };
  usage.parts = [{ model: undefined, usage: { ...usage } }, picturePart];
}
