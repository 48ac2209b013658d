import { DEFAULT_RETRY, meanBackoffMs } from '../ai/call/retry.js';
import type { AttemptCause } from '../ai/call/types.js';
import { pacedMap } from '../ai/fetch/map.js';
import { badInput } from '../errors.js';
import { onAbort } from '../queue/aborts.js';
import type { Clock } from '../time/clock.js';
import { HOUR_MS, MINUTE_MS } from '../time/duration.js';
import type { Input, InputRow } from './input.js';
import type { Journal } from './journal.js';
import type { Results } from './results.js';
import { fingerprint, idHash, RowState, type RowTable } from './row-table.js';
import { NOT_CONNECTED, type Reply, type Sender } from './sender.js';

/** Why a run ends before it has tried every row. */
export type StopReason =
  | { readonly kind: 'interrupted' }
  | { readonly kind: 'budget'; readonly reply: Reply }
  | { readonly kind: 'failingAlike'; readonly reply: Reply }
  | { readonly kind: 'error'; readonly error: unknown };

export interface JobParts {
  readonly input: Input;
  readonly table: RowTable;
  readonly results: Results;
  readonly journal: Journal;
  readonly sender: Sender;
  readonly clock: Clock;
}

/** A row that this run must send. */
interface Task {
  readonly row: InputRow;
  readonly index: number;
  readonly id: bigint;
  readonly content: string;
  /** Whether it is one of the run's first rows. If those all fail alike, the run stops. */
  readonly isAmongFirst: boolean;
}

export const FAILURES_TO_STOP = 20;
const ACCOUNT_CAUSES: readonly (AttemptCause | undefined)[] = ['badKey', 'noBalance', 'keyUnavailable'];
/** Service Unavailable, and Anthropic's Overloaded. */
const UNAVAILABLE_STATUSES = [503, 529];
/** With these a provider says that the trouble will pass. A plain 500 says nothing. */
const TEMPORARY_STATUSES = [502, ...UNAVAILABLE_STATUSES];
/** When this many rows in a row fail, the provider is more likely at fault than the rows. */
const OUTAGE_ROWS = 20;
/**
 * How long rows wait for a provider that answers with errors, counted from its last good answer. A daily quota
 * takes 24 hours.
 */
const OUTAGE_WAIT_MS = 25 * HOUR_MS;
const FEW_ROWS_WAIT_MS = 5 * MINUTE_MS;
const RESENDS_OF_BROKEN_ANSWER = 2;
/** How each API says that an answer reached its cap on tokens. */
const CUT_SHORT = /"(?:finish_reason|stop_reason|reason)": ?"(?:length|max_tokens|max_output_tokens)"/;

/**
 * One run of a job: it sends the rows that have no answer, writes what comes back, and decides when to wait and when to stop.
 *
 * Only a few hundred rows are in memory at a time. If those all keep failing, the rows behind them might still succeed. So a
 * row that keeps failing is *postponed*: the run reads on, and comes back to it in another pass over the file.
 */
export class Job {
  /** Over all runs. */
  answered: number;
  /** In this run. */
  failed = 0;
  cutShort = 0;
  firstFailure: Reply | undefined;
  stopped: StopReason | undefined;
  readonly #parts: JobParts;
  readonly #stopping = new AbortController();
  #rowsInProgress = 0;
  #untriedRows: number;
  /**
   * How many rows were untried when the latest call that succeeded was sent. If they fail, nothing shows that the
   * provider is up.
   */
  #rowsAfterLastAnswer: number;
  #lastAnswerAtMs: number;
  /** The estimate for the rows that have no answer. */
  #likelyLeftUsd: number;
  /** The estimates for the answered rows, and what they did cost: in this run, and in those before. */
  readonly #thisRun = { likelyUsd: 0, usd: 0 };
  readonly #earlierRuns: { likelyUsd: number; usd: number };
  #firstRowsTaken = 0;
  /** How each of the run's first rows has failed, if it has. */
  readonly #firstFailures: string[] = [];
  #accountFailuresInARow = 0;

