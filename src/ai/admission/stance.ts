import type { Denial } from '../../stores/store.js';
import type { Lobby } from './lobby.js';
import type { Ticket } from './ticket.js';
import type { Contender, Turnstile } from './turnstile.js';
import type { Stop } from './types.js';

/** Which of its stops a line waits at. It stays there while calls pass, until another stop denies. */
export class Stance {
  stop: Stop | undefined;
  isTrying = false;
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

  get isContested(): boolean {
    return this.#turnstile?.isContested ?? false;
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

  /** Lines up at each stop where others wait. Returns a denial if it is not this call's turn at one of them. */
  awaitTurn(first: Ticket): Denial | undefined {
    if (this.#lobby.turnstiles.size === 0) return undefined;
    if (this.stop) this.#won.delete(this.stop);
    for (const stop of this.stop ? [this.stop, ...this.#stops] : this.#stops) {
      const turnstile = this.#lobby.turnstiles.get(stop.key);
      if (!turnstile || this.#won.has(stop)) continue;
      if (!this.#standAt(stop, turnstile, first))
        return { ...turnstile.denial, code: undefined, wakeInMs: Infinity, leastWaitMs: 0 };
      this.#won.add(stop);
    }
    this.#won.clear();
    return undefined;
  }

  denied(stop: Stop, ticket: Ticket, denial: Denial): void {
    const turnstile = this.#lobby.turnstileAt(stop, denial);
    turnstile.denial = denial;
    turnstile.dueAtMs = this.#lobby.clock.steadyNow() + denial.retryAfterMs;
    this.#standAt(stop, turnstile, ticket);
  }

  passed(ticket: Ticket): void {
    if (this.stop && this.isContested)
      this.#turnstile?.passed(this.#line, ticket, this.stop.share(ticket.call));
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
