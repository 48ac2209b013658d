// Replays run the real limits on the manual clock. They move it with `stall` and keep the line themselves,
// since a promise and a timer for each call would make a long file take minutes.

import { createLimiter } from '../limiter/limiter.js';
import { FREE_CALL_SHARE, Plan } from '../limits/plan.js';
import type { Limit, Rule } from '../limits/rule.js';
import { FairQueue } from '../queue/fair-queue.js';
import { Waiter } from '../queue/line.js';
import { MemoryLedger } from '../stores/memory/ledger.js';
import { type ManualClock, manualClock } from '../time/manual-clock.js';
import type { Series, Traffic } from './traffic.js';

const KEY = 'traffic';

/** What became of each call. */
export class Replay {
  /** Whole milliseconds, in order of arrival; NaN for a call that never went. */
  readonly waitsMs: Float64Array;
  readonly #traffic: Traffic;
  readonly #series: Series;
  #sentCalls = 0;

  constructor(traffic: Traffic) {
    const { length } = traffic.timesMs;
    this.waitsMs = new Float64Array(length).fill(Number.NaN);
    this.#traffic = traffic;
    this.#series = { timesMs: new Float64Array(length), amounts: new Float64Array(length) };
  }

  /** The calls that went, at the times when they did. */
  get series(): Series {
    const { timesMs, amounts } = this.#series;
    return { timesMs: timesMs.subarray(0, this.#sentCalls), amounts: amounts.subarray(0, this.#sentCalls) };
  }

  record(index: number, wentAtMs: number): void {
    this.waitsMs[index] = Math.max(0, Math.round(wentAtMs - (this.#traffic.timesMs[index] as number)));
    this.#series.timesMs[this.#sentCalls] = wentAtMs;
    this.#series.amounts[this.#sentCalls++] = this.#traffic.amounts[index] as number;
  }
}

function moveTo(clock: ManualClock, atMs: number): void {
  if (atMs > clock.steadyNow()) clock.stall(atMs - clock.steadyNow());
}

/** What `tryAcquire` does: a call goes when it arrives, or never. */
export function replayRefusing(traffic: Traffic, limit: Limit): Replay {
  const { timesMs, amounts } = traffic;
  const clock = manualClock();
  const limiter = createLimiter({ limits: { limit }, clock });
  const replay = new Replay(traffic);
  for (let index = 0; index < timesMs.length; index++) {
    moveTo(clock, timesMs[index] as number);
    if (limiter.tryAcquireSync(KEY, amounts[index]).allowed) replay.record(index, clock.steadyNow());
  }
  return replay;
}

/**
 * What `acquire` does, with no timeout and no bound on the line: every call goes, unless it can never fit.
 * `stopsAt` hears each call's wait, and can end the replay early by returning true.
 */
export function replayWaiting(traffic: Traffic, limit: Limit, stopsAt?: (waitMs: number) => boolean): Replay {
  const front = new LineFront(traffic, limit, stopsAt);
  if (traffic.tenants && traffic.tenants.names.length > 1) serveFairly(traffic, traffic.tenants, front);
  else serveInOrder(traffic, front);
  return front.replay;
}

/** The front of a waiting line. It asks the memory store as the limiter's own line does. */
class LineFront {
  readonly clock = manualClock();
  readonly plan: Plan;
  readonly replay: Replay;
  /** When to ask again for the call that was last denied: a whole number of milliseconds after it was. */
  wakeAtMs = 0;
  isStopped = false;
  /**
   * When that call fits, exactly. The store is told how late the wake-up was, so that a leaky bucket keeps its full
   * rate.
   */
  #dueAtMs = Infinity;
  readonly #traffic: Traffic;
  readonly #ledger = new MemoryLedger(this.clock);
  readonly #stopsAt: ((waitMs: number) => boolean) | undefined;

  constructor(traffic: Traffic, limit: Limit, stopsAt?: (waitMs: number) => boolean) {
    this.#stopsAt = stopsAt;
    this.plan = new Plan({ limit });
    this.replay = new Replay(traffic);
    this.#traffic = traffic;
  }

  amountsOf(index: number): number[] {
    return [this.#traffic.amounts[index] as number];
  }

  neverFits(index: number): boolean {
    return (this.#traffic.amounts[index] as number) > (this.plan.rules[0] as Rule).capacity;
  }

  /** Lets a call go if it fits now. */
  admits(index: number): boolean {
    const nowMs = this.clock.steadyNow();
    const lateMs = Math.max(0, nowMs - Math.max(this.#dueAtMs, this.#traffic.timesMs[index] as number));
    const decision = this.#ledger.takeSync(KEY, this.plan, this.amountsOf(index), false, lateMs);
    if (decision.allowed) {
      this.replay.record(index, nowMs);
      if (this.#stopsAt?.(this.replay.waitsMs[index] as number)) this.isStopped = true;
    } else {
      this.#dueAtMs = nowMs + decision.wakeInMs;
      // A tiny limit can push the clock so far that adding a millisecond no longer changes it.
      this.wakeAtMs = nowMs + Math.max(decision.retryAfterMs, nowMs * Number.EPSILON);
    }
    return decision.allowed;
  }
}

/** With one tenant, a call has only to wait for the one before it, so no queue need be kept. */
function serveInOrder({ timesMs }: Traffic, front: LineFront): void {
  for (let index = 0; index < timesMs.length && !front.isStopped; index++) {
    if (front.neverFits(index)) continue;
    moveTo(front.clock, timesMs[index] as number);
    while (!front.admits(index)) moveTo(front.clock, front.wakeAtMs);
  }
}

/** Tenants take turns in the limiter's own queue. A waiter's `order` is the index of its call. */
function serveFairly({ timesMs }: Traffic, tenants: NonNullable<Traffic['tenants']>, front: LineFront): void {
  const { clock, plan } = front;
  const queue = new FairQueue<Waiter>();
  let denied: Waiter | undefined;
  const move = (): void => {
    for (denied = queue.first(); denied && front.admits(denied.order); denied = queue.first())
      queue.serve(denied);
  };
  const moveUntil = (untilMs: number): void => {
    while (denied && !front.isStopped && front.wakeAtMs <= untilMs) {
      moveTo(clock, front.wakeAtMs);
      move();
    }
  };

  for (let order = 0; order < timesMs.length && !front.isStopped; order++) {
    const arrivalMs = timesMs[order] as number;
    moveUntil(arrivalMs);
    moveTo(clock, arrivalMs);
    if (front.neverFits(order) || (!denied && front.admits(order))) continue;
    const tenant = tenants.names[tenants.ofCall[order] as number] as string;
    const share = plan.share(front.amountsOf(order)) || FREE_CALL_SHARE;
    const place = { priority: 0, tenant, weight: 1, user: '', share, order };
    queue.add(new Waiter(place, arrivalMs, Infinity, undefined));
    if (queue.first() !== denied) move();
  }
  moveUntil(Infinity);
}
