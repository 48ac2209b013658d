import { setImmediate } from 'node:timers';
import { setTimeout as sleep } from 'node:timers/promises';
import { formatDuration } from '../../time/duration.js';
import {
  type Backend,
  type BackendContext,
  type BatchResult,
  StoreFailure,
  type StoreStep,
} from './backend.js';
import { Deadlines } from './deadlines.js';
import { isKept, Job, type KeyQueue } from './job.js';

const STEPS_PER_BATCH = 256;
/** With more than this to send, the event loop gets a turn in between. */
const STEPS_PER_FLUSH = 1024;
const OUTAGE_RETRY_MS = 250;
/** In an outage, the writes of this many notes are kept. The oldest go first. */
export const MAX_KEPT_NOTES = 10_000;

/** Hears of a step that was applied after its caller had gone. With no `answer`, it is not known whether it was applied. */
type OnOrphan = (job: Job, answer: unknown) => void;

/** Groups the steps of one turn of the event loop by key, sends them, and sees each through to its end. */
export class Dispatcher {
  readonly #backend: Backend;
  readonly #timeoutMs: number;
  readonly #onOrphan: OnOrphan;
  readonly #deadlines: Deadlines<Job>;
  readonly #queues = new Map<string, KeyQueue>();
  readonly #due = new Set<KeyQueue>();
  readonly #awaitingRetry = new Set<KeyQueue>();
  /** The queues with a note's write whose caller has gone, oldest first. */
  readonly #keptNotes = new Set<KeyQueue>();
  readonly #awaitingSend: (() => void)[] = [];
  #nextSerial: number;
  #isFlushSet = false;
  #isConnecting = false;
  #retry: { timer: NodeJS.Timeout; delayMs: number } | undefined;
  /** Why calls are being held up, if that is known. */
  #lastFailure: StoreFailure | undefined;
  #closed: StoreFailure | undefined;

  constructor(backend: Backend, { owner, timeoutMs }: BackendContext, onOrphan: OnOrphan) {
    this.#backend = backend;
    this.#timeoutMs = timeoutMs;
    this.#onOrphan = onOrphan;
    this.#nextSerial = owner;
    this.#deadlines = new Deadlines(timeoutMs, (jobs) => this.#giveUp(jobs));
  }

