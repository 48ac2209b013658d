import { invalid } from '../../errors.js';
import type { Grant } from '../../limits/grant.js';
import type { Amounts, Plan } from '../../limits/plan.js';
import type { Feedback } from '../../limits/rule.js';
import { memoized } from '../../memo.js';
import {
  type Advance,
  type Ask,
  type Board,
  type Charge,
  COUNTERS_PER_PAGE,
  type Decision,
  type Inspection,
  type Ledger,
  type Note,
  type Post,
} from '../store.js';
import type { CounterPage, SharedCharge, StoreStep } from './backend.js';
import type { Session } from './session.js';

/** What could make two ids alike, be lost in UTF-8 or C strings, or choose a Redis Cluster slot. */
const RESERVED = /[%:{}\p{Cc}\p{Cs}]/gu;

const withEscapes = memoized((text) =>
  text.replace(RESERVED, (character) => {
    const hex = character.charCodeAt(0).toString(16).padStart(2, '0');
    return hex.length > 2 ? `%u${hex}` : `%${hex}`;
  }),
);

function escaped(text: string): string {
  return text.search(RESERVED) < 0 ? text : withEscapes(text);
}

/**
 * Turns one limiter name's calls into steps on the ids `key:NAME:KEY`, `note:NAME:KEY` and, for a counter set,
 * `sheet:NAME:SET`.
 */
export class SharedLedger implements Ledger {
  readonly #session: Session;
  readonly #keyPrefix: string;
  readonly #counterSetPrefix: string;
  readonly #notePrefix: string;

  constructor(session: Session, name: string | undefined) {
    if (name === undefined) {
      throw invalid('name', 'given with a shared store, since limiters of one name share their usage', name);
    }
    this.#session = session;
    this.#keyPrefix = `key:${escaped(name)}:`;
    this.#counterSetPrefix = `sheet:${escaped(name)}:`;
    this.#notePrefix = `note:${escaped(name)}:`;
  }

  #id(key: string): string {
    return this.#keyPrefix + escaped(key);
  }

  take(key: string, plan: Plan, asks: readonly Ask[], line = 0): Promise<Decision[]> {
    return this.#session.take(this.#id(key), plan, asks, line);
  }

  beforeSend(): Promise<void> {
    return this.#session.beforeSend();
  }

  settle(
    key: string,
    plan: Plan,
    charge: Charge,
    actual: Amounts,
    feedback: Feedback | undefined,
  ): Promise<void> {
    return this.#session.settle(this.#id(key), {
      op: 'settle',
      plan,
      // A charge that no `take` made has no lease.
      charge:
        'lease' in charge ? (charge as SharedCharge) : { ...charge, lease: 0, reclaimRefunds: undefined },
      actual,
      feedback,
    });
  }

  inspect(key: string, plan: Plan, amounts?: Amounts, line = 0): Promise<Inspection> {
    return this.#session.inspect(this.#id(key), plan, amounts, line);
  }

  adjust(key: string, plan: Plan, index: number, values: readonly number[]): Promise<number[]> {
    return this.#session.submit(this.#id(key), { op: 'adjust', plan, index, values });
  }

  pause(key: string, durationMs: number): Promise<void> {
    return this.#session.submit(this.#id(key), { op: 'pause', durationMs });
  }

  resume(key: string): Promise<void> {
    return this.#session.submit(this.#id(key), { op: 'resume' });
  }

  grant(key: string, grant: Grant): Promise<boolean> {
    return this.#session.submit(this.#id(key), { op: 'grant', grant });
  }

  reset(key: string, plan?: Plan): Promise<void> {
    return this.#session.submit(this.#id(key), plan?.hasBudget ? { op: 'reset', plan } : { op: 'reset' });
  }

  watch(key: string, onFreed: () => void): () => void {
    return this.#session.watch(this.#id(key), onFreed);
  }

  post(key: string, post: Post, advances: readonly Advance[]): Promise<Board> {
    return this.#session.submit(this.#id(key), { op: 'post', post, advances });
  }

  count(counterSet: string, increments: ReadonlyMap<string, number>): Promise<void> {
    return this.#session.count(this.#counterSetPrefix + escaped(counterSet), increments);
  }

  async counters(counterSet: string, names?: readonly string[]): Promise<Map<string, number>> {
    const found = new Map<string, number>();
    for await (const page of names ? this.#namedPages(counterSet, names) : this.counterPages(counterSet))
      for (const [name, total] of page) found.set(name, total);
    return found;
  }

  async *counterPages(counterSet: string): AsyncGenerator<CounterPage['counters']> {
    let cursor = '';
    do {
      const page = await this.#readPage(counterSet, { op: 'counterPage', cursor });
      yield page.counters;
      cursor = page.next;
    } while (cursor !== '');
  }

  async *#namedPages(counterSet: string, all: readonly string[]): AsyncGenerator<CounterPage['counters']> {
    for (let start = 0; start < all.length; start += COUNTERS_PER_PAGE) {
      const names = all.slice(start, start + COUNTERS_PER_PAGE);
      yield (await this.#readPage(counterSet, { op: 'namedCounters', names })).counters;
    }
  }

  #readPage(counterSet: string, step: StoreStep): Promise<CounterPage> {
    return this.#session.submit(this.#counterSetPrefix + escaped(counterSet), step);
  }

  writeNote(key: string, text: string, keepMs: number): Promise<void> {
    const step = { op: 'writeNote', text, keepMs: this.#session.countdown(keepMs) } as const;
    return this.#session.submit(this.#notePrefix + escaped(key), step);
  }

  claimNote(key: string, text: string, keepMs: number): Promise<Note | undefined> {
    // Its caller waits for the answer, so the claim must last its whole time from when it is made.
    const step = { op: 'claimNote', text, keepMs: (): number => keepMs } as const;
    return this.#session.submit(this.#notePrefix + escaped(key), step);
  }

  readNote(key: string): Promise<Note | undefined> {
    return this.#session.submit(this.#notePrefix + escaped(key), { op: 'readNote' });
  }
}
