import type { Clock } from '../time/clock.js';
import type { Answer, Api, StreamFormat } from './apis/api.js';
import { Generation } from './generation.js';
import type { NamedFault, SandboxSettings } from './options.js';
import { ConnectionReset, cannedReply, type Reply } from './reply.js';
import { sleep } from './sleep.js';

interface Order {
  readonly api: Api;
  readonly answer: Answer;
  readonly fault: NamedFault | undefined;
  readonly settings: SandboxSettings;
  readonly clock: Clock;
  readonly signal: AbortSignal;
  /** Called once, when the answer is complete or broken or its client has left. */
  onEnd(aborted: boolean): void;
}

const MIDWAY_FAULTS: readonly (NamedFault | undefined)[] = ['cut', 'stall', 'late-error'];

/** Sends the answer to one admitted call, at the model's pace, and acts out its fault. */
export class Delivery {
  readonly generation: Generation;
  readonly #order: Order;
  /** How far the model gets with each choice. */
  readonly #tokens: number;
  #ended = false;

  constructor(order: Order) {
    const { answer, fault, settings, clock, signal } = order;
    const breaksOff = answer.call.streamed && MIDWAY_FAULTS.includes(fault);
    this.#order = order;
    this.#tokens = fault === 'stream-error' ? 0 : Math.ceil(answer.sizes.output / (breaksOff ? 2 : 1));
    this.generation = new Generation(this.#tokens, answer.call.choices ?? 1, settings, clock.now());
    signal.addEventListener('abort', this.#end);
  }

  /** Resolves when the headers leave: with the first token of a stream, or else with the last. */
  async reply(): Promise<Reply> {
    const { api, answer, fault } = this.#order;
    const format = answer.call.streamed ? api.stream?.(answer) : undefined;
    await this.#generate(format ? 0 : this.#tokens);
    if (fault === 'reset' || fault === 'hang') await this.#breakDown();
    if (format) {
      const headers = { 'content-type': format.contentType ?? 'text/event-stream; charset=utf-8' };
      return { status: 200, headers, body: this.#stream(format) };
    }
    const breaksOff = MIDWAY_FAULTS.includes(fault);
    if (!breaksOff) this.#end();
    const whole = api.whole(answer);
    const reply = cannedReply({ status: 200, body: whole });
    return breaksOff ? { ...reply, body: this.#firstHalf(JSON.stringify(whole)) } : reply;
  }

  async *#stream(format: StreamFormat): AsyncGenerator<string> {
    const { fault, settings } = this.#order;
    if (fault !== 'stream-error') yield format.opening();
    for (let from = 0; from < this.#tokens; from += settings.tokensPerChunk) {
      const to = Math.min(this.#tokens, from + settings.tokensPerChunk);
      await this.#generate(to);
      yield format.tokens(from, to);
    }
    if (fault === 'cut' || fault === 'stall') await this.#breakDown();
    this.#end();
    yield fault === 'stream-error' || fault === 'late-error' ? format.error() : format.closing();
  }

  async *#firstHalf(text: string): AsyncGenerator<string> {
    yield text.slice(0, text.length / 2);
    await this.#breakDown();
  }

  async #generate(tokens: number): Promise<void> {
    const { clock, signal } = this.#order;
    await sleep(clock, this.generation.dueAtMs(tokens) - clock.now(), signal);
    this.generation.markSent(tokens);
  }

  async #breakDown(): Promise<never> {
    const { fault, clock, signal } = this.#order;
    if (fault === 'hang' || fault === 'stall') await sleep(clock, Infinity, signal);
    this.#end();
    throw new ConnectionReset();
  }

  readonly #end = (): void => {
    if (this.#ended) return;
    this.#ended = true;
    const { signal, onEnd } = this.#order;
    signal.removeEventListener('abort', this.#end);
    onEnd(signal.aborted);
  };
}
