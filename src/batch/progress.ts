import type { LineSnapshot } from '../ai/schedule/scheduler.js';
import type { Clock } from '../time/clock.js';
import { formatDuration } from '../time/duration.js';
import { count, counted } from '../wording.js';
import { JOB_BUDGET } from './sender.js';

export interface Terminal {
  readonly isTTY?: boolean | undefined;
  readonly columns?: number | undefined;
  write(text: string): unknown;
}

/** A job's progress at one moment. */
export interface Status {
  readonly rows: number;
  readonly answered: number;
  readonly failed: number;
  readonly openCalls: number;
  /** `undefined` where a price is not known. */
  readonly usd: { readonly spent: number; readonly projected: number } | undefined;
  readonly line: LineSnapshot | undefined;
  readonly isStopping: boolean;
}

const REDRAW_EVERY_MS = 200;
const PLAIN_LINE_EVERY_MS = 10_000;
/** The rate is that of the last minute, so the burst at a job's start does not inflate it for long. */
const RATE_WINDOW_MS = 60_000;
const BAR_WIDTH = 24;
const DEFAULT_COLUMNS = 80;

/** Words for the reasons, other than a limit that the provider has named, for which calls wait to go to it. */
const PROVIDER_WAITS: Readonly<Record<string, string>> = {
  pause: 'the pause that the provider asked for',
  outage: 'the provider to come back',
  learning: "the provider's limits to be learned",
  spacing: 'a burst to be spread out',
  rate: 'the rate that the provider was found to take',
  concurrency: 'open calls to end',
};

/** Shows how a job goes: on a terminal as a bar that is redrawn, and otherwise as a plain line now and then. */
export class Progress {
  readonly #terminal: Terminal;
  readonly #clock: Clock;
  readonly #samples: { atMs: number; done: number }[] = [];
  readonly #everyMs: number;
  #shownLines = 0;
  #nextCheckingMs: number;
  #stopTimer: (() => void) | undefined;

  constructor(terminal: Terminal, clock: Clock) {
    this.#terminal = terminal;
    this.#clock = clock;
    this.#everyMs = terminal.isTTY ? REDRAW_EVERY_MS : PLAIN_LINE_EVERY_MS;
    this.#nextCheckingMs = clock.steadyNow() + this.#everyMs;
  }

  /** Shows nothing unless the check proves long. */
  checking(rows: number): void {
    if (this.#clock.steadyNow() < this.#nextCheckingMs) return;
    this.#nextCheckingMs = this.#clock.steadyNow() + this.#everyMs;
    this.#draw([`Checking the input: ${counted(rows, 'row')}`]);
  }

  /** Shows the status from now until `end`. */
  follow(statusOf: () => Status): void {
    const status = statusOf();
    const rate = this.#ratePerSecond(status.answered + status.failed);
    if (this.#terminal.isTTY || this.#stopTimer) this.#draw(this.#linesOf(status, rate));
    const timer = this.#clock.setTimer(() => this.follow(statusOf), this.#everyMs, { background: true });
    this.#stopTimer = (): void => timer.cancel();
  }

  /** A line that stays, above the bar. */
  note(message: string): void {
    this.#terminal.write(`${this.#erase()}${message}\n`);
  }

  end(): void {
    this.#stopTimer?.();
    this.#terminal.write(this.#erase());
  }

  #ratePerSecond(done: number): number {
    const samples = this.#samples;
    const nowMs = this.#clock.steadyNow();
    samples.push({ atMs: nowMs, done });
    while ((samples[0]?.atMs ?? nowMs) < nowMs - RATE_WINDOW_MS) samples.shift();
    const [first = { atMs: nowMs, done }] = samples;
    return (1000 * (done - first.done)) / Math.max(1, nowMs - first.atMs);
  }

  #linesOf({ rows, answered, failed, openCalls, usd, line, isStopping }: Status, rate: number): string[] {
    const share = (answered + failed) / rows;
    const bar = this.#terminal.isTTY ? `${'█'.repeat(share * BAR_WIDTH).padEnd(BAR_WIDTH, '░')} ` : '';
    const leftMs = (1000 * (rows - answered - failed)) / rate;
    const pace =
      rate >= 1 || rate === 0
        ? `${count(Math.round(rate))} rows/s`
        : `${count(Math.round(60 * rate))} rows/min`;
    const parts = [
      [
        `${bar}${Math.floor(100 * share)}%`,
        `${count(answered)} of ${counted(rows, 'row')}`,
        failed > 0 && `${count(failed)} failed`,
      ],
      [
        pace,
        rate > 0 && `${timeText(leftMs)} left`,
        usd && `${dollars(usd.spent)} so far`,
        usd && `about ${dollars(usd.projected)} in all`,
      ],
      [
        `${counted(openCalls, 'call')} open`,
        isStopping ? 'stopping' : line && `waiting for ${waitText(line)}`,
      ],
    ];
    return parts.map((each) => each.filter(Boolean).join(', '));
  }

  #draw(lines: readonly string[]): void {
    const { isTTY, columns } = this.#terminal;
    if (!isTTY) {
      this.#terminal.write(`${lines.join('; ')}\n`);
      return;
    }
    // A line that wrapped would not be erased.
    const fitted = lines.map((line) => `${line.slice(0, (columns || DEFAULT_COLUMNS) - 1)}\n`);
    this.#terminal.write(this.#erase() + fitted.join(''));
    this.#shownLines = lines.length;
  }

  #erase(): string {
    const lines = this.#shownLines;
    this.#shownLines = 0;
    return lines > 0 ? `\r\x1b[${lines}A\x1b[J` : '';
  }
}

const CENTS = new Intl.NumberFormat('en-US', { minimumFractionDigits: 2, maximumFractionDigits: 2 });
const TWO_DIGITS = new Intl.NumberFormat('en-US', { maximumSignificantDigits: 2 });

/** A small job costs less than a cent, and must not look free. */
export function dollars(usd: number): string {
  return `$${(usd > 0 && usd < 0.1 ? TWO_DIGITS : CENTS).format(usd)}`;
}

/** To the second, so that it does not flicker. */
export function timeText(ms: number): string {
  return formatDuration(Math.max(1, Math.round(ms / 1000)) * 1000);
}

function waitText({ scope, limitedBy, nextInMs }: LineSnapshot): string {
  if (scope === 'store') return 'the store to come back';
  if (limitedBy === JOB_BUDGET) return 'open calls that hold the rest of the budget';
  const limit =
    scope === 'provider'
      ? (PROVIDER_WAITS[limitedBy] ?? `the provider's limit on ${limitedBy}`)
      : `the limit "${limitedBy}" (${scope})`;
  return nextInMs >= 2000 ? `${limit}, for ${timeText(nextInMs)}` : limit;
}
