import type { Clock, Timer, TimerOptions } from './clock.js';
import { acrossRequests } from './request-clock.js';

/** A long wait is taken in parts, since `setTimeout` stops while a machine sleeps and overflows at 24.8 days. */
const LONGEST_TIMEOUT_MS = 60_000;
const WALL_CHECK_EVERY_MS = 100;
const SLEEP_THRESHOLD_MS = 1000;

// Looking up the `performance` global would be a tenth of a decision, so it is kept here.
const REAL_PERFORMANCE = performance;
const monotonic = { source: REAL_PERFORMANCE, offsetMs: Date.now() - REAL_PERFORMANCE.now(), nextCheckMs: 0 };

/** The monotonic clock, which stops while a machine sleeps, plus the time lost that way. */
function steadyNow(): number {
  const uptimeMs = monotonic.source.now();
  return uptimeMs < monotonic.nextCheckMs ? uptimeMs + monotonic.offsetMs : checkedNow();
}

/** Catches up with the wall clock after a sleep, and follows a test's fake timers when they replace the global. */
function checkedNow(): number {
  const uptimeMs = performance.now();
  const wallOffsetMs = Date.now() - uptimeMs;
  if (monotonic.source !== performance || wallOffsetMs > monotonic.offsetMs + SLEEP_THRESHOLD_MS) {
    monotonic.source = performance;
    monotonic.offsetMs = wallOffsetMs;
  }
  // A fake clock is checked at every reading: once a test removes it, it stands still and would never reach a check.
  monotonic.nextCheckMs = performance === REAL_PERFORMANCE ? uptimeMs + WALL_CHECK_EVERY_MS : -Infinity;
  return uptimeMs + monotonic.offsetMs;
}

function setTimer(callback: () => void, delayMs: number, options?: TimerOptions): Timer {
  const dueMs = checkedNow() + delayMs;
  let timeout: ReturnType<typeof setTimeout>;
  const arm = (leftMs: number): void => {
    timeout =
      leftMs > LONGEST_TIMEOUT_MS
        ? setTimeout(
            () => arm(Math.min(leftMs - LONGEST_TIMEOUT_MS, dueMs - checkedNow())),
            LONGEST_TIMEOUT_MS,
          )
        : setTimeout(callback, Math.max(0, Math.ceil(leftMs)));
    // Browsers and edge runtimes return a number, which has no `unref`.
    if (options?.background) timeout.unref?.();
  };
  arm(delayMs);
  return { cancel: () => clearTimeout(timeout) };
}

const runtimeClock: Clock = { now: () => Date.now(), steadyNow, setTimer };
const { navigator } = globalThis as { navigator?: { userAgent?: string } };

export const systemClock: Clock =
  navigator?.userAgent === 'Cloudflare-Workers' ? acrossRequests(runtimeClock) : runtimeClock;
