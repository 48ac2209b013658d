import { merged } from './merged.js';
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

function withoutTimeouts(current: () => Dispatcher): Dispatcher {
  return {
    get isMockActive(): boolean | undefined {
      return current().isMockActive;
    },
    dispatch: (options, handler) =>
      current().dispatch(merged(options, { headersTimeout: 0, bodyTimeout: 0 }), handler),
  };
}

const untimedGlobal = withoutTimeouts(globalDispatcher);

/**
 * The global `fetch` without Node's own limit of 300 s on a silence, which a reasoning model can exceed. The global
 * is read now and not at each call, so that a paced fetch can itself be made the global one.
 */
export function untimedFetch(): Fetch {
  const { fetch } = globalThis;
  if (!undiciVersion) return (input, init) => fetch(input, init);
  return (input, init) => {
    // The SDKs take a proxy as `fetchOptions.dispatcher`.
    const given = init?.dispatcher as Dispatcher | undefined;
    const dispatcher = given ? withoutTimeouts(() => given) : untimedGlobal;
    return fetch(input, merged(init, { dispatcher } as RequestInit));
  };
}
