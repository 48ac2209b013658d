import type { NumberedStep, StoreFailure, StoreStep } from './backend.js';
import type { DeadlineGroup, Deadlines } from './deadlines.js';

/** One key's steps that are not yet applied. Only one batch is out at a time, which keeps their order. */
export interface KeyQueue {
  readonly id: string;
  waiting: Job[];
  /** The batch that is out. */
  steps: Job[];
  /** Why its last batch failed. A replica refuses one key's write while it answers another's read. */
  failure: StoreFailure | undefined;
}

/** A step and the caller who waits for it. */
export class Job implements NumberedStep {
  readonly queue: KeyQueue;
  readonly step: StoreStep;
  readonly serial: number;
  /** Whether it outlives an outage. Such a step is safe to send twice, and its caller never hears of a failure. */
  readonly isKept: boolean;
  readonly answer: Promise<unknown>;
  readonly group: DeadlineGroup<Job>;
  isAwaited = true;
  wasSent = false;
  readonly #deadlines: Deadlines<Job>;
  #resolve!: (answer: unknown) => void;
  #reject!: (error: Error) => void;

  constructor(queue: KeyQueue, step: StoreStep, serial: number, deadlines: Deadlines<Job>) {
    this.queue = queue;
    this.step = step;
    this.serial = serial;
    this.isKept = isKept(step);
    this.answer = new Promise((resolve, reject) => {
      this.#resolve = resolve;
      this.#reject = reject;
    });
    this.#deadlines = deadlines;
    this.group = deadlines.add(this);
  }

  /** Gives the caller an answer or an error, unless it has had one. */
  end(answer: unknown): void {
    if (!this.isAwaited) return;
    this.isAwaited = false;
    this.#deadlines.end(this.group);
    if (this.isKept) this.#resolve(undefined);
    else if (answer instanceof Error) this.#reject(answer);
    else this.#resolve(answer);
  }
}

export function isKept({ op }: StoreStep): boolean {
  return op === 'settle' || op === 'count' || op === 'writeNote' || op === 'renew' || op === 'abandon';
}
