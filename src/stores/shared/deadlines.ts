/** The calls made in one turn of the event loop. They share a timer, which keeps the process alive for them. */
export interface DeadlineGroup<Item> {
  readonly order: number;
  readonly calls: Item[];
  unanswered: number;
  timer: NodeJS.Timeout | undefined;
}

/** Ends calls when the store has been silent for too long. Working through a backlog is not silence. */
export class Deadlines<Item> {
  /** The calls that someone is waiting for. */
  unanswered = 0;
  readonly #timeoutMs: number;
  readonly #onOverdue: (calls: readonly Item[]) => void;
  #group: DeadlineGroup<Item> = { order: 0, calls: [], unanswered: 0, timer: undefined };
  #progress = { order: Infinity, atMs: 0 };

  constructor(timeoutMs: number, onOverdue: (calls: readonly Item[]) => void) {
    this.#timeoutMs = timeoutMs;
    this.#onOverdue = onOverdue;
  }

  add(call: Item): DeadlineGroup<Item> {
    this.unanswered++;
    this.#group.unanswered++;
    this.#group.calls.push(call);
    return this.#group;
  }

  /** Starts the clock for the calls added since the last time. */
  start(): void {
    const group = this.#group;
    if (group.calls.length === 0) return;
    if (group.unanswered > 0) this.#wait(group, this.#timeoutMs);
    this.#group = { order: group.order + 1, calls: [], unanswered: 0, timer: undefined };
  }

  end(group: DeadlineGroup<Item>): void {
    this.unanswered--;
    if (--group.unanswered === 0) clearTimeout(group.timer);
  }

  noteProgress({ order }: DeadlineGroup<Item>): void {
    this.#progress = { order, atMs: performance.now() };
  }

  /** A timer that fires late means that this process was busy. It then waits as long again, to read any reply that has come. */
  #wait(group: DeadlineGroup<Item>, delayMs: number): void {
    const dueAtMs = performance.now() + delayMs;
    group.timer = setTimeout(() => {
      const lateMs = Math.min(Math.max(1, performance.now() - dueAtMs), this.#timeoutMs);
      group.timer = setTimeout(() => this.#check(group), lateMs);
    }, delayMs);
  }

  #check(group: DeadlineGroup<Item>): void {
    const { order, atMs } = this.#progress;
    const leftMs = order <= group.order ? atMs + this.#timeoutMs - performance.now() : 0;
    if (leftMs > 0) this.#wait(group, leftMs);
    else this.#onOverdue(group.calls);
  }
}
