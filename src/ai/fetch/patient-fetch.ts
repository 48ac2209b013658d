import type { Fetch } from './options.js';

interface Dispatcher {
  readonly isMockActive?: boolean | undefined;
  dispatch(options: object, handler: unknown): boolean;
}

const undiciVersion = globalThis.process?.versions?.undici;
/** Where Node's fetch finds its dispatcher, which may be a proxy or a mock that the user has set. */
const GLOBAL_DISPATCHER = Symbol.for(
  `undici.globalDispatcher.${Number.parseInt(undiciVersion ?? '', 10) >= 8 ? 2 : 1}`,
);

const globalDispatcher = (): Dispatcher => Reflect.get(globalThis, GLOBAL_DISPATCHER);

const withoutTimeouts: Dispatcher = {
  get isMockActive(): boolean | undefined {
    return globalDispatcher().isMockActive;
  },
  dispatch: (options, handler) =>
    globalDispatcher().dispatch({ ...options, headersTimeout: 0, bodyTimeout: 0 }, handler),
};

/**
 * The global `fetch` without Node's own limit of 300 s on a silence, which a reasoning model can pass.
 * It is the one of this moment, so that a paced fetch can itself be made the global one.
 */
export function patientFetch(): Fetch {
  const { fetch } = globalThis;
  return (input, init) =>
    fetch(input, undiciVersion ? ({ dispatcher: withoutTimeouts, ...init } as RequestInit) : init);
}
