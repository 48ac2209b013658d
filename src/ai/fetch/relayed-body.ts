import type { UnderlyingSource } from 'node:stream/web';
import type { Clock, Timer } from '../../time/clock.js';

const HIGH_WATER_BYTES = 64 * 1024;
/**
 * If nobody has begun to read a model's answer after this long, all of it is buffered, so that its call can end and
 * free its slot.
 */
const LONGEST_UNREAD_MS = 5000;
/** More than any model writes. A body that goes on past this waits for its reader, or for the attempt's timeout. */
const MAX_UNREAD_BYTES = 64 * 1024 * 1024;

/** The body that the caller reads. What came before a break is delivered before the error. */
export class RelayedBody {
  readonly stream: ReadableStream<Uint8Array>;
  readonly #chunks: Uint8Array[] = [];
  #controller!: ReadableStreamDefaultController<Uint8Array>;
  #bytes = 0;
  #ending: (() => void) | undefined;
  #isWanted = false;
  #wasRead = false;
  #isAbandoned = false;
  #isDropped = false;
  #onRoom: (() => void) | undefined;
  #unreadTimer: Timer | undefined;

  constructor(onCancel: (reason: unknown) => Promise<void>) {
    const source: UnderlyingSource<Uint8Array> = {
      start: (controller) => {
        this.#controller = controller;
      },
      pull: () => {
        this.#isWanted = this.#wasRead = true;
        this.#deliver();
      },
      cancel: (reason) => {
        this.drop();
        return onCancel(reason);
      },
    };
    this.stream = new ReadableStream(source, { highWaterMark: 0 });
  }

  write(chunk: Uint8Array): void {
    if (this.#isDropped) return;
    this.#chunks.push(chunk);
    this.#bytes += chunk.length;
    this.#deliver();
  }

  end(): void {
    this.#finish(() => this.#controller.close());
  }

  break(error: unknown): void {
    this.#finish(() => this.#controller.error(error));
  }

  /** Gives the reader no more: neither what it has not read, nor what comes later, nor an ending. */
  drop(): void {
    this.#isDropped = true;
    this.#bytes = this.#chunks.length = 0;
    this.#makeRoom();
  }

  /** Fails at once. */
  abort(reason: unknown): void {
    this.#controller.error(reason);
  }

  /**
   * Resolves when the reader has caught up, or is `undefined` if there is room now. With a `clock`, it waits only
   * `LONGEST_UNREAD_MS` for a reader that has not started.
   */
  room(clock: Clock | undefined): Promise<void> | undefined {
    const buffersAll = this.#isAbandoned && !this.#wasRead;
    if (this.#bytes < (buffersAll ? MAX_UNREAD_BYTES : HIGH_WATER_BYTES)) return undefined;
    if (!this.#wasRead && !buffersAll) {
      this.#unreadTimer = clock?.setTimer(() => {
        this.#isAbandoned = true;
        this.#makeRoom();
      }, LONGEST_UNREAD_MS);
    }
    return new Promise((resolve) => {
      this.#onRoom = resolve;
    });
  }

  #finish(ending: () => void): void {
    this.#ending = ending;
    this.#makeRoom();
    this.#deliver();
  }

  #deliver(): void {
    if (!this.#isWanted || this.#isDropped) return;
    const chunk = this.#chunks.shift();
    if (!chunk) {
      this.#ending?.();
      return;
    }
    this.#isWanted = false;
    this.#bytes -= chunk.length;
    if (this.#bytes < HIGH_WATER_BYTES) this.#makeRoom();
    this.#controller.enqueue(chunk);
  }

  #makeRoom(): void {
    this.#unreadTimer?.cancel();
    this.#onRoom?.();
  }
}
