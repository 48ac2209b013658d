import { createParser } from 'eventsource-parser';
import { decode, join } from './bytes.js';
import { JsonSkimmer } from './json-skimmer.js';

/** Cuts a body's bytes into the texts of its events. */
export interface Framing {
  push(chunk: Uint8Array): void;
  end(): void;
}

type OnEvent = (data: string) => void;

/** The last event of a Responses stream repeats the whole output, with any pictures. */
const MAX_EVENT_LENGTH = 32 * 1024 * 1024;
const MAX_BUFFERED_BYTES = 128 * 1024;
const LESS_THAN = 0x3c;
const PAGE_ERROR = '{"error":{"code":502,"message":"The answer is an HTML page"}}';

export function serverSentEvents(onEvent: OnEvent): Framing {
  const decoder = new TextDecoder();
  let hasOverflowed = false;
  let bareJson: JsonSkimmer | undefined;
  const parser = createParser({
    maxBufferSize: MAX_EVENT_LENGTH,
    onEvent: ({ event, data }) => onEvent(event === 'error' ? asError(data) : data),
    onError({ type, line }) {
      if (type === 'max-buffer-size-exceeded') hasOverflowed = true;
      // Some services answer with a bare JSON error, on one line or many, after they have promised a stream.
      else if (/^\s*[{[]/.test(line ?? '')) bareJson ??= new JsonSkimmer(onEvent);
      bareJson?.push(line ?? '');
    },
  });
  function feed(text: string): void {
    parser.feed(text);
    if (hasOverflowed) parser.reset();
    hasOverflowed = false;
  }
  return { push: (chunk) => feed(decoder.decode(chunk, { stream: true })), end: () => feed('\n\n') };
}

/**
 * Reports an HTML page as an error, since it comes from a proxy and not from the model. It goes by the first byte and
 * not by `content-type`, because some servers label their JSON as HTML.
 */
export function withHtmlAsError(framing: Framing, onEvent: OnEvent): Framing {
  let firstByte: number | undefined;
  let bytes = 0;
  return {
    push(chunk: Uint8Array): void {
      firstByte ??= chunk.find(isVisibleAscii);
      bytes += chunk.length;
      if (firstByte !== LESS_THAN) framing.push(chunk);
      else if (bytes > MAX_BUFFERED_BYTES) onEvent(PAGE_ERROR);
    },
    end: () => (firstByte === LESS_THAN ? onEvent(PAGE_ERROR) : framing.end()),
  };
}

function isVisibleAscii(byte: number): boolean {
  return byte > 0x20 && byte < 0x7f;
}

/** The data of an `error` event need not say again that it is one, nor be JSON. */
function asError(data: string): string {
  if (/"error"/.test(data)) return data;
  return `{"error":${data.startsWith('{') ? data : JSON.stringify(data || 'error')}}`;
}

export function jsonStream(onEvent: OnEvent): Framing {
  const decoder = new TextDecoder();
  const skimmer = new JsonSkimmer(onEvent);
  return { push: (chunk) => skimmer.push(decoder.decode(chunk, { stream: true })), end() {} };
}

/** A small body is parsed whole, which is fastest. A large one is skimmed as it goes by. */
export function jsonBody(onEvent: OnEvent): Framing {
  const chunks: Uint8Array[] = [];
  let bytes = 0;
  let large: Framing | undefined;
  return {
    push(chunk: Uint8Array): void {
      chunks.push(chunk);
      bytes += chunk.length;
      if (bytes <= MAX_BUFFERED_BYTES) return;
      large ??= jsonStream(onEvent);
      for (const buffered of chunks.splice(0)) large.push(buffered);
    },
    end(): void {
      if (chunks.length > 0) onEvent(decode(join(chunks.splice(0))));
    },
  };
}
