import type { z } from 'zod';
import { RefusalError, type Scope } from '../../ai/gateway.js';
import { readGrants } from '../../limits/grant.js';
import type { Plan } from '../../limits/plan.js';
import type { Ledger } from '../../stores/store.js';
import { calendarPeriods } from '../../time/calendar.js';
import type { IssuedKey, IssuedKeys } from '../registry/issued-keys.js';
import type { ListedKey } from '../registry/key-listing.js';
import type { Registry } from '../registry/registry.js';
import type { Tenant } from '../registry/tenant.js';
import { type Log, logTime } from '../report/log.js';
import { sortInSlices } from '../report/slices.js';
import * as bodies from './bodies.js';
import { readBody, refuse } from './bodies.js';
import type { Resumptions } from './resumptions.js';

interface Parts {
  readonly ledger: Ledger;
  readonly issued: IssuedKeys;
  readonly resumptions: Resumptions;
  readonly log: Log;
  registry(): Registry;
}

type BudgetOwner = Omit<z.output<typeof bodies.correction>, 'budget' | 'usd'>;

/** One owner's budgets in dollars. `indexes` gives each budget's index in the plan, by its name. */
interface Budgets {
  readonly key: string;
  readonly plan: Plan;
  readonly indexes: ReadonlyMap<string, number>;
}

const isoTime = (atMs: number | undefined): string | null =>
  atMs === undefined ? null : new Date(atMs).toISOString();

/** What the admin can do. Each change checks all of its request before it touches anything, and is logged. */
export class Operations {
  readonly #parts: Parts;

  constructor(parts: Parts) {
    this.#parts = parts;
  }

  async issueKey(json: unknown): Promise<{ id: string; key: string }> {
    const { issued } = this.#parts;
    const { member, expires, ...body } = readBody(bodies.newKey, json);
    const tenant = this.#tenant(body.tenant);
    if (body.limits && tenant.config.members.get(member)?.limits)
      refuse("limits cannot be given, since the gateway's file sets this member's");
    const limits = body.limits && [(json as { limits: unknown }).limits ?? []].flat();
    await issued.refresh();
    const { id, key } = await issued.issue({
      tenant: tenant.storedName,
      member,
      limits,
      expiresAtMs: expires,
    });
    this.#log('key issued', { id, tenant: tenant.name, member, limits, expires: isoTime(expires) });
    return { id, key };
  }

  /** The newest first. */
  async listKeys(): Promise<ListedKey[]> {
    const { issued } = this.#parts;
    await issued.refresh();
    const keys = await sortInSlices(issued.all(), (a, b) => b.issuedAtMs - a.issuedAtMs);
    return keys.map((key) => this.#listed(key));
  }

  /** A key that this gateway knows is stopped even while the store is down. */
  async revokeKey(id: string): Promise<ListedKey> {
    const { issued, registry } = this.#parts;
    if (!issued.withId(id)) await issued.refresh();
    const key = issued.withId(id);
    if (!key) throw new RefusalError(404, 'KEY_NOT_FOUND', 'No issued key has this id');
    this.#log('key revoked', { id, tenant: registry().keyring.statusOf(key).tenant, member: key.member });
    await issued.revoke(key).catch(() => {
      const message = 'The key is revoked here, but the store is down. Repeat this when it is back';
      throw new RefusalError(503, 'STORE_UNAVAILABLE', message);
    });
    return this.#listed(key);
  }

  /** `added` is false if credit with this `id` was added before. That keeps its own amount and expiry. */
  async addCredit(json: unknown): Promise<{ added: boolean; expires?: string | null }> {
    const { usd, id, expires, ...owner } = readBody(bodies.credit, json);
    const { key, plan } = await this.#budgetsOf(owner);
    const expiresAtMs = expires === 'today' ? endOfTodayMs(plan) : expires;
    let added = false;
    for (const grant of readGrants({ usd }, { id, expires: expiresAtMs }, Date.now()))
      added = await this.#parts.ledger.grant(key, grant);
    if (!added) return { added };
    this.#log('credit added', { ...owner, usd, id, expires: isoTime(expiresAtMs) });
    return { added, expires: isoTime(expiresAtMs) };
  }

  /** Sets what a budget has spent in its current period. */
  async correctSpend(json: unknown): Promise<{ budget: string; usd: number; formerUsd: number }> {
    const { usd, budget: named, ...owner } = readBody(bodies.correction, json);
    const { key, plan, indexes } = await this.#budgetsOf(owner);
    const names = [...indexes.keys()];
    const budget = named ?? (names.length === 1 ? (names[0] as string) : '');
    const index = indexes.get(budget) ?? refuse(`budget must be one of: ${names.join(', ')}`);
    const [formerUsd = 0] = await this.#parts.ledger.adjust(key, plan, index, [usd]);
    this.#log('spend corrected', { ...owner, budget, usd, formerUsd });
    return { budget, usd, formerUsd };
  }

  async resume(json: unknown): Promise<object> {
    const body = readBody(bodies.resumption, json);
    this.#upstreamScope(body.upstream);
    await this.#parts.resumptions.announce(body.upstream, body.model);
    this.#log('upstream resumed', body);
    return body;
  }

  #listed(key: IssuedKey): ListedKey {
    const { issued, registry } = this.#parts;
    return {
      id: key.id,
      ...registry().keyring.statusOf(key),
      member: key.member,
      limits: key.limits ?? null,
      issuedAt: new Date(key.issuedAtMs).toISOString(),
      expires: isoTime(key.expiresAtMs),
      revokedAt: isoTime(issued.revokedAtMs(key)),
    };
  }

