// What a paced limit has yet to drain. It runs a little below zero, which remembers how long ago it
// emptied: a waiting call that was due then starts from then, so a late timer loses no throughput.
import type { State } from './state.js';

export const BACKLOG = 1;
export const SEEN_MS = 2;

/** Lateness beyond this is not made up, or a machine that slept would wake to a burst. */
const LONGEST_CATCH_UP_MS = 1000;

export function drainBacklog(state: State, ratePerMs: number, nowMs: number): void {
  const backlog = state.get(BACKLOG) - (nowMs - state.get(SEEN_MS)) * ratePerMs;
  state.set(BACKLOG, Math.max(backlog, -LONGEST_CATCH_UP_MS * ratePerMs));
  state.set(SEEN_MS, nowMs);
}

/** `catchUp` is what could have drained since the call was due. */
export function addToBacklog(state: State, amount: number, catchUp: number): void {
  state.set(BACKLOG, Math.max(state.get(BACKLOG), -catchUp) + amount);
}

export function takeFromBacklog(state: State, amount: number): void {
  if (state.get(BACKLOG) > 0) state.set(BACKLOG, Math.max(0, state.get(BACKLOG) - amount));
}
