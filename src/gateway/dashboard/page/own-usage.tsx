import type { VNode } from 'preact';
import type { OwnSnapshot } from '../../report/snapshot.js';
import { UsageGroups, useMonthUsage } from './breakdown.js';
import { Card, Name } from './components.js';
import { Figure } from './figures.js';
import { amount, count, spendCaveats, spent } from './format.js';
import { Budgets, GatewayLimits } from './limits.js';
import { SpendByDay } from './spend.js';

/** The gateway reads the whole month for it, so it is asked for less often than the budgets. */
const READ_EVERY_MS = 15_000;

/** What a tenant's or a member's key opens: its own limits and usage, and nobody else's. */
export function OwnPanels({ snapshot, ownKey }: { snapshot: OwnSnapshot; ownKey: string }): VNode {
  const { tenant, member, month, nowMs } = snapshot;
  const report = useMonthUsage(ownKey, tenant, month, Math.floor(nowMs / READ_EVERY_MS));
  const read = typeof report === 'string' ? undefined : report;
  const usage = read?.total;
  const usdByDay = Object.fromEntries(Object.entries(read?.days ?? {}).map(([day, { usd }]) => [day, usd]));
  return (
    <>
      <h2 class="headline own">
        <Name text={member ?? tenant} />{' '}
        {member !== null && (
          <span class="note">
            of <Name text={tenant} />
          </span>
        )}
      </h2>
      <dl class="card figures">
        <Figure
          label="Spent this month"
          value={usage ? spent(usage) : '–'}
          note={usage ? spendCaveats(usage).join(' · ') : ''}
        />
        <Figure label="Calls" value={usage ? count(usage.requests) : '–'} note="" />
        <Figure label="Tokens" value={usage ? amount(usage.inputTokens + usage.outputTokens) : '–'} note="" />
      </dl>
      <div class="columns">
        <div class="stack">
          <Budgets snapshot={snapshot} />
          <GatewayLimits snapshot={snapshot} />
          {usage && <SpendByDay snapshot={{ month, nowMs, usage, usdByDay }} />}
        </div>
        <Card title="This month">
          <UsageGroups report={report} hasMembers={member === null} />
        </Card>
      </div>
    </>
  );
}
