import { DAY_MS } from '../../../time/duration.js';

/**
 * What a month's spend comes to by its end, at the rate so far. It is `undefined` on the month's first day, since a few
 * hours say little of the rest.
 */
export function projectedSpend(usd: number, endsAtMs: number, nowMs: number): number | undefined {
  // A month that ends at a local midnight ends within a day of the 1st in UTC, so this finds the length of the right one.
  const middle = new Date(endsAtMs - 15 * DAY_MS);
  const days = new Date(Date.UTC(middle.getUTCFullYear(), middle.getUTCMonth() + 1, 0)).getUTCDate();
  const elapsedMs = days * DAY_MS - (endsAtMs - nowMs);
  return elapsedMs < DAY_MS ? undefined : (usd * days * DAY_MS) / elapsedMs;
}