  constructor(parts: JobParts) {
    const { rows, untried, likelyUsd } = parts.table.totals('unanswered');
    this.#parts = parts;
    this.answered = parts.table.size - rows;
    this.#untriedRows = this.#rowsAfterLastAnswer = untried;
    this.#lastAnswerAtMs = parts.clock.steadyNow();
    this.#likelyLeftUsd = likelyUsd;
    this.#earlierRuns = {
      likelyUsd: parts.table.totals('answered').likelyUsd,
      usd: parts.journal.chargedUsd,
    };
  }

  /** What the rows with no answer will cost, going by how answers have compared with their estimates. */
  get leftUsd(): number {
    const { likelyUsd, usd } = this.#thisRun.likelyUsd > 0 ? this.#thisRun : this.#earlierRuns;
    return Math.max(0, this.#likelyLeftUsd) * (likelyUsd > 0 ? usd / likelyUsd : 1);
  }

  /** Resolves when no call is open any more, however the run ends. */
  async run(): Promise<void> {
    const { sender, clock } = this.#parts;
    const map = pacedMap(sender.openCalls, clock);
    const send = (task: Task): Promise<void> => {
      this.#rowsInProgress++;
      return this.#send(task).finally(() => this.#rowsInProgress--);
    };
    while (!this.stopped && this.#rowsLeft > 0) {
      for await (const { error } of map(this.#tasks(), send))
        if (error !== undefined) this.stop({ kind: 'error', error });
    }
  }

  /** The rows that are neither answered nor given up on. */
  get #rowsLeft(): number {
    return this.#parts.table.size - this.answered - this.failed;
  }

  /** Sends nothing more, and lets the open calls finish. The first reason stands, unless an error follows it. */
  stop(stop: StopReason): void {
    if (!this.stopped || (stop.kind === 'error' && this.stopped.kind !== 'error')) this.stopped = stop;
    this.#parts.sender.stop();
    this.#stopping.abort();
  }

  /** One pass over the file. */
  async *#tasks(): AsyncIterable<Task> {
    const { input, table } = this.#parts;
    let index = -1;
    try {
      for await (const rows of input.rows()) {
        for (const row of rows) {
          // Rows that were added after the check are left for the next run.
          if (this.stopped || ++index === table.size) return;
          const state = table.stateOf(index);
          if (state === RowState.answered || state === RowState.failed) continue;
          if (row.problem !== undefined) throw changedError(input);
          const [id, content] = [idHash(row.id), fingerprint(row.request.content)];
          if (!table.matches(index, id, content)) throw changedError(input);
          yield {
            row,
            index,
            id,
            content,
            isAmongFirst: state === RowState.untried && this.#firstRowsTaken++ < FAILURES_TO_STOP,
          };
        }
      }
      if (index + 1 < table.size) throw changedError(input);
    } catch (error) {
      this.stop({ kind: 'error', error });
    }
  }

  /** Sends a row until it is answered, has failed for good, or is postponed. */
  async #send(task: Task): Promise<void> {
    const { sender, journal, table, clock } = this.#parts;
    for (let calls = 1; !this.stopped; calls++) {
      let [heldNanos, untriedWhenSent] = [0, 0];
      const reply = await sender.send(task.row.request, (holdUsd) => {
        this.#markTried(task);
        untriedWhenSent = this.#untriedRows;
        heldNanos += this.#hold(holdUsd);
      });
      journal.charge(heldNanos, reply.record.usd);
      if (reply.isWithdrawn) return;
      if (reply.record.code === 'BUDGET_EXHAUSTED') return this.stop({ kind: 'budget', reply });
      if (!reply.error) {
        this.#rowsAfterLastAnswer = Math.min(this.#rowsAfterLastAnswer, untriedWhenSent);
        return this.#record(task, reply);
      }
      // The engine cannot retry an answer that it has begun to pass on, but here nobody has seen any of it.
      const isBroken = reply.record.code === 'BODY_BROKEN' && calls <= RESENDS_OF_BROKEN_ANSWER;
      if (!isBroken && clock.steadyNow() - this.#lastAnswerAtMs >= this.#longestWaitMs(reply)) {
        this.#markTried(task);
        return this.#record(task, reply);
      }
      // With no jitter, rows that wait together keep the order of the file, by which an outage is told from bad rows.
      await this.#sleep(meanBackoffMs(DEFAULT_RETRY, calls));
      // In an outage only probes are sent. A row keeps its place until it has been one, so each probe tries a new row.
      const wasSent = table.stateOf(task.index) === RowState.tried;
      const areOthersWaiting = this.#rowsLeft > this.#rowsInProgress;
      if (wasSent && areOthersWaiting && !isBroken) return;
    }
  }

  #markTried({ index }: Task): void {
    const { table } = this.#parts;
    if (table.stateOf(index) !== RowState.untried) return;
    table.setState(index, RowState.tried);
    this.#untriedRows--;
  }

  /** A journal that cannot be written stops the job. The engine would take that error for the provider's, and try again. */
  #hold(usd: number): number {
    try {
      return this.#parts.journal.hold(usd);
    } catch (error) {
      this.stop({ kind: 'error', error });
      throw error;
    }
  }

  /**
   * For how long after the provider's last good answer a call that has used up its retries is sent again. An outage is worth
   * waiting for, but two other things look like one: a wrong address, and rows that always draw an error.
   */
  #longestWaitMs({ record, cause, isOutage }: Reply): number {
    const { sender, journal } = this.#parts;
    const { lastStatus } = sender;
    const rowsHeldUp = this.#rowsAfterLastAnswer;
    if (cause === 'throttled') return rowsHeldUp >= OUTAGE_ROWS ? OUTAGE_WAIT_MS : FEW_ROWS_WAIT_MS;
    // An address that has never answered may be wrong, unless it says itself that it is unavailable.
    if (!journal.hasHadAnswer && !UNAVAILABLE_STATUSES.includes(lastStatus)) return 0;
    // No row can be the cause of these two.
    const isUnreachable = lastStatus === NOT_CONNECTED && (isOutage || cause === 'unreachable');
    if (isUnreachable || record.code === 'STORE_UNAVAILABLE') return Infinity;
    if (!isOutage || rowsHeldUp === 0) return 0;
    if (rowsHeldUp >= OUTAGE_ROWS) return OUTAGE_WAIT_MS;
    return TEMPORARY_STATUSES.includes(lastStatus) ? FEW_ROWS_WAIT_MS : 0;
  }

  #sleep(ms: number): Promise<void> {
    return new Promise((resolve) => {
      const wake = (): void => {
        timer.cancel();
        ignoreStop();
        resolve();
      };
      const timer = this.#parts.clock.setTimer(wake, this.stopped ? 0 : ms);
      const ignoreStop = onAbort(this.#stopping.signal, wake);
    });
  }

  #record({ row, index, id, content, isAmongFirst }: Task, reply: Reply): void {
    const { results, table, journal, clock } = this.#parts;
    results.add(row.id, id, content, reply);
    this.#accountFailuresInARow = ACCOUNT_CAUSES.includes(reply.cause) ? this.#accountFailuresInARow + 1 : 0;
    if (reply.error) {
      table.setState(index, RowState.failed);
      this.failed++;
      this.firstFailure ??= reply;
      if (this.#isFailingAlike(reply, isAmongFirst)) this.stop({ kind: 'failingAlike', reply });
      return;
    }
    table.setState(index, RowState.answered);
    this.answered++;
    this.#lastAnswerAtMs = clock.steadyNow();
    journal.noteAnswer();
    if (CUT_SHORT.test(reply.response?.json ?? '')) this.cutShort++;
    this.#likelyLeftUsd -= table.likelyUsdOf(index);
    this.#thisRun.likelyUsd += table.likelyUsdOf(index);
    this.#thisRun.usd += reply.record.usd;
  }

  /**
   * The first rows are counted in the order of the file, since an error comes back sooner than the answers around it. Rows that
   * failed in the last run are not among them, or they would stop every run. A refused key or an empty balance counts anywhere.
   */
  #isFailingAlike({ record: { status }, error }: Reply, isAmongFirst: boolean): boolean {
    const kinds = this.#firstFailures;
    if (isAmongFirst) kinds.push(status >= 500 ? '5xx' : `${status} ${error?.code}`);
    const areFirstAlike = kinds.length === FAILURES_TO_STOP && kinds.every((kind) => kind === kinds[0]);
    return areFirstAlike || this.#accountFailuresInARow >= FAILURES_TO_STOP;
  }
}

function changedError({ path }: Input): Error {
  return badInput(`${path} was changed while the job ran`);
}
