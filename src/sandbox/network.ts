import type { Clock } from '../time/clock.js';
import { type Duration, parseDuration } from '../time/duration.js';
import { systemClock } from '../time/system-clock.js';
import type { SandboxOptions, SandboxRequest, SandboxSettings } from './options.js';
import { Provider } from './provider.js';
import { type Random, seededRandom } from './random.js';
import type { RecordedRequest, SandboxStats } from './recorder.js';
import type { Reply } from './reply.js';
import { sleep } from './sleep.js';

/** What every sandbox offers, whichever way calls reach it. */
export interface SandboxControls {
  /** The latest requests, oldest first. */
  readonly requests: readonly RecordedRequest[];
  stats(): SandboxStats;
  /** Changes settings for the calls to come. What has been used of a limit stays used. */
  configure(changes: Partial<SandboxSettings>): void;
  /** Answers every call with a 503 for this long from now. An outage of 0 ends one. */
  outage(duration: Duration): void;
}

const LONGEST_SPLIT_BYTES = 48;

/** The network between a client and the provider: it delays and records each request, and cuts each body into chunks. */
export class Network {
  readonly controls: SandboxControls;
  readonly #provider: Provider;
  readonly #clock: Clock;
  readonly #random: Random;

  constructor({ clock = systemClock, seed = 1, ...settings }: SandboxOptions) {
    const provider = new Provider(clock, seededRandom(seed));
    provider.configure(settings);
    this.#provider = provider;
    this.#clock = clock;
    this.#random = seededRandom(~seed);
    this.controls = {
      requests: provider.recorder.requests,
      stats: () => provider.stats(),
      configure: (changes) => provider.configure(changes),
      outage: (duration) => {
        provider.downUntilMs = clock.now() + parseDuration(duration, 'An outage');
      },
    };
  }

  /** The transport must abort `signal` when the client leaves. It also does the compressing that the headers name. */
  async exchange(request: SandboxRequest, signal: AbortSignal): Promise<Reply<AsyncGenerator<Uint8Array>>> {
    await this.#travel(signal);
    signal.throwIfAborted();
    const { keepRequests, gzip } = this.#provider.settings;
    const record = this.#provider.recorder.receive(request, this.#clock.now(), keepRequests);
    const { status, headers, body } = await this.#provider.answer(record, signal);
    record.status = status;
    headers.date ??= new Date(this.#clock.now()).toUTCString();
    if (gzip === 'always' || (gzip && request.headers['accept-encoding']?.includes('gzip'))) {
      headers['content-encoding'] = 'gzip';
      delete headers['content-length'];
    }
    await this.#travel(signal);
    return { status, headers, body: this.#bytes(body, record) };
  }

  #travel(signal: AbortSignal): Promise<void> {
    const { networkDelayMs, networkJitterMs } = this.#provider.settings;
    return sleep(this.#clock, networkDelayMs + networkJitterMs * this.#random(), signal);
  }

  async *#bytes(body: Reply['body'], record: RecordedRequest): AsyncGenerator<Uint8Array> {
    const { splitChunks } = this.#provider.settings;
    const encoder = new TextEncoder();
    for await (const text of body) {
      const bytes = encoder.encode(text);
      for (let start = 0; start < bytes.length; ) {
        const length = splitChunks ? 1 + Math.floor(this.#random() * LONGEST_SPLIT_BYTES) : bytes.length;
        const piece = bytes.slice(start, start + length);
        start += length;
        record.sentBytes += piece.length;
        yield piece;
      }
    }
  }
}
