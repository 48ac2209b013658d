// The limits of the made-up providers. They share no code with the product or its sandbox.
import { during, type Scenario } from './scenarios.js';

export const MEAN_INPUT_TOKENS = 300;

export interface Limit {
  /** What is left, the time until a reset, and the time until `cost` would fit. */
  look(nowMs: number, cost: number): { size: number; remaining: number; resetMs: number; waitMs: number };
  charge(nowMs: number, cost: number): void;
}

export function limitOf(scenario: Scenario): Limit {
  const { kind, unit, perSecond, periodMs, change } = scenario;
  const calls = Math.max(2, (perSecond * periodMs) / 1000);
  const sizeAt = (nowMs: number) =>
    Math.round(
      (unit === 'tokens' ? MEAN_INPUT_TOKENS * calls : calls) * (during(change, nowMs)?.factor ?? 1),
    );
  if (kind === 'bucket') return bucket(sizeAt, scenario);
  if (kind === 'sliding') return sliding(sizeAt, scenario);
  if (kind === 'fixed' || kind === 'firstHit' || kind === 'weighted') return counter(sizeAt, scenario);
  return { look: () => ({ size: 30_000, remaining: 29_999, resetMs: 2, waitMs: 0 }), charge() {} };
}

type SizeAt = (nowMs: number) => number;

function bucket(sizeAt: SizeAt, { periodMs, stranger, spent }: Scenario): Limit {
  let level = sizeAt(0) * (1 - spent);
  let atMs = 0;
  return {
    look(nowMs, cost) {
      const size = sizeAt(nowMs);
      const perMs = size / periodMs;
      level = Math.min(size, level + (nowMs - atMs) * perMs * (1 - stranger));
      atMs = nowMs;
      const waitMs = Math.max(0, Math.min(size, cost) - level) / perMs;
      return { size, remaining: Math.max(0, level), resetMs: (size - level) / perMs, waitMs };
    },
    charge(_, cost) {
      level -= cost;
    },
  };
}

function sliding(sizeAt: SizeAt, { periodMs, phase, spentOfWindow }: Scenario): Limit {
  let used = Math.round(spentOfWindow * sizeAt(0));
  const log = used > 0 ? [{ untilMs: (1 - phase) * periodMs, cost: used }] : [];
  return {
    look(nowMs, cost) {
      while (log[0]?.untilMs <= nowMs) used -= log.shift().cost;
      const size = sizeAt(nowMs);
      let waitMs = 0;
      for (let index = 0, lack = used + cost - size; lack > 0 && index < log.length; index++) {
        lack -= log[index].cost;
        waitMs = log[index].untilMs - nowMs;
      }
      return { size, remaining: size - used, resetMs: (log[0]?.untilMs ?? nowMs) - nowMs, waitMs };
    },
    charge(nowMs, cost) {
      log.push({ untilMs: nowMs + periodMs, cost });
      used += cost;
    },
  };
}

function counter(sizeAt: SizeAt, { kind, periodMs, phase, spentOfWindow }: Scenario): Limit {
  let [before, count] = [0, Math.round(spentOfWindow * sizeAt(0))];
  let endMs = kind === 'fixed' || count > 0 ? (1 - phase) * periodMs : -Infinity;
  return {
    look(nowMs, cost) {
      if (nowMs >= endMs) {
        [before, count] = [kind === 'weighted' && nowMs < endMs + periodMs ? count : 0, 0];
        const startsNow = kind === 'firstHit' || endMs === -Infinity;
        endMs = nowMs + periodMs - (startsNow ? 0 : (nowMs - endMs) % periodMs);
      }
      const size = sizeAt(nowMs);
      const resetMs = endMs - nowMs;
      const remaining = Math.max(0, size - count - Math.floor((before * resetMs) / periodMs));
      return { size, remaining, resetMs, waitMs: remaining < cost ? resetMs : 0 };
    },
    charge(_, cost) {
      count += cost;
    },
  };
}
