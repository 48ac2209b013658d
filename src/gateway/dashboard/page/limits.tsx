import type { VNode } from 'preact';
import {
  fullness,
  type LimitView,
  type ListName,
  type ProviderView,
  type Snapshot,
} from '../../report/snapshot.js';
import { Action, FormDialog, useAdmin } from './admin.js';
import { CorrectionDialog, CreditDialog } from './budget-dialogs.js';
import { Card, Name, notYetReadWords, useShortlist } from './components.js';
import type { AnySnapshot } from './feed.js';
import { count, dollars, duration } from './format.js';
import { Meter } from './meter.js';
import { projectedSpend } from './projection.js';
import { outageWords } from './reason.js';

const MAX_MODELS = 6;
const MAX_LIMITS = 6;

export function ProviderLimits({ snapshot: { providers } }: { snapshot: Snapshot }): VNode {
  const byName = providers.toSorted(
    (a, b) => a.model.localeCompare(b.model) || a.upstream.localeCompare(b.upstream),
  );
  const [shown, more] = useShortlist(byName, MAX_MODELS, {
    urgency: ({ learned, stated, pausedMs, outage }) =>
      outage ? Number.MAX_SAFE_INTEGER : Math.max(pausedMs, ...[...learned, ...stated].map(fullness)),
  });
  return (
    <Card title="Provider limits" aside={shown.length > 0 && <span class="note">how full each is now</span>}>
      {shown.length === 0 && <p class="empty">A model’s limits are learned from its first calls.</p>}
      <div>
        {shown.map((provider, index) => (
          // One model may be called with several keys, so its name is no identity.
          <Model key={index} provider={provider} />
        ))}
      </div>
      {more}
    </Card>
  );
}

function Model({ provider }: { provider: ProviderView }): VNode {
  const { upstream, model, tier, outage, learned, stated, pausedMs, throttled } = provider;
  return (
    <div class="model">
      <h3>
        <Name text={model || 'Other requests'} />{' '}
        <span class="note">
          on <Name text={upstream} />
          {tier && `, ${tier} tier`}
        </span>{' '}
        {throttled > 0 && <span class="tag">{count(throttled)} × 429</span>}{' '}
        {pausedMs > 0 && !outage && <span class="tag">paused for {duration(pausedMs)}</span>}{' '}
        {(outage || pausedMs > 0) && (
          <Action
            label="Resume"
            of={`${model} on ${upstream}`}
            dialog={<ResumeDialog provider={provider} />}
          />
        )}
      </h3>
      {outage && (
        <p class="health">
          <span class="tag bad">down</span> <span class="note">{outageWords(outage)}</span>
        </p>
      )}
      {learned.length + stated.length === 0 && !outage && (
        <p class="note">The provider has shown no limit so far.</p>
      )}
      {learned.map((gauge, index) => (
        <Meter key={index} gauge={gauge} />
      ))}
      {stated.map((gauge) => (
        <Meter key={gauge.name} gauge={gauge} remark="set by you" />
      ))}
    </div>
  );
}

export function Budgets({ snapshot }: { snapshot: AnySnapshot }): VNode {
  const { limits, nowMs, readAtMs } = snapshot;
  const budgets = limits.filter(({ spent }) => spent !== undefined);
  const [shown, more] = useShortlist(budgets, MAX_LIMITS, {
    source: sourceOf(snapshot, 'budgets'),
  });
  const advice =
    snapshot.viewer === 'own' ? (
      'You have none of your own.'
    ) : (
      <>
        None is set. A limit such as <code>{'{ usd: 50, per: month }'}</code> in the gateway’s file caps
        spend.
      </>
    );
  const outlook = (budget: LimitView): string => {
    const renewsAtMs = (readAtMs ?? nowMs) + (budget.resetMs ?? 0);
    const renewal = budget.resetMs
      ? `Renews in ${duration(Math.max(0, renewsAtMs - nowMs))}.`
      : 'Never renews.';
    const usd = budget.name === 'usd per month' && projectedSpend(budget.spent ?? 0, renewsAtMs, nowMs);
    return usd ? `${renewal} On course for ${dollars(usd)}.` : renewal;
  };
  return (
    <Card title="Budgets" aside={budgets.length > 1 && <span class="note">the fullest first</span>}>
      {budgets.length === 0 && <p class="empty">{notYetReadWords(snapshot) ?? advice}</p>}
      <div>
        {shown.map((budget) => (
          <Meter
            key={idOf(budget)}
            gauge={budget}
            owner={ownerOf(budget)}
            outlook={outlook(budget)}
            actions={<BudgetActions budget={budget} />}
          />
        ))}
      </div>
      {more}
    </Card>
  );
}

function BudgetActions({ budget }: { budget: LimitView }): VNode | null {
  const { scope, owner: name, member, unit } = budget;
  if (!useAdmin() || unit !== 'usd' || scope === 'user' || scope === 'model') return null;
  const owners = {
    all: { all: true },
    upstream: { upstream: name },
    tenant: { tenant: name },
    member: { tenant: name, member },
  } as const;
  const props = { owner: owners[scope], whose: ownerOf(budget) };
  return (
    <span class="actions">
      <Action label="Add credit" of={props.whose} dialog={<CreditDialog {...props} />} />
      <Action
        label="Correct"
        of={props.whose}
        dialog={<CorrectionDialog {...props} budget={budget.name} />}
      />
    </span>
  );
}

function ResumeDialog({ provider: { upstream, model } }: { provider: ProviderView }): VNode {
  return (
    <FormDialog
      title="Resume now?"
      submitLabel="Resume"
      onSubmit={(_, ask) =>
        ask('POST', 'resume', { upstream, model: model || undefined }).then(() => 'Calls may go again.')
      }
    >
      <p>
        Every gateway tries <Name text={model || 'calls'} /> on <Name text={upstream} /> again. If the
        provider still refuses, they wait again.
      </p>
    </FormDialog>
  );
}

function sourceOf(snapshot: AnySnapshot, list: ListName): { list: ListName; total: number } | undefined {
  return snapshot.viewer === 'own' ? undefined : { list, total: snapshot.counts[list] };
}

export function GatewayLimits({ snapshot }: { snapshot: AnySnapshot }): VNode | null {
  const rates = snapshot.limits
    .filter(({ spent }) => spent === undefined)
    .sort((a, b) => idOf(a).localeCompare(idOf(b)));
  const [shown, more] = useShortlist(rates, MAX_LIMITS, {
    // What binds everybody is shown before any one tenant's limit.
    urgency: (limit) => fullness(limit) + Number(limit.scope === 'all'),
    source: sourceOf(snapshot, 'rates'),
  });
  if (rates.length === 0) return null;
  return (
    <Card title="Your rate limits">
      <div>
        {shown.map((limit) => (
          <Meter key={idOf(limit)} gauge={limit} owner={ownerOf(limit)} />
        ))}
      </div>
      {more}
    </Card>
  );
}

function idOf({ scope, owner, member, subject, name }: LimitView): string {
  return JSON.stringify([scope, owner, member, subject, name]);
}

function ownerOf({ scope, owner: name, member, subject }: LimitView): string {
  const owner = member === undefined ? name : `${member} of ${name}`;
  if (scope === 'all') return 'All calls';
  if (scope === 'upstream') return `Upstream ${owner}`;
  if (scope === 'model') return `${subject} on ${owner}`;
  if (scope === 'tenant' || scope === 'member') return owner;
  if (subject === undefined) return `Each user of ${owner}`;
  return subject === '' ? `Unnamed users of ${owner}` : `User ${subject} of ${owner}`;
}
