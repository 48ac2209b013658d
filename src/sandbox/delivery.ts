import type { Clock, Timer } from '../time/clock.js';
import type { Answer, Api, StreamFormat } from './apis/api.js';
import { Generation } from './generation.js';
import type { NamedFault, SandboxSettings } from './options.js';
import { ConnectionReset, cannedReply, type Reply } from './reply.js';
import { sleep } from './sleep.js';

interface DeliveryOptions {
  readonly api: Api;
  readonly answer: Answer;
  readonly fault: NamedFault | undefined;
  readonly settings: SandboxSettings;
  readonly clock: Clock;
  readonly signal: AbortSignal;
  /** Whether the model goes on to the end when its connection is lost. */
  readonly finishes: boolean;
  /** Called once, when the model stops. */
  onEnd(aborted: boolean): void;
}

const MIDWAY_FAULTS: readonly (NamedFault | undefined)[] = ['cut', 'stall', 'late-error'];
/** How long the proxy in front of the model waits for the start of an answer, under the fault `proxy-timeout`. */
const PROXY_TIMEOUT_MS = 100_000;

/** Sends the answer to one admitted call, at the model's pace, and acts out its fault. */
export class Delivery {
  readonly generation: Generation;
  readonly #options: DeliveryOptions;
  /** How much of each choice is sent. */
  readonly #tokens: number;
  #ended = false;
  #finishing: Timer | undefined;

  constructor(options: DeliveryOptions) {
    const { answer, fault, settings, clock, signal, finishes } = options;
    const breaksOff = answer.call.streamed && MIDWAY_FAULTS.includes(fault);
    this.#options = options;
    this.#tokens = fault === 'stream-error' ? 0 : Math.ceil(answer.sizes.output / (breaksOff ? 2 : 1));
    const written = finishes && fault !== 'stream-error' ? answer.sizes.output : this.#tokens;
    this.generation = new Generation(written, answer.call.choices ?? 1, settings, clock.now());
    signal.addEventListener('abort', this.#onDisconnect);
  }

  get ended(): boolean {
    return this.#ended;
  }

  /** Answers at once, while the model works on with no connection. */
  replyInBackground(body: unknown): Reply {
    this.#options.signal.removeEventListener('abort', this.#onDisconnect);
    this.#onDisconnect();
    return cannedReply({ status: 200, body });
  }

  /** Resolves when the headers leave: with the first token of a stream, or else with the last. */
  async reply(): Promise<Reply> {
    const { api, answer, fault, clock, signal } = this.#options;
    if (fault === 'proxy-timeout') {
      this.#onDisconnect();
      await sleep(clock, PROXY_TIMEOUT_MS, signal);
      return cannedReply({ status: 524, body: 'A timeout occurred' });
    }
    const format = answer.call.streamed ? api.stream?.(answer) : undefined;
    await this.#generate(format ? 0 : this.#tokens);
    if (fault === 'reset' || fault === 'hang') await this.#loseConnection();
    if (format) {
      const headers = { 'content-type': format.contentType ?? 'text/event-stream; charset=utf-8' };
      return { status: 200, headers, body: this.#stream(format) };
    }
    const breaksOff = MIDWAY_FAULTS.includes(fault);
    if (!breaksOff) this.end();
    const whole = api.whole(answer);
    const reply = cannedReply({
      status: 200,
      body: whole,
      headers: api.contentType ? { 'content-type': api.contentType } : {},
    });
    return breaksOff ? { ...reply, body: this.#firstHalf(JSON.stringify(whole)) } : reply;
  }

  async *#stream(format: StreamFormat): AsyncGenerator<string> {
    const { fault, settings, clock, signal } = this.#options;
    if (fault !== 'stream-error') yield format.opening();
    for (let from = 0; from < this.#tokens; from += settings.tokensPerChunk) {
      const to = Math.min(this.#tokens, from + settings.tokensPerChunk);
      await this.#generate(to);
      yield format.tokens(from, to);
    }
    if (fault === 'cut' || fault === 'stall') await this.#loseConnection();
    this.end();
    if (fault === 'stream-error' || fault === 'late-error') {
      yield format.error();
    } else if (format.usage && settings.usageDelayMs > 0) {
      yield format.closing();
      await sleep(clock, settings.usageDelayMs, signal);
      yield format.usage();
    } else {
      yield format.closing() + (format.usage?.() ?? '');
    }
  }

  async *#firstHalf(text: string): AsyncGenerator<string> {
    yield text.slice(0, text.length / 2);
    await this.#loseConnection();
  }

  async #generate(tokens: number): Promise<void> {
    const { clock, signal } = this.#options;
    await sleep(clock, this.generation.dueAtMs(tokens) - clock.now(), signal);
    this.generation.markSent(tokens);
  }

  async #loseConnection(): Promise<never> {
    const { fault, clock, signal } = this.#options;
    if (fault === 'hang' || fault === 'stall') await sleep(clock, Infinity, signal);
    this.#onDisconnect();
    throw new ConnectionReset();
  }

  /** The connection is gone. */
  readonly #onDisconnect = (): void => {
    const { finishes, clock, answer } = this.#options;
    if (this.#ended || this.#finishing) return;
    const finish = (): void => {
      this.generation.markSent(answer.sizes.output);
      this.end();
    };
    if (finishes)
      this.#finishing = clock.setTimer(
        finish,
        Math.max(0, this.generation.dueAtMs(answer.sizes.output) - clock.now()),
      );
    else this.end();
  };

  /** Stops the model. */
  end(): void {
    if (this.#ended) return;
    this.#ended = true;
    this.#finishing?.cancel();
    const { clock, signal, onEnd } = this.#options;
    this.generation.stop(clock.now());
    signal.removeEventListener('abort', this.#onDisconnect);
    onEnd(signal.aborted);
  }
}
