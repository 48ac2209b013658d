// A report may have a million rows, and calls share its event loop. So it is made in slices of well under a millisecond.
import { setImmediate, setTimeout as sleep } from 'node:timers/promises';

/** What a report waits for between two slices. */
export type Pause = () => Promise<void>;

export const SLICE_SIZE = 256;
/** When calls keep the event loop busy, reports get this long for each millisecond that calls take, so that they still end. */
const REPORT_MS_PER_CALL_MS = 0.25;
const LONGEST_TURN_MS = 5;
const REST_MS = 15;

/** All who use the pause take turns, so that ten reports delay a call no more than one. */
function takingTurns(leave: () => Promise<unknown>): Pause {
  let lastTurn = Promise.resolve();
  let turnEndsAtMs = 0;
  return async () => {
    if (performance.now() < turnEndsAtMs) return;
    lastTurn = lastTurn.then(async () => {
      const leftAtMs = performance.now();
      await leave();
      const nowMs = performance.now();
      turnEndsAtMs = nowMs + Math.min(LONGEST_TURN_MS, REPORT_MS_PER_CALL_MS * (nowMs - leftAtMs));
    });
    return lastTurn;
  };
}

/** The shortest pause, for a report that someone is waiting for. It delays a call by about ten slices, one in each turn of the event loop. */
export const giveWay = takingTurns(() => setImmediate());

/** The usual pause. It delays a call by only one or two slices. */
export const shortRest = takingTurns(() => sleep(1));

/** For work that uses the store over and over, and must leave it to the calls. */
export const rest: Pause = () => sleep(REST_MS, undefined, { ref: false });

export async function* slices<Item>(
  items: Iterable<Item>,
  size = SLICE_SIZE,
  pause = shortRest,
): AsyncGenerator<Item[]> {
  let slice: Item[] = [];
  for (const item of items) {
    if (slice.length === size) {
      yield slice;
      slice = [];
      await pause();
    }
    slice.push(item);
  }
  if (slice.length > 0) yield slice;
}

/** Pauses between the pages of a store, so a set of one page is read with no pause. */
export async function* withPauses<Page>(pages: AsyncIterable<Page>, pause: Pause): AsyncGenerator<Page> {
  let isFirst = true;
  for await (const page of pages) {
    if (!isFirst) await pause();
    isFirst = false;
    yield page;
  }
}

/** Unlike `slices`, it keeps no item after its visit. */
export async function eachInSlices<Item>(
  items: Iterable<Item>,
  visit: (item: Item) => void,
  pause = shortRest,
): Promise<void> {
  let visited = 0;
  for (const item of items) {
    visit(item);
    if (++visited % SLICE_SIZE === 0) await pause();
  }
}

type Compare<Item> = (a: Item, b: Item) => number;

/** A merge sort. Equal items keep their order. */
export async function sortInSlices<Item>(
  items: readonly Item[],
  compare: Compare<Item>,
  pause = shortRest,
): Promise<Item[]> {
  if (items.length <= SLICE_SIZE) return items.toSorted(compare);
  const middle = items.length >> 1;
  const left = await sortInSlices(items.slice(0, middle), compare, pause);
  await pause();
  const right = await sortInSlices(items.slice(middle), compare, pause);
  if (compare(left.at(-1) as Item, right[0] as Item) <= 0) return left.concat(right);
  const merged: Item[] = [];
  for (let [l, r] = [0, 0]; merged.length < items.length; ) {
    const isLeftNext =
      r === right.length || (l < left.length && compare(left[l] as Item, right[r] as Item) <= 0);
    if (merged.push((isLeftNext ? left[l++] : right[r++]) as Item) % (4 * SLICE_SIZE) === 0) await pause();
  }
  return merged;
}

/** The first `most` items that sorting would give. An item is let go as soon as that many are known to come before it. */
export async function firstInOrder<Item>(
  items: Iterable<Item>,
  compare: Compare<Item>,
  most: number,
): Promise<Item[]> {
  let kept: Item[] = [];
  let last: Item | undefined;
  await eachInSlices(items, (item) => {
    if (last !== undefined && compare(item, last) >= 0) return;
    if (kept.push(item) < 2 * most) return;
    kept = kept.sort(compare).slice(0, most);
    last = kept.at(-1);
  });
  return (await sortInSlices(kept, compare)).slice(0, most);
}

/** The JSON of a list or an object, from slices of its items. `textOf` gives one item's or entry's JSON. */
export async function* jsonInSlices<Item>(
  [open, close]: '[]' | '{}',
  parts: AsyncIterable<Item[]>,
  textOf: (item: Item) => string,
): AsyncGenerator<string> {
  let separator = '';
  yield open as string;
  for await (const slice of parts) {
    yield separator + slice.map((item) => textOf(item)).join(',');
    separator = ',';
  }
  yield close as string;
}
