import type { VNode } from 'preact';
import type { Snapshot } from '../../report/snapshot.js';
import { amount, count, duration, spendCaveats, spent } from './format.js';

export function Figures({ snapshot: { totals, usage, readAtMs, gateways } }: { snapshot: Snapshot }): VNode {
  const isRead = readAtMs !== null;
  const tokens = `${amount(usage.inputTokens + usage.outputTokens)} tokens`;
  const badKeys = totals.badKeys > 0 ? `${count(totals.badKeys)} for a bad key · ` : '';
  return (
    <dl class="card figures">
      <Figure
        label="Answered"
        value={count(totals.answered)}
        note={`${count(totals.inFlight)} more in flight${gateways > 1 ? ` on ${gateways} gateways` : ''}`}
      />
      <Figure
        label="Median wait"
        value={duration(totals.waitP50Ms)}
        note={`99% within ${duration(totals.waitP99Ms)}`}
      />
      <Figure label="429s from providers" value={count(totals.throttled)} note="since the start" />
      <Figure
        label="Refused by the gateway"
        value={count(totals.refused)}
        note={`${badKeys}${count(totals.failed)} more failed`}
      />
      <Figure
        label="Spent this month"
        value={isRead ? spent(usage) : '–'}
        note={isRead ? [tokens, ...spendCaveats(usage)].join(' · ') : 'unknown'}
      />
    </dl>
  );
}

export function Figure({ label, value, note }: { label: string; value: string; note: string }): VNode {
  return (
    <div>
      <dt>{label}</dt>
      <dd class="value">{value}</dd>
      <dd class="note">{note}</dd>
    </div>
  );
}
