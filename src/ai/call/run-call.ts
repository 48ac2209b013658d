import { refusal as refusalResponse } from '../protocol/refusal.js';
import { upstreamDown } from '../schedule/refusals.js';
import { Admission, type Exhausted, type Grant, payerOf } from './admission.js';
import { Attempt, type AttemptEnd, type AttemptResult, type Failure } from './attempt.js';
import { type Call, providerRequestIdOf, type Refused } from './call.js';
import { isUnsafeToRepeat } from './repeat-safety.js';
import { decideRetry } from './retry.js';
import { keepHold, settle } from './settle.js';
import type { AttemptCause, AttemptRecord, CallRecord } from './types.js';

interface OpenAttempt {
  readonly grant: Grant;
  readonly attempt: Attempt;
}

/** One call from start to end. Each step resumes after an `await`, and so in the caller's own async context. */
export async function runCall(call: Call, onOver: () => void): Promise<void> {
  const admission = new Admission(call);
  const failures: Failure[] = [];
  let end: AttemptEnd | undefined;
  let open: OpenAttempt | undefined;
  const keepAlive = call.services.clock.keepAlive?.(() => {
    abandon(call, admission, open);
    onOver();
  });
  try {
    while (!end) {
      const grant = await admission.next();
      if (grant.kind !== 'granted') {
        end = grant.kind === 'exhausted' ? giveUp(call, grant, failures) : grant;
        break;
      }
      const sentAtMs = call.services.clock.steadyNow();
      open = { grant, attempt: new Attempt(call, grant, keepHold) };
      const result = await open.attempt.run();
      open = undefined;
      if (result.feedback || result.end.kind === 'failed')
        call.attemptDetails.push(attemptRecord(call, grant, result, sentAtMs));
      const settling = settle(call, grant, result);
      if (settling) await settling;
      if (result.end.kind === 'failed' && planRetry(call, admission, grant, result.end, sentAtMs))
        failures.push(result.end);
      else end = result.end;
    }
  } catch (error) {
    end = { kind: 'broken', error };
  }
  keepAlive?.cancel();
  admission.release();
  await finish(call, end).finally(onOver);
}

/** Settles a call whose request the runtime has ended, so that `runCall` will never resume. */
function abandon(call: Call, admission: Admission, open: OpenAttempt | undefined): void {
  if (open) void settle(call, open.grant, open.attempt.abandon({ kind: 'aborted', reason: undefined }));
  admission.abandon();
  admission.release();
  close(call, call.record('ABORTED'));
}

function attemptRecord(
  call: Call,
  { option }: Grant,
  { end, spend }: AttemptResult,
  sentAtMs: number,
): AttemptRecord {
  const { member, names } = option.destination;
  // A failed attempt's answer is only buffered. Any other has been relayed, and so the call has its status.
  const buffered = end.kind === 'failed' && end.outcome ? end.answer : undefined;
  return {
    upstream: member?.upstream.name,
    model: names?.deployment,
    startedAtMs: call.epochMs(sentAtMs),
    endedAtMs: call.epochMs(),
    status: buffered ? buffered.status : call.status,
    cause: causeOf(end),
    providerRequestId: buffered ? providerRequestIdOf(buffered.headers) : call.providerRequestId,
    usage: spend.usage,
    usd: spend.usd,
    estimatedUsd: spend.estimatedUsd,
  };
}

function causeOf(end: AttemptEnd): AttemptCause | undefined {
  if (end.kind === 'answered') return undefined;
  if (end.kind !== 'failed') return end.kind === 'broken' ? 'broken' : 'aborted';
  if (end.keyCause) return end.keyCause;
  if (!end.outcome) return end.refusal.status === 504 ? 'timeout' : 'unreachable';
  const { kind, status } = end.outcome;
  if (kind === 'neverFits') return 'tooLarge';
  if (kind === 'throttled' || status === 429) return 'throttled';
  return kind === 'retryable' || status >= 500 ? 'providerError' : 'rejected';
}

