import type { Feedback, Limit, LimitStatus } from '../../limits/rule.js';
import type { Awaitable, Denial } from '../../stores/store.js';
import type { CostEstimate, Spend, Units } from '../cost/estimate.js';
import type { TrackedAttempt } from '../learn/types.js';
import type { Refusal } from '../protocol/refusal.js';
import type { Endpoint } from '../upstream/endpoint.js';

/** One way in which a call could go: to this endpoint, at this cost, if all of these gates let it. */
export interface Candidate {
  readonly gates: readonly Gate[];
  readonly endpoint: Endpoint;
  readonly estimate: CostEstimate;
  /** How long the call would wait for its tenant's spent allowance to renew. */
  readonly renewalWaitMs: number;
  /** Where several candidates have room, the call goes as the one for which this is highest. */
  preference(): number;
}

/** Something that a call must pass: the limits under one key of the store. */
export interface Gate {
  /** Gates of one id have the same key and the same limits, so their calls wait together. */
  readonly id: string;
  readonly key: string;
  /** Whose limits they are, as messages name it. */
  readonly scope: string;
  readonly kind: 'rates' | 'budgets' | 'endpoint';
  /** Whether it has no limits at present. */
  readonly isOpen: boolean;
  /** The fleet's line in which its calls wait, as `Plan.line` gives it; 0 if each process has its own. */
  readonly line: number;
  /**
   * Grants the calls in order, and stops after the first denial. `lateMs` is how long ago they were due.
   * `line` is the gate's own for calls that have not had their turn in it, and otherwise 0.
   */
  take(
    candidates: readonly Candidate[],
    lateMs: number,
    line: number,
  ): Awaitable<readonly (Lease | Denial)[]>;
  /** Its limits, against which a call's size is measured when tenants take turns. */
  rates(): readonly Rate[];
  /** The least time that calls of this total cost add to the wait of the one that was denied. */
  drainMs(denial: Denial, ahead: Units): number;
  /** The answer to a call that no wait would help, going by the gate's limits or by this denial. */
  refusal(candidate: Candidate, denial?: Denial): Refusal | undefined;
}

export interface Rate {
  readonly name: string;
  /** `undefined` for a limit on open calls. */
  readonly unit: string | undefined;
  readonly limit: number;
  readonly perMs: number | undefined;
}

/** One gate's permission for one call. It ends in one `cancel` or `settle`. */
export interface Lease {
  readonly allowed: true;
  readonly gate: Gate;
  /** At an endpoint, the learner's record of the attempt. */
  readonly attempt?: TrackedAttempt;
  /** Like `settle`, it resolves when a shared store has what a user is charged. */
  cancel(): Awaitable<void>;
  settle(spend: Spend, feedback: Feedback): Awaitable<void>;
  /** The gate's limits just after this charge, where they were asked for. */
  limits?(): OwnLimit[];
}

/** One of the user's own limits, and how it stands. */
export interface OwnLimit {
  readonly scope: string;
  readonly name: string;
  readonly limit: Limit;
  readonly status: LimitStatus;
}

/** What stands in a call's way. */
export interface WaitReason {
  /** `'provider'`, `'store'`, or the name of one of the user's scopes. */
  readonly scope: string;
  /** The limit's name, `'pause'` after a 429, or `'outage'`. */
  readonly limitedBy: string;
}
