import type { Clock } from '../../src/time/clock.js';
import { logNormal, type Scenario, seeded } from './scenarios.js';

type Fetch<Init, Answer> = (url: unknown, init: Init) => Promise<Answer>;

const RUNNING_MS = 20;

/** Gives the first moment, at or after a time since the start, at which the scenario's process runs. */
export function runningTimes({ seed, stallMs }: Scenario): (atMs: number) => number {
  if (stallMs === undefined) return (atMs) => atMs;
  const random = seeded(seed + 3);
  const startsMs = [0];
  return (atMs) => {
    while (startsMs.at(-1) < atMs)
      startsMs.push(startsMs.at(-1) + RUNNING_MS + stallMs * logNormal(random, 1));
    const index = startsMs.findLastIndex((startMs) => startMs + RUNNING_MS <= atMs) + 1;
    return Math.max(atMs, startsMs[index]);
  };
}

/**
 * The clock and the network as a process on a busy machine sees them. What falls due during a stall happens at its
 * end, and a call is only written to its socket after the stall that follows. The provider goes on meanwhile.
 */
export function stalled<Init, Answer>(scenario: Scenario, clock: Clock, fetch: Fetch<Init, Answer>) {
  if (scenario.stallMs === undefined) return { clock, fetch };
  const runsAtMs = runningTimes(scenario);
  const startMs = clock.now();

  /** The time until the process runs, at or after `delayMs` from now. */
  function untilRunningMs(delayMs: number): number {
    const nowMs = clock.now() - startMs;
    return Math.max(delayMs, runsAtMs(nowMs + delayMs) - nowMs);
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
