import type { VNode } from 'preact';
import type { Snapshot, WaitingGroup } from '../../report/snapshot.js';
import { Card, Name, useShortlist } from './components.js';
import { calls, count } from './format.js';
import { outlookWords, reasonWords } from './reason.js';

const MAX_GROUPS = 3;

/** Says in words why calls are waiting now. */
export function Waiting({ snapshot: { totals, waiting, counts } }: { snapshot: Snapshot }): VNode {
  const [groups, more] = useShortlist(waiting, MAX_GROUPS, {
    source: { list: 'waiting', total: counts.waiting },
  });
  const isUnused = totals.answered + totals.refused + totals.failed + totals.inFlight + totals.waiting === 0;
  if (isUnused) {
    return (
      <Card title="Right now">
        <p class="headline">No calls yet</p>
        <p class="empty">
          Set an SDK’s base URL to <code>{new URL('v1', location.href).href}</code> and its calls will show
          here.
        </p>
      </Card>
    );
  }
  return (
    <Card title="Right now">
      <p class="headline">
        {totals.waiting === 0
          ? 'Nothing is'
          : `${calls(totals.waiting)} ${totals.waiting === 1 ? 'is' : 'are'}`}{' '}
        waiting
      </p>
      {totals.waiting === 0 && (
        <p class="empty">When a limit holds calls back, this says whose they are and why.</p>
      )}
      <ul class="reasons">
        {groups.map((group) => (
          <Reason
            key={JSON.stringify([group.tenant, group.model, group.scope, group.limitedBy])}
            group={group}
          />
        ))}
      </ul>
      {more}
    </Card>
  );
}

function Reason({ group }: { group: WaitingGroup }): VNode {
  const { tenant, model } = group;
  return (
    <li>
      <span class={group.stuckForMs > 0 ? 'badge bad' : 'badge'}>{count(group.calls)}</span>{' '}
      <p>
        <strong>
          <Name text={tenant} />
        </strong>{' '}
        is waiting for {reasonWords(group)}.{' '}
        <span class="note">
          {model ? <Name text={model} /> : 'Any model'} · {outlookWords(group)}
        </span>
      </p>
    </li>
  );
}