/** Notes when the failed destination may be tried again, if ever. Returns false if no other should be tried either. */
function planRetry(
  call: Call,
  admission: Admission,
  { option }: Grant,
  failure: Failure,
  sentAtMs: number,
): boolean {
  const { clock } = call.services;
  if (isUnsafeToRepeat(call, failure, clock.steadyNow() - sentAtMs)) return false;
  const { retry, maxWaitMs } = call.placement.policy;
  const { history, endpoint } = option;
  const { outage, probeInMs } = option.health;
  const decision = decideRetry(failure, {
    policy: call.isRepeat ? { ...retry, retries: 0 } : retry,
    retries: history.retries,
    leftMs: maxWaitMs - call.waitedMs,
    probeInMs: outage && admission.isBacklog(outage) ? Math.max(0, probeInMs) : undefined,
    isStillThrottled: endpoint.isThrottling && endpoint.throttled > call.throttled,
    areOthersWaiting: endpoint.calls > endpoint.inFlight + 1,
  });
  if (decision.kind === 'final') return false;
  admission.noteFailure();
  const status = failure.outcome ? failure.outcome.status : failure.refusal.status;
  history.hasFailed =
    status >= 500 || status === 408 || (decision.kind === 'elsewhere' && !failure.outcome?.tooLarge);
  history.rollback = failure.rollback ?? history.rollback;
  history.isRuledOut = decision.kind === 'elsewhere';
  if (decision.kind === 'again') {
    history.retries += Number(!decision.isFree);
    history.notBeforeMs = clock.steadyNow() + decision.delayMs;
  }
  const delayMs = admission.nextAttemptInMs();
  if (delayMs !== undefined)
    call.emit({ type: 'retry', attempt: call.attempts, status, delayMs: delayMs || failure.pausedMs });
  return true;
}

/**
 * Chooses what the caller gets when no destination is left. That is the provider's latest error, and an error about
 * our own key only if there was no other.
 */
function giveUp(call: Call, { refusal, outage }: Exhausted, failures: readonly Failure[]): Failure | Refused {
  if (call.isRepeat || (call.ignoresShouldRetry && call.attempts > 1))
    call.services.repeats.add({ placement: call.placement, body: call.payload.original });
  const failure = failures.findLast(({ keyCause }) => !keyCause);
  const ours = outage ? !failure && upstreamDown(outage) : refusal;
  return ours ? { kind: 'refused', refusal: ours } : (failure ?? (failures.at(-1) as Failure));
}

async function finish(call: Call, end: AttemptEnd): Promise<void> {
  let record: CallRecord | Promise<CallRecord>;
  try {
    record = deliver(call, end);
    if (record instanceof Promise) record = await record;
  } catch (error) {
    record = deliver(call, { kind: 'broken', error }) as CallRecord;
  }
  close(call, record);
}

function close(call: Call, record: CallRecord): void {
  call.payload.release();
  call.transport.close(record);
  if (call.hasListeners) call.emit({ type: 'done', ...record });
}

/** Gives the caller its ending, unless it has had that already. */
function deliver(call: Call, end: AttemptEnd): CallRecord | Promise<CallRecord> {
  const { transport } = call;
  switch (end.kind) {
    case 'answered':
      return end.written ? end.written.then(() => call.record()) : call.record();
    case 'broken':
      transport.fail(end.error);
      return call.record('BODY_BROKEN');
    case 'aborted':
      transport.fail(end.reason);
      return call.record('ABORTED');
    case 'refused':
      if (call.status === undefined) return refuse(call, end);
      return deliver(call, { kind: 'aborted', reason: new Error(end.refusal.message) });
    case 'failed': {
      // The caller's SDK is told not to retry, since we have retried already or a retry would not help.
      if (!end.outcome) return refuse(call, { kind: 'refused', refusal: { ...end.refusal, retry: false } });
      const { answer, outcome } = end;
      const isFinal = outcome.kind !== 'failed' && answer.status >= 400;
      call.respond(
        isFinal ? { ...answer, headers: { ...answer.headers, 'x-should-retry': 'false' } } : answer,
      );
      transport.end();
      return call.record(answer.status < 400 ? 'ERROR_IN_BODY' : undefined);
    }
  }
}

async function refuse(call: Call, { refusal }: Refused): Promise<CallRecord> {
  const { services, placement, payload, transport } = call;
  call.status = refusal.status;
  if (refusal.code === 'BUDGET_EXHAUSTED')
    services.overBudgetAtMs.set(payerOf(placement), services.clock.steadyNow());
  const reported = placement.ownScopes.filter(
    ({ definition }) => definition.isReported && refusal.status < 500,
  );
  const gates = reported.flatMap(({ rates, budgets }) => [rates, budgets]).filter(({ isOpen }) => !isOpen);
  call.limits =
    gates.length > 0 ? (await Promise.all(gates.map((gate) => services.inspect(gate)))).flat() : [];
  transport.refuse(refusalResponse(payload.request.dialect, refusal), call.report);
  return call.record(refusal.code, refusal);
}
