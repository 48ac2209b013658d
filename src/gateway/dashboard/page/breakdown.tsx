import type { VNode } from 'preact';
import { useEffect, useState } from 'preact/hooks';
import type { UsageTotals } from '../../report/snapshot.js';
import { Dialog, Name, useShortlist } from './components.js';
import { headersFor } from './feed.js';
import { calls, spent } from './format.js';
import { Bar } from './meter.js';

const MAX_NAMES = 6;
const GROUPS = [
  { column: 'member', title: 'Members', unnamed: 'No member' },
  { column: 'model', title: 'Models', unnamed: 'No model' },
  { column: 'tag', title: 'Tags', unnamed: 'No tag' },
] as const;

type UsageRow = UsageTotals & Record<(typeof GROUPS)[number]['column'], string>;
type Sum = Pick<UsageTotals, 'requests' | 'usd' | 'estimatedUsd' | 'unpricedCalls'>;

interface BreakdownProps {
  tenant: string;
  month: string;
  adminKey: string;
  onClose(): void;
}

type Report =
  { rows: readonly UsageRow[]; days: Record<string, UsageTotals>; total: UsageTotals } | 'reading' | 'failed';

/** A tenant's month from `/usage`, as far as the key may see it. It is read again when `refreshCount` changes. */
export function useMonthUsage(key: string, tenant: string, month: string, refreshCount = 0): Report {
  const [report, setReport] = useState<Report>('reading');
  useEffect(() => {
    const query = new URLSearchParams({ tenant, month, by: GROUPS.map(({ column }) => column).join() });
    fetch(`usage?${query}`, { headers: headersFor(key) })
      .then(async (response) => setReport(response.ok ? await response.json() : 'failed'))
      .catch(() => setReport('failed'));
  }, [key, tenant, month, refreshCount]);
  return report;
}

/** One tenant's month by member, model and tag, as it stood when it was opened. */
export function Breakdown({ tenant, month, adminKey, onClose }: BreakdownProps): VNode {
  const report = useMonthUsage(adminKey, tenant, month);
  return (
    <Dialog label={`This month of ${tenant}`} onClose={onClose}>
      <div class="card-head">
        <h2>
          <Name text={tenant} /> <span class="note">this month</span>
        </h2>
        <button type="button" onClick={({ currentTarget }) => currentTarget.closest('dialog')?.close()}>
          Close
        </button>
      </div>
      <UsageGroups report={report} hasMembers />
    </Dialog>
  );
}

export function UsageGroups({ report, hasMembers }: { report: Report; hasMembers: boolean }): VNode {
  if (report === 'reading') return <p class="empty">Being read from the store…</p>;
  if (report === 'failed') return <p role="alert">Its usage could not be read.</p>;
  if (report.rows.length === 0) return <p class="empty">It has used nothing.</p>;
  const groups = GROUPS.filter(({ column }) => hasMembers || column !== 'member');
  return (
    <>
      {groups.map((group) => (
        <UsageGroup key={group.column} group={group} rows={report.rows} />
      ))}
    </>
  );
}

function UsageGroup({
  group,
  rows,
}: {
  group: (typeof GROUPS)[number];
  rows: readonly UsageRow[];
}): VNode | null {
  const sums = new Map<string, Sum>();
  for (const row of rows) {
    const sum = sums.get(row[group.column]) ?? { requests: 0, usd: 0, estimatedUsd: 0, unpricedCalls: 0 };
    for (const field of Object.keys(sum) as (keyof Sum)[]) sum[field] += row[field];
    sums.set(row[group.column], sum);
  }
  const [shown, more] = useShortlist(
    [...sums].sort(([, a], [, b]) => b.usd - a.usd),
    MAX_NAMES,
  );
  if (shown.every(([name]) => name === '')) return null;
  const total = rows.reduce((sum, { usd }) => sum + usd, 0);
  return (
    <div class="model">
      <h3>{group.title}</h3>
      <div>
        {shown.map(([name, sum]) => (
          <div key={name} class="meter">
            <span>{name ? <Name text={name} /> : <span class="note">{group.unnamed}</span>}</span>
            <span class="amounts">
              {calls(sum.requests)} <b>{spent(sum)}</b>
            </span>
            <Bar label={name || group.unnamed} text={spent(sum)} share={total && sum.usd / total} />
          </div>
        ))}
      </div>
      {more}
    </div>
  );
}
