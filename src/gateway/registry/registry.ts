import { DEFAULT_RETRY, type Engine, type Policy, Routing, type Scope } from '../../ai/gateway.js';
import type { Config, TenantConfig } from '../config/schema.js';
import { isPrivate } from './exposure.js';
import { IssuedKeys } from './issued-keys.js';
import { Keyring } from './keyring.js';
import { RequestGuard } from './request-guard.js';
import { scopeNames } from './scope-names.js';
import { Tenant } from './tenant.js';
import { passesKeysOn, upstreamSettings } from './upstreams.js';

/** Stands for every caller of a gateway that has no tenants. */
const DEFAULT_TENANT: TenantConfig = {
  key: [],
  weight: 1,
  priority: 0,
  limits: {},
  perMember: {},
  members: new Map(),
  perUser: {},
};

/** Who may call, and where calls go, under one version of the file. A reload makes a new one. */
export class Registry {
  readonly config: Config;
  readonly guard: RequestGuard;
  readonly scope: Scope;
  readonly policy: Policy;
  readonly routing: Routing;
  readonly tenants: readonly Tenant[];
  readonly keyring: Keyring;

  constructor(
    config: Config,
    host: string,
    engine: Engine,
    listeners: Pick<Policy, 'onStoreFailure' | 'onHealth'>,
    issued: IssuedKeys = new IssuedKeys(engine),
  ) {
    this.config = config;
    this.guard = new RequestGuard(config, host);
    this.scope = engine.define(scopeNames.all, config.limits);
    this.policy = {
      ...listeners,
      retry: { ...DEFAULT_RETRY, retries: config.retries ?? DEFAULT_RETRY.retries },
      maxWaitMs: config.maxWait,
      renewalWaitMs: config.maxWait,
      timeoutMs: config.timeout,
      defaultMaxTokens: config.defaultMaxTokens,
      allowsInOutage: config.onStoreError === 'allow',
    };
    this.routing = new Routing(engine, {
      upstreams: upstreamSettings(config),
      pools: config.pools,
      scopeOf: (limits, name, pattern) =>
        engine.define(
          pattern === undefined ? scopeNames.upstream(name) : scopeNames.models(pattern, name),
          limits,
        ),
      passesKeysOn: (upstream) => passesKeysOn(config, upstream),
    });
    this.tenants = [...(this.hasTenants ? config.tenants : new Map([['default', DEFAULT_TENANT]]))].map(
      ([name, tenant]) => new Tenant(name, tenant, engine, issued),
    );
    const isLocal = isPrivate(config, host);
    const guest = this.hasTenants
      ? this.tenants.find(({ name }) => isLocal && name === config.guestTenant)
      : this.tenants[0];
    this.keyring = new Keyring(config, this.tenants, issued, {
      guest,
      trustsEveryone: isLocal && guest !== undefined,
    });
  }

  get hasTenants(): boolean {
    return this.config.hasTenants;
  }
}
