import type { Clock, Timer } from '../../time/clock.js';
import type { Moment } from '../steps.js';
import type { Table } from './table.js';

const KEYS_PER_SLICE = 4096;
const SHORTEST_REST_MS = 10_000;

/** Drops a table's idle keys a slice at a time, on one background timer that stops when nothing can go idle. */
export class Sweeper {
  private readonly table: Table;
  private readonly clock: Clock;
  private readonly readTime: () => Moment;
  private timer: Timer | undefined;
  private isDueSoon = false;
  private pass: MapIterator<[string, number]> | undefined;
  private nextIdleInMs = Infinity;

  constructor(table: Table, clock: Clock, readTime: () => Moment) {
    this.table = table;
    this.clock = clock;
    this.readTime = readTime;
  }

  /** Call when a key may go idle sooner than the last pass found. */
  expectIdleKeys(): void {
    if (this.pass) this.nextIdleInMs = 0;
    else if (!this.isDueSoon) this.rest(SHORTEST_REST_MS);
  }

  private rest(delayMs: number): void {
    this.timer?.cancel();
    this.isDueSoon = delayMs <= SHORTEST_REST_MS;
    if (delayMs < Infinity) this.timer = Sweeper.sweepLater(new WeakRef(this), this.clock, delayMs);
  }

  /** The reference is weak so that the timer does not keep a discarded limiter's memory. */
  private static sweepLater(reference: WeakRef<Sweeper>, clock: Clock, delayMs: number): Timer {
    const sweep = (): void => {
      const sweeper = reference.deref();
      if (sweeper) sweeper.sweepSlice();
    };
    return clock.setTimer(sweep, delayMs, { background: true });
  }

  private sweepSlice(): void {
    const moment = this.readTime();
    this.pass ??= this.table.rows.entries();
    for (let visited = 0; visited < KEYS_PER_SLICE; visited++) {
      const { done, value } = this.pass.next();
      if (done) {
        this.finishPass();
        return;
      }
      const liveForMs = this.table.liveForMs(value[1], moment);
      if (liveForMs > 0) this.nextIdleInMs = Math.min(this.nextIdleInMs, liveForMs);
      else this.table.remove(...value);
    }
    this.rest(1);
  }

  private finishPass(): void {
    this.table.shrink();
    this.rest(Math.max(SHORTEST_REST_MS, this.nextIdleInMs));
    this.pass = undefined;
    this.nextIdleInMs = Infinity;
  }
}
