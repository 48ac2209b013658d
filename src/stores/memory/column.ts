import { FIRST_SHARED_ONLY } from '../../limits/budget.js';
import type { State } from '../../limits/state.js';

const PAGE_BITS = 8;
const PAGE_ROWS = 1 << PAGE_BITS;
const NO_CELLS = new Float64Array(0);

/**
 * One limit's state for every key, as rows in pages of typed arrays: no object for each key, and no copying
 * as it grows. It is also a cursor, and acts as the `State` of the row that it was last moved to.
 */
export class Column implements State {
  private readonly width: number;
  private readonly pages: (Float64Array | undefined)[] = [];
  private readonly logPages: ((number[] | undefined)[] | undefined)[] = [];
  private cells: Float64Array = NO_CELLS;
  private offset = 0;
  private row = 0;

  constructor(width: number) {
    this.width = width;
  }

  /** Whether the row can hold anything but zeros. */
  has(row: number): boolean {
    return this.pages[row >> PAGE_BITS] !== undefined;
  }

  at(row: number): this {
    this.cells = this.pages[row >> PAGE_BITS] ?? this.addPage(row >> PAGE_BITS);
    this.offset = (row & (PAGE_ROWS - 1)) * this.width;
    this.row = row;
    return this;
  }

  private addPage(page: number): Float64Array {
    const cells = new Float64Array(PAGE_ROWS * this.width);
    this.pages[page] = cells;
    return cells;
  }

  get(field: number): number {
    return this.cells[this.offset + field] as number;
  }

  set(field: number, value: number): void {
    this.cells[this.offset + field] = value;
  }

  get log(): number[] | undefined {
    return this.logPages[this.row >> PAGE_BITS]?.[this.row & (PAGE_ROWS - 1)];
  }

  set log(log: number[] | undefined) {
    const page = this.row >> PAGE_BITS;
    this.logPages[page] ??= new Array(PAGE_ROWS).fill(undefined);
    this.logPages[page][this.row & (PAGE_ROWS - 1)] = log;
  }

  clear(row: number): void {
    if (!this.has(row)) return;
    this.at(row).cells.fill(0, this.offset, this.offset + this.width);
    if (this.log) this.log = undefined;
  }

  /** Moves a row onto a clear one, and leaves it clear. */
  move(fromRow: number, toRow: number): void {
    if (!this.has(fromRow)) return;
    const cells = this.at(fromRow).cells.subarray(this.offset, this.offset + this.width);
    const { log } = this;
    this.at(toRow).cells.set(cells, this.offset);
    if (log) this.log = log;
    this.clear(fromRow);
  }

  /** Frees the pages past the first `rows` rows. */
  truncate(rows: number): void {
    const pages = Math.ceil(rows / PAGE_ROWS);
    this.pages.length = Math.min(pages, this.pages.length);
    this.logPages.length = Math.min(pages, this.logPages.length);
  }
}

/** A budget's or a credit's column. The fields that only a shared store needs take no room here, and stay zero. */
export class MoneyColumn extends Column {
  constructor() {
    super(FIRST_SHARED_ONLY);
  }

  override get(field: number): number {
    return field < FIRST_SHARED_ONLY ? super.get(field) : 0;
  }

  override set(field: number, value: number): void {
    if (field < FIRST_SHARED_ONLY) super.set(field, value);
  }
}
