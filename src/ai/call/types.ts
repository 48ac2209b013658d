import type { Awaitable } from '../../stores/store.js';
import type { CostEstimate } from '../cost/estimate.js';
import type { PriceBook } from '../cost/types.js';
import type { RefusalResponse } from '../protocol/refusal.js';
import type { AiRequest, HeaderRecord, Usage } from '../protocol/types.js';
import type { OwnLimit, WaitReason } from '../schedule/gate.js';
import type { Scope } from '../schedule/scope.js';
import type { Account } from '../upstream/account.js';
import type { Endpoint } from '../upstream/endpoint.js';
import type { KeyCause, OutageCause } from '../upstream/health.js';
import type { KeyHealth } from '../upstream/key-health.js';
import type { NewState } from '../upstream/stored-state.js';
import type { Target } from '../upstream/target.js';
import type { ModelNames, Upstream } from '../upstream/upstream.js';

export interface RetryPolicy {
  readonly retries: number;
  readonly baseDelayMs: number;
  readonly maxDelayMs: number;
}

/** The settings that many calls have in common. */
export interface Policy {
  readonly retry: RetryPolicy;
  /** The longest that a call may stand in line, over all its attempts. */
  readonly maxWaitMs: number;
  /** The longest wait for a tenant's spent allowance to renew: `maxWait` where that is set, and otherwise 0. */
  readonly renewalWaitMs: number;
  /**
   * The longest attempt. If it is not set, that is 10 minutes, but a stream that still sends data is left to finish.
   */
  readonly timeoutMs: number | undefined;
  /** An output cap to write into requests that have none. */
  readonly defaultMaxTokens: number | undefined;
  /** Whether calls with no budget go while the store is down. */
  readonly allowsInOutage: boolean;
  /** Whether the caller itself retries until a provider's outage is over, so that calls need not wait for that here. */
  readonly resendsInOutage?: boolean;
  /** Hears why the store failed, which callers are not told. */
  readonly onStoreFailure?: (error: unknown) => void;
  readonly onHealth?: (change: HealthChange) => void;
  readonly onEvent?: ((event: CallEvent) => void) | undefined;
}

/**
 * Whether a call that may have been carried out can be sent again. `atOnePlace` is for a call with an idempotency
 * key, which protects it only at the upstream that has seen the key.
 */
export type Repeatability = 'always' | 'atOnePlace' | 'never';

/** All that the engine needs to know to run one call. */
export interface CallSpec {
  readonly request: AiRequest;
  readonly body: string | Uint8Array | undefined;
  /** Whether a signature covers the body, which must then be sent as it is. */
  readonly isSigned?: boolean | undefined;
  /** From `newStateOf`: how to note the stored state that the answer names. */
  readonly newState?: NewState | undefined;
  /** Whether it polls a background answer that was made through us, by its own tenant. */
  readonly isOwnPoll?: boolean | undefined;
  /** From `ignoresShouldRetry`. */
  readonly ignoresShouldRetry?: boolean | undefined;
  /** From `repeatabilityOf`. By default `always`. */
  readonly repeatability?: Repeatability | undefined;
  readonly placement: Placement;
  /** The placement under the settings as they are now. It throws a `RefusalError` if the call may no longer be made. */
  readonly placeAgain?: () => Placement;
}

/** Whose call it is, and where it may go, under one version of the settings. */
export interface Placement {
  readonly policy: Policy;
  readonly tenant: string;
  readonly member?: string | undefined;
  readonly user: string;
  readonly weight: number;
  readonly priority: number;
  /**
   * The scopes of the user, of any member and of the tenant, in that order. Their rate limits are charged once for
   * the call, before it waits for a destination.
   */
  readonly ownScopes: readonly Scope[];
  /** At least one. */
  readonly destinations: readonly Destination[];
  /** How long the call waits for the others before it may go to a fallback. */
  readonly fallbackAfterMs: number;
}

