// Watchers share two readings. The *live* one is this process's state. The *stored* one is the month's spend and every
// limit, which for thousands of tenants takes a while, since it rests between slices to leave the store to the calls.
// The dashboard adds a third, of the other gateways' lists. Nothing is read while nobody watches.
import { setTimeout as sleep } from 'node:timers/promises';
import { LRUCache } from 'lru-cache';
import type { Engine } from '../../ai/gateway.js';
import { TokenweirError } from '../../errors.js';
import type { Health } from '../health.js';
import type { Identity } from '../registry/keyring.js';
import type { Registry } from '../registry/registry.js';
import { addActivity, type LiveActivity } from './activity.js';
import type { Fleet } from './fleet.js';
import type { Gauges } from './metrics.js';
import { MonthSpend, type Spend } from './month-spend.js';
import { type LimitLists, type OwnLimits, viewsOf } from './own-limits.js';
import { poolViews } from './pools.js';
import { providerViews } from './providers.js';
import { eachInSlices, firstInOrder, rest, sortInSlices } from './slices.js';
import type {
  Activity,
  LimitView,
  ListName,
  OwnSnapshot,
  Snapshot,
  TenantSort,
  TenantView,
  View,
  WaitingGroup,
} from './snapshot.js';
import {
  addCounts,
  INPUT_TOKENS,
  monthOf,
  noCounts,
  OUTPUT_TOKENS,
  USD,
  type UsageBook,
  usageTotals,
} from './usage.js';
import { shownNames } from './usage-report.js';
import { WaitingCalls } from './waiting.js';

interface Sources {
  readonly engine: Engine;
  readonly health: Health;
  readonly usage: UsageBook;
  readonly limits: OwnLimits;
  readonly activity: LiveActivity;
  readonly fleet: Fleet;
  registry(): Registry;
}

interface Live extends Pick<Snapshot, 'storeIsUp' | 'pools' | 'providers'> {
  readonly waiting: WaitingCalls;
}

interface Stored extends Spend, LimitLists {
  readonly registry: Registry;
  readonly startedAtMs: number;
  readonly tookMs: number;
  /** The names that have usage, and that no tenant of the file has. */
  readonly removed: readonly ListedTenant[];
}

type ListedTenant = Pick<TenantView, 'name' | 'isRemoved'> & {
  config: Pick<TenantView, 'weight' | 'priority'>;
};

/** The rows of each list that the page gets, unless it asks for all. A reading with more is reused for a while. */
const MAX_ROWS = 50;
const REUSED_FOR_MS = 1000;
/** How long a watcher waits for a stored reading, before it makes do with the one before. */
const STORED_WAIT_MS = 1500;
/** The same for the other gateways' lists. */
const FLEET_WAIT_MS = 250;
const MAX_VIEWS = 20;

const byName = new Intl.Collator('en', { numeric: true }).compare;

/** A reading of few rows is cheap, so it is never reused. */
const reuseMs = (rows: number): number => (rows > MAX_ROWS ? REUSED_FOR_MS : 0);

/** All who ask during a reading get that one. So do those who ask while it is reused. */
function sharedReading<Value>(
  read: () => Promise<Value>,
  reusedForMs: (value: Value) => number,
): () => Promise<Value> {
  let reading: Promise<Value> | undefined;
  const forget = (): void => {
    reading = undefined;
  };
  return () => {
    if (reading) return reading;
    reading = read();
    reading.then((value) => {
      const forMs = reusedForMs(value);
      return forMs > 0 ? setTimeout(forget, forMs).unref() : forget();
    }, forget);
    return reading;
  };
}

function ifStoreFailed(error: unknown): undefined {
  if (!(error instanceof TokenweirError)) throw error;
}

/** Gathers how the gateway stands now, for the dashboard and the metrics. */
export class Overview {
  readonly #startedAtMs = Date.now();
  readonly #sources: Sources;
  readonly #spend: MonthSpend;
  readonly #views = new LRUCache<string, () => Promise<Snapshot>>({ max: MAX_VIEWS });
  #latest: Stored | undefined;
  /** Resolves when watchers should stop waiting for the stored reading that is under way. */
  #storedWait: Promise<unknown> | undefined;

