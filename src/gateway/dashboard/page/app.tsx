import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import type { Snapshot, View, WholeSnapshot } from '../../report/snapshot.js';
import { AdminProvider } from './admin.js';
import { useAdminKey } from './admin-key.js';
import { Charts } from './charts.js';
import { ViewContext } from './components.js';
import { type AnySnapshot, type Feed, useFeed } from './feed.js';
import { Figures } from './figures.js';
import { clockTime, duration } from './format.js';
import { Keys } from './keys.js';
import { Budgets, GatewayLimits, ProviderLimits } from './limits.js';
import { OwnPanels } from './own-usage.js';
import { Pools } from './pools.js';
import { Forbidden, KeyForm } from './sign-in.js';
import { SpendByDay } from './spend.js';
import { Tenants } from './tenants.js';
import { Waiting } from './waiting.js';

const STATE_LABELS: Record<Feed['state'] | 'paused' | 'draining', string> = {
  connecting: 'Connecting',
  'key-needed': 'Locked',
  'wrong-key': 'Locked',
  forbidden: 'Locked',
  live: 'Live',
  paused: 'Paused',
  draining: 'Shutting down',
  disconnected: 'Disconnected',
};

/** Figures from the store that are older than this say so. */
const FRESH_MS = 5000;

export function App(): VNode {
  const [key, setKey] = useAdminKey();
  const [isPaused, setPaused] = useState(false);
  const [view, setView] = useState<View>({ sort: 'usd', search: '', all: [] });
  const feed = useFeed(key, view, isPaused);
  const { snapshot } = feed;
  const whole = snapshot?.viewer === 'own' ? undefined : snapshot;
  const isDraining = feed.state === 'live' && whole?.isDraining;
  const state = isPaused ? 'paused' : isDraining ? 'draining' : feed.state;
  return (
    <>
      <header>
        <h1>tokenweir</h1>
        {whole && <span class="uptime">{uptimeWords(whole)}</span>}
        <span class={`state ${state}`} role="status">
          {STATE_LABELS[state]}
        </span>
        {snapshot && (
          <button type="button" class="pause" onClick={() => setPaused(!isPaused)}>
            {isPaused ? 'Resume' : 'Pause'}
          </button>
        )}
      </header>
      <main class={state}>
        {state === 'disconnected' && (
          <p class="notice" role="alert">
            <strong>The gateway is not answering.</strong> This page keeps trying.
            {snapshot && ` The figures below are from ${clockTime(snapshot.nowMs)}.`}
          </p>
        )}
        {state === 'draining' && (
          <p class="notice" role="alert">
            <strong>The gateway is shutting down.</strong> It stops when its calls have ended.
          </p>
        )}
        {(state === 'key-needed' || state === 'wrong-key') && (
          <KeyForm wasWrong={state === 'wrong-key'} onKey={setKey} />
        )}
        {feed.state === 'forbidden' && <Forbidden message={feed.message} />}
        {snapshot?.storeIsUp === false && (
          <p class="notice" role="alert">
            <strong>The store is not answering.</strong> Limits and spend are unknown until it is back.
          </p>
        )}
        {snapshot && (
          <ViewContext.Provider value={[view, setView]}>
            <Page key={key.text} snapshot={snapshot} keyText={key.text} />
          </ViewContext.Provider>
        )}
      </main>
    </>
  );
}

function uptimeWords({ gateways, nowMs, startedAtMs }: Snapshot): string {
  const uptime = `up ${duration(nowMs - startedAtMs)}`;
  return gateways === 1 ? uptime : `${gateways} gateways · this one ${uptime}`;
}

function Page({ snapshot, keyText }: { snapshot: AnySnapshot; keyText: string }): VNode {
  if (snapshot.viewer === 'own') return <OwnPanels snapshot={snapshot} ownKey={keyText} />;
  const panels = <Panels snapshot={snapshot} adminKey={keyText} />;
  return snapshot.viewer === 'admin' ? <AdminProvider adminKey={keyText}>{panels}</AdminProvider> : panels;
}

function Panels({ snapshot, adminKey }: { snapshot: WholeSnapshot; adminKey: string }): VNode {
  const { nowMs, readAtMs } = snapshot;
  return (
    <>
      <Figures snapshot={snapshot} />
      <div class="columns now">
        <Waiting snapshot={snapshot} />
        <Charts snapshot={snapshot} />
      </div>
      <Pools snapshot={snapshot} />
      <div class="columns">
        <div class="stack">
          <SpendByDay snapshot={snapshot} />
          <ProviderLimits snapshot={snapshot} />
        </div>
        <div class="stack">
          <Budgets snapshot={snapshot} />
          <GatewayLimits snapshot={snapshot} />
        </div>
      </div>
      <Tenants snapshot={snapshot} adminKey={adminKey} />
      <Keys snapshot={snapshot} />
      {readAtMs !== null && nowMs - readAtMs > FRESH_MS && (
        <p class="note">Spend, budgets and rate limits are as of {clockTime(readAtMs)}.</p>
      )}
    </>
  );
}
