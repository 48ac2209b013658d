import { type Gate, Line } from '../../limiter/line.js';
import type { Denial } from '../../stores/store.js';
import type { LineSnapshot, WaitReason } from '../engine/types.js';
import { Census } from './census.js';
import type { Lobby } from './lobby.js';
import { waitTooLong } from './rejections.js';
import { Ticket, WITHDRAWN } from './ticket.js';
import type { Applicant, Rejection, Stop } from './types.js';

const GO = { allowed: true } as const;

/**
 * Where one line's calls wait for others' holds on one budget, so that the calls behind them can pass.
 * When money comes back, they return to their places one at a time, each once the one before has gone.
 */
export class Aside implements Gate<Ticket, typeof GO> {
  readonly #lobby: Lobby;
  readonly #stop: Stop;
  readonly #model: string | undefined;
  readonly #line: Line<Ticket, typeof GO>;
  readonly #census = new Census();
  readonly #close: () => void;
  #denial!: Denial;
  #deniedShare = 0;
  #dueAtMs = 0;
  /** True at first, since money may have come back before the watch began. */
  #mayHaveRoom = true;
  /** The call that has gone back to try. */
  #scout: Ticket | undefined;

  constructor(lobby: Lobby, stop: Stop, model: string | undefined, onClose: () => void) {
    this.#lobby = lobby;
    this.#stop = stop;
    this.#model = model;
    this.#line = new Line(lobby.clock, this);
    const stopWatching = lobby.ledger.watch(stop.key, () => queueMicrotask(() => this.wake()));
    this.#close = (): void => {
      stopWatching();
      onClose();
    };
  }

  /** Whether the call needs at least as much as one that was denied, so that the store need not be asked. */
  stops(call: Applicant): boolean {
    return !this.#lobby.scouts.has(call) && this.#stop.share(call) >= this.#deniedShare;
  }

  join(call: Applicant, denial?: Denial): void {
    const nowMs = this.#lobby.clock.steadyNow();
    const ticket = new Ticket(call, nowMs);
    if (denial) {
      this.#denial = denial;
      this.#deniedShare = this.#stop.share(call);
      this.#dueAtMs = nowMs + denial.wakeInMs;
    }
    const wasScout = this.#scout?.call === call;
    if (wasScout) {
      this.#scout = undefined;
      this.#lobby.scouts.delete(call);
    } else {
      this.#lobby.endScouting(call);
    }
    call.leaveLine = (): void => this.#line.dismiss(ticket, WITHDRAWN);
    this.#census.count(ticket, 1);
    this.#line.join(ticket);
    if (ticket.stage === 'gone') return;
    if (wasScout) this.#line.wake();
    else this.#lobby.waits(call, this.#reason, this.#line.size);
  }

  wake(): void {
    this.#mayHaveRoom = true;
    if (this.#line.size > 0) this.#line.wake();
  }

  /** The scout was sent, or has left for another reason than this budget. */
  scoutGone(): void {
    this.#scout = undefined;
    if (this.#line.size === 0) this.#close();
    else this.wake();
  }

  attempt(): (typeof GO | Denial)[] {
    const wakeInMs = this.#scout ? Infinity : this.#dueAtMs - this.#lobby.clock.steadyNow();
    if (!this.#scout && (this.#mayHaveRoom || wakeInMs <= 0)) return [GO];
    return [{ ...this.#denial, code: undefined, wakeInMs }];
  }

  admit(ticket: Ticket): void {
    this.#depart(ticket);
    this.#scout = ticket;
    this.#mayHaveRoom = false;
    this.#lobby.scouts.set(ticket.call, this);
    this.#lobby.comeBack(ticket.call);
  }

  turnAway(ticket: Ticket, reason: unknown): void {
    this.#depart(ticket);
    if (reason !== WITHDRAWN) ticket.call.onRejected(reason as Rejection);
  }

  #depart(ticket: Ticket): void {
    ticket.call.leaveLine = undefined;
    this.#census.count(ticket, -1);
  }

  giveBack(): void {}

  errorFor(): Rejection {
    return waitTooLong(this.#reason, this.#denial.retryAfterMs);
  }

  onBlocked(): void {}

  onEmpty(): void {
    if (!this.#scout) this.#close();
  }

  get #reason(): WaitReason {
    return { scope: this.#stop.name, limitedBy: this.#denial.limitedBy };
  }

  snapshot(): LineSnapshot | undefined {
    const waiting = this.#line.size;
    if (waiting === 0) return undefined;
    const waitingByTenant = this.#census.byTenant();
    return {
      ...this.#reason,
      model: this.#model,
      waiting,
      waitingByTenant,
      nextInMs: this.#denial.retryAfterMs,
    };
  }
}
