import type { StoreFile } from './file.js';

// Both take a JSON object whose names, the keys, may repeat: SQLite reads that much faster than nested lists.
// An opened lease's value is its number, a space and its charge.
const OPEN = `INSERT INTO leases
  SELECT key, CAST(value AS INTEGER), ?, substr(value, instr(value, ' ') + 1) FROM json_each(?)`;
const CLOSE = `DELETE FROM leases WHERE (key, lease) IN
  (SELECT CAST(key AS TEXT), CAST(value AS INTEGER) FROM json_each(?))`;

/** The table of open leases, for one transaction. All that it opens are written by one statement, and so are all that it closes. */
export class Leases {
  /** The host's time, by which leases expire even when a test sets the time of the limits. */
  readonly hostMs: number;
  /** When a lease that is opened or renewed now expires. */
  readonly expiresMs: number;
  readonly #file: StoreFile;
  readonly #opened: string[] = [];
  readonly #closed: string[] = [];

  constructor(file: StoreFile, hostMs: number, leaseMs: number) {
    this.#file = file;
    this.hostMs = hostMs;
    this.expiresMs = hostMs + leaseMs;
  }

  open(key: string, lease: number, charge: string): void {
    this.#opened.push(`${JSON.stringify(key)}:"${lease} ${charge}"`);
  }

  close(key: string, lease: number): void {
    this.#closed.push(`${JSON.stringify(key)}:${lease}`);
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

  rewriteCharges(key: string, change: (charge: string) => string): void {
    const rows = this.#file.rows('SELECT lease, charge FROM leases WHERE key = ?', key) as [number, string][];
    for (const [lease, charge] of rows)
      this.#file.run('UPDATE leases SET charge = ? WHERE key = ? AND lease = ?', change(charge), key, lease);
  }

  /** Closes the key's leases that nobody has renewed, returns their charges, and says when the next may expire. */
  closeExpired(key: string): { expired: string[]; nextExpiryMs: number } {
    this.write();
    const expired = 'FROM leases WHERE key = ? AND expires_ms <= ?';
    const rows = this.#file.rows(`SELECT charge ${expired}`, key, this.hostMs) as [string][];
    this.#file.run(`DELETE ${expired}`, key, this.hostMs);
    const nextMs = this.#file.value('SELECT min(expires_ms) FROM leases WHERE key = ?', key) as number | null;
    return { expired: rows.map(([charge]) => charge), nextExpiryMs: nextMs ?? Infinity };
  }

  write(): void {
    if (this.#opened.length > 0) this.#file.run(OPEN, this.expiresMs, `{${this.#opened.splice(0)}}`);
    if (this.#closed.length > 0) this.#file.run(CLOSE, `{${this.#closed.splice(0)}}`);
  }
}
