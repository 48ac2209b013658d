import { ENDS_MS } from '../../limits/periodic.js';
import type { Plan } from '../../limits/plan.js';
import type { Rule } from '../../limits/rule.js';
import { inherit, isUnused, type Moment, timeOf } from '../steps.js';
import { Column, MoneyColumn } from './column.js';
import type { Sweepable } from './sweeper.js';

/** No key has this row, so it shows what a key that was never used looks like. */
export const SCRATCH_ROW = 0;

interface LimitColumn {
  readonly column: Column;
  /** The first rule to use the column, which says when a row is idle. */
  readonly rule: Rule;
}

/** Gives each key a row in every limit's column. */
export class Table implements Sweepable<number> {
  readonly rows = new Map<string, number>();
  readonly pauses = new Column(1);
  /** Whether any limit has been used with more than one period. */
  hasSiblings = false;
  /** By unit. */
  readonly credits = new Map<string, Column>();
  private readonly families = new Map<string, Column[]>();
  private readonly limitColumns = new Map<string, LimitColumn>();
  private readonly columns = [this.pauses];
  private readonly columnsByPlan = new WeakMap<Plan, readonly Column[]>();
  private latestPlan: Plan | undefined;
  private latestColumns: readonly Column[] = [];
  private freeRows: number[] = [];
  private rowCount = SCRATCH_ROW + 1;
  /** For each row, a number that differs from any that its key had before it was last reset or swept. */
  private generations: Uint32Array = new Uint32Array(16);
  private generation = 0;
  private readonly readTime: () => Moment;

  constructor(readTime: () => Moment) {
    this.readTime = readTime;
  }

  add(key: string): number {
    const row = this.freeRows.pop() ?? this.rowCount++;
    if (row === this.generations.length) {
      const grown = new Uint32Array(row + (row >> 3) + 16);
      grown.set(this.generations);
      this.generations = grown;
    }
    this.generations[row] = this.generation;
    this.rows.set(key, row);
    return row;
  }

  remove(key: string, row: number): void {
    this.clear(row);
    this.rows.delete(key);
    this.freeRows.push(row);
    this.generation++;
  }

  /** Forgets all but the row's credit. */
  reset(key: string, row: number): void {
    if (!this.hasCredit(row)) return void this.remove(key, row);
    this.pauses.clear(row);
    for (const { column } of this.limitColumns.values()) column.clear(row);
    this.generations[row] = ++this.generation;
  }

  creditColumn(unit: string): Column {
    let column = this.credits.get(unit);
    if (!column) {
      column = new MoneyColumn();
      this.credits.set(unit, column);
      this.columns.push(column);
    }
    return column;
  }

  /** The row's credit in the unit, if it was ever granted any. */
  creditOf(row: number, unit: string): Column | undefined {
    const column = this.credits.get(unit);
    return column?.has(row) && column.at(row).get(ENDS_MS) > 0 ? column : undefined;
  }

  private hasCredit(row: number): boolean {
    return this.credits.size > 0 && [...this.credits.keys()].some((unit) => this.creditOf(row, unit));
  }

  clear(row: number): void {
    for (const column of this.columns) column.clear(row);
  }

  generationOf(row: number): number {
    return this.generations[row] as number;
  }

  /** The row's state for each of the plan's rules. They stay on that row until the next call. */
  states(plan: Plan, row: number): readonly Column[] {
    const columns = this.columnsOf(plan);
    for (let index = 0; index < columns.length; index++) (columns[index] as Column).at(row);
    return columns;
  }

  columnsOf(plan: Plan): readonly Column[] {
    return plan === this.latestPlan ? this.latestColumns : this.bind(plan);
  }

  private bind(plan: Plan): readonly Column[] {
    let columns = this.columnsByPlan.get(plan);
    if (!columns) {
      columns = plan.rules.map((_, index) => this.columnFor(plan, index));
      this.columnsByPlan.set(plan, columns);
    }
    this.latestPlan = plan;
    this.latestColumns = columns;
    return columns;
  }

  private columnFor(plan: Plan, index: number): Column {
    const [stateId, familyId] = [plan.stateIds[index] as string, plan.familyIds[index] as string];
    const known = this.limitColumns.get(stateId);
    if (known) return known.column;
    const rule = plan.rules[index] as Rule;
    const column = rule.kind === 'budget' ? new MoneyColumn() : new Column(rule.width);
    this.limitColumns.set(stateId, { column, rule });
    this.columns.push(column);
    const family = this.families.get(familyId) ?? [];
    this.families.set(familyId, family);
    if (family.push(column) > 1) this.hasSiblings = true;
    return column;
  }

  /** Lets each of the row's unused states inherit from its siblings. */
  inherit(plan: Plan, row: number): void {
    const columns = this.columnsOf(plan);
    for (let index = 0; index < columns.length; index++) {
      const rule = plan.rules[index] as Rule;
      const state = (columns[index] as Column).at(row);
      if (rule.periodId === undefined || !isUnused(rule, state)) continue;
      const family = this.families.get(plan.familyIds[index] as string) as Column[];
      const siblings = family
        .filter((column) => column !== state && column.has(row))
        .map((column) => column.at(row));
      if (siblings.length > 0) inherit(rule, state, siblings, timeOf(rule, this.readTime()).nowMs);
    }
  }

  pausedForMs(row: number, moment: Moment): number {
    return this.pauses.has(row) ? this.pauses.at(row).get(0) - moment.steady.nowMs : 0;
  }

  liveForMs(row: number): number {
    if (this.hasCredit(row)) return Infinity;
    const moment = this.readTime();
    let liveMs = this.pausedForMs(row, moment);
    for (const { column, rule } of this.limitColumns.values()) {
      if (column.has(row))
        liveMs = Math.max(liveMs, rule.idleAtMs(column.at(row)) - timeOf(rule, moment).nowMs);
    }
    return liveMs;
  }

  /** When most rows are free, packs the rest at the front and frees the pages behind them. */
  shrink(): void {
    if (this.freeRows.length <= 3 * this.rows.size) return;
    this.rowCount = this.rows.size + 1;
    const vacancies = this.freeRows.filter((row) => row < this.rowCount);
    for (const [key, row] of this.rows) {
      if (row < this.rowCount) continue;
      const vacancy = vacancies.pop() as number;
      for (const column of this.columns) column.move(row, vacancy);
      this.generations[vacancy] = this.generationOf(row);
      this.rows.set(key, vacancy);
    }
    this.freeRows = [];
    this.generations = this.generations.slice(0, this.rowCount);
    for (const column of this.columns) column.truncate(this.rowCount);
  }
}
