import type { z } from 'zod';
import { adaptive } from '../../limits/adaptive.js';
import { budget } from '../../limits/budget.js';
import { concurrency } from '../../limits/concurrency.js';
import { fixedWindow } from '../../limits/fixed-window.js';
import { leakyBucket } from '../../limits/leaky-bucket.js';
import type { Limits } from '../../limits/plan.js';
import type { Limit, RateOptions } from '../../limits/rule.js';
import { slidingWindow } from '../../limits/sliding-window.js';
import { tokenBucket } from '../../limits/token-bucket.js';
import { weightedWindow } from '../../limits/weighted-window.js';
import { isCalendarUnit } from '../../time/calendar.js';
import type { Duration } from '../../time/duration.js';
import { DAY_MS, HOUR_MS } from '../../time/duration.js';
import * as field from './values.js';

const UNITS = ['requests', 'tokens', 'inputTokens', 'outputTokens', 'usd', 'concurrency'] as const;

const ALGORITHMS = {
  'token-bucket': { make: tokenBucket, takes: ['burst'] },
  'sliding-window': { make: slidingWindow, takes: [] },
  'weighted-window': { make: weightedWindow, takes: [] },
  'fixed-window': { make: fixedWindow, takes: ['timeZone'] },
  'leaky-bucket': { make: leakyBucket, takes: [] },
  adaptive: { make: adaptive, takes: ['min', 'max', 'targetLatency'] },
  budget: { make: budget, takes: ['timeZone', 'anchor'] },
} satisfies Record<string, { make(options: RateOptions): Limit; takes: string[] }>;

type Algorithm = keyof typeof ALGORITHMS;

/** `day`, `1 day` and `24h` are one period, and so share their usage. */
const period = field.value<Duration>(
  'a period with its unit, such as 1m, 1 minute, day or month',
  (given) => {
    if (/^(?:1\s*)?(?:mo|month|monthly)$/i.test(given)) return 'month';
    const ms = field.readDurationMs(given) || undefined;
    return ms === DAY_MS ? 'day' : ms === 7 * DAY_MS ? 'week' : ms;
  },
);

const line = field.section({
  requests: field.amount.optional(),
  tokens: field.amount.optional(),
  inputTokens: field.amount.optional(),
  outputTokens: field.amount.optional(),
  usd: field.dollars.optional(),
  concurrency: field.count.optional(),
  per: period.optional(),
  algorithm: field.oneOf(Object.keys(ALGORITHMS) as Algorithm[]).optional(),
  burst: field.amount.optional(),
  timeZone: field.text.optional(),
  anchor: field.text.optional(),
  min: field.amount.optional(),
  max: field.amount.optional(),
  targetLatency: field.durationMs.optional(),
});

function periodName(per: Duration): string {
  if (typeof per === 'string') return per;
  const sizes = [
    [DAY_MS, 'd'],
    [HOUR_MS, 'h'],
    [60_000, 'm'],
    [1000, 's'],
  ] as const;
  const [ms, suffix] = sizes.find(([ms]) => per % ms === 0) ?? [1, 'ms'];
  return `${per / ms}${suffix}`;
}

function defaultAlgorithm(unit: string, per: Duration | undefined): Algorithm {
  if (unit === 'usd') return 'budget';
  return per !== undefined && isCalendarUnit(per) ? 'fixed-window' : 'token-bucket';
}

/** The name, under which usage is stored, comes from the unit, period and algorithm and never from the numbers. */
function nameAndLimit(given: z.output<typeof line>, context: z.RefinementCtx): [string, Limit] | undefined {
  const refuse = (message: string, ...path: string[]): undefined => {
    context.addIssue({ code: 'custom', message, path });
  };
  const [unit, secondUnit] = UNITS.filter((name) => given[name] !== undefined);
  if (unit === undefined) return refuse(`must count one of ${UNITS.join(', ')}`);
  if (secondUnit !== undefined) return refuse(`needs a line of its own, apart from ${unit}`, secondUnit);
  const { [unit]: limit = 0, ...rest } = given;
  if (unit === 'concurrency') {
    const [extra] = Object.keys(rest);
    return extra === undefined
      ? [unit, concurrency({ limit })]
      : refuse('does not apply to concurrency', extra);
  }

  const byDefault = defaultAlgorithm(unit, given.per);
  const {
    per,
    algorithm = given.burst === undefined ? byDefault : 'token-bucket',
    ...settings
  } = rest as typeof given;
  const { make, takes } = ALGORITHMS[algorithm];
  const extra = Object.keys(settings).find((name) => !(takes as string[]).includes(name));
  if (extra !== undefined) return refuse(`does not apply to ${algorithm}`, extra);
  if (per === undefined && algorithm !== 'budget')
    return refuse('is missing: give a period, such as 1m', 'per');
  const name = `${unit} ${per === undefined ? 'in all' : `per ${periodName(per)}`}`;
  return [
    algorithm === byDefault ? name : `${name} (${algorithm})`,
    field.checked(context, () => make({ limit, per: per as Duration, unit, ...settings })),
  ];
}

/** A list of lines such as `{ requests: 600, per: 1m }`, as named limits. */
export const limits: z.ZodType<Limits, unknown> = field
  .list(line.transform(nameAndLimit))
  .transform((lines, context) => {
    const byName: Record<string, Limit> = {};
    for (const [index, [name, limit]] of (lines as [string, Limit][]).entries()) {
      if (name in byName)
        context.addIssue({ code: 'custom', message: `is a second limit on ${name}`, path: [index] });
      byName[name] = limit;
    }
    return byName;
  });
