import { randomUUID } from 'node:crypto';
import { accessSync, constants, linkSync, rmSync, statSync } from 'node:fs';
import { dirname } from 'node:path';
import Database from 'libsql';
import BackgroundDatabase from 'libsql/promise';
import { checkVersion, FORMAT_VERSION } from '../shared/format.js';

export const IN_MEMORY = ':memory:';
/** "TKWR", by which the file is known as ours. */
const APPLICATION_ID = 0x544b5752;

/**
 * The item at index N takes a file from format N to the next. A blank file is in format 0. The tables hold:
 *
 * - `keys` and `leases`: each key's state and each open lease's charges, encoded as in record.ts.
 * - `log_pages`: a long log of a sliding window, 64 numbers to a page, as JSON.
 * - `counters`: a total for each counter set and name, with the name as JSON.
 * - `notes`: short texts that expire, as JSON. A key's board is kept here too, under the key's id.
 * - `freed`: the keys on which recent transactions made room, so that other processes can wake their waiters.
 * - `sweep`: how far the removal of idle keys has got.
 */
const MIGRATIONS = [
  `CREATE TABLE keys (id TEXT PRIMARY KEY, record TEXT NOT NULL);
  CREATE TABLE leases (key TEXT, lease INTEGER, expires_ms REAL NOT NULL, charge TEXT NOT NULL,
    PRIMARY KEY (key, lease)) WITHOUT ROWID;
  CREATE TABLE log_pages (key TEXT, state INTEGER, page INTEGER, numbers TEXT NOT NULL,
    PRIMARY KEY (key, state, page));
  CREATE TABLE counters (sheet TEXT, name TEXT, total REAL NOT NULL, PRIMARY KEY (sheet, name)) WITHOUT ROWID;
  CREATE TABLE freed (sequence INTEGER PRIMARY KEY, keys TEXT NOT NULL);
  CREATE TABLE sweep (after_row INTEGER NOT NULL);
  INSERT INTO sweep VALUES (0);
  PRAGMA application_id = ${APPLICATION_ID};`,

  `CREATE TABLE notes (id TEXT PRIMARY KEY, expires_ms REAL NOT NULL, text TEXT NOT NULL) WITHOUT ROWID;
  CREATE INDEX notes_by_expiry ON notes (expires_ms);`,
];

const CHECKPOINT_EVERY_MS = 2000;
/** This long after a background checkpoint, other processes may have written too much to copy on the main thread. */
const FINISH_WITHIN_MS = 20;
/** A log that has grown past this is copied on the main thread, and cut back to it. */
const MAX_LOG_BYTES = 40_000_000;
const COMMITS_PER_SIZE_CHECK = 32;

type Value = string | number;
/** A statement takes its values as one list, since libsql is slow to gather them from separate arguments. */
type Statement = Database.Statement<[Value[]]>;

/** libsql reports a file that it cannot open by a bare number, and opens a read-only one without a word. */
function checkWritable(path: string): void {
  if (path === IN_MEMORY) return;
  accessSync(dirname(path), constants.W_OK);
  const stats = statSync(path, { throwIfNoEntry: false });
  if (stats?.isDirectory()) throw new Error('it is a directory');
  if (stats) accessSync(path, constants.R_OK | constants.W_OK);
}

function inodeOf(path: string): number | undefined {
  return path.startsWith(IN_MEMORY) ? 0 : statSync(path, { throwIfNoEntry: false })?.ino;
}

/** An open store file. Nothing here waits for another process's lock: it throws `SQLITE_BUSY` at once. */
export class StoreFile {
  readonly #path: string;
  /** Of the file and the two that SQLite keeps beside it, by path, as they were when it was opened. */
  readonly #inodes = new Map<string, number | undefined>();
  readonly #database: Database.Database;
  readonly #statements = new Map<string, Statement>();
  /** A second connection, whose statements run on another thread. */
  #background: BackgroundDatabase | undefined;
  #checkpointing: Promise<void> | undefined;
  #checkpointAtMs = performance.now() + CHECKPOINT_EVERY_MS;
  #finishByMs = 0;
  #commits = 0;

