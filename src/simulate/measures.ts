import type { Series } from './traffic.js';

/** Drops the rounding error that sums of fractions gather, as in 0.30000000000000004. */
export function rounded(value: number): number {
  return Number.isInteger(value) ? value : Number(value.toFixed(9));
}

/** Leaves out NaN, which stands for what is not known. */
export function sum(values: Float64Array): number {
  let total = 0;
  for (let index = 0; index < values.length; index++) total += values[index] || 0;
  return rounded(total);
}

export function largest(values: Float64Array): number {
  return values.reduce((most, value) => Math.max(most, value), 0);
}

/** A span of `perMs` that slides forward over a series. A call leaves it exactly `perMs` after it entered. */
export class SlidingSpan {
  readonly #series: Series;
  readonly #perMs: number;
  #oldest = 0;
  #next = 0;
  #total = 0;

  constructor(series: Series, perMs: number) {
    this.#series = series;
    this.#perMs = perMs;
  }

  /** Slides its end to `endMs`, and returns the most that it held on the way. */
  slideTo(endMs: number): number {
    const { timesMs, amounts } = this.#series;
    let most = this.#total;
    for (; this.#next < timesMs.length && (timesMs[this.#next] as number) <= endMs; this.#next++) {
      this.#expire(timesMs[this.#next] as number);
      this.#total += amounts[this.#next] as number;
      most = Math.max(most, this.#total);
    }
    this.#expire(endMs);
    return rounded(most);
  }

  #expire(endMs: number): void {
    const { timesMs, amounts } = this.#series;
    while (this.#oldest < this.#next && (timesMs[this.#oldest] as number) + this.#perMs <= endMs) {
      this.#total -= amounts[this.#oldest++] as number;
    }
    if (this.#oldest === this.#next) this.#total = 0;
  }
}

/** The most that passed in any span of `perMs`. */
export function worstWindow(series: Series, perMs: number): number {
  return new SlidingSpan(series, perMs).slideTo(Infinity);
}

/** How many of `count` values lie at or below a percentile, by the nearest rank. */
export function rankOf(percent: number, count: number): number {
  return Math.ceil((percent * count) / 100);
}
