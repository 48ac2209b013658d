import { boundedCache } from '../../bounded-cache.js';
import type { Engine } from '../call/engine.js';
import type { PoolSnapshot, Routing } from '../call/routing.js';
import type { CallRecord, Placement } from '../call/types.js';
import { promptTokens } from '../protocol/usage.js';
import type { LineSnapshot } from '../schedule/scheduler.js';
import type { EndpointSnapshot } from '../upstream/endpoint.js';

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
  /** The part of `usd` that no provider reported. */
  estimatedUsd: number;
  /** Calls with an attempt that gave no usage, whose tokens and dollars are estimates. */
  estimated: number;
  /** Calls whose cost is not known, which `usd` leaves out. */
  unpricedCalls: number;
}

export interface PacedStats extends Totals {
  /** Calls that wait or are in flight now. */
  open: number;
  models: Record<string, Totals>;
  /** What has been learned of each model under the keys that this fetch has used. */
  providers: EndpointSnapshot[];
  /** For each upstream of a pool: its share of the calls, its headroom and its health. */
  pools: PoolSnapshot[];
  /** The lines in which calls are waiting now, and why. Fetches on one store share them. */
  lines: (Omit<LineSnapshot, 'waitingByTenant'> & { waitingByTenant: Record<string, number> })[];
}

/** Further models are counted together, and further keys push out the oldest. */
const MAX_NAMES = 1000;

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
    estimatedUsd: 0,
    estimated: 0,
    unpricedCalls: 0,
  };
}

function addCall(totals: Totals, record: CallRecord): void {
  const { status, code, attempts, throttled, waitedMs } = record;
  totals.calls++;
  if (status >= 400 || code !== undefined) totals.failed++;
  totals.retries += Math.max(0, attempts - 1);
  totals.throttled += throttled;
  totals.waitedMs += waitedMs;
  totals.longestWaitMs = Math.max(totals.longestWaitMs, waitedMs);
  addCharge(totals, record);
}

function addCharge(totals: Totals, { usage, usd, estimatedUsd, estimated, unpriced }: CallRecord): void {
  totals.inputTokens += promptTokens(usage);
  totals.cachedTokens += usage.cacheReadTokens;
  totals.outputTokens += usage.outputTokens;
  totals.usd += usd;
  totals.estimatedUsd += estimatedUsd;
  if (estimated) totals.estimated++;
  if (unpriced) totals.unpricedCalls++;
}

/** One fetch's counts. */
export class StatsTally {
  readonly #all = noTotals();
  readonly #byModel = new Map<string, Totals>();
  readonly #accounts = boundedCache<true>(MAX_NAMES);
  #started = 0;

  start({ destinations }: Placement): void {
    this.#started++;
    for (const { account } of destinations) this.#accounts.set(account.id, true);
  }

  close(record: CallRecord): void {
    this.#count(record, addCall);
  }

  /** Adds to what a call that has ended was charged. */
  charge(record: CallRecord): void {
    this.#count(record, addCharge);
  }

  #count(record: CallRecord, add: (totals: Totals, record: CallRecord) => void): void {
    add(this.#all, record);
    if (record.model === undefined) return;
    const model = this.#byModel.has(record.model) || this.#byModel.size < MAX_NAMES ? record.model : 'other';
    const totals = this.#byModel.get(model) ?? noTotals();
    this.#byModel.set(model, totals);
    add(totals, record);
  }

  report({ endpoints, scheduler }: Engine, routing: Routing | undefined): PacedStats {
    const accounts = new Set(Array.from(this.#accounts.keys(), (id) => endpoints.sharedId(id)));
    return {
      ...this.#all,
      open: this.#started - this.#all.calls,
      models: Object.fromEntries(Array.from(this.#byModel, ([model, totals]) => [model, { ...totals }])),
      providers: endpoints
        .all()
        .flatMap((endpoint) => (accounts.has(endpoint.account.id) ? endpoint.snapshot() : [])),
      pools: routing?.pools() ?? [],
      lines: scheduler
        .snapshot()
        .map((line) => ({ ...line, waitingByTenant: Object.fromEntries(line.waitingByTenant) })),
    };
  }
}
