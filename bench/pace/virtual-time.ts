import { manualClock } from '../../src/testing.js';

/**
 * Puts this whole process on a manual clock by replacing its timers and its time, so that every entrant,
 * with the SDK's own retries, runs there as it is.
 */
export function enterVirtualTime() {
  const clock = manualClock(Date.now());
  const originMs = clock.now() - performance.now();

  const schedule =
    (repeats: boolean) =>
    (callback: (...args: unknown[]) => void, delayMs = 1, ...args: unknown[]) => {
      const fire = () => {
        if (repeats) timer = arm();
        callback(...args);
      };
      const arm = () => clock.setTimer(fire, Math.max(1, delayMs));
      let timer = arm();
      const handle = { cancel: () => timer.cancel(), ref: () => handle, unref: () => handle };
      return handle;
    };
  const clear = (handle?: { cancel(): void }) => handle?.cancel();

  Object.assign(globalThis, {
    setTimeout: schedule(false),
    setInterval: schedule(true),
    clearTimeout: clear,
    clearInterval: clear,
  });
  Date.now = () => Math.floor(clock.now());
  performance.now = () => clock.now() - originMs;
  return clock;
}