/**
 * One place to which a call could be sent. Each call has its own copy, in which the gateway or the fetch may change
 * the fields that are not read-only.
 */
export interface Destination {
  /** `undefined` where the call goes where its caller addressed it, with the caller's own key. */
  readonly member: MemberState | undefined;
  account: Account;
  names: ModelNames | undefined;
  /** The path and query in the upstream's form, below its base. */
  readonly target: Target;
  /** The scopes of all calls, of the upstream and of the model. Their rate limits are charged for each attempt. */
  readonly scopes: readonly Scope[];
  readonly prices: PriceBook;
  /** The most that the model writes when a request sets no cap. */
  maxOutputTokens: number | undefined;
  /** Patterns of the models that a call under a budget may use although they have no price. */
  readonly allowUnpriced: readonly string[];
  /** Lets the call go under a budget whatever is known of its cost, because of its path. */
  allowsUnmetered: boolean;
}

/** One model at one upstream, in one pool or in none. */
export interface MemberState {
  readonly pool: string | undefined;
  readonly upstream: Upstream;
  readonly model: string | undefined;
  readonly isFallback: boolean;
  /** Whether callers send keys of their own. Otherwise they share the upstream's account, and may do less with it. */
  readonly passesKeysOn: boolean;
  /** `undefined` where keys are passed on, since one caller's says nothing of another's. */
  readonly keyHealth: KeyHealth | undefined;
  /** The calls that it has answered. */
  calls: number;
  /** The endpoint of the latest call that could have gone to it. */
  endpoint: Endpoint | undefined;
}

/** What one attempt sends. */
export interface UpstreamRequest {
  readonly destination: Destination;
  readonly estimate: CostEstimate;
  /** The upstream's key, read for this attempt. */
  readonly key: string | undefined;
  /** As the caller wrote it. */
  readonly body: CallSpec['body'];
  /** Set if the body must be changed. It makes the copy to send, which for a large body takes time and memory. */
  readonly rewrite: (() => CallSpec['body']) | undefined;
}

/** Hears one attempt. After `onEnd` or `onError`, or once the engine has cancelled it, all calls are ignored. */
export interface Receiver {
  onHead(status: number, headers: HeaderRecord): void;
  /** Takes decompressed bytes, which it may keep. */
  onData(chunk: Uint8Array): void;
  onEnd(): void;
  onError(error: unknown): void;
}

/**
 * Both ends of one call. The caller gets `refuse`; or `respond`, any `write`s, then `end` or `fail`; or `fail`
 * alone after an abort. `close` comes last, once. The transport applies backpressure, since it holds both ends.
 */
export interface Transport {
  /** Starts an attempt. */
  send(request: UpstreamRequest, receiver: Receiver): void;
  /** Ends the attempt under way. */
  cancel(): void;
  refuse(refusal: RefusalResponse, report: AdmissionReport): void;
  /** The provider's answer. `content-length` is left out where it may no longer be true. */
  respond(status: number, headers: HeaderRecord, report: AdmissionReport): void;
  write(chunk: Uint8Array): void;
  /** The answer is whole. The caller should see it end only at `close`. */
  end(): void;
  fail(reason: unknown): void;
  /** Says, before each `write`, whether the caller might take what follows for the end of the answer. */
  mayEnd?(isNearEnd: boolean): void;
  /** Is given the pending writes that store what the call cost. */
  settling?(writes: readonly Awaitable<void>[]): void;
  /** Every settlement has been handed to the store. */
  close(record: CallRecord): void;
  /** Long after `close`: the call's background answer was never polled, and has been charged this estimate. */
  charge(record: CallRecord): void;
}

/** What a caller is told, in headers, of how its call was admitted. */
export interface AdmissionReport {
  readonly waitedMs: number;
  readonly retries: number;
  /** The upstream that it was last sent to. */
  readonly upstream: string | undefined;
  /** The cap that we wrote into a request that had none. */
  readonly addedCap: number | undefined;
  /** The limits of the call's own scopes, just after its charge or at its refusal. */
  readonly limits: readonly OwnLimit[];
}

