import { credentialsOf, type HeaderRecord, RefusalError } from '../../ai/gateway.js';
import type { Config } from '../config/schema.js';
import { type IssuedKey, type IssuedKeys, looksIssued } from './issued-keys.js';
import { hashInFile, hashOf } from './key-hash.js';
import type { KeyState } from './key-listing.js';
import type { Member, Tenant } from './tenant.js';

/** Whose key a request has. */
export interface Identity {
  readonly tenant: Tenant;
  readonly member: Member | undefined;
  /** As it was sent; empty where no key is needed. */
  readonly key: string;
}

/** The admin may do anything, a reader may see everything, and a tenant or member may see its own. */
export type Viewer = 'admin' | 'reader' | Identity;

/** A key that a request carries. */
export interface SentKey {
  readonly key: string;
  readonly hash: string;
}

export function sentKeys(url: string, headers: HeaderRecord): SentKey[] {
  return credentialsOf(url, headers).map((key) => ({ key, hash: hashOf(key) }));
}

interface KeyHolder {
  readonly tenant: Tenant;
  readonly memberName: string | undefined;
  readonly issued?: IssuedKey;
}

interface KeylessAccess {
  /** The tenant of callers who have no known key, if they may call. */
  readonly guest: Tenant | undefined;
  /** Whether every caller is the operator, who may then see the reports while no `adminKey` is set. */
  readonly trustsEveryone: boolean;
}

const REFUSED_BECAUSE: Readonly<Record<Exclude<KeyState, 'active'>, string>> = {
  revoked: 'This key has been revoked',
  expired: 'This key has expired',
  disabled: 'The owner of this key has been disabled',
};

/** Says whose each key is and what it may do, for the keys in one version of the file and those that were issued. */
export class Keyring {
  readonly #config: Config;
  readonly #issued: IssuedKeys;
  readonly #keyless: KeylessAccess;
  readonly #holders = new Map<string, KeyHolder>();
  readonly #roles = new Map<string, 'admin' | 'reader'>();
  readonly #byStoredName = new Map<string, Tenant>();
  /** The earliest expiry among the keys that have been accepted since `hasAnyExpired` last returned true. */
  #soonestExpiryMs = Infinity;

  constructor(config: Config, tenants: readonly Tenant[], issued: IssuedKeys, keyless: KeylessAccess) {
    this.#config = config;
    this.#issued = issued;
    this.#keyless = keyless;
    for (const tenant of tenants) {
      this.#byStoredName.set(tenant.storedName, tenant);
      for (const [memberName, { key }] of [[undefined, tenant.config] as const, ...tenant.config.members])
        for (const written of key) this.#holders.set(hashInFile(written), { tenant, memberName });
    }
    if (config.adminKey !== undefined) this.#roles.set(hashInFile(config.adminKey), 'admin');
    if (config.readOnlyKey !== undefined) this.#roles.set(hashInFile(config.readOnlyKey), 'reader');
  }

  /** Throws a `RefusalError` unless the request has a key that may call now. */
  identify(keys: readonly SentKey[]): Identity {
    const identity = this.#config.hasTenants ? this.#find(keys) : undefined;
    if (identity) return identity;
    const { guest } = this.#keyless;
    if (guest) return { tenant: guest, member: undefined, key: '' };
    throw new RefusalError(
      401,
      'INVALID_API_KEY',
      "Send a tenant's key or a member's, where the SDK expects the provider's",
    );
  }

  /**
   * Await this before `identify` or `viewer`, since another gateway may just have issued the request's key. It returns
   * `undefined` if there is no need to wait. It rejects with a `RefusalError` if the store cannot say.
   */
  catchUp(keys: readonly SentKey[]): Promise<void> | undefined {
    const isNew = ({ key, hash }: SentKey): boolean => !this.#holderOf(hash) && looksIssued(key);
    if (!this.#config.hasTenants || !keys.some(isNew)) return undefined;
    return this.#issued.refreshForUnknownKey().catch(() => {
      throw new RefusalError(503, 'STORE_UNAVAILABLE', 'The store is down, so this key cannot be checked');
    });
  }

  /** Who is asking for a report. Only a Bearer token counts, since a key in a URL gets into logs and histories. */
  viewer({ authorization }: HeaderRecord): Viewer {
    const keys = sentKeys('', { authorization });
    const viewer = keys[0] && (this.#roles.get(keys[0].hash) ?? this.#find(keys));
    if (viewer) return viewer;
    if (this.#roles.size === 0 && this.#keyless.trustsEveryone) return 'reader';
    throw this.refusal();
  }

  /** For a request whose key does not open what it asks for. */
  refusal(): RefusalError {
    return this.#roles.size === 0
      ? new RefusalError(403, 'ADMIN_KEY_UNSET', "Set adminKey in the gateway's file to see this")
      : new RefusalError(401, 'INVALID_ADMIN_KEY', 'Send the adminKey as a Bearer token');
  }

  /** Whether a key has expired since it was accepted. If so, the caller must check the keys of the waiting calls again. */
  hasAnyExpired(): boolean {
    if (Date.now() < this.#soonestExpiryMs) return false;
    this.#soonestExpiryMs = Infinity;
    return true;
  }

  /** A key whose tenant has left the file is disabled. */
  statusOf(issued: IssuedKey): { tenant: string; state: KeyState } {
    const tenant = this.#byStoredName.get(issued.tenant);
    const state = this.#stateOf(tenant && { tenant, memberName: issued.member, issued }, issued);
    return { tenant: tenant?.name ?? issued.tenant, state };
  }

  #find(keys: readonly SentKey[]): Identity | undefined {
    for (const { key, hash } of keys) {
      const holder = this.#holderOf(hash);
      if (!holder) continue;
      const state = this.#stateOf(holder, holder.issued);
      if (state !== 'active') throw new RefusalError(401, 'INVALID_API_KEY', REFUSED_BECAUSE[state]);
      this.#soonestExpiryMs = Math.min(this.#soonestExpiryMs, expiryMsOf(holder));
      const { tenant, memberName } = holder;
      return { tenant, member: memberName === undefined ? undefined : tenant.member(memberName), key };
    }
    return undefined;
  }

  #holderOf(hash: string): KeyHolder | undefined {
    const issued = this.#issued.withHash(hash);
    if (!issued) return this.#holders.get(hash);
    const tenant = this.#byStoredName.get(issued.tenant);
    return tenant && { tenant, memberName: issued.member, issued };
  }

  #stateOf(holder: KeyHolder | undefined, issued: IssuedKey | undefined): KeyState {
    if (issued && this.#issued.revokedAtMs(issued) !== undefined) return 'revoked';
    if (!holder || holder.tenant.config.disabled || memberConfigOf(holder)?.disabled) return 'disabled';
    return Date.now() < expiryMsOf(holder) ? 'active' : 'expired';
  }
}

function memberConfigOf({ tenant, memberName }: KeyHolder): Member['config'] {
  return memberName === undefined ? undefined : tenant.config.members.get(memberName);
}

function expiryMsOf(holder: KeyHolder): number {
  return Math.min(
    holder.tenant.config.expires ?? Infinity,
    memberConfigOf(holder)?.expires ?? Infinity,
    holder.issued?.expiresAtMs ?? Infinity,
  );
}
