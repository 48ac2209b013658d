import type { Awaitable } from '../../stores/store.js';

/** `then`, but at once for a value that is already there, as the memory store's are. */
export function andThen<Value, Result>(
  value: Awaitable<Value>,
  next: (value: Value) => Awaitable<Result>,
): Awaitable<Result> {
  return value instanceof Promise ? value.then(next) : next(value);
}

/** Runs steps one after another, and at once when none is under way. */
export class OneAtATime {
  #running: Promise<unknown> | undefined;

  run<Result>(step: () => Awaitable<Result>): Awaitable<Result> {
    if (this.#running) return this.#running.then(() => this.run(step));
    const result = step();
    if (result instanceof Promise) {
      const done = (): void => {
        this.#running = undefined;
      };
      this.#running = result.then(done, done);
    }
    return result;
  }
}
