import type { Advance, Board } from '../stores/store.js';
import type { FleetShares, SharedQueue, Standing } from './fair-queue.js';

/** The name under which the virtual time is kept, beside the sharers' ranks. */
const TIME = null;

/**
 * The totals on a key's board for one priority's tenants, one tenant's members or one member's users, with what this
 * process has added since it last posted.
 */
export class BoardShares implements FleetShares {
  virtualTime = 0;
  readonly ranks = new Map<string, number>();
  otherWeight = 0;
  otherFirstRank = Infinity;
  /** A total's name on the board is this, and then the sharer's name or `TIME` as JSON. */
  readonly #prefix: string;
  readonly #unposted = new Map<string | typeof TIME, { floor: number; step: number }>();
  /** The queue that has been sorted by the latest reading. */
  #sorted: SharedQueue | undefined;

  /** No group's prefix may start with another's. */
  constructor(prefix: string, totals: Board['totals']) {
    this.#prefix = prefix;
    this.read(totals);
  }

  get hasNews(): boolean {
    return this.#unposted.size > 0;
  }

  /** What the sharer's total must be raised to. The board may have dropped it to make room. */
  floorOf({ name, rank, joinedAt }: Standing): number {
    return this.ranks.has(name) ? joinedAt : rank;
  }

  record(sharer: Standing, rankStep: number, timeStep: number): void {
    this.#advance(sharer.name, this.floorOf(sharer), rankStep);
    // Virtual time is never behind all who wait.
    this.#advance(TIME, rankStep > 0 ? Math.min(sharer.rank, this.otherFirstRank) : 0, timeStep);
  }

  #advance(name: string | typeof TIME, floor: number, step: number): void {
    this.#apply(name, floor, step);
    const earlier = this.#unposted.get(name) ?? { floor, step: 0 };
    // The board keeps what was advanced last, so the virtual time outlasts every rank.
    this.#unposted.delete(name);
    this.#unposted.set(name, {
      floor: Math.max(earlier.floor, floor - earlier.step),
      step: earlier.step + step,
    });
  }

  #apply(name: string | typeof TIME, floor: number, step: number): void {
    if (name === TIME) this.virtualTime = Math.max(this.virtualTime, floor) + step;
    else this.ranks.set(name, Math.max(this.ranks.get(name) ?? floor, floor) + step);
  }

  takeAdvances(): Advance[] {
    const advances = Array.from(
      this.#unposted,
      ([name, { floor, step }]): Advance => [this.#prefix + JSON.stringify(name), floor, step],
    );
    this.#unposted.clear();
    return advances;
  }

  /** Returns false if the virtual time is lost, since the board does not have it and is not about to. */
  read(totals: Board['totals']): boolean {
    this.ranks.clear();
    this.virtualTime = this.otherWeight = 0;
    this.otherFirstRank = Infinity;
    this.#sorted = undefined;
    for (const [name, total] of totals)
      if (name.startsWith(this.#prefix)) this.#apply(JSON.parse(name.slice(this.#prefix.length)), total, 0);
    for (const [name, { floor, step }] of this.#unposted) this.#apply(name, floor, step);
    return this.hasNews || totals.has(this.#prefix + JSON.stringify(TIME));
  }

  /** Counts a sharer that is first in another process's line, and returns its rank. */
  addRival(name: string, floor: number | undefined, totalWeight: number): number {
    const rank = Math.max(floor ?? this.virtualTime, this.ranks.get(name) ?? -Infinity);
    this.otherWeight += totalWeight;
    this.otherFirstRank = Math.min(this.otherFirstRank, rank);
    return rank;
  }

  sort(queue: SharedQueue): void {
    if (this.#sorted !== queue) queue.follow(this);
    this.#sorted = queue;
  }
}
