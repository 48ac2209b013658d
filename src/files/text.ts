import { badInput } from '../errors.js';

/** In characters. */
export const LONGEST_ROW = 2 ** 24;
const OPENING_LENGTH = 256 * 1024;

/** A text file's rows from some line on. */
export interface TextBody {
  /** Its text in pieces, with a line feed at each line's end. */
  readonly texts: AsyncIterable<string>;
  /** The start of the file, to look ahead in. */
  readonly opening: string;
  readonly firstLine: number;
}

/** A text file whose start has been read, so that its format and header can be told before its rows are. */
export interface TextFile {
  readonly opening: string;
  /** The lines of `opening`. The last may be cut short. */
  readonly lines: readonly string[];
  /** The file from `lines[index]` on. It can be read once. */
  bodyFrom(index: number): TextBody;
}

export async function openText(bytes: AsyncIterable<Uint8Array>, encoding?: string): Promise<TextFile> {
  const { head, rest } = await peek(withLineFeeds(decode(bytes, encoding)), OPENING_LENGTH);
  const opening = head.join('');
  const lines = opening.split('\n');
  return {
    opening,
    lines,
    bodyFrom: (index) => ({
      texts: chain([lines.slice(index).join('\n')], rest),
      opening,
      firstLine: index + 1,
    }),
  };
}

async function* decode(bytes: AsyncIterable<Uint8Array>, encoding = 'utf-8'): AsyncIterable<string> {
  const decoder = new TextDecoder(encoding, { fatal: true });
  try {
    for await (const chunk of bytes) yield decoder.decode(chunk, { stream: true });
    yield decoder.decode();
  } catch (error) {
    if ((error as { code?: unknown }).code !== 'ERR_ENCODING_INVALID_ENCODED_DATA') throw error;
    throw badInput(
      `The file is not ${encoding.toUpperCase()} text. Save it as CSV in UTF-8, or give its --encoding, such as utf-16le or windows-1252`,
    );
  }
}

/** Makes every line end a line feed, also where a chunk stops between the two characters of one. */
async function* withLineFeeds(texts: AsyncIterable<string>): AsyncIterable<string> {
  let last = '';
  for await (const text of texts) {
    yield text.slice(last === '\r' && text.startsWith('\n') ? 1 : 0).replace(/\r\n?/g, '\n');
    last = text.at(-1) ?? last;
  }
}

/** Whole lines, in batches, to spare a promise for each. The last is what follows the last line feed. */
export async function* linesOf(texts: AsyncIterable<string>): AsyncIterable<string[]> {
  let rest = '';
  for await (const text of texts) {
    const lines = text.split('\n');
    lines[0] = rest + lines[0];
    rest = lines.pop() as string;
    if (rest.length > LONGEST_ROW) throw badInput('A line is longer than 16 MB');
    yield lines;
  }
  yield [rest];
}

/**
 * Reads the first pieces, until their lengths add up to `length`. The caller may then read `rest` or `all`, but
 * not both.
 */
export async function peek<Piece extends { length: number }>(
  pieces: AsyncIterable<Piece>,
  length: number,
): Promise<{ head: Piece[]; rest: AsyncIterable<Piece>; all: AsyncIterable<Piece> }> {
  const iterator = pieces[Symbol.asyncIterator]();
  const head: Piece[] = [];
  for (let left = length; left > 0; ) {
    const { done, value } = await iterator.next();
    if (done) break;
    head.push(value);
    left -= value.length;
  }
  const rest = { [Symbol.asyncIterator]: () => iterator };
  return { head, rest, all: chain(head, rest) };
}

async function* chain<Piece>(first: Iterable<Piece>, rest: AsyncIterable<Piece>): AsyncIterable<Piece> {
  yield* first;
  yield* rest;
}
