import { vi } from 'vitest';

/** Retries take their jitter from `Math.random`. This makes it the same in each run of this test. */
export function seedMathRandom() {
  let draws = 0;
  vi.spyOn(Math, 'random').mockImplementation(() => (++draws * 0.618034) % 1);
}
