import { boundedCache } from '../../bounded-cache.js';
import type { Limits } from '../../limits/plan.js';
import { RefusalError } from '../protocol/refusal.js';
import type { AiRequest } from '../protocol/types.js';
import type { Scope } from '../schedule/scope.js';
import type { Endpoint } from '../upstream/endpoint.js';
import type { HealthSnapshot } from '../upstream/health.js';
import { type Member, type Pool, type PoolSettings, poolOfOne, Router } from '../upstream/router.js';
import type { Home } from '../upstream/stored-state.js';
import { fromAzure, type Target, withModel } from '../upstream/target.js';
import { fitsAny, type ModelNames, Upstream, type UpstreamSettings } from '../upstream/upstream.js';
import type { Services } from './services.js';
import type { Destination, MemberState } from './types.js';

export interface RoutingSettings {
  readonly upstreams: ReadonlyMap<string, UpstreamSettings>;
  readonly pools: ReadonlyMap<string, PoolSettings>;
  /** Makes the scope in which an upstream's limits are kept, or with a pattern, those of its models. */
  scopeOf(limits: Limits, upstream: string, pattern?: string): Scope;
  /** Whether callers send their own keys to this upstream. */
  passesKeysOn(settings: UpstreamSettings): boolean;
}

/** What decides where a call may go. */
export interface RouteQuery {
  readonly request: AiRequest;
  readonly target: Target;
  /** The only upstreams that its tenant may use. */
  readonly allowed: readonly string[] | undefined;
  /** For a call that refers to stored state. */
  readonly home: Home | undefined;
  /** The upstreams to try first for a call that names no model, and whose state has no known maker. */
  readonly preferred?: readonly string[] | undefined;
}

export interface PoolSnapshot {
  /** The model or pattern that callers ask for. */
  readonly name: string;
  readonly members: readonly MemberSnapshot[];
}

export interface MemberSnapshot {
  readonly upstream: string;
  /** What the upstream is asked for. Under a pattern, each model that has been called has an entry of its own. */
  readonly model: string;
  readonly isFallback: boolean;
  /** The calls that it has answered for this pool in this process, and their part of all the pool's, from 0 to 1. */
  readonly calls: number;
  readonly share: number;
  readonly inFlight: number;
  /** The part that is left of its fullest limit, from 0 to 1; `undefined` until a limit has been learned. */
  readonly headroom: number | undefined;
  readonly health: HealthSnapshot;
  /**
   * Whether its latest attempt failed. The pool then prefers other upstreams, so it can take minutes to find this one
   * down.
   */
  readonly isFailing: boolean;
}

const MAX_MEMBERS = 2000;

/** Gives each call its destinations among the named upstreams and their pools, for the gateway and for `paced`. */
export class Routing {
  readonly router: Router;
  readonly #services: Services;
  readonly #settings: RoutingSettings;
  readonly #scopes = new Map<Upstream, { own: Scope; byModel: (readonly [string, Scope])[] }>();
  readonly #members = boundedCache<MemberState>(MAX_MEMBERS);

  constructor(services: Services, settings: RoutingSettings) {
    const upstreams = Array.from(settings.upstreams, ([name, each]) => new Upstream(name, each));
    this.router = new Router(upstreams, settings.pools);
    this.#services = services;
    this.#settings = settings;
    for (const upstream of upstreams) {
      const { name, settings: own } = upstream;
      const byModel = Array.from(
        own.perModel,
        ([pattern, limits]) => [pattern, settings.scopeOf(limits, name, pattern)] as const,
      );
      this.#scopes.set(upstream, { own: settings.scopeOf(own.limits, name), byModel });
    }
  }

  get hasPools(): boolean {
    return this.router.pools.size > 0;
  }

  upstreamScope(upstream: Upstream): Scope {
    return this.#scopes.get(upstream)?.own as Scope;
  }

  /** The limits of each of its `perModel` patterns. */
  patternScopes(upstream: Upstream): readonly (readonly [pattern: string, Scope])[] {
    return this.#scopes.get(upstream)?.byModel ?? [];
  }

