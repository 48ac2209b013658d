// Keys that the admin API has issued. Every gateway holds them all in memory, so a call costs the store nothing.
//
// The store has a *record* for each issue and each revocation, and no record is ever changed or removed. So two copies
// are merged by taking the records of both, and a gateway writes back whatever the store has lost. A revoked key
// therefore stays revoked when Redis is flushed, or restarts from an old snapshot.
//
// A record is the name of a counter, since counters are never evicted and never expire. Records lie in 256 sets, by the
// start of the key's id: `keys 00` to `keys ff`. The set `keys` has a version for each, so only what changed is read.
import { randomBytes, randomInt } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Engine } from '../../ai/gateway.js';
import type { Ledger } from '../../stores/store.js';
import { hashOf } from './key-hash.js';

export interface IssuedKey {
  /** The start of `hash`. */
  readonly id: string;
  readonly hash: string;
  /** The name under which the tenant is stored, which a rename does not change. */
  readonly tenant: string;
  readonly member: string;
  /** Lines as in the file. An empty list puts the member back under `perMember`. */
  readonly limits?: readonly unknown[] | undefined;
  readonly issuedAtMs: number;
  readonly expiresAtMs?: number | undefined;
}

interface Revocation {
  readonly id: string;
  readonly revokedAtMs: number;
}

interface Shard {
  version: number | undefined;
  readonly records: Set<string>;
}

const VERSIONS_SET = 'keys';
const KEY_SHAPE = /^twk_[\da-f]{48}$/;
const ID_LENGTH = 16;
const SHARDS_AT_ONCE = 16;
/** However many unknown keys come, they make the store be read no more often than this. */
const LOOKUP_GAP_MS = 50;

const shardOf = (id: string): string => id.slice(0, 2);

export function looksIssued(key: string): boolean {
  return KEY_SHAPE.test(key);
}

export class IssuedKeys {
  readonly #ledger: Ledger;
  readonly #engine: Engine;
  readonly #shards = new Map<string, Shard>();
  readonly #byId = new Map<string, IssuedKey>();
  readonly #revokedAtMs = new Map<string, number>();
  /** By tenant and member: the newest key that gave limits, revoked or not, or else any of the member's keys. */
  readonly #members = new Map<string, Map<string, IssuedKey>>();
  #reading: Promise<unknown> = Promise.resolve();
  #nextReading: Promise<void> | undefined;
  #nextLookup: Promise<void> | undefined;

  /** When a key is revoked or a member's limits change, the engine is told to check its waiting calls again. */
  constructor(engine: Engine) {
    this.#ledger = engine.ledger;
    this.#engine = engine;
  }

  withId(id: string): IssuedKey | undefined {
    return this.#byId.get(id);
  }

  withHash(hash: string): IssuedKey | undefined {
    const key = this.#byId.get(hash.slice(0, ID_LENGTH));
    return key?.hash === hash ? key : undefined;
  }

