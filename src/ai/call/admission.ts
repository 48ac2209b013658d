// Decides when and where a call may be sent. It uses these terms:
// - A gate is one set of limits, and a lease is a gate's permission for one call.
// - A call's entry is the leases of its tenant and user. It takes those first, and keeps them for all its attempts.
// - A destination is one place to which the call could go. Each attempt takes the leases of one destination.
// - A backlog is the calls that were already waiting when a provider's outage began.
import { type Refusal, RefusalError } from '../protocol/refusal.js';
import type { Gate } from '../schedule/gate.js';
import type { QueuedCall } from '../schedule/gate-queue.js';
import { Reservation } from '../schedule/reservation.js';
import type { Late, StillWaiting, WaitResult } from '../schedule/wait.js';
import type { Outage } from '../upstream/health.js';
import { Call, type Stop } from './call.js';
import { type Choice, choose, LONGEST_BACKLOG_WAIT_MS, type Preferences } from './choice.js';
import {
  budgetsOf,
  fitTo,
  immediateRefusal,
  type Option,
  optionAt,
  refusalForSpend,
  refusalNow,
  withGates,
} from './option.js';
import { totalBackoffMs } from './retry.js';
import type { Services } from './services.js';
import type { CallSpec, Placement, Transport } from './types.js';

export interface Grant {
  readonly kind: 'granted';
  readonly option: Option;
  readonly reservation: Reservation;
}

/** There is nowhere left to send the call: each destination has failed it or refused it, or has stayed down. */
export interface Exhausted {
  readonly kind: 'exhausted';
  readonly refusal: Refusal | undefined;
  readonly outage: Outage | undefined;
}

/** After a 402, a tenant's calls are checked against its budgets for this long before they may join any line. */
const CHECKS_BUDGET_FIRST_MS = 60_000;
/** A call is part of a backlog only if it began to wait at least this long before the outage. */
const BACKLOG_HEAD_START_MS = 100;

/**
 * The key under which a 402 is remembered. It includes any member, so that the tenant's other members are not slowed.
 */
export function payerOf({ tenant, member }: Placement): string {
  return member === undefined ? tenant : `${tenant}\n${member}`;
}

/** The refusal that a call would get at once if it were made now. Nothing is sent, held or reported. */
export function checkCall(services: Services, spec: CallSpec): Promise<Refusal | undefined> {
  // Admission never touches a call's transport.
  return new Admission(new Call(services, spec, {} as Transport)).check();
}

/** Gets the leases for one call: those of its tenant and user once, and those of one destination for each attempt. */
export class Admission {
  readonly #call: Call;
  readonly #preferences: Preferences;
  #options: readonly Option[] = [];
  #settingsVersion: number;
  /** The leases of its tenant and user, which last for all attempts. */
  #entry: Reservation | undefined;
  /** Its latest place in line. */
  #queued: QueuedCall | undefined;
  /** The budgets' leases, if it has taken those first and is waiting for the rest. */
  #budgetLeases: Reservation | undefined;
  /** Why the destination that was last ruled out would not take the call. */
  #refusal: Refusal | undefined;
  /** Whether it has stood in line before, and so takes its old place again. */
  #isReturning = false;
  /** The gate and attempt of the last `wait` event, which is not repeated when the call only changes its line. */
  #lastWait = '';
  /** When it first had to wait for capacity. It is in wall time, so that it can be compared with an outage's start. */
  #waitingSinceMs = Infinity;
  /** In steady time: when it first failed, or found every destination down. */
  #failingSinceMs = Infinity;

