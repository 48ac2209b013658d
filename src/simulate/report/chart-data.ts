// What the page's script draws. The browser's code shares these types, so they import nothing.

/** Each series has one value for each stretch of `stepMs` from `startMs`. */
export interface ChartData {
  startMs: number;
  stepMs: number;
  isMoney: boolean;
  /** The most in any span of `per` that ends in the stretch. */
  offered: number[];
  algorithms: AlgorithmChart[];
}

export interface AlgorithmChart {
  name: string;
  limit: number;
  admitted: number[];
  /** The longest wait of the calls that arrived in the stretch; `null` if none did. */
  waitsMs: (number | null)[];
}
