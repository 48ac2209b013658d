// What parsing a body would cost, found from its bytes alone.
import { endOfString } from './json.js';

const [QUOTE, COMMA, COLON] = [0x22, 0x2c, 0x3a];
const [OPEN_OBJECT, CLOSE_OBJECT, OPEN_ARRAY, CLOSE_ARRAY] = [0x7b, 0x7d, 0x5b, 0x5d];
const SPACE = 0x20;
const BYTE_ORDER_MARK = [0xef, 0xbb, 0xbf];

export interface JsonSize {
  readonly depth: number;
  /** An empty object or array counts twice. */
  readonly values: number;
  /** A key costs several times what a value does. */
  readonly keys: number;
}

/** Whether a body starts with `{`. No other body is parsed, so an uploaded file is never decoded as text. */
export function startsAsObject(bytes: Uint8Array): boolean {
  let at = BYTE_ORDER_MARK.every((byte, index) => bytes[index] === byte) ? BYTE_ORDER_MARK.length : 0;
  while (at < bytes.length && (bytes[at] as number) <= SPACE) at++;
  return bytes[at] === OPEN_OBJECT;
}

/** Measures the object that a body starts with, valid or not, and stops as soon as it is past a limit. */
export function measureJson(bytes: Uint8Array, limits: JsonSize): JsonSize {
  if (!startsAsObject(bytes)) return { depth: 0, values: 0, keys: 0 };
  let [depth, deepest, values, keys] = [0, 0, 1, 0];
  for (let at = 0; at < bytes.length && values <= limits.values; at++) {
    const byte = bytes[at];
    if (byte === QUOTE) {
      at = endOfString(bytes, at);
    } else if (byte === COLON) {
      if (++keys > limits.keys) break;
    } else if (byte === COMMA) {
      values++;
    } else if (byte === OPEN_OBJECT || byte === OPEN_ARRAY) {
      values++;
      deepest = Math.max(deepest, ++depth);
      if (depth > limits.depth) break;
    } else if ((byte === CLOSE_OBJECT || byte === CLOSE_ARRAY) && --depth === 0) {
      break;
    }
  }
  return { depth: deepest, values, keys };
}
