// Replays run the real limits on the manual clock. They move it with `stall`, and wake the line themselves,
// since a promise and a timer for each call would make a long file take minutes.
import { createLimiter } from '../limiter/limiter.js';
import { type Gate, Line, Waiter } from '../limiter/line.js';
import { Plan } from '../limits/plan.js';
import type { Limit } from '../limits/rule.js';
import { MemoryLedger } from '../stores/memory/ledger.js';
import type { Charge, Decision } from '../stores/store.js';
import { type ManualClock, manualClock } from '../time/manual-clock.js';
import type { Traffic } from './traffic.js';

/** When each call went, in order of arrival; NaN for one that never did. */
export type Departures = Float64Array;

const KEY = 'traffic';

function moveTo(clock: ManualClock, atMs: number): void {
  clock.stall(Math.max(0, atMs - clock.steadyNow()));
}

/** What `tryAcquire` does: a call goes when it arrives, or never. */
export function replayRefusing({ timesMs, amounts }: Traffic, limit: Limit): Departures {
  const clock = manualClock();
  const limiter = createLimiter({ limits: { limit }, clock });
  return timesMs.map((timeMs, index) => {
    moveTo(clock, timeMs);
    return limiter.tryAcquireSync(KEY, amounts[index]).allowed ? timeMs : Number.NaN;
  });
}

/** What `acquire` does, with no timeout and no bound on the line: every call goes, unless it can never fit. */
export function replayWaiting(traffic: Traffic, limit: Limit): Departures {
  const weir = new Weir(limit);
  const hasRivals = traffic.tenants !== undefined && traffic.tenants.names.length > 1;
  return hasRivals ? new FairReplay(traffic, weir).run() : replayInOrder(traffic, weir);
}

/** One limit on the memory store, asked as a waiting line asks it. */
class Weir {
  readonly clock = manualClock();
  readonly plan: Plan;
  readonly #ledger = new MemoryLedger(this.clock);

  constructor(limit: Limit) {
    this.plan = new Plan({ limit });
  }

  /** A line wakes on whole milliseconds. Saying when the call was due keeps a leaky bucket at its full rate. */
  take(amount: number, arrivalMs: number, dueAtMs: number): Decision {
    const lateMs = Math.max(0, this.clock.steadyNow() - Math.max(dueAtMs, arrivalMs));
    return this.#ledger.takeSync(KEY, this.plan, [amount], false, lateMs);
  }
}

/** With one tenant, each call has only to wait for the one before it, so no line need be kept. */
function replayInOrder({ timesMs, amounts }: Traffic, weir: Weir): Departures {
  const { clock } = weir;
  let dueAtMs = Infinity;
  return timesMs.map((arrivalMs, index) => {
    moveTo(clock, arrivalMs);
    for (;;) {
      const decision = weir.take(amounts[index] as number, arrivalMs, dueAtMs);
      if (decision.allowed) return clock.steadyNow();
      if (decision.code) return Number.NaN;
      dueAtMs = clock.steadyNow() + decision.wakeInMs;
      clock.stall(decision.retryAfterMs);
    }
  });
}

/** Tenants take turns in the limiter's own line. A waiter's `order` is the index of its call. */
class FairReplay implements Gate<Waiter, Charge> {
  readonly #traffic: Traffic;
  readonly #weir: Weir;
  readonly #departures: Departures;
  #line: Line<Waiter, Charge> | undefined;

  constructor(traffic: Traffic, weir: Weir) {
    this.#traffic = traffic;
    this.#weir = weir;
    this.#departures = new Float64Array(traffic.timesMs.length).fill(Number.NaN);
  }

  run(): Departures {
    this.#traffic.timesMs.forEach((arrivalMs, index) => {
      this.#serveUntil(arrivalMs);
      moveTo(this.#weir.clock, arrivalMs);
      this.#arrive(index, arrivalMs);
    });
    this.#serveUntil(Infinity);
    return this.#departures;
  }

  #serveUntil(untilMs: number): void {
    const { clock } = this.#weir;
    while (this.#line && clock.steadyNow() + this.#line.wakeInMs <= untilMs) {
      clock.stall(this.#line.wakeInMs);
      this.#line.wake();
    }
  }

  #arrive(order: number, arrivalMs: number): void {
    const { clock, plan } = this.#weir;
    const { amounts, tenants } = this.#traffic;
    const amount = amounts[order] as number;
    if (plan.isTooLarge([amount])) return;
    if (!this.#line && this.#weir.take(amount, arrivalMs, Infinity).allowed) {
      this.#departures[order] = arrivalMs;
      return;
    }
    const tenant = tenants?.names[tenants.ofCall[order] as number] as string;
    const place = { priority: 0, tenant, weight: 1, user: '', share: plan.share([amount]) || 1e-9, order };
    this.#line ??= new Line(clock, this);
    this.#line.join(new Waiter(place, arrivalMs, Infinity, undefined));
  }

  attempt(calls: readonly Waiter[], dueAtMs: number): Decision[] {
    const decisions: Decision[] = [];
    for (const { order, joinedAtMs } of calls) {
      const decision = this.#weir.take(this.#traffic.amounts[order] as number, joinedAtMs, dueAtMs);
      decisions.push(decision);
      if (!decision.allowed) break;
    }
    return decisions;
  }

  admit({ order }: Waiter): void {
    this.#departures[order] = this.#weir.clock.steadyNow();
  }

  onEmpty(): void {
    this.#line = undefined;
  }

  // No call leaves this line but by going.
  turnAway(): void {}
  giveBack(): void {}
  errorFor(): void {}
  onBlocked(): void {}
}
