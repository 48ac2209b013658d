import { TokenweirError } from '../errors.js';
import { type Amounts, type Cost, FREE_CALL_SHARE, type Plan } from '../limits/plan.js';
import { type Gate, isHopeless, LARGEST_ATTEMPT, Line, Waiter } from '../queue/line.js';
import { QueueQuota, type QuotaEntry } from '../queue/quota.js';
import type { Ask, Awaitable, Charge, Decision, Denial } from '../stores/store.js';
import type { Clock, KeepAlive } from '../time/clock.js';
import { isUnrecorded, Lease, unrecordedCharge } from './lease.js';
import type { WaitOptions } from './options.js';
import { waitError } from './refusal.js';
import type { LimiterState } from './state.js';
import { WaitStats } from './stats.js';

interface AcquireRequest {
  readonly plan: Plan;
  readonly cost: Cost;
  readonly amounts: Amounts;
  readonly waitOptions: WaitOptions;
  /** A failure is passed as a rejected promise, so that a waiting call need not keep a `reject` too. */
  resolve(lease: Lease | Promise<never>): void;
}

let arrivals = 0;

/** An `acquire` or `schedule` that stands in a key's line. */
class QueuedAcquire extends Waiter implements Ask {
  readonly line: KeyLine;
  readonly cost: Cost;
  readonly withStatus: boolean;
  readonly resolve: AcquireRequest['resolve'];
  plan: Plan;
  amounts: Amounts;
  lateMs = 0;
  limiterEntry: QuotaEntry<QueuedAcquire> | undefined = undefined;
  keyEntry: QuotaEntry<QueuedAcquire> | undefined = undefined;
  keepAlive: KeepAlive | undefined = undefined;

  constructor(line: KeyLine, { plan, cost, amounts, waitOptions, resolve }: AcquireRequest, nowMs: number) {
    const { priority, tenant = '', weight, timeoutMs, signal } = waitOptions;
    const share = plan.share(amounts) || FREE_CALL_SHARE;
    super({ priority, tenant, weight, user: '', share, order: arrivals++ }, nowMs, timeoutMs, signal);
    this.line = line;
    this.cost = typeof cost === 'number' ? cost : { ...cost };
    this.withStatus = waitOptions.withStatus;
    this.resolve = resolve;
    this.plan = plan;
    this.amounts = amounts;
  }
}

/** All of one limiter's waiting calls. */
export class Waiting {
  readonly quota = new QueueQuota<QueuedAcquire>();
  readonly waits = new WaitStats();
  /**
   * On a shared store nearly every call makes a line and drops it. A `Map` would keep those alive until the next full
   * garbage collection, which makes such calls about a quarter slower. With no prototype, any key is safe here.
   */
  private readonly byKey: Record<string, KeyLine> = Object.create(null);
  private lineCount = 0;

  get lines(): KeyLine[] {
    return Object.values(this.byKey);
  }

  lineOf(key: string): KeyLine | undefined {
    return this.lineCount === 0 ? undefined : this.byKey[key];
  }

  /** The key must have no line. */
  add(key: string, line: KeyLine): void {
    this.byKey[key] = line;
    this.lineCount++;
  }

  /** Does nothing for a line that has gone already. */
  remove(key: string, line: KeyLine): void {
    if (this.byKey[key] !== line) return;
    delete this.byKey[key];
    this.lineCount--;
  }
}

/** The calls that wait on one key of a limiter. It exists only while there are any. */
export class KeyLine implements Gate<QueuedAcquire, Charge> {
  readonly waits = new WaitStats();
  readonly line: Line<QueuedAcquire, Charge>;
  readonly shared: Gate<QueuedAcquire, Charge>['shared'];
  private readonly state: LimiterState;
  private readonly waiting: Waiting;
  private readonly clock: Clock;
  private readonly key: string;
  private readonly quota: QueueQuota<QueuedAcquire> | undefined;
  /** Roughly how long the rates need to let all of the line's calls through. */
  private drainMs = 0;
  private departures = 0;
  /** Once a call is let through an outage the rest follow, without each waiting out the store's deadline. */
  private isStoreDown = false;
  private onProgress: (() => void)[] = [];
  private stopWatching: (() => void) | undefined;

  constructor(state: LimiterState, waiting: Waiting, key: string) {
    this.waiting = waiting;
    this.state = state;
    this.clock = state.clock;
    this.key = key;
    this.quota = state.maxQueuePerKey < Infinity ? new QueueQuota() : undefined;
    const { ledger } = state;
    this.shared = ledger.post && { ledger, key, line: () => state.planOf(key).line };
    this.line = new Line(state.clock, this);
    this.waiting.add(key, this);
  }

  wait(request: AcquireRequest): void {
    const { plan, amounts, waitOptions } = request;
    const call = new QueuedAcquire(this, request, this.clock.steadyNow());
    call.keepAlive = this.clock.keepAlive?.(() =>
      this.line.dismiss(call, new Error('The request has ended')),
    );
    // When the line is full, the tenant with the most calls loses one. A call with no tenant counts under its key.
    call.limiterEntry = this.waiting.quota.enter(waitOptions.tenant ?? this.key, call);
    call.keyEntry = this.quota?.enter(call.tenant, call);
    this.drainMs += plan.drainMs(amounts);
    this.line.join(call);
    const mayBeHopeless = waitOptions.timeoutMs < Infinity || plan.hasBudget || plan.isTooLarge(amounts);
    if (mayBeHopeless && call.stage === 'queued') this.dismissIfHopeless(call);
    this.shed();
  }

