export const UNITS = ['requests', 'tokens', 'inputTokens', 'outputTokens', 'usd'] as const;
export type Unit = (typeof UNITS)[number];

export const MAX_CALLS = 20_000_000;

/** One call as it was offered. */
export interface LoggedCall {
  readonly timeMs: number;
  /** Its size in the limit's unit. */
  readonly amount: number;
  readonly tenant: string | undefined;
  readonly usd: number | undefined;
}

/** Amounts in order of time. */
export interface Series {
  readonly timesMs: Float64Array;
  readonly amounts: Float64Array;
}

/** How a file of totals became calls. */
export interface SpreadTotals {
  readonly rows: number;
  /** The longest time that a row covers. */
  readonly rowMs: number;
  /** Whether the calls are those that the file counts. Otherwise they are equal pieces of the totals. */
  readonly isCounted: boolean;
}

/** Calls in order of arrival, kept as columns so that a million of them take tens of megabytes. */
export interface Traffic extends Series {
  readonly tenants: { readonly names: readonly string[]; readonly ofCall: Float64Array } | undefined;
  /** NaN for a call whose cost is not known. */
  readonly usd: Float64Array | undefined;
  readonly totals?: SpreadTotals | undefined;
}

export class TrafficBuilder {
  readonly #timesMs: number[] = [];
  readonly #amounts: number[] = [];
  readonly #tenantIds: number[] = [];
  readonly #usd: number[] = [];
  readonly #idsByTenant = new Map<string, number>();

  get size(): number {
    return this.#timesMs.length;
  }

  /** Either every call has a tenant or none has, and likewise a cost. */
  add({ timeMs, amount, tenant, usd }: LoggedCall): void {
    this.#timesMs.push(timeMs);
    this.#amounts.push(amount);
    if (usd !== undefined) this.#usd.push(usd);
    if (tenant === undefined) return;
    if (!this.#idsByTenant.has(tenant)) this.#idsByTenant.set(tenant, this.#idsByTenant.size);
    this.#tenantIds.push(this.#idsByTenant.get(tenant) as number);
  }

  build(): Traffic {
    const order = arrivalOrder(this.#timesMs);
    const inOrder = (column: readonly number[]): Float64Array =>
      new Float64Array(order ? order.map((row) => column[row] as number) : column);
    const names = [...this.#idsByTenant.keys()];
    return {
      timesMs: inOrder(this.#timesMs),
      amounts: inOrder(this.#amounts),
      tenants: names.length > 0 ? { names, ofCall: inOrder(this.#tenantIds) } : undefined,
      usd: this.#usd.length > 0 ? inOrder(this.#usd) : undefined,
    };
  }
}

/**
 * The rows by time; `undefined` if they are so already. Calls at the same moment keep the order of their rows,
 * read from the bottom if the newest comes first.
 */
function arrivalOrder(timesMs: readonly number[]): number[] | undefined {
  const gapMs = (from: number, to: number): number => (timesMs[to] as number) - (timesMs[from] as number);
  const runs = (direction: 1 | -1): boolean =>
    timesMs.every((_, row) => row === 0 || direction * gapMs(row - 1, row) >= 0);
  if (runs(1)) return undefined;
  const rows = timesMs.map((_, row) => row);
  return runs(-1) ? rows.reverse() : rows.sort((a, b) => gapMs(b, a));
}
