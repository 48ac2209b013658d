import { chmodSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import Database from 'libsql';
import { budget, createLimiter, type Limits, slidingWindow, tokenBucket } from 'tokenweir';
import { sqliteStore } from 'tokenweir/sqlite';
import { describe, expect, it, onTestFinished, vi } from 'vitest';
import { StoreFile } from '../../src/stores/sqlite/file.js';
import { systemClock } from '../../src/time/system-clock.js';
import { startScript } from '../support/cli.js';
import { until } from '../support/until.js';
import { sharing } from './sharing.js';
import { closedAfterTest, PATIENT, tempPaths, UNAVAILABLE } from './support.js';

const newPath = tempPaths();
const SPEND = { spend: budget({ limit: 1e6 }) };

function limiterAt(path: string, limits: Limits = SPEND, timeout = PATIENT) {
  return createLimiter({ name: 'test', store: closedAfterTest(sqliteStore({ path, timeout })), limits });
}

function connect(path: string) {
  const database = new Database(path);
  onTestFinished(() => void database.close());
  return { database, value: (sql: string) => (database.prepare(sql).raw().get() as unknown[])[0] };
}

function fakeDate() {
  vi.useFakeTimers({ toFake: ['Date'] });
  onTestFinished(() => void vi.useRealTimers());
}

describe('between processes', () => {
  sharing(newPath, (path, internals = {}) => sqliteStore({ path, timeout: PATIENT }, internals));
});

describe('a busy file', () => {
  it('is waited for while the event loop runs', async () => {
    const path = newPath();
    const limiter = limiterAt(path);
    const { database } = connect(path);
    database.exec('BEGIN IMMEDIATE');
    setTimeout(() => database.exec('COMMIT'), 100);
    expect((await limiter.tryAcquire('key', { usd: 1 })).allowed).toBe(true);
  });

  it('fails a call at its deadline, charging nothing, and keeps a settle for later', async () => {
    const path = newPath();
    const limiter = limiterAt(path, SPEND, '100ms');
    const lease = await limiter.acquire('key', { usd: 3 });
    const { database } = connect(path);
    database.exec('BEGIN IMMEDIATE');
    const message = expect.stringContaining('is busy');
    await expect(limiter.tryAcquire('key', { usd: 5 })).rejects.toMatchObject({ ...UNAVAILABLE, message });
    await lease.settle({ usd: 1 });
    database.exec('COMMIT');
    const other = limiterAt(path);
    await until(async () => expect((await other.peek('key')).spend).toMatchObject({ spent: 1, held: 0 }));
  });

  it('can be opened', async () => {
    const path = newPath();
    const { database } = connect(path);
    database.exec('BEGIN EXCLUSIVE');
    const limiter = limiterAt(path);
    database.exec('COMMIT');
    expect((await limiter.tryAcquire('key', { usd: 1 })).allowed).toBe(true);
  });
});

describe('a process that ends', () => {
  it('loses nothing that it was granted when it is killed as it writes', async () => {
    const path = newPath();
    const writer = startScript('test/stores/fixtures/process.ts', ['write', path, 'test']);
    await writer.printed(/^2000$/m);
    const granted = Number((await writer.stop('SIGKILL')).stdout.trim().split('\n').at(-1));
    const { spent = 0, held = 0 } = (await limiterAt(path).peek('key')).spend;
    expect([granted, granted + 50]).toContain(spent + held);
    expect(connect(path).value('PRAGMA integrity_check')).toBe('ok');
  });

  it('has its last settle written even by process.exit()', async () => {
    const path = newPath();
    await startScript('test/stores/fixtures/process.ts', ['settle-and-exit', path, 'test']).exited;
    expect((await limiterAt(path).peek('key')).spend).toMatchObject({ spent: 2, held: 0 });
  });
});

describe('a file that cannot be used', () => {
  it('is named with the cause, and left as it was', () => {
    const [text, foreign] = [newPath(), newPath()];
    writeFileSync(text, 'These are my notes, and no database.');
    connect(foreign).database.exec('CREATE TABLE orders (id)');
    for (const [path, cause] of [
      [text, 'not a database'],
      [foreign, "another program's database"],
    ]) {
      const before = readFileSync(path);
      expect(() => sqliteStore({ path })).toThrow(new RegExp(`${path}.*${cause}`));
      expect(readFileSync(path)).toEqual(before);
    }
    expect(() => sqliteStore({ path: dirname(text) })).toThrow(/is a directory/);
    expect(() => sqliteStore({ path: join(newPath(), 'a.db') })).toThrow(/no such file or directory/);
  });

  it('is refused if it is not writable', async () => {
    const path = newPath();
    await sqliteStore({ path }).close();
    chmodSync(dirname(path), 0o777);
    chmodSync(path, 0o444);
    const { stderr } = await startScript('test/stores/fixtures/process.ts', ['open-as-user', path, 'test'])
      .exited;
    expect(stderr).toContain(`permission denied, access '${path}'`);
  });

  it('is refused if it is in a newer format, also by a store that has it open', async () => {
    const path = newPath();
    const limiter = limiterAt(path);
    await limiter.peek('key');
    connect(path).database.exec('PRAGMA user_version = 3');
    await expect(limiter.peek('key')).rejects.toThrow(/format 3, from a newer tokenweir/);
    expect(() => sqliteStore({ path })).toThrow(/format 3, from a newer tokenweir/);
  });
});

describe('what is stored', () => {
  it('loses idle keys as new ones come, and keeps live ones', async () => {
    fakeDate();
    const path = newPath();
    const spending = limiterAt(path);
    await (await spending.acquire('spender', { usd: 1 })).settle();
    const limiter = limiterAt(path, { rate: tokenBucket({ limit: 1, per: '1s' }) });
    for (let round = 0; round < 10; round++) {
      await Promise.all(Array.from({ length: 500 }, (_, index) => limiter.tryAcquire(`${round}-${index}`)));
      vi.setSystemTime(Date.now() + 60_000);
    }
    expect(connect(path).value('SELECT count(*) FROM keys')).toBeLessThan(1500);
    expect((await spending.peek('spender')).spend.spent).toBe(1);
  });

  it('loses expired notes as new ones come, and keeps live ones', async () => {
    fakeDate();
    const path = newPath();
    const ledger = closedAfterTest(sqliteStore({ path, timeout: PATIENT })).ledger('test', systemClock);
    await ledger.writeNote('lasting', 'east', Infinity);
    for (let round = 0; round < 10; round++) {
      await Promise.all(
        Array.from({ length: 500 }, (_, n) => ledger.writeNote(`${round}-${n}`, 'west', 30_000)),
      );
      vi.setSystemTime(Date.now() + 60_000);
    }
    expect(connect(path).value('SELECT count(*) FROM notes')).toBe(501);
    expect((await ledger.readNote('lasting'))?.text).toBe('east');
  });

  it('changes one page of a long log for a decision', async () => {
    fakeDate();
    const path = newPath();
    const limiter = limiterAt(path, { rate: slidingWindow({ limit: 1000, per: '1h' }) });
    const take = () => {
      vi.setSystemTime(Date.now() + 1);
      return limiter.tryAcquire('key');
    };
    for (let count = 0; count < 300; count++) await take();
    const { database, value } = connect(path);
    database.exec(`CREATE TABLE writes (page);
      CREATE TRIGGER note AFTER UPDATE ON log_pages BEGIN INSERT INTO writes VALUES (new.page); END`);
    await take();
    expect([value('SELECT count(*) FROM log_pages'), value('SELECT count(*) FROM writes')]).toEqual([16, 1]);
  });

  it('copies its log into the file as it goes, and then uses the log again', async () => {
    vi.useFakeTimers({ toFake: ['performance'] });
    onTestFinished(() => void vi.useRealTimers());
    const path = newPath();
    const limiter = limiterAt(path);
    const write = async () => (await limiter.acquire('key', { usd: 0.001 })).settle();
    const sizeOf = (ending: string) => statSync(path + ending).size;
    for (let count = 0; count < 50; count++) await write();
    const fileBytes = sizeOf('');
    vi.advanceTimersByTime(3000);
    await write();
    await until(async () => expect(sizeOf('')).toBeGreaterThan(fileBytes));
    await until(async () => {
      const logBytes = sizeOf('-wal');
      await write();
      expect(sizeOf('-wal')).toBe(logBytes);
    });
  });

  it('remembers nothing of a transaction that failed', async () => {
    const path = newPath();
    const limiter = limiterAt(path);
    connect(path).database.exec(`CREATE TRIGGER fault BEFORE INSERT ON leases
      WHEN (SELECT count(*) FROM leases) > 0 BEGIN SELECT RAISE(ABORT, 'disk full'); END`);
    await limiter.acquire('key', { usd: 1 });
    await expect(limiter.tryAcquire('key', { usd: 2 })).rejects.toMatchObject(UNAVAILABLE);
    expect((await limiter.peek('key')).spend).toMatchObject({ spent: 0, held: 1 });
  });

  it('keeps its own leases through a sleep longer than their term', async () => {
    fakeDate();
    const limiter = limiterAt(newPath());
    await limiter.acquire('key', { usd: 1 });
    vi.setSystemTime(Date.now() + 3_600_000);
    expect((await limiter.peek('key')).spend).toMatchObject({ spent: 0, held: 1 });
  });
});

it('keeps its log short, even if the event loop never gets a turn', async () => {
  const path = newPath();
  const file = new StoreFile(path, false);
  for (let commit = 0; commit < 170; commit++) {
    const text = String(commit % 10).repeat(350_000);
    file.transact(() => file.run("INSERT OR REPLACE INTO notes VALUES ('note', 0, ?)", text));
  }
  expect(statSync(`${path}-wal`).size).toBeLessThan(50_000_000);
  await file.close();
});
