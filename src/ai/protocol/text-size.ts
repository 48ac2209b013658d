// Estimates the tokens of a text with no tokeniser, from the kinds of character that follow each other in it.
import { utf8Length } from './bytes.js';

export interface TextSize {
  likelyTokens: number;
  utf8Bytes: number;
  maxTokens: number;
  /** How many stretches of text have been estimated from a sample. */
  samples: number;
}

export function emptySize(): TextSize {
  return { likelyTokens: 0, utf8Bytes: 0, maxTokens: 0, samples: 0 };
}

const [LOWER, UPPER, DIGIT, SPACE, BREAK, MARK, OTHER] = [0, 1, 2, 3, 4, 5, 6] as const;
const ASCII = 128;
const LINE_FEED = 0x0a;

const ASCII_KINDS = Uint8Array.from({ length: ASCII }, (_, code) => {
  const char = String.fromCharCode(code);
  if (/[a-z]/.test(char)) return LOWER;
  if (/[A-Z]/.test(char)) return UPPER;
  if (/\d/.test(char)) return DIGIT;
  if (char === ' ') return SPACE;
  return /\s/.test(char) ? BREAK : MARK;
});

/** Hundredths of a token for an ASCII character (column) after each kind of character (row), fitted to o200k_base. */
// biome-ignore format: a table
const ASCII_COSTS = [
  // lower upper digit space break mark
  [   3,   100,  130,    0,  100,   90], // lower
  [  10,    25,  130,    0,  100,   90], // upper
  [ 100,   100,   30,    0,  100,  100], // digit
  [  95,   100,  200,   10,   50,  100], // space
  [ 100,   100,  100,   70,    5,  100], // break
  [  60,    70,  100,    0,    5,   15], // mark
  [  30,    80,  100,    0,   50,   80], // other
];

/**
 * For each kind of character, what each ASCII character after it does. The low byte is its cost, bit 8 says that it
 * starts a word, and bit 9 that it continues one. So the loop below counts with no branch to mispredict.
 */
const STEPS_BY_KIND = ASCII_COSTS.map((costs, previous) =>
  Uint16Array.from(ASCII_KINDS, (kind) => {
    const startsWord = previous === SPACE && kind <= UPPER;
    const continuesWord = previous === LOWER && kind === LOWER;
    return (costs[kind] as number) | (Number(startsWord) << 8) | (Number(continuesWord) << 9);
  }),
);
/** The same for each pair of characters, at `previous << 7 | code`. Any character outside ASCII is `0x80`. */
const STEPS = new Uint16Array((ASCII + 1) * ASCII);
for (const [code, kind] of [...ASCII_KINDS, OTHER].entries())
  STEPS.set(STEPS_BY_KIND[kind] as Uint16Array, code << 7);

/** Hundredths of a token for a UTF-16 code unit outside ASCII, by its script. */
function scriptCost(code: number): number {
  if (code < 0x370) return 70; // accented Latin
  if (code >= 0x400 && code < 0x530) return 30; // Cyrillic
  if (code < 0xe80) return 42; // Greek, Hebrew, Arabic, India's scripts, Thai
  if (code >= 0x1e00 && code < 0x1f00) return 70; // Vietnamese
  return 85; // Chinese, Japanese, Korean, symbols, half of an emoji
}

/** Every character is read until `maxTokens` reaches this. From then on, a shrinking share of them is. */
const UNSAMPLED_TOKENS = 8192;
const SMALLEST_SHARE = 1 / 32;
/** A text is cut into stretches, and one run of this many characters is read in each. */
const RUN_LENGTH = 128;
/** The fractional parts of this number's multiples spread evenly between 0 and 1, and never repeat. */
const GOLDEN_RATIO = (1 + Math.sqrt(5)) / 2;

/**
 * Adds `text` to `size`. Its bytes are counted exactly, but once `size` is large its likely tokens come from a sample.
 * The upper bound is one token for each byte, less one for each word that was read, because no token is shorter than
 * a byte, and a space and the letter after it are never both tokens on their own.
 */
export function addText(size: TextSize, text: string): void {
  for (let start = 0, end = 0; start < text.length; start = end) {
    const share = Math.max(SMALLEST_SHARE, Math.min(1, UNSAMPLED_TOKENS / (size.maxTokens + start)));
    end = Math.min(text.length, start + Math.floor(RUN_LENGTH / share));
    addStretch(size, text, start, end, STEPS);
  }
  const bytes = utf8Length(text);
  size.utf8Bytes += bytes;
  size.maxTokens += bytes;
}

/**
 * Estimates the text from `start` to `end` by one run. Each run lies at another place in its stretch, or else all could
 * meet the same column of a table, or the same part of messages that follow a template.
 * The loop uses only arguments and literals, because in the bundled build a module's constants are loaded at each use.
 */
function addStretch(size: TextSize, text: string, start: number, end: number, steps: Uint16Array): void {
  const unread = end - start - RUN_LENGTH;
  const from = unread > 0 ? start + Math.floor(unread * ((++size.samples * GOLDEN_RATIO) % 1)) : start;
  const to = Math.min(end, from + RUN_LENGTH);
  let previous = from === 0 ? LINE_FEED : Math.min(text.charCodeAt(from - 1), ASCII);
  /** How many lower-case letters in a row have followed another. */
  let letters = 0;
  let hundredths = 0;
  let words = 0;
  for (let at = from; at < to; at++) {
    const code = text.charCodeAt(at);
    if (code < 0x80) {
      const step = steps[(previous << 7) | code] as number;
      hundredths = (hundredths + (step & 0xff)) | 0;
      words = (words + ((step >> 8) & 1)) | 0;
      letters = (letters + 1) & ((step << 22) >> 31);
      // A run of more than ten letters is no common word, so each further letter costs about a quarter of a token.
      if (letters >= 10) hundredths = (hundredths + 22) | 0;
      previous = code;
    } else {
      hundredths = (hundredths + scriptCost(code)) | 0;
      previous = 0x80;
    }
  }
  size.likelyTokens += (hundredths * (end - start)) / (100 * (to - from));
  size.maxTokens -= words;
}
