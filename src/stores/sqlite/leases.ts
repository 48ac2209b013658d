import type { Amounts } from '../../limits/plan.js';
import type { StoreFile } from './file.js';

/** What an open lease was charged. It names its states, because the process that reclaims it may have other limits. */
export interface LeaseRecord {
  readonly tags: readonly number[];
  readonly kinds: readonly string[];
  readonly amounts: Amounts;
  readonly marks: readonly number[];
}

/** The table of open leases, for one transaction. All that it opens are written by one statement, and so are all that it closes. */
export class Leases {
  /** The host's time, by which leases expire even when a test sets the time of the limits. */
  readonly hostMs: number;
  /** When a lease that is opened or renewed now expires. */
  readonly expiresMs: number;
  readonly #file: StoreFile;
  readonly #opened: [key: string, lease: number, charge: string][] = [];
  readonly #closed: [key: string, lease: number][] = [];

  constructor(file: StoreFile, hostMs: number, leaseMs: number) {
    this.#file = file;
    this.hostMs = hostMs;
    this.expiresMs = hostMs + leaseMs;
  }

  open(key: string, lease: number, record: LeaseRecord): void {
    this.#opened.push([key, lease, JSON.stringify(record)]);
  }

  close(key: string, lease: number): void {
    this.#closed.push([key, lease]);
  }

  isOpen(key: string, lease: number): boolean {
    this.write();
    return this.#file.value('SELECT 1 FROM leases WHERE key = ? AND lease = ?', key, lease) === 1;
  }

  renew(key: string, leases: readonly number[]): void {
    const sql =
      'UPDATE leases SET expires_ms = ? WHERE key = ? AND lease IN (SELECT value FROM json_each(?))';
    this.#file.run(sql, this.expiresMs, key, JSON.stringify(leases));
  }

  /** Closes and returns the key's leases that nobody has renewed, and says when the next may expire. */
  closeExpired(key: string): { expired: LeaseRecord[]; nextExpiryMs: number } {
    this.write();
    const expired = 'FROM leases WHERE key = ? AND expires_ms <= ?';
    const rows = this.#file.rows(`SELECT charge ${expired}`, key, this.hostMs) as [string][];
    this.#file.run(`DELETE ${expired}`, key, this.hostMs);
    const nextMs = this.#file.value('SELECT min(expires_ms) FROM leases WHERE key = ?', key) as number | null;
    return { expired: rows.map(([json]) => JSON.parse(json)), nextExpiryMs: nextMs ?? Infinity };
  }

  write(): void {
    if (this.#opened.length > 0) {
      const sql = 'INSERT INTO leases SELECT value ->> 0, value ->> 1, ?, value ->> 2 FROM json_each(?)';
      this.#file.run(sql, this.expiresMs, JSON.stringify(this.#opened.splice(0)));
    }
    if (this.#closed.length > 0) {
      const sql = `DELETE FROM leases WHERE (key, lease) IN
        (SELECT CAST(value ->> 0 AS TEXT), CAST(value ->> 1 AS INTEGER) FROM json_each(?))`;
      this.#file.run(sql, JSON.stringify(this.#closed.splice(0)));
    }
  }
}
