// A log of (time, amount) entries in order of time; index 0 is the oldest. The newest entry sits in
// the state's own fields, so a key that is used once allocates nothing. The rest are in a ring that
// doubles and halves with use.
import type { State } from './state.js';

const COUNT = 1;
const HEAD = 2;
const NEWEST = 3;
/** The first field that the log leaves free. */
export const FIELD_AFTER_LOG = 5;

export const TIME_MS = 0;
export const AMOUNT = 1;
type Part = typeof TIME_MS | typeof AMOUNT;

export function entryCount(state: State): number {
  return state.get(COUNT);
}

function ringIndex(state: State, ring: number[], index: number): number {
  return (state.get(HEAD) + 2 * index) & (ring.length - 1);
}

export function readEntry(state: State, index: number, part: Part): number {
  if (index === state.get(COUNT) - 1) return state.get(NEWEST + part);
  const ring = state.log as number[];
  return ring[ringIndex(state, ring, index) + part] as number;
}

export function writeAmount(state: State, index: number, amount: number): void {
  if (index === state.get(COUNT) - 1) {
    state.set(NEWEST + AMOUNT, amount);
  } else {
    const ring = state.log as number[];
    ring[ringIndex(state, ring, index) + AMOUNT] = amount;
  }
}

/** Puts a later entry in the place of the newest. */
export function replaceNewest(state: State, timeMs: number, amount: number): void {
  state.set(NEWEST + TIME_MS, timeMs);
  state.set(NEWEST + AMOUNT, amount);
}

export function appendEntry(state: State, timeMs: number, amount: number): void {
  const count = state.get(COUNT);
  if (count > 0) {
    let ring = state.log;
    if (ring === undefined || ring.length < 2 * count) ring = resize(state, 2 * (ring?.length ?? 1));
    const at = ringIndex(state, ring, count - 1);
    ring[at + TIME_MS] = state.get(NEWEST + TIME_MS);
    ring[at + AMOUNT] = state.get(NEWEST + AMOUNT);
  }
  replaceNewest(state, timeMs, amount);
  state.set(COUNT, count + 1);
}

export function dropOldest(state: State): void {
  const count = state.get(COUNT) - 1;
  const ring = state.log;
  state.set(COUNT, count);
  if (ring === undefined) return;
  state.set(HEAD, ringIndex(state, ring, 1));
  if (count === 0) state.log = undefined;
  else if (8 * count <= ring.length) resize(state, ring.length / 2);
}

/** The index of the entry made at `timeMs`, or -1 if it has gone. */
export function findEntry(state: State, timeMs: number): number {
  let low = 0;
  let high = state.get(COUNT) - 1;
  while (low <= high) {
    const middle = (low + high) >> 1;
    const middleMs = readEntry(state, middle, TIME_MS);
    if (middleMs === timeMs) return middle;
    if (middleMs < timeMs) low = middle + 1;
    else high = middle - 1;
  }
  return -1;
}

function resize(state: State, length: number): number[] {
  const ring = new Array<number>(length);
  for (let index = 0; index < state.get(COUNT) - 1; index++) {
    ring[2 * index + TIME_MS] = readEntry(state, index, TIME_MS);
    ring[2 * index + AMOUNT] = readEntry(state, index, AMOUNT);
  }
  state.set(HEAD, 0);
  state.log = ring;
  return ring;
}
