import type { Feedback } from '../../limits/rule.js';
import type { Awaitable, Denial } from '../../stores/store.js';
import type { Spend } from '../cost/estimate.js';
import type { TrackedAttempt } from '../learn/types.js';
import type { Refusal } from '../protocol/refusal.js';
import type { Candidate, Gate, Lease, OwnLimit } from './gate.js';
import { storeFailed } from './refusals.js';

/** The leases that let one call go as one of its candidates. It ends in one `cancel` or `settle`. */
export class Reservation {
  readonly candidate: Candidate;
  leases: Lease[];

  constructor(candidate: Candidate, leases: Lease[] = []) {
    this.candidate = candidate;
    this.leases = leases;
  }

  /** A call that was let through a store's outage has none. */
  get attempt(): TrackedAttempt | undefined {
    return this.leases.find((lease) => lease.attempt)?.attempt;
  }

  /** The limits that callers are told of, as the leases found them. */
  get limits(): OwnLimit[] {
    const limits: OwnLimit[] = [];
    for (const lease of this.leases) if (lease.limits) limits.push(...lease.limits());
    return limits;
  }

  /** Moves the leases at these gates to a reservation of their own. */
  split(gates: readonly Gate[]): Reservation {
    const isMoved = (lease: Lease): boolean => gates.some(({ id }) => id === lease.gate.id);
    const moved = this.leases.filter(isMoved);
    this.leases = this.leases.filter((lease) => !isMoved(lease));
    return new Reservation(this.candidate, moved);
  }

  /** Like `settle`, it returns the store's writes. */
  cancel(): Awaitable<void>[] {
    return this.leases.splice(0).map((lease) => lease.cancel());
  }

  settle(spend: Spend, feedback: Feedback): Awaitable<void>[] {
    return this.leases.splice(0).map((lease) => lease.settle(spend, feedback));
  }
}

/** One call's try for a reservation. */
export interface Try {
  readonly reservation: Reservation;
  /** The gate at which the call has been waiting, if any. */
  readonly bottleneck: Gate | undefined;
  /** The ids of the gates at which its turn has come. */
  readonly hadTurnAt: ReadonlySet<string>;
  readonly lateMs: number;
  readonly allowsInOutage: boolean;
  /**
   * Whether it has all its leases. If not it holds none, and if nothing below says why, it was behind one that was
   * denied.
   */
  isGranted: boolean;
  denied?: { readonly gate: Gate; readonly denial: Denial; readonly ahead: readonly Try[] } | undefined;
  failed?: { readonly gate: Gate; readonly refusal: Refusal };
  /** Why the store failed, also where that did not stop the call. */
  error?: unknown;
}

/**
 * Takes all of each call's leases, or none. A bottleneck is asked first and alone: taking other leases only to give
 * them back would wake the calls that wait for those, which would do the same in turn, for ever. The other gates are
 * asked together, so a shared store needs one round trip for any number of calls.
 */
export async function takeLeases(tries: readonly Try[]): Promise<void> {
  if (tries.some(({ bottleneck }) => bottleneck))
    await askAll(tries, (each, gate) => gate.id === each.bottleneck?.id);
  await askAll(tries, (each, gate) => gate.id !== each.bottleneck?.id);
  for (const each of tries) {
    if (each.isGranted) continue;
    each.reservation.cancel();
    // A denial is no longer true once a call ahead has given its lease back.
    if (!each.denied?.denial.code && each.denied?.ahead.some(({ isGranted }) => !isGranted))
      each.denied = undefined;
  }
}

/** Whether a call that is allowed through a store's outage passes this gate, which failed for this reason. */
export function passesInOutage({ kind }: Gate, { status }: Refusal): boolean {
  return status === 503 && kind !== 'budgets';
}

function askAll(
  tries: readonly Try[],
  isAsked: (each: Try, gate: Gate) => boolean,
): Promise<unknown> | undefined {
  const byGate = new Map<string, { gate: Gate; asking: Try[] }>();
  for (const each of tries) {
    for (const gate of each.reservation.candidate.gates) {
      if (gate.isOpen || !isAsked(each, gate)) continue;
      const group = byGate.get(gate.id);
      if (group) group.asking.push(each);
      else byGate.set(gate.id, { gate, asking: [each] });
    }
  }
  // Limits in memory answer at once, so an endpoint is not asked for the calls that those have denied.
  const groups = [...byGate.values()].sort(
    (a, b) => Number(a.gate.kind === 'endpoint') - Number(b.gate.kind === 'endpoint'),
  );
  const replies = groups.map(({ gate, asking }) => ask(gate, asking)).filter((reply) => reply !== undefined);
  return replies.length > 1 ? Promise.all(replies) : replies[0];
}

function ask(gate: Gate, all: readonly Try[]): Promise<void> | undefined {
  const tries = all.filter(({ isGranted }) => isGranted);
  if (tries.length === 0) return undefined;
  const record = (answers: readonly (Lease | Denial)[]): undefined => {
    for (const [index, each] of tries.entries()) {
      const answer = answers[index];
      if (answer?.allowed) each.reservation.leases.push(answer);
      else each.isGranted = false;
      if (answer && !answer.allowed && (!each.denied || answer.code))
        each.denied = { gate, denial: answer, ahead: tries.slice(0, index) };
    }
  };
  const recordFailure = (error: unknown): undefined => {
    const refusal = storeFailed(error);
    for (const each of tries) {
      each.error = error;
      if (each.allowsInOutage && passesInOutage(gate, refusal)) continue;
      each.isGranted = false;
      each.failed ??= { gate, refusal };
    }
  };
  try {
    const candidates = tries.map(({ reservation }) => reservation.candidate);
    const line = tries.every(({ hadTurnAt }) => hadTurnAt.has(gate.id)) ? 0 : gate.line;
    const answers = gate.take(candidates, (tries[0] as Try).lateMs, line);
    return answers instanceof Promise ? answers.then(record, recordFailure) : record(answers);
  } catch (error) {
    return recordFailure(error);
  }
}
