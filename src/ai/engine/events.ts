import type { CallSpec, EventDetail } from './types.js';

/** Tells the user's listener. A fault in it must not strand the call's leases or the calls behind. */
export function emit({ spec, order }: { spec: CallSpec; order: number }, detail: EventDetail): void {
  try {
    spec.policy.onEvent?.({ id: order, model: spec.request.model, tenant: spec.tenant, ...detail });
  } catch {
    // The listener's errors are its own.
  }
}
