import type { Engine, Scope } from '../../ai/gateway.js';
import { limits as limitLines } from '../config/limits.js';
import type { MemberConfig, TenantConfig } from '../config/schema.js';
import { fromJson } from '../config/values.js';
import type { IssuedKey, IssuedKeys } from './issued-keys.js';
import { scopeNames } from './scope-names.js';

/** One person or service in a tenant. All their keys share its limits. */
export interface Member {
  readonly name: string;
  /** `undefined` for a member who has only been issued keys. */
  readonly config: MemberConfig | undefined;
  readonly scope: Scope;
  /** The tenant's `perUser`, counted apart for each member, so that none can spend what another's users have. */
  readonly userScope: Scope;
}

/** A tenant under one version of the file, with its members. */
export class Tenant {
  readonly name: string;
  /** Its first name, under which its spend, its usage and its ids stay stored after a rename. */
  readonly storedName: string;
  readonly config: TenantConfig;
  readonly scope: Scope;
  readonly userScope: Scope;
  readonly #memberScope: Scope;
  readonly #issued: IssuedKeys;
  readonly #members = new Map<string, { member: Member; limitsFrom: IssuedKey | undefined }>();

  constructor(name: string, config: TenantConfig, engine: Engine, issued: IssuedKeys) {
    this.name = name;
    this.storedName = config.formerly ?? name;
    this.config = config;
    this.#issued = issued;
    const define = (nameOf: (tenant: string) => string, limits: TenantConfig['limits']): Scope =>
      engine.define(nameOf(name), limits, true, nameOf(this.storedName));
    this.scope = define(scopeNames.tenant, config.limits);
    this.userScope = define(scopeNames.usersOf, config.perUser);
    this.#memberScope = define(scopeNames.membersOf, config.perMember);
  }

  /** Those in the file, and those who were ever issued a key. */
  memberNames(): Set<string> {
    const issued = this.#issued.membersOf(this.storedName)?.keys() ?? [];
    return new Set([...this.config.members.keys(), ...issued]);
  }

  /** A member's limits are their own in the file, or else those last issued, or else `perMember`. */
  member(name: string): Member | undefined {
    const limitsFrom = this.#issued.membersOf(this.storedName)?.get(name);
    const known = this.#members.get(name);
    if (known && known.limitsFrom === limitsFrom) return known.member;
    const config = this.config.members.get(name);
    if (!config && !limitsFrom) return undefined;
    const lines = limitsFrom?.limits;
    const limits = config?.limits ?? (lines?.length ? limitLines.parse(fromJson(lines)) : undefined);
    const scope = this.#memberScope.each(
      name,
      limits && { limits, name: scopeNames.member(name, this.name) },
    );
    const member = { name, config, scope, userScope: this.userScope.each(name) };
    this.#members.set(name, { member, limitsFrom });
    return member;
  }
}
