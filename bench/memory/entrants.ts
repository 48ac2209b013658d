import { RateLimiter, TokenBucket } from 'limiter';
import { RateLimiterMemory } from 'rate-limiter-flexible';
import {
  adaptive,
  budget,
  concurrency,
  createLimiter,
  fixedWindow,
  leakyBucket,
  memoryStore,
  slidingWindow,
  tokenBucket,
  weightedWindow,
} from 'tokenweir';

export const algorithms = {
  tokenBucket,
  slidingWindow,
  weightedWindow,
  fixedWindow,
  leakyBucket,
  adaptive,
  concurrency: ({ limit }) => concurrency({ limit }),
  budget: (size) => budget({ ...size, unit: 'requests' }),
};

export type Size = { limit: number; per: number };
/** Gives whether the call may go, or a promise of the entrant's own result. */
export type Decide = (key: string) => unknown;

const limiterOf = (name: string, size: Size) =>
  createLimiter({ store: memoryStore(), limits: { only: algorithms[name](size) } });

/** The `limiter` package has no keys, so its users keep a map of limiters. */
function keyed(make: () => { tryRemoveTokens(count: number): boolean }): Decide {
  const byKey = new Map<string, ReturnType<typeof make>>();
  return (key) => {
    let one = byKey.get(key);
    if (!one) {
      one = make();
      byKey.set(key, one);
    }
    return one.tryRemoveTokens(1);
  };
}

export const peers = {
  limiter: ({ limit, per }: Size) =>
    keyed(() => new RateLimiter({ tokensPerInterval: limit, interval: per })),
  "limiter's bare TokenBucket": ({ limit, per }: Size) =>
    keyed(() =>
      Object.assign(new TokenBucket({ bucketSize: limit, tokensPerInterval: limit, interval: per }), {
        content: limit,
      }),
    ),
  'rate-limiter-flexible': ({ limit, per }: Size): Decide => {
    const limiter = new RateLimiterMemory({ points: limit, duration: per / 1000 });
    return (key) => limiter.consume(key);
  },
};

export function entrant(name: string, size: Size, awaited: boolean): Decide {
  if (name in peers) return peers[name](size);
  const limiter = limiterOf(name, size);
  return awaited ? (key) => limiter.tryAcquire(key) : (key) => limiter.tryAcquireSync(key).allowed;
}
