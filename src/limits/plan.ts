import { invalid, type TokenweirError } from '../errors.js';
import { quickHash } from '../hash.js';
import { type BudgetStatus, type Limit, type LimitStatus, Rule } from './rule.js';
import { misspelling, type WellSpelt } from './spelling.js';

export type Limits = Readonly<Record<string, Limit>>;

/** Each limit's status, by its name. */
export type Statuses<Named extends Limits> = {
  -readonly [Name in keyof Named]: NonNullable<Named[Name]>['kind'] extends 'budget'
    ? BudgetStatus
    : LimitStatus;
};

export type ByUnit = Readonly<Record<string, number | undefined>>;

/** The amounts as they were given, unless one of their units is a misspelling of one that the limits count. */
export type CheckedUnits<Given, Named extends Limits> = Given &
  WellSpelt<Given, NonNullable<Named[keyof Named]>['unit'] & string>;

/** `{ unit: amount }`, or a number of `requests`. A cost that names no `requests` is one request. */
export type Cost = number | ByUnit;

/** A cost as one number for each of a plan's rules, in their order. */
export type Amounts = readonly number[];

/** Even a free call takes a turn, or its tenant would keep the front for ever. */
export const FREE_CALL_SHARE = 1e-9;

const AN_AMOUNT = 'a finite number, 0 or more';

function isAmount(value: unknown): value is number {
  return typeof value === 'number' && value >= 0 && value < Infinity;
}

function byUnit(cost: Cost): ByUnit {
  if (isAmount(cost)) return { requests: cost };
  if (typeof cost !== 'object' || cost === null || Array.isArray(cost)) {
    throw invalid('A cost', `${AN_AMOUNT}, or an object such as { tokens: 100 }`, cost);
  }
  for (const unit in cost) {
    const amount = cost[unit];
    if (amount !== undefined && !isAmount(amount)) throw invalid(`The cost in ${unit}`, AN_AMOUNT, amount);
  }
  return cost;
}

function largestProduct(amounts: Amounts, factors: readonly number[]): number {
  let largest = 0;
  for (let index = 0; index < amounts.length; index++) {
    largest = Math.max(largest, (amounts[index] as number) * (factors[index] as number));
  }
  return largest;
}

/** A key's named limits, checked and put in order. Whatever a store keeps for each limit is in this same order. */
export class Plan {
  readonly limits: Limits;
  readonly names: readonly string[];
  readonly rules: readonly Rule[];
  /** What a store files each rule's state under: its family and its period. A new size keeps the same state. */
  readonly stateIds: readonly string[];
  /**
   * Each rule's name, kind and unit. A key's states in one family are siblings, and a new one inherits from the others.
   * A budget's family also has the length of its period, so that a day's money and a month's never mix.
   */
  readonly familyIds: readonly string[];
  /** The rule, if there is just one. */
  readonly loneRule: Rule | undefined;
  readonly hasBudget: boolean;
  readonly usesWallClock: boolean;
  private readonly units: readonly string[];
  private readonly sharePerUnit: readonly number[];
  private readonly drainMsPerUnit: readonly number[];
  private knownLine: number | undefined;
  private oneRequest: Amounts | undefined;

  constructor(limits: Limits) {
    if (typeof limits !== 'object' || limits === null || Array.isArray(limits) || limits instanceof Rule) {
      throw invalid(
        'limits',
        "an object of named limits, such as { rpm: tokenBucket({ limit: 60, per: '1m' }) }",
        limits,
      );
    }
    this.limits = { ...limits };
    this.names = Object.keys(limits);
    this.rules = Object.entries(limits).map(([name, limit]) => {
      if (limit instanceof Rule) return limit;
      throw invalid(
        `The limit ${JSON.stringify(name)}`,
        'made by tokenBucket(), budget() or a sibling',
        limit,
      );
    });
    this.familyIds = this.rules.map(({ kind, unit, perMs }, index) =>
      JSON.stringify([this.names[index], kind, unit, ...(kind === 'budget' ? [perMs] : [])]),
    );
    this.stateIds = this.rules.map(({ periodId = '' }, index) => this.familyIds[index] + periodId);
    this.loneRule = this.rules.length === 1 ? this.rules[0] : undefined;
    this.units = this.rules.flatMap(({ unit }) => unit ?? []);
    this.sharePerUnit = this.rules.map(({ limit }) => (limit > 0 ? 1 / limit : 0));
    this.drainMsPerUnit = this.rules.map(({ holds, perMs = 0, limit }) => (holds ? 0 : perMs / limit));
    this.hasBudget = this.rules.some((rule) => rule.kind === 'budget');
    this.usesWallClock = this.rules.some((rule) => rule.onWallClock);
  }

