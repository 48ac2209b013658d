import { randomInt } from 'node:crypto';
import {
  type Backend,
  type BackendContext,
  type Batch,
  type BatchResult,
  isAboutMoney,
  StoreFailure,
} from '../shared/backend.js';
import { backUpAll } from './backup.js';
import { StoreFile } from './file.js';
import { announceFreed, FreedLog } from './freed-log.js';
import { KeyRows } from './key-rows.js';
import type { Transaction } from './key-states.js';
import { Leases } from './leases.js';
import { ADDITIONS_PER_SWEEP, sweep } from './sweep.js';
import { type Applied, applyBatches } from './transaction.js';

const BUSY_RETRY_MS = 1;
/** An idle process checks this often whether the file was deleted, since it may be the last that still has it open. */
const CHECK_EVERY_MS = 2000;
/** The check costs a good part of a decision's time, so steps that concern no money make it no more often than this. */
const BUSY_CHECK_EVERY_MS = 10;

/** Runs each group of steps as one transaction, on the host's clock. */
export class SqliteBackend implements Backend {
  readonly label: string;
  readonly batchesPerCall = Infinity;
  readonly #open: () => StoreFile;
  readonly #context: BackendContext;
  readonly #freedLog: FreedLog;
  readonly #rows = new KeyRows();
  readonly #checks: NodeJS.Timeout;
  #file: StoreFile | undefined;
  /** The money in a file that is gone, until it has been written to the one that took its place. */
  #restores: Batch[] = [];
  #checkedAtMs = -Infinity;
  #additionsUntilSweep = 0;

  /** Throws for a file that cannot be used. One that is only busy is opened by the first step. */
  constructor(path: string, fsync: boolean, context: BackendContext) {
    this.label = `The SQLite store ${path}`;
    this.#context = context;
    this.#open = () => (this.#file ??= new StoreFile(path, fsync));
    this.#freedLog = new FreedLog(this.#open, context.onFreed);
    try {
      this.#open();
    } catch (error) {
      const failure = this.#failure(error);
      if (failure.retryInMs === undefined) throw failure.error;
    }
    this.#checks = setInterval(() => this.#check(), CHECK_EVERY_MS).unref();
  }

  connect(): undefined {}

  run(batches: readonly Batch[]): BatchResult[] {
    try {
      const isCheckDue = performance.now() > this.#checkedAtMs + BUSY_CHECK_EVERY_MS;
      if (isCheckDue || batches.some(({ steps }) => steps.some(isAboutMoney))) this.#closeIfGone();
      const file = this.#open();
      if (this.#restores.length > 0) {
        file.transact(() => this.#apply(file, this.#restores));
        this.#restores = [];
      }
      const { answers, freed } = file.transact(() => this.#apply(file, batches));
      // Waiters here need not wait for a poll. They go after this transaction's callers have their answers.
      if (freed.length > 0) queueMicrotask(() => freed.forEach(this.#context.onFreed));
      return answers;
    } catch (error) {
      this.#rows.forget();
      return new Array(batches.length).fill(this.#failure(error));
    }
  }

  #check(): void {
    try {
      this.#closeIfGone();
      if (!this.#file || this.#restores.length > 0) this.run([]);
    } catch {
      // The next step meets the fault, and reports it.
    }
  }

  #closeIfGone(): void {
    const gone = this.#file;
    this.#checkedAtMs = performance.now();
    if (!gone?.isGone) return;
    this.#restores = Array.from(backUpAll(this.#transaction(gone)), ([id, backup]) => ({
      id,
      steps: [{ step: { op: 'restore', backup }, serial: randomInt(1, 2 ** 48) }],
    }));
    gone.closeAndPutBack();
    this.#file = undefined;
    this.#rows.startOver();
    this.#context.warn(
      `${this.label} was deleted or replaced while in use. This process is writing back what it knows.`,
    );
  }

  #transaction(file: StoreFile): Transaction {
    const { now, leaseMs } = this.#context;
    const hostMs = Date.now();
    return { file, leases: new Leases(file, hostMs, leaseMs), nowMs: now ? now() : hostMs };
  }

  /** The time is read under the lock, so that it follows the order of transactions. */
  #apply(file: StoreFile, batches: readonly Batch[]): Applied {
    const transaction = this.#transaction(file);
    const applied = applyBatches(batches, this.#rows, transaction);
    announceFreed(file, applied.freed);
    // A transaction counts as an addition too, so that a file with no new keys is still swept.
    this.#additionsUntilSweep -= applied.added + 1;
    for (; this.#additionsUntilSweep < 0; this.#additionsUntilSweep += ADDITIONS_PER_SWEEP) {
      sweep(file, this.#context.now ? 0 : transaction.nowMs);
      this.#rows.forget();
    }
    return applied;
  }

  #failure(error: unknown): StoreFailure {
    const { code, message } = error as { code?: string; message: string };
    if (!code?.startsWith('SQLITE_BUSY')) return new StoreFailure(`${this.label} cannot be used: ${message}`);
    return new StoreFailure(`${this.label} is busy: another connection holds its lock`, {
      retryInMs: BUSY_RETRY_MS,
    });
  }

  watch(id: string): void {
    this.#freedLog.watch(id);
  }

  unwatch(id: string): void {
    this.#freedLog.unwatch(id);
  }

  async close(): Promise<void> {
    clearInterval(this.#checks);
    this.#freedLog.stop();
    await this.#file?.close();
  }
}
