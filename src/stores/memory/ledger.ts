import type { Amounts, Plan } from '../../limits/plan.js';
import type { Feedback, Rule } from '../../limits/rule.js';
import type { State } from '../../limits/state.js';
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
import type { Ask, Charge, Decision, Inspection, Ledger } from '../store.js';
import { Watchers } from '../watchers.js';
import { Sweeper } from './sweeper.js';
import { SCRATCH_ROW, Table } from './table.js';

export class MemoryLedger implements Ledger {
  readonly clock: Clock;
  readonly #table = new Table();
  readonly #moment: Moment = { steady: new ForwardTime(), wall: new ForwardTime() };
  readonly #watchers = new Watchers();
  readonly #sheets = new Map<string, Map<string, number>>();
  readonly #sweeper: Sweeper;

  constructor(clock: Clock) {
    this.clock = clock;
    this.#sweeper = new Sweeper(this.#table, clock, () => this.#readTime(true));
  }

  #readTime(withWall: boolean): Moment {
    this.#moment.steady.observe(this.clock.steadyNow());
    if (withWall) this.#moment.wall.observe(this.clock.now());
    return this.#moment;
  }

  #rowFor(key: string): number {
    const row = this.#table.rows.get(key);
    if (row !== undefined) return row;
    this.#sweeper.expectIdleKeys();
    return this.#table.add(key);
  }

  #currentStates(plan: Plan, row: number): readonly State[] {
    const moment = this.#readTime(plan.usesWallClock);
    const states = this.#table.states(plan, row);
    advance(plan, states, moment);
    return states;
  }

  #freed(key: string): void {
    this.#sweeper.expectIdleKeys();
    this.#watchers.notify(key);
  }

  takeSync(key: string, plan: Plan, amounts: Amounts, withStatus: boolean, lateMs = 0): Decision {
    const row = this.#rowFor(key);
    const states = this.#currentStates(plan, row);
    const moment = this.#moment;
    const denial = deny(plan, states, amounts, moment, this.#table.pausedForMs(row, moment));
    if (denial) {
      noteDenial(plan, states, denial);
      if (withStatus) denial.statuses = statuses(plan, states, moment);
      return denial;
    }
    return {
      allowed: true,
      amounts,
      marks: charge(plan, states, amounts, moment, lateMs),
      generation: this.#table.generationOf(row),
      statuses: withStatus ? statuses(plan, states, moment) : undefined,
    };
  }

  take(key: string, plan: Plan, asks: readonly Ask[]): Decision[] {
    const decisions: Decision[] = [];
    for (const { amounts, withStatus, lateMs } of asks) {
      const decision = this.takeSync(key, plan, amounts, withStatus, lateMs);
      decisions.push(decision);
      if (!decision.allowed) break;
    }
    return decisions;
  }

  settle(key: string, plan: Plan, charged: Charge, actual: Amounts, feedback: Feedback | undefined): void {
    const row = this.#rowFor(key);
    const states = this.#currentStates(plan, row);
    const refundable = charged.generation === this.#table.generationOf(row);
    if (refundable) release(plan, states, charged);
    correct(plan, states, charged, { actual, feedback, refundable }, this.#moment);
    this.#freed(key);
  }

  inspect(key: string, plan: Plan, amounts?: Amounts): Inspection {
    const row = this.#table.rows.get(key) ?? SCRATCH_ROW;
    if (row === SCRATCH_ROW) this.#table.clear(row);
    const states = this.#currentStates(plan, row);
    const moment = this.#moment;
    return {
      statuses: statuses(plan, states, moment),
      denial: amounts && deny(plan, states, amounts, moment, this.#table.pausedForMs(row, moment)),
    };
  }

  advanceAll(planOf: (key: string) => Plan): void {
    for (const [key, row] of this.#table.rows) this.#currentStates(planOf(key), row);
  }

  adjust(key: string, plan: Plan, index: number, values: readonly number[]): number[] {
    const state = this.#currentStates(plan, this.#rowFor(key))[index] as State;
    const rule = plan.rules[index] as Rule;
    const answer = rule.adjust?.(state, values, timeOf(rule, this.#moment).nowMs) ?? [];
    this.#freed(key);
    return answer;
  }

  pause(key: string, durationMs: number): void {
    const pause = this.#table.pauses.at(this.#rowFor(key));
    pause.set(0, Math.max(pause.get(0), this.#readTime(false).steady.nowMs + durationMs));
  }

  resume(key: string): void {
    const row = this.#table.rows.get(key);
    if (row !== undefined) this.#table.pauses.clear(row);
    this.#freed(key);
  }

  reset(key: string): void {
    const row = this.#table.rows.get(key);
    if (row !== undefined) this.#table.remove(key, row);
    this.#freed(key);
  }

  watch(key: string, onFreed: () => void): () => void {
    return this.#watchers.add(key, onFreed);
  }

  count(sheet: string, increments: ReadonlyMap<string, number>): void {
    const counters = this.#sheets.get(sheet) ?? new Map<string, number>();
    this.#sheets.set(sheet, counters);
    for (const [name, increment] of increments) counters.set(name, (counters.get(name) ?? 0) + increment);
  }

  counters(sheet: string): Map<string, number> {
    return new Map(this.#sheets.get(sheet));
  }
}
