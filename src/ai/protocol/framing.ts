import { createParser } from 'eventsource-parser';
import { JsonSkimmer } from './json-skimmer.js';

/** Cuts a body's text, which comes in pieces, into its events. */
export interface Framing {
  push(text: string): void;
  end(): void;
}

type OnEvent = (data: string) => void;

/** The last event of a Responses stream repeats the whole output, with any pictures. */
const MAX_EVENT_LENGTH = 32 * 1024 * 1024;
const MAX_BUFFERED_LENGTH = 128 * 1024;
const PAGE_ERROR = '{"error":{"code":502,"message":"The answer is an HTML page"}}';

export function serverSentEvents(onEvent: OnEvent): Framing {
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
  function push(text: string): void {
    parser.feed(text);
    if (hasOverflowed) parser.reset();
    hasOverflowed = false;
  }
  return { push, end: () => push('\n\n') };
}

/**
 * Reports an HTML page as an error, since it comes from a proxy and not from the model. It goes by the first character
 * and not by `content-type`, because some servers label their JSON as HTML.
 */
export function withHtmlAsError(framing: Framing, onEvent: OnEvent): Framing {
  let first: string | undefined;
  let length = 0;
  return {
    push(text: string): void {
      first ??= /[!-~]/.exec(text)?.[0];
      length += text.length;
      if (first !== '<') framing.push(text);
      else if (length > MAX_BUFFERED_LENGTH) onEvent(PAGE_ERROR);
    },
    end: () => (first === '<' ? onEvent(PAGE_ERROR) : framing.end()),
  };
}

/** The data of an `error` event need not say again that it is one, nor be JSON. */
function asError(data: string): string {
  if (/"error"/.test(data)) return data;
  return `{"error":${data.startsWith('{') ? data : JSON.stringify(data || 'error')}}`;
}

export function jsonStream(onEvent: OnEvent): Framing {
  const skimmer = new JsonSkimmer(onEvent);
  return { push: (text) => skimmer.push(text), end() {} };
}

/** A small body is parsed whole, which is fastest. A large one is skimmed as it goes by. */
export function jsonBody(onEvent: OnEvent): Framing {
  const pieces: string[] = [];
  let length = 0;
  let skimmer: JsonSkimmer | undefined;
  return {
    push(text: string): void {
      pieces.push(text);
      length += text.length;
      if (length <= MAX_BUFFERED_LENGTH) return;
      skimmer ??= new JsonSkimmer(onEvent);
      for (const piece of pieces.splice(0)) skimmer.push(piece);
    },
    end(): void {
      if (pieces.length > 0) onEvent(pieces.splice(0).join(''));
    },
  };
}