  /** Only the front is ever tried, so a call behind it is inspected to find out whether its wait could succeed. */
  private dismissIfHopeless(call: QueuedAcquire): void {
    const check = ({ denial }: { denial: Denial | undefined }): void => {
      if (call.stage === 'queued' && denial && isHopeless(denial, call.deadlineMs - this.clock.steadyNow())) {
        this.line.dismiss(call, waitError(call.plan, call.amounts, denial, this.clock.now()));
      }
    };
    const inspection = this.state.ledger.inspect(this.key, call.plan, call.amounts);
    // If the store is down, the line finds that out when it next moves.
    if (inspection instanceof Promise) inspection.then(check, () => {});
    else check(inspection);
  }

  /**
   * Turns calls away while more wait than the options allow. Calls that only await the store's answer are not waiting
   * for room, so a line that is not blocked may hold more.
   */
  private shed(): void {
    const extraCalls = this.line.denial ? 0 : 4 * LARGEST_ATTEMPT;
    if (this.quota) shed(this.quota, this.state.maxQueuePerKey, extraCalls, 'maxQueuePerKey');
    shed(this.waiting.quota, this.state.maxQueue, extraCalls, 'maxQueue');
  }

  /** Resolves when the calls now in line have gone, or the line is blocked. */
  async caughtUp(): Promise<void> {
    const target = this.departures + this.line.size;
    while (this.departures < target && !this.line.denial) {
      await new Promise<void>((resolve) => this.onProgress.push(resolve));
    }
  }

  /** What to tell a call that would stand behind everyone here. `alone` is its own denial, if it has one. */
  denialBehind(alone: Denial | undefined): Denial | undefined {
    const { denial } = this.line;
    if (!denial || alone?.code) return alone;
    const hintMs = Math.ceil(this.frontWaitMs + this.drainMs);
    return alone && alone.retryAfterMs >= hintMs ? alone : { ...denial, retryAfterMs: hintMs };
  }

  /** Roughly how long until the front call goes. */
  get frontWaitMs(): number {
    return Math.max(1, Math.ceil(Math.min(this.line.wakeInMs, this.line.denial?.retryAfterMs ?? 0)));
  }

  attempt(
    calls: readonly QueuedAcquire[],
    dueAtMs: number,
    hasTurn: boolean,
  ): Awaitable<readonly Decision[]> {
    const plan = this.state.planOf(this.key);
    const nowMs = dueAtMs < Infinity ? this.clock.steadyNow() : 0;
    for (const call of calls) {
      if (call.plan !== plan && !this.reprice(call, plan)) return [];
      call.lateMs = Math.max(0, nowMs - Math.max(dueAtMs, call.joinedAtMs));
    }
    if (this.isStoreDown && !plan.hasBudget) return calls.map(({ amounts }) => unrecordedCharge(amounts));
    return this.state.take(this.key, plan, calls, hasTurn);
  }

  /** The limits changed while the call waited. They may now count a unit that its cost lacks. */
  private reprice(call: QueuedAcquire, plan: Plan): boolean {
    try {
      const amounts = plan.amounts(call.cost);
      this.drainMs += plan.drainMs(amounts) - call.plan.drainMs(call.amounts);
      call.share = plan.share(amounts) || FREE_CALL_SHARE;
      call.amounts = amounts;
      call.plan = plan;
      return true;
    } catch (error) {
      this.line.dismiss(call, error);
      return false;
    }
  }

  admit(call: QueuedAcquire, charge: Charge, nowMs: number): void {
    const waitedMs = nowMs - call.joinedAtMs;
    this.isStoreDown = isUnrecorded(charge);
    this.waits.add(waitedMs);
    this.waiting.waits.add(waitedMs);
    this.depart(call);
    call.resolve(new Lease(this.state, this.key, call.plan, charge, waitedMs, call.keepAlive));
  }

  turnAway(call: QueuedAcquire, reason: unknown): void {
    this.waits.turnedAway++;
    this.waiting.waits.turnedAway++;
    this.depart(call);
    call.keepAlive?.cancel();
    call.resolve(Promise.reject(reason));
  }

  private depart(call: QueuedAcquire): void {
    if (call.limiterEntry) this.waiting.quota.leave(call.limiterEntry);
    if (call.keyEntry) this.quota?.leave(call.keyEntry);
    this.drainMs -= call.plan.drainMs(call.amounts);
    this.departures++;
    this.reportProgress();
  }

  private reportProgress(): void {
    if (this.onProgress.length > 0) for (const resolve of this.onProgress.splice(0)) resolve();
  }

  giveBack(charge: Charge, call: QueuedAcquire): void {
    void new Lease(this.state, this.key, call.plan, charge, 0).cancel();
  }

  errorFor({ plan, amounts }: QueuedAcquire, denial: Denial): TokenweirError {
    return waitError(plan, amounts, denial, this.clock.now());
  }

  onBlocked(): void {
    this.stopWatching ??= this.state.ledger.watch(this.key, () => this.line.wake());
    this.reportProgress();
    // In memory this runs inside `wait`, which sheds only after it has dismissed a hopeless call.
    if (!this.state.ledger.takeSync) this.shed();
  }

  onEmpty(): void {
    this.stopWatching?.();
    this.waiting.remove(this.key, this);
  }
}

function shed(quota: QueueQuota<QueuedAcquire>, bound: number, extraCalls: number, option: string): void {
  while (quota.size > bound + extraCalls) {
    const call = quota.nextToShed as QueuedAcquire;
    const { line, frontWaitMs } = call.line;
    const message = `The line is full: ${option} lets ${bound} calls wait`;
    const details = { limitedBy: line.denial?.limitedBy, retryAfterMs: frontWaitMs };
    line.dismiss(call, new TokenweirError('QUEUE_FULL', message, details));
  }
}
