// A key's or a lease's row, as little-endian doubles in base64. Numbers as JSON text would cost a third of a decision's time.
import type { Plan } from '../../limits/plan.js';
import type { SharedCharge } from '../shared/backend.js';
import { type ChargeRecord, LeaseEntry, type StateTag, stateTags } from '../shared/format.js';

export interface StateRecord {
  readonly tag: number;
  readonly fields: number[];
  /** A short log's numbers. */
  log: number[] | undefined;
  /** The length of a log that is kept in pages instead, or 0. */
  pagedLength: number;
  /** Those of its pages that have been read. They are no part of the row. */
  pages: Map<number, number[]> | undefined;
}

export interface KeyRecord {
  generation: number;
  /** The latest time that the key has seen. */
  seenMs: number;
  /** When the row may be swept. */
  idleAtMs: number;
  pausedUntilMs: number;
  /** No lease expires before this. */
  reclaimAtMs: number;
  /** How many leases have been reclaimed. */
  reclaimed: number;
  readonly states: StateRecord[];
}

export function blankRecord(): KeyRecord {
  return {
    generation: 0,
    seenMs: 0,
    idleAtMs: 0,
    pausedUntilMs: 0,
    reclaimAtMs: Infinity,
    reclaimed: 0,
    states: [],
  };
}

// One buffer serves every record, and grows to fit the largest.
let bytes = Buffer.alloc(0);
let view = new DataView(bytes.buffer);
let offset = 0;

function startOver(size: number): void {
  offset = 0;
  if (size <= bytes.length) return;
  bytes = Buffer.alloc(2 * size);
  view = new DataView(bytes.buffer);
}

function write(number: number): void {
  view.setFloat64(offset, number, true);
  offset += 8;
}

function read(): number {
  offset += 8;
  return view.getFloat64(offset - 8, true);
}

function readList(length: number): number[] {
  const list: number[] = [];
  while (list.length < length) list.push(read());
  return list;
}

export function encodeRecord(record: KeyRecord): string {
  let numbers = 6;
  for (const { fields, log } of record.states) numbers += 3 + fields.length + (log?.length ?? 0);
  startOver(8 * numbers);
  write(record.generation);
  write(record.seenMs);
  write(record.idleAtMs);
  write(record.pausedUntilMs);
  write(record.reclaimAtMs);
  write(record.reclaimed);
  for (const { tag, fields, log, pagedLength } of record.states) {
    write(tag);
    write(fields.length);
    for (const field of fields) write(field);
    write(log ? log.length : -pagedLength);
    if (log) for (const number of log) write(number);
  }
  return bytes.toString('base64', 0, offset);
}

export function decodeRecord(text: string): KeyRecord {
  startOver(text.length);
  const size = bytes.write(text, 'base64');
  const record: KeyRecord = {
    generation: read(),
    seenMs: read(),
    idleAtMs: read(),
    pausedUntilMs: read(),
    reclaimAtMs: read(),
    reclaimed: read(),
    states: [],
  };
  while (offset < size) {
    const tag = read();
    const fields = readList(read());
    const logLength = read();
    const log = logLength > 0 ? readList(logLength) : undefined;
    record.states.push({ tag, fields, log, pagedLength: Math.max(0, -logLength), pages: undefined });
  }
  return record;
}

/** The characters of base64 that hold a record's first three numbers, the last of which is `idleAtMs`. */
export const HEAD_LENGTH = 32;

/** Reads only the head of a record, which is all that a sweep needs. */
export function decodeIdleAtMs(head: string): number {
  startOver(HEAD_LENGTH);
  bytes.write(head, 'base64');
  const [_generation, _seenMs, idleAtMs] = [read(), read(), read()];
  return idleAtMs;
}

export function encodeCharges(plan: Plan, { amounts, marks, reclaimRefunds }: SharedCharge): string {
  const tags = stateTags(plan);
  const chargeAt = (index: number, entry: number, amount: number): ChargeRecord => {
    return { tag: (tags[index] as StateTag).tag, entry, amount, mark: marks[index] as number };
  };
  const charges = plan.rules.map(({ kind }, index) =>
    chargeAt(index, kind === 'budget' ? LeaseEntry.hold : LeaseEntry.charge, amounts[index] as number),
  );
  reclaimRefunds?.forEach((amount, index) => {
    if (amount > 0) charges.push(chargeAt(index, LeaseEntry.refund, amount));
  });
  return encodeChargeRecords(charges);
}

export function encodeChargeRecords(charges: readonly ChargeRecord[]): string {
  startOver(8 * 4 * charges.length);
  for (const { tag, entry, amount, mark } of charges) {
    write(tag);
    write(entry);
    write(amount);
    write(mark);
  }
  return bytes.toString('base64', 0, offset);
}

export function decodeCharges(text: string): ChargeRecord[] {
  startOver(text.length);
  const size = bytes.write(text, 'base64');
  const charges: ChargeRecord[] = [];
  while (offset < size) charges.push({ tag: read(), entry: read(), amount: read(), mark: read() });
  return charges;
}
