import { type LimitStatus, Rule, roundingSlack, statusOf } from './rule.js';
import type { State } from './state.js';

/** How what was used comes back. */
export const Refill = {
  /** Evenly, `size` in each period. */
  continuous: 0,
  /** All at once, at the end of each period. */
  fixed: 1,
  /** At the reset, except that what was charged since the reading takes a whole period. This is safe for any window. */
  cautious: 2,
} as const;

/** What one reading says of a bucket. */
export interface Correction {
  readonly refill: number;
  readonly size: number;
  readonly periodMs: number;
  /** The part that is left unused, in case an estimate is wrong. */
  readonly margin: number;
  /** What is left, or NaN if the reading gives only the bucket's size and period. */
  readonly level: number;
  /** What has been charged since the reading. `level` allows for it. */
  readonly since: number;
  /** The count of all charges up to which `level` and `since` go; `Infinity` for all of them. */
  readonly mark: number;
  readonly ageMs: number;
  readonly resetInMs: number;
}

type Values = readonly [number, number, number, number, number, number, number, number, number];

/** A correction as `adjust` takes it. */
export function valuesOf(correction: Correction): Values {
  const { refill, size, periodMs, margin, level, since, mark, ageMs, resetInMs } = correction;
  return [refill, size, periodMs, margin, level, since, mark, ageMs, resetInMs];
}

/** The longest that a call needs to reach the provider, and so to overtake another, while no delay has been measured. */
export const TRANSIT_MS = 300;
/** How long a store keeps what was learned of a bucket that is full and unused. */
export const KEPT_MS = 600_000;

const REFILL = 1;
/** 0 until a first correction. */
const SIZE = 2;
const PERIOD_MS = 3;
const MARGIN = 4;
const LEVEL = 5;
/** All that was ever charged, so that two marks tell what the whole fleet took between them. */
const CHARGED = 6;
/** What the next reset will not bring back. */
const OWED = 7;
const RESET_AT_MS = 8;
const SEEN_MS = 9;
const CHARGED_AT_MS = 10;
const READ_AT_MS = 11;
const FULL_AT_MS = 12;

/**
 * A copy of someone else's limit. Its size, refill and level are in its state, where `adjust` sets them.
 * Until then it lets everything pass, and only counts.
 */
export class LearnedBucket extends Rule {
  readonly kind = 'learnedBucket';
  readonly width = 13;

  constructor(unit: string) {
    super({ unit, limit: Infinity, perMs: undefined });
  }

  advance(state: State, nowMs: number): void {
    const size = state.get(SIZE);
    const elapsedMs = nowMs - state.get(SEEN_MS);
    state.set(SEEN_MS, nowMs);
    if (size === 0) return;
    if (state.get(REFILL) === Refill.continuous) {
      state.set(LEVEL, Math.min(size, state.get(LEVEL) + (elapsedMs * size) / state.get(PERIOD_MS)));
    } else {
      resetIfDue(state, nowMs);
    }
    if (state.get(LEVEL) >= size) state.set(FULL_AT_MS, nowMs);
  }

  /** An amount too large for the bucket passes when it is full, for its owner to judge. */
  waitMs(state: State, amount: number, nowMs: number): number {
    const size = state.get(SIZE);
    if (size === 0 || amount === 0) return 0;
    return msUntil(state, Math.min(size, amount + state.get(MARGIN)), nowMs);
  }

  charge(state: State, amount: number, nowMs: number): number {
    const mark = state.get(CHARGED);
    this.addDebt(state, amount, nowMs);
    return mark;
  }

  refund(state: State, amount: number): void {
    state.set(CHARGED, Math.max(0, state.get(CHARGED) - amount));
    state.set(OWED, Math.max(0, state.get(OWED) - amount));
    state.set(LEVEL, Math.min(state.get(SIZE), state.get(LEVEL) + amount));
  }

  addDebt(state: State, amount: number, nowMs: number): void {
    state.set(CHARGED, state.get(CHARGED) + amount);
    state.set(CHARGED_AT_MS, nowMs);
    if (state.get(SIZE) === 0) return;
    state.set(LEVEL, state.get(LEVEL) - amount);
    if (state.get(REFILL) !== Refill.cautious) return;
    if (state.get(RESET_AT_MS) > nowMs) state.set(OWED, state.get(OWED) + amount);
    else state.set(RESET_AT_MS, nowMs + state.get(PERIOD_MS));
  }

