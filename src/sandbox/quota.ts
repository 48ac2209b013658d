import { DAY_MS, MINUTE_MS } from '../time/duration.js';

export const RATE_LIMITS = {
  requestsPerSecond: { unit: 'requests', periodMs: 1000 },
  requestsPerMinute: { unit: 'requests', periodMs: MINUTE_MS },
  requestsPerDay: { unit: 'requests', periodMs: DAY_MS },
  tokensPerMinute: { unit: 'tokens', periodMs: MINUTE_MS },
  tokensPerDay: { unit: 'tokens', periodMs: DAY_MS },
  inputTokensPerMinute: { unit: 'input tokens', periodMs: MINUTE_MS },
  outputTokensPerMinute: { unit: 'output tokens', periodMs: MINUTE_MS },
} as const;

export type QuotaName = keyof typeof RATE_LIMITS;
export type Unit = (typeof RATE_LIMITS)[QuotaName]['unit'];

/** A quota as it stood at one moment. */
export interface QuotaReading {
  readonly unit: Unit;
  readonly periodMs: number;
  readonly limit: number;
  /** Whole, and never below 0. */
  readonly remaining: number;
  readonly fullInMs: number;
}

/** One limit of one account, with totals of how much it has allowed and how much of that was used. */
export class Quota {
  readonly unit: Unit;
  readonly periodMs: number;
  limit: number;
  windowed = false;
  /** How much is available now. It is below 0 in debt. */
  level: number;
  /** The allowance at the start and all refill since, including refill that was lost because the bucket was full. */
  offered: number;
  offeredAtLastAdmission = 0;
  used = 0;
  /** What the stranger has wanted and not yet got. */
  strangerBacklog = 0;
  #atMs: number;

  constructor(name: QuotaName, limit: number, spentShare: number, nowMs: number) {
    this.unit = RATE_LIMITS[name].unit;
    this.periodMs = RATE_LIMITS[name].periodMs;
    this.limit = limit;
    this.level = limit * (1 - spentShare);
    this.offered = this.level;
    this.#atMs = nowMs;
  }

  /** Refills up to `nowMs`, less what was `drained` evenly along the way. */
  advance(nowMs: number, drained = 0): void {
    const untilMs = Math.max(nowMs, this.#atMs);
    const periods = this.windowed
      ? Math.floor(untilMs / this.periodMs) - Math.floor(this.#atMs / this.periodMs)
      : (untilMs - this.#atMs) / this.periodMs;
    this.level = Math.min(this.limit, this.level + periods * this.limit - drained);
    this.offered += periods * this.limit;
    this.used += drained;
    this.#atMs = untilMs;
  }

  take(amount: number): void {
    this.level -= amount;
    this.used += amount;
  }

  /** A higher limit adds its difference at once, and a lower one only caps what remains. */
  resize(limit: number): void {
    const level = Math.min(limit, this.level + Math.max(0, limit - this.limit));
    this.offered += level - this.level;
    this.level = level;
    this.limit = limit;
  }

  /** How long until `amount` is there, with no other traffic. */
  waitMs(amount: number): number {
    if (amount > this.limit) return Infinity;
    const shortfall = amount - this.level;
    // Sums of fractions must not refuse a call that comes exactly on time.
    if (shortfall < 1e-6) return 0;
    if (!this.windowed) return (shortfall / this.limit) * this.periodMs;
    return Math.ceil(shortfall / this.limit) * this.periodMs - (this.#atMs % this.periodMs);
  }

  read(): QuotaReading {
    const { unit, periodMs, limit } = this;
    const remaining = Math.max(0, Math.floor(this.level + 1e-6));
    return { unit, periodMs, limit, remaining, fullInMs: limit === 0 ? 0 : this.waitMs(limit) };
  }
}
