import type { Clock } from '../time/clock.js';

/** Rejects with the signal's reason on an abort. No delay needs no timer, and `Infinity` waits for the abort. */
export async function sleep(clock: Clock, delayMs: number, signal: AbortSignal): Promise<void> {
  signal.throwIfAborted();
  if (delayMs <= 0) return;
  await new Promise<void>((resolve, reject) => {
    const wake = (): void => {
      signal.removeEventListener('abort', abort);
      resolve();
    };
    const abort = (): void => {
      timer?.cancel();
      reject(signal.reason);
    };
    const timer = delayMs === Infinity ? undefined : clock.setTimer(wake, delayMs);
    signal.addEventListener('abort', abort, { once: true });
  });
}
