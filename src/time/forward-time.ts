/** A clock's readings made monotonic: when it steps back, time stands still until it has caught up. */
export class ForwardTime {
  nowMs = 0;
  /** How far the clock is behind `nowMs`. Every wait is longer by this much. */
  lagMs = 0;

  observe(readingMs: number): void {
    if (readingMs > this.nowMs) this.nowMs = readingMs;
    this.lagMs = this.nowMs - readingMs;
  }
}
