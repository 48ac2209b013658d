import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { createInterface } from 'node:readline';
import { compile } from '../support/compile.js';

/** Compiled, so that a restart is quick. */
const SERVE = compile(new URL('serve.ts', import.meta.url));
const LONGEST_EXIT_MS = 20_000;

/** One place in the fleet: a `tokenweir serve` process, and those that were there before it. */
export class Gateway {
  readonly name: string;
  /** Unset while no process listens. */
  url: string | undefined;
  /** Every exit that was not asked for, or not clean. */
  readonly badExits: string[] = [];
  /** When a process was killed, or said as it stopped that Redis had not confirmed its last settles. */
  readonly cutOffAtMs: number[] = [];
  readonly log: { level: string; msg: string; tenant?: string; usd?: number; atMs: number }[] = [];
  readonly memorySamplesBytes: number[] = [];
  readonly #file: string;
  readonly #port: number;
  #child: ChildProcess | undefined;
  #stoppedBy: NodeJS.Signals | undefined;

  constructor(name: string, file: string, port = 0) {
    this.name = name;
    this.#file = file;
    this.#port = port;
    process.once('exit', () => this.signal('SIGKILL'));
  }

  /** Resolves when it listens, or has died. */
  start() {
    const args = ['--expose-gc', SERVE, '--config', this.#file, '--port', `${this.#port}`];
    const child = spawn(process.execPath, args, { env: {} });
    this.#child = child;
    this.#stoppedBy = undefined;
    // A killed process may leave half a line.
    createInterface(child.stdout).on(
      'line',
      (line) => line.endsWith('"}') && this.log.push({ ...JSON.parse(line), atMs: performance.now() }),
    );
    let said = '';
    return new Promise<void>((resolve) => {
      createInterface(child.stderr).on('line', (line) => {
        const bytes = /^live bytes (\d+)$/.exec(line)?.[1];
        if (bytes) this.memorySamplesBytes.push(Number(bytes));
        else said += `\n  ${line}`;
        this.url ??= /listening on (\S+)/.exec(line)?.[1];
        if (this.url) resolve();
      });
      child.once('close', (code, signal) => {
        this.url = undefined;
        if (signal || /settles or counts unconfirmed/.test(said)) this.cutOffAtMs.push(performance.now());
        const isAsAsked = this.#stoppedBy === 'SIGTERM' ? code === 0 : signal === this.#stoppedBy;
        const cause = this.#stoppedBy ? `after ${this.#stoppedBy}` : 'unasked';
        if (!isAsAsked)
          this.badExits.push(`${this.name} ended with ${code ?? signal} ${cause}:${said.slice(-2000)}`);
        resolve();
      });
    });
  }

  signal(signal: NodeJS.Signals) {
    this.#child?.kill(signal);
  }

  /** One that outstays SIGTERM is killed, which counts as a bad exit. */
  async stop(signal: 'SIGKILL' | 'SIGTERM') {
    if (this.url === undefined) return;
    const closed = once(this.#child as ChildProcess, 'close');
    this.#stoppedBy = signal;
    this.signal(signal);
    const timer = setTimeout(() => this.signal('SIGKILL'), LONGEST_EXIT_MS);
    await closed;
    clearTimeout(timer);
  }
}
