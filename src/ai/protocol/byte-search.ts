/** Finds an ASCII text among bytes, by Horspool's method, which reads only a few of them. */
export class ByteSearch {
  readonly text: string;
  /** For each byte value, how far the search may move on when that byte is at the last position of a failed match. */
  readonly #skips: Uint32Array;

  constructor(text: string) {
    this.text = text;
    this.#skips = new Uint32Array(256).fill(Math.max(1, text.length));
    for (let at = 0; at < text.length - 1; at++) this.#skips[text.charCodeAt(at)] = text.length - 1 - at;
  }

  /** The next place where the bytes spell the text, or as much of it as fits before they end. Otherwise their length. */
  startIn(bytes: Uint8Array, from: number): number {
    const { text } = this;
    const [first, last] = [text.charCodeAt(0), text.length - 1];
    for (let at = from; at < bytes.length; ) {
      if (bytes[at] === first && this.#matchesAt(bytes, at)) return at;
      at += at + last < bytes.length ? (this.#skips[bytes[at + last] as number] as number) : 1;
    }
    return bytes.length;
  }

  #matchesAt(bytes: Uint8Array, start: number): boolean {
    const length = Math.min(this.text.length, bytes.length - start);
    for (let at = 1; at < length; at++) if (bytes[start + at] !== this.text.charCodeAt(at)) return false;
    return true;
  }
}
