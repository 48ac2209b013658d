import type { Denial, Ledger } from '../../stores/store.js';
import type { Clock } from '../../time/clock.js';
import type { LineSnapshot, OwnLimit, WaitReason } from '../engine/types.js';
import { Aside } from './aside.js';
import { OneAtATime } from './awaitable.js';
import { CallLine, type LineKind } from './call-line.js';
import { ExpressLane } from './express-lane.js';
import { moneyStops } from './leases.js';
import { isOverBudget, overBudget, unknownCost } from './rejections.js';
import type { ScopeStop } from './scope-stop.js';
import { Turnstile } from './turnstile.js';
import type { Applicant, Permit, Rejection, Stop } from './types.js';

/**
 * Leads calls from line to line: the user's, the tenant's, and then the one for their model, in which they
 * wait again before each retry. A line that is denied waits at that stop's turnstile, with the other lines under
 * the same limit. A call that is denied money waits aside.
 */
export class Lobby {
  readonly ledger: Ledger;
  readonly clock: Clock;
  readonly turnstiles = new Map<string, Turnstile>();
  /** Lines that compete try one at a time. Two that each took what the other lacks could try for ever. */
  readonly contests = new OneAtATime();
  /** Calls that have come back from waiting for money, and where they waited. */
  readonly scouts = new Map<Applicant, Aside>();
  readonly #express = new ExpressLane();
  readonly #lines = new Map<string, CallLine>();
  readonly #asides = new Map<string, Aside>();
  readonly #inspections = new Map<string, Promise<OwnLimit[]>>();

  constructor(ledger: Ledger, clock: Clock) {
    this.ledger = ledger;
    this.clock = clock;
  }

  /** A new call. It ends in `onAdmitted` or `onRejected`, unless it is withdrawn. */
  enter(call: Applicant): void {
    const rejection = refuseOnSight(call);
    if (rejection) {
      call.onRejected(rejection);
      return;
    }
    const lineUp = (): void => this.#enterFrom(call, 0);
    const isWorthHurrying = !this.ledger.takeSync && this.#lines.size === 0 && this.#asides.size === 0;
    if (!isWorthHurrying || !this.#express.take(call, sendingStops(call), lineUp)) lineUp();
  }

  #enterFrom(call: Applicant, index: number): void {
    const stop = call.spec.ownScopes[index]?.rates;
    if (!stop) this.#lastLineOf(call).join(call);
    else if (stop.isOpen) this.#enterFrom(call, index + 1);
    else this.#lineOf({ id: stop.id, stops: [stop], isLast: false, model: undefined }).join(call);
  }

  /** Puts a call back in its place in the line for its model. */
  comeBack(call: Applicant): void {
    this.#lastLineOf(call).join(call, true);
  }

  #lastLineOf(call: Applicant): CallLine {
    const stops = sendingStops(call);
    const id = stops.map((stop) => stop.id).join('\n');
    return this.#lineOf({ id, stops, isLast: true, model: call.spec.request.model });
  }

  /** Every call that ends is withdrawn, wherever it is. */
  withdraw(call: Applicant): void {
    call.leaveLine?.();
    this.endScouting(call);
  }

  passed(call: Applicant, { kind }: CallLine, permits: readonly Permit[]): void {
    if (kind.isLast) {
      call.leases.beginAttempt(permits);
      call.onAdmitted();
      this.endScouting(call);
    } else {
      call.leases.addEntry(permits);
      this.#enterFrom(call, call.spec.ownScopes.findIndex(({ rates }) => rates.id === kind.id) + 1);
    }
  }

  /** Money is held only at the front of the line, so a call further back is checked against what is spent. */
  waits(call: Applicant, reason: WaitReason, waiting: number): void {
    call.onWait(reason, waiting);
    for (const stop of moneyStops(call)) {
      void this.inspect(stop).then((limits) => {
        const exhausted = limits.find((limit) => isOverBudget(call, limit));
        if (exhausted && call.leaveLine) call.onRejected(overBudget(call, exhausted));
      });
    }
  }

  /** How a stop's limits stand, in one step for all who ask at once. Nothing while the store is down. */
  inspect(stop: ScopeStop): Promise<OwnLimit[]> {
    let inspection = this.#inspections.get(stop.id);
    if (!inspection) {
      inspection = stop
        .inspect()
        .catch(() => [])
        .finally(() => this.#inspections.delete(stop.id));
      this.#inspections.set(stop.id, inspection);
    }
    return inspection;
  }

  #lineOf(kind: LineKind): CallLine {
    let line = this.#lines.get(kind.id);
    if (!line) {
      line = new CallLine(this, kind);
      this.#lines.set(kind.id, line);
    }
    return line;
  }

  close(line: CallLine): void {
    if (this.#lines.get(line.kind.id) === line) this.#lines.delete(line.kind.id);
  }

  turnstileAt({ id, key }: Stop, denial: Denial): Turnstile {
    let turnstile = this.turnstiles.get(id);
    if (!turnstile) {
      turnstile = new Turnstile(this.ledger, key, denial, () => this.turnstiles.delete(id));
      this.turnstiles.set(id, turnstile);
      // Room may have come free while the denial was on its way, before anyone watched.
      turnstile.wake();
    }
    return turnstile;
  }

  asideAt(stop: ScopeStop, { kind }: CallLine): Aside {
    const id = asideId(stop, kind);
    let aside = this.#asides.get(id);
    if (!aside) {
      const created = new Aside(this, stop, kind.model, () => {
        if (this.#asides.get(id) === created) this.#asides.delete(id);
      });
      this.#asides.set(id, created);
      aside = created;
    }
    return aside;
  }

  asideThatStops(call: Applicant, { kind }: CallLine): Aside | undefined {
    if (this.#asides.size === 0) return undefined;
    const asides = moneyStops(call).map((stop) => this.#asides.get(asideId(stop, kind)));
    return asides.find((aside) => aside?.stops(call));
  }

  endScouting(call: Applicant): void {
    const aside = this.scouts.get(call);
    if (!aside) return;
    this.scouts.delete(call);
    aside.scoutGone();
  }

  wake(id: string): void {
    this.turnstiles.get(id)?.wake();
  }

  /** Tries every line again, as when limits have changed. */
  wakeAll(): void {
    for (const place of [...this.turnstiles.values(), ...this.#asides.values()]) place.wake();
  }

  snapshot(): LineSnapshot[] {
    return [...this.#lines.values(), ...this.#asides.values()].flatMap((line) => line.snapshot() ?? []);
  }
}

function sendingStops({ spec, provider }: Applicant): Stop[] {
  return [...spec.sharedScopes.map(({ rates }) => rates), provider];
}

function asideId(stop: Stop, { id }: LineKind): string {
  return `${stop.id}\n${id}`;
}

/** The answer to a call that no wait would help. */
function refuseOnSight(call: Applicant): Rejection | undefined {
  const { request, ownScopes, sharedScopes, allowsUnknownCost } = call.spec;
  if (!allowsUnknownCost && !call.quote.price) {
    const needsPrice = ({ plan }: ScopeStop): boolean =>
      plan?.rules.some(
        ({ unit }) => unit === 'usd' || (unit !== 'requests' && request.metering !== 'metered'),
      ) ?? false;
    if (moneyStops(call).some(needsPrice)) return unknownCost(request);
  }
  for (const { rates } of [...ownScopes, ...sharedScopes]) {
    const rejection = rates.tooLarge(call);
    if (rejection) return rejection;
  }
  return call.provider.tooLarge(call);
}