  constructor(sources: Sources) {
    this.#sources = sources;
    this.#spend = new MonthSpend(sources.usage);
  }

  snapshot(view: View): Promise<Snapshot> {
    const id = JSON.stringify(view);
    const read =
      this.#views.get(id) ??
      sharedReading(
        () => this.#snapshot(view),
        ({ counts }) => reuseMs(Math.max(...Object.values(counts))),
      );
    this.#views.set(id, read);
    return read();
  }

  /** A tenant's own limits, and the budgets of its members and users. A member gets only their own limits. */
  async own({ tenant, member }: Identity): Promise<OwnSnapshot> {
    const [owner, nowMs] = [tenant.name, Date.now()];
    const own = await (member ?? tenant).scope.inspect().catch(ifStoreFailed);
    const limits = viewsOf({ scope: member ? 'member' : 'tenant', owner, member: member?.name }, own ?? []);
    const [, stored] = member ? [] : await this.#read();
    const isWithin = (view: LimitView): boolean =>
      view.owner === owner && (view.scope === 'member' || view.scope === 'user');
    return {
      viewer: 'own',
      tenant: owner,
      member: member?.name ?? null,
      nowMs,
      storeIsUp: own !== undefined,
      readAtMs: own ? nowMs : null,
      month: monthOf(nowMs),
      limits: limits.concat(stored?.budgets.filter(isWithin) ?? []),
    };
  }

  async gauges(): Promise<Gauges> {
    const [live, stored] = await this.#read();
    const { activity, registry } = this.#sources;
    return {
      ...live,
      tenants: registry().tenants,
      limits: [stored?.budgets ?? [], stored?.rates ?? []],
      waitingOf: (tenant) => live.waiting.of(tenant),
      openOf: (tenant) => activity.openOf(tenant),
    };
  }

  async #snapshot(view: View): Promise<Snapshot> {
    const { engine, activity, fleet, health } = this.#sources;
    const [[live, stored]] = await Promise.all([
      this.#read(),
      Promise.race([this.#readFleet(), sleep(FLEET_WAIT_MS, undefined, { ref: false })]),
    ]);
    const { storeIsUp, pools, providers } = live;
    const { peers } = fleet;
    const waiting = await largestFirst([live.waiting.groups, ...peers.map((peer) => peer.waiting)]);
    const { tokens: _, ...totals } = activity.totals(engine.waiting);
    for (const peer of peers) {
      addActivity(totals, peer.totals);
      totals.badKeys += peer.totals.badKeys;
    }
    const { budgets = [], rates = [], days = [] } = stored ?? {};
    const mostOf = (list: ListName): number => (view.all.includes(list) ? Infinity : MAX_ROWS);
    const [tenants, found] = await this.#tenants(view, mostOf('tenants'), live, stored);
    const total = noCounts();
    for (const [, counts] of days) addCounts(total, counts);
    return {
      nowMs: Date.now(),
      startedAtMs: this.#startedAtMs,
      isDraining: health.isDraining,
      storeIsUp,
      readAtMs: stored?.startedAtMs ?? null,
      month: monthOf(stored?.startedAtMs ?? Date.now()),
      usage: usageTotals(total),
      usdByDay: Object.fromEntries(Array.from(days, ([day, counts]) => [day, usageTotals(counts).usd])),
      gateways: 1 + peers.length,
      totals,
      history: fleet.history,
      counts: { tenants: found, budgets: budgets.length, rates: rates.length, waiting: waiting.length },
      tenants,
      pools,
      providers,
      limits: budgets.slice(0, mostOf('budgets')).concat(rates.slice(0, mostOf('rates'))),
      waiting: waiting.slice(0, mostOf('waiting')),
    };
  }

  /** The first tenants in the view's order, and how many match its search. */
  async #tenants(
    { sort, search }: View,
    most: number,
    live: Live,
    stored: Stored | undefined,
  ): Promise<[TenantView[], number]> {
    const { activity, fleet } = this.#sources;
    const { peers } = fleet;
    const registry = this.#sources.registry();
    const callsOf = (name: string): Activity => {
      const calls = activity.report(live.waiting.of(name), name);
      for (const { tenants } of peers) {
        const theirs = tenants.get(name);
        if (theirs) addActivity(calls, theirs);
      }
      return calls;
    };
    const rankOf = (name: string, by: Exclude<TenantSort, 'name'>): number => {
      if (by !== 'usd' && by !== 'tokens') return callsOf(name)[by];
      const counts = stored?.tenants.get(name);
      if (!counts) return 0;
      return by === 'usd' ? counts[USD] : counts[INPUT_TOKENS] + counts[OUTPUT_TOKENS];
    };
    const inOrder = ({ name: a }: ListedTenant, { name: b }: ListedTenant): number =>
      sort === 'name' ? byName(a, b) : rankOf(b, sort) - rankOf(a, sort);

    const sought = search.trim().toLowerCase();
    const found: ListedTenant[] = [];
    for (const tenants of [registry.tenants, stored?.registry === registry ? stored.removed : []]) {
      await eachInSlices<ListedTenant>(tenants, (tenant) => {
        if (tenant.name.toLowerCase().includes(sought)) found.push(tenant);
      });
    }
    const views: TenantView[] = [];
    await eachInSlices(await firstInOrder(found, inOrder, most), ({ name, config, isRemoved }) => {
      const { weight, priority } = config;
      views.push({
        name,
        weight,
        priority,
        isRemoved,
        usage: usageTotals(stored?.tenants.get(name)),
        ...callsOf(name),
      });
    });
    return [views, found.length];
  }

