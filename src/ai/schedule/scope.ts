import { invalid } from '../../errors.js';
import { PeriodicRule } from '../../limits/periodic.js';
import { type Amounts, type Limits, Plan } from '../../limits/plan.js';
import type { Feedback, Limit, LimitStatus, Rule } from '../../limits/rule.js';
import type { Awaitable, Charge, Decision, Denial, Ledger } from '../../stores/store.js';
import { HOUR_MS } from '../../time/duration.js';
import { type Spend, UNITS, type Units, unitsSpent } from '../cost/estimate.js';
import { LONG_WAIT_MS } from '../protocol/outcome.js';
import type { Refusal } from '../protocol/refusal.js';
import type { Candidate, Gate, Lease, OwnLimit, Rate } from './gate.js';
import { allowanceSpent, neverFits, type OverBudget, overBudget } from './refusals.js';

function isMoney({ kind, unit }: Limit): boolean {
  return kind === 'budget' || unit === 'usd';
}

/**
 * A scope's limits, checked and split in two. A tenant's rates are taken before its call waits for a provider, but
 * its money only when the call can be sent.
 */
export class ScopeLimits {
  readonly rates: Plan | undefined;
  readonly budgets: Plan | undefined;
  /** The same for limits with the same names, kinds and numbers. */
  readonly fingerprint: string;

  constructor(limits: Limits) {
    const { names, rules } = new Plan(limits);
    const entries = rules.map((rule, index) => [names[index] as string, rule] as const);
    for (const [name, { unit = 'requests' }] of entries) {
      if (UNITS.some((known) => known === unit)) continue;
      throw invalid(`The unit of ${JSON.stringify(name)}`, `one of ${UNITS.join(', ')}`, unit);
    }
    const planOf = (part: typeof entries): Plan | undefined =>
      part.length > 0 ? new Plan(Object.fromEntries(part)) : undefined;
    this.rates = planOf(entries.filter(([, rule]) => !isMoney(rule)));
    this.budgets = planOf(entries.filter(([, rule]) => isMoney(rule)));
    const describe = (rule: Rule): unknown => [
      rule.kind,
      rule.unit,
      rule.limit,
      rule.capacity,
      rule.perMs,
      rule.periodId,
      rule instanceof PeriodicRule && rule.anchorMs,
    ];
    this.fingerprint = JSON.stringify(
      [this.rates, this.budgets].map((plan) => plan && [plan.names, plan.rules.map(describe)]),
    );
  }
}

/** What a scope has in common with those that `each` makes of it. */
export interface ScopeDefinition {
  readonly ledger: Ledger;
  /** As messages show it, such as `tenant support`. */
  name: string;
  /** Tells apart scopes of one key that are given different limits, so that each goes by its own. */
  readonly variant: string;
  /** Whether they are a tenant's or a user's. Only those can be allowances. */
  readonly isOwn: boolean;
  /** Whether callers are told how these limits stand. */
  readonly isReported: boolean;
  limits: ScopeLimits;
}

/** Limits, and whose usage they count. Scopes with one key share their usage, in any process. */
export class Scope {
  readonly definition: ScopeDefinition;
  readonly rates: ScopeGate;
  readonly budgets: ScopeGate;
  /** Set if `each` made it: of which scope, and for whom. */
  readonly origin: { readonly scope: Scope; readonly id: string } | undefined;
  readonly #key: string;

  constructor(definition: ScopeDefinition, key: string, origin?: Scope['origin']) {
    this.origin = origin;
    this.definition = definition;
    this.#key = key;
    this.rates = new ScopeGate(definition, 'rates', `rates ${key}`);
    this.budgets = new ScopeGate(definition, 'budgets', `money ${key}`);
  }

  /** A scope that counts one member, user or model apart. Its usage is the same whether or not it has `own` limits. */
  each(id: string, own?: { name: string; limits: Limits }): Scope {
    let { definition } = this;
    if (own) {
      const limits = new ScopeLimits(own.limits);
      definition = { ...definition, name: own.name, limits, variant: limits.fingerprint };
    }
    return new Scope(definition, this.#key + JSON.stringify(id), { scope: this, id });
  }

  /** How its limits stand. Charges nothing. */
  async inspect(): Promise<OwnLimit[]> {
    return (await Promise.all([this.rates.inspect(), this.budgets.inspect()])).flat();
  }
}

function amountIn({ unit }: Rule, cost: Units): number {
  return unit === undefined ? 1 : cost[unit as keyof Units];
}

/** What a budget is charged for a call whose process dies. */
function likelyAmounts({ rules }: Plan, { estimate }: Candidate): Amounts {
  const likely = unitsSpent(estimate.likely, 1);
  return rules.map((rule) => amountIn(rule, likely));
}

/** One part of a scope: its rates and concurrency, or its money. It always goes by the scope's latest limits. */
export class ScopeGate implements Gate {
  readonly definition: ScopeDefinition;
  readonly kind: 'rates' | 'budgets';
  readonly key: string;
  readonly id: string;

