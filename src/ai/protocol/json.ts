import { isText } from '../../checks.js';
import type { JsonObject } from './types.js';

/** JSON as it was written: a string, or its UTF-8 bytes. */
export type JsonText = string | Uint8Array;

const [QUOTE, BACKSLASH] = [0x22, 0x5c];
/** Calling `indexOf` on bytes costs as much as reading this many. */
const NEAR_BYTES = 32;
const EMPTY: JsonObject = Object.freeze({});
export const MAX_DEPTH = 200;

export function isObject(value: unknown): value is JsonObject {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}

export function objectOf(value: unknown): JsonObject {
  return isObject(value) ? value : EMPTY;
}

/** A list as it is, and a lone value as a list of one. */
export function listOf(value: unknown): readonly unknown[] {
  if (Array.isArray(value)) return value;
  return isGiven(value) ? [value] : [];
}

export function isGiven(value: unknown): boolean {
  return value !== undefined && value !== null;
}

export function textOf(value: unknown): string | undefined {
  return isText(value) ? value : undefined;
}

/** At most `length` characters of a text. They are copied, because in V8 a slice keeps its whole string in memory. */
export function shortened(text: string, length: number): string {
  return text.length <= length ? text : structuredClone(text.slice(0, length));
}

/** An amount that a provider could plausibly report. */
export function amountOf(value: unknown): number | undefined {
  return typeof value === 'number' && value >= 0 && value <= 1e13 ? value : undefined;
}

export function parseJson(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

/**
 * Says what is wrong if `text` is nested too deeply for us to walk, or repeats a key. A repeated key is unsafe
 * because we would read its last value, and a server may read its first.
 */
export function structureProblem(text: string, parsed: unknown): string | undefined {
  const keys = countKeys(parsed, 0);
  if (keys === Infinity) return `The body is nested more than ${MAX_DEPTH} deep`;
  return keys === countColons(text) ? undefined : 'The body repeats a key';
}

function countKeys(value: unknown, depth: number): number {
  if (typeof value !== 'object' || value === null) return 0;
  if (depth > MAX_DEPTH) return Infinity;
  let keys = 0;
  if (Array.isArray(value)) for (const item of value) keys += countKeys(item, depth + 1);
  else for (const key in value) keys += 1 + countKeys((value as JsonObject)[key], depth + 1);
  return keys;
}

/** Counts the colons outside strings. `text` must be valid JSON. */
function countColons(text: string): number {
  let colons = 0;
  for (let at = 0; at < text.length; at++) {
    const char = text[at];
    if (char === ':') colons++;
    else if (char === '"') at = endOfString(text, at);
  }
  return colons;
}

export function codeAt(json: JsonText, at: number): number | undefined {
  return typeof json === 'string' ? json.charCodeAt(at) : json[at];
}

/** Where the quote is that closes the string which opens at `start`, or the length of `json` if none does. */
export function endOfString(json: JsonText, start: number): number {
  let at = start;
  do at = nextQuote(json, at + 1);
  while (at >= 0 && isEscaped(json, at));
  return at < 0 ? json.length : at;
}

function nextQuote(json: JsonText, from: number): number {
  if (typeof json === 'string') return json.indexOf('"', from);
  const farAt = Math.min(from + NEAR_BYTES, json.length);
  for (let at = from; at < farAt; at++) if (json[at] === QUOTE) return at;
  return json.indexOf(QUOTE, farAt);
}

function isEscaped(json: JsonText, at: number): boolean {
  let start = at;
  while (codeAt(json, start - 1) === BACKSLASH) start--;
  return (at - start) % 2 === 1;
}
