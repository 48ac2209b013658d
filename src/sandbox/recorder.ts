import type { SandboxPrices, SandboxRequest, SandboxSizes } from './options.js';

export interface SandboxStats {
  /** Requests of every kind. */
  received: number;
  admitted: number;
  /** Calls that a limit refused: the 429s, apart from those that were faults. */
  rateLimited: number;
  faults: number;
  /** Admitted calls whose client left before the end. */
  aborted: number;
  open: number;
  mostOpen: number;
  firstAdmissionAtMs: number | undefined;
  lastAdmissionAtMs: number | undefined;
  /** The bill so far. A call is added when it ends, for its prompt and what had been generated. */
  inputTokens: number;
  outputTokens: number;
  usd: number;
  /** Of the busiest limit: what was taken, over its allowance at the start plus refill until the last admission. */
  capacityUsed: number;
}

export interface RecordedRequest extends SandboxRequest {
  readonly atMs: number;
  /** Once it has been answered. */
  status: number | undefined;
  /** How much of the response body has been handed to the connection. */
  sentBytes: number;
  /** Its part of the bill, once it has ended. */
  usd: number;
}

/** Keeps the sandbox's counts, its bill and its latest requests. */
export class Recorder {
  readonly counts: Omit<SandboxStats, 'capacityUsed' | 'usd'> = {
    received: 0,
    admitted: 0,
    rateLimited: 0,
    faults: 0,
    aborted: 0,
    open: 0,
    mostOpen: 0,
    firstAdmissionAtMs: undefined,
    lastAdmissionAtMs: undefined,
    inputTokens: 0,
    outputTokens: 0,
  };
  readonly requests: RecordedRequest[] = [];
  #microUsd = 0;

  get usd(): number {
    return this.#microUsd / 1e6;
  }

  receive(request: SandboxRequest, atMs: number, keep: number): RecordedRequest {
    const record = { ...request, atMs, status: undefined, sentBytes: 0, usd: 0 };
    this.counts.received++;
    this.requests.push(record);
    while (this.requests.length > keep) this.requests.shift();
    return record;
  }

  open(nowMs: number): void {
    this.counts.firstAdmissionAtMs ??= nowMs;
    this.counts.lastAdmissionAtMs = nowMs;
    this.counts.admitted++;
    this.counts.mostOpen = Math.max(this.counts.mostOpen, ++this.counts.open);
  }

  close(aborted: boolean): void {
    this.counts.open--;
    if (aborted) this.counts.aborted++;
  }

  bill(request: RecordedRequest, sizes: SandboxSizes, units: number, prices: SandboxPrices): void {
    const { input, cacheRead, cacheWrite, output } = sizes;
    this.counts.inputTokens += input;
    this.counts.outputTokens += output;
    const microUsd =
      (input - cacheRead - cacheWrite) * prices.input +
      cacheRead * (prices.cacheRead ?? prices.input) +
      cacheWrite * (prices.cacheWrite ?? prices.input) +
      output * prices.output +
      units * (prices.perUnit ?? 0) * 1e6;
    this.#microUsd += microUsd;
    request.usd = microUsd / 1e6;
  }
}
