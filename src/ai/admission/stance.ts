import type { Denial } from '../../stores/store.js';
import type { Lobby } from './lobby.js';
import type { Ticket } from './ticket.js';
import type { Contender, Turnstile } from './turnstile.js';
import type { Stop } from './types.js';

/** Which of its stops a line waits at. It stays there while calls pass, until another stop denies. */
export class Stance {
  stop: Stop | undefined;
  readonly #lobby: Lobby;
  readonly #line: Contender;
  readonly #stops: readonly Stop[];
  /** The stops at which its turn has come since it last tried. */
  readonly #won = new Set<Stop>();
  #turnstile: Turnstile | undefined;

  constructor(lobby: Lobby, line: Contender, stops: readonly Stop[]) {
    this.#lobby = lobby;
    this.#line = line;
    this.#stops = stops;
  }

  get denial(): Denial | undefined {
    return this.#turnstile?.denial;
  }

  /** Whether other lines wait at any of its stops. */
  get isContested(): boolean {
    const { turnstiles } = this.#lobby;
    return turnstiles.size > 0 && this.#stops.some(({ id }) => turnstiles.get(id)?.hasRivalOf(this.#line));
  }

  /** How much is left of the wait that the stop stated. */
  get waitMs(): number {
    return Math.max(0, Math.ceil((this.#turnstile?.dueAtMs ?? 0) - this.#lobby.clock.steadyNow()));
  }

  /** The same, were every open lease refunded. */
  get leastWaitMs(): number {
    const { retryAfterMs = 0, leastWaitMs = 0 } = this.denial ?? {};
    return Math.max(0, this.waitMs - (retryAfterMs - leastWaitMs));
  }

  /** Whether this call may try the stop at which the line stands. */
  hasTurn(first: Ticket): boolean {
    return this.#turnstile?.claim(this.#line, first) ?? true;
  }

  /**
   * Moves on through the other stops at which lines wait, and returns false if it must wait its turn at one.
   * A line moves only once its own stop has room, or two blocked lines could wake each other for ever.
   */
  moveOn(first: Ticket): boolean {
    if (this.#lobby.turnstiles.size === 0) return true;
    if (this.stop) this.#won.add(this.stop);
    for (const stop of this.#stops) {
      const turnstile = this.#lobby.turnstiles.get(stop.id);
      if (!turnstile || this.#won.has(stop)) continue;
      if (!this.#standAt(stop, turnstile, first)) return false;
      this.#won.add(stop);
    }
    this.#won.clear();
    return true;
  }

  /** The denial for a line that waits for its turn, and so for no timer. */
  get outOfTurn(): Denial {
    return { ...(this.denial as Denial), code: undefined, wakeInMs: Infinity, leastWaitMs: 0 };
  }

  denied(stop: Stop, ticket: Ticket, denial: Denial): void {
    const turnstile = this.#lobby.turnstileAt(stop, denial);
    turnstile.denial = denial;
    turnstile.dueAtMs = this.#lobby.clock.steadyNow() + denial.retryAfterMs;
    this.#standAt(stop, turnstile, ticket);
    this.#won.clear();
  }

  passed(ticket: Ticket): void {
    if (!this.isContested) return;
    for (const stop of this.#stops) {
      this.#lobby.turnstiles.get(stop.id)?.passed(this.#line, ticket, stop.share(ticket.call));
    }
  }

  leave(): void {
    this.#turnstile?.leave(this.#line);
    this.#turnstile = this.stop = undefined;
  }

  #standAt(stop: Stop, turnstile: Turnstile, ticket: Ticket): boolean {
    if (turnstile !== this.#turnstile) this.leave();
    this.stop = stop;
    this.#turnstile = turnstile;
    return turnstile.claim(this.#line, ticket);
  }
}
