export interface Timer {
  cancel(): void;
}

export interface Clock {
  /** Wall time in epoch milliseconds. It can step either way. */
  now(): number;
  /** Milliseconds that start near `now()` and never run backward. */
  steadyNow(): number;
  /** Calls back once, after `delayMs` of any length. A background timer keeps no process alive. */
  setTimer(callback: () => void, delayMs: number, options?: { background?: boolean }): Timer;
}

/** A long wait is taken in parts, since `setTimeout` stops while a machine sleeps and overflows at 24.8 days. */
const LONGEST_TIMEOUT_MS = 60_000;
const WALL_CHECK_EVERY_MS = 100;
const SLEEP_THRESHOLD_MS = 1000;

const monotonic = { offsetMs: Date.now() - performance.now(), nextWallCheckMs: 0 };

/** The monotonic clock, which stops while a machine sleeps, plus the time lost that way. */
function steadyNow(): number {
  const uptimeMs = performance.now();
  if (uptimeMs >= monotonic.nextWallCheckMs) {
    monotonic.nextWallCheckMs = uptimeMs + WALL_CHECK_EVERY_MS;
    const wallOffsetMs = Date.now() - uptimeMs;
    if (wallOffsetMs > monotonic.offsetMs + SLEEP_THRESHOLD_MS) monotonic.offsetMs = wallOffsetMs;
  }
  return uptimeMs + monotonic.offsetMs;
}

function setTimer(callback: () => void, delayMs: number, options?: { background?: boolean }): Timer {
  const dueMs = steadyNow() + delayMs;
  let timeout: ReturnType<typeof setTimeout>;
  const arm = (leftMs: number): void => {
    timeout =
      leftMs > LONGEST_TIMEOUT_MS
        ? setTimeout(
            () => arm(Math.min(leftMs - LONGEST_TIMEOUT_MS, dueMs - steadyNow())),
            LONGEST_TIMEOUT_MS,
          )
        : setTimeout(callback, Math.max(0, Math.ceil(leftMs)));
    // Browsers and edge runtimes return a number, which has no `unref`.
    if (options?.background) timeout.unref?.();
  };
  arm(delayMs);
  return { cancel: () => clearTimeout(timeout) };
}

export const systemClock: Clock = { now: () => Date.now(), steadyNow, setTimer };
