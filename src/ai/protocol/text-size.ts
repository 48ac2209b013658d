// Estimates the tokens of a text with no tokeniser, from the kinds of character that follow each other in it.
// It walks the text's UTF-8 bytes, which V8 reads three times as fast as the characters of a string.

export interface TextSize {
  likelyTokens: number;
  utf8Bytes: number;
  maxTokens: number;
}

/** How far the walk through one text has got. */
interface Walk {
  /** In hundredths of a token. */
  cost: number;
  words: number;
  /** How many lower-case letters in a row have followed another. */
  letters: number;
  previous: number;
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

/** Hundredths of a token for a character outside ASCII, by the script that its first two bytes show. */
function scriptCost(first: number, second: number): number {
  if (first >= 0xf0) return 170; // emoji
  const code =
    first < 0xe0 ? ((first & 0x1f) << 6) | (second & 0x3f) : ((first & 0xf) << 12) | ((second & 0x3f) << 6);
  if (code < 0x370) return 70; // accented Latin
  if (code >= 0x400 && code < 0x530) return 30; // Cyrillic
  if (code < 0xe80) return 42; // Greek, Hebrew, Arabic, India's scripts, Thai
  if (code >= 0x1e00 && code < 0x1f00) return 70; // Vietnamese
  return 85; // Chinese, Japanese, Korean, symbols
}

const encoder = new TextEncoder();
/** A text passes through here a piece at a time. */
const piece = new Uint8Array(32 * 1024);
/** Calling the encoder costs as much as copying this many characters. */
const SHORT_TEXT = 24;

/** Fills `piece` with as many whole characters as fit, from the start of `text`. */
function encodePiece(text: string): { read: number; written: number } {
  const { length } = text;
  let at = 0;
  if (length <= SHORT_TEXT)
    for (; at < length && text.charCodeAt(at) < ASCII; at++) piece[at] = text.charCodeAt(at);
  return at === length ? { read: at, written: at } : encoder.encodeInto(text, piece);
}

/**
 * Adds `text` to `size`. The upper bound is one token for each byte, less one for each word, because no token is
 * shorter than a byte, and a space and the letter after it are never both tokens on their own.
 */
export function addText(size: TextSize, text: string): void {
  const walk = { cost: 0, words: 0, letters: 0, previous: LINE_FEED };
  let bytes = 0;
  for (let rest = text; rest !== ''; ) {
    const { read, written } = encodePiece(rest);
    walkBytes(walk, piece, written, STEPS);
    rest = rest.slice(read);
    bytes += written;
  }
  size.likelyTokens += walk.cost / 100;
  size.utf8Bytes += bytes;
  size.maxTokens += bytes - walk.words;
}

/**
 * This loop uses only arguments and literals, because in the bundled build a module's constants are loaded again at
 * each use.
 */
function walkBytes(walk: Walk, utf8: Uint8Array, length: number, steps: Uint16Array): void {
  let letters = walk.letters | 0;
  let previous = walk.previous | 0;
  let cost = 0;
  let words = 0;
  for (let at = 0; at < length; at++) {
    const byte = utf8[at] as number;
    if (byte < 0x80) {
      const step = steps[(previous << 7) | byte] as number;
      cost = (cost + (step & 0xff)) | 0;
      words = (words + ((step >> 8) & 1)) | 0;
      letters = (letters + 1) & ((step << 22) >> 31);
      // A run of more than ten letters is no common word, so each further letter costs about a quarter of a token.
      if (letters >= 10) cost = (cost + 22) | 0;
      previous = byte;
    } else if (byte >= 0xc0) {
      cost = (cost + scriptCost(byte, utf8[at + 1] as number)) | 0;
      previous = 0x80;
    }
  }
  walk.cost += cost;
  walk.words += words;
  walk.letters = letters;
  walk.previous = previous;
}