  /** The stored reading is the latest that has ended. There is none while the store is down. */
  async #read(): Promise<[Live, Stored | undefined]> {
    const [live] = await Promise.all([this.#live(), Promise.race([this.#stored(), this.#storedWait])]);
    return [live, live.storeIsUp ? this.#latest : undefined];
  }

  readonly #live = sharedReading(
    async (): Promise<Live> => {
      const { engine, health, registry } = this.#sources;
      const { routing } = registry();
      const [storeIsUp, providers, waiting] = await Promise.all([
        health.storeTakesWrites(),
        providerViews(engine, routing),
        WaitingCalls.inFlows(engine.scheduler.flows()),
      ]);
      return { storeIsUp, pools: poolViews(routing), providers, waiting };
    },
    ({ providers, waiting }) => reuseMs(providers.length + waiting.groups.length),
  );

  readonly #readFleet = sharedReading(
    () => this.#sources.fleet.readLists().catch(ifStoreFailed),
    () => reuseMs(Math.max(0, ...this.#sources.fleet.peers.map(({ tenants }) => tenants.size))),
  );

  readonly #stored = sharedReading(
    async (): Promise<Stored | undefined> => {
      const wasSlow = (this.#latest?.tookMs ?? 0) > STORED_WAIT_MS;
      this.#storedWait = wasSlow ? undefined : sleep(STORED_WAIT_MS, undefined, { ref: false });
      this.#latest = await this.#readStored().catch(ifStoreFailed);
      return this.#latest;
    },
    // A long reading is reused for as long as it took, so watchers use the store for at most half of the time.
    (stored) => {
      if (!stored) return 0;
      const forMs = reuseMs(stored.tenants.size + stored.budgets.length + stored.rates.length);
      return forMs && Math.max(forMs, stored.tookMs);
    },
  );

  async #readStored(): Promise<Stored> {
    const startedAtMs = Date.now();
    const registry = this.#sources.registry();
    const names = await shownNames(registry.tenants);
    const spend = await this.#spend.read(startedAtMs, names, rest);
    const limits = await this.#sources.limits.read(registry, rest);
    const unlisted = new Set<string>();
    await eachInSlices(spend.tenants.keys(), (name) => unlisted.add(name));
    await eachInSlices(names.values(), (name) => unlisted.delete(name));
    const removed = Array.from(unlisted, (name) => ({
      name,
      config: { weight: 1, priority: 0 },
      isRemoved: true,
    }));
    return { ...spend, ...limits, registry, removed, startedAtMs, tookMs: Date.now() - startedAtMs };
  }
}

/** The gateways' lists as one. */
async function largestFirst(lists: readonly (readonly WaitingGroup[])[]): Promise<WaitingGroup[]> {
  const all = new WaitingCalls();
  for (const groups of lists) await eachInSlices(groups, (group) => all.add(group));
  return sortInSlices(all.groups, (a, b) => b.calls - a.calls);
}
