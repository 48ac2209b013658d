import { type Correction, LearnedBucket } from '../../limits/learned-bucket.js';
import type { State } from '../../limits/state.js';

/** A change in level of less than this share of it, or in the rate or reserve, is not worth a write. */
const NEGLIGIBLE = 0.02;
/** Other processes correct the same bucket, so the two copies are never left apart for longer than this. */
const REFRESH_MS = 1000;

/** This process's copy of a bucket in the store. It tells the level, and which corrections matter, with no round trip. */
export class Replica implements State {
  readonly rule: LearnedBucket;
  log: undefined;
  /** The store's count of charges after this process's last one. */
  mark = Infinity;
  #fields: number[];
  #written: { correction: Correction; atMs: number } | undefined;

  constructor(unit: string) {
    this.rule = new LearnedBucket(unit);
    this.#fields = new Array<number>(this.rule.width).fill(0);
  }

  get(field: number): number {
    return this.#fields[field] as number;
  }

  set(field: number, value: number): void {
    this.#fields[field] = value;
  }

  remaining(nowMs: number): number {
    this.rule.advance(this, nowMs);
    return this.rule.status(this, nowMs).remaining;
  }

  /** Copies a charge, and all that others were charged before it. Returns false if the store may have lost its count. */
  charge(amount: number, mark: number, nowMs: number): boolean {
    const isContinued = this.mark === Infinity || mark >= this.mark;
    this.rule.advance(this, nowMs);
    this.rule.charge(this, amount + Math.max(0, mark - this.mark), nowMs);
    this.mark = mark + amount;
    return isContinued;
  }

  refund(amount: number): void {
    this.rule.refund(this, amount);
    this.mark -= amount;
  }

  /** Makes the next correction count, whatever it says. */
  invalidate(): void {
    this.#written = undefined;
  }

  /** Applies a correction if it is worth sending to the store, and says whether it is. */
  accept(correction: Correction, nowMs: number): boolean {
    const [refill, size, periodMs, reserve, level, since, , ageMs, resetInMs] = correction;
    this.rule.advance(this, nowMs);
    const fields = [...this.#fields];
    const fullInMs = this.rule.status(this, nowMs).resetMs;
    const before = this.remaining(nowMs);
    this.rule.adjust(
      this,
      [refill, size, periodMs, reserve, level, since, Infinity, ageMs, resetInMs],
      nowMs,
    );
    const after = this.rule.status(this, nowMs);
    const written = this.#written;
    const matters =
      !written ||
      nowMs - written.atMs >= REFRESH_MS ||
      refill !== written.correction[0] ||
      size !== written.correction[1] ||
      differ(periodMs, written.correction[2]) ||
      differ(before - written.correction[3], after.remaining - reserve) ||
      (after.remaining === 0 && after.resetMs !== fullInMs);
    if (matters) this.#written = { correction, atMs: nowMs };
    else this.#fields = fields;
    return matters;
  }
}

function differ(a: number, b: number): boolean {
  return Math.abs(a - b) > NEGLIGIBLE * Math.abs(a);
}
