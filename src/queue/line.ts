import type { Awaitable, Denial } from '../stores/store.js';
import type { Clock, Timer } from '../time/clock.js';
import { onAbort } from './aborts.js';
import { FairQueue, type Place, type Queued } from './fair-queue.js';
import { FleetLine, type FleetLineOptions } from './fleet-line.js';
import { Heap, type HeapNode } from './heap.js';

interface Deadline<Entry> extends HeapNode {
  readonly call: Entry;
}

/** A call in a line. Subclasses add what it asks for. Only the line changes its fields, except for `share`. */
export class Waiter implements Queued {
  readonly priority: number;
  readonly tenant: string;
  readonly weight: number;
  readonly user: string;
  share: number;
  readonly order: number;
  /** In steady time, like `deadlineMs`. */
  readonly joinedAtMs: number;
  readonly deadline: Deadline<this> | undefined;
  readonly signal: AbortSignal | undefined;
  stage: 'queued' | 'trying' | 'gone' = 'queued';
  previous: Queued | undefined = undefined;
  next: Queued | undefined = undefined;
  ignoreSignal: (() => void) | undefined = undefined;

  constructor(place: Place, joinedAtMs: number, timeoutMs: number, signal: AbortSignal | undefined) {
    this.priority = place.priority;
    this.tenant = place.tenant;
    this.weight = place.weight;
    this.user = place.user;
    this.share = place.share;
    this.order = place.order;
    this.joinedAtMs = joinedAtMs;
    const rank = joinedAtMs + timeoutMs;
    this.deadline = rank < Infinity ? { call: this, rank, order: place.order, heapIndex: -1 } : undefined;
    this.signal = signal;
  }

  get deadlineMs(): number {
    return this.deadline?.rank ?? Infinity;
  }
}

type Answers<Grant> = readonly (Grant | Denial)[];

/** What a line waits in front of. Each call ends in exactly one `admit` or `turnAway`. */
export interface Gate<Entry extends Waiter, Grant extends { allowed: true }> {
  /**
   * Tries the calls in order; those that it gives no answer for keep their places. `dueAtMs` is when the
   * line was due to move, and `hasTurn` says that no other process's calls come first. If it rejects, every call in
   * the line is turned away with that error.
   */
  attempt(calls: readonly Entry[], dueAtMs: number, hasTurn: boolean): Awaitable<Answers<Grant>>;
  /** Where other processes wait for the same gate, if any can. */
  readonly shared?: Omit<FleetLineOptions, 'wake'> | undefined;
  admit(call: Entry, grant: Grant, nowMs: number): void;
  turnAway(call: Entry, reason: unknown): void;
  /** Returns a grant whose call left while it was being tried. */
  giveBack(grant: Grant, call: Entry): void;
  /** The error for a call that this denial, or its timeout behind it, has ended. */
  errorFor(call: Entry, denial: Denial): unknown;
  /** The front of the line was denied, and the line now sleeps until it is due or woken. */
  onBlocked(): void;
  onEmpty(): void;
}

/** The most calls in one attempt at a gate that answers later. After a denial it is one, and doubles while all pass. */
export const LARGEST_ATTEMPT = 256;

/** Calls waiting in fair order for one gate, on one timer. Only the front is ever tried. */
export class Line<Entry extends Waiter, Grant extends { allowed: true }> {
  size = 0;
  /** Why the front is waiting; `undefined` while calls are passing. */
  denial: Denial | undefined;
  private readonly clock: Clock;
  private readonly gate: Gate<Entry, Grant>;
  private readonly queue = new FairQueue<Entry>();
  private readonly deadlines = new Heap<Deadline<Entry>>();
  private fleet: FleetLine<Entry> | undefined;
  private attemptSize = LARGEST_ATTEMPT;
  private isMoving = false;
  private wasWoken = false;
  /** The call that `denial` was for. */
  private denied: Entry | undefined;
  /** Exactly when the denied call will fit. The line wakes at `wakeAtMs`, which is rounded up to suit a timer. */
  private dueAtMs = Infinity;
  private wakeAtMs = Infinity;
  private timer: Timer | undefined;
  private timerAtMs = Infinity;

