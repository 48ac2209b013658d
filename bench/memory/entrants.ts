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
import { manualClock } from 'tokenweir/testing';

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

type Size = { limit: number; per: number };
/** Gives whether the call may go, or a promise of the entrant's own result. */
type Decide = (key: string) => unknown;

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

/** The least that any keyed limiter does: it finds the key, and notes the time. */
function floor(isAwaited: boolean): Decide {
  const clock = performance;
  const rows = new Map<string, number>();
  const seenMs: number[] = [];
  const decide = (key: string) => {
    const row = rows.get(key) ?? rows.set(key, rows.size).size - 1;
    seenMs[row] = clock.now();
    return { allowed: true };
  };
  return isAwaited ? async (key) => decide(key) : (key) => decide(key).allowed;
}

function entrant(name: string, size: Size, isAwaited: boolean): Decide {
  if (name in peers) return peers[name](size);
  if (name === 'floor') return floor(isAwaited);
  const limiter = limiterOf(name, size);
  return isAwaited ? (key) => limiter.tryAcquire(key) : (key) => limiter.tryAcquireSync(key).allowed;
}

const ROOMY = { limit: 1e9, per: 3_600_000 };
/** So fast that a paced limit has drained by the next call, unless the clock has not yet ticked. */
const FLOWING = { limit: 1e12, per: 1 };

/** Flat strings, in an order that defeats the processor's prefetching. */
export const makeKeys = (count: number) =>
  Array.from({ length: count }, (_, index) => Buffer.from(`user-${(index * 7919) % count}`).toString());

function expectGrants(granted: number, count: number, leastShare: number) {
  if (granted < leastShare * count) throw new Error(`Only ${granted} of ${count} calls were granted`);
}

/** Returns a function that makes a number of decisions, on the keys in turn, and gives their rate a second. */
export function decider(name: string, keys: string[], isAwaited = name === 'rate-limiter-flexible') {
  const isPaced = name === 'leakyBucket' || name === 'adaptive';
  const decide = entrant(name, isPaced ? FLOWING : ROOMY, isAwaited);
  const inTurn = (first: number, end: number) => {
    let granted = 0;
    for (let call = first; call < end; call++) if (decide(keys[call % keys.length])) granted++;
    return granted;
  };
  const awaitingEach = async (first: number, end: number) => {
    let granted = 0;
    for (let call = first; call < end; call++)
      if ((await decide(keys[call % keys.length])).allowed !== false) granted++;
    return granted;
  };
  let made = 0;
  return async (count: number) => {
    const startMs = performance.now();
    const granted = await (isAwaited ? awaitingEach : inTurn)(made, made + count);
    made += count;
    expectGrants(granted, count, isPaced && keys.length === 1 ? 0.25 : 1);
    return (1000 * count) / (performance.now() - startMs);
  };
}

/** The same for a full sliding window, in which an entry leaves for each that comes. */
export function fullWindowDecider(limit: number) {
  const clock = manualClock();
  const limiter = createLimiter({ clock, limits: { window: slidingWindow({ limit, per: limit }) } });
  return (count: number) => {
    const startMs = performance.now();
    let granted = 0;
    for (let call = 0; call < count; call++) {
      clock.stall(1);
      if (limiter.tryAcquireSync('key').allowed) granted++;
    }
    // A long log merges entries, and frees them up to 0.1% late.
    expectGrants(granted, count, 0.99);
    return (1000 * count) / (performance.now() - startMs);
  };
}
