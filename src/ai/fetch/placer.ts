import { boundedCache } from '../../bounded-cache.js';
import { knownOptions, positive, wholeNumber } from '../../checks.js';
import { invalid } from '../../errors.js';
import type { Limits } from '../../limits/plan.js';
import { firstMatch, matchesPattern } from '../../pattern.js';
import type { Engine } from '../call/engine.js';
import { Routing } from '../call/routing.js';
import type { Destination, Placement, Policy } from '../call/types.js';
import { priceBook } from '../cost/book.js';
import type { PriceBook } from '../cost/types.js';
import { isAlwaysMetered } from '../protocol/apis/apis.js';
import type { AiRequest } from '../protocol/types.js';
import { Scope, ScopeLimits } from '../schedule/scope.js';
import { callersAccount } from '../upstream/account.js';
import type { Home } from '../upstream/stored-state.js';
import { withDeployedModel } from './deployed-model.js';
import type { PacedOptions, TenantOptions } from './options.js';
import { type Outgoing, priorityOf } from './outgoing.js';
import { checkRouter, readPools, readUpstreams } from './upstream-options.js';

interface ModelScope {
  scope: Scope | undefined;
  maxOutputTokens: number | undefined;
}

/** How many tenants' scopes are cached. One that drops out loses no usage, and is made again at its next call. */
const MAX_TENANTS_KEPT = 10_000;

/** Says, from a fetch's options, whose each call is and where it may go. */
export class Placer {
  /** `undefined` where calls go where their callers address them. */
  readonly routing: Routing | undefined;
  /** The fetch's own `limits`. */
  readonly all: Scope | undefined;
  readonly #engine: Engine;
  readonly #options: PacedOptions;
  readonly #policy: Policy;
  readonly #prices: PriceBook;
  readonly #models: Record<string, ModelScope>;
  readonly #tenants = boundedCache<Scope>(MAX_TENANTS_KEPT);

