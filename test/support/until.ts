import { vi } from 'vitest';

/** Repeats a check until it no longer throws. The deadline is long, so that a busy machine fails no test. */
export const until = <Value>(check: () => Value | Promise<Value>) =>
  vi.waitFor(check, { timeout: 30_000, interval: 10 });
