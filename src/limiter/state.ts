import { invalid, TokenweirError } from '../errors.js';
import { type Amounts, type Limits, Plan } from '../limits/plan.js';
import type { Ask, Awaitable, Charge, Decision, Ledger } from '../stores/store.js';
import type { Clock } from '../time/clock.js';
import { type LeaseIssuer, unrecordedCharge } from './lease.js';
import { type LimiterOptions, readSettings } from './options.js';

export function checkKey(key: string): void {
  if (typeof key !== 'string') throw invalid('A key', 'a string', key);
}

/** What one limiter's methods, leases and lines have in common: its store, its settings and its plans. */
export class LimiterState implements LeaseIssuer {
  readonly ledger: Ledger;
  readonly clock: Clock;
  readonly maxQueue: number;
  readonly maxQueuePerKey: number;
  readonly keyPlans = new Map<string, Plan>();
  plan: Plan;
  private readonly allowsInOutage: boolean;
  private readonly hasNamedStore: boolean;

  constructor(options: LimiterOptions) {
    const settings = readSettings(options);
    this.ledger = settings.ledger;
    this.clock = settings.clock;
    this.maxQueue = settings.maxQueue;
    this.maxQueuePerKey = settings.maxQueuePerKey;
    this.allowsInOutage = settings.allowsInOutage;
    this.hasNamedStore = options.store !== undefined;
    this.plan = this.planFrom(options.limits);
  }

  planFrom(limits: Limits): Plan {
    const plan = new Plan(limits);
    if (plan.hasBudget && !this.hasNamedStore) {
      const expected =
        'named for a budget, since the default forgets at exit: sqliteStore(), redisStore() or memoryStore()';
      throw invalid('The store', expected, undefined);
    }
    return plan;
  }

  planOf(key: string): Plan {
    checkKey(key);
    return this.keyPlans.size === 0 ? this.plan : (this.keyPlans.get(key) ?? this.plan);
  }

  /** The ledger's `take`, with `onStoreError` applied. Unless it `hasTurn`, it passes nobody who waits in the fleet. */
  take(key: string, plan: Plan, asks: readonly Ask[], hasTurn = false): Awaitable<Decision[]> {
    const decisions = this.ledger.take(key, plan, asks, hasTurn ? 0 : plan.line);
    if (!(decisions instanceof Promise) || !this.allowsInOutage) return decisions;
    return decisions.catch((error: unknown) =>
      asks.map(({ amounts }) => this.allowInOutage(error, plan, amounts)),
    );
  }

  /** A charge that no store has recorded, if `onStoreError` allows it for this error. Otherwise throws it. */
  allowInOutage(error: unknown, plan: Plan, amounts: Amounts): Charge {
    const isOutage = error instanceof TokenweirError && error.code === 'STORE_UNAVAILABLE';
    if (isOutage && this.allowsInOutage && !plan.hasBudget) return unrecordedCharge(amounts);
    throw error;
  }
}
