import { MINUTE_MS } from '../time/duration.js';
import type { Generation } from './generation.js';
import type { SandboxLimits, SandboxSettings } from './options.js';
import { Quota, type QuotaName, type QuotaReading, RATE_LIMITS, type Unit } from './quota.js';
import type { Random } from './random.js';

/** What a call counts for at admission. */
export interface Charge {
  readonly tokens: number;
  readonly inputTokens: number;
}

/** Why a call gets a 429. */
export interface Throttled {
  /** The limit that takes longest to make room, or none when too many calls are open. */
  readonly reading: QuotaReading | undefined;
  readonly requested: number;
  /** `Infinity` for a call that can never fit. */
  readonly waitMs: number;
}

export type QuotaReadings = Partial<Record<QuotaName, QuotaReading>>;

/** The *stranger* is a simulated other client on the same account, who uses up a share of each limit. */
const STRANGER_MEAN_GAP_MS = 200;

/** The limits of one key and model. */
export class Account {
  readonly #quotas = new Map<QuotaName, Quota>();
  /** Each open call, and how much of its output has been charged. */
  readonly #open = new Map<Generation, number>();
  readonly #random: Random;
  #concurrency = Infinity;
  #strangerShare = 0;
  #strangerDueMs: number;
  #chargeRefusals = false;

  constructor(random: Random, nowMs: number) {
    this.#random = random;
    this.#strangerDueMs = nowMs;
  }

  configure(limits: SandboxLimits, settings: SandboxSettings, nowMs: number): void {
    this.#advance(nowMs);
    this.#concurrency = limits.concurrency ?? Infinity;
    this.#strangerShare = settings.stranger;
    this.#chargeRefusals = settings.chargeRefusals;
    for (const name of Object.keys(RATE_LIMITS) as QuotaName[]) {
      const limit = limits[name];
      if (limit === undefined) {
        this.#quotas.delete(name);
        continue;
      }
      const quota = this.#quotas.get(name) ?? new Quota(name, limit, settings.spent, nowMs);
      quota.resize(limit);
      quota.windowed = settings.refill === 'window';
      this.#quotas.set(name, quota);
    }
  }

  /** Charges every limit, or says why not. */
  admit(charge: Charge, nowMs: number): Throttled | undefined {
    this.#advance(nowMs);
    const needs = {
      requests: 1,
      tokens: charge.tokens,
      'input tokens': charge.inputTokens,
      'output tokens': 1,
    };
    const throttled = this.#check(needs);
    for (const quota of this.#quotas.values()) {
      if (!throttled) {
        if (quota.unit !== 'output tokens') quota.take(needs[quota.unit]);
        quota.offeredAtLastAdmission = quota.offered;
      } else if (this.#chargeRefusals && quota.unit === 'requests' && quota.level >= 1) {
        quota.level -= 1;
      }
    }
    return throttled;
  }

  open(generation: Generation): void {
    this.#open.set(generation, 0);
  }

  close(generation: Generation, nowMs: number): void {
    this.#advance(nowMs);
    this.#open.delete(generation);
  }

  readings(): QuotaReadings {
    const readings: QuotaReadings = {};
    for (const [name, quota] of this.#quotas) readings[name] = quota.read();
    return readings;
  }

  /** For the busiest limit: what was used, as a share of all that it allowed up to the last admission. */
  capacityUsed(): number {
    const shares = [...this.#quotas.values()].map(({ used, offeredAtLastAdmission: offered }) =>
      offered > 0 ? used / offered : 0,
    );
    return Math.max(0, ...shares);
  }

  #check(needs: Record<Unit, number>): Throttled | undefined {
    let longest: Throttled | undefined;
    for (const quota of this.#quotas.values()) {
      const requested = needs[quota.unit];
      const waitMs = quota.waitMs(requested);
      if (waitMs > (longest?.waitMs ?? 0)) longest = { reading: quota.read(), requested, waitMs };
    }
    if (longest || this.#open.size < this.#concurrency) return longest;
    return { reading: undefined, requested: 1, waitMs: 0 };
  }

  #advance(nowMs: number): void {
    // After a long silence only the stranger's last minutes can still show.
    this.#strangerDueMs = Math.max(this.#strangerDueMs, this.#strangerShare ? nowMs - 10 * MINUTE_MS : nowMs);
    while (this.#strangerDueMs < nowMs) this.#serveStranger();
    this.#refill(nowMs);
  }

  /** The stranger comes at random moments and, like a client that retries, later takes what it missed. */
  #serveStranger(): void {
    this.#refill(this.#strangerDueMs);
    const gapMs = 1 + 2 * STRANGER_MEAN_GAP_MS * this.#random();
    for (const quota of this.#quotas.values()) {
      quota.strangerBacklog += (this.#strangerShare * quota.limit * gapMs) / quota.periodMs;
      const taken = Math.min(quota.strangerBacklog, Math.max(0, quota.level));
      quota.take(taken);
      quota.strangerBacklog -= taken;
    }
    this.#strangerDueMs += gapMs;
  }

  #refill(nowMs: number): void {
    for (const quota of this.#quotas.values()) {
      quota.advance(nowMs, quota.unit === 'output tokens' ? this.#newOutput(nowMs) : 0);
    }
  }

  #newOutput(nowMs: number): number {
    let tokens = 0;
    for (const [generation, charged] of this.#open) {
      const generated = Math.max(charged, generation.tokensAt(nowMs));
      tokens += generated - charged;
      this.#open.set(generation, generated);
    }
    return tokens;
  }
}
