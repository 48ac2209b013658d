import { addGrant, type CreditOf, lend, payWithCredit } from '../../limits/credit.js';
import type { Grant } from '../../limits/grant.js';
import type { Amounts, Plan } from '../../limits/plan.js';
import type { Feedback, Rule } from '../../limits/rule.js';
import { OPEN, type State } from '../../limits/state.js';
import type { Clock } from '../../time/clock.js';
import { ForwardTime } from '../../time/forward-time.js';
import {
  advance,
  charge,
  correct,
  deny,
  type Moment,
  noteDenial,
  release,
  statuses,
  timeOf,
} from '../steps.js';
import {
  type Ask,
  type Charge,
  COUNTERS_PER_PAGE,
  type Decision,
  type Inspection,
  type Ledger,
  type Note,
} from '../store.js';
import { Watchers } from '../watchers.js';
import type { Column } from './column.js';
import { MemoryNotes } from './notes.js';
import { Sweeper } from './sweeper.js';
import { SCRATCH_ROW, Table } from './table.js';

const UNMARKED = [0];

/** Members on the path of a decision are `private`, not `#`: V8 makes a decision a fifth slower with the latter. */
export class MemoryLedger implements Ledger {
  readonly clock: Clock;
  private readonly table = new Table(() => this.readTime(true));
  private readonly moment: Moment = { steady: new ForwardTime(), wall: new ForwardTime() };
  private readonly watchers = new Watchers();
  private readonly counterSets = new Map<string, Map<string, number>>();
  private readonly notes: MemoryNotes;
  private readonly sweeper: Sweeper<number>;

  constructor(clock: Clock) {
    this.clock = clock;
    this.sweeper = new Sweeper(this.table, clock);
    this.notes = new MemoryNotes(clock);
  }

  private readTime(withWall: boolean): Moment {
    this.moment.steady.observe(this.clock.steadyNow());
    if (withWall) this.wallNow();
    return this.moment;
  }

  private wallNow(): number {
    this.moment.wall.observe(this.clock.now());
    return this.moment.wall.nowMs;
  }

  private rowFor(key: string): number {
    return this.table.rows.get(key) ?? this.add(key);
  }

  private add(key: string): number {
    this.sweeper.expectIdleKeys();
    return this.table.add(key);
  }

  private currentStates(plan: Plan, row: number): readonly State[] {
    const moment = this.readTime(plan.usesWallClock);
    const states = this.table.states(plan, row);
    if (this.table.hasSiblings) this.table.inherit(plan, row);
    advance(plan, states, moment);
    if (this.usesCredit(plan)) lend(plan, states, this.creditIn(row), moment.wall.nowMs);
    return states;
  }

  private usesCredit(plan: Plan): boolean {
    return plan.hasBudget && this.table.credits.size > 0;
  }

  private creditIn(row: number): CreditOf {
    return (unit) => this.table.creditOf(row, unit);
  }

  private freed(key: string): void {
    this.sweeper.expectIdleKeys();
    this.watchers.notify(key);
  }

  /** Grants a lone limit directly, which halves the cost of the commonest decision. All else goes to `decide`. */
  takeSync(
    key: string,
    plan: Plan,
    amounts: Amounts,
    withStatus: boolean,
    lateMs = 0,
    mayRelease?: boolean,
  ): Decision {
    const row = this.rowFor(key);
    const rule = plan.loneRule;
    if (
      rule === undefined ||
      withStatus ||
      mayRelease ||
      this.table.pauses.has(row) ||
      this.usesCredit(plan)
    ) {
      return this.decide(row, plan, { amounts, withStatus, lateMs, mayRelease });
    }
    const state = (this.table.columnsOf(plan)[0] as Column).at(row);
    if (this.table.hasSiblings) this.table.inherit(plan, row);
    const nowMs = rule.onWallClock ? this.wallNow() : this.clock.steadyNow();
    const amount = amounts[0] as number;
    rule.advance(state, nowMs);
    const waitMs = amount > rule.capacity ? Infinity : rule.waitMs(state, amount, nowMs, false);
    if (waitMs > 0) return this.decide(row, plan, { amounts, withStatus, lateMs });
    state.set(OPEN, state.get(OPEN) + amount);
    const mark = rule.charge(state, amount, nowMs, lateMs);
    const marks = mark === 0 ? UNMARKED : [mark];
    return { allowed: true, amounts, marks, generation: this.table.generationOf(row), statuses: undefined };
  }

