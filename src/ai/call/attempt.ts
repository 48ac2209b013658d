import type { Feedback } from '../../limits/rule.js';
import type { Clock, Timer } from '../../time/clock.js';
import { formatDuration } from '../../time/duration.js';
import { NOTHING_SPENT, type Spend } from '../cost/estimate.js';
import type { Evidence } from '../cost/likely.js';
import { decode, join } from '../protocol/bytes.js';
import { classify, classifyEmbedded, LONG_WAIT_MS } from '../protocol/outcome.js';
import { limitsOfTier, readLimits } from '../protocol/readings.js';
import type { Refusal } from '../protocol/refusal.js';
import { tapBody } from '../protocol/tap.js';
import { type Changes, NO_CHANGES, rollbackFor } from '../protocol/tolerance.js';
import type { BodyTap, HeaderRecord, Outcome, Reading } from '../protocol/types.js';
import { organizationOf } from '../upstream/account.js';
import type { OutageCause, SendRecord } from '../upstream/health.js';
import type { StateRecorder } from '../upstream/stored-state.js';
import { KeyError } from '../upstream/upstream.js';
import type { Grant } from './admission.js';
import type { Answer, Call, Stop } from './call.js';
import { chargeFor, reachedCap } from './charge.js';
import { keyCauseOf, noteKey, noteOutage } from './health-changes.js';
import { errorCode, neverConnected } from './network-errors.js';
import type { Option } from './option.js';
import { backoffMs, type FailureFacts } from './retry.js';
import type { Receiver } from './types.js';

/**
 * - `awaitingKey`: the upstream's key is being read.
 * - `sent`: no headers have come yet.
 * - `buffering`: the answer is kept from the caller, since it may still prove to be an error that can be retried.
 * - `relaying`: the caller gets the answer as it comes.
 * - `awaitingUsage`: the caller has left after the last output, and the answer is read only for its usage.
 */
type Stage = 'awaitingKey' | 'sent' | 'buffering' | 'relaying' | 'awaitingUsage' | 'over';

/** An attempt that failed before anything was relayed: with the provider's error, or with none. */
export type Failure = FailureFacts & { readonly kind: 'failed' } & (
    | { readonly outcome: Outcome; readonly answer: Answer }
    | { readonly outcome: undefined; readonly refusal: Refusal; readonly isUnsent: boolean }
  );

export type AttemptEnd =
  /** The caller has had the whole answer. `written` resolves when the store knows of the state that it made. */
  | { readonly kind: 'answered'; readonly written: Promise<unknown> | undefined }
  | { readonly kind: 'broken'; readonly error: unknown }
  | Failure
  | Stop;

export interface AttemptResult {
  readonly end: AttemptEnd;
  readonly spend: Spend;
  /** `undefined` if nothing was sent. */
  readonly feedback: Feedback | undefined;
  /** The id under which the provider keeps the answer, and how that stood when we last heard. */
  readonly stored: { readonly id: string; readonly status: 'running' | 'ended' | 'failed' } | undefined;
  /** Set if the attempt began a background answer. It resolves when every process can look that answer up. */
  readonly kept: Promise<void> | undefined;
}

/** Hands the call's hold over to a background answer. It is called just before the caller is given the answer's id. */
type KeepHold = (call: Call, grant: Grant, id: string) => Promise<void>;

const DEFAULT_TIMEOUT_MS = 600_000;
const KEY_TIMEOUT_MS = 10_000;
/** If a caller gives up after this long with no headers, a pool prefers its other upstreams for a while. */
const SUSPECT_SILENCE_MS = 5000;
/** An error larger than this is no API's, and is relayed without being read. */
const LARGEST_ERROR_BYTES = 1024 * 1024;
/**
 * The events before a stream's content are buffered for at most this long, in case an error follows. The time is
 * short because callers need the stream's keep-alive events.
 */
const LONGEST_OPENING_MS = 2000;
/** After a caller has left at the end of the output, the usage is waited for this long. */
const LONGEST_USAGE_WAIT_MS = 5000;
const WENT_WELL = { kind: 'ok', waitMs: undefined, readings: [] } as const;

/**
 * One attempt of a call. It buffers the answer until that is known not to be an error, and then relays it and reads
 * its usage. The endpoint is told of each response at once, so that no other call is sent between a 429 and the pause
 * that it causes.
 */
