import { concurrency } from '../../limits/concurrency.js';
import { leakyBucket } from '../../limits/leaky-bucket.js';
import { Counter } from '../../limits/learned-bucket.js';
import { type Limits, Plan } from '../../limits/plan.js';
import type { LimitStatus } from '../../limits/rule.js';
import type { Ledger } from '../../stores/store.js';
import type { Clock } from '../../time/clock.js';
import * as C from './constants.js';
import type { SendLog } from './send-log.js';
import type { OpenCall, UnstatedLimits } from './unstated-limits.js';

// No header can name a limit with a tab in it, so these never meet a stated one.
export const TURNS = '\tturns';
export const OPEN_CALLS = '\topen';
/** All that the fleet has sent, less what was turned away. */
export const COUNTERS = {
  '\tcalls': new Counter('calls'),
  '\tprompts': new Counter('promptTokens'),
  '\tcaps': new Counter('capTokens'),
};

/** A call is charged the time until the next may go, so the store needs no word of the pace. */
const TURNS_LIMIT = leakyBucket({ limit: 1000, per: 1000, unit: 'ms' });
const ANY_NUMBER = 1e9;
const COUNTS_PLAN = new Plan({
  '\tcalls': COUNTERS['\tcalls'],
  [OPEN_CALLS]: concurrency({ limit: ANY_NUMBER }),
});
const NO_GATES: Limits = {};
const FIRST_CALL_GATES: Limits = { [OPEN_CALLS]: concurrency({ limit: ANY_NUMBER }) };

/**
 * Makes the processes on one store run their trials as one. The store counts their calls, gives out their turns and
 * holds their open calls, and each estimator's state is a note there. A process that is alone pays only for the count.
 */
export class Fleet {
  readonly #ledger: Ledger;
  readonly #key: string;
  readonly #sendLog: SendLog;
  readonly #unstated: UnstatedLimits;
  readonly #states: SharedState[];
  #gates = { id: '', limits: NO_GATES };
  #readAtMs = -Infinity;

  constructor(ledger: Ledger, key: string, clock: Clock, sendLog: SendLog, unstated: UnstatedLimits) {
    this.#ledger = ledger;
    this.#key = key;
    this.#sendLog = sendLog;
    this.#unstated = unstated;
    this.#states = Object.entries(unstated.trials).map(
      ([name, estimator]) => new SharedState(ledger, `trial ${name} ${key}`, clock, estimator),
    );
  }

  /** The limits in the store that stand for the trials. It is the same object while they stay the same. */
  get gates(): Limits {
    // Until its first call a process cannot know that it is alone.
    if (!this.#sendLog.hasOtherProcesses)
      return this.#sendLog.counted.calls === 0 ? FIRST_CALL_GATES : NO_GATES;
    const { trials, countsOpen, mostOpen } = this.#unstated;
    const { isPacing } = trials.rate;
    const id = `${isPacing} ${countsOpen && mostOpen}`;
    if (id !== this.#gates.id) {
      const limit = Math.min(ANY_NUMBER, Math.ceil(mostOpen));
      const limits = {
        ...(isPacing && { [TURNS]: TURNS_LIMIT }),
        ...(countsOpen && { [OPEN_CALLS]: concurrency({ limit }) }),
      };
      this.#gates = { id, limits };
    }
    return this.#gates.limits;
  }

  /** Has the next take read what the others have found. */
  expire(): void {
    this.#readAtMs = -Infinity;
  }

  /** Reads what the others have found, and tells them what we have, if that is due. */
  sync(nowMs: number): Promise<unknown> | undefined {
    if (!this.#sendLog.hasOtherProcesses || nowMs - this.#readAtMs < C.READ_EVERY_MS) return undefined;
    this.#readAtMs = nowMs;
    return Promise.all(this.#states.map((state) => state.sync()));
  }

  /** Tells the others of any change. A refusal's is told at once, and overrules theirs. */
  tell(isRefusal: boolean): void {
    if (!this.#sendLog.hasOtherProcesses) return;
    for (const state of this.#states) {
      if (!state.hasChanged) continue;
      if (isRefusal && state.wasRead) state.write();
      // If the store is down, the next take finds that out.
      else state.sync().catch(() => {});
    }
  }

  /** How many of the fleet's earlier calls one that has just ended overtook, at the least. */
  async overtakenBy({ before }: OpenCall): Promise<number> {
    const { statuses } = await this.#ledger.inspect(this.#key, COUNTS_PLAN);
    const [sent, open] = statuses as [LimitStatus, LimitStatus];
    const later = Math.max(0, sent.remaining - before.calls - 1);
    return open.limit - open.remaining - later;
  }
}

/** Processes' clocks differ, so a field with such a name is written as an offset from the time of writing. */
const TIME_FIELD = /(?:^at|At|Until)Ms$/;

/** Keeps an estimator's state the same as a note in the store. If both have changed, the note's stands. */
class SharedState {
  readonly #ledger: Ledger;
  readonly #key: string;
  readonly #clock: Clock;
  readonly #estimator: { state: object };
  readonly #initial: string;
  /** The state and the note, as they were when they last agreed. */
  #agreed: { state: string; note?: string };
  #writes = 0;
  wasRead = false;

  constructor(ledger: Ledger, key: string, clock: Clock, estimator: { state: object }) {
    this.#ledger = ledger;
    this.#key = key;
    this.#clock = clock;
    this.#estimator = estimator;
    this.#initial = JSON.stringify(estimator.state);
    this.#agreed = { state: this.#initial };
  }

  get hasChanged(): boolean {
    return JSON.stringify(this.#estimator.state) !== this.#agreed.state;
  }

  async sync(): Promise<void> {
    const writes = this.#writes;
    const note = await this.#ledger.readNote(this.#key);
    // Our own write since the reading began has replaced what it read.
    if (writes !== this.#writes) return;
    this.wasRead = true;
    if (!note) this.#agreed = { state: this.#initial };
    if (note && note.text !== this.#agreed.note) {
      const writtenAtMs = this.#clock.steadyNow() - (C.FORGET_MS - note.expiresInMs);
      this.#estimator.state = JSON.parse(note.text, (name, value) => {
        // JSON has written Infinity as null.
        if (value === null) return Infinity;
        return TIME_FIELD.test(name) ? value + writtenAtMs : value;
      });
      this.#agreed = { state: JSON.stringify(this.#estimator.state), note: note.text };
    } else if (this.hasChanged) {
      this.write();
    }
  }

  write(): void {
    const { state } = this.#estimator;
    const nowMs = this.#clock.steadyNow();
    const note = JSON.stringify(state, (name, value) =>
      value !== undefined && TIME_FIELD.test(name) ? value - nowMs : value,
    );
    this.#writes++;
    this.#agreed = { state: JSON.stringify(state), note };
    void this.#ledger.writeNote(this.#key, note, C.FORGET_MS);
  }
}
