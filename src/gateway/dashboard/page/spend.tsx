import type { VNode } from 'preact';
import type { Snapshot } from '../../report/snapshot.js';
import { Card } from './components.js';
import { dollars } from './format.js';
import { projectedSpend } from './projection.js';

const dayWords = new Intl.DateTimeFormat('en-US', { month: 'short', day: 'numeric', timeZone: 'UTC' });

/** A bar for each day of the month. */
export function SpendByDay({
  snapshot: { month, usage, usdByDay, nowMs },
}: {
  snapshot: Pick<Snapshot, 'month' | 'usage' | 'usdByDay' | 'nowMs'>;
}): VNode | null {
  if (usage.usd === 0) return null;
  const days: { words: string; usd: number }[] = [];
  const date = new Date(month);
  for (; date.toISOString().startsWith(month); date.setUTCDate(date.getUTCDate() + 1))
    days.push({ words: dayWords.format(date), usd: usdByDay[date.toISOString().slice(0, 10)] ?? 0 });
  const most = Math.max(...days.map(({ usd }) => usd));
  const projected = projectedSpend(usage.usd, date.getTime(), nowMs);
  return (
    <Card
      title="Spend by day"
      aside={projected && <span class="note">on course for {dollars(projected)}</span>}
    >
      <p class="note">The highest so far is {dollars(most)}. Days are in UTC.</p>
      <ol class="days">
        {days.map(({ words, usd }) => (
          <li key={words} title={`${words}: ${dollars(usd)}`}>
            {usd > 0 && <i style={{ height: `max(1px, ${(100 * usd) / most}%)` }} />}
          </li>
        ))}
      </ol>
      <p class="note ends">
        <span>{days[0]?.words}</span> <span>{days.at(-1)?.words}</span>
      </p>
    </Card>
  );
}
