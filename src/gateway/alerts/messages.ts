// Decides whether a budget or an outage calls for an alert, and words it in Slack's markup.
import { CAUSE_WORDS, type HealthChange, type OwnLimit, type Scope } from '../../ai/gateway.js';
import { HOUR_MS } from '../../time/duration.js';
import { statedGauge } from '../report/own-limits.js';
import { allowance } from '../report/snapshot.js';
import type { Alert } from './outbox.js';

export interface BudgetReading {
  readonly scope: Scope;
  readonly budget: OwnLimit;
  readonly hasRefused: boolean;
  readonly atMs: number;
}

/**
 * A budget refuses a call whose greatest possible cost does not fit, so it begins to refuse before it is all spent. Such a
 * refusal counts as reaching 100%, but only once this share is spent. Before that, it shows only that the call was large.
 */
const LEAST_USED_UP_SHARE = 0.5;
const LONGEST_NAME = 100;

/** Dollars add up with rounding errors, and $0.24 must count as 80% of $0.30. */
const rounded = (amount: number): number => Number(amount.toFixed(9));

/** Callers choose some names. As code with `&`, `<` and `>` escaped, a name is no markup and mentions nobody. */
function quoted(name: string): string {
  const short = name.length > LONGEST_NAME ? `${name.slice(0, LONGEST_NAME)}…` : name;
  const plain = short.replaceAll('`', "'").replace(/[\p{Cc}\p{Cs}\p{Zl}\p{Zp}\p{Bidi_Control}]/gu, ' ');
  return `\`${plain.replaceAll('&', '&amp;').replaceAll('<', '&lt;').replaceAll('>', '&gt;')}\``;
}

function amountText(amount: number, unit: string): string {
  if (unit !== 'usd') return `${Math.round(amount).toLocaleString('en-US')} ${unit}`;
  const maximumFractionDigits = amount < 1 ? 6 : 2;
  return `$${amount.toLocaleString('en-US', { minimumFractionDigits: 2, maximumFractionDigits })}`;
}

/**
 * The alert for the highest of these percentages that the budget has passed. Its levels are amounts and not shares,
 * so a threshold counts anew once a higher limit or credit has moved it above what was spent at the last alert.
 */
export function budgetAlert(reading: BudgetReading, percents: readonly number[]): Alert | undefined {
  const { scope, budget, hasRefused, atMs } = reading;
  const gauge = statedGauge(budget);
  const { spent, unit, credit, resetMs } = gauge;
  if (!spent) return undefined;
  // A limit of 0 whose credit is all gone allowed just what it spent.
  const total = allowance(gauge) || spent;
  const isUsedUp = hasRefused && spent >= total * LEAST_USED_UP_SHARE;
  const amountAt = (percent: number): number => rounded((total * percent) / 100);
  const percent = Math.max(0, ...percents.filter((each) => isUsedUp || spent >= amountAt(each)));
  if (percent === 0) return undefined;

  const untilMs = atMs + (resetMs ?? Infinity);
  const owner = quoted(budget.scope) + (scope.origin?.id ? ` (${quoted(scope.origin.id)})` : '');
  const sentences = [
    `The budget ${quoted(budget.name)} of ${owner} ${isUsedUp ? 'is refusing calls' : `has reached ${percent}%`}:`,
    `${amountText(spent, unit)} of ${amountText(total, unit)}${credit ? ', with its credit,' : ''} is spent.`,
    resetMs === null ? 'It does not renew.' : `It renews at ${minuteText(untilMs)}.`,
  ];
  return {
    subject: JSON.stringify([scope.budgets.key, budget.name]),
    level: amountAt(percent),
    levelReached: Math.max(spent, amountAt(percent)),
    untilMs,
    text: sentences.join(' '),
  };
}

function minuteText(atMs: number): string {
  const minute = new Date(Math.round(atMs / 60_000) * 60_000);
  return `${minute.toISOString().slice(0, 16).replace('T', ' ')} UTC`;
}

/** An upstream that keeps going down and coming back is reported once an hour. */
export function outageAlert({ upstream, model, cause }: HealthChange, nowMs: number): Alert | undefined {
  if (!cause) return undefined;
  return {
    subject: JSON.stringify(['outage', upstream, model]),
    level: 1,
    levelReached: 1,
    untilMs: nowMs + HOUR_MS,
    text: `The upstream ${quoted(upstream)} is down${model ? ` for ${quoted(model)}` : ''}: ${CAUSE_WORDS[cause]}.`,
  };
}
