import type { Clock } from '../../src/time/clock.js';
import { logNormal, type Scenario, seeded } from './scenarios.js';

type Fetch<Init, Answer> = (url: unknown, init: Init) => Promise<Answer>;

const RUNNING_MS = 20;

/**
 * The clock and the network as a process on a busy machine sees them. What falls due during a stall happens at its
 * end, and a call is only written to its socket after the stall that follows. The provider goes on meanwhile.
 */
export function stalled<Init, Answer>({ seed, stallMs }: Scenario, clock: Clock, fetch: Fetch<Init, Answer>) {
  if (stallMs === undefined) return { clock, fetch };
  const random = seeded(seed + 3);
  const runsAtMs = [clock.now()];

  /** The time until the process runs, at or after `delayMs` from now. */
  function untilRunningMs(delayMs: number): number {
    const dueAtMs = clock.now() + delayMs;
    while (runsAtMs.at(-1) < dueAtMs)
      runsAtMs.push(runsAtMs.at(-1) + RUNNING_MS + stallMs * logNormal(random, 1));
    while (runsAtMs[0] + RUNNING_MS <= clock.now()) runsAtMs.shift();
    return Math.max(delayMs, runsAtMs.find((atMs) => atMs + RUNNING_MS > dueAtMs) - clock.now());
  }

  const setTimer: Clock['setTimer'] = (callback, delayMs, options) =>
    clock.setTimer(callback, delayMs < 60_000 ? untilRunningMs(delayMs) : delayMs, options);
  const sleep = (ms: number) => new Promise<void>((resolve) => setTimer(resolve, ms));
  return {
    clock: { ...clock, setTimer },
    async fetch(url: unknown, init: Init) {
      await sleep(RUNNING_MS);
      const answer = await fetch(url, init);
      await sleep(0);
      return answer;
    },
  };
}
