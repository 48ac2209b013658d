// A background answer is one that the model goes on writing after its call has ended. Only a later request that reads
// it, called a poll, shows what it cost.
// The process that made the call keeps the hold, which turns into a charge of the estimated cost even if that process
// dies. So when another process sees the usage first, it charges only what exceeds the estimate, and writes the cost
// to the store. The process with the hold reads that, and charges the rest.
import type { Awaitable, Ledger, Note } from '../../stores/store.js';
import type { Clock, Timer } from '../../time/clock.js';
import { DAY_MS, HOUR_MS } from '../../time/duration.js';
import { NOTHING_SPENT, type Spend } from '../cost/estimate.js';
import { shortHash } from '../upstream/account.js';

interface EstimateNote {
  /** The estimated cost, which is the most that the process with the hold will charge. */
  readonly likelyUsd?: number;
  /** Whether reports have already counted the estimate, because nobody polled in time. */
  readonly isReported?: boolean;
}

/** The budgets' leases of one background answer. */
export interface BackgroundHold {
  /** What it is charged if its usage is never seen. */
  readonly likely: Spend;
  /** Replaces the hold by this charge, and returns the store's writes. */
  settle(spend: Spend): Awaitable<void>[];
  /** Called when `likely` has been charged, so that it can be reported. No call's record includes it. */
  onEstimated(): void;
}

/** After this long with no poll, an answer is charged an estimate. */
const LONGEST_UNPOLLED_MS = HOUR_MS;
/** How often the process with the hold looks whether another has charged the answer. */
const CHECK_EVERY_MS = 5000;
/** Providers keep an answer for 30 days, and it can be polled for as long. */
const KEPT_MS = 30 * DAY_MS;

interface Held extends BackgroundHold {
  timer?: Timer;
}

export class BackgroundAnswers {
  readonly #ledger: Ledger;
  readonly #clock: Clock;
  readonly #held = new Map<string, Held>();

  constructor(ledger: Ledger, clock: Clock) {
    this.#ledger = ledger;
    this.#clock = clock;
  }

  /** Resolves when every process can find the answer. */
  async keep(id: string, hold: BackgroundHold): Promise<void> {
    // A provider that gives an id twice must not make us lose the first hold.
    this.#chargeEstimate(id);
    const held = { ...hold };
    this.#held.set(id, held);
    this.#checkLater(id, held);
    await Promise.all([
      this.#noteEstimate(id, { likelyUsd: hold.likely.usd }),
      this.#write('polled', id, '', LONGEST_UNPOLLED_MS),
    ]);
  }

  /** Hears a poll that shows the model still at work. */
  noteRunning(id: string): void {
    void this.#write('polled', id, '', LONGEST_UNPOLLED_MS);
  }

  /** Hears a poll that shows the answer over, but not its usage. Its holder then charges the estimate. */
  noteEndedUnbilled(id: string): void {
    void this.#write('polled', id, '', 0);
    this.#chargeEstimate(id);
  }

  /**
   * Hears a poll that shows what the answer cost, and returns the part of that which no report has counted yet.
   * `charge` takes from the budgets what another process's hold does not cover.
   */
  async noteBilled(id: string, spend: Spend, charge: (spend: Spend) => void): Promise<Spend> {
    // If the store is down, we cannot tell whether it was charged before. Charging it twice is better than never.
    const cost = String(spend.usd);
    const earlier = await unlessStoreFails(() =>
      this.#ledger.claimNote(noteKey('charged', id), cost, KEPT_MS),
    );
    const held = this.#take(id);
    if (earlier) {
      if (held) settleRest(held, earlier);
      return NOTHING_SPENT;
    }
    void this.#write('charged', id, cost, KEPT_MS);
    if (held) {
      await Promise.all(held.settle(spend));
      return spend;
    }
    const estimate = await unlessStoreFails(() => this.#read('estimate', id));
    const { likelyUsd = 0, isReported }: EstimateNote = JSON.parse(estimate?.text ?? '{}');
    const excess = { ...spend, usd: Math.max(0, spend.usd - likelyUsd) };
    charge(excess);
    return isReported ? excess : spend;
  }

  /** Charges an estimate for every answer that this process holds, since it is about to stop. */
  close(): void {
    for (const id of this.#held.keys()) this.#chargeEstimate(id);
  }

  #noteEstimate(id: string, note: EstimateNote): Promise<void> {
    return this.#write('estimate', id, JSON.stringify(note), KEPT_MS);
  }

  #checkLater(id: string, held: Held): void {
    const check = async (): Promise<void> => {
      const notes = await unlessStoreFails(() =>
        Promise.all([this.#read('charged', id), this.#read('polled', id)]),
      );
      if (this.#held.get(id) !== held) return;
      if (notes?.[0]) settleRest(this.#take(id) as Held, notes[0]);
      else if (notes && !notes[1]) this.#chargeEstimate(id);
      else this.#checkLater(id, held);
    };
    held.timer = this.#clock.setTimer(() => void check(), CHECK_EVERY_MS, { background: true });
  }

  #chargeEstimate(id: string): void {
    const held = this.#take(id);
    if (!held) return;
    held.settle(held.likely);
    void this.#noteEstimate(id, { likelyUsd: held.likely.usd, isReported: true });
    held.onEstimated();
  }

  #take(id: string): Held | undefined {
    const held = this.#held.get(id);
    this.#held.delete(id);
    held?.timer?.cancel();
    return held;
  }

  async #read(kind: NoteKind, id: string): Promise<Note | undefined> {
    return this.#ledger.readNote(noteKey(kind, id));
  }

  async #write(kind: NoteKind, id: string, text: string, keepMs: number): Promise<void> {
    await this.#ledger.writeNote(noteKey(kind, id), text, keepMs);
  }
}

/** Another process has charged what the cost exceeds the estimate by. This charges the rest of the cost. */
function settleRest(hold: BackgroundHold, charged: Note): void {
  hold.settle({ ...NOTHING_SPENT, usd: Math.min(hold.likely.usd, Number(charged.text)) });
}

/**
 * The notes in the store about one answer. `estimate` is an `EstimateNote`, `polled` expires an hour after the latest
 * poll, and `charged` is the cost in dollars once that is known.
 */
type NoteKind = 'estimate' | 'polled' | 'charged';

function noteKey(kind: NoteKind, id: string): string {
  return `background ${kind} ${shortHash(id)}`;
}

/** `undefined` while the store is down. */
async function unlessStoreFails<Value>(step: () => Value | Promise<Value>): Promise<Value | undefined> {
  try {
    return await step();
  } catch {
    return undefined;
  }
}
