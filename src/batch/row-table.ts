import { hash } from 'node:crypto';

/** What rows are expected to use, before any has been answered. */
export interface RowEstimate {
  inputTokens: number;
  likelyUsd: number;
  maxUsd: number;
}

export const RowState = {
  untried: 0,
  /** It was sent, in this run or the last, and is to be sent again. */
  tried: 1,
  /** This run has given up on it. */
  failed: 2,
  answered: 3,
} as const;
type RowState = (typeof RowState)[keyof typeof RowState];

const INITIAL_CAPACITY = 1024;

/** Eight hexadecimal digits, by which a change in some text shows. */
export function fingerprint(text: string): string {
  return hash('sha1', text).slice(0, 8);
}

/** An id as 64 bits. Among ten million ids, the chance that two have the same is three in a million. */
export function idHash(id: string): bigint {
  return BigInt(`0x${hash('sha1', id).slice(0, 16)}`);
}

interface Columns {
  readonly id: BigUint64Array;
  readonly content: Uint32Array;
  readonly line: Uint32Array;
  readonly state: Uint8Array;
  readonly inputTokens: Float32Array;
  readonly likelyUsd: Float32Array;
  readonly maxUsd: Float32Array;
}

function columnsFor(capacity: number): Columns {
  return {
    id: new BigUint64Array(capacity),
    content: new Uint32Array(capacity),
    line: new Uint32Array(capacity),
    state: new Uint8Array(capacity),
    inputTokens: new Float32Array(capacity),
    likelyUsd: new Float32Array(capacity),
    maxUsd: new Float32Array(capacity),
  };
}

/**
 * What a job remembers of each row of its input, by the row's index there. That is 37 bytes, in typed arrays, so millions
 * of rows fit where a `Map` of their ids alone would not. The rows' text stays in the file.
 */
export class RowTable {
  size = 0;
  #columns = columnsFor(INITIAL_CAPACITY);
  /** A hash table by id, at most half full. A slot holds a row's index plus one, or 0 if it is free. */
  #slots = new Uint32Array(2 * INITIAL_CAPACITY);

  /** The id must be new. `content` is a `fingerprint` of what the row asks. */
  add(id: bigint, content: string, line: number, estimate: RowEstimate): void {
    if (this.size === this.#columns.id.length) this.#grow();
    const index = this.size++;
    const columns = this.#columns;
    columns.id[index] = id;
    columns.content[index] = Number.parseInt(content, 16);
    columns.line[index] = line;
    columns.inputTokens[index] = estimate.inputTokens;
    columns.likelyUsd[index] = estimate.likelyUsd;
    columns.maxUsd[index] = estimate.maxUsd;
    this.#slots[this.#slotOf(id)] = index + 1;
  }

  /** -1 if no row has the id. */
  indexOf(id: bigint): number {
    return (this.#slots[this.#slotOf(id)] as number) - 1;
  }

  /** Whether the row at this index has this id, and asks this. */
  matches(index: number, id: bigint, content: string): boolean {
    return this.#columns.id[index] === id && this.#columns.content[index] === Number.parseInt(content, 16);
  }

  lineOf(index: number): number {
    return this.#columns.line[index] as number;
  }

  likelyUsdOf(index: number): number {
    return this.#columns.likelyUsd[index] as number;
  }

  stateOf(index: number): RowState {
    return this.#columns.state[index] as RowState;
  }

  setState(index: number, state: RowState): void {
    this.#columns.state[index] = state;
  }

  totals(
    which: 'answered' | 'unanswered',
  ): RowEstimate & { rows: number; untried: number; largestHoldUsd: number } {
    const { state, inputTokens, likelyUsd, maxUsd } = this.#columns;
    const totals = { rows: 0, untried: 0, largestHoldUsd: 0, inputTokens: 0, likelyUsd: 0, maxUsd: 0 };
    for (let index = 0; index < this.size; index++) {
      if ((state[index] === RowState.answered) !== (which === 'answered')) continue;
      totals.rows++;
      if (state[index] === RowState.untried) totals.untried++;
      totals.inputTokens += inputTokens[index] as number;
      totals.likelyUsd += likelyUsd[index] as number;
      totals.maxUsd += maxUsd[index] as number;
      totals.largestHoldUsd = Math.max(totals.largestHoldUsd, maxUsd[index] as number);
    }
    return totals;
  }

  /** The slot that holds the id, or else the free one in which it belongs. */
  #slotOf(id: bigint): number {
    const slots = this.#slots;
    let slot = Number(BigInt.asUintN(32, id)) % slots.length;
    while (slots[slot] !== 0 && this.#columns.id[(slots[slot] as number) - 1] !== id)
      slot = (slot + 1) % slots.length;
    return slot;
  }

  #grow(): void {
    const columns = columnsFor(2 * this.size);
    for (const [name, values] of Object.entries(this.#columns))
      columns[name as keyof Columns].set(values as never);
    this.#columns = columns;
    this.#slots = new Uint32Array(4 * this.size);
    for (let index = 0; index < this.size; index++)
      this.#slots[this.#slotOf(columns.id[index] as bigint)] = index + 1;
  }
}