export class Attempt implements Receiver {
  readonly #call: Call;
  readonly #grant: Grant;
  readonly #option: Option;
  readonly #clock: Clock;
  readonly #keepHold: KeepHold;
  readonly #timeoutMs: number;
  #resolve!: (result: AttemptResult) => void;
  #result: AttemptResult | undefined;
  #stage: Stage = 'awaitingKey';
  #changes: Changes = NO_CHANGES;
  #record: SendRecord | undefined;
  #timer: Timer | undefined;
  #openingTimer: Timer | undefined;
  #isKeyRenewable = false;
  #sentAtMs = 0;
  /** From the attempt's start until the headers came. */
  #latencyMs: number | undefined;
  #answer: Answer | undefined;
  #bufferedBytes = 0;
  #receivedBytes = 0;
  #tap: BodyTap | undefined;
  #state: StateRecorder | undefined;
  #kept: Promise<void> | undefined;
  #lastDataAtMs = 0;

  constructor(call: Call, grant: Grant, keepHold: KeepHold) {
    this.#call = call;
    this.#grant = grant;
    this.#option = grant.option;
    this.#clock = call.services.clock;
    this.#keepHold = keepHold;
    this.#timeoutMs = call.placement.policy.timeoutMs ?? DEFAULT_TIMEOUT_MS;
  }

  run(): Promise<AttemptResult> {
    return new Promise((resolve) => {
      this.#resolve = resolve;
      this.#start();
    });
  }

  /**
   * Ends the attempt at once. It is for a runtime that has dropped the connection, so that nothing awaits `run` any
   * more.
   */
  abandon(stop: Stop): AttemptResult {
    if (this.#stage !== 'over') this.#end(stop, this.#record ? this.#spend('dropped') : NOTHING_SPENT, 'ok');
    return this.#result as AttemptResult;
  }

  #start(): void {
    const { member } = this.#option.destination;
    // The call counts as in flight while it waits for its key. Otherwise an upstream whose key is slow to read would
    // look idle, and a pool would send it every call.
    this.#option.endpoint.noteSent();
    this.#call.onStop(() => this.#stop());
    const key = member?.upstream.settings.key;
    if (this.#call.stopped) {
      this.#stop();
    } else if (!member || typeof key !== 'function') {
      this.#send(key as string | undefined);
    } else {
      const slow = `it took over ${formatDuration(KEY_TIMEOUT_MS)}`;
      this.#timer = this.#clock.setTimer(() => this.#failWithoutKey(slow), KEY_TIMEOUT_MS);
      const wasRefused = member.keyHealth?.cause === 'badKey';
      // In a pool, another upstream takes the call instead.
      this.#isKeyRenewable = !wasRefused && member.pool === undefined;
      member.upstream.readKey(wasRefused).then(
        (current) => this.#send(current),
        (error) => this.#failWithoutKey(error instanceof KeyError ? error.message : undefined),
      );
    }
  }

  #send(key: string | undefined): void {
    if (this.#stage !== 'awaitingKey') return;
    const call = this.#call;
    const { destination, estimate, request, tolerance } = this.#option;
    this.#stage = 'sent';
    this.#timer?.cancel();
    this.#timer = this.#clock.setTimer(() => this.#onTimer(), this.#timeoutMs);
    this.#sentAtMs = this.#clock.steadyNow();
    this.#record = this.#option.health.begin();
    call.attempts++;
    call.upstream = destination.member?.upstream.name;
    try {
      const { rewrite, changes } = call.payload.prepare(
        request,
        call.budgetsAt(destination).length > 0,
        tolerance,
      );
      this.#changes = changes;
      call.addedCap = changes.addedCap;
      call.transport.send({ destination, estimate, key, body: call.payload.original, rewrite }, this);
    } catch (error) {
      this.onError(error);
    }
    call.emit({ type: 'send', attempt: call.attempts, waitedMs: call.waitedMs, upstream: call.upstream });
  }

