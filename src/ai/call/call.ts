import type { Feedback } from '../../limits/rule.js';
import type { Linked } from '../../queue/list.js';
import { addSpend, NOTHING_SPENT, type Spend } from '../cost/estimate.js';
import { header } from '../protocol/header-values.js';
import type { Refusal } from '../protocol/refusal.js';
import type { HeaderRecord } from '../protocol/types.js';
import type { OwnLimit } from '../schedule/gate.js';
import type { ScopeGate } from '../schedule/scope.js';
import { type Conversation, conversationOf } from '../upstream/prompt-cache.js';
import { Payload } from './payload.js';
import type { Services } from './services.js';
import type {
  AdmissionReport,
  AttemptRecord,
  CallRecord,
  CallSpec,
  Destination,
  EventDetail,
  Placement,
  Repeatability,
  Transport,
  WaitRecord,
} from './types.js';

/** A provider's answer, or as much of it as has been buffered. */
export interface Answer {
  readonly status: number;
  readonly headers: HeaderRecord;
  readonly chunks: Uint8Array[];
  readonly upstream: string | undefined;
}

/** Why a call is ended from outside. */
export type Stop = { readonly kind: 'aborted'; readonly reason: unknown } | Refused;

export interface Refused {
  readonly kind: 'refused';
  readonly refusal: Refusal;
}

const CALLER_LEFT = 499;
const MAX_RECORDED_WAITS = 20;
/** OpenAI's and most others', Anthropic's, Azure's and Bedrock's. */
const REQUEST_ID_HEADERS = ['x-request-id', 'request-id', 'apim-request-id', 'x-amzn-requestid'];
/** Every call's events are published here, where the runtime has such channels. */
const channel = globalThis.process?.getBuiltinModule?.('node:diagnostics_channel')?.channel('tokenweir:call');
let arrivals = 0;

export function providerRequestIdOf(headers: HeaderRecord): string | undefined {
  const name = REQUEST_ID_HEADERS.find((each) => headers[each]);
  return name && header(headers, name);
}

/** What one call asks for, and what it has used so far over all its attempts. */
export class Call implements Linked {
  readonly services: Services;
  readonly transport: Transport;
  /** Its number in order of arrival. A retry keeps the number, and so keeps its place in line. */
  readonly order = arrivals++;
  readonly payload: Payload;
  readonly conversation: Conversation | undefined;
  readonly newState: CallSpec['newState'];
  readonly isOwnPoll: boolean;
  readonly ignoresShouldRetry: boolean;
  /** Whether a client that ignores `x-should-retry` is repeating a call that we have just given up. */
  readonly isRepeat: boolean;
  readonly repeatability: Repeatability;
  readonly placeAgain: CallSpec['placeAgain'];
  placement: Placement;

  attempts = 0;
  readonly attemptDetails: AttemptRecord[] = [];
  throttled = 0;
  waitedMs = 0;
  spent = NOTHING_SPENT;
  /** For the leases that span all attempts: the first attempt that went badly, or else the latest. */
  feedback: Feedback | undefined;
  upstream: string | undefined;
  /** The cap that we wrote into its latest attempt, and whether that cut the answer short. */
  addedCap: number | undefined;
  wasCutShort = false;
  limits: readonly OwnLimit[] = [];
  /** Set once the caller's answer is decided. */
  status: number | undefined;
  providerRequestId: string | undefined;

  stopped: Stop | undefined;
  /** Its place among the engine's calls. */
  previous: Linked | undefined;
  next: Linked | undefined;
  readonly #waits: WaitRecord[] = [];
  #interrupt: (() => void) | undefined;
  readonly #startedAtMs: number;
  readonly #steadyStartMs: number;

  constructor(services: Services, spec: CallSpec, transport: Transport) {
    const { tenant, user, destinations } = spec.placement;
    this.services = services;
    this.transport = transport;
    this.payload = new Payload(spec);
    this.conversation = conversationOf(spec.request, [tenant, user], destinations.length > 1);
    this.newState = spec.newState;
    this.isOwnPoll = spec.isOwnPoll ?? false;
    this.ignoresShouldRetry = spec.ignoresShouldRetry ?? false;
    this.placeAgain = spec.placeAgain;
    this.placement = spec.placement;
    this.isRepeat = this.ignoresShouldRetry && services.repeats.has(spec);
    this.repeatability = spec.repeatability ?? 'always';
    this.#startedAtMs = services.clock.now();
    this.#steadyStartMs = services.clock.steadyNow();
  }

