import { type Gate, Line } from '../../limiter/line.js';
import type { Awaitable, Denial } from '../../stores/store.js';
import type { LineSnapshot, WaitReason } from '../engine/types.js';
import { andThen } from './awaitable.js';
import { Census } from './census.js';
import type { Lobby } from './lobby.js';
import { waitTooLong } from './rejections.js';
import type { ScopeStop } from './scope-stop.js';
import { Ticket, WITHDRAWN } from './ticket.js';
import type { Applicant, Rejection } from './types.js';

const GO = { allowed: true } as const;

/**
 * Where one line's calls wait for others' holds on one budget, so that the calls behind them can pass.
 * When the first one's money is there, it returns to its place as a scout, and the next waits until it has gone.
 */
export class Aside implements Gate<Ticket, typeof GO> {
  readonly #lobby: Lobby;
  readonly #stop: ScopeStop;
  readonly #model: string | undefined;
  readonly #line: Line<Ticket, typeof GO>;
  readonly #census = new Census();
  readonly #close: () => void;
  #denial!: Denial;
  #deniedShare = 0;
  #hasScoutOut = false;

  constructor(lobby: Lobby, stop: ScopeStop, model: string | undefined, onClose: () => void) {
    this.#lobby = lobby;
    this.#stop = stop;
    this.#model = model;
    this.#line = new Line(lobby.clock, this);
    const stopWatching = lobby.ledger.watch(stop.key, () => this.wake());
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
    const ticket = new Ticket(call, this.#lobby.clock.steadyNow());
    if (denial) {
      this.#denial = denial;
      this.#deniedShare = this.#stop.share(call);
    }
    const isNew = !this.#lobby.scouts.has(call);
    this.#lobby.endScouting(call);
    call.leaveLine = (): void => this.#line.dismiss(ticket, WITHDRAWN);
    this.#census.count(ticket, 1);
    this.#line.join(ticket);
    if (isNew && ticket.stage !== 'gone') this.#lobby.waits(call, this.#reason, this.#line.size);
  }

  /** It moves once the present step is over, so that lines never run inside one another. */
  wake(): void {
    queueMicrotask(() => this.#line.wake());
  }

  scoutGone(): void {
    this.#hasScoutOut = false;
    this.wake();
  }

  /** It only looks: taking and giving back would wake the others that wait for this money, and they it. */
  attempt([first]: readonly Ticket[]): Awaitable<(typeof GO | Denial)[]> {
    if (this.#hasScoutOut) return [{ ...this.#denial, wakeInMs: Infinity, leastWaitMs: 0 }];
    // A call that can never pass goes back too, to be refused there.
    return andThen(this.#stop.denialOf((first as Ticket).call), (denial) => [
      denial && !denial.code ? denial : GO,
    ]);
  }

  admit(ticket: Ticket): void {
    this.#depart(ticket);
    this.#hasScoutOut = true;
    this.#lobby.scouts.set(ticket.call, this);
    this.#lobby.comeBack(ticket.call);
  }

  turnAway(ticket: Ticket, reason: unknown): void {
    this.#depart(ticket);
    ticket.reject(reason);
  }

  #depart(ticket: Ticket): void {
    ticket.call.leaveLine = undefined;
    this.#census.count(ticket, -1);
  }

  errorFor(_ticket: Ticket, { retryAfterMs }: Denial): Rejection {
    return waitTooLong(this.#reason, retryAfterMs);
  }

  giveBack(): void {}

  onBlocked(): void {}

  onEmpty(): void {
    if (!this.#hasScoutOut) this.#close();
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
