import { badInput } from '../errors.js';
import type { Limit } from '../limits/rule.js';
import { largest, rankOf } from './measures.js';
import { replayWaiting } from './replay.js';
import type { Traffic } from './traffic.js';

export interface Search {
  limitOf(size: number): Limit;
  maxWaitMs: number;
  /** 1 to find a whole number, 100 to find one in hundredths. */
  stepsPerUnit: number;
  /** Where to start. Any size will do, and a near one saves replays. */
  guess: number;
}

/** How far above its guess a search goes before it gives up. */
const MAX_DOUBLINGS = 64;

/** A line wakes on whole milliseconds, so a wait of one counts as none. */
export function isShortWait(waitMs: number, maxWaitMs: number): boolean {
  return waitMs < maxWaitMs || waitMs <= 1;
}

/**
 * The smallest limit that every call fits and that keeps the p99 wait under `maxWaitMs`, found by bisection.
 * With several tenants, a still lower limit may pass by luck. The one returned passes, and one step less does not.
 */
export function smallestLimit(traffic: Traffic, { limitOf, maxWaitMs, stepsPerUnit, guess }: Search): number {
  const calls = traffic.timesMs.length;
  const isEnough = (steps: number): boolean => {
    // A limit that is too low makes long lines, which are slow to replay. So the replay stops once the p99 is lost.
    let longWaitsLeft = calls - rankOf(99, calls);
    const stopsAt = (waitMs: number): boolean => !isShortWait(waitMs, maxWaitMs) && --longWaitsLeft < 0;
    const { series } = replayWaiting(traffic, limitOf(steps / stepsPerUnit), stopsAt);
    return longWaitsLeft >= 0 && series.timesMs.length === calls;
  };

  let tooFew = 0;
  let enough = Math.ceil(Math.max(guess, largest(traffic.amounts)) * stepsPerUnit) || 1;
  for (let doublings = 0; !isEnough(enough); doublings++) {
    // However fast a bucket refills, a line takes one burst from it each millisecond.
    if (doublings === MAX_DOUBLINGS) {
      throw badInput('No limit meets --max-wait. Raise it, or --burst');
    }
    [tooFew, enough] = [enough, 2 * enough];
  }
  for (;;) {
    const middle = Math.floor((tooFew + enough) / 2);
    if (middle <= tooFew || middle >= enough) return enough / stepsPerUnit;
    if (isEnough(middle)) enough = middle;
    else tooFew = middle;
  }
}
