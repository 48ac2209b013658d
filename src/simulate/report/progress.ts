import type { WriteStream } from 'node:tty';

const BAR_WIDTH = 30;
const FIRST_AFTER_MS = 500;
const REDRAW_EVERY_MS = 100;
const CLEAR_LINE = '\r\x1b[K';

/** A bar that shows only on a terminal, and only once the work has proved long. */
export class ProgressBar {
  readonly #stream: Pick<WriteStream, 'isTTY' | 'write'>;
  readonly #now: () => number;
  #nextDrawMs: number;
  #isShown = false;

  constructor(stream: Pick<WriteStream, 'isTTY' | 'write'>, now: () => number = Date.now) {
    this.#stream = stream;
    this.#now = now;
    this.#nextDrawMs = now() + FIRST_AFTER_MS;
  }

  /** `share` runs from 0 to 1. Without it, as for a pipe of unknown length, only the task shows. */
  show(task: string, share?: number): void {
    if (!this.#stream.isTTY || this.#now() < this.#nextDrawMs) return;
    this.#nextDrawMs = this.#now() + REDRAW_EVERY_MS;
    this.#isShown = true;
    const done = Math.min(1, share ?? 0);
    const bar = `${'█'.repeat(done * BAR_WIDTH).padEnd(BAR_WIDTH, '░')} ${String(Math.floor(100 * done)).padStart(3)}% `;
    this.#stream.write(`${CLEAR_LINE}${share === undefined ? '' : bar}${task}`);
  }

  clear(): void {
    if (this.#isShown) this.#stream.write(CLEAR_LINE);
    this.#isShown = false;
  }
}
