import type { ComponentChildren, VNode } from 'preact';
import type { Gauge, LimitView, ProviderView, Snapshot } from '../../snapshot.js';
import { amount, count, dollars, duration, limitWords, percent, roundDollars } from './format.js';
import { Card, Name, useShortlist } from './parts.js';

const MOST_MODELS = 6;
const MOST_LIMITS = 6;
const NEARLY_FULL = 0.85;
const UNKNOWN = 'Unknown while the store is down.';

function used({ spent, limit, remaining }: Gauge): number {
  return spent ?? Math.max(0, limit - (remaining ?? limit));
}

function fullness(gauge: Gauge): number {
  return gauge.limit === 0 ? 1 : used(gauge) / gauge.limit;
}

function isBudget({ unit, spent }: Gauge): boolean {
  return unit === 'usd' || spent !== undefined;
}

export function ProviderLimits({ snapshot: { providers, storeIsUp } }: { snapshot: Snapshot }): VNode {
  const byName = providers.toSorted(
    (a, b) => a.upstream.localeCompare(b.upstream) || a.model.localeCompare(b.model),
  );
  const [shown, more] = useShortlist(byName, MOST_MODELS, ({ learned, stated, pausedMs }) =>
    Math.max(pausedMs, ...[...learned, ...stated].map(fullness)),
  );
  return (
    <Card title="Provider limits" aside={<span class="note">learned from their answers</span>}>
      {shown.length === 0 && (
        <p class="empty">{storeIsUp ? 'A model shows here after its first call.' : UNKNOWN}</p>
      )}
      {shown.map((provider, index) => (
        // One model may be called with several keys, so its name is no identity.
        <Model key={index} provider={provider} />
      ))}
      {more}
    </Card>
  );
}

function Model({
  provider: { upstream, model, learned, stated, pausedMs, throttled },
}: {
  provider: ProviderView;
}): VNode {
  return (
    <div class="model">
      <h3>
        <Name text={model || 'Other requests'} />{' '}
        <span class="note">
          on <Name text={upstream} />
        </span>{' '}
        {throttled > 0 && <span class="tag">{count(throttled)} × 429</span>}{' '}
        {pausedMs > 0 && <span class="tag">paused for {duration(pausedMs)}</span>}
      </h3>
      {learned.length + stated.length === 0 && <p class="note">The provider has shown no limit so far.</p>}
      {learned.map((gauge) => (
        <Meter key={gauge.name} gauge={gauge} owner={model} label={limitWords(gauge.name)} />
      ))}
      {stated.map((gauge) => (
        <Meter
          key={`own ${gauge.name}`}
          gauge={gauge}
          owner={model}
          label={`${limitWords(gauge.name)}, set by you`}
        />
      ))}
    </div>
  );
}

export function Budgets({ snapshot: { limits, storeIsUp } }: { snapshot: Snapshot }): VNode {
  const budgets = limits.filter(isBudget);
  return (
    <Card title="Budgets">
      {budgets.length === 0 && (
        <p class="empty">
          {storeIsUp ? (
            <>
              None is set. A limit such as <code>{'{ usd: 50, per: month }'}</code> in the gateway’s file caps
              spend.
            </>
          ) : (
            UNKNOWN
          )}
        </p>
      )}
      <OwnedMeters limits={budgets} />
    </Card>
  );
}

export function GatewayLimits({ snapshot }: { snapshot: Snapshot }): VNode | null {
  const limits = snapshot.limits.filter((limit) => !isBudget(limit));
  if (limits.length === 0) return null;
  return (
    <Card title="Your rate limits">
      <OwnedMeters limits={limits} />
    </Card>
  );
}

function OwnedMeters({ limits }: { limits: readonly LimitView[] }): VNode {
  // What binds everybody is shown before any one tenant's limit.
  const [shown, more] = useShortlist(
    limits,
    MOST_LIMITS,
    (limit) => fullness(limit) + Number(limit.scope === 'all'),
  );
  return (
    <>
      {shown.map((limit) => {
        const owner = { all: 'All calls', upstream: `Upstream ${limit.owner}`, tenant: limit.owner }[
          limit.scope
        ];
        const label = (
          <>
            <strong>
              <Name text={owner} />
            </strong>{' '}
            <span class="note">{limitWords(limit.name.replace(/^usd /, '')) + renewal(limit)}</span>
          </>
        );
        return (
          <Meter key={`${limit.scope} ${limit.name} ${owner}`} gauge={limit} owner={owner} label={label} />
        );
      })}
      {more}
    </>
  );
}

function renewal({ spent, resetMs }: Gauge): string {
  return spent !== undefined && resetMs ? ` · renews in ${duration(resetMs)}` : '';
}

function Meter({ gauge, owner, label }: { gauge: Gauge; owner: string; label: ComponentChildren }): VNode {
  const { unit, limit, held = 0 } = gauge;
  const share = fullness(gauge);
  if (gauge.remaining === null) {
    return (
      <div class="meter">
        <span>{label}</span> <span class="amounts">about {amount(limit)}</span>
      </div>
    );
  }
  const [part, whole] = unit === 'usd' ? [dollars, roundDollars] : [amount, amount];
  const text = `${part(used(gauge))} of ${whole(limit)}`;
  const holds = held > 0 ? `${part(held)} is held for calls in flight` : undefined;
  // A full rate limit only delays calls, but a spent budget refuses them.
  const tone = share < NEARLY_FULL ? '' : isBudget(gauge) ? 'bad' : 'busy';
  return (
    <div class={`meter ${tone}`} title={holds}>
      <span>{label}</span>
      <span class="amounts">
        {text} <b>{percent(share)}</b>
      </span>
      {/* biome-ignore lint/a11y/useSemanticElements: a native meter cannot show what is held beside what is spent */}
      <div
        class="bar"
        role="meter"
        aria-label={`${owner}: ${limitWords(gauge.name)}`}
        aria-valuenow={Math.min(100, Math.round(share * 100))}
        aria-valuetext={holds ? `${text}; ${holds}` : text}
      >
        <i style={{ width: `${Math.min(1, share) * 100}%` }} />
        {held > 0 && <i class="held" style={{ width: `${(held / limit) * 100}%` }} />}
      </div>
    </div>
  );
}
