export const NO_BYTES: Uint8Array = new Uint8Array(0);

const MAX_ARGUMENTS = 8192;
const LAST_ASCII = 0x7f;
const decoder = new TextDecoder();
const encoder = new TextEncoder();
const scratch = new Uint8Array(32 * 1024);
/** Up to this length, testing that a text is ASCII is quicker than encoding it. */
const SHORT_TEXT_LENGTH = 128;
const OUTSIDE_ASCII = /[^\0-\x7f]/;

export function encode(text: string): Uint8Array {
  return encoder.encode(text);
}

/** The length of a text's UTF-8, found without allocating it. */
export function utf8Length(text: string): number {
  if (text.length <= SHORT_TEXT_LENGTH && !OUTSIDE_ASCII.test(text)) return text.length;
  let bytes = 0;
  for (let rest = text; rest !== ''; ) {
    const { read, written } = encoder.encodeInto(rest, scratch);
    bytes += written;
    rest = rest.slice(read);
  }
  return bytes;
}

export function decode(bytes: Uint8Array): string {
  return decoder.decode(bytes);
}

/**
 * Returns a function that decodes a body's chunks in turn, wherever they were cut. Node's decoder is ten times slower
 * once it has been asked to `stream`, so that is asked only for a chunk that may end inside a character. A byte order
 * mark may thus be dropped from the start of any chunk: the text is for reading, and never for passing on.
 */
export function chunkDecoder(): (chunk: Uint8Array) => string {
  const own = new TextDecoder();
  return (chunk) => own.decode(chunk, { stream: (chunk.at(-1) ?? Infinity) > LAST_ASCII });
}

/** One character for each byte, which `fromLatin1` turns back unchanged. `TextDecoder` has no such encoding. */
export function latin1(bytes: Uint8Array): string {
  let text = '';
  for (let at = 0; at < bytes.length; at += MAX_ARGUMENTS)
    text += Reflect.apply(String.fromCharCode, undefined, bytes.subarray(at, at + MAX_ARGUMENTS));
  return text;
}

export function fromLatin1(text: string): Uint8Array {
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return bytes;
}

/** Base64 in either alphabet, as Latin-1. Empty for a text that is not base64. */
export function fromBase64(text: string): string {
  try {
    return atob(text.replaceAll('-', '+').replaceAll('_', '/'));
  } catch {
    return '';
  }
}

export function join(chunks: readonly Uint8Array[]): Uint8Array {
  if (chunks.length === 1) return chunks[0] as Uint8Array;
  const joined = new Uint8Array(chunks.reduce((length, chunk) => length + chunk.length, 0));
  let at = 0;
  for (const chunk of chunks) {
    joined.set(chunk, at);
    at += chunk.length;
  }
  return joined;
}