  constructor(clock: Clock, gate: Gate<Entry, Grant>) {
    this.clock = clock;
    this.gate = gate;
  }

  /** Milliseconds until the front is next tried; `Infinity` if it waits to be woken. */
  get wakeInMs(): number {
    return Math.max(0, this.wakeAtMs - this.clock.steadyNow());
  }

  /** The call's signal must not have aborted yet. */
  join(call: Entry): void {
    this.size++;
    this.queue.add(call);
    if (call.deadline) this.deadlines.add(call.deadline);
    if (call.signal) this.watchSignal(call.signal, call);
    this.afterChange(call.joinedAtMs >= this.wakeAtMs);
  }

  private watchSignal(signal: AbortSignal, call: Entry): void {
    call.ignoreSignal = onAbort(signal, () => this.dismiss(call, signal.reason));
  }

  /** Turns a call away, unless it has gone already. */
  dismiss(call: Entry, reason: unknown): void {
    if (call.stage === 'gone') return;
    this.turnAway(call, reason);
    this.afterChange(false);
  }

  /** Tries the front now, since capacity may have come free. */
  wake(): void {
    this.wasWoken = true;
    this.afterChange(true);
  }

  /** Counts a share that was used elsewhere against a tenant and user, if they wait here. */
  charge(place: Place, used: number): void {
    this.queue.charge(place, used);
    this.afterChange(false);
  }

  /** Tries the front if it is due or is a different call now. Otherwise only the timer may need to change. */
  private afterChange(isDue: boolean): void {
    if (this.isMoving) return;
    if (isDue || this.size === 0 || this.queue.first() !== this.denied) this.move();
    else this.setTimer();
  }

  /** Lets calls through until one is denied. If the gate answers with a promise, `awaitAnswers` takes over. */
  private move(): void {
    this.isMoving = true;
    for (let calls = this.nextCalls(); calls.length > 0; calls = this.nextCalls()) {
      const askedAtMs = this.clock.steadyNow();
      this.wasWoken = false;
      const turns = this.fleet?.turns(calls) ?? calls.length;
      const answers =
        this.fleet && turns === 0
          ? // Another call's wait does not make this one hopeless, since that call may leave.
            [{ ...this.fleet.denial, leastWaitMs: 0 }]
          : this.gate.attempt(
              turns < calls.length ? calls.slice(0, turns) : calls,
              this.dueAtMs,
              this.fleet !== undefined,
            );
      if (answers instanceof Promise) {
        void this.awaitAnswers(calls, answers, askedAtMs);
        return;
      }
      this.attemptSize = 1;
      if (!this.apply(calls, answers, askedAtMs, askedAtMs)) break;
    }
    this.sleep();
  }

  private async awaitAnswers(
    calls: readonly Entry[],
    pending: Promise<Answers<Grant>>,
    askedAtMs: number,
  ): Promise<void> {
    let answers: Answers<Grant>;
    try {
      answers = await pending;
    } catch (error) {
      this.failAll(error);
      return;
    }
    this.tellFleet(answers);
    const isWorthTrying = this.apply(calls, answers, askedAtMs, this.clock.steadyNow());
    const fellShort = this.denial !== undefined || answers.length < calls.length;
    this.attemptSize = fellShort ? 1 : Math.min(LARGEST_ATTEMPT, 2 * this.attemptSize);
    if (isWorthTrying) this.move();
    else this.sleep();
  }

  private tellFleet(answers: Answers<Grant>): void {
    const { shared } = this.gate;
    const last = answers.at(-1);
    const denial = last?.allowed ? undefined : last;
    if (shared && denial && !denial.code)
      this.fleet ??= new FleetLine(this.queue, this.clock, { ...shared, wake: () => this.wake() });
    this.fleet?.recordAttempt(answers.length - (denial ? 1 : 0), denial);
  }

