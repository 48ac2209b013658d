import type { Engine } from '../engine/engine.js';
import type { CallRecord, CallSpec, LineSnapshot, ProviderSnapshot } from '../engine/types.js';

/** Counts over the calls that have ended. */
export interface Totals {
  calls: number;
  /** Calls that ended in an error, a refusal or an abort. */
  failed: number;
  retries: number;
  /** The provider's 429s. */
  throttled: number;
  waitedMs: number;
  longestWaitMs: number;
  /** All input, cached or not. */
  inputTokens: number;
  /** The part of the input that was read from a cache. */
  cachedTokens: number;
  outputTokens: number;
  usd: number;
  /** Calls with an attempt that gave no usage, whose tokens and dollars are counted at an upper bound. */
  estimated: number;
}

export interface PacedStats extends Totals {
  /** Calls that wait or are in flight now. */
  open: number;
  models: Record<string, Totals>;
  /** What has been learned of each model under the keys that this fetch has used. */
  providers: ProviderSnapshot[];
  /** The lines that are held up now, and why. Fetches on one store share them. */
  lines: (Omit<LineSnapshot, 'waitingByTenant'> & { waitingByTenant: Record<string, number> })[];
}

/** Further models are counted together, and further keys push out the oldest. */
const MOST_NAMES = 1000;

function noTotals(): Totals {
  return {
    calls: 0,
    failed: 0,
    retries: 0,
    throttled: 0,
    waitedMs: 0,
    longestWaitMs: 0,
    inputTokens: 0,
    cachedTokens: 0,
    outputTokens: 0,
    usd: 0,
    estimated: 0,
  };
}

function add(totals: Totals, record: CallRecord): void {
  const { status, code, attempts, throttled, waitedMs, usage, usd, estimated } = record;
  totals.calls++;
  if (status >= 400 || code !== undefined) totals.failed++;
  totals.retries += Math.max(0, attempts - 1);
  totals.throttled += throttled;
  totals.waitedMs += waitedMs;
  totals.longestWaitMs = Math.max(totals.longestWaitMs, waitedMs);
  totals.inputTokens +=
    usage.inputTokens + usage.cacheReadTokens + usage.cacheWriteTokens + usage.cacheWrite1hTokens;
  totals.cachedTokens += usage.cacheReadTokens;
  totals.outputTokens += usage.outputTokens;
  totals.usd += usd;
  if (estimated) totals.estimated++;
}

function accountOf({ origin, credentialHash }: Pick<CallSpec, 'origin' | 'credentialHash'>): string {
  return `${origin} ${credentialHash}`;
}

/** One fetch's counts. */
export class StatsTally {
  readonly #all = noTotals();
  readonly #byModel = new Map<string, Totals>();
  readonly #accounts = new Set<string>();
  #started = 0;

  start(spec: CallSpec): void {
    this.#started++;
    this.#accounts.add(accountOf(spec));
    if (this.#accounts.size > MOST_NAMES)
      this.#accounts.delete(this.#accounts.values().next().value as string);
  }

  close(record: CallRecord): void {
    add(this.#all, record);
    if (record.model === undefined) return;
    const model = this.#byModel.has(record.model) || this.#byModel.size < MOST_NAMES ? record.model : 'other';
    const totals = this.#byModel.get(model) ?? noTotals();
    this.#byModel.set(model, totals);
    add(totals, record);
  }

  report(engine: Engine): PacedStats {
    return {
      ...this.#all,
      open: this.#started - this.#all.calls,
      models: Object.fromEntries(Array.from(this.#byModel, ([model, totals]) => [model, { ...totals }])),
      providers: engine.providers().filter((provider) => this.#accounts.has(accountOf(provider))),
      lines: engine
        .lines()
        .map((line) => ({ ...line, waitingByTenant: Object.fromEntries(line.waitingByTenant) })),
    };
  }
}
