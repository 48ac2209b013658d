const MAX_STRING_LENGTH = 4096;
const MAX_NUMBERS_LENGTH = 1024;
const MAX_ARRAY_LENGTH = 128 * 1024;
const MAX_OBJECT_LENGTH = 1024 * 1024;

/** Everything up to the next quote or bracket. `[,-9]*` matches nothing more, but passes a list of numbers twice as fast. */
const UNTIL_STRUCTURE = /[,-9]*[^"{}[\]]*/y;
const STRING_END = /["\\]/g;

/**
 * Finds the JSON objects in a text that comes in pieces: one object, an array of them, or one a line.
 * It keeps their shape in bounded memory, by emptying long strings and long lists of numbers, and cutting long arrays short.
 */
export class JsonSkimmer {
  readonly #onObject: (json: string) => void;
  #kept = '';
  /** The string being read, or `undefined` outside one. */
  #string: string | undefined;
  #escaped = false;
  #depth = 0;
  /** Where in `#kept` the latest array starts, for as long as only numbers have followed. */
  #numbersFrom: number | undefined;
  /** The outermost open array: its depth, where it starts in `#kept`, and where its last whole item ends. */
  #array: { depth: number; start: number; wholeEnd: number; cut: boolean } | undefined;

  constructor(onObject: (json: string) => void) {
    this.#onObject = onObject;
  }

  push(text: string): void {
    let at = 0;
    while (at < text.length) {
      at = this.#string === undefined ? this.#readStructure(text, at) : this.#readString(text, at);
    }
  }

  #readStructure(text: string, from: number): number {
    UNTIL_STRUCTURE.lastIndex = from;
    UNTIL_STRUCTURE.test(text);
    const at = UNTIL_STRUCTURE.lastIndex;
    this.#keep(text.slice(from, at));
    const char = text[at];
    if (char === ']' && this.#kept.length - (this.#numbersFrom ?? Infinity) > MAX_NUMBERS_LENGTH)
      this.#kept = this.#kept.slice(0, this.#numbersFrom);
    if (char !== undefined)
      this.#numbersFrom = char === '[' && this.#depth > 0 ? this.#kept.length + 1 : undefined;
    if (char === '"') this.#string = '';
    else if (char === '{' || (char === '[' && this.#depth > 0)) this.#open(char);
    else if (char !== undefined && this.#depth > 0) this.#close(char);
    return at + 1;
  }

  #readString(text: string, from: number): number {
    STRING_END.lastIndex = this.#escaped ? from + 1 : from;
    const at = STRING_END.test(text) ? STRING_END.lastIndex - 1 : text.length;
    this.#escaped = text[at] === '\\';
    let string = this.#string ?? '';
    if (string.length <= MAX_STRING_LENGTH) string += text.slice(from, this.#escaped ? at + 1 : at);
    if (text[at] === '"') this.#keep(string.length <= MAX_STRING_LENGTH ? `"${string}"` : '"…"');
    this.#string = text[at] === '"' ? undefined : string;
    return at + 1;
  }

  #open(bracket: string): void {
    this.#depth++;
    this.#keep(bracket);
    if (bracket !== '[' || this.#array !== undefined) return;
    const start = this.#kept.length;
    this.#array = { depth: this.#depth, start, wholeEnd: start, cut: false };
  }

  #close(bracket: string): void {
    if (this.#array?.depth === this.#depth) this.#array = undefined;
    this.#keep(bracket);
    this.#depth--;
    if (this.#array?.depth === this.#depth) this.#array.wholeEnd = this.#kept.length;
    if (this.#depth > 0) return;
    const json = this.#kept;
    this.#kept = '';
    this.#onObject(json);
  }

  #keep(text: string): void {
    const array = this.#array;
    if (this.#depth === 0 || array?.cut || this.#kept.length > MAX_OBJECT_LENGTH) return;
    this.#kept += text;
    if (array === undefined || this.#kept.length - array.start <= MAX_ARRAY_LENGTH) return;
    this.#kept = this.#kept.slice(0, array.wholeEnd);
    array.cut = true;
  }
}
