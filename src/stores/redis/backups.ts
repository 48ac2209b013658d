// Redis can lose what it was told: it is flushed, or restarts from an old snapshot. So a process keeps a backup of
// each key that holds money, as it last saw it, and sends that ahead of its next steps on the key. Normally the store
// already knows as much, and nothing happens. Otherwise it takes the backup in, in the same atomic step, so no call is
// admitted on a budget that this process knows to be spent. ../sqlite/backup.ts has the rules.
import { boundedCache } from '../../bounded-cache.js';
import {
  BACKUP_HEAD_LENGTH,
  type BackendContext,
  type Backup,
  type Batch,
  type BatchResult,
  isAboutMoney,
  type NumberedStep,
  StoreFailure,
} from '../shared/backend.js';
import type { Server } from './server.js';

/** Each takes about 300 bytes. The keys that were used longest ago go first. */
const MAX_BACKUPS = 100_000;
/** An idle process checks this often for a loss, since it may know of spending that the busy ones do not. */
const CHECK_EVERY_MS = 2000;
/** Any one node of a cluster can lose its data, so there it looks at enough keys to reach them all. */
const CHECKED_IN_CLUSTER = 32;
const RESTORED_AT_ONCE = 256;

function isEmpty(backup: Backup): boolean {
  const [, resetAtMs] = backup;
  return backup.length === BACKUP_HEAD_LENGTH && resetAtMs === 0;
}

export class Backups {
  readonly #server: Server;
  readonly #context: BackendContext;
  readonly #watchCorrections: () => void;
  readonly #byId = boundedCache<Backup>(MAX_BACKUPS);
  /** The key that an idle process checks, since a store that has lost anything has lost its latest change. */
  #lastChangedId: string | undefined;
  #timer: NodeJS.Timeout | undefined;
  #isRestoringAll = false;

  /** `watchCorrections` has `replace` called for the resets and corrections of other processes. */
  constructor(server: Server, context: BackendContext, watchCorrections: () => void) {
    this.#server = server;
    this.#context = context;
    this.#watchCorrections = watchCorrections;
  }

  /** Runs the batches, with a `restore` before the steps on each key that holds money, and a `backUp` after them. */
  async around(
    batches: readonly Batch[],
    run: (batches: readonly Batch[]) => Promise<BatchResult[]>,
  ): Promise<BatchResult[]> {
    const sent = batches.map((batch) => this.#wrap(batch));
    return (await run(sent)).map((result, index) =>
      sent[index] === batches[index] ? result : this.#unwrap(sent[index] as Batch, result),
    );
  }

  #wrap(batch: Batch): Batch {
    const { id, steps } = batch;
    const backup = this.#byId.size > 0 ? this.#byId.peek(id) : undefined;
    if (!backup && !steps.some(isAboutMoney) && steps[0]?.step.op !== 'touch') return batch;
    const { serial } = steps[0] as NumberedStep;
    const restore: NumberedStep[] = backup ? [{ step: { op: 'restore', backup }, serial }] : [];
    return { id, steps: [...restore, ...steps, { step: { op: 'backUp' }, serial }] };
  }

  #unwrap({ id, steps }: Batch, result: BatchResult): BatchResult {
    if (result instanceof StoreFailure) return result;
    const hadBackup = steps[0]?.step.op === 'restore';
    const backup = result.at(-1) as Backup;
    if (isEmpty(backup)) {
      this.#byId.delete(id);
    } else {
      this.#byId.set(id, backup);
      if (steps.some((one) => isAboutMoney(one) && one.step.op !== 'inspect')) this.#lastChangedId = id;
      this.#timer ??= this.#startWatching();
    }
    if (hadBackup && result[0] === true) void this.#restoreAll();
    return result.slice(hadBackup ? 1 : 0, -1);
  }

  #startWatching(): NodeJS.Timeout {
    this.#watchCorrections();
    const check = (): void => {
      const ids = new Set(
        this.#lastChangedId && this.#byId.has(this.#lastChangedId) ? [this.#lastChangedId] : [],
      );
      for (const id of this.#byId.keys()) {
        if (ids.size >= (this.#server.isCluster ? CHECKED_IN_CLUSTER : 1)) break;
        ids.add(id);
      }
      for (const id of ids) void this.#touch(id);
    };
    return setInterval(check, CHECK_EVERY_MS).unref();
  }

  /** In an outage the backup stays, for the key's next step or the next check. */
  #touch(id: string): Promise<unknown> {
    return this.#context.touch(id).catch(() => {});
  }

  async #restoreAll(): Promise<void> {
    if (this.#isRestoringAll) return;
    this.#isRestoringAll = true;
    const ids = [...this.#byId.keys()];
    this.#context.warn(
      `${this.#server.label} has lost data. This process is writing back the spend and credit that it knows of, for ${ids.length} ${ids.length === 1 ? 'key' : 'keys'}.`,
    );
    for (let start = 0; start < ids.length; start += RESTORED_AT_ONCE)
      await Promise.all(ids.slice(start, start + RESTORED_AT_ONCE).map((id) => this.#touch(id)));
    this.#isRestoringAll = false;
  }

  /** Another process has reset or corrected the key, so what this one knew of it must never be written back. */
  replace(id: string): void {
    if (this.#byId.delete(id)) void this.#touch(id);
  }

  stop(): void {
    clearInterval(this.#timer);
  }
}
