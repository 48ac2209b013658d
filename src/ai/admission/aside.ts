import type { Awaitable, Denial } from '../../stores/store.js';
import type { WaitReason } from '../engine/types.js';
import type { Lobby } from './lobby.js';
import { storeFailed } from './rejections.js';
import type { ScopeStop } from './scope-stop.js';
import { Ticket } from './ticket.js';
import { TicketLine } from './ticket-line.js';
import type { Applicant } from './types.js';

const GO = { allowed: true } as const;

/**
 * Where one line's calls wait for others' holds on one budget, so that the calls behind them can pass.
 * When the first one's money is there, it returns to its place as a scout, and the next waits until it has gone.
 */
export class Aside extends TicketLine<typeof GO> {
  readonly #lobby: Lobby;
  readonly #stop: ScopeStop;
  readonly #close: () => void;
  #denial!: Denial;
  #deniedShare = 0;
  #hasScoutOut = false;

  constructor(lobby: Lobby, stop: ScopeStop, model: string | undefined, onClose: () => void) {
    super(lobby.clock, model);
    this.#lobby = lobby;
    this.#stop = stop;
    const stopWatching = lobby.ledger.watch(stop.key, () => this.wake());
    this.#close = (): void => {
      stopWatching();
      onClose();
    };
  }

  /** Whether the call needs at least as much as one that was denied, so that the store need not be asked. */
  stops(call: Applicant): boolean {
    if (this.outage.rejection || this.#lobby.scouts.has(call)) return false;
    return this.#stop.share(call) >= this.#deniedShare;
  }

  join(call: Applicant, denial?: Denial): void {
    const ticket = new Ticket(call, this.#lobby.clock.steadyNow());
    if (denial) {
      this.#denial = denial;
      this.#deniedShare = this.#stop.share(call);
    }
    const isNew = !this.#lobby.scouts.has(call);
    this.#lobby.endScouting(call);
    this.stand(ticket);
    if (isNew && ticket.stage !== 'gone') this.#lobby.waits(call, this.reason, this.line.size);
  }

  /** It moves once the present step is over, so that lines never run inside one another. */
  wake(): void {
    queueMicrotask(() => this.line.wake());
  }

  scoutGone(): void {
    this.#hasScoutOut = false;
    this.wake();
  }

  /** It only looks: taking and giving back would wake the others that wait for this money, and they it. */
  protected tryFront([first]: readonly Ticket[]): Awaitable<(typeof GO | Denial)[]> {
    if (this.#hasScoutOut) return [{ ...this.#denial, wakeInMs: Infinity, leastWaitMs: 0 }];
    const { clock } = this.#lobby;
    const askedAtMs = clock.steadyNow();
    const denial = this.#stop.denialOf((first as Ticket).call);
    if (!(denial instanceof Promise)) return [this.#answer(denial)];
    return denial.then(
      (later) => [this.#answer(later)],
      (error) => [this.outage.waitOut(storeFailed(error), askedAtMs, clock.steadyNow())],
    );
  }

  /** A call that can never pass goes back too, to be refused there. */
  #answer(denial: Denial | undefined): typeof GO | Denial {
    this.outage.end();
    if (!denial || denial.code) return GO;
    this.#denial = denial;
    return denial;
  }

  admit(ticket: Ticket): void {
    this.depart(ticket);
    this.#hasScoutOut = true;
    this.#lobby.scouts.set(ticket.call, this);
    this.#lobby.comeBack(ticket.call);
  }

  giveBack(): void {}

  onBlocked(): void {}

  onEmpty(): void {
    if (!this.#hasScoutOut) this.#close();
  }

  protected get obstacle(): WaitReason {
    return { scope: this.#stop.name, limitedBy: this.#denial.limitedBy };
  }

  protected get nextInMs(): number {
    return this.#denial.retryAfterMs;
  }
}
