/**
 * What is ignored when events are compared: the model's text, and numbers. A 0 is kept, since it can mean that a
 * count is missing.
 */
const TEXT_OR_NUMBER = /"text":\s*"[^"\\]*(?:\\.[^"\\]*)*"|[1-9]\d*/g;
/** An event with one of these is always parsed, even if the next event looks the same. */
const NEVER_SKIPPED = /"(?:finishReason|error)"/;
/** A longer event, such as one with a picture, costs less to parse than to compare. */
const LONGEST_COMPARED = 4096;

/**
 * Gemini repeats its usage so far in every event. So where events arrive together and differ only in their text and
 * numbers, only the last need be parsed. This keeps one event unparsed until the next shows whether that is so.
 */
export class DeferredEvent {
  readonly #parse: (data: string) => void;
  #data: string | undefined;
  /** The latest event without its text and numbers, if it has been compared. */
  #shape: string | undefined;

  constructor(parse: (data: string) => void) {
    this.#parse = parse;
  }

  defer(data: string): void {
    this.#data = data;
  }

  /** Parses the deferred event, or drops it if the next one makes it needless. */
  parseUnlessReplacedBy(next: string): void {
    if (this.#data === undefined) {
      this.#shape = undefined;
      return;
    }
    const shape = this.#shape ?? shapeOf(this.#data);
    this.#shape = shapeOf(next);
    if (shape !== undefined && shape === this.#shape && !NEVER_SKIPPED.test(shape)) this.#data = undefined;
    else this.parseNow();
  }

  parseNow(): void {
    if (this.#data !== undefined) this.#parse(this.#data);
    this.#data = undefined;
  }
}

function shapeOf(data: string): string | undefined {
  return data.length > LONGEST_COMPARED ? undefined : data.replace(TEXT_OR_NUMBER, '');
}