  status(state: State, nowMs: number): LimitStatus {
    return statusOf(state.get(SIZE), state.get(LEVEL), msUntil(state, state.get(SIZE), nowMs));
  }

  idleAtMs(state: State): number {
    const seenMs = state.get(SEEN_MS);
    const usedAtMs = Math.max(state.get(CHARGED_AT_MS), state.get(READ_AT_MS));
    const fullInMs = msUntil(state, state.get(SIZE), seenMs);
    return Math.max(usedAtMs + KEPT_MS, fullInMs > 0 ? seenMs + fullInMs : 0);
  }

  /** Takes a `Correction`, unless a clearly newer reading came first. Answers with the level. */
  override adjust(state: State, values: readonly number[], nowMs: number): number[] {
    const [refill, size, periodMs, margin, level, since, mark, ageMs, resetInMs] = values as Values;
    const isNew = state.get(SIZE) === 0;
    const readAtMs = nowMs - ageMs;
    if (!isNew && readAtMs + TRANSIT_MS < state.get(READ_AT_MS)) return [state.get(LEVEL)];

    const unseen = Math.max(0, state.get(CHARGED) - mark);
    const before = isNew ? size - since - unseen : state.get(LEVEL);
    // Refill that ran over since the reading is lost, and the reading cannot know of that.
    const ceiling = !isNew && state.get(FULL_AT_MS) > readAtMs + TRANSIT_MS ? before : size;
    state.set(REFILL, refill);
    state.set(SIZE, size);
    state.set(PERIOD_MS, periodMs);
    state.set(MARGIN, margin);
    state.set(LEVEL, Math.min(size, Number.isNaN(level) ? before : Math.min(ceiling, level - unseen)));
    state.set(OWED, refill === Refill.cautious ? since + unseen : 0);
    state.set(RESET_AT_MS, nowMs + resetInMs);
    state.set(READ_AT_MS, Math.max(state.get(READ_AT_MS), readAtMs));
    if (refill !== Refill.continuous) resetIfDue(state, nowMs);
    return [state.get(LEVEL)];
  }
}

const COUNT = 1;
const COUNTED_AT_MS = 2;

/** Lets everything pass, and counts it. A charge's mark is the count before it, and a status's `remaining` the count. */
export class Counter extends Rule {
  readonly kind = 'counter';
  readonly width = 3;

  constructor(unit: string) {
    super({ unit, limit: Infinity, perMs: undefined });
  }

  advance(): void {}

  waitMs(): number {
    return 0;
  }

  charge(state: State, amount: number, nowMs: number): number {
    const mark = state.get(COUNT);
    this.addDebt(state, amount, nowMs);
    return mark;
  }

  refund(state: State, amount: number): void {
    state.set(COUNT, Math.max(0, state.get(COUNT) - amount));
  }

  addDebt(state: State, amount: number, nowMs: number): void {
    state.set(COUNT, state.get(COUNT) + amount);
    state.set(COUNTED_AT_MS, nowMs);
  }

  status(state: State): LimitStatus {
    return statusOf(0, state.get(COUNT), 0);
  }

  idleAtMs(state: State): number {
    return state.get(COUNTED_AT_MS) + KEPT_MS;
  }
}

function resetIfDue(state: State, nowMs: number): void {
  const lateMs = nowMs - state.get(RESET_AT_MS);
  if (lateMs < 0) return;
  const periodMs = state.get(PERIOD_MS);
  const owedUntilMs = state.get(CHARGED_AT_MS) + periodMs;
  const owed = owedUntilMs > nowMs ? state.get(OWED) : 0;
  state.set(LEVEL, state.get(SIZE) - owed);
  state.set(OWED, 0);
  if (owed > 0) state.set(RESET_AT_MS, owedUntilMs);
  if (state.get(REFILL) === Refill.fixed) state.set(RESET_AT_MS, nowMs + periodMs - (lateMs % periodMs));
}

/** How long until the level reaches `wanted`, which is at most the size. */
function msUntil(state: State, wanted: number, nowMs: number): number {
  const size = state.get(SIZE);
  const slack = roundingSlack(size);
  const lack = wanted - state.get(LEVEL);
  if (lack <= slack) return 0;
  if (state.get(REFILL) === Refill.continuous) return (lack * state.get(PERIOD_MS)) / size;
  const resetAtMs = state.get(RESET_AT_MS);
  if (wanted <= size - state.get(OWED) + slack) return resetAtMs - nowMs;
  return Math.max(resetAtMs, state.get(CHARGED_AT_MS) + state.get(PERIOD_MS)) - nowMs;
}