  private decide(row: number, plan: Plan, { amounts, withStatus, lateMs, mayRelease }: Ask): Decision {
    const states = this.currentStates(plan, row);
    const moment = this.moment;
    const denial = deny(plan, states, amounts, moment, this.table.pausedForMs(row, moment));
    if (denial) {
      noteDenial(plan, states, denial);
      if (withStatus) denial.statuses = statuses(plan, states, moment);
      return denial;
    }
    const marks = charge(plan, states, amounts, moment, lateMs);
    if (mayRelease) release(plan, states, { amounts, marks });
    return {
      allowed: true,
      amounts,
      marks,
      generation: this.table.generationOf(row),
      released: mayRelease,
      statuses: withStatus ? statuses(plan, states, moment) : undefined,
    };
  }

  take(key: string, plan: Plan, asks: readonly Ask[]): Decision[] {
    const decisions = new Array<Decision>(asks.length);
    for (let index = 0; index < asks.length; index++) {
      const { amounts, withStatus, lateMs, mayRelease } = asks[index] as Ask;
      const decision = this.takeSync(key, plan, amounts, withStatus, lateMs, mayRelease);
      decisions[index] = decision;
      if (!decision.allowed && index + 1 < asks.length) return decisions.slice(0, index + 1);
    }
    return decisions;
  }

  settle(key: string, plan: Plan, charged: Charge, actual: Amounts, feedback: Feedback | undefined): void {
    const row = this.rowFor(key);
    const states = this.currentStates(plan, row);
    const refundable = charged.generation === this.table.generationOf(row);
    const change = (): void => {
      if (refundable && !charged.released) release(plan, states, charged);
      correct(plan, states, charged, { actual, feedback, refundable }, this.moment);
    };
    if (this.usesCredit(plan))
      payWithCredit(plan, states, this.creditIn(row), this.moment.wall.nowMs, change);
    else change();
    this.freed(key);
  }

  inspect(key: string, plan: Plan, amounts?: Amounts): Inspection {
    const row = this.table.rows.get(key) ?? SCRATCH_ROW;
    if (row === SCRATCH_ROW) this.table.clear(row);
    const states = this.currentStates(plan, row);
    const moment = this.moment;
    return {
      statuses: statuses(plan, states, moment),
      denial: amounts && deny(plan, states, amounts, moment, this.table.pausedForMs(row, moment)),
    };
  }

  advanceAll(planOf: (key: string) => Plan): void {
    for (const [key, row] of this.table.rows) this.currentStates(planOf(key), row);
  }

  adjust(key: string, plan: Plan, index: number, values: readonly number[]): number[] {
    const state = this.currentStates(plan, this.rowFor(key))[index] as State;
    const rule = plan.rules[index] as Rule;
    const answer = rule.adjust?.(state, values, timeOf(rule, this.moment).nowMs) ?? [];
    this.freed(key);
    return answer;
  }

  pause(key: string, durationMs: number): void {
    const pause = this.table.pauses.at(this.rowFor(key));
    pause.set(0, Math.max(pause.get(0), this.readTime(false).steady.nowMs + durationMs));
  }

  resume(key: string): void {
    const row = this.table.rows.get(key);
    if (row !== undefined) this.table.pauses.clear(row);
    this.freed(key);
  }

  grant(key: string, grant: Grant): boolean {
    const wasAdded = addGrant(
      this.table.creditColumn(grant.unit).at(this.rowFor(key)),
      grant,
      this.wallNow(),
    );
    this.freed(key);
    return wasAdded;
  }

  reset(key: string): void {
    const row = this.table.rows.get(key);
    if (row !== undefined) this.table.reset(key, row);
    this.freed(key);
  }

  watch(key: string, onFreed: () => void): () => void {
    return this.watchers.add(key, onFreed);
  }

  count(counterSet: string, increments: ReadonlyMap<string, number>): void {
    const counters = this.counterSets.get(counterSet) ?? new Map<string, number>();
    this.counterSets.set(counterSet, counters);
    for (const [name, increment] of increments) counters.set(name, (counters.get(name) ?? 0) + increment);
  }

  counters(counterSet: string, names?: readonly string[]): Map<string, number> {
    const counters = this.counterSets.get(counterSet);
    if (!names) return new Map(counters);
    return new Map(
      names.filter((name) => counters?.has(name)).map((name) => [name, counters?.get(name) ?? 0]),
    );
  }

  async *counterPages(counterSet: string): AsyncGenerator<[string, number][]> {
    let page: [string, number][] = [];
    for (const counter of this.counterSets.get(counterSet) ?? []) {
      if (page.push(counter) < COUNTERS_PER_PAGE) continue;
      yield page;
      page = [];
    }
    yield page;
  }

  writeNote(key: string, text: string, keepMs: number): void {
    this.notes.write(key, text, keepMs);
  }

  claimNote(key: string, text: string, keepMs: number): Note | undefined {
    const note = this.notes.read(key);
    if (!note) this.notes.write(key, text, keepMs);
    return note;
  }

  readNote(key: string): Note | undefined {
    return this.notes.read(key);
  }
}
