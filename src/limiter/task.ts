import type { Clock } from '../time/clock.js';
import type { Lease } from './lease.js';

export type Task<Result> = (lease: Lease) => Result | Promise<Result>;

/** Someone who awaits a lease or, with a task, that task's result. */
export interface Caller {
  readonly task: Task<unknown> | undefined;
  resolve(result: unknown): void;
  reject(reason: unknown): void;
}

export function handOver(lease: Lease, caller: Caller, clock: Clock): void {
  if (caller.task) void runTask(caller.task, lease, clock, caller);
  else caller.resolve(lease);
}

/** Runs a task once the present step is over, settles its lease with how it went, and only then answers the caller. */
async function runTask(task: Task<unknown>, lease: Lease, clock: Clock, caller: Caller): Promise<void> {
  await undefined;
  const startMs = clock.steadyNow();
  try {
    const result = await task(lease);
    const written = lease.release({ outcome: 'ok', latencyMs: clock.steadyNow() - startMs });
    if (written) await written;
    caller.resolve(result);
  } catch (error) {
    const isThrottled = (error as { status?: unknown } | undefined)?.status === 429;
    await lease.release({ outcome: isThrottled ? 'throttled' : 'error' });
    caller.reject(error);
  }
}
