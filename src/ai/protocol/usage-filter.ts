import { decode, join, NO_BYTES } from './bytes.js';
import { isGiven, isObject, listOf, objectOf, parseJson } from './json.js';

const LF = 0x0a;
/** No usage-only event is longer than this. */
const MAX_EVENT_BYTES = 8192;
const HAS_USAGE = /"usage"\s*:\s*\{/;
const HAS_CHOICE = /"choices"\s*:\s*\[\s*\{/;

/**
 * Removes the usage-only event from an OpenAI stream, and passes every other byte on.
 * It buffers an unfinished line only for as long as that could still be the event.
 */
export class UsageFilter {
  #buffered = NO_BYTES;
  /** The start of the current line has been relayed already. */
  #isMidLine = false;
  /** The last line was removed, so the blank line that ends its event goes too. */
  #isRemoving = false;

  /** `text` is the chunk decoded, which is far quicker to search than its bytes. */
  push(chunk: Uint8Array, text: string): Uint8Array {
    const buffered = this.#buffered;
    const bytes = buffered.length === 0 ? chunk : join([buffered, chunk]);
    const kept: Uint8Array[] = [];
    let keptFrom = 0;
    // The lines before the first that has a usage need no reading.
    let lineStart = this.#isRemoving
      ? 0
      : startOfUsageLine(bytes, bytes === chunk ? text : decode(buffered) + text);
    this.#isMidLine &&= lineStart === 0;
    for (
      let lineEnd = bytes.indexOf(LF, lineStart) + 1;
      lineEnd > 0;
      lineEnd = bytes.indexOf(LF, lineEnd) + 1
    ) {
      if (this.#removes(bytes.subarray(lineStart, lineEnd))) {
        kept.push(bytes.subarray(keptFrom, lineStart));
        keptFrom = lineEnd;
      }
      this.#isMidLine = false;
      lineStart = lineEnd;
    }
    const buffers =
      lineStart < bytes.length && !this.#isMidLine && this.#mayRemove(bytes.subarray(lineStart));
    this.#buffered = buffers ? new Uint8Array(bytes.subarray(lineStart)) : NO_BYTES;
    this.#isMidLine ||= !buffers && lineStart < bytes.length;
    if (keptFrom === 0 && !buffers) return bytes;
    return join([...kept, bytes.subarray(keptFrom, buffers ? lineStart : bytes.length)]);
  }

  end(): Uint8Array {
    const buffered = this.#buffered;
    this.#buffered = NO_BYTES;
    return this.#removes(buffered) ? NO_BYTES : buffered;
  }

  #removes(line: Uint8Array): boolean {
    const followsRemoval = this.#isRemoving;
    this.#isRemoving = false;
    if (this.#isMidLine || line.length > MAX_EVENT_BYTES) return false;
    if (line.length <= 2) return followsRemoval && decode(line).trim() === '';
    this.#isRemoving = isUsageOnly(decode(line));
    return this.#isRemoving;
  }

  #mayRemove(unfinished: Uint8Array): boolean {
    if (unfinished.length > MAX_EVENT_BYTES) return false;
    const text = decode(unfinished);
    if (text === '\r') return this.#isRemoving;
    return text.startsWith('data:') ? !HAS_CHOICE.test(text) : 'data:'.startsWith(text);
  }
}

/** Where in `bytes` the first line with a usage starts, or else the last line. `text` is the same bytes, decoded. */
function startOfUsageLine(bytes: Uint8Array, text: string): number {
  const usageAt = text.search(HAS_USAGE);
  let lineFeedAt = bytes.lastIndexOf(LF);
  if (usageAt < 0) return lineFeedAt + 1;
  // Positions in the two differ, but their line feeds are the same. So step back one for each that follows the usage.
  for (let at = text.indexOf('\n', usageAt); at >= 0; at = text.indexOf('\n', at + 1))
    lineFeedAt = bytes.subarray(0, lineFeedAt).lastIndexOf(LF);
  return lineFeedAt + 1;
}

function isUsageOnly(line: string): boolean {
  if (!line.startsWith('data:') || !HAS_USAGE.test(line) || HAS_CHOICE.test(line)) return false;
  const event = objectOf(parseJson(line.slice('data:'.length)));
  return isObject(event.usage) && listOf(event.choices).length === 0 && !isGiven(event.error);
}
