import { badInput } from '../errors.js';
import { printable } from '../wording.js';
import { LONGEST_ROW, linesOf, type TextBody, type TextFile } from './text.js';

export type JsonLine = {
  /** Where it starts in the file, from 1. */
  readonly line: number;
  readonly text: string;
} & (
  | { readonly record: Record<string, unknown>; readonly problem?: undefined }
  | { readonly record?: undefined; readonly problem: string }
);

const NOT_AN_OBJECT = 'it is not one whole JSON object';
const LONGEST_CAUSE = 100;

/** An array of objects, or objects that are printed over many lines. */
const DOCUMENT = /^\s*(\[\s*[{[]|\{\s*\n)/;
/** The start of an object whose first field is a list. */
const WRAPPER = /^\s*\{\s*"(\w+)"\s*:\s*\[/;

/**
 * The index of the first line of JSON, which may have a title above it. It is -1 for a table, even if some of its
 * cells hold JSON.
 */
export function startOfJsonLines({ opening, lines }: TextFile): number {
  if (DOCUMENT.test(opening)) return 0;
  const first = lines.findIndex((line) => /^\s*\{/.test(line));
  if (first < 0) return first;
  const rowsAbove = lines.slice(0, first).filter((line) => /[,;\t|{]/.test(line) && !/^#|^\s*$/.test(line));
  const objects = lines.filter((line) => /^\s*\{\s*"[^"].*\},?\s*$/.test(line));
  return objects.length >= 2 * rowsAbove.length ? first : -1;
}

/**
 * The records, in batches: the lines that are not blank, or the objects of a document. With a `listField` such as `requests`,
 * the document may also be `{"requests": [record, record]}`.
 */
export function jsonLinesOf(body: TextBody, listField?: string): AsyncIterable<JsonLine[]> {
  const [wrapper = '', field] = WRAPPER.exec(body.opening) ?? [];
  if (listField !== undefined && field === listField) return objectsOf(body, wrapper.length);
  return DOCUMENT.test(body.opening) ? objectsOf(body) : recordLinesOf(body);
}

async function* recordLinesOf({ texts, firstLine }: TextBody): AsyncIterable<JsonLine[]> {
  let line = firstLine - 1;
  for await (const lines of linesOf(texts)) {
    const batch: JsonLine[] = [];
    for (const padded of lines) {
      line++;
      const text = padded.trim();
      if (text !== '') batch.push(parseLine(line, text));
    }
    yield batch;
  }
}

/**
 * Cuts out each outermost object as the text comes, so that an array may be larger than the memory. If the array is inside
 * an object, `wrapperLength` is how many characters come before its first record.
 */
async function* objectsOf({ texts, firstLine }: TextBody, wrapperLength = 0): AsyncIterable<JsonLine[]> {
  const betweenRecords = wrapperLength > 0 ? ' \t\n,[]}' : ' \t\n,[]';
  let toSkip = wrapperLength;
  let line = firstLine;
  /** The record that is being read. At depth 0 it is not an object, and ends with its line. */
  let open: { line: number; text: string } | undefined;
  let depth = 0;
  let place: 'outside' | 'inString' | 'afterBackslash' = 'outside';
  for await (const piece of texts) {
    const batch: JsonLine[] = [];
    let from = 0;
    for (let at = 0; at < piece.length; at++) {
      const character = piece[at] as string;
      if (character === '\n') line++;
      if (!open) {
        if (toSkip-- > 0 || betweenRecords.includes(character)) continue;
        [open, from] = [{ line, text: '' }, at];
      }
      if (place === 'afterBackslash') place = 'inString';
      else if (character === '"') place = place === 'inString' ? 'outside' : 'inString';
      else if (place === 'inString') place = character === '\\' ? 'afterBackslash' : place;
      else if (character === '{') depth++;
      else if (character === '}' ? --depth <= 0 : character === '\n' && depth === 0) {
        batch.push(parseLine(open.line, open.text + piece.slice(from, at + 1)));
        [open, depth] = [undefined, 0];
      }
    }
    if (open) open.text += piece.slice(from);
    if (open && open.text.length > LONGEST_ROW)
      throw badInput(`The object on line ${open.line} is not closed, or is longer than 16 MB`);
    yield batch;
  }
  if (open) yield [{ ...open, problem: NOT_AN_OBJECT }];
}

/** A comma may follow the object, as it does in an array that has one on each line. */
function parseLine(line: number, text: string): JsonLine {
  if (!text.startsWith('{')) return { line, text, problem: NOT_AN_OBJECT };
  try {
    return { line, text, record: JSON.parse(text.endsWith(',') ? text.slice(0, -1) : text) };
  } catch (error) {
    return {
      line,
      text,
      problem: `${NOT_AN_OBJECT} (${printable((error as Error).message, LONGEST_CAUSE)})`,
    };
  }
}