  /**
   * The fleet's line in which calls under this plan wait. A process with other limits for the key has another line,
   * since what holds up its calls may not concern these.
   */
  get line(): number {
    const sizes = (): string[] =>
      this.rules.map(({ limit, capacity }, index) => `${this.stateIds[index]} ${limit} ${capacity}`);
    this.knownLine ??= 1 + (quickHash(sizes().sort().join()) % 2 ** 31);
    return this.knownLine;
  }

  /** What a call is charged. Throws for a bad number, or a unit that is counted and not given. */
  amounts(cost: Cost = 1): Amounts {
    if (cost !== 1) return this.amountsOf(cost);
    this.oneRequest ??= this.amountsOf(1);
    return this.oneRequest;
  }

  private amountsOf(cost: Cost): Amounts {
    if (this.loneRule?.unit === 'requests' && isAmount(cost)) return [cost];
    const given = byUnit(cost);
    const error = this.misspelling(given);
    if (error) throw error;
    return this.rules.map(({ unit }, index) => {
      if (unit === undefined) return 1;
      const amount = given[unit] ?? (unit === 'requests' ? 1 : undefined);
      if (typeof amount === 'number') return amount;
      throw invalid(
        `The cost in ${unit}, which ${JSON.stringify(this.names[index])} counts,`,
        AN_AMOUNT,
        amount,
      );
    });
  }

  /** The error for a cost whose unit is nearly that of a limit, if it has one. */
  misspelling(cost: Cost): TokenweirError | undefined {
    return typeof cost === 'object' ? misspelling(cost, this.units) : undefined;
  }

  /** What a call came to: a unit that `actual` leaves out stays as charged. */
  settledAmounts(charged: Amounts, actual: Cost): Amounts {
    const given = byUnit(actual);
    return this.rules.map(({ unit }, index) =>
      unit === undefined ? 1 : (given[unit] ?? (charged[index] as number)),
    );
  }

  /** The largest ratio of cost to limit, by which tenants take turns. */
  share(amounts: Amounts): number {
    return largestProduct(amounts, this.sharePerUnit);
  }

  /** Roughly how long these amounts occupy the slowest rate. */
  drainMs(amounts: Amounts): number {
    return largestProduct(amounts, this.drainMsPerUnit);
  }

  isTooLarge(amounts: Amounts): boolean {
    return this.rules.some((rule, index) => (amounts[index] as number) > rule.capacity);
  }

  byName<Named extends Limits = Limits>(
    statuses: readonly LimitStatus[],
  ): Statuses<Named> & Record<string, LimitStatus> {
    // Copying the names is far quicker than `Object.fromEntries`, and as safe for one such as `__proto__`.
    const named: Record<string, unknown> = { ...this.limits };
    for (let index = 0; index < statuses.length; index++)
      named[this.names[index] as string] = statuses[index];
    return named as Statuses<Named> & Record<string, LimitStatus>;
  }

  /** The same limits in the same order, each with the numbers that `newer` gives it for the same period. */
  updatedTo(newer: Plan): Plan {
    if (newer === this) return this;
    const rules = this.stateIds.map(
      (id, index) => newer.rules[newer.stateIds.indexOf(id)] ?? this.rules[index],
    );
    return new Plan(Object.fromEntries(rules.map((rule, index) => [this.names[index], rule])));
  }
}
