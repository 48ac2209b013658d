import { boundedCache } from '../bounded-cache.js';
import type { Clock } from '../time/clock.js';
import type { Answer, Api } from './apis/api.js';
import type { Delivery } from './delivery.js';
import { Prompt } from './prompt.js';

const MAX_KEPT = 10_000;
const NO_PROMPT = new Prompt([]);

/** An answer that the provider keeps, so that it can be read again or continued. */
export interface StoredAnswer {
  /** The length of the conversation, up to the end of this answer. */
  readonly tokens: number;
  /** With `cancel`, it first stops the model if that is still at work. */
  read(cancel: boolean): unknown;
}

/** `background` is the work on an answer that is made in the background. */
export function storedAnswer(
  api: Api,
  given: Answer,
  background: Delivery | undefined,
  clock: Clock,
): StoredAnswer {
  // A stored answer must not keep its prompt alive.
  let answer: Answer = { ...given, call: { ...given.call, body: {}, prompt: NO_PROMPT } };
  return {
    tokens: answer.sizes.input + answer.sizes.output,
    read(cancel) {
      if (background && !background.ended) {
        if (!cancel) return api.stored?.started(answer);
        background.end();
        const output = background.generation.tokensAt(clock.now());
        const thinking = Math.min(output, answer.sizes.thinking);
        answer = { ...answer, cancelled: true, sizes: { ...answer.sizes, output, thinking } };
      }
      return api.whole(answer);
    },
  };
}

/** The latest stored answers. Each is visible only to the key or organisation that made it. */
export class StoredAnswers {
  readonly #answers = boundedCache<StoredAnswer>(MAX_KEPT);

  get(owner: string, id: string): StoredAnswer | undefined {
    return this.#answers.get(JSON.stringify([owner, id]));
  }

  set(owner: string, id: string, answer: StoredAnswer): void {
    this.#answers.set(JSON.stringify([owner, id]), answer);
  }
}
