import { TRANSIT_MS } from '../../limits/learned-bucket.js';
import { type Load, minus, NO_LOAD, plus } from './load.js';

/** One call's place among all that the fleet has sent. Places are running totals of load. */
export interface Entry {
  readonly load: Load;
  readonly sentAtMs: number;
  /** The total before this call. */
  readonly place: Load;
  /** The total that had surely reached the provider when this call left. */
  readonly arrived: Load;
  readonly struckBefore: Load;
  /** What other processes had sent before this call, and before `arrived`. */
  readonly othersBefore: Load;
  readonly othersArrived: Load;
  /** Roughly how many calls, with this one, still had their output to write. */
  readonly writing: number;
  /** The total when no later call could overtake this one any more. */
  overtakenBy: Load | undefined;
  isAnswered: boolean;
  next: Entry | undefined;
}

/** Keeps track of what was sent when, so that a reading can be told which calls it may not have counted. */
export class Logbook {
  /** All that this process and the rest of its fleet have sent, less what is known to have cost nothing. */
  total = NO_LOAD;
  /** The store's count after this process's last call. */
  #counted: Load | undefined;
  #oldestInTransit: Entry | undefined;
  #latest: Entry | undefined;
  #struck = NO_LOAD;
  #others = NO_LOAD;
  #unanswered = NO_LOAD;

  /** `counted` is the store's count before this call. `writeMs` is how long output typically stays unwritten. */
  add(load: Load, counted: Load | undefined, writeMs: number, nowMs: number): Entry {
    const oldest = this.#dropArrived(nowMs);
    const byOthers = counted && this.#counted ? minus(counted, this.#counted) : NO_LOAD;
    this.#counted = counted && plus(counted, load);
    this.#others = plus(this.#others, byOthers);
    this.#unanswered = plus(this.#unanswered, load);
    const place = plus(this.total, byOthers);
    const latest = this.#latest;
    const fading = latest ? (nowMs - latest.sentAtMs) / writeMs : 0;
    // The others' calls are taken to have been spread evenly since the last of ours.
    const writing = (latest?.writing ?? 0) * Math.exp(-fading) + byOthers.calls / (1 + fading) + load.calls;
    const entry: Entry = {
      load,
      sentAtMs: nowMs,
      place,
      arrived: oldest ? minus(oldest.place, minus(this.#struck, oldest.struckBefore)) : place,
      struckBefore: this.#struck,
      othersBefore: this.#others,
      othersArrived: oldest?.othersBefore ?? this.#others,
      writing,
      overtakenBy: undefined,
      isAnswered: false,
      next: undefined,
    };
    if (oldest && latest) latest.next = entry;
    this.#oldestInTransit = oldest ?? entry;
    this.#latest = entry;
    this.total = plus(place, load);
    return entry;
  }

  answer(entry: Entry): void {
    if (!entry.isAnswered) this.#unanswered = minus(this.#unanswered, entry.load);
    entry.isAnswered = true;
  }

  /** The calls that no reading here speaks for: ours with no answer yet, and others' since this one. */
  unheardSince(entry: Entry): Load {
    return plus(this.#unanswered, minus(this.#others, entry.othersArrived));
  }

  /** Leaves out a call that was never sent, and that the store no longer counts either. */
  withdraw(entry: Entry): void {
    this.strike(entry);
    this.#counted &&= minus(this.#counted, entry.load);
  }

  /** Leaves out a call that was refused. */
  strike(entry: Entry): void {
    if (entry.isAnswered) return;
    this.answer(entry);
    this.total = minus(this.total, entry.load);
    this.#struck = plus(this.#struck, entry.load);
  }

  /** The other calls that may have reached the provider on either side of this one. */
  crowdAround(entry: Entry): Load {
    return minus(minus(entry.overtakenBy ?? this.total, entry.arrived), entry.load);
  }

  #dropArrived(nowMs: number): Entry | undefined {
    let entry = this.#oldestInTransit;
    while (entry && (entry.isAnswered || nowMs - entry.sentAtMs > TRANSIT_MS)) {
      const { next } = entry;
      entry.overtakenBy = this.total;
      // A call that stays open for long must not keep every later entry alive.
      entry.next = undefined;
      entry = next;
    }
    return entry;
  }
}
