import { invalid } from '../errors.js';
import { type GrantOptions, readGrants } from '../limits/grant.js';
import type { Amounts, ByUnit, CheckedUnits, Cost, Limits, Plan, Statuses } from '../limits/plan.js';
import type { Decision, Denial, Inspection, Ledger } from '../stores/store.js';
import { type Duration, parseDuration } from '../time/duration.js';
import { KeyLine, Waiting } from './key-line.js';
import { Lease } from './lease.js';
import {
  type AcquireOptions,
  DEFAULT_WAIT_OPTIONS,
  type LimiterOptions,
  readWaitOptions,
  type TryOptions,
} from './options.js';
import { Refusal } from './refusal.js';
import { checkKey, LimiterState } from './state.js';
import { type LineStats, WaitStats } from './stats.js';
import { runTask, type Task } from './task.js';

/** Named limits, with their usage kept for each key. One decision is about one key and all its limits. */
export class Limiter<Named extends Limits = Limits> {
  private readonly state: LimiterState;
  private readonly waiting = new Waiting();

  /** @internal */
  constructor(options: LimiterOptions) {
    this.state = new LimiterState(options);
  }

  /** Whether usage is in this process's memory, so that `tryAcquireSync` can be used. */
  get isInMemory(): boolean {
    return this.state.ledger.takeSync !== undefined;
  }

  /** A lease if the cost fits now and nobody waits on the key, and otherwise a refusal. */
  async tryAcquire<Given extends ByUnit = ByUnit>(
    key: string,
    cost?: number | CheckedUnits<Given, Named>,
    options?: TryOptions,
  ): Promise<Lease<Named> | Refusal> {
    const plan = this.state.planOf(key);
    const amounts = plan.amounts(cost);
    const decision = this.isInMemory
      ? this.decideInMemory(key, plan, amounts, options)
      : await this.decideInStore(key, plan, amounts, options);
    return this.answer(key, plan, decision);
  }

  /** `tryAcquire` without the promise, on the memory store alone. */
  tryAcquireSync<Given extends ByUnit = ByUnit>(
    key: string,
    cost?: number | CheckedUnits<Given, Named>,
    options?: TryOptions,
  ): Lease<Named> | Refusal {
    if (!this.isInMemory) throw invalid("tryAcquireSync's store", 'the memory store', 'shared');
    const plan = this.state.planOf(key);
    return this.answer(key, plan, this.decideInMemory(key, plan, plan.amounts(cost), options));
  }

  private decideInMemory(
    key: string,
    plan: Plan,
    amounts: Amounts,
    options: TryOptions | undefined,
  ): Decision {
    const withStatus = options?.status === true;
    const ledger = this.state.ledger as Required<Ledger>;
    const keyLine = this.waiting.lineOf(key);
    // A line whose timer is late may be able to move, and may then be gone.
    keyLine?.line.wake();
    const behind =
      keyLine && refuseBehind(keyLine, ledger.inspect(key, plan, amounts) as Inspection, withStatus);
    return behind ?? ledger.takeSync(key, plan, amounts, withStatus, 0, options?.mayRelease);
  }

  private async decideInStore(
    key: string,
    plan: Plan,
    amounts: Amounts,
    options: TryOptions | undefined,
  ): Promise<Decision> {
    const { state } = this;
    const ask = { amounts, lateMs: 0, withStatus: options?.status === true, mayRelease: options?.mayRelease };
    const keyLine = this.waiting.lineOf(key);
    if (keyLine) await keyLine.caughtUp();
    let behind: Decision | undefined;
    try {
      if (keyLine?.line.denial)
        behind = refuseBehind(keyLine, await state.ledger.inspect(key, plan, amounts), ask.withStatus);
    } catch (error) {
      behind = state.allowInOutage(error, plan, amounts);
    }
    return behind ?? ((await state.take(key, plan, [ask]))[0] as Decision);
  }

  private answer(key: string, plan: Plan, decision: Decision): Lease<Named> | Refusal {
    return decision.allowed ? new Lease(this.state, key, plan, decision, 0) : new Refusal(plan, decision);
  }

  /** Waits its turn and resolves to a lease. Rejects at once if waiting is no use, and charges nothing if it rejects. */
  acquire<Given extends ByUnit = ByUnit>(
    key: string,
    cost?: number | CheckedUnits<Given, Named>,
    options?: AcquireOptions,
  ): Promise<Lease<Named>>;
  acquire(key: string, cost: Cost = 1, options?: AcquireOptions): Promise<Lease> {
    return new Promise((resolve) => {
      const { state } = this;
      const plan = state.planOf(key);
      const amounts = plan.amounts(cost);
      const waitOptions = options === undefined ? DEFAULT_WAIT_OPTIONS : readWaitOptions(options);
      if (waitOptions.signal?.aborted) throw waitOptions.signal.reason;
      const keyLine = this.waiting.lineOf(key);
      const decision = keyLine
        ? undefined
        : state.ledger.takeSync?.(key, plan, amounts, waitOptions.withStatus);
      if (decision?.allowed) resolve(new Lease(state, key, plan, decision, 0));
      else
        (keyLine ?? new KeyLine(state, this.waiting, key)).wait({
          plan,
          cost,
          amounts,
          waitOptions,
          resolve,
        });
    });
  }

