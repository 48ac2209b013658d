import type { Outcome, Reading, ReadingUnit, Usage } from '../protocol/types.js';

export type HeardOutcome = Pick<Outcome, 'kind' | 'waitMs' | 'readings'> & { readonly status?: number };

/** One attempt that the learner has let through. It ends in one `cancel` or `finish`; later ones do nothing. */
export interface TrackedAttempt {
  readonly allowed: true;
  /** The attempt was never sent. */
  cancel(): void;
  /**
   * The response has come, with any status. An error found later inside a 200 is told in a second call.
   * Returns whether it is a 429 that should pause every call, and not only delay its own.
   */
  hear(readings: readonly Reading[], outcome: HeardOutcome): boolean;
  /** The attempt is over, however it went. */
  finish(usage?: Usage): void;
}

export interface LearnedLimit {
  /** The provider's name for it, such as `tokens`. A limit found by trial is `rate`, `concurrency` or `queue`. */
  name: string;
  unit: ReadingUnit;
  limit: number;
  /** `undefined` for concurrency. */
  perMs: number | undefined;
  /** As this process last knew it, brought up to now. */
  remaining: number | undefined;
  source: 'headers' | 'body' | 'trial';
  /** What else its estimators hold, for diagnosis. docs/pacing.md lists the fields. */
  estimates: Readonly<Record<string, number | string | boolean>>;
}

export interface TooLarge {
  unit: ReadingUnit;
  limit: number;
  requested: number;
}

export type RateUnit = Exclude<ReadingUnit, 'images' | 'concurrency'>;

/** Why a call must wait at one of this process's own gates. */
export interface Wait {
  readonly limitedBy: string;
  readonly waitMs: number;
  /** Set if other processes' calls need not wait too. */
  readonly isLocal?: boolean;
}