  /** The first matching pattern's limits, with an allowance for this model alone. */
  modelScope(upstream: Upstream, names: ModelNames): Scope | undefined {
    const [, scope] = this.patternScopes(upstream).find(([pattern]) => fitsAny([pattern], names)) ?? [];
    return scope?.each(names.deployment.toLowerCase());
  }

  /** Throws a `RefusalError` if the call can go nowhere. `scopes` apply to it wherever it goes. */
  route(
    query: RouteQuery,
    scopes: readonly Scope[],
  ): { destinations: Destination[]; fallbackAfterMs: number } {
    const pool = this.#poolOf(query, query.allowed);
    if (pool.members.length === 0) {
      if (this.#poolOf(query, undefined).members.length > 0) {
        const message = `This call needs an upstream that its tenant may not use. It may use ${query.allowed?.join(', ')}`;
        throw new RefusalError(403, 'UPSTREAM_NOT_ALLOWED', message);
      }
      throw new RefusalError(
        404,
        'MODEL_NOT_FOUND',
        `No upstream serves the model ${JSON.stringify(query.request.model)}`,
      );
    }
    const destinations = pool.members.map((member) => this.#destinationAt(member, pool, query, scopes));
    return { destinations, fallbackAfterMs: pool.fallbackAfterMs };
  }

  #poolOf({ request, target, home, preferred }: RouteQuery, allowed: RouteQuery['allowed']): Pool {
    const { router } = this;
    const { model } = request;
    const pool = router.route(request, home ? undefined : allowed);
    const isMember = (name: string | undefined): boolean =>
      pool.members.some(({ upstream }) => upstream.name === name);
    const maker = router.upstreams.get(home?.upstream ?? '');
    // Without pools, a model's calls go to one upstream only.
    const servesCall = model === undefined || (this.hasPools && maker?.serves(model));
    const isMakerOutside = maker && !isMember(maker.name) && servesCall;
    const named = target.via ?? (isMakerOutside ? maker.name : undefined);
    if (named !== undefined) {
      const upstream = router.upstreams.get(named);
      if (upstream)
        return poolOfOne(allowed?.includes(named) === false ? undefined : upstream, request.model);
      const names = [...router.upstreams.keys()].join(', ');
      throw new RefusalError(
        404,
        'UPSTREAM_NOT_FOUND',
        `After /via/ comes the name of an upstream: ${names}`,
      );
    }
    if (preferred?.length && model === undefined && !maker) return router.route(request, preferred);
    if (!home) return pool;
    if (pool.name === undefined && !isMember(maker?.name)) return router.route(request, allowed);
    // The call goes to the upstream that made its stored state. If that is not one of the pool's, it goes where it
    // would with no pool, or else to the pool's first upstream.
    const first = [maker?.name, router.upstreamFor(request, allowed)?.name].find(isMember);
    const members = pool.members.filter(({ upstream: { name } }) => allowed?.includes(name) ?? true);
    const only = first ?? members[0]?.upstream.name;
    return { ...pool, members: members.filter(({ upstream }) => upstream.name === only) };
  }

