import type { VNode } from 'preact';
import { useContext, useState } from 'preact/hooks';
import type { Snapshot, TenantSort, TenantView } from '../../report/snapshot.js';
import { Breakdown } from './breakdown.js';
import { Card, Name, useShortlist, ViewContext } from './components.js';
import { amount, count, duration, spendCaveats, spent } from './format.js';

const MAX_ROWS = 12;

interface Column {
  title: string;
  sort: Exclude<TenantSort, 'name'>;
  text(value: number, tenant: TenantView): string;
  notes?(tenant: TenantView): string[];
  /** The colour of a value above zero. */
  tone?: 'busy' | 'bad';
  needsStore?: true;
}

const COLUMNS: readonly Column[] = [
  { title: 'Waiting', sort: 'waiting', text: count, tone: 'busy' },
  { title: 'Median wait', sort: 'waitP50Ms', text: duration },
  { title: 'p99 wait', sort: 'waitP99Ms', text: duration },
  { title: 'In flight', sort: 'inFlight', text: count },
  { title: 'Answered', sort: 'answered', text: count },
  { title: 'Refused', sort: 'refused', text: count },
  { title: 'Failed', sort: 'failed', text: count, tone: 'bad' },
  { title: '429s', sort: 'throttled', text: count, tone: 'bad' },
  { title: 'Tokens', sort: 'tokens', text: amount, needsStore: true },
  {
    title: 'Spent',
    sort: 'usd',
    text: (_, { usage }) => spent(usage),
    notes: ({ usage }) => spendCaveats(usage),
    needsStore: true,
  },
];

function valueIn(tenant: TenantView, { sort }: Column): number {
  const { usd, inputTokens, outputTokens } = tenant.usage;
  if (sort === 'tokens') return inputTokens + outputTokens;
  return sort === 'usd' ? usd : tenant[sort];
}

/** The gateway searches and sorts the tenants, and sends only the first. */
export function Tenants({ snapshot, adminKey }: { snapshot: Snapshot; adminKey: string }): VNode {
  const { tenants, counts, readAtMs, month } = snapshot;
  const [view, setView] = useContext(ViewContext);
  const [opened, setOpened] = useState<string | undefined>(undefined);
  const [rows, more] = useShortlist(tenants, MAX_ROWS, {
    source: { list: 'tenants', total: counts.tenants },
  });
  // Once shown it stays, or it would vanish under the cursor when a search is cleared.
  const [isSearchable, setSearchable] = useState(false);
  if (counts.tenants > MAX_ROWS && !isSearchable) setSearchable(true);

  const heading = ({ title, sort }: { title: string; sort: TenantSort }): VNode => (
    <th scope="col" aria-sort={sort !== view.sort ? undefined : sort === 'name' ? 'ascending' : 'descending'}>
      <button type="button" onClick={() => setView({ ...view, sort })}>
        {title}
      </button>
    </th>
  );
  const searchField = isSearchable && (
    <input
      type="search"
      aria-label="Find a tenant"
      placeholder="Find a tenant"
      value={view.search}
      onInput={(event) => setView({ ...view, search: event.currentTarget.value })}
    />
  );
  return (
    <Card title="Tenants" aside={searchField}>
      <div class="scroller">
        <table>
          <thead>
            <tr>{[{ title: 'Tenant', sort: 'name' } as const, ...COLUMNS].map(heading)}</tr>
          </thead>
          <tbody>
            {rows.map((tenant) => (
              <Row key={tenant.name} tenant={tenant} isRead={readAtMs !== null} onOpen={setOpened} />
            ))}
          </tbody>
        </table>
      </div>
      {tenants.length === 0 && <p class="empty">No tenant has that in its name.</p>}
      {more}
      <p class="note footnote">
        These cover every gateway on the store. Tokens and spend are for this month, in UTC. Counts run from
        each gateway’s start, and waits are those of recent calls where they are longest. An estimate stands
        for a call that reported no usage, and an unpriced call’s cost is left out.
      </p>
      {opened !== undefined && (
        <Breakdown tenant={opened} month={month} adminKey={adminKey} onClose={() => setOpened(undefined)} />
      )}
    </Card>
  );
}

interface RowProps {
  tenant: TenantView;
  isRead: boolean;
  onOpen(name: string): void;
}

function Row({ tenant, isRead, onOpen }: RowProps): VNode {
  const { name, weight, priority, isRemoved } = tenant;
  const remarks = [
    weight !== 1 && `weight\u00a0${weight}`,
    priority !== 0 && `priority\u00a0${priority}`,
    isRemoved && 'no longer in the file',
  ];
  return (
    <tr>
      <th scope="row">
        <button type="button" class="link" aria-haspopup="dialog" onClick={() => onOpen(name)}>
          <Name text={name} />
        </button>{' '}
        <span class="note">{remarks.filter(Boolean).join(' · ')}</span>
      </th>
      {COLUMNS.map((column) => {
        const { title, text, notes, tone, needsStore } = column;
        const value = valueIn(tenant, column);
        return (
          <td key={title} class={value === 0 ? 'zero' : tone}>
            {needsStore && !isRead ? '–' : text(value, tenant)}
            {notes?.(tenant).map((note) => (
              <div key={note} class="note">
                {note}
              </div>
            ))}
          </td>
        );
      })}
    </tr>
  );
}
