import type { Awaitable } from '../../stores/store.js';

/** `then`, but at once for a value that is already there, as the memory store's are. */
export function andThen<Value, Result>(
  value: Awaitable<Value>,
  next: (value: Value) => Awaitable<Result>,
): Awaitable<Result> {
  return value instanceof Promise ? value.then(next) : next(value);
}
