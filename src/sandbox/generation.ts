import type { SandboxSettings } from './options.js';

/** A model at work on one answer. It writes at its own pace, whether or not anybody reads. */
export class Generation {
  readonly #firstTokenAtMs: number;
  readonly #perTokenMs: number;
  readonly #choices: number;
  #tokensEach: number;
  #tokensSent = 0;

  constructor(tokensEach: number, choices: number, settings: SandboxSettings, nowMs: number) {
    this.#firstTokenAtMs = nowMs + settings.firstTokenMs;
    this.#perTokenMs = settings.perTokenMs;
    this.#tokensEach = tokensEach;
    this.#choices = choices;
  }

  /** When each choice will be `tokens` long. */
  dueAtMs(tokens: number): number {
    return this.#firstTokenAtMs + tokens * this.#perTokenMs;
  }

  /** What has been sent has been generated, even if a timer fired a little early. */
  markSent(tokens: number): void {
    this.#tokensSent = tokens;
  }

  /** Ends the answer at the length that it has now. */
  stop(nowMs: number): void {
    this.#tokensEach = this.tokensAt(nowMs) / this.#choices;
  }

  /** The tokens generated so far, in all choices. */
  tokensAt(nowMs: number): number {
    const writingMs = nowMs - this.#firstTokenAtMs;
    const due = writingMs < 0 ? 0 : this.#perTokenMs ? Math.floor(writingMs / this.#perTokenMs) : Infinity;
    return Math.min(this.#tokensEach, Math.max(due, this.#tokensSent)) * this.#choices;
  }
}