  constructor(definition: ScopeDefinition, kind: 'rates' | 'budgets', key: string) {
    this.definition = definition;
    this.kind = kind;
    this.key = key;
    this.id = key + definition.variant;
  }

  get scope(): string {
    return this.definition.name;
  }

  get plan(): Plan | undefined {
    return this.definition.limits[this.kind];
  }

  get isOpen(): boolean {
    return this.plan === undefined;
  }

  get line(): number {
    // Limits that only this process counts have no place in a fleet's line.
    return this.definition.ledger.post ? (this.plan?.line ?? 0) : 0;
  }

  take(candidates: readonly Candidate[], lateMs: number, line: number): Awaitable<(Lease | Denial)[]> {
    const plan = this.plan as Plan;
    const { ledger, isReported } = this.definition;
    const withStatus = isReported || this.kind === 'budgets';
    const asks = candidates.map((candidate) => ({
      amounts: this.#amounts(plan, candidate),
      likely: this.kind === 'budgets' ? likelyAmounts(plan, candidate) : undefined,
      lateMs,
      withStatus,
    }));
    const answer = (decisions: Decision[]): (Lease | Denial)[] =>
      decisions.map((one) => (one.allowed ? new ScopeLease(this, plan, one) : this.#interpret(plan, one)));
    const decisions = ledger.take(this.key, plan, asks, line);
    return decisions instanceof Promise ? decisions.then(answer) : answer(decisions);
  }

  /** The denial that a `take` would get now. Charges nothing. */
  async denial(candidate: Candidate): Promise<Denial | undefined> {
    const plan = this.plan as Plan;
    const { ledger } = this.definition;
    const { denial, statuses } = await ledger.inspect(this.key, plan, this.#amounts(plan, candidate));
    return denial && this.#interpret(plan, { ...denial, statuses });
  }

  /** Adds what the store cannot know: which waits are sure, and which are for an allowance that is spent. */
  #interpret(plan: Plan, denial: Denial): Denial {
    const rule = ruleBehind(plan, denial);
    if (!rule || rule.holds || denial.code) return denial;
    // A request that was sent is never refunded, so the wait for one cannot shrink.
    const leastWaitMs = rule.unit === 'requests' ? denial.retryAfterMs : denial.leastWaitMs;
    // A leaky bucket, or one with a small burst, only spaces calls out. It is empty all day without being spent.
    const isSpacing = rule.capacity < rule.limit || rule.capacity === Infinity;
    const isSpent =
      leastWaitMs > LONG_WAIT_MS || (!isSpacing && Math.ceil(leastWaitMs) >= denial.retryAfterMs);
    return {
      ...denial,
      leastWaitMs,
      code: isSpent && this.#isAllowance(rule) ? 'BUDGET_EXHAUSTED' : undefined,
    };
  }

  /** An allowance is a tenant's or user's limit with a period of over an hour. Calls wait for one only if asked to. */
  #isAllowance({ perMs = 0 }: Limit): boolean {
    return this.definition.isOwn && perMs > HOUR_MS;
  }

  /** Counts what has been spent with no lease. Unlike a `take`, it cannot be denied. */
  charge(spend: Spend): Awaitable<void> {
    const plan = this.plan as Plan;
    const none = plan.rules.map(() => 0);
    const charge = {
      allowed: true,
      amounts: none,
      marks: none,
      generation: 0,
      released: true,
      statuses: undefined,
    } as const;
    const spent = unitsSpent(spend, 0);
    const actual = plan.rules.map((rule) => amountIn(rule, spent));
    return this.definition.ledger.settle(this.key, plan, charge, actual, undefined);
  }

  #amounts({ rules }: Plan, { estimate, endpoint }: Candidate): Amounts {
    if (this.kind === 'budgets') return rules.map((rule) => amountIn(rule, estimate.most));
    const expected = estimate.expected(endpoint.learner.typicalOutputTokens);
    // A call that may come to less than a whole limit goes when that limit is full.
    return rules.map((rule) =>
      Math.max(amountIn(rule, estimate.least), Math.min(amountIn(rule, expected), rule.capacity)),
    );
  }