  /**
   * Converts a steady time to one since the epoch. The call's times keep their order even if the system's clock is
   * set.
   */
  epochMs(steadyMs = this.services.clock.steadyNow()): number {
    return this.#startedAtMs + (steadyMs - this.#steadyStartMs);
  }

  /** The caller has left. Does nothing once the call is over. */
  abort(reason: unknown): void {
    this.stop({ kind: 'aborted', reason });
  }

  /** Ends the call wherever it is. An answer that has begun is cut. */
  stop(stop: Stop): void {
    if (this.stopped) return;
    this.stopped = stop;
    this.#interrupt?.();
  }

  /**
   * Sets the function with which `stop` interrupts whatever the call is now waiting for. This is a method and not a
   * public field, because V8 treats a function that is assigned straight to a property as long-lived. That would keep
   * every call in memory until a full garbage collection.
   */
  onStop(interrupt: () => void): void {
    this.#interrupt = interrupt;
  }

  /** The budgets that the call is under at a destination. */
  budgetsAt({ scopes }: Destination): ScopeGate[] {
    return [...this.placement.ownScopes, ...scopes]
      .map(({ budgets }) => budgets)
      .filter(({ isOpen }) => !isOpen);
  }

  addAttempt(spend: Spend, feedback: Feedback): void {
    if ((this.feedback?.outcome ?? 'ok') === 'ok') this.feedback = feedback;
    this.spent = addSpend(this.spent, spend);
  }

  /** Passes an answer to the caller, as far as it has come. */
  respond({ status, headers, chunks, upstream }: Answer): void {
    this.upstream = upstream;
    this.status = status;
    this.providerRequestId = providerRequestIdOf(headers);
    this.payload.release();
    this.transport.respond(status, headers, this.report);
    for (const chunk of chunks) if (!this.stopped) this.transport.write(chunk);
  }

  get report(): AdmissionReport {
    const { waitedMs, upstream, addedCap, limits } = this;
    return { waitedMs, retries: Math.max(0, this.attempts - 1), upstream, addedCap, limits };
  }

  record(code?: string, refusal?: Refusal, spent = this.spent): CallRecord {
    const { usage, usd, estimatedUsd, basis, isUnpriced } = spent;
    return {
      model: this.payload.request.model,
      tenant: this.placement.tenant,
      upstream: this.upstream,
      pool: this.placement.destinations[0]?.member?.pool,
      status: this.status ?? CALLER_LEFT,
      code,
      limitedBy: refusal?.limitedBy,
      budgetScope: refusal?.budgetScope,
      usage,
      usd,
      estimatedUsd,
      estimated: basis === 'estimated',
      unpriced: isUnpriced,
      cutShortAt: this.wasCutShort ? this.addedCap : undefined,
      attempts: this.attempts,
      attemptDetails: this.attemptDetails,
      throttled: this.throttled,
      waits: this.#waits,
      waitedMs: this.waitedMs,
      startedAtMs: this.#startedAtMs,
      durationMs: this.services.clock.steadyNow() - this.#steadyStartMs,
    };
  }

  get hasListeners(): boolean {
    return this.placement.policy.onEvent !== undefined || channel?.hasSubscribers === true;
  }

  /** Records a wait, and tells the user's listeners. A fault in one must not strand the call's leases or the calls behind. */
  emit(detail: EventDetail): void {
    const { policy, tenant } = this.placement;
    if (detail.type === 'wait' && this.#waits.length < MAX_RECORDED_WAITS)
      this.#waits.push({ scope: detail.scope, limitedBy: detail.limitedBy, startedAtMs: this.epochMs() });
    if (!this.hasListeners) return;
    const event = { id: this.order, model: this.payload.request.model, tenant, ...detail };
    try {
      channel?.publish(event);
      policy.onEvent?.(event);
    } catch {
      // The listener's errors are its own.
    }
  }
}
