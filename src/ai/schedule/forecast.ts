// What the queues in which a flow stands say about its calls: whether they must wait, for what, and for how long.
import { LONG_WAIT_MS } from '../protocol/outcome.js';
import type { Candidate, WaitReason } from './gate.js';
import { type Flow, type GateQueue, MAX_PASSES_A_TURN, type QueuedCall } from './gate-queue.js';
import { waitTooLong } from './refusals.js';
import type { Late } from './wait.js';

const STORE_IS_DOWN: WaitReason = { scope: 'store', limitedBy: 'outage' };

/**
 * The result for a call that cannot go within `leftMs`, or `undefined` if it may. Only what is sure counts: a
 * guessed wait never ends a call
 * early. With no deadline a call waits for any of the user's own limits, but for at most ten minutes of a provider's.
 * `callsWaiting` is given for the last call of its flow, which must also wait for those ahead of it.
 */
export function lateness(call: QueuedCall, leftMs: number, callsWaiting?: number): Late | undefined {
  const { flow } = call;
  const { routes } = flow;
  const sureMs = Math.min(...routes.map(({ queue }) => queue.waitMs.sure));
  const isLongWait = sureMs > LONG_WAIT_MS && routes.every(({ queue }) => queue.gate?.kind === 'endpoint');
  if (leftMs === Infinity) return isLongWait ? late(flow, 0, true) : undefined;
  // Counting the calls ahead takes a walk over the queue, which is skipped if there is time even for all that wait.
  const mayBeLate = callsWaiting && sureMs + drainMs(call, MAX_PASSES_A_TURN * callsWaiting) > leftMs;
  const behindMs = mayBeLate ? drainMs(call) : 0;
  return isLate(sureMs + behindMs, leftMs) ? late(flow, behindMs, isLongWait) : undefined;
}

/** Whether a call that has been denied, and must wait for at least `sureMs`, cannot go within `leftMs`. */
export function isLate(sureMs: number, leftMs: number): boolean {
  return leftMs <= 0 || sureMs > leftMs;
}

/** Whether the last call that was tried at each of the flow's queues was denied. */
export function wasDenied({ routes }: Flow): boolean {
  return routes.every(({ queue, entry }) => {
    const { deniedCall, first } = queue;
    return deniedCall && (deniedCall.flow === entry?.route.flow || first !== entry);
  });
}

/** Whether those denials also stand for the flow's calls: each was of its first call, or of one that waits ahead of it. */
export function mustWait({ routes }: Flow): boolean {
  return routes.every(({ queue: { deniedCall, first }, entry }) => {
    return deniedCall?.isGone === false && (deniedCall === entry?.call || first !== entry);
  });
}

/** The least time that the calls ahead need, when each queue in which the flow stands takes its part of them. */
function drainMs({ flow, candidates }: QueuedCall, callsAhead?: number): number {
  const routes = new Map(flow.routes.map((route) => [route.queue, route]));
  let speed = 0;
  for (const [queue, route] of routes)
    speed += 1 / queue.drainMs(route, candidates[route.index] as Candidate, callsAhead);
  return 1 / speed;
}

export function soonestQueue({ routes }: Flow): GateQueue {
  const rank = ({ denial, waitMs }: GateQueue): number =>
    denial?.limitedBy === 'outage' ? Number.MAX_VALUE : waitMs.stated;
  return routes.map(({ queue }) => queue).reduce((best, queue) => (rank(queue) < rank(best) ? queue : best));
}

export function reasonOf(flow: Flow): WaitReason {
  const { gate, denial, outage } = soonestQueue(flow);
  return outage
    ? STORE_IS_DOWN
    : { scope: gate?.scope ?? 'provider', limitedBy: denial?.limitedBy ?? 'spacing' };
}

export function late(flow: Flow, behindMs = 0, isLongWait = false): Late {
  const { outage, waitMs } = soonestQueue(flow);
  const refusal =
    outage?.refusal ?? waitTooLong(reasonOf(flow), Math.max(1, Math.ceil(waitMs.stated + behindMs)));
  return { kind: 'late', isLongWait, refusal: isLongWait ? { ...refusal, retry: false } : refusal };
}
