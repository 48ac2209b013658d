import { accessSync, constants, statSync } from 'node:fs';
import { dirname } from 'node:path';
import Database from 'libsql';

export const IN_MEMORY = ':memory:';
/** "TKWR", by which the file is known as ours. */
const APPLICATION_ID = 0x544b5752;
const FORMAT_VERSION = 1;

const SCHEMA = `
  CREATE TABLE keys (id TEXT PRIMARY KEY, record TEXT NOT NULL);
  CREATE TABLE leases (key TEXT, lease INTEGER, expires_ms REAL NOT NULL, charge TEXT NOT NULL,
    PRIMARY KEY (key, lease)) WITHOUT ROWID;
  CREATE TABLE log_pages (key TEXT, state INTEGER, page INTEGER, numbers TEXT NOT NULL,
    PRIMARY KEY (key, state, page));
  CREATE TABLE counters (sheet TEXT, name TEXT, total REAL NOT NULL, PRIMARY KEY (sheet, name)) WITHOUT ROWID;
  CREATE TABLE freed (sequence INTEGER PRIMARY KEY, keys TEXT NOT NULL);
  CREATE TABLE sweep (after_row INTEGER NOT NULL);
  INSERT INTO sweep VALUES (0);
  PRAGMA application_id = ${APPLICATION_ID};
  PRAGMA user_version = ${FORMAT_VERSION};`;

type Value = string | number;

/** libsql reports a file that it cannot open by a bare number, and opens a read-only one without a word. */
function checkWritable(path: string): void {
  if (path === IN_MEMORY) return;
  accessSync(dirname(path), constants.W_OK);
  const stats = statSync(path, { throwIfNoEntry: false });
  if (stats?.isDirectory()) throw new Error('it is a directory');
  if (stats) accessSync(path, constants.R_OK | constants.W_OK);
}

/** An open store file. Nothing here waits for another process's lock: it throws `SQLITE_BUSY` at once. */
export class StoreFile {
  readonly #database: Database.Database;
  readonly #statements = new Map<string, Database.Statement<Value[]>>();

  constructor(path: string, fsync: boolean) {
    checkWritable(path);
    this.#database = new Database(path);
    try {
      // Another program's file must be left as it is, so this comes before any change of mode.
      const isBlank = this.#isBlank();
      this.#database.exec(`PRAGMA page_size = 2048; PRAGMA journal_mode = WAL;
        PRAGMA synchronous = ${fsync ? 'FULL' : 'NORMAL'}; PRAGMA wal_autocheckpoint = 10000; PRAGMA cache_size = -16000`);
      if (isBlank) this.transact(() => this.#isBlank() && this.#database.exec(SCHEMA));
    } catch (error) {
      this.#database.close();
      throw error;
    }
  }

  /** Throws for a file that is neither blank nor in our format. */
  #isBlank(): boolean {
    const [[application, version, tables]] = this.rows(
      'SELECT *, (SELECT count(*) FROM sqlite_schema) FROM pragma_application_id, pragma_user_version',
    ) as [[number, number, number]];
    if (application === 0 && tables === 0) return true;
    if (application !== APPLICATION_ID) throw new Error("it is another program's database");
    checkVersion(version);
    return false;
  }

  #prepared(sql: string): Database.Statement<Value[]> {
    let statement = this.#statements.get(sql);
    if (!statement) {
      statement = this.#database.prepare<Value[]>(sql);
      if (/^(SELECT|PRAGMA)/.test(sql)) statement.raw();
      this.#statements.set(sql, statement);
    }
    return statement;
  }

  run(sql: string, ...values: Value[]): number {
    return this.#prepared(sql).run(...values).changes;
  }

  /** The first column of the first row, if there is one. */
  value(sql: string, ...values: Value[]): unknown {
    return (this.#prepared(sql).get(...values) as unknown[] | undefined)?.[0];
  }

  rows(sql: string, ...values: Value[]): unknown[] {
    return this.#prepared(sql).all(...values);
  }

  transact<Result>(work: () => Result): Result {
    this.#database.exec('BEGIN IMMEDIATE');
    try {
      const result = work();
      this.#database.exec('COMMIT');
      return result;
    } catch (error) {
      if (this.#database.inTransaction) this.#database.exec('ROLLBACK');
      throw error;
    }
  }

  close(): void {
    // libsql lets go of the file only when its statements are collected, so the log is folded in now.
    try {
      this.#database.exec('PRAGMA wal_checkpoint(TRUNCATE)');
    } finally {
      this.#statements.clear();
      this.#database.close();
    }
  }
}

/** A newer release may also change the format under a process that has the file open. */
export function checkVersion(version: number): void {
  if (version === FORMAT_VERSION) return;
  throw new Error(
    `it is in format ${version}, from a newer tokenweir, and this one reads format ${FORMAT_VERSION}`,
  );
}