  /**
   * Runs `task` under a lease, which then settles as charged unless the task has settled it.
   * `adaptive` hears the task's latency, and an error with `status` 429 as throttling.
   */
  schedule<Result, Given extends ByUnit = ByUnit>(
    key: string,
    cost: number | CheckedUnits<Given, Named> | undefined,
    task: Task<Result, Named>,
    options?: AcquireOptions,
  ): Promise<Result> {
    if (typeof task !== 'function') return Promise.reject(invalid('The task', 'a function', task));
    return this.acquire<Given>(key, cost, options).then((lease) => runTask(task, lease, this.state.clock));
  }

  /** How each of the key's limits stands. Charges nothing. */
  async peek(key: string): Promise<Statuses<Named>> {
    const plan = this.state.planOf(key);
    return plan.byName<Named>((await this.state.ledger.inspect(key, plan)).statuses);
  }

  /** The milliseconds until this cost would pass: what a refusal would state, or 0. Charges nothing. */
  async waitTime<Given extends ByUnit = ByUnit>(
    key: string,
    cost?: number | CheckedUnits<Given, Named>,
  ): Promise<number> {
    const plan = this.state.planOf(key);
    const { denial } = await this.state.ledger.inspect(key, plan, plan.amounts(cost), plan.line);
    return (this.waiting.lineOf(key)?.denialBehind(denial) ?? denial)?.retryAfterMs ?? 0;
  }

  /** Lets nothing through on the key for this long. It never shortens a pause that is under way. */
  async pause(key: string, duration: Duration): Promise<void> {
    checkKey(key);
    await this.state.ledger.pause(key, parseDuration(duration, 'A pause'));
    this.waiting.lineOf(key)?.line.wake();
  }

  async resume(key: string): Promise<void> {
    checkKey(key);
    await this.state.ledger.resume(key);
  }

  /**
   * Adds credit, which the key's budgets in that unit spend once their own allowance is gone.
   * Resolves to false, and adds nothing, if a grant with this `id` was made before.
   */
  async grant<Given extends ByUnit>(
    key: string,
    amount: CheckedUnits<Given, Named>,
    options: GrantOptions = {},
  ): Promise<boolean> {
    const { ledger, clock } = this.state;
    const grants = readGrants(amount, options, clock.now());
    const error = this.state.planOf(key).misspelling(amount);
    if (error) throw error;
    return (await Promise.all(grants.map((grant) => ledger.grant(key, grant)))).includes(true);
  }

  /** Forgets the key's usage and pause, but not its credit. Leases from before it have nothing left to refund. */
  async reset(key: string): Promise<void> {
    await this.state.ledger.reset(key, this.state.planOf(key));
  }

  /**
   * Replaces the limits of one key, or of every key that has none of its own. `null` returns a key to the
   * common limits. A limit that keeps its name, kind and unit keeps its usage, except that a budget whose period
   * has a new length counts from zero.
   */
  async setLimits(limits: Limits | null, key?: string): Promise<void> {
    const { state } = this;
    const plan = limits === null && key !== undefined ? undefined : state.planFrom(limits as Limits);
    if (key === undefined) {
      state.plan = plan as Plan;
      state.ledger.advanceAll?.((each) => state.planOf(each));
      for (const { line } of this.waiting.lines) line.wake();
      return;
    }
    checkKey(key);
    if (plan) state.keyPlans.set(key, plan);
    else state.keyPlans.delete(key);
    this.waiting.lineOf(key)?.line.wake();
    await state.ledger.inspect(key, state.planOf(key));
  }

  /** The limits in force for a key, or the common ones. */
  limits(key?: string): Limits {
    return (key === undefined ? this.state.plan : this.state.planOf(key)).limits;
  }

  /** This process's waiting calls: all of them since the start, or one key's since its line formed. */
  stats(key?: string): LineStats {
    if (key === undefined) return this.waiting.waits.report(this.waiting.quota.size, undefined);
    const keyLine = this.waiting.lineOf(key);
    return (keyLine?.waits ?? new WaitStats()).report(
      keyLine?.line.size ?? 0,
      keyLine?.line.denial?.limitedBy,
    );
  }
}

/** A call that does not wait never passes those that do. */
function refuseBehind(
  keyLine: KeyLine,
  { denial, statuses }: Inspection,
  withStatus: boolean,
): Denial | undefined {
  const behind = keyLine.denialBehind(denial);
  return behind && { ...behind, statuses: withStatus ? statuses : undefined };
}

export function createLimiter<Named extends Limits = Limits>(options: LimiterOptions<Named>): Limiter<Named> {
  return new Limiter(options);
}
