/** The calls made in one turn of the event loop. They share a timer, which keeps the process alive for them. */
export interface Wave<Call> {
  readonly order: number;
  readonly calls: Call[];
  unanswered: number;
  timer: NodeJS.Timeout | undefined;
}

/** Ends calls when the store has been silent for too long. Working through a backlog is not silence. */
export class Deadlines<Call> {
  /** The calls that someone is waiting for. */
  unanswered = 0;
  readonly #timeoutMs: number;
  readonly #onOverdue: (calls: readonly Call[]) => void;
  #wave: Wave<Call> = { order: 0, calls: [], unanswered: 0, timer: undefined };
  #progress = { order: Infinity, atMs: 0 };

  constructor(timeoutMs: number, onOverdue: (calls: readonly Call[]) => void) {
    this.#timeoutMs = timeoutMs;
    this.#onOverdue = onOverdue;
  }

  add(call: Call): Wave<Call> {
    this.unanswered++;
    this.#wave.unanswered++;
    this.#wave.calls.push(call);
    return this.#wave;
  }

  /** Starts the clock for the calls added since the last time. */
  start(): void {
    const wave = this.#wave;
    if (wave.calls.length === 0) return;
    if (wave.unanswered > 0) this.#wait(wave, this.#timeoutMs);
    this.#wave = { order: wave.order + 1, calls: [], unanswered: 0, timer: undefined };
  }

  end(wave: Wave<Call>): void {
    this.unanswered--;
    if (--wave.unanswered === 0) clearTimeout(wave.timer);
  }

  noteProgress({ order }: Wave<Call>): void {
    this.#progress = { order, atMs: performance.now() };
  }

  /** A timer is late when this process was busy, so the store gets that long again and a waiting reply is read. */
  #wait(wave: Wave<Call>, delayMs: number): void {
    const dueAtMs = performance.now() + delayMs;
    wave.timer = setTimeout(() => {
      const lateMs = Math.min(Math.max(1, performance.now() - dueAtMs), this.#timeoutMs);
      wave.timer = setTimeout(() => this.#judge(wave), lateMs);
    }, delayMs);
  }

  #judge(wave: Wave<Call>): void {
    const { order, atMs } = this.#progress;
    const leftMs = order <= wave.order ? atMs + this.#timeoutMs - performance.now() : 0;
    if (leftMs > 0) this.#wait(wave, leftMs);
    else this.#onOverdue(wave.calls);
  }
}