  all(): IssuedKey[] {
    return [...this.#byId.values()];
  }

  revokedAtMs({ id }: IssuedKey): number | undefined {
    return this.#revokedAtMs.get(id);
  }

  /** Each member who was ever issued a key, with the key whose `limits` hold for them. */
  membersOf(storedTenant: string): ReadonlyMap<string, IssuedKey> | undefined {
    return this.#members.get(storedTenant);
  }

  /** Resolves once the store has it. The key itself is kept nowhere. */
  async issue(fields: Omit<IssuedKey, 'id' | 'hash' | 'issuedAtMs'>): Promise<{ id: string; key: string }> {
    const key = `twk_${randomBytes(24).toString('hex')}`;
    const hash = hashOf(key);
    const id = hash.slice(0, ID_LENGTH);
    // New limits must count as the newest, even if another gateway's clock is ahead.
    const formerAtMs = this.membersOf(fields.tenant)?.get(fields.member)?.issuedAtMs ?? 0;
    await this.#add({ id, hash, ...fields, issuedAtMs: Math.max(Date.now(), formerAtMs + 1) });
    return { id, key };
  }

  /** This gateway refuses the key at once. If the promise rejects, other gateways learn of it when the store is back. */
  revoke({ id }: IssuedKey): Promise<void> {
    return this.#add({ id, revokedAtMs: this.#revokedAtMs.get(id) ?? Date.now() });
  }

  /** Catches up with all that was stored before this call. Rejects while the store is down. */
  refresh(): Promise<void> {
    this.#nextReading ??= this.#reading.then(() => {
      this.#nextReading = undefined;
      const reading = this.#read();
      this.#reading = reading.catch(() => {});
      return reading;
    });
    return this.#nextReading;
  }

  /** As `refresh`, for a key that is unknown here and may just have been issued elsewhere. */
  refreshForUnknownKey(): Promise<void> {
    this.#nextLookup ??= sleep(LOOKUP_GAP_MS).then(() => {
      this.#nextLookup = undefined;
      return this.refresh();
    });
    return this.#nextLookup;
  }

  async #add(record: IssuedKey | Revocation): Promise<void> {
    const [name, text] = [shardOf(record.id), JSON.stringify(record)];
    this.#apply(name, text);
    await this.#write(name, [text]);
    // While the store is down a write still resolves, so only a read can show that it has the record.
    await this.refresh();
  }

  /** A version moves by a random step, so that a store which lost its data does not come back to the same one. */
  async #write(name: string, records: readonly string[]): Promise<void> {
    await this.#ledger.count(`${VERSIONS_SET} ${name}`, new Map(records.map((text) => [text, 1])));
    await this.#ledger.count(VERSIONS_SET, new Map([[name, randomInt(1, 2 ** 24)]]));
  }

  async #read(): Promise<void> {
    const versions = await this.#ledger.counters(VERSIONS_SET);
    const changed = [...new Set([...versions.keys(), ...this.#shards.keys()])].filter(
      (name) => !versions.has(name) || versions.get(name) !== this.#shard(name).version,
    );
    for (let first = 0; first < changed.length; first += SHARDS_AT_ONCE) {
      const names = changed.slice(first, first + SHARDS_AT_ONCE);
      await Promise.all(names.map((name) => this.#merge(name, versions.get(name))));
    }
  }

  async #merge(name: string, version: number | undefined): Promise<void> {
    const shard = this.#shard(name);
    const stored = await this.#ledger.counters(`${VERSIONS_SET} ${name}`);
    for (const text of stored.keys()) this.#apply(name, text);
    const lost = [...shard.records].filter((text) => !stored.has(text));
    if (lost.length > 0 || version === undefined) await this.#write(name, lost);
    shard.version = version;
  }

  #shard(name: string): Shard {
    const shard = this.#shards.get(name) ?? { version: undefined, records: new Set<string>() };
    this.#shards.set(name, shard);
    return shard;
  }

  #apply(shardName: string, text: string): void {
    const { records } = this.#shard(shardName);
    if (records.has(text)) return;
    records.add(text);
    const record = JSON.parse(text) as IssuedKey | Revocation;
    if ('revokedAtMs' in record) {
      this.#revokedAtMs.set(record.id, record.revokedAtMs);
      this.#engine.placeAgain();
      return;
    }
    this.#byId.set(record.id, record);
    const members = this.#members.get(record.tenant) ?? new Map<string, IssuedKey>();
    this.#members.set(record.tenant, members);
    const former = members.get(record.member);
    if (former && !hasNewerLimits(record, former)) return;
    members.set(record.member, record);
    if (record.limits) this.#engine.placeAgain();
  }
}

/** Every gateway comes to the same answer, in whatever order it reads the keys. */
function hasNewerLimits(key: IssuedKey, other: IssuedKey): boolean {
  if (!key.limits || !other.limits) return key.limits !== undefined;
  return key.issuedAtMs === other.issuedAtMs ? key.id > other.id : key.issuedAtMs > other.issuedAtMs;
}
