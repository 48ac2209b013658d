// Settles an attempt's leases with what it cost, and notes what later calls can learn from its answer.
import { addSpend, NOTHING_SPENT } from '../cost/estimate.js';
import type { Grant } from './admission.js';
import type { AttemptResult } from './attempt.js';
import type { Call } from './call.js';
import type { Option } from './option.js';

/** Returns a promise only if the call makes or polls a background answer. */
export function settle(call: Call, grant: Grant, result: AttemptResult): Promise<void> | undefined {
  const { option, reservation } = grant;
  const { spend, feedback, kept } = result;
  // A poll itself uses nothing, and a background answer is counted by whichever call first shows its usage.
  const isPoll = option.request.polls !== undefined;
  const writes = feedback
    ? reservation.settle(isPoll ? NOTHING_SPENT : spend, feedback)
    : reservation.cancel();
  call.transport.settling?.(writes);
  if (!feedback) return undefined;
  call.addAttempt(isPoll || kept ? NOTHING_SPENT : spend, feedback);
  if (spend.basis === 'billed') noteAnswer(call, option, result);
  const settleAnswer = (): Promise<void> => settleBackground(call, option, result);
  return call.isOwnPoll ? settleAnswer() : kept?.then(settleAnswer);
}

function noteAnswer(
  call: Call,
  { request, endpoint, destination, estimate }: Option,
  { spend, stored }: AttemptResult,
): void {
  const { conversation, services, placement } = call;
  if (conversation)
    services.prompts.note(conversation, endpoint.key, spend.usage, placement.destinations.length > 1);
  const { continues, storesAnswer } = request.extras;
  const isStored = storesAnswer || request.polls !== undefined;
  if ((!isStored && !continues) || call.budgetsAt(destination).length === 0) return;
  services.sizes.note(request, isStored ? stored?.id : undefined, spend.usage);
  // Waiting calls whose hold guessed at this conversation's size can now work it out from the real size.
  if (estimate.storedTokens === undefined)
    services.scheduler.interrupt((each) => each.estimate.request.extras.continues?.id === continues?.id);
}

/** Hands a call's holds to the background answer that it has begun, which may be polled from now on. */
export function keepHold(call: Call, { option, reservation }: Grant, id: string): Promise<void> {
  const { services, transport } = call;
  const { likely } = option.estimate;
  const hold = reservation.split(call.budgetsAt(option.destination));
  return services.background.keep(id, {
    likely,
    settle: (spend) => hold.settle(spend, { outcome: 'ok' }),
    onEstimated: () => transport.charge(call.record(undefined, undefined, likely)),
  });
}

async function settleBackground(call: Call, option: Option, { spend, stored }: AttemptResult): Promise<void> {
  const { background } = call.services;
  if (stored === undefined) return;
  const id = option.request.polls ?? stored.id;
  if (stored.status === 'running') return background.noteRunning(id);
  if (stored.status === 'ended' && spend.basis !== 'billed') return background.noteEndedUnbilled(id);
  const charged = await background.noteBilled(id, spend, (excess) => {
    const writes = call.budgetsAt(option.destination).map((gate) => gate.charge(excess));
    call.transport.settling?.(writes);
  });
  call.spent = addSpend(call.spent, charged);
}
