// What a call asks of the scheduler, and what it hears back.
import type { Place } from '../../queue/fair-queue.js';
import type { Refusal } from '../protocol/refusal.js';
import type { Candidate, WaitReason } from './gate.js';
import type { Reservation } from './reservation.js';

/** Whose call it is, by which it takes its turn. */
export type Owner = Pick<Place, 'priority' | 'tenant' | 'weight' | 'member' | 'user'>;

/** What a call waits for, and for how long. */
export interface Wait {
  readonly owner: Owner;
  /** Its place in the order of arrival. A call that comes back with its old order keeps its place. */
  readonly order: number;
  /** Shown in stats and messages. */
  readonly model: string | undefined;
  /** It goes as whichever of these first has room. */
  readonly candidates: readonly Candidate[];
  /** The steady time at which the wait ends as `late`, unless it is known sooner that the call cannot go by then. */
  readonly deadlineMs: number;
  /** The steady time at which the wait ends as `changed`. */
  readonly recheckAtMs: number;
  /** Whether the call has stood in line before, and so is not behind the others of its flow. */
  readonly isReturning: boolean;
  readonly allowsInOutage: boolean;
  readonly onStoreFailure: ((error: unknown) => void) | undefined;
}

/** The call cannot go by its deadline. `isLongWait` says that each of its endpoints has a wait of over ten minutes. */
export interface Late {
  readonly kind: 'late';
  readonly refusal: Refusal;
  readonly isLongWait: boolean;
}

export type WaitResult =
  | { readonly kind: 'granted'; readonly reservation: Reservation }
  /** No wait would help this candidate, or with none named, the call. */
  | { readonly kind: 'never'; readonly refusal: Refusal; readonly candidate?: Candidate }
  | Late
  /** Other calls took the money that this one had waited for, while it waited for another gate. */
  | { readonly kind: 'starved'; readonly candidate: Candidate }
  /** The caller should look again at where the call can go. */
  | { readonly kind: 'changed' };

/** The call cannot go at once. It hears so through a promise, and so in its own async context. */
export interface StillWaiting {
  readonly kind: 'waiting';
  readonly reason: WaitReason;
  /** How many calls like it wait, counting itself. */
  readonly waiting: number;
  readonly result: Promise<WaitResult>;
}
