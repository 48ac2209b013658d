// A tap watches an answer's body go by, and reads its usage and any error from it without delaying it.
import type { EventSummary } from './apis/api.js';
import { apiNamed } from './apis/apis.js';
import { chunkDecoder, NO_BYTES } from './bytes.js';
import { DeferredEvent } from './deferred-event.js';
import { type Framing, jsonBody, jsonStream, serverSentEvents, withHtmlAsError } from './framing.js';
import { header } from './header-values.js';
import { isObject, listOf, parseJson } from './json.js';
import { ShownOutput } from './shown-output.js';
import type { AiRequest, BodyTap, HeaderRecord, JsonObject, Usage } from './types.js';
import { UsageFilter } from './usage-filter.js';

export interface TapOptions {
  /** Remove the usage-only chunk, which the caller did not ask for. */
  hideUsage?: boolean | undefined;
}

/** The answer is buffered while `opening` is pending, so after this many bytes it counts as content. */
const MAX_PENDING_BYTES = 256 * 1024;

/** Starts watching the 2xx body that answers `request`. */
export function tapBody(request: AiRequest, headers: HeaderRecord, options: TapOptions = {}): BodyTap {
  return new Tap(request, header(headers, 'content-type')?.toLowerCase() ?? '', options.hideUsage ?? false);
}

class Tap implements BodyTap {
  opening: BodyTap['opening'] = 'pending';
  error: JsonObject | undefined;
  usage: Usage | undefined;
  id: string | undefined;
  running = false;
  readonly output = new ShownOutput();
  #isUsageComplete = false;
  /** No output has come since `usage`. Some services report the input's usage first, and then nothing. */
  #isUsageCurrent = false;
  #bytes = 0;
  readonly #read: (event: JsonObject) => EventSummary;
  /** `undefined` for a body that has no events, such as a recording. */
  readonly #framing: Framing | undefined;
  readonly #streamed: boolean;
  readonly #isAudio: boolean;
  /** The body is a transcript in plain text or subtitles, and not JSON. */
  readonly #isTranscript: boolean;
  readonly #decode = chunkDecoder();
  /**
   * A poll is a request that reads a background answer. An error in its body means that the background work failed,
   * and not the poll.
   */
  readonly #isPoll: boolean;
  readonly #filter: UsageFilter | undefined;
  readonly #deferred: DeferredEvent | undefined;

  constructor(request: AiRequest, contentType: string, hideUsage: boolean) {
    const api = apiNamed(request.api ?? 'chat');
    const isSse = contentType.includes('event-stream') || (request.stream && !contentType.includes('json'));
    const framing = isSse ? serverSentEvents : request.stream ? jsonStream : jsonBody;
    const onEvent = (data: string): void => this.#onEvent(data);
    const isBytes = api.answersInBytes && !/json|event-stream/.test(contentType);
    this.#isAudio = api.answersInBytes === true;
    this.#isTranscript = isBytes === true && request.extras.audioInput;
    this.#isPoll = request.polls !== undefined;
    this.#streamed = isSse || request.stream;
    this.#framing = isBytes ? undefined : withHtmlAsError(framing(onEvent), onEvent);
    this.#read = api.responseReader(request, this.#streamed);
    this.#filter = isSse && hideUsage ? new UsageFilter() : undefined;
    this.#deferred = api.name === 'generate' ? new DeferredEvent((data) => this.#parse(data)) : undefined;
  }

  get final(): boolean {
    return this.#isUsageComplete && this.#isUsageCurrent;
  }

  push(chunk: Uint8Array): Uint8Array {
    const text = this.#framing || this.#isTranscript ? this.#decode(chunk) : '';
    this.#framing?.push(text);
    this.#deferred?.parseNow();
    if (this.#isTranscript) this.output.readTranscript(text);
    this.#bytes += chunk.length;
    if (this.#framing === undefined || this.#bytes > MAX_PENDING_BYTES) this.#open('content');
    this.#noteAudio();
    return this.#filter?.push(chunk, text) ?? chunk;
  }

  end(): Uint8Array {
    this.#framing?.end();
    this.#deferred?.parseNow();
    this.#open('content');
    this.#noteAudio();
    return this.#filter?.end() ?? NO_BYTES;
  }

  /**
   * Audio is billed by its length, so any answer counts as output. Even the empty transcript of a silence is billed.
   */
  #noteAudio(): void {
    if (this.#isAudio && this.#bytes > 0 && this.opening === 'content') this.output.readBytes();
  }

  #onEvent(data: string): void {
    this.#deferred?.parseUnlessReplacedBy(data);
    if (data === '[DONE]') this.#isUsageComplete = true;
    if (this.#streamed && this.opening !== 'pending') {
      this.#onMidStreamEvent(data);
      return;
    }
    this.#parse(data);
    // Events before the content may repeat the request, and a whole body with its usage needs no measuring.
    if (this.opening === 'content' && (this.#streamed || !this.final)) this.output.read(data);
  }

  #onMidStreamEvent(data: string): void {
    const { hasText, isWorthParsing } = this.output.read(data);
    if (hasText) this.#isUsageCurrent = false;
    if (!isWorthParsing) return;
    if (this.#deferred) this.#deferred.defer(data);
    else this.#parse(data);
  }

  #parse(data: string): void {
    const parsed = parseJson(data);
    if (parsed === undefined && data !== '') this.#open('content');
    for (const event of listOf(parsed)) if (isObject(event)) this.#apply(this.#read(event));
  }

  #apply({ preamble, error, usage, final = false, id, running }: EventSummary): void {
    this.id ??= id;
    this.running = running ?? this.running;
    this.error ??= error;
    if (error !== undefined && !this.#isPoll) this.#open('error');
    else if (!preamble || !this.#streamed || this.#isPoll) this.#open('content');
    if (usage === undefined) return;
    this.usage = usage;
    this.#isUsageCurrent = true;
    this.#isUsageComplete = final;
  }

  #open(opening: 'content' | 'error'): void {
    if (this.opening === 'pending') this.opening = opening;
  }
}
