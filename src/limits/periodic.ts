import { invalid } from '../errors.js';
import { calendarPeriods, epochPeriods, isCalendarUnit, type Periods } from '../time/calendar.js';
import type { Duration } from '../time/duration.js';
import { type Limit, Rule, readPeriodMs } from './rule.js';
import type { State } from './state.js';

const SEEN_MS = 1;
/** When the counters last started from zero. It is the mark of every charge that they hold. */
const SINCE_MS = 2;
/** When the period last seen ends. Keys on other plans, with other periods, are swept by the same rule. */
const ENDS_MS = 3;
/** The first field that is a periodic limit's own counter. */
export const FIRST_COUNTER = 4;

const MONTH_MS = 30 * 86_400_000;

export interface Renewal {
  readonly perMs: number | undefined;
  readonly periods: Periods;
}

export function readRenewal(kind: string, per: Duration, timeZone: string | undefined): Renewal {
  const perMs = per === 'month' ? MONTH_MS : readPeriodMs(kind, per);
  if (isCalendarUnit(per)) return { perMs, periods: calendarPeriods(per, timeZone ?? 'UTC') };
  if (timeZone !== undefined)
    throw invalid(`With a timeZone, ${kind}'s per`, "'day', 'week' or 'month'", per);
  return { perMs, periods: epochPeriods(perMs) };
}

/** A limit whose counters start from zero in each period of the wall clock. */
export abstract class PeriodicRule extends Rule {
  override readonly onWallClock = true;
  readonly periods: Periods;

  protected constructor(size: Pick<Limit, 'unit' | 'limit'>, { perMs, periods }: Renewal) {
    super({ ...size, perMs });
    this.periods = periods;
  }

  advance(state: State, nowMs: number): void {
    const { startMs, endMs } = this.periods(nowMs);
    if (state.get(SEEN_MS) < startMs) {
      for (let field = FIRST_COUNTER; field < this.width; field++) state.set(field, 0);
      state.set(SINCE_MS, nowMs);
    }
    state.set(SEEN_MS, nowMs);
    state.set(ENDS_MS, endMs);
  }

  idleAtMs(state: State): number {
    for (let field = FIRST_COUNTER; field < this.width; field++) {
      if (state.get(field) > 0) return state.get(ENDS_MS);
    }
    return 0;
  }

  protected currentMark(state: State): number {
    return state.get(SINCE_MS);
  }

  protected renewsInMs(nowMs: number): number {
    return this.periods(nowMs).endMs - nowMs;
  }
}
