import type { IncomingHttpHeaders } from 'node:http';
import type { Transform } from 'node:stream';
import { createBrotliDecompress, createUnzip } from 'node:zlib';
import type { Dispatcher } from 'undici';
import type { Receiver } from '../../ai/gateway.js';
import { takingTurns } from './event-loop.js';
import type { BodyHold } from './memory.js';

const DECODERS = new Map<unknown, () => Transform>([
  ['gzip', createUnzip],
  ['x-gzip', createUnzip],
  ['deflate', createUnzip],
  ['br', createBrotliDecompress],
]);
const LF = 0x0a;
/** Of an answer that is not a stream of events, no more is kept while its usage or its error is read. */
const MOST_KEPT_BYTES = 1024 * 1024;
/** Chunks are joined only up to this size, so that a slow caller can still pause the socket in time. */
const MOST_JOINED_BYTES = 32 * 1024;
const CANCELLED = new Error('The attempt was cancelled');

/** One request to an upstream. It hands on plain bytes, even from one that compresses unasked. */
export class UpstreamExchange implements Dispatcher.DispatchHandler {
  isCancelled = false;
  readonly #onThrottled: () => void;
  readonly #receiver: Receiver;
  readonly #hold: Pick<BodyHold, 'set' | 'tenant'>;
  readonly #takeTurns: (chunk: Buffer) => void;
  #controller: Dispatcher.DispatchController | undefined;
  #createDecoder: (() => Transform) | undefined;
  #decoder: Transform | undefined;
  #isEventStream = false;
  #keptBytes = 0;
  /** The chunks that the socket's latest read has brought. */
  #arrived: Buffer[] = [];
  #arrivedBytes = 0;
  #pauses = 0;

  constructor(receiver: Receiver, hold: Pick<BodyHold, 'set' | 'tenant'>, onThrottled: () => void) {
    this.#onThrottled = onThrottled;
    this.#receiver = receiver;
    this.#hold = hold;
    this.#takeTurns = takingTurns(hold.tenant, this);
  }

  /** It goes on when every `pause` has had its `resume`. */
  pause(): void {
    if (this.#pauses++ === 0) (this.#decoder ?? this.#controller)?.pause();
  }

  resume(): void {
    if (--this.#pauses === 0) (this.#decoder ?? this.#controller)?.resume();
  }

  cancel(): void {
    this.isCancelled = true;
    this.#decoder?.destroy();
    this.#controller?.abort(CANCELLED);
  }

  onRequestStart(controller: Dispatcher.DispatchController): void {
    this.#controller = controller;
    if (this.isCancelled) controller.abort(CANCELLED);
  }

  onResponseStart(
    _controller: Dispatcher.DispatchController,
    status: number,
    headers: IncomingHttpHeaders,
  ): void {
    if (status < 200) return;
    if (status === 429) this.#onThrottled();
    this.#isEventStream = String(headers['content-type']).includes('event-stream');
    const encoding = headers['content-encoding'];
    this.#createDecoder = encoding === undefined ? undefined : DECODERS.get(String(encoding).toLowerCase());
    const plain = this.#createDecoder && {
      ...headers,
      'content-encoding': undefined,
      'content-length': undefined,
    };
    this.#receiver.onHead(status, plain ?? headers);
  }

  onResponseData(controller: Dispatcher.DispatchController, chunk: Buffer): void {
    if (this.#createDecoder === undefined) {
      if (this.#arrived.push(chunk) === 1) process.nextTick(() => this.#passArrived());
      this.#arrivedBytes += chunk.length;
      if (this.#arrivedBytes >= MOST_JOINED_BYTES) this.#passArrived();
      return;
    }
    // Made at the first byte, since a decoder takes an empty body for a broken one.
    this.#decoder ??= this.#createDecoder()
      .on('data', (plain: Buffer) => this.#pass(plain))
      .on('drain', () => controller.resume())
      .on('end', () => this.#receiver.onEnd())
      .on('error', (error) => this.#fail(error));
    if (!this.#decoder.write(chunk)) controller.pause();
  }

  /** Each event of a stream is a chunk of its own. Those that came together go on together, which costs far less. */
  #passArrived(): void {
    const chunks = this.#arrived;
    if (chunks.length === 0) return;
    this.#arrived = [];
    this.#arrivedBytes = 0;
    this.#pass(chunks.length === 1 ? (chunks[0] as Buffer) : Buffer.concat(chunks));
  }

  /** An event is kept, as text, until its line ends, and one with a picture in it has megabytes. */
  #pass(chunk: Buffer): void {
    const lineEnd = this.#isEventStream ? chunk.lastIndexOf(LF) : -1;
    this.#keptBytes = lineEnd < 0 ? this.#keptBytes + chunk.length : chunk.length - lineEnd - 1;
    this.#hold.set(
      'answer',
      this.#isEventStream ? 2 * this.#keptBytes : Math.min(this.#keptBytes, MOST_KEPT_BYTES),
    );
    try {
      this.#receiver.onData(chunk);
    } catch (error) {
      // Outside undici's own callbacks, nothing else would catch it.
      this.#fail(error as Error);
    }
    this.#takeTurns(chunk);
  }

  #fail(error: Error): void {
    this.#receiver.onError(error);
    this.#controller?.abort(error);
  }

  onResponseEnd(): void {
    this.#passArrived();
    if (this.#decoder === undefined) this.#receiver.onEnd();
    else this.#decoder.end();
  }

  onResponseError(_controller: Dispatcher.DispatchController, error: Error): void {
    this.#passArrived();
    this.#decoder?.destroy();
    this.#receiver.onError(error);
  }
}
