// Which of a call's destinations it may go to now. The scheduler then sends it to the first of those with room.
import { LONG_WAIT_MS } from '../protocol/outcome.js';
import { KeyGate } from '../schedule/endpoint-gate.js';
import type { Scheduler } from '../schedule/scheduler.js';
import type { Outage } from '../upstream/health.js';
import type { CachedPrompt } from '../upstream/prompt-cache.js';
import { type Option, withGates } from './option.js';

export interface Choice {
  /** None while the call backs off from every destination that is left. */
  readonly options: readonly Option[];
  /** Why other destinations are left out, and until when in steady time. */
  readonly narrowed?: { readonly by: 'cache' | 'fallback'; readonly untilMs: number } | undefined;
  /** When to choose again, in steady time. */
  readonly recheckAtMs: number;
  /** Set if every destination is down, so that the call will give up in time. */
  readonly outage?: Outage | undefined;
}

/** Where a call would rather go, and for how long. */
export interface Preferences {
  /** Where its conversation is cached. It is dropped once the call has been sent, or cannot wait for that. */
  cached: CachedPrompt | undefined;
  /**
   * How much longer it would wait for the upstream with its cache. It is set once that wait has proved longer than a
   * cold start is worth.
   */
  cacheWaitMs: number | undefined;
  /** In steady time: when the call came to the pool, and from when it may go to a fallback. */
  sinceMs: number;
  fallbackAtMs: number;
}

/**
 * A cold start is a call to an upstream that has not cached its prompt. It is slower to answer, and its prompt costs
 * up to ten times as much. To avoid one, a call waits for this long, plus a time for each cached token, up to a
 * limit.
 */
const COLD_START_MS = 1000;
const COLD_MS_PER_TOKEN = 1;
const LONGEST_COLD_START_MS = 15_000;
/** A conversation may always leave its cache if the wait there is longer than this. */
const LONGEST_STAY_MS = 30_000;
/** If a probe has been due for this long and none was sent, we no longer know that the endpoint is down. */
const PROBE_OVERDUE_MS = 2000;
/** How long a backlog waits for an endpoint that is down. */
export const LONGEST_BACKLOG_WAIT_MS = LONG_WAIT_MS;

function hasKey({ destination }: Option): boolean {
  return destination.member?.keyHealth?.cause === undefined;
}

function isUp(option: Option): boolean {
  return !option.health.outage && hasKey(option);
}

/** `undefined` if every destination is ruled out. */
export function choose(
  all: readonly Option[],
  preferences: Preferences,
  scheduler: Scheduler,
  nowMs: number,
): Choice | undefined {
  const members = all.filter(({ destination }) => !destination.member?.isFallback);
  const needsFallback =
    nowMs >= preferences.fallbackAtMs || !members.some((each) => isUp(each) && !each.history.hasFailed);
  const open = (needsFallback ? all : members).filter(({ history }) => !history.isRuledOut);
  const mayFallBack = !needsFallback && members.length < all.length && preferences.fallbackAtMs < Infinity;
  if (open.length === 0)
    return mayFallBack ? choose(all, { ...preferences, fallbackAtMs: 0 }, scheduler, nowMs) : undefined;

  const ready = open.filter(({ history }) => history.notBeforeMs <= nowMs);
  const backoffs = open.map(({ history }) => history.notBeforeMs).filter((atMs) => atMs > nowMs);
  const isDown = !open.some(isUp);
  const outage = isDown ? latestOutage(open) : undefined;
  // An endpoint that nobody has probed lately may be up again, so the choice is made again after this call's probe.
  const isInDoubt = isDown && !outage && open.some(({ health }) => health.outage && health.probeInMs < 0);
  const recheckAtMs = Math.min(isInDoubt ? nowMs + PROBE_OVERDUE_MS : Infinity, ...backoffs);
  const atCache = ready.length > 1 ? stayAtCache(ready, preferences, scheduler, nowMs) : undefined;
  if (atCache) return atCache;
  // With no other upstream to wait for, calls are sent with a bad key all the same, and get the provider's own answer.
  const options = open.some((each) => hasKey(each) && each.health.outage?.cause !== 'statedWait')
    ? ready.map(withKeyGate)
    : ready;
  const narrowed = mayFallBack ? ({ by: 'fallback', untilMs: preferences.fallbackAtMs } as const) : undefined;
  return { options, recheckAtMs, outage, narrowed };
}

/**
 * The outage that began last. A wait that the provider stated does not count, since its end is known and a call need
 * not give up.
 */
function latestOutage(options: readonly Option[]): Outage | undefined {
  const outages = options.flatMap(({ health: { outage, probeInMs } }) =>
    outage && outage.cause !== 'statedWait' && probeInMs > -PROBE_OVERDUE_MS ? outage : [],
  );
  return outages.sort((a, b) => b.sinceMs - a.sinceMs)[0];
}

/** An upstream whose key has failed gets a gate that lets only probes through. It is preferred when a probe is due. */
function withKeyGate(option: Option): Option {
  const health = option.destination.member?.keyHealth;
  if (!health?.cause) return option;
  const preference = (): number => (health.probeInMs > 0 ? 0 : Infinity);
  return withGates(option, [new KeyGate(health), ...option.gates], preference);
}

/**
 * A conversation stays where it is cached, unless another upstream would take it sooner by more than a cold start. If
 * the only reason to move is a long line, only a few conversations may move at a time. Each one that moves shortens
 * the line, and if all moved at once they would form the same line elsewhere, with cold caches.
 */
function stayAtCache(
  ready: readonly Option[],
  preferences: Preferences,
  scheduler: Scheduler,
  nowMs: number,
): Choice | undefined {
  const { cached, cacheWaitMs, sinceMs, fallbackAtMs } = preferences;
  const home = ready.find((option) => option.endpoint.key === cached?.endpointKey && isUp(option));
  if (!home || !cached || nowMs >= fallbackAtMs) return undefined;
  const coldMs = Math.min(LONGEST_COLD_START_MS, COLD_START_MS + COLD_MS_PER_TOKEN * cached.tokens);
  if (cacheWaitMs === undefined)
    return { options: [home], narrowed: { by: 'cache', untilMs: sinceMs + coldMs }, recheckAtMs: Infinity };
  const isSooner = (other: Option): boolean =>
    !scheduler.isContested(other.gates) || 2 * scheduler.expectedWaitMs(other) + coldMs < cacheWaitMs;
  const others = ready.filter((other) => other.endpoint !== home.endpoint && isUp(other) && isSooner(other));
  const isFreeToGo =
    cached.isShared || scheduler.statedWaitMs(home) > coldMs || cacheWaitMs > LONGEST_STAY_MS;
  if (others.length > 0 && (isFreeToGo || home.endpoint.moves.take())) {
    preferences.cached = undefined;
    return undefined;
  }
  return { options: [home], narrowed: { by: 'cache', untilMs: fallbackAtMs }, recheckAtMs: nowMs + coldMs };
}
