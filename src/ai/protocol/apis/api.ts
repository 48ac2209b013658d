import type { MediaReader, Tally } from '../tally.js';
import type { AiRequest, ApiName, CapName, Dialect, JsonObject, Usage } from '../types.js';

/** All that is particular to one API. To support another, write one of these and list it in `apis.ts`. */
export interface Api {
  name: ApiName;
  dialect: Dialect;
  /** Matches the end of the path. It may capture `model`, and `stream` if the path asks for one. */
  path: RegExp;
  /** Matches the path that reads or cancels a background answer, and captures its `id`. */
  pollPath?: RegExp;
  /** The body's fields that hold the prompt. */
  contentFields: readonly string[];
  /** The body's fields that the model reads as JSON, such as tools. */
  schemaFields?: readonly string[];
  /** The body's fields that hold pictures, outside any message. */
  mediaFields?: readonly string[];
  /** Whether the body may be a multipart form. */
  takesForm?: boolean;
  /** Whether a stream reports usage only when `stream_options` asks. */
  streamUsageIsOptional?: boolean;
  /** Whether the answer may be a recording or plain text, which has no usage to read. */
  answersInBytes?: boolean;
  readMedia?: MediaReader;
  /** Reads how much output is asked for, and tells `tally` of costs that the content does not show. */
  readCall(body: JsonObject, tally: Tally): OutputAsked;
  /** The patch, as `patchJson` takes it, that caps the output. `name` is for an API that has two names for its cap. */
  capOutput?(body: JsonObject, tokens: number, name: CapName): JsonObject;
  /** Makes the reader for one response. It is given a whole body, or a stream's events in order. */
  responseReader(request: AiRequest, streamed: boolean): (event: JsonObject) => EventSummary;
}

export interface OutputAsked {
  outputCap: number | undefined;
  /** `undefined` if the request's number is unreadable. */
  choices: number | undefined;
  /** Whether the answer is streamed, where that is not simply the body's `stream`. */
  stream?: boolean;
}

/** What one event, or a whole body, says of its answer. */
export interface EventSummary {
  /** The event comes before any content, so the call could still be retried unseen. */
  preamble?: boolean;
  error?: JsonObject | undefined;
  /** The usage so far. */
  usage?: Usage | undefined;
  /** The usage, in this event or an earlier one, is complete. */
  final?: boolean;
  /** The id under which the provider keeps this answer. */
  id?: string | undefined;
  /** For an answer that has a status, whether the model is still at work on it. */
  running?: boolean | undefined;
}
