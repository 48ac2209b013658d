import { endOfString, parseJson } from './json.js';
import { addText, emptySize } from './text-size.js';
import type { OutputSeen } from './types.js';

// Each of the next three patterns is what follows an opening quote.
/** The start of a field, in any of the APIs, that holds what the model wrote. */
const TEXT =
  /(content|text|delta|arguments|partial_json|thinking|reasoning|reasoning_content|refusal|response|transcript)"\s*:\s*"(?!")/;
/** The reason why the model stopped, or the name of an event which says that it has. */
const FINISH =
  /(?:finish_?|stop_|done_)?[rR]eason"\s*:\s*"(\w+)"|message_(?:delta|stop)"|response\.output_text\.done"|(?:response|interaction|image_generation|image_edit)\.completed"/;
/** A usage, an error, or something else that bears on the charge. */
const REPORT =
  /usage"\s*:\s*[{"]|error"(?!\s*:\s*[^{"\s])|(?:usageMetadata|finishReason|eval_count|response\.failed|fallback)"/;
/** One search for all three is the quickest. Its groups are the text's field, the whole finish, and the finish's reason. */
const NOTABLE = new RegExp(`"(?:${TEXT.source}|(${FINISH.source})|${REPORT.source})`, 'g');
/** Output that is not text: a call of a tool, a picture or a recording; or else vectors or a ranking. */
const OTHER_OUTPUT = /"(?:functionCall|function|inlineData|b64_json|audio|url|result|input)"\s*:/;
const LIST_OF_RESULTS = /"(?:data|results|embeddings?|predictions|values)"\s*:\s*[[{]\s*[^\]\s]/;
/** An event of the Responses API that repeats what its deltas have said. */
const REPEAT = /"type"\s*:\s*"[\w.]+\.(?:done|completed|incomplete)"/;
/** The start of work that is billed but may show no text. */
const THINKING = /"type"\s*:\s*"(?:reasoning|(?:redacted_)?thinking|thought|server_tool_use|\w+_call)"/;
const CAP_REACHED = /^(?:length|max_tokens|max_output_tokens)$/i;

/** What a search of one event has found. */
export interface EventFindings {
  /** It has text that no earlier event had. */
  readonly hasText: boolean;
  /** It has a usage, an error or a reason for stopping, which only parsing reads in full. */
  readonly isWorthParsing: boolean;
}

/** Reads the text of each event without parsing it, which is far cheaper. */
export class ShownOutput implements OutputSeen {
  ended = false;
  reachedCap = false;
  #hasThought = false;
  #hasOtherOutput = false;
  readonly #size = emptySize();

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

  read(event: string): EventFindings {
    let [hasText, hasFinish, isWorthParsing] = [false, false, false];
    let isRepeat: boolean | undefined;
    NOTABLE.lastIndex = 0;
    for (let match = NOTABLE.exec(event); match !== null; match = NOTABLE.exec(event)) {
      const { 1: field, 2: finish, 3: reason } = match;
      if (field === undefined) {
        isWorthParsing = true;
        hasFinish ||= finish !== undefined;
        this.reachedCap ||= reason !== undefined && CAP_REACHED.test(reason);
        continue;
      }
      const start = NOTABLE.lastIndex;
      const end = endOfString(event, start - 1);
      NOTABLE.lastIndex = end + 1;
      if (field === 'text' || field === 'arguments') isRepeat ??= this.any && REPEAT.test(event);
      if (isRepeat) continue;
      const text = event.slice(start, end);
      addText(this.#size, text.includes('\\') ? String(parseJson(`"${text}"`) ?? text) : text);
      hasText = true;
    }
    if (!this.any) this.#hasOtherOutput = OTHER_OUTPUT.test(event) || LIST_OF_RESULTS.test(event);
    if (!this.any) this.#hasThought ||= THINKING.test(event);
    this.ended = hasFinish || event === '[DONE]' || (this.ended && !hasText);
    return { hasText, isWorthParsing };
  }
}