  constructor(path: string, fsync: boolean) {
    checkWritable(path);
    this.#path = path;
    this.#database = new Database(path);
    try {
      // Another program's file must be left as it is, so this comes before any change of mode.
      const version = this.#version();
      this.#database.exec(`PRAGMA page_size = 2048; PRAGMA journal_mode = WAL;
        PRAGMA synchronous = ${fsync ? 'FULL' : 'NORMAL'}; PRAGMA cache_size = -16000;
        PRAGMA wal_autocheckpoint = 0; PRAGMA journal_size_limit = ${MAX_LOG_BYTES}`);
      if (version < FORMAT_VERSION) this.transact(() => this.#migrate());
      for (const name of [path, `${path}-wal`, `${path}-shm`]) this.#inodes.set(name, inodeOf(name));
    } catch (error) {
      this.#database.close();
      throw error;
    }
  }

  /** The version is read again under the lock, since another process may have come first. */
  #migrate(): void {
    for (const sql of MIGRATIONS.slice(this.#version())) this.#database.exec(sql);
    this.#database.exec(`PRAGMA user_version = ${FORMAT_VERSION}`);
  }

  /** Throws for a file that is neither blank nor in a format that we know. */
  #version(): number {
    const [[application, version, tables]] = this.rows(
      'SELECT *, (SELECT count(*) FROM sqlite_schema) FROM pragma_application_id, pragma_user_version',
    ) as [[number, number, number]];
    if (application === 0 && tables === 0) return 0;
    if (application !== APPLICATION_ID) throw new Error("it is another program's database");
    checkVersion(version);
    return version;
  }

  #prepared(sql: string): Statement {
    let statement = this.#statements.get(sql);
    if (!statement) {
      statement = this.#database.prepare<[Value[]]>(sql);
      if (/^(SELECT|PRAGMA)/.test(sql)) statement.raw();
      this.#statements.set(sql, statement);
    }
    return statement;
  }

  run(sql: string, ...values: Value[]): number {
    return this.#prepared(sql).run(values).changes;
  }

  /** The first column of the first row, if there is one. */
  value(sql: string, ...values: Value[]): unknown {
    return this.row(sql, ...values)?.[0];
  }

  row(sql: string, ...values: Value[]): unknown[] | undefined {
    return this.#prepared(sql).get(values) as unknown[] | undefined;
  }

  rows(sql: string, ...values: Value[]): unknown[] {
    return this.#prepared(sql).all(values);
  }

  transact<Result>(work: () => Result): Result {
    this.#database.exec('BEGIN IMMEDIATE');
    try {
      const result = work();
      this.#database.exec('COMMIT');
      this.#checkpointIfDue();
      return result;
    } catch (error) {
      if (this.#database.inTransaction) this.#database.exec('ROLLBACK');
      throw error;
    }
  }

  /**
   * A checkpoint copies SQLite's log into the file. That would stop the event loop for tens of milliseconds, so another
   * thread does most of it. But the log starts over only if it is copied to its end with no write in between. So the
   * rest is copied here under the write lock, which is most likely to be free just after a commit. SQLite's automatic
   * checkpoints take no such lock, and with several busy processes their log grows for ever.
   */
  #checkpointIfDue(): void {
    const nowMs = performance.now();
    try {
      if (nowMs < this.#finishByMs || this.#isLogTooLarge()) {
        this.#finishByMs = 0;
        this.#database.exec('PRAGMA wal_checkpoint(RESTART)');
      } else if (nowMs > this.#checkpointAtMs) {
        this.#checkpointing = this.#checkpointInBackground();
      }
    } catch {
      // The commit stands, and the log keeps it until the next checkpoint.
    }
  }

  #isLogTooLarge(): boolean {
    if (++this.#commits % COMMITS_PER_SIZE_CHECK !== 0) return false;
    return (statSync(`${this.#path}-wal`, { throwIfNoEntry: false })?.size ?? 0) > MAX_LOG_BYTES;
  }

  async #checkpointInBackground(): Promise<void> {
    this.#checkpointAtMs = Infinity;
    try {
      if (this.#path.startsWith(IN_MEMORY) || this.isGone) return;
      this.#background ??= new BackgroundDatabase(this.#path, {});
      // Each pass copies what was written during the one before, and so is shorter.
      await this.#background.exec('PRAGMA wal_checkpoint(PASSIVE);'.repeat(3));
      this.#finishByMs = performance.now() + FINISH_WITHIN_MS;
    } catch {
      // The log keeps it all until the next checkpoint, and a step that meets the fault reports it.
    }
    this.#checkpointAtMs = performance.now() + CHECKPOINT_EVERY_MS;
  }

  /** A deleted file stays open, and would take writes that no other process and no restart will see. */
  get isGone(): boolean {
    return inodeOf(this.#path) !== this.#inodes.get(this.#path);
  }

  /** Closes a file that is gone. If its path is still free, all that it held is written there again. */
  closeAndPutBack(): void {
    // SQLite would take the old file's log for the new one's.
    for (const [name, inode] of this.#inodes) if (inodeOf(name) === inode) rmSync(name, { force: true });
    const copy = `${this.#path}.${randomUUID()}`;
    try {
      if (inodeOf(this.#path) === undefined) {
        this.run('VACUUM INTO ?', copy);
        linkSync(copy, this.#path);
      }
    } catch (error) {
      // Another process came first.
      if (inodeOf(this.#path) === undefined) throw error;
    } finally {
      rmSync(copy, { force: true });
    }
    this.#disconnect();
  }

  async close(): Promise<void> {
    await this.#checkpointing;
    // libsql lets go of the file only when its statements are collected, so the log is folded in now.
    try {
      this.#database.exec('PRAGMA wal_checkpoint(TRUNCATE)');
    } finally {
      this.#disconnect();
    }
  }

  #disconnect(): void {
    this.#statements.clear();
    this.#database.close();
    this.#background?.close();
  }
}
