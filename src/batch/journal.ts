import { accessSync, constants, existsSync, rmSync, statSync } from 'node:fs';
import { dirname, relative } from 'node:path';
import Database from 'libsql';
import { badInput } from '../errors.js';

/** "TKWJ", by which the file is known as a journal. */
const APPLICATION_ID = 0x544b574a;
const FORMAT_VERSION = 1;
const NANOS_PER_USD = 1e9;

const SCHEMA = `BEGIN;
  CREATE TABLE spending (charged_nanos INTEGER NOT NULL, held_nanos INTEGER NOT NULL, abandoned_nanos INTEGER NOT NULL);
  INSERT INTO spending VALUES (0, 0, 0);
  CREATE TABLE exports (path TEXT PRIMARY KEY) WITHOUT ROWID;
  CREATE TABLE answered_at (addresses TEXT PRIMARY KEY) WITHOUT ROWID;
  PRAGMA application_id = ${APPLICATION_ID};
  PRAGMA user_version = ${FORMAT_VERSION};
  COMMIT`;

export function journalPathOf(resultsPath: string): string {
  return `${resultsPath}.journal`;
}

/**
 * What a job has spent over all its runs, and the lock that keeps it to one run at a time. Which rows are done is not here:
 * the results say that, so the two files can never disagree about it.
 *
 * A call's *hold*, the most that it can cost, is written before the call is sent. When the call ends, its *charge* replaces
 * the hold. A run that is killed leaves the holds of its calls in flight, and the next run counts them as spent. So wherever
 * a run stops, the journal says no less than the bill.
 *
 * It is a SQLite file because the system frees SQLite's lock when a process dies, and a lock file would be left
 * behind. The sums are overwritten in place, in one write, so the file does not grow, and a full disk cannot stop it.
 */
export class Journal {
  /** The holds that the last run left behind. */
  readonly abandonedUsd: number;
  /** Whether any run has had an answer from this run's addresses, which shows that they are right. */
  hasHadAnswer: boolean;
  readonly #addresses: string;
  readonly #path: string;
  readonly #database: Database.Database;
  /** The holds that all earlier runs left behind. */
  readonly #abandonedNanos: number;
  #chargedNanos: number;
  #heldNanos = 0;

  /**
   * Opens and locks the journal beside a file of results. If that file is gone, the job starts anew. `addresses` is
   * a fingerprint of the upstreams' URLs.
   */
  constructor(resultsPath: string, addresses: string) {
    const path = journalPathOf(resultsPath);
    if (!existsSync(path) && statSync(resultsPath, { throwIfNoEntry: false })?.size)
      throw badInput(
        `${resultsPath} exists, and there is no ${path} to show that it is this job's. Give another --out, or delete the file`,
      );
    // libsql reports a file that it cannot open by a bare number.
    accessSync(existsSync(path) ? path : dirname(path), constants.W_OK);
    this.#path = path;
    this.#addresses = addresses;
    this.#database = new Database(path);
    try {
      this.#lock(resultsPath);
      if (!existsSync(resultsPath))
        this.#database.exec(
          'UPDATE spending SET charged_nanos = 0, held_nanos = 0, abandoned_nanos = 0; DELETE FROM exports',
        );
      const [chargedNanos, heldNanos, abandonedNanos] = this.#row('SELECT * FROM spending') as [
        number,
        number,
        number,
      ];
      this.#chargedNanos = chargedNanos;
      this.#abandonedNanos = abandonedNanos + heldNanos;
      this.hasHadAnswer = this.#row('SELECT 1 FROM answered_at WHERE addresses = ?', addresses) !== undefined;
      this.abandonedUsd = heldNanos / NANOS_PER_USD;
      this.#write();
    } catch (error) {
      this.close();
      throw error;
    }
  }

  /** Without the holds of the calls that are open now. */
  get spentUsd(): number {
    return (this.#chargedNanos + this.#abandonedNanos) / NANOS_PER_USD;
  }

  /** What finished calls have cost, without the holds that killed runs left behind. */
  get chargedUsd(): number {
    return this.#chargedNanos / NANOS_PER_USD;
  }

  /**
   * Returns the hold in billionths of a dollar, to be given to `charge` when the call ends. If it throws, the call
   * must not be sent.
   */
  hold(usd: number): number {
    const nanos = Math.ceil(usd * NANOS_PER_USD);
    this.#heldNanos += nanos;
    try {
      if (nanos > 0) this.#write();
    } catch (error) {
      this.#heldNanos -= nanos;
      throw error;
    }
    return nanos;
  }

  charge(heldNanos: number, usd: number): void {
    this.#heldNanos -= heldNanos;
    this.#chargedNanos += Math.round(usd * NANOS_PER_USD);
    if (heldNanos > 0 || usd > 0) this.#write();
  }

  noteAnswer(): void {
    if (!this.hasHadAnswer)
      this.#database.prepare('INSERT INTO answered_at VALUES (?)').run([this.#addresses]);
    this.hasHadAnswer = true;
  }

  /** Notes that the job writes this file again at each run. It throws if the file is there and is somebody else's. */
  claim(path: string): void {
    const name = relative(dirname(this.#path), path);
    if (this.#row('SELECT 1 FROM exports WHERE path = ?', name)) return;
    if (existsSync(path))
      throw badInput(`${path} exists, and this job did not write it. Give another name, or delete the file`);
    this.#database.prepare('INSERT INTO exports VALUES (?)').run([name]);
  }

  close(): void {
    try {
      // libsql lets go of the file only when its statements are collected. A read in this mode frees the lock now.
      this.#database.exec('PRAGMA locking_mode = NORMAL; SELECT 1 FROM sqlite_schema');
    } catch {
      // The lock was never ours.
    }
    this.#database.close();
  }

  #lock(resultsPath: string): void {
    const notOursError = badInput(`${this.#path} is not the journal of a job. Give another --out`);
    try {
      this.#database.exec('PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT');
    } catch (error) {
      const { code } = error as { code?: string };
      if (code === 'SQLITE_BUSY')
        throw badInput(`Another run is writing ${resultsPath} now. Wait for it to end, or stop it`);
      throw code === 'SQLITE_NOTADB' ? notOursError : error;
    }
    const [application, version, tables] = this.#row(
      'SELECT *, (SELECT count(*) FROM sqlite_schema) FROM pragma_application_id, pragma_user_version',
    ) as [number, number, number];
    if (tables === 0) this.#database.exec(SCHEMA);
    else if (application !== APPLICATION_ID) throw notOursError;
    else if (version > FORMAT_VERSION) throw badInput(`${this.#path} is from a newer tokenweir`);
    // From here on each change is to one page, so there is never half of one to roll back.
    this.#database.exec('PRAGMA journal_mode = MEMORY; PRAGMA synchronous = OFF');
    // While the lock is held, SQLite keeps the used rollback file of the schema's transaction.
    rmSync(`${this.#path}-journal`, { force: true });
  }

  #row(sql: string, ...values: string[]): unknown[] | undefined {
    return this.#database.prepare(sql).raw().all(values)[0] as unknown[] | undefined;
  }

  #write(): void {
    this.#database.exec(
      `UPDATE spending SET charged_nanos = ${this.#chargedNanos}, held_nanos = ${this.#heldNanos}, abandoned_nanos = ${this.#abandonedNanos}`,
    );
  }
}
