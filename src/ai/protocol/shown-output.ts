import { endOfString, parseJson } from './json.js';
import { addText, type TextSize } from './text-size.js';
import type { OutputSeen } from './types.js';

/** The start of a field, in any of the APIs, that holds what the model wrote. */
const TEXT =
  /"(content|text|delta|arguments|partial_json|thinking|reasoning|reasoning_content|refusal|response|transcript)"\s*:\s*"(?!")/g;
/** Output that is not text: a call of a tool, a picture or a recording; or else vectors or a ranking. */
const OTHER_OUTPUT = /"(?:functionCall|function|inlineData|b64_json|audio|url|result|input)"\s*:/;
const LIST_OF_RESULTS = /"(?:data|results|embeddings?|predictions|values)"\s*:\s*[[{]\s*[^\]\s]/;
/** An event of the Responses API that repeats what its deltas have said. */
const REPEAT = /"type"\s*:\s*"[\w.]+\.(?:done|completed|incomplete)"/;
/**
 * An event that says why the model stopped. The alternatives start at rare text, such as `eason`, and check what
 * precedes it with a lookbehind, because that is twice as fast as starting at the quote.
 */
const FINISH =
  /eason(?<="(?:finish_?|stop_|done_)?[rR]eason)"\s*:\s*"(\w+)"|\.output_text\.done"|\.completed(?<="\w+\.completed)"|"message_(?:delta|stop)"/;
/** The start of work that is billed but may show no text. */
const THINKING = /"type"\s*:\s*"(?:reasoning|(?:redacted_)?thinking|thought|server_tool_use|\w+_call)"/;
const CAP_REACHED = /^(?:length|max_tokens|max_output_tokens)$/i;

/** Reads the text of each event without parsing it, which is far cheaper. */
export class ShownOutput implements OutputSeen {
  ended = false;
  reachedCap = false;
  #hasThought = false;
  #hasOtherOutput = false;
  readonly #size: TextSize = { likelyTokens: 0, utf8Bytes: 0, maxTokens: 0 };

  get tokens(): number {
    return this.#size.likelyTokens;
  }

  get any(): boolean {
    return this.#size.utf8Bytes > 0 || this.#hasOtherOutput || this.reachedCap;
  }

  get isUnfinished(): boolean {
    return (this.any || this.#hasThought) && !this.ended;
  }

  /** Notes output that cannot be read, such as a recording. */
  readBytes(): void {
    this.#hasOtherOutput = true;
  }

  /**
   * Notes a part of a transcript, in plain text or as subtitles. Subtitles' numbers and times were not spoken, so
   * they are left out.
   */
  readTranscript(text: string): void {
    addText(this.#size, text.replace(/[\d:,.>-]{2,}\s*/g, ''));
  }

  /** Returns whether the event has new text. */
  read(event: string): boolean {
    const hasText = this.#readText(event);
    if (!this.any) this.#hasOtherOutput = OTHER_OUTPUT.test(event) || LIST_OF_RESULTS.test(event);
    if (!this.any) this.#hasThought ||= THINKING.test(event);
    const finish = FINISH.exec(event);
    this.ended = finish !== null || event === '[DONE]' || (this.ended && !hasText);
    this.reachedCap ||= finish !== null && CAP_REACHED.test(finish[1] ?? '');
    return hasText;
  }

  #readText(event: string): boolean {
    let found = false;
    TEXT.lastIndex = 0;
    for (let field = TEXT.exec(event); field !== null; field = TEXT.exec(event)) {
      const mayRepeat = field[1] === 'text' || field[1] === 'arguments';
      if (mayRepeat && this.any && REPEAT.test(event)) break;
      const start = TEXT.lastIndex;
      const end = endOfString(event, start - 1);
      const text = event.slice(start, end);
      addText(this.#size, text.includes('\\') ? String(parseJson(`"${text}"`) ?? text) : text);
      TEXT.lastIndex = end;
      found = true;
    }
    return found;
  }
}