  constructor(call: Call) {
    const { clock, prompts, settingsVersion } = call.services;
    const cached = call.conversation && prompts.find(call.conversation);
    const sinceMs = clock.steadyNow();
    this.#call = call;
    this.#settingsVersion = settingsVersion;
    this.#preferences = {
      cached,
      cacheWaitMs: undefined,
      sinceMs,
      fallbackAtMs: sinceMs + call.placement.fallbackAfterMs,
    };
  }

  /** Waits until the call may be sent, and says where. */
  async next(): Promise<Grant | Exhausted | Stop> {
    const call = this.#call;
    const { clock, scheduler } = call.services;
    if (call.attempts === 0) {
      const preparing = this.#prepare();
      if (preparing) await preparing;
    }
    for (let givesUpAtMs = Infinity; ; ) {
      this.#resolveOptions();
      if (call.stopped) return call.stopped;
      const nowMs = clock.steadyNow();
      const choice = choose(this.#options, this.#preferences, scheduler, nowMs);
      if (!choice || (choice.outage && nowMs >= givesUpAtMs))
        return { kind: 'exhausted', refusal: this.#refusal, outage: choice?.outage };
      givesUpAtMs = choice.outage ? this.#givesUpAtMs(choice.outage) : Infinity;

      const recheckAtMs = Math.min(choice.recheckAtMs, givesUpAtMs);
      let result = await this.#waitFor(choice, recheckAtMs);
      if (result.kind === 'starved')
        result = await this.#waitHoldingMoney(
          result.candidate as Option,
          choice.narrowed?.untilMs,
          recheckAtMs,
        );
      if (call.stopped) {
        if (result.kind === 'granted') result.reservation.cancel();
        return call.stopped;
      }
      if (result.kind === 'granted') return this.#grant(result.reservation);
      if (result.kind === 'never' && result.candidate)
        this.#fitOrRuleOut(result.candidate as Option, result.refusal);
      else if (result.kind === 'late' && choice.narrowed && this.#entry)
        this.#widen(choice.narrowed.by, result);
      else if (result.kind === 'late' && result.isLongWait && this.#preferences.fallbackAtMs > 0)
        this.#widen('fallback', result);
      else if (result.kind === 'never' || result.kind === 'late')
        return { kind: 'refused', refusal: result.refusal };
    }
  }

  /** The refusal that `next` would give at once, if any. It joins no line and takes no lease. */
  async check(): Promise<Refusal | undefined> {
    const { placement, services } = this.#call;
    await this.#fetchStoredSize();
    try {
      for (;;) {
        this.#resolveOptions();
        const choice = choose(
          this.#options,
          this.#preferences,
          services.scheduler,
          services.clock.steadyNow(),
        );
        const option = choice?.options[0];
        if (!option) return this.#refusal;
        const refusal = await refusalNow(option, this.#entryGates, placement.policy);
        if (!refusal) return undefined;
        this.#fitOrRuleOut(option, refusal);
      }
    } finally {
      this.release();
    }
  }

  /** Hears that an attempt failed and another may follow. */
  noteFailure(): void {
    this.#failingSinceMs = Math.min(this.#failingSinceMs, this.#call.services.clock.steadyNow());
    this.#preferences.cached = this.#refusal = undefined;
    this.#isReturning = true;
  }

  /** How long until some destination may be tried again; `undefined` if none is left. */
  nextAttemptInMs(): number | undefined {
    const { scheduler, clock } = this.#call.services;
    const choice = choose(this.#options, this.#preferences, scheduler, clock.steadyNow());
    return choice && (choice.options.length > 0 ? 0 : Math.round(choice.recheckAtMs - clock.steadyNow()));
  }

  /** Whether the call was already waiting for capacity when this outage began. */
  isBacklog({ sinceMs }: Outage): boolean {
    if (this.#call.placement.policy.resendsInOutage) return false;
    return this.#waitingSinceMs + BACKLOG_HEAD_START_MS <= sinceMs;
  }

  /** Settles the call's entry with what it spent, or cancels the entry if nothing was sent. */
  release(): void {
    const { spent, feedback, services, transport } = this.#call;
    const writes = feedback ? this.#entry?.settle(spent, feedback) : this.#entry?.cancel();
    if (writes) transport.settling?.(writes);
    for (const { endpoint } of this.#options) services.endpoints.release(endpoint);
    this.#options = [];
  }

  /** Leaves the line and gives back what it was granted, for a call whose `next` will never return. */
  abandon(): void {
    if (this.#queued) this.#call.services.scheduler.end(this.#queued);
    this.#queued?.reservation?.cancel();
    this.#budgetLeases?.cancel();
  }

  /** Asks the store what must be known before the call joins a line. For most calls that is nothing. */
  #prepare(): Promise<unknown> | undefined {
    const { conversation, placement, services } = this.#call;
    const steps: Promise<unknown>[] = [];
    const size = this.#fetchStoredSize();
    if (size) steps.push(size);
    if (
      conversation?.isFirstTurn === false &&
      placement.destinations.length > 1 &&
      !this.#preferences.cached
    ) {
      steps.push(
        services.prompts.findInFleet(conversation).then((cached) => (this.#preferences.cached = cached)),
      );
    }
    // After a recent 402 the budgets are checked first. Otherwise each call of a tenant with no money left would use
    // up a turn in line, only to be refused.
    const refusedAtMs = services.overBudgetAtMs.get(payerOf(placement)) ?? -Infinity;
    const checkBudget = (): Promise<void> => {
      this.#resolveOptions();
      return this.#stopIfOverBudget();
    };
    if (services.clock.steadyNow() - refusedAtMs < CHECKS_BUDGET_FIRST_MS)
      steps.push(size ? size.then(checkBudget) : checkBudget());
    return steps.length > 0 ? Promise.all(steps) : undefined;
  }

  /** Looks up the size of the stored conversation that the call continues, since a budget's hold must cover it. */
  #fetchStoredSize(): Promise<unknown> | undefined {
    const call = this.#call;
    const { request } = call.payload;
    const isNeeded =
      request.extras.continues && call.placement.destinations.some((each) => call.budgetsAt(each).length > 0);
    return isNeeded ? call.services.sizes.fetch(request) : undefined;
  }

  /** Works out each destination's endpoint, cost and gates, as the settings and the accounts stand now. */
  #resolveOptions(): void {
    const call = this.#call;
    const { endpoints, settingsVersion } = call.services;
    try {
      if (this.#settingsVersion !== settingsVersion) call.placement = call.placeAgain?.() ?? call.placement;
    } catch (error) {
      if (!(error instanceof RefusalError)) throw error;
      call.stop({ kind: 'refused', refusal: error });
    }
    this.#settingsVersion = settingsVersion;
    const former = this.#options;
    this.#options = call.placement.destinations.map((destination) =>
      optionAt(call, destination, this.#preferences.cached, former),
    );
    for (const { endpoint } of former) endpoints.release(endpoint);
    for (const option of this.#options) {
      const refusal = immediateRefusal(option, this.#entryGates);
      if (refusal) this.#ruleOut(option, refusal);
    }
  }

  get #entryGates(): Gate[] {
    return this.#entry ? [] : this.#call.placement.ownScopes.map(({ rates }) => rates);
  }

  /**
   * After a refusal, makes the hold small enough to fit the budget if it can, and otherwise gives up on this
   * destination.
   */
  #fitOrRuleOut(option: Option, refusal: Refusal): void {
    const fit = fitTo(option, refusal);
    if (fit) option.history.fit = fit;
    else this.#ruleOut(option, refusal);
    this.#isReturning ||= fit !== undefined;
  }

  #ruleOut({ history }: Option, refusal: Refusal): void {
    if (history.isRuledOut) return;
    history.isRuledOut = true;
    this.#refusal = refusal;
  }

  /** Opens more destinations to a call that would be late for those that it preferred. */
  #widen(narrowedBy: 'cache' | 'fallback', { refusal }: Late): void {
    const preferences = this.#preferences;
    if (narrowedBy === 'fallback') preferences.fallbackAtMs = 0;
    else if (preferences.cacheWaitMs === undefined) preferences.cacheWaitMs = refusal.retryAfterMs ?? 0;
    else preferences.cached = undefined;
  }

  /** A backlog waits out ten minutes of an outage. Any other call waits for as long as its retries would take. */
  #givesUpAtMs(outage: Outage): number {
    const { placement, services } = this.#call;
    const nowMs = services.clock.steadyNow();
    this.#failingSinceMs = Math.min(this.#failingSinceMs, nowMs);
    if (this.isBacklog(outage))
      return nowMs + outage.sinceMs + outage.failureMs + LONGEST_BACKLOG_WAIT_MS - services.clock.now();
    return this.#failingSinceMs + totalBackoffMs(placement.policy.retry);
  }

  #waitFor({ options, narrowed }: Choice, recheckAtMs: number): Promise<WaitResult> {
    const [first] = options;
    if (!first) return this.#sleepUntil(recheckAtMs);
    if (this.#entryGates.every(({ isOpen }) => isOpen)) this.#entry ??= new Reservation(first);
    return this.#entry
      ? this.#wait(options, narrowed?.untilMs, recheckAtMs)
      : this.#enter(options, recheckAtMs);
  }

  /**
   * Takes the leases of the call's tenant and user, which it keeps while it waits for a destination. Where nobody is
   * waiting it first asks for those and a destination's together, which saves a round trip.
   */
  async #enter(options: readonly Option[], recheckAtMs: number): Promise<WaitResult> {
    const { scheduler, clock } = this.#call.services;
    const gates = this.#entryGates;
    const whole = options.map((option) => withGates(option, gates.concat(option.gates)));
    if (!whole.some((option) => scheduler.isContested(option.gates))) {
      const result = await this.#wait(whole, clock.steadyNow(), Infinity);
      if (result.kind === 'granted') this.#entry = result.reservation.split(gates);
      if (result.kind !== 'late' && result.kind !== 'starved') return result;
    }
    const result = await this.#wait([withGates(options[0] as Option, gates)], Infinity, recheckAtMs);
    if (result.kind !== 'granted') return result;
    this.#entry = result.reservation;
    // Time has passed, so the destinations are chosen again, and the wait for them starts now.
    this.#preferences.sinceMs = clock.steadyNow();
    this.#preferences.fallbackAtMs = clock.steadyNow() + this.#call.placement.fallbackAfterMs;
    return { kind: 'changed' };
  }

  /**
   * Takes the budgets' leases first, and keeps them while it waits for the other gates. It is for a call that needs
   * much of a budget, and has lost that money to smaller calls while it waited for another gate.
   */
  async #waitHoldingMoney(
    option: Option,
    deadlineMs: number | undefined,
    recheckAtMs: number,
  ): Promise<WaitResult> {
    const part = (isMoney: boolean): Option[] => [
      withGates(
        option,
        option.gates.filter(({ kind }) => (kind === 'budgets') === isMoney),
      ),
    ];
    const money = await this.#wait(part(true), deadlineMs, recheckAtMs);
    if (money.kind !== 'granted') return money;
    this.#budgetLeases = money.reservation;
    const rest = await this.#wait(part(false), deadlineMs, recheckAtMs);
    if (rest.kind === 'granted') rest.reservation.leases.push(...money.reservation.leases.splice(0));
    else money.reservation.cancel();
    return rest;
  }

  async #wait(
    candidates: readonly Option[],
    deadlineMs: number | undefined,
    recheckAtMs: number,
  ): Promise<WaitResult> {
    const call = this.#call;
    if (call.stopped) return { kind: 'changed' };
    const { clock, scheduler } = call.services;
    const { policy } = call.placement;
    const joinedAtMs = clock.steadyNow();
    const queued = scheduler.join({
      owner: call.placement,
      order: call.order,
      model: call.payload.request.model,
      candidates,
      deadlineMs: Math.min(deadlineMs ?? Infinity, joinedAtMs + policy.maxWaitMs - call.waitedMs),
      recheckAtMs,
      isReturning: this.#isReturning,
      allowsInOutage: policy.allowsInOutage,
      onStoreFailure: policy.onStoreFailure,
    });
    this.#queued = queued;
    call.onStop(() => scheduler.end(queued));
    const first = await queued.first;
    if (first.kind === 'waiting') this.#onWait(first);
    const result = first.kind === 'waiting' ? await first.result : first;
    call.waitedMs += clock.steadyNow() - joinedAtMs;
    this.#isReturning ||= result.kind === 'changed';
    return result;
  }

  #onWait({ reason, waiting }: StillWaiting): void {
    const call = this.#call;
    const wait = `${call.attempts} ${reason.scope}`;
    if (wait !== this.#lastWait) call.emit({ type: 'wait', ...reason, waiting });
    this.#lastWait = wait;
    if (call.attempts === 0 && reason.limitedBy !== 'outage')
      this.#waitingSinceMs = Math.min(this.#waitingSinceMs, call.services.clock.now());
    // A call takes its hold only at the front of the line. So that it does not wait all that time for a 402, it is
    // checked now against what has been spent.
    void this.#stopIfOverBudget();
  }

  #sleepUntil(atMs: number): Promise<WaitResult> {
    const { clock } = this.#call.services;
    return new Promise((resolve) => {
      const timer = clock.setTimer(() => resolve({ kind: 'changed' }), atMs - clock.steadyNow());
      this.#call.onStop(() => {
        timer.cancel();
        resolve({ kind: 'changed' });
      });
    });
  }

  async #stopIfOverBudget(): Promise<void> {
    const call = this.#call;
    const { attempts } = call;
    const options = this.#options.filter(({ history }) => !history.isRuledOut);
    if (options.some((option) => budgetsOf(option).length === 0)) return;
    const refusal = await refusalForSpend(call, options);
    if (refusal && call.attempts === attempts) call.stop({ kind: 'refused', refusal });
  }

  #grant(reservation: Reservation): Grant {
    this.#call.limits = (this.#entry?.limits ?? []).concat(reservation.limits);
    return { kind: 'granted', option: reservation.candidate as Option, reservation };
  }
}
