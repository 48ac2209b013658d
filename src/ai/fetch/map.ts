import { knownOptions } from '../../checks.js';
import { invalid } from '../../errors.js';
import { onAbort } from '../../queue/aborts.js';
import type { Clock } from '../../time/clock.js';

export interface MapOptions {
  /** Ends the loop with the signal's reason, once the results that had already come are read. */
  signal?: AbortSignal | undefined;
}

/** What the callback returned for an item, or what it threw. */
export type MapResult<Item, Value> =
  | { readonly item: Item; readonly value: Value; readonly error?: undefined }
  | { readonly item: Item; readonly value?: undefined; readonly error: NonNullable<unknown> };

/**
 * Runs the callback for each item, as fast as the calls that it makes can go, and yields the results as they come.
 * The callback's `signal` aborts if the loop ends early. Give it to each call, so that those still in line are not sent.
 */
export type PacedMap = <Item, Value>(
  items: Iterable<Item> | AsyncIterable<Item>,
  callback: (item: Item, options: { signal: AbortSignal }) => Value | PromiseLike<Value>,
  options?: MapOptions,
) => AsyncGenerator<MapResult<Item, Value>, void>;

/**
 * How many items may be under way besides those with an open call. They may be waiting in line, doing other work, or
 * finished and not yet read.
 */
const LOOKAHEAD = 256;
/**
 * These bound the sockets and the memory where the provider sets no limit. Past `MANY_OPEN_CALLS`, only 500 items are
 * started each second. The count of open calls then rises only if answers take over four seconds, and not merely
 * because we start calls faster than a quick server reads them.
 */
const MANY_OPEN_CALLS = 2000;
const GAP_AMONG_MANY_MS = 2;
const MAX_OPEN_CALLS = 8000;
/** After this many items the event loop gets a turn, so that answers are read between bursts of calls. */
const ITEMS_PER_TURN = 128;

/** Counts the calls that have been sent and are not yet answered in full. */
export class OpenCalls {
  count = 0;
  /** They hear of each change. */
  readonly listeners = new Set<() => void>();

  add(change: 1 | -1): void {
    this.count += change;
    for (const listener of this.listeners) listener();
  }

  /** Counts one call until its attempt has ended. */
  during(attempt: Promise<void>): Promise<void> {
    this.add(1);
    return attempt.finally(() => this.add(-1));
  }
}

/** Lets one loop sleep until something that it depends on may have changed. */
class Wakeup {
  #resolve: (() => void) | undefined;

  readonly wake = (): void => this.#resolve?.();

  sleep(): Promise<void> {
    return new Promise((resolve) => {
      this.#resolve = resolve;
    });
  }
}

/**
 * There is no concurrency to choose, because each call that is sent makes room for one more item. So the line is
 * never empty, however fast or slow the provider is. A result takes up room until it is read, so a slow reader slows
 * the job.
 */
export function pacedMap(openCalls: OpenCalls, clock: Clock): PacedMap {
  return (items, callback, options = {}) => {
    const source: Partial<Iterable<unknown> & AsyncIterable<unknown>> = items ?? {};
    if (!source[Symbol.iterator] && !source[Symbol.asyncIterator])
      throw invalid("map's items", 'an array, or another iterable or async iterable', items);
    if (typeof callback !== 'function') throw invalid("map's callback", 'a function', callback);
    knownOptions('map', options, ['signal']);
    return mapItems(items, callback, options.signal);
  };

  async function* mapItems<Item, Value>(
    items: Iterable<Item> | AsyncIterable<Item>,
    callback: (item: Item, options: { signal: AbortSignal }) => Value | PromiseLike<Value>,
    signal: AbortSignal | undefined,
  ): AsyncGenerator<MapResult<Item, Value>, void> {
    signal?.throwIfAborted();
    const iterator = iteratorOf(items);
    const [puller, reader] = [new Wakeup(), new Wakeup()];
    /** One for each callback, since an SDK may leave a listener on a signal for as long as that lasts. */
    const running = new Set<AbortController>();
    const unread: MapResult<Item, Value>[] = [];
    let source = 'open' as 'open' | 'pulling' | 'ended' | { error: unknown };
    let isStopped = false;

    const hasRoom = (): boolean =>
      running.size + unread.length < LOOKAHEAD + (openCalls.count < MAX_OPEN_CALLS ? openCalls.count : 0);

    async function run(item: Item): Promise<void> {
      const controller = new AbortController();
      running.add(controller);
      let result: MapResult<Item, Value>;
      try {
        result = { item, value: await callback(item, optionsFrom(controller)) };
      } catch (error) {
        result = { item, error: error ?? new Error(`The callback threw ${error}`) };
      }
      running.delete(controller);
      if (!isStopped) unread.push(result);
      reader.wake();
    }

    async function pull(): Promise<void> {
      for (let count = 1; ; count++) {
        while (!isStopped && !hasRoom()) await puller.sleep();
        if (isStopped) return;
        source = 'pulling';
        const next = await iterator.next();
        source = next.done ? 'ended' : 'open';
        if (next.done || isStopped) return;
        void run(next.value);
        const gapMs = openCalls.count < MANY_OPEN_CALLS ? 0 : GAP_AMONG_MANY_MS;
        if (gapMs > 0 || count % ITEMS_PER_TURN === 0)
          await new Promise<void>((resolve) => clock.setTimer(resolve, gapMs));
      }
    }

    function stop(): void {
      isStopped = true;
      for (const controller of running) controller.abort(signal?.reason);
      puller.wake();
      reader.wake();
    }

    openCalls.listeners.add(puller.wake);
    const ignoreSignal = signal && onAbort(signal, stop);
    pull()
      .catch((error: unknown) => (source = { error }))
      .finally(reader.wake);
    try {
      for (;;) {
        const result = unread.shift();
        if (result) {
          puller.wake();
          yield result;
          continue;
        }
        signal?.throwIfAborted();
        if (running.size === 0 && source === 'ended') return;
        // The items before the source's failure may have been paid for, so their results come first.
        if (running.size === 0 && typeof source === 'object') throw source.error;
        await reader.sleep();
      }
    } finally {
      stop();
      ignoreSignal?.();
      openCalls.listeners.delete(puller.wake);
      if (source === 'open') await iterator.return?.();
      // A source that is waiting for its next item closes only after that, which may be never.
      else if (source === 'pulling') Promise.resolve(iterator.return?.()).catch(() => {});
    }
  }
}

function iteratorOf<Item>(items: Iterable<Item> | AsyncIterable<Item>): Iterator<Item> | AsyncIterator<Item> {
  const either = items as Iterable<Item> & Partial<AsyncIterable<Item>>;
  return either[Symbol.asyncIterator]?.() ?? either[Symbol.iterator]();
}

/** A signal is costly to make, so only a callback that reads it gets one. */
function optionsFrom(controller: AbortController): { signal: AbortSignal } {
  return {
    get signal(): AbortSignal {
      return controller.signal;
    },
  };
}
