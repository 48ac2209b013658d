import type { Algorithm } from '../algorithms.js';
import { SlidingSpan } from '../measures.js';
import type { Replays } from '../summary.js';
import type { Series, Traffic, Unit } from '../traffic.js';
import type { ChartData } from './chart-data.js';

const POINTS = 720;

/** Reduces replays to a few hundred points each. A point is the peak of its stretch, so no burst is lost. */
export class Charts {
  readonly data: ChartData;
  readonly #traffic: Traffic;
  readonly #perMs: number;

  constructor(traffic: Traffic, perMs: number, unit: Unit) {
    this.#traffic = traffic;
    this.#perMs = perMs;
    const startMs = Math.floor(traffic.timesMs[0] as number);
    const durationMs = Math.max(perMs, (traffic.timesMs.at(-1) as number) - startMs);
    const stepMs = Math.floor(durationMs / POINTS) + 1;
    this.data = { startMs, stepMs, isMoney: unit === 'usd', offered: [], algorithms: [] };
    this.data.offered = this.#peaks(traffic);
  }

  add(name: Algorithm, { limit, refusing, waiting }: Replays): void {
    const { startMs, stepMs, algorithms } = this.data;
    const waitsMs = new Array<number | null>(POINTS).fill(null);
    waiting.waitsMs.forEach((waitMs, index) => {
      const point = Math.floor(((this.#traffic.timesMs[index] as number) - startMs) / stepMs);
      if (waitMs >= (waitsMs[point] ?? 0)) waitsMs[point] = waitMs;
    });
    algorithms.push({ name, limit, admitted: this.#peaks(refusing.series), waitsMs });
  }

  #peaks(series: Series): number[] {
    const { startMs, stepMs } = this.data;
    const span = new SlidingSpan(series, this.#perMs);
    return Array.from({ length: POINTS }, (_, point) => span.slideTo(startMs + (point + 1) * stepMs));
  }
}
