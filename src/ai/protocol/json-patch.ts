// Reads and changes the fields of a JSON object without parsing or decoding the others, which may be megabytes long.
// The JSON must be a valid object.
import { decode, encode, join } from './bytes.js';
import { codeAt, endOfString, isObject, type JsonText } from './json.js';
import type { JsonObject } from './types.js';

/** Where the parts of an object's JSON stand. */
export interface Outline {
  readonly members: readonly Member[];
  readonly closingBraceAt: number;
}

/** One `"key": value`. It starts after a brace or a comma, and ends at the next. */
interface Member {
  readonly key: string;
  readonly start: number;
  readonly colonAt: number;
  readonly end: number;
}

export function outlineOf(json: JsonText): Outline {
  const members: Member[] = [];
  let [depth, start, colonAt] = [0, 0, -1];
  for (let at = 0; at < json.length; at++) {
    const char = String.fromCharCode(codeAt(json, at) as number);
    if (char === '"') {
      at = endOfString(json, at);
    } else if (char === '{' || char === '[') {
      if (++depth === 1) start = at + 1;
    } else if (depth > 1) {
      if (char === '}' || char === ']') depth--;
    } else if (char === ':') {
      colonAt = at;
    } else if (char === ',' || char === '}') {
      if (colonAt > start)
        members.push({ key: JSON.parse(textIn(json, start, colonAt)), start, colonAt, end: at });
      if (char === '}') return { members, closingBraceAt: at };
      start = at + 1;
    }
  }
  return { members, closingBraceAt: json.length };
}

/** The object, parsed without the fields that are `skipped`. */
export function parseWithout(json: JsonText, skipped: readonly string[], { members }: Outline): JsonObject {
  const parsed = members.filter(({ key }) => !skipped.includes(key));
  return JSON.parse(`{${parsed.map(({ start, end }) => textIn(json, start, end)).join()}}`);
}

/** A field's value as it was written. The object must have the field. */
export function memberText(text: string, key: string): string {
  const { colonAt, end } = outlineOf(text).members.findLast((member) => member.key === key) as Member;
  return text.slice(colonAt + 1, end).trim();
}

/**
 * Changes some fields of an object, and leaves the rest as it was written. Parsing and printing it would round a
 * 64-bit number, and reorder keys that look like numbers. A field of `patch` that is `undefined` is removed, and one
 * that is an object is itself a patch. A string gives a string, and bytes give bytes.
 */
export function patchJson(json: JsonText, patch: JsonObject, outline: Outline = outlineOf(json)): JsonText {
  const { members, closingBraceAt } = outline;
  const pieces: JsonText[] = [];
  let copiedTo = 0;
  function replace(start: number, end: number, text: string): void {
    pieces.push(partOf(json, copiedTo, start), text);
    copiedTo = end;
  }

  let hasMember = false;
  for (const { key, start, colonAt, end } of members) {
    const isRemoved = Object.hasOwn(patch, key) && patch[key] === undefined;
    // A member takes the comma before it away, or if it is the first, the one after it.
    if (isRemoved && hasMember) replace(start - 1, end, '');
    else if (isRemoved) replace(start, Math.min(end + 1, closingBraceAt), '');
    else if (Object.hasOwn(patch, key))
      replace(colonAt + 1, end, patched(textIn(json, colonAt + 1, end), patch[key]));
    hasMember ||= !isRemoved;
  }
  const added = Object.entries(patch)
    .filter(([key, value]) => value !== undefined && !members.some((member) => member.key === key))
    .map(([key, value]) => `${JSON.stringify(key)}:${JSON.stringify(value)}`);
  if (added.length > 0) replace(closingBraceAt, closingBraceAt, `${hasMember ? ',' : ''}${added.join()}`);
  pieces.push(partOf(json, copiedTo, json.length));

  if (typeof json === 'string') return pieces.join('');
  return join(pieces.map((piece) => (typeof piece === 'string' ? encode(piece) : piece)));
}

/** A changed value, with the white space that was around it. */
function patched(padded: string, change: unknown): string {
  const value = padded.trim();
  const text = isObject(change) && value.startsWith('{') ? patchJson(value, change) : JSON.stringify(change);
  const valueAt = padded.length - padded.trimStart().length;
  return padded.slice(0, valueAt) + text + padded.slice(valueAt + value.length);
}

function partOf(json: JsonText, start: number, end: number): JsonText {
  return typeof json === 'string' ? json.slice(start, end) : json.subarray(start, end);
}

function textIn(json: JsonText, start: number, end: number): string {
  return typeof json === 'string' ? json.slice(start, end) : decode(json.subarray(start, end));
}
