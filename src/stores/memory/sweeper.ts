import type { Clock, Timer } from '../../time/clock.js';

const KEYS_PER_SLICE = 4096;
const SHORTEST_INTERVAL_MS = 10_000;

export interface Sweepable<Row> {
  readonly rows: Map<string, Row>;
  /** How long until the row is as good as unused; 0 or less if it is already. */
  liveForMs(row: Row): number;
  remove(key: string, row: Row): void;
  /** Called after each pass over all the rows. */
  shrink?(): void;
}

type Reference<Target extends object> = Pick<WeakRef<Target>, 'deref'>;

/** A Cloudflare Worker with a compatibility date before May 2025 has no `WeakRef`. */
function weakly<Target extends object>(target: Target): Reference<Target> {
  return typeof WeakRef === 'function' ? new WeakRef(target) : { deref: () => target };
}

/** Drops a table's idle keys a slice at a time, on one background timer that stops when nothing can go idle. */
export class Sweeper<Row> {
  private readonly table: Sweepable<Row>;
  private readonly clock: Clock;
  private timer: Timer | undefined;
  private isDueSoon = false;
  private pass: MapIterator<[string, Row]> | undefined;
  private nextIdleInMs = Infinity;

  constructor(table: Sweepable<Row>, clock: Clock) {
    this.table = table;
    this.clock = clock;
  }

  /** Call when a key may go idle sooner than the last pass found. */
  expectIdleKeys(): void {
    if (this.pass) this.nextIdleInMs = 0;
    else if (!this.isDueSoon) this.sweepIn(SHORTEST_INTERVAL_MS);
  }

  private sweepIn(delayMs: number): void {
    this.timer?.cancel();
    this.isDueSoon = delayMs <= SHORTEST_INTERVAL_MS;
    if (delayMs < Infinity) this.timer = Sweeper.sweepLater(weakly(this), this.clock, delayMs);
  }

  /** The reference is weak so that the timer does not keep a discarded limiter's memory. */
  private static sweepLater<Row>(reference: Reference<Sweeper<Row>>, clock: Clock, delayMs: number): Timer {
    const sweep = (): void => {
      const sweeper = reference.deref();
      if (sweeper) sweeper.sweepSlice();
    };
    return clock.setTimer(sweep, delayMs, { background: true });
  }

  private sweepSlice(): void {
    this.pass ??= this.table.rows.entries();
    for (let visited = 0; visited < KEYS_PER_SLICE; visited++) {
      const { done, value } = this.pass.next();
      if (done) {
        this.finishPass();
        return;
      }
      const liveForMs = this.table.liveForMs(value[1]);
      if (liveForMs > 0) this.nextIdleInMs = Math.min(this.nextIdleInMs, liveForMs);
      else this.table.remove(...value);
    }
    this.sweepIn(1);
  }

  private finishPass(): void {
    this.table.shrink?.();
    this.sweepIn(Math.max(SHORTEST_INTERVAL_MS, this.nextIdleInMs));
    this.pass = undefined;
    this.nextIdleInMs = Infinity;
  }
}
