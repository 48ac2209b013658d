/** Field 0 of every state: the amount that unsettled leases were charged. A limit's own fields start at 1. */
export const OPEN = 0;

/** The few numbers that one limit keeps for one key. All zeros means unused. */
export interface State {
  get(field: number): number;
  set(field: number, value: number): void;
  /** Numbers beyond the fixed fields. Only a sliding window and a key's credit have any. */
  log: number[] | undefined;
}

/** A store's log may allow no more than its length and its items to be read. */
export function copyOfLog({ log = [] }: State): number[] {
  return Array.from({ length: log.length }, (_, index) => log[index] ?? 0);
}