  submit<Answer = void>(id: string, step: StoreStep): Promise<Answer> {
    if (this.#closed)
      return isKept(step) ? Promise.resolve(undefined as Answer) : Promise.reject(this.#closed.error);
    let queue = this.#queues.get(id);
    if (!queue) {
      queue = { id, waiting: [], steps: [], failure: undefined };
      this.#queues.set(id, queue);
    }
    const job = new Job(queue, step, this.#nextSerial, this.#deadlines);
    this.#nextSerial += step.op === 'take' ? step.asks.length : 1;
    queue.waiting.push(job);
    if (queue.steps.length === 0) this.#due.add(queue);
    this.#flushSoon();
    return job.answer as Promise<Answer>;
  }

  /** The key's latest step, if it has never been sent and so may still be changed. */
  unsent(id: string): Job | undefined {
    const job = this.#queues.get(id)?.waiting.at(-1);
    return job?.wasSent ? undefined : job;
  }

  /** As in `Ledger`. */
  beforeSend(): Promise<void> {
    this.#flushSoon();
    return new Promise((resolve) => this.#awaitingSend.push(resolve));
  }

  #flushSoon(): void {
    if (this.#isFlushSet) return;
    this.#isFlushSet = true;
    setImmediate(async () => {
      this.#isFlushSet = false;
      if (this.#awaitingSend.length > 0) {
        for (const resolve of this.#awaitingSend.splice(0)) resolve();
        // This lets the callers of `beforeSend` add their steps before the flush.
        await Promise.resolve();
      }
      this.#flush();
      // After the flush, so that steps which SQLite has answered by now need no timer.
      this.#deadlines.start();
    });
  }

  #flush(): void {
    if (this.#isConnecting || this.#closed || this.#due.size === 0) return;
    const connecting = this.#backend.connect();
    if (!connecting) {
      this.#sendDue();
      return;
    }
    this.#isConnecting = true;
    void connecting.then((failure) => {
      this.#isConnecting = false;
      if (!failure) return this.#flushSoon();
      for (const queue of this.#due) this.#fail(queue, failure);
      this.#due.clear();
    });
  }

  #sendDue(): void {
    let call: KeyQueue[] = [];
    let steps = 0;
    for (const queue of this.#due) {
      this.#due.delete(queue);
      queue.steps = queue.waiting.splice(0, STEPS_PER_BATCH);
      for (const job of queue.steps) job.wasSent = true;
      steps += queue.steps.length;
      if (call.push(queue) === this.#backend.batchesPerCall) {
        this.#send(call);
        call = [];
      }
      if (steps >= STEPS_PER_FLUSH) break;
    }
    if (call.length > 0) this.#send(call);
    if (this.#due.size > 0) this.#flushSoon();
  }

  #send(queues: readonly KeyQueue[]): void {
    const receive = (results: BatchResult[]): void => {
      const first = results[0] instanceof StoreFailure ? undefined : queues[0]?.steps[0];
      if (first) this.#deadlines.noteProgress(first.group);
      for (const [index, queue] of queues.entries()) {
        const result = results[index] as BatchResult;
        if (result instanceof StoreFailure) this.#fail(queue, result);
        else this.#answer(queue, result);
      }
    };
    const results = this.#backend.run(queues);
    if (results instanceof Promise) void results.then(receive);
    else receive(results);
  }

  #answer(queue: KeyQueue, answers: readonly unknown[]): void {
    this.#lastFailure = queue.failure = undefined;
    for (const [index, job] of queue.steps.entries()) {
      const answer = answers[index];
      if (job.isAwaited) job.end(answer);
      else this.#onOrphan(job, answer);
    }
    queue.steps = [];
    if (queue.waiting.length === 0) return void this.#forget(queue);
    this.#due.add(queue);
    this.#flushSoon();
  }

  /** What waits behind a failed batch fails with it. Kept steps stay, in their order. */
  #fail(queue: KeyQueue, failure: StoreFailure): void {
    this.#lastFailure = queue.failure = failure;
    if (failure.isInDoubt) for (const job of queue.steps) this.#onOrphan(job, undefined);
    queue.waiting = queue.steps.concat(queue.waiting);
    queue.steps = [];
    if (failure.retryInMs === undefined) for (const job of queue.waiting) job.end(failure.error);
    this.#dropEnded(queue);
    if (queue.waiting.length === 0) return;
    this.#awaitingRetry.add(queue);
    this.#retryIn((this.#deadlines.unanswered > 0 && failure.retryInMs) || OUTAGE_RETRY_MS);
  }

  #retryIn(delayMs: number): void {
    if (this.#closed || (this.#retry && this.#retry.delayMs <= delayMs)) return;
    clearTimeout(this.#retry?.timer);
    this.#retry = { delayMs, timer: setTimeout(() => this.#retryNow(), delayMs).unref() };
  }

  #retryNow(): void {
    clearTimeout(this.#retry?.timer);
    this.#retry = undefined;
    for (const queue of this.#awaitingRetry)
      if (queue.waiting.length > 0 && queue.steps.length === 0) this.#due.add(queue);
    this.#awaitingRetry.clear();
    this.#flush();
  }

  #giveUp(jobs: readonly Job[]): void {
    const silence = `${this.#backend.label} did not answer within ${formatDuration(this.#timeoutMs)}`;
    const { error } = this.#lastFailure ?? new StoreFailure(silence);
    const overdue = jobs.filter((job) => job.isAwaited);
    for (const job of overdue) job.end(job.queue.failure?.error ?? error);
    for (const queue of new Set(overdue.map((job) => job.queue))) this.#dropEnded(queue);
  }

  /** A step that nobody waits for is never sent, unless it is a kept one. Of a note's writes, only the last is. */
  #dropEnded(queue: KeyQueue): void {
    const lastWrite = queue.waiting.findLast((job) => !job.isAwaited && job.step.op === 'writeNote');
    queue.waiting = queue.waiting.filter(
      (job) => job.isAwaited || (job.step.op === 'writeNote' ? job === lastWrite : job.isKept),
    );
    if (lastWrite) this.#keepNote(queue);
    else if (queue.waiting.length === 0 && queue.steps.length === 0) this.#forget(queue);
  }

  #keepNote(queue: KeyQueue): void {
    if (this.#keptNotes.add(queue).size <= MAX_KEPT_NOTES) return;
    const [oldest] = this.#keptNotes as Iterable<KeyQueue> as [KeyQueue];
    this.#keptNotes.delete(oldest);
    oldest.waiting = oldest.waiting.filter((job) => job.isAwaited);
    this.#dropEnded(oldest);
  }

  #forget(queue: KeyQueue): void {
    this.#queues.delete(queue.id);
    this.#due.delete(queue);
    this.#awaitingRetry.delete(queue);
    this.#keptNotes.delete(queue);
  }

  /** Sends all that it can without waiting, for a process that is about to exit. */
  flushNow(): void {
    this.#retryNow();
    while (this.#due.size > 0 && !this.#isConnecting && !this.#closed) this.#flush();
  }

  /** Gives what is pending one more deadline to be applied, and returns how many settles and counts were not. */
  async close(): Promise<number> {
    this.#retryNow();
    const untilMs = performance.now() + this.#timeoutMs;
    while (this.#queues.size > 0 && performance.now() < untilMs) await sleep(2);
    this.#closed = new StoreFailure(`${this.#backend.label} was closed`);
    clearTimeout(this.#retry?.timer);
    const jobs = [...this.#queues.values()].flatMap((queue) => [...queue.steps, ...queue.waiting]);
    for (const job of jobs) job.end(this.#closed.error);
    await this.#backend.close();
    return jobs.filter(({ step }) => step.op === 'settle' || step.op === 'count').length;
  }
}