/** Why an attempt did not give the caller a whole answer. */
export type AttemptCause =
  | KeyCause
  | 'throttled'
  | 'tooLarge'
  | 'providerError'
  | 'rejected'
  | 'unreachable'
  | 'timeout'
  | 'broken'
  | 'aborted';

/** One attempt at one destination. Its times are since the epoch, and it ends with its answer's last byte. */
export interface AttemptRecord {
  readonly upstream: string | undefined;
  /** What the upstream was asked for, which in a pool may not be what the caller named. */
  readonly model: string | undefined;
  readonly startedAtMs: number;
  readonly endedAtMs: number;
  /** `undefined` if no answer came. */
  readonly status: number | undefined;
  readonly cause: AttemptCause | undefined;
  /** The id by which the provider's support can find it. */
  readonly providerRequestId: string | undefined;
  /** What this attempt was charged, as in `CallRecord`. */
  readonly usage: Usage;
  readonly usd: number;
  readonly estimatedUsd: number;
}

/** A wait lasts until the next wait or attempt starts, or the call ends. */
export interface WaitRecord extends WaitReason {
  readonly startedAtMs: number;
}

export interface CallRecord {
  readonly model: string | undefined;
  readonly tenant: string;
  /** The upstream that it was last sent to, where upstreams have names. */
  readonly upstream: string | undefined;
  /** The pool that names its model, if one does. */
  readonly pool: string | undefined;
  /** What the caller was answered; 499 if it left before that. */
  readonly status: number;
  /** The code of our own refusal, or `ABORTED`, `BODY_BROKEN` or `ERROR_IN_BODY`. */
  readonly code: string | undefined;
  /** The limit behind our refusal. */
  readonly limitedBy: string | undefined;
  /** If that limit is a budget, whose budget it is. */
  readonly budgetScope: string | undefined;
  /** What was charged over all attempts. */
  readonly usage: Usage;
  readonly usd: number;
  /** The part of `usd` that no provider reported. */
  readonly estimatedUsd: number;
  /** Whether an attempt gave no usage, and was charged an estimate. */
  readonly estimated: boolean;
  /** Whether it may have cost money that `usd` leaves out, because no price is known. */
  readonly unpriced: boolean;
  /** The cap that we wrote into the request, if it cut the answer short. */
  readonly cutShortAt: number | undefined;
  /** How many times it was sent. */
  readonly attempts: number;
  /** Each attempt, including any that was never sent because its key could not be read. */
  readonly attemptDetails: readonly AttemptRecord[];
  /** The provider's 429s. */
  readonly throttled: number;
  /** What it waited for, in order. */
  readonly waits: readonly WaitRecord[];
  readonly waitedMs: number;
  /** Since the epoch. */
  readonly startedAtMs: number;
  readonly durationMs: number;
}

/** An upstream has gone down or come back, for one model. */
export interface HealthChange {
  /** Its name, or where upstreams have none, its origin. */
  readonly upstream: string;
  readonly model: string | undefined;
  /** `undefined` when it is back. */
  readonly cause: OutageCause | KeyCause | undefined;
  /** A sentence for the operator. It holds no key and nothing that the provider wrote. */
  readonly message: string;
}

interface EventBase {
  /** The same for all events of one call. */
  readonly id: number;
  readonly model: string | undefined;
  readonly tenant: string;
}

export type CallEvent = EventBase & EventDetail;

export type EventDetail =
  | ({ readonly type: 'wait'; readonly waiting: number } & WaitReason)
  | {
      readonly type: 'send';
      readonly attempt: number;
      readonly waitedMs: number;
      readonly upstream: string | undefined;
    }
  | { readonly type: 'retry'; readonly attempt: number; readonly status: number; readonly delayMs: number }
  | ({ readonly type: 'health' } & HealthChange)
  | ({ readonly type: 'done' } & CallRecord);