  #destinationAt(
    member: Member,
    pool: Pool,
    { request, target }: RouteQuery,
    scopes: readonly Scope[],
  ): Destination {
    const { upstream, names } = member;
    let plain = target;
    if (pool.name !== undefined && names) {
      if (upstream.type !== 'azure') plain = fromAzure(plain);
      if (names.deployment !== request.model) plain = withModel(plain, names.deployment);
    }
    const modelScope = names && this.modelScope(upstream, names);
    return {
      member: this.#stateOf(member, pool.name),
      account: upstream.account,
      names,
      target: upstream.translate(plain, request.dialect, names),
      scopes: [...scopes, this.upstreamScope(upstream), ...(modelScope ? [modelScope] : [])],
      prices: upstream.prices,
      maxOutputTokens: undefined,
      allowUnpriced: upstream.settings.allowUnpriced,
      allowsUnmetered: false,
    };
  }

  #stateOf({ upstream, names, isFallback }: Member, pool: string | undefined): MemberState {
    const model = names?.deployment;
    const id = `${pool}\n${upstream.name}\n${model}`;
    let state = this.#members.get(id);
    if (!state) {
      const passesKeysOn = this.#settings.passesKeysOn(upstream.settings);
      const keyId = `${upstream.name} ${upstream.account.id} ${upstream.account.credentialHash} ${model}`;
      const keyHealth = passesKeysOn ? undefined : this.#services.keyHealth(keyId);
      state = { pool, upstream, model, isFallback, passesKeysOn, keyHealth, calls: 0, endpoint: undefined };
      this.#members.set(id, state);
    }
    return state;
  }

  /** The endpoints at which an upstream's key is of no use, in a pool or not. */
  keyOutages(): Map<Endpoint, { upstream: Upstream; health: HealthSnapshot }> {
    const outages: ReturnType<Routing['keyOutages']> = new Map();
    for (const { upstream, endpoint, keyHealth } of this.#members.values()) {
      const { cause, probeInMs = 0 } = keyHealth ?? {};
      if (endpoint && cause) outages.set(endpoint, { upstream, health: { state: 'down', cause, probeInMs } });
    }
    return outages;
  }

  /** Lets calls try an upstream again now, for one model or for all, whatever errors or waits it last gave. */
  async resume(name: string, model: string | undefined): Promise<void> {
    const { endpoints, scheduler } = this.#services;
    const upstream = this.router.upstreams.get(name);
    if (!upstream) return;
    const deployment = model && upstream.namesOf(model).deployment;
    const isMeant = (each: { model: string | undefined }): boolean =>
      each.model === (deployment ?? each.model);
    const members = [...this.#members.values()].filter((each) => each.upstream === upstream && isMeant(each));
    for (const { keyHealth } of members) keyHealth?.probeNow();
    // Where callers' keys are passed on, each key has an account of its own.
    const isAtUpstream = ({ account }: Endpoint): boolean =>
      this.#settings.passesKeysOn(upstream.settings)
        ? account.origin === upstream.origin
        : account.id === endpoints.sharedId(upstream.account.id);
    const resumed = endpoints.all().filter((each) => isAtUpstream(each) && isMeant(each));
    await Promise.all(resumed.map((endpoint) => endpoint.resume()));
    for (const { key } of resumed) scheduler.wake(key);
    scheduler.interrupt(({ endpoint }) => resumed.includes(endpoint));
  }

  /** Each pool with its members in the order of the settings, called or not. */
  pools(): PoolSnapshot[] {
    const states = [...this.#members.values()];
    return Array.from(this.router.pools, ([name, { members, fallback }]) => {
      const used = states.filter(({ pool }) => pool === name);
      const total = used.reduce((sum, { calls }) => sum + calls, 0);
      const snapshots = [...members, ...fallback].flatMap((member, index) => {
        const upstream = this.router.upstreams.get(member.upstream) as Upstream;
        const model = upstream.namesOf(member.model ?? name).deployment;
        const isFallback = index >= members.length;
        const own = used.filter(
          (state) =>
            state.upstream === upstream &&
            state.isFallback === isFallback &&
            (model.includes('*') || state.model === model),
        );
        const unused = { upstream, model, isFallback, calls: 0, keyHealth: undefined, endpoint: undefined };
        const byModel = own.sort((a, b) => String(a.model).localeCompare(String(b.model)));
        return (own.length > 0 ? byModel : [unused]).map((state) => memberSnapshot(state, total));
      });
      return { name, members: snapshots };
    });
  }
}

function memberSnapshot(
  state: Omit<MemberState, 'pool' | 'passesKeysOn'>,
  totalCalls: number,
): MemberSnapshot {
  const { upstream, model = '', isFallback, calls, keyHealth, endpoint } = state;
  const health = endpoint?.healthAt(upstream.origin);
  const { cause, probeInMs = 0 } = keyHealth ?? {};
  return {
    upstream: upstream.name,
    model,
    isFallback,
    calls,
    share: calls / (totalCalls || 1),
    inFlight: endpoint?.inFlight ?? 0,
    headroom: endpoint?.learner.headroom,
    health: cause ? { state: 'down', cause, probeInMs } : (health?.snapshot() ?? { state: 'up' }),
    isFailing: health?.isFailing ?? false,
  };
}