  #tenant(name: string): Tenant {
    const { tenants, hasTenants } = this.#parts.registry();
    const tenant = hasTenants && tenants.find((each) => each.name === name);
    return tenant || refuse(`tenant ${JSON.stringify(name)} is not in the gateway's file`);
  }

  #upstreamScope(name: string): Scope {
    const { routing } = this.#parts.registry();
    const upstream = routing.router.upstreams.get(name);
    return routing.upstreamScope(
      upstream ?? refuse(`upstream ${JSON.stringify(name)} is not in the gateway's file`),
    );
  }

  async #budgetsOf(owner: BudgetOwner): Promise<Budgets> {
    const [field, { budgets }] = await this.#scopeOf(owner);
    const { key, plan } = budgets;
    const indexes = new Map<string, number>();
    for (const [index, { kind, unit }] of plan?.rules.entries() ?? [])
      if (kind === 'budget' && unit === 'usd') indexes.set(plan?.names[index] as string, index);
    return plan && indexes.size > 0 ? { key, plan, indexes } : refuse(`${field} has no budget in usd`);
  }

  /** The owner's scope, and the name of the body's field that chose it, for error messages. */
  async #scopeOf({ tenant, member, upstream, all }: BudgetOwner): Promise<[field: string, Scope]> {
    if ([tenant, upstream, all].filter(Boolean).length > 1)
      refuse('Give only one of tenant, upstream and all');
    if (tenant === undefined) {
      if (member === undefined && upstream !== undefined) return ['upstream', this.#upstreamScope(upstream)];
      if (member === undefined && all) return ['all', this.#parts.registry().scope];
      refuse('tenant is missing: give its name');
    }
    if (member === undefined) return ['tenant', this.#tenant(tenant).scope];
    await this.#parts.issued.refresh();
    const found = this.#tenant(tenant).member(member);
    return ['member', found?.scope ?? refuse(`member ${JSON.stringify(member)} is not in this tenant`)];
  }

  #log(msg: string, content: object): void {
    this.#parts.log({ level: 'info', time: logTime(Date.now()), ...content, msg });
  }
}

/** The next midnight in the time zone of the budgets, which is UTC unless one names another. */
function endOfTodayMs({ rules }: Plan): number {
  // A period's id ends in its zone, as in `month europe/berlin`.
  const zones = rules.flatMap(({ periodId }) => periodId?.split(' ')[1] ?? []);
  return calendarPeriods('day', zones.find((zone) => zone !== 'utc') ?? 'UTC')(Date.now()).endMs;
}