  private nextCalls(): Entry[] {
    // An abort reaches its calls one by one, and the first to leave moves the line before the others have heard.
    for (let call = this.queue.first(); call?.signal?.aborted; call = this.queue.first()) {
      this.turnAway(call, call.signal.reason);
    }
    const calls = this.queue.front(Math.min(this.attemptSize, this.size));
    for (const call of calls) call.stage = 'trying';
    return calls;
  }

  /** Returns whether the front is worth trying again at once. */
  private apply(calls: readonly Entry[], answers: Answers<Grant>, askedAtMs: number, nowMs: number): boolean {
    this.denial = this.denied = undefined;
    for (let index = 0; index < calls.length; index++) {
      const call = calls[index] as Entry;
      const answer = answers[index];
      if (answer?.allowed) this.admit(call, answer, nowMs);
      else if (call.stage === 'trying') this.holdBack(call, answer, askedAtMs, nowMs);
    }
    if (this.denial) this.expire(this.denial, nowMs);
    return !this.denial || this.wasWoken || this.queue.first() !== this.denied;
  }

  private admit(call: Entry, grant: Grant, nowMs: number): void {
    if (call.stage === 'gone') {
      this.gate.giveBack(grant, call);
    } else {
      this.queue.serve(call);
      this.forget(call);
      this.gate.admit(call, grant, nowMs);
    }
  }

  private holdBack(call: Entry, denial: Denial | undefined, askedAtMs: number, nowMs: number): void {
    call.stage = 'queued';
    if (!denial) return;
    if (isHopeless(denial, call.deadlineMs - nowMs)) {
      this.turnAway(call, this.gate.errorFor(call, denial));
    } else if (!this.denial) {
      this.denial = denial;
      this.denied = call;
      // A call that waits for another process's turn was due already, and stays so.
      this.dueAtMs =
        askedAtMs + (this.fleet?.isHeld ? Math.min(0, this.dueAtMs - askedAtMs) : denial.wakeInMs);
      this.wakeAtMs = nowMs + Math.ceil(denial.wakeInMs);
    }
  }

  /** Only a blocked line times calls out, so that a call which fits is never lost to the store's round trip. */
  private expire(denial: Denial, nowMs: number): void {
    for (let next = this.deadlines.first; next && next.rank <= nowMs; next = this.deadlines.first) {
      this.turnAway(next.call, this.gate.errorFor(next.call, denial));
    }
  }

  private failAll(error: unknown): void {
    for (let call = this.queue.first(); call; call = this.queue.first()) this.turnAway(call, error);
    this.move();
  }

  private turnAway(call: Entry, reason: unknown): void {
    this.queue.remove(call);
    this.forget(call);
    this.gate.turnAway(call, reason);
  }

  private forget(call: Entry): void {
    this.size--;
    call.stage = 'gone';
    call.ignoreSignal?.();
    if (call.deadline) this.deadlines.remove(call.deadline);
  }

  private sleep(): void {
    this.isMoving = false;
    if (this.size === 0) {
      this.denial = this.denied = undefined;
      this.dueAtMs = this.wakeAtMs = Infinity;
      this.fleet?.close();
      this.fleet = undefined;
    }
    this.fleet?.update();
    this.setTimer();
    if (this.size === 0) this.gate.onEmpty();
    else this.gate.onBlocked();
  }

  /** A line that waits only to be woken still sets a timer, which keeps the process alive for its callers. */
  private setTimer(): void {
    const atMs = Math.min(this.wakeAtMs, this.deadlines.first?.rank ?? Infinity);
    if (this.size > 0 && this.timer && atMs === this.timerAtMs) return;
    this.timer?.cancel();
    this.timerAtMs = atMs;
    this.timer =
      this.size > 0
        ? this.clock.setTimer(this.onTimer, atMs - this.clock.steadyNow(), { shared: true })
        : undefined;
  }

  private readonly onTimer = (): void => {
    this.timer = undefined;
    this.afterChange(true);
  };
}

/** Whether a call with this denial should fail now, with `leftMs` of its timeout to go. */
export function isHopeless(denial: Denial, leftMs: number): boolean {
  return denial.code !== undefined || denial.leastWaitMs > leftMs;
}