  constructor(engine: Engine, options: PacedOptions, policy: Policy) {
    const { limits, models = {}, upstreams, pools, prices, provider, allowUnpriced } = options;
    this.#engine = engine;
    this.#options = options;
    this.#policy = policy;
    this.#prices = priceBook({ prices, provider });
    this.all = limits && this.#sharedScope('all calls', limits);
    const byModel = Object.entries(models).map(([pattern, model]) => {
      knownOptions(`the model ${JSON.stringify(pattern)}`, model, ['limits', 'maxOutputTokens']);
      const { limits, maxOutputTokens } = model;
      if (maxOutputTokens !== undefined) wholeNumber('maxOutputTokens', maxOutputTokens, 1);
      return [pattern, { scope: limits && this.#sharedScope('model', limits), maxOutputTokens }];
    });
    this.#models = Object.fromEntries(byModel);
    if (upstreams === undefined) {
      if (pools !== undefined) throw invalid('upstreams', 'given with pools', upstreams);
      return;
    }
    this.routing = new Routing(engine, {
      upstreams: readUpstreams(upstreams, { prices, provider, allowUnpriced }),
      pools: readPools(pools),
      scopeOf: (own, name, pattern) =>
        this.#sharedScope(pattern ? `${pattern} on ${name}` : `upstream ${name}`, own),
      passesKeysOn: () => false,
    });
    checkRouter(this.routing.router);
  }

  place(outgoing: Outgoing, request: AiRequest, own: TenantOptions, home: Home | undefined): Placement {
    const { tenant, target } = outgoing;
    const { model } = request;
    const ofModel = model === undefined ? undefined : firstMatch(this.#models, model);
    const scopes = [this.all, ofModel?.scope?.each(model?.toLowerCase() ?? '')].filter(
      (scope) => scope !== undefined,
    );
    const allowed = this.#checkAllowed(own.upstreams);
    const { destinations, fallbackAfterMs = Infinity } = this.routing?.route(
      { request, target, allowed, home },
      scopes,
    ) ?? {
      destinations: [this.#addressed(outgoing, request, scopes)],
    };
    for (const destination of destinations) {
      if (request.azure)
        destination.names = withDeployedModel(destination, outgoing, request, this.#engine.clock.now());
      destination.maxOutputTokens = ofModel?.maxOutputTokens;
      destination.allowsUnmetered = this.#allowsUnmetered(request, target.path);
    }
    return {
      policy: this.#policy,
      tenant,
      user: '',
      weight: positive("A tenant's weight", own.weight ?? 1),
      priority: priorityOf(outgoing),
      ownScopes: own.limits !== undefined || this.#tenants.has(tenant) ? [this.tenantScope(tenant, own)] : [],
      destinations,
      fallbackAfterMs,
    };
  }

  #addressed({ origin, url, headers, target }: Outgoing, { model }: AiRequest, scopes: Scope[]): Destination {
    return {
      member: undefined,
      account: callersAccount(origin, url, headers),
      names: model === undefined ? undefined : { deployment: model, model },
      target,
      scopes,
      prices: this.#prices,
      maxOutputTokens: undefined,
      allowUnpriced: this.#options.allowUnpriced ?? [],
      allowsUnmetered: false,
    };
  }

  #allowsUnmetered({ api }: AiRequest, path: string): boolean {
    const { allowUnmetered = [] } = this.#options;
    return !isAlwaysMetered(api) && allowUnmetered.some((pattern) => matchesPattern(pattern, path));
  }

  #checkAllowed(names: readonly string[] | undefined): readonly string[] | undefined {
    const known = this.routing?.router.upstreams;
    if (names === undefined || (Array.isArray(names) && names.every((name) => known?.has(name))))
      return names;
    throw invalid("A tenant's upstreams", "a list of names from the fetch's upstreams", names);
  }

  /**
   * Unrelated fetches share the default store. In that store, fetches with no `name` share usage only if their limits
   * are the same.
   */
  #sharedScope(label: string, limits: Limits): Scope {
    const { name, store } = this.#options;
    const checked = this.#check(limits);
    return this.#scope(label, checked, [name ?? (store ? '' : checked.fingerprint), label], false);
  }

  /** A tenant's waiting calls share one scope, so that they all go by its latest limits. */
  tenantScope(id: string, { limits }: TenantOptions): Scope {
    const checked = this.#check(limits ?? {});
    const scope = this.#tenants.get(id) ?? this.#newTenantScope(id, checked);
    this.#tenants.set(id, scope);
    this.#engine.setLimits(scope, checked);
    return scope;
  }

  /** The key in the store of a tenant's credit, or with no tenant, of the credit for the fetch's own `limits`. */
  creditKey(tenant: string | undefined): string {
    this.#requireStore();
    if (tenant !== undefined) return this.#newTenantScope(tenant, new ScopeLimits({})).budgets.key;
    if (this.all?.budgets.plan?.hasBudget) return this.all.budgets.key;
    throw invalid('The tenant', "named, since the fetch's own limits have no budget", tenant);
  }

  #newTenantScope(id: string, limits: ScopeLimits): Scope {
    return this.#scope('tenant', limits, [this.#options.name ?? '', 'tenant', id], true);
  }

  #scope(name: string, limits: ScopeLimits, key: readonly string[], isOwn: boolean): Scope {
    const { ledger } = this.#engine;
    return new Scope(
      { ledger, name, limits, variant: limits.fingerprint, isOwn, isReported: false },
      JSON.stringify(key),
    );
  }

  #check(given: Limits): ScopeLimits {
    const limits = new ScopeLimits(given);
    if (limits.budgets?.hasBudget) this.#requireStore();
    return limits;
  }

  #requireStore(): void {
    if (this.#options.store) return;
    const expected =
      'named for a budget, since the default forgets at exit: sqliteStore(), redisStore() or memoryStore()';
    throw invalid('The store', expected, undefined);
  }
}