  onHead(status: number, headers: HeaderRecord): void {
    if (this.#stage !== 'sent') return;
    const { request, destination } = this.#option;
    const { endpoints, scheduler } = this.#call.services;
    this.#stage = 'buffering';
    this.#latencyMs = this.#clock.steadyNow() - this.#sentAtMs;
    if (status < 300 && (request.metering === 'metered' || this.#call.isOwnPoll)) {
      this.#tap = tapBody(request, headers, { hideUsage: this.#changes.streamUsage });
    }
    const mayShrink = this.#tap !== undefined && this.#changes.streamUsage;
    this.#answer = {
      status,
      headers: mayShrink ? withoutLength(headers) : headers,
      chunks: [],
      upstream: this.#call.upstream,
    };
    const organization = organizationOf(headers);
    if (organization) {
      const { account } = destination;
      const regroup = (): void => scheduler.interrupt(({ endpoint }) => endpoint.account.id === account.id);
      void endpoints.noteOrganization(account, organization, regroup);
    }
    if (status >= 400) return;
    const { newState, upstream, placement, services } = this.#call;
    this.#state = newState && services.makers.recorder(newState, upstream, placement.user);
    this.#grant.reservation.attempt?.hear(this.#limitsIn(headers), WENT_WELL);
    if (!this.#tap) this.#relay();
  }

  onData(chunk: Uint8Array): void {
    if (this.#stage === 'over') return;
    if (this.#stage === 'awaitingUsage') {
      this.#tap?.push(chunk);
      if (!this.#isUsageDue) this.#hangUp();
      return;
    }
    this.#lastDataAtMs = this.#clock.steadyNow();
    this.#state?.push(chunk);
    const passed = this.#tap?.push(chunk) ?? chunk;
    this.#receivedBytes += chunk.length;
    this.#call.transport.mayEnd?.(this.#isNearEnd);
    this.#pass(passed);
    if (this.#stage !== 'buffering') return;
    if (this.#tap?.opening === 'error') {
      this.#failWithAnswer();
      this.#call.transport.cancel();
    } else if (this.#tap?.opening === 'content' || this.#bufferedBytes > LARGEST_ERROR_BYTES) {
      this.#relay();
    } else if (this.#tap && this.#option.request.stream) {
      this.#openingTimer ??= this.#clock.setTimer(() => this.#relay(), LONGEST_OPENING_MS);
    }
  }

  onEnd(): void {
    if (this.#stage === 'over') return;
    if (this.#tap) this.#pass(this.#tap.end());
    if (this.#stage === 'buffering' && (!this.#tap || this.#tap.opening === 'error')) {
      this.#failWithAnswer();
      return;
    }
    if (this.#stage === 'buffering') this.#relay();
    if (this.#stage === 'relaying') this.#call.transport.end();
    if (this.#stage === 'relaying' || this.#stage === 'awaitingUsage') this.#endAsAnswered();
  }

  #endAsAnswered(): void {
    const sawError = (this.#answer?.status ?? 0) >= 500 || this.#tap?.error !== undefined;
    this.#end(
      { kind: 'answered', written: this.#state?.written() },
      this.#spend(sawError ? 'failed' : 'whole'),
      sawError ? 'error' : 'ok',
    );
  }

  onError(error: unknown): void {
    const cause = errorCode(error);
    const message = `The provider could not be reached${cause ? ` (${cause})` : ''}.`;
    this.#break(error, 'unreachable', { status: 502, code: 'UPSTREAM_UNREACHABLE', message });
  }

  #onTimer(): void {
    const leftMs = this.#lastDataAtMs + this.#timeoutMs - this.#clock.steadyNow();
    if (this.#stage === 'relaying' && this.#call.placement.policy.timeoutMs === undefined && leftMs > 0) {
      this.#timer = this.#clock.setTimer(() => this.#onTimer(), leftMs);
      return;
    }
    const message = `The provider did not answer within ${formatDuration(this.#timeoutMs)}.`;
    this.#break(new DOMException(message, 'TimeoutError'), 'timeouts', {
      status: 504,
      code: 'UPSTREAM_TIMEOUT',
      message,
    });
    this.#call.transport.cancel();
  }

  #stop(): void {
    if (this.#stage === 'over') return;
    const stop = this.#call.stopped as Stop;
    if (this.#stage !== 'relaying' || stop.kind !== 'aborted' || !this.#isUsageDue) {
      this.#hangUp();
      return;
    }
    this.#stage = 'awaitingUsage';
    this.#timer?.cancel();
    this.#timer = this.#clock.setTimer(() => this.#hangUp(), LONGEST_USAGE_WAIT_MS);
    this.#call.transport.fail(stop.reason);
  }

  /** A caller need not read on after a stream's last event, or after as many bytes as the headers announced. */
  get #isNearEnd(): boolean {
    const tap = this.#tap;
    const announcedBytes = Number(this.#answer?.headers['content-length']);
    return tap !== undefined && (tap.final || tap.output.ended || this.#receivedBytes >= announcedBytes);
  }

  /** Whether the output is over and only its usage is still to come, which costs nothing to wait for. */
  get #isUsageDue(): boolean {
    return this.#tap?.output.ended === true && !this.#tap.final;
  }

  #hangUp(): void {
    const wasSent = this.#stage !== 'awaitingKey';
    // Callers may give up on an upstream that hangs long before its timeout would show it.
    if (this.#stage === 'sent' && this.#clock.steadyNow() - this.#sentAtMs >= SUSPECT_SILENCE_MS)
      this.#option.health.avoid(this.#record as SendRecord);
    const stop = this.#call.stopped as Stop;
    // Some SDKs cancel every stream at its last event.
    const isRelayed = this.#stage === 'relaying' || this.#stage === 'awaitingUsage';
    if (isRelayed && stop.kind === 'aborted' && this.#tap?.final) this.#endAsAnswered();
    else this.#end(stop, wasSent ? this.#spend('dropped') : NOTHING_SPENT, 'ok');
    if (wasSent) this.#call.transport.cancel();
  }

  #break(error: unknown, cause: OutageCause, refusal: Refusal): void {
    if (this.#stage === 'over') return;
    const ending = cause === 'timeouts' ? 'dropped' : 'broken';
    if (this.#stage === 'awaitingUsage') {
      this.#hangUp();
    } else if (this.#stage === 'relaying') {
      this.#end({ kind: 'broken', error }, this.#spend(ending), 'error');
    } else if ((this.#answer?.status ?? 0) >= 400) {
      this.#failWithAnswer();
    } else {
      this.#option.health.failed(this.#record as SendRecord, cause);
      const isUnsent = !this.#answer && neverConnected(error);
      const spend = isUnsent ? NOTHING_SPENT : this.#spend(ending);
      const facts = { keyCause: undefined, rollback: undefined, pausedMs: 0 };
      this.#end({ kind: 'failed', ...facts, outcome: undefined, refusal, isUnsent }, spend, 'error');
    }
  }

  #pass(bytes: Uint8Array): void {
    if (bytes.length === 0) return;
    if (this.#stage === 'relaying') {
      this.#keepIfBackground();
      this.#call.transport.write(bytes);
    } else {
      this.#answer?.chunks.push(bytes);
      this.#bufferedBytes += bytes.length;
    }
  }

  #relay(): void {
    const answer = this.#answer as Answer;
    const { endpoint, destination, history } = this.#option;
    this.#stage = 'relaying';
    this.#openingTimer?.cancel();
    this.#lastDataAtMs = this.#clock.steadyNow();
    endpoint.isThrottling = false;
    if (answer.status < 300) {
      // Only a success proves that our change was the cause, since an error may name a field that is not at fault.
      if (history.rollback?.isGeneral) endpoint.tolerance = history.rollback.tolerance;
      if (destination.member) destination.member.calls++;
      noteKey(this.#call, this.#option, undefined);
    }
    if (answer.status < 500) this.#option.health.answered(this.#record as SendRecord);
    this.#keepIfBackground();
    this.#call.respond({ ...answer, chunks: answer.chunks.splice(0) });
  }

  #keepIfBackground(): void {
    const id = this.#option.request.extras.background ? this.#tap?.id : undefined;
    if (id !== undefined) this.#kept ??= this.#keepHold(this.#call, this.#grant, id);
  }

  #failWithoutKey(detail: string | undefined): void {
    if (this.#stage !== 'awaitingKey') return;
    noteKey(this.#call, this.#option, 'keyUnavailable', detail);
    const refusal = {
      status: 502,
      code: 'UPSTREAM_KEY_UNAVAILABLE',
      message: "The upstream's key could not be read.",
    };
    const facts = { keyCause: 'keyUnavailable', rollback: undefined, pausedMs: 0 } as const;
    this.#end(
      { kind: 'failed', ...facts, outcome: undefined, refusal, isUnsent: true },
      NOTHING_SPENT,
      'error',
    );
  }

  #failWithAnswer(): void {
    const { request, tolerance } = this.#option;
    const { status, headers, chunks, upstream } = this.#answer as Answer;
    const tap = this.#tap;
    if (tap) this.#pass(tap.end());
    const nowMs = this.#clock.now();
    const sent = {
      request,
      origin: this.#option.destination.account.origin,
      body: this.#call.payload.original,
    };
    const outcome = tap
      ? classifyEmbedded(tap.error, nowMs, sent)
      : classify({ status, headers, body: decode(join(chunks)) }, nowMs, sent);
    const pausesAll = this.#grant.reservation.attempt?.hear(tap ? [] : this.#limitsIn(headers), outcome);
    const pausedMs = this.#reportToEndpoint(outcome, pausesAll ?? false);
    const keyCause = keyCauseOf(outcome, this.#option.destination.member?.pool !== undefined);
    if (keyCause) noteKey(this.#call, this.#option, keyCause);
    // The body may have been cut short, by us or on its way.
    const answer = { status, headers: withoutLength(headers), chunks, upstream };
    const isThrottled = outcome.kind === 'throttled' || outcome.kind === 'longWait';
    this.#end(
      {
        kind: 'failed',
        outcome,
        answer,
        keyCause,
        mayRenewKey: keyCause === 'badKey' && this.#isKeyRenewable,
        rollback: rollbackFor(tolerance, this.#changes, outcome),
        pausedMs,
      },
      this.#spend('failed'),
      isThrottled ? 'throttled' : outcome.kind === 'retryable' ? 'error' : 'ok',
    );
  }

  /**
   * Updates the endpoint's counts and health after an error. Returns the length of the pause that this call will wait
   * out in line, or 0 if it must back off by itself.
   */
  #reportToEndpoint({ kind, status, waitMs = 0 }: Outcome, pausesAll: boolean): number {
    const { endpoint } = this.#option;
    const { retry, maxWaitMs, allowsInOutage } = this.#call.placement.policy;
    const record = this.#record as SendRecord;
    if (status === 429) {
      this.#call.throttled++;
      endpoint.throttled++;
      endpoint.isThrottling = true;
    }
    if (waitMs > LONG_WAIT_MS && (kind === 'longWait' || kind === 'retryable'))
      this.#option.health.noteLongWait(record, waitMs);
    else if (kind !== 'throttled' && (status >= 500 || status === 408))
      this.#option.health.failed(record, 'errors');
    else if (status === 403) this.#option.health.avoid(record);
    else this.#option.health.answered(record);
    if (kind !== 'throttled' || !pausesAll) return 0;
    const unstatedMs = backoffMs(retry, 1);
    const pausedMs = waitMs || (unstatedMs < Math.min(maxWaitMs, LONG_WAIT_MS) ? unstatedMs : 0);
    endpoint.learner.pause(pausedMs);
    // Pauses are kept in the store. A call that may be sent while the store is down could miss one, so it backs off
    // by itself.
    return allowsInOutage ? 0 : pausedMs;
  }

  #limitsIn(headers: HeaderRecord): Reading[] {
    return limitsOfTier(readLimits(headers, this.#clock.now()), this.#option.endpoint.tier);
  }

  #spend(ending: Evidence['ending']): Spend {
    const tap = this.#tap;
    this.#call.wasCutShort = tap !== undefined && reachedCap(this.#option.request, tap);
    return chargeFor(this.#option, {
      ending,
      status: this.#answer?.status,
      tap,
      latencyMs: this.#latencyMs ?? 0,
      lastDataMs: this.#lastDataAtMs > 0 ? this.#lastDataAtMs - this.#sentAtMs : undefined,
      elapsedMs: this.#clock.steadyNow() - this.#sentAtMs,
    });
  }

  #end(end: AttemptEnd, spend: Spend, outcome: Feedback['outcome']): void {
    const { endpoint } = this.#option;
    this.#stage = 'over';
    this.#timer?.cancel();
    this.#openingTimer?.cancel();
    const feedback = this.#record && { outcome, latencyMs: this.#latencyMs };
    this.#result = { end, spend, feedback, stored: this.#tap && storedAnswer(this.#tap), kept: this.#kept };
    this.#resolve(this.#result);
    if (this.#record) this.#option.health.end(this.#record);
    endpoint.noteEnded();
    if (this.#record) noteOutage(this.#call, this.#option);
  }
}

function storedAnswer({ id, error, running }: BodyTap): AttemptResult['stored'] {
  return id === undefined ? undefined : { id, status: error ? 'failed' : running ? 'running' : 'ended' };
}

function withoutLength({ 'content-length': _length, ...headers }: HeaderRecord): HeaderRecord {
  return headers;
}
