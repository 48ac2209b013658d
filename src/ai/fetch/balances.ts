import { knownOptions } from '../../checks.js';
import { invalid } from '../../errors.js';
import { type GrantOptions, readGrants } from '../../limits/grant.js';
import type { Engine } from '../call/engine.js';
import { UNITS, type Units } from '../cost/estimate.js';
import type { Placer } from './placer.js';
import { checkTenant } from './planned-call.js';
import type { AnyStatuses } from './statuses.js';
import type { TenantLookup } from './tenant-lookup.js';

/** Reads what a fetch and its tenants have left, and adds to it. */
export interface Balances<OwnStatuses = AnyStatuses, TenantStatuses = AnyStatuses> {
  /** How each of the fetch's own `limits` stands, or each of a tenant's. Charges nothing. */
  peek(): Promise<OwnStatuses>;
  peek(whose: { tenant: string }): Promise<TenantStatuses>;
  /**
   * Adds credit, which the tenant's budgets in that unit spend once their own allowance is gone. With `{}` it is for
   * the fetch's own `limits`. Resolves to false, and adds nothing, if a grant with this `id` was made before.
   */
  grant(whose: { tenant?: string }, amount: Partial<Units>, options?: GrantOptions): Promise<boolean>;
}

/** `{ tenant: undefined }` is refused, so that a user's balance or payment is never mistaken for the fetch's own. */
function tenantIn(whose: { tenant?: string }): string | undefined {
  if (typeof whose !== 'object' || whose === null)
    throw invalid('The owner', "an object such as { tenant: 'ann' }", whose);
  knownOptions('the owner', whose, ['tenant']);
  return 'tenant' in whose ? checkTenant(whose.tenant) : undefined;
}

export function balances({ ledger, clock }: Engine, placer: Placer, tenants: TenantLookup): Balances {
  return {
    async peek(whose: { tenant?: string } = {}): Promise<AnyStatuses> {
      const tenant = tenantIn(whose);
      const scope =
        tenant === undefined ? placer.all : placer.tenantScope(tenant, await tenants.find(tenant));
      const limits = (await scope?.inspect()) ?? [];
      return Object.fromEntries(limits.map(({ name, status }) => [name, status]));
    },

    // Credit does not depend on a tenant's limits, so it is stored without calling `tenants`.
    async grant(whose, amount, options = {}): Promise<boolean> {
      const key = placer.creditKey(tenantIn(whose));
      const grants = readGrants(amount, options, clock.now());
      for (const { unit } of grants)
        if (!UNITS.some((known) => known === unit))
          throw invalid('The unit of credit', `one of ${UNITS.join(', ')}`, unit);
      return (await Promise.all(grants.map((grant) => ledger.grant(key, grant)))).includes(true);
    },
  };
}
