import { isGiven, objectOf, textOf } from '../json.js';
import type { JsonObject } from '../types.js';

/** Every name under which some server takes a cap on output. */
const CAP_FIELDS = [
  'max_tokens',
  'max_completion_tokens',
  'max_output_tokens',
  'maxOutputTokens',
  'max_new_tokens',
  'n_predict',
];

/** xAI caps only what its models say, not what they think. */
const THINKS_PAST_CAP = /grok-(?!2|3(?!-mini))(?!.*non-reasoning)/i;
const REASONING_ALLOWANCE_TOKENS = 32_000;

/**
 * The largest cap in `fields`, or `undefined` if the output is not capped. A server ignores names that it does not
 * know, so one of the API's `own` names must be present. A value that is not a positive whole number also means no
 * cap, since some servers take 0 or -1 for no limit.
 */
export function readOutputCap(fields: JsonObject, own: readonly string[]): number | undefined {
  if (!own.some((name) => isGiven(fields[name]))) return undefined;
  let largest = 0;
  for (const name of CAP_FIELDS) {
    const cap = fields[name];
    if (!isGiven(cap)) continue;
    if (!isCount(cap)) return undefined;
    largest = Math.max(largest, cap);
  }
  return largest;
}

/**
 * The allowance for reasoning that is billed but not limited by the cap, as with xAI's models and Qwen's
 * `enable_thinking`.
 */
export function uncappedReasoningTokens({ model, enable_thinking, thinking_budget }: JsonObject): number {
  if (THINKS_PAST_CAP.test(textOf(model) ?? '')) return REASONING_ALLOWANCE_TOKENS;
  if (isCount(thinking_budget)) return thinking_budget;
  return enable_thinking === true ? REASONING_ALLOWANCE_TOKENS : 0;
}

/** Whether a cap of 0 is given. What it means depends on the server, so it is never replaced. */
export function hasZeroCap(body: JsonObject): boolean {
  const places = [body, objectOf(body.generationConfig), objectOf(body.generation_config)];
  return places.some((fields) => CAP_FIELDS.some((name) => fields[name] === 0));
}

/** The changes to `fields` that leave `name` as the only cap. */
export function onlyCap(fields: JsonObject, name: string, tokens: number): JsonObject {
  const removed = CAP_FIELDS.filter((field) => field in fields).map((field) => [field, undefined]);
  return { ...Object.fromEntries(removed), [name]: tokens };
}

/** The largest of the counts that are given, 1 if none is, and `undefined` if any is not a positive whole number. */
export function readChoices(counts: readonly unknown[]): number | undefined {
  const given = counts.filter(isGiven);
  return given.every(isCount) ? Math.max(1, ...given) : undefined;
}

export function isCount(value: unknown): value is number {
  return Number.isSafeInteger(value) && (value as number) >= 1;
}
