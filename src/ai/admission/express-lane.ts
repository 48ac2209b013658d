import { andThen } from './awaitable.js';
import { type Bid, cancelAll, takePermits } from './leases.js';
import type { Applicant, Stop } from './types.js';

/** Saves a call that finds nobody waiting a round trip, by asking for its permits to enter and to be sent together. */
export class ExpressLane {
  #isTaken = false;

  /** Returns false if it does not take the call. It calls `onDenied`, holding nothing, for one that must line up after all. */
  take(call: Applicant, sendingStops: readonly Stop[], onDenied: () => void): boolean {
    const entryStops: Stop[] = call.spec.ownScopes.map(({ rates }) => rates).filter(({ isOpen }) => !isOpen);
    if (this.#isTaken || entryStops.length === 0) return false;
    this.#isTaken = true;
    let hasLeft = false;
    call.leaveLine = (): void => {
      hasLeft = true;
    };
    const stops = [...entryStops, ...sendingStops];
    const route = { stops, bottleneck: undefined, mayGoOn: () => true, holdsMoney: true, lateMs: 0 };
    void andThen(takePermits([call], route), (bids) => {
      const { allowed, permits, outage } = (bids as Bid[])[0] as Bid;
      this.#isTaken = false;
      call.leaveLine = undefined;
      if (hasLeft) {
        if (allowed) cancelAll(permits);
      } else if (allowed) {
        call.leases.addEntry(permits.filter(({ stop }) => entryStops.includes(stop)));
        call.leases.beginAttempt(permits.filter(({ stop }) => !entryStops.includes(stop)));
        call.onAdmitted();
      } else if (outage) {
        call.onRejected(outage);
      } else {
        onDenied();
      }
    });
    return true;
  }
}