  rates(): Rate[] {
    const { names = [], rules = [] } = this.plan ?? {};
    return rules.map(({ unit, limit, perMs }, index) => ({
      name: names[index] as string,
      unit,
      // Turns go by cost over limit, and for a budget that is all credit any divisor will do.
      limit: limit || 1,
      perMs,
    }));
  }

  drainMs(denial: Denial, ahead: Units): number {
    const rule = this.plan && ruleBehind(this.plan, denial);
    if (rule?.perMs === undefined || rule.holds) return 0;
    const refundable = denial.leastWaitMs === 0 ? rule.capacity : 0;
    const periods = Math.max(0, amountIn(rule, ahead) - refundable) / rule.limit;
    // A window may free a whole period's worth at once.
    return (rule.kind.endsWith('Window') ? Math.floor(periods) : periods) * rule.perMs;
  }

  refusal(candidate: Candidate, denial?: Denial): Refusal | undefined {
    const { plan } = this;
    const { estimate, renewalWaitMs } = candidate;
    if (!plan) return undefined;
    if (denial?.code === 'BUDGET_EXHAUSTED' && ruleBehind(plan, denial)?.kind !== 'budget')
      return denial.retryAfterMs > renewalWaitMs ? allowanceSpent(this.scope, denial) : undefined;
    if (this.kind === 'budgets') {
      const denier = this.limitsWith(plan, denial?.statuses).find(({ name }) => name === denial?.limitedBy);
      return denier && denial?.code && this.overBudget(candidate, denier);
    }
    const index = plan.rules.findIndex((rule) => amountIn(rule, estimate.least) > rule.capacity);
    const rule = plan.rules[index];
    if (!rule) return undefined;
    const size = { unit: rule.unit, limit: rule.capacity, requested: amountIn(rule, estimate.least) };
    return neverFits(size, this.scope, plan.names[index]);
  }

  /** The refusal of a call that does not fit this budget, unless it is to wait until that renews. */
  overBudget({ estimate, renewalWaitMs }: Candidate, budget: OwnLimit): OverBudget | undefined {
    const refusal = overBudget(estimate, budget);
    const { retryAfterMs, leftUsd } = refusal;
    const mayWait =
      this.#isAllowance(budget.limit) && retryAfterMs !== undefined && retryAfterMs <= renewalWaitMs;
    // A refusal is what gets a call a smaller hold, with which it can go now.
    return mayWait && (leftUsd === undefined || !estimate.fitTo(leftUsd)) ? undefined : refusal;
  }

  /** How its limits stand. Charges nothing. */
  async inspect(): Promise<OwnLimit[]> {
    const { plan } = this;
    return plan ? this.limitsWith(plan, (await this.definition.ledger.inspect(this.key, plan)).statuses) : [];
  }

  limitsWith({ names, rules }: Plan, statuses: readonly LimitStatus[] = []): OwnLimit[] {
    const { scope } = this;
    return statuses.map((status, index) => ({
      scope,
      name: names[index] as string,
      limit: rules[index] as Rule,
      status,
    }));
  }
}

function ruleBehind({ names, rules }: Plan, { limitedBy }: Denial): Rule | undefined {
  return rules[names.indexOf(limitedBy)];
}

class ScopeLease implements Lease {
  readonly allowed = true;
  readonly gate: ScopeGate;
  readonly #plan: Plan;
  readonly #charge: Charge;

  constructor(gate: ScopeGate, plan: Plan, charge: Charge) {
    this.gate = gate;
    this.#plan = plan;
    this.#charge = charge;
  }

  limits(): OwnLimit[] {
    return this.gate.definition.isReported ? this.gate.limitsWith(this.#plan, this.#charge.statuses) : [];
  }

  cancel(): Awaitable<void> {
    const nothing = this.#charge.amounts.map(() => 0);
    return this.#close(nothing, undefined);
  }

  settle(spend: Spend, feedback: Feedback): Awaitable<void> {
    // A rate keeps what it held for a call that gave no usage.
    const keepsEstimate = spend.basis === 'estimated' && this.gate.kind === 'rates';
    const spent = unitsSpent(spend, 1);
    const actual = keepsEstimate
      ? this.#charge.amounts
      : this.#plan.rules.map((rule) => amountIn(rule, spent));
    return this.#close(actual, feedback);
  }

  #close(actual: Amounts, feedback: Feedback | undefined): Awaitable<void> {
    const { definition, key, plan = this.#plan } = this.gate;
    return definition.ledger.settle(key, this.#plan.updatedTo(plan), this.#charge, actual, feedback);
  }
}
