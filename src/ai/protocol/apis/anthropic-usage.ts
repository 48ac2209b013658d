import { amountOf, isGiven, isObject, listOf, objectOf, textOf } from '../json.js';
import type { JsonObject, Usage, UsagePart } from '../types.js';
import { addUsage, promptTokens, usageOf } from '../usage.js';
import type { EventSummary } from './api.js';
import { errorOf } from './openai-common.js';

const INPUT_FIELDS = ['input_tokens', 'cache_read_input_tokens', 'cache_creation_input_tokens'];

/** Reads the answer of Anthropic's Messages API. */
export function messageReader(): (event: JsonObject) => EventSummary {
  let known: JsonObject = {};
  /** The category of each refusal in turn: those that led to a fallback, and then the answer's own. */
  const refusals: string[] = [];
  return (event) => {
    const opens = event.type === 'message_start';
    const message = opens ? objectOf(event.message) : event;
    refusals.push(...refusalsIn(event));
    const summary = {
      preamble: opens || event.type === 'ping',
      error: errorOf(event),
      id: textOf(message.id),
    };
    const reported = message.usage;
    if (!isObject(reported)) return summary;
    // Counts are cumulative, and a later event leaves out, or gives as null, those that have not changed.
    // Some compatible services give all of the input as 0 instead.
    const changed = Object.entries(reported).filter(
      ([field, value]) => isGiven(value) && (hasInput(reported) || !INPUT_FIELDS.includes(field)),
    );
    known = { ...known, ...Object.fromEntries(changed) };
    return { ...summary, usage: readUsage(known, refusals), final: !opens };
  };
}

function refusalsIn(event: JsonObject): string[] {
  const blocks = listOf(event.content ?? event.content_block).map(objectOf);
  const causes = blocks.filter(({ type }) => type === 'fallback').map(({ trigger }) => trigger);
  const { stop_reason, stop_details } = isObject(event.delta) ? event.delta : event;
  if (stop_reason === 'refusal') causes.push(stop_details);
  return causes.map((cause) => textOf(objectOf(cause).category) ?? 'none');
}

/** No real call has no input, so a service that reports none is not counting. */
function hasInput(reported: JsonObject): boolean {
  return INPUT_FIELDS.some((field) => amountOf(reported[field]));
}

function readUsage(reported: JsonObject, refusals: readonly string[]): Usage | undefined {
  if (!hasInput(reported) || amountOf(reported.output_tokens) === undefined) return undefined;
  const parts = partsOf(reported, refusals);
  const isPlain = parts.length === 1 && parts[0]?.model === undefined && parts[0]?.refusedFor === undefined;
  return usageOf({
    ...parts.map(({ usage }) => usage).reduce(addUsage),
    reasoningTokens: amountOf(objectOf(reported.output_tokens_details).thinking_tokens),
    webSearches: amountOf(objectOf(reported.server_tool_use).web_search_requests),
    statedUsd: amountOf(reported.cost),
    serviceTier: reported.speed === 'fast' ? 'fast' : undefined,
    regional: reported.inference_geo === 'us',
    parts: isPlain ? undefined : parts,
  });
}

/**
 * Each time that a model ran. The top-level counts are those of the model that answered: they leave out the
 * compacting of the context, an advisor, and the runs that a model refused before a fallback took over.
 */
function partsOf(reported: JsonObject, refusals: readonly string[]): UsagePart[] {
  const top = tokensOf(reported);
  const iterations = listOf(reported.iterations).map(objectOf);
  const parts: UsagePart[] = iterations.map((each) => ({
    model: textOf(each.model),
    role: each.type === 'advisor_message' ? 'advisor' : undefined,
    usage: tokensOf(each),
  }));
  const listed = parts.map(({ usage }) => usage).reduce(addUsage, usageOf({}));
  // A list that does not cover the top-level counts cannot be the whole record.
  if (promptTokens(listed) < promptTokens(top) || listed.outputTokens < top.outputTokens) {
    const aside = parts.filter((_, at) =>
      /^(?:compaction|advisor_message)$/.test(textOf(iterations[at]?.type) ?? ''),
    );
    parts.splice(0, parts.length, ...aside, { model: undefined, usage: top });
  }
  // Refusals are matched in order to the runs that wrote nothing. If their numbers differ, every run counts as
  // billed.
  const silent = parts.filter(({ usage }) => usage.outputTokens === 0);
  if (silent.length === refusals.length)
    for (const [at, part] of silent.entries()) part.refusedFor = refusals[at];
  return parts;
}

function tokensOf(reported: JsonObject): Usage {
  const cacheWrite1hTokens = amountOf(objectOf(reported.cache_creation).ephemeral_1h_input_tokens) ?? 0;
  return usageOf({
    inputTokens: amountOf(reported.input_tokens),
    cacheReadTokens: amountOf(reported.cache_read_input_tokens),
    cacheWriteTokens: Math.max(0, (amountOf(reported.cache_creation_input_tokens) ?? 0) - cacheWrite1hTokens),
    cacheWrite1hTokens,
    outputTokens: amountOf(reported.output_tokens),
  });
}
