// Reads a caller's body, which may be anything, within limits on the time and memory that this takes.
import { MIMEType } from 'node:util';
import { Response as UndiciResponse } from 'undici';
import {
  type AiRequest,
  type HeaderRecord,
  header,
  type JsonSize,
  MAX_DEPTH,
  measureJson,
  RefusalError,
  readForm,
  readRequest,
  routeOf,
  structureProblem,
  type Target,
} from '../../ai/gateway.js';
import { UNQUEUED_COST } from './event-loop.js';

const JSON_LIMITS: JsonSize = { depth: MAX_DEPTH, values: 500_000, keys: 100_000 };
const MAX_FORM_PARTS = 1000;
const COST_OF_A_VALUE = 100;
const MODEL_FIELD = /^model$/i;
const LONGEST_MODEL = 256;
/** A body of a higher `parseCost` is large. */
const LARGE_COST = 256 * 1024;
/** The most that is kept of what was read from a large body, in characters of JSON. */
const MAX_KEPT_LENGTH = 64 * 1024;

/** A request as it came, but decompressed. */
export interface Received {
  readonly method: string;
  readonly url: string;
  readonly headers: HeaderRecord;
  readonly target: Target;
  readonly body: Buffer | undefined;
  /** From `parseCostOf`. */
  readonly parseCost: number;
}

type Fields = [name: string, value: unknown][];

/**
 * What reading or changing a body costs: its bytes, and more for each JSON key or value. It is `Infinity` for one
 * which alone would hold up other calls, or is nested too deep.
 */
export function parseCostOf(body: Buffer | undefined): number {
  if (body === undefined) return 0;
  const most = (UNQUEUED_COST - body.length) / COST_OF_A_VALUE;
  if (most < 0) return Infinity;
  const { depth, values, keys } = measureJson(body, { depth: MAX_DEPTH, values: most, keys: most });
  if (depth > MAX_DEPTH || values + keys > most) return Infinity;
  return body.length + (values + keys) * COST_OF_A_VALUE;
}

export function isMultipart(headers: HeaderRecord): boolean {
  return /^multipart\/form-data/i.test(header(headers, 'content-type') ?? '');
}

/** The fields of a multipart body, or `undefined` if it is not a valid one. */
export async function formOf({ headers, body }: Received): Promise<FormData | undefined> {
  const boundary = boundaryOf(header(headers, 'content-type') ?? '');
  if (body === undefined || !boundary) return undefined;
  const divider = `\r\n--${boundary}`;
  for (let parts = 0, at = body.indexOf(divider); at >= 0; at = body.indexOf(divider, at + 1)) {
    if (++parts > MAX_FORM_PARTS)
      throw new RefusalError(413, 'BODY_TOO_COMPLEX', `The form has over ${MAX_FORM_PARTS} parts`);
  }
  return readForm(headers, body, UndiciResponse);
}

function boundaryOf(contentType: string): string | null {
  try {
    return new MIMEType(contentType).params.get('boundary');
  } catch {
    return null;
  }
}

/**
 * What the request asks for. JSON that is past a limit is never parsed: a call to a model is refused, and any other
 * is taken for an upload, as a large batch is. A body whose `parseCost` is finite is within every limit.
 */
export function readReceived(received: Received, form: FormData | undefined): AiRequest {
  const { method, headers, target, body, parseCost } = received;
  const url = target.path + target.query;
  const excess = parseCost === Infinity && body ? excessOf(body) : undefined;
  if (excess && routeOf(method, url).api) throw excess;
  const request = readRequest({ method, url, headers, body: form ?? (excess ? undefined : body) });
  if (request.metering !== 'unmetered' || !body) return request;
  return withNamedModel({ ...request, problem: undefined }, form ? [...form] : jsonFields(request));
}

function excessOf(body: Buffer): RefusalError | undefined {
  const { depth, values, keys } = JSON_LIMITS;
  const size = measureJson(body, JSON_LIMITS);
  if (size.depth > depth)
    return new RefusalError(400, 'UNREADABLE_REQUEST', `The body is nested more than ${depth} deep`);
  if (size.values > values || size.keys > keys)
    return new RefusalError(413, 'BODY_TOO_COMPLEX', `The body has over ${values} values or ${keys} keys`);
  return undefined;
}

function jsonFields({ body }: AiRequest): Fields | undefined {
  return body && structureProblem(body.text, body.json) === undefined ? Object.entries(body.json) : undefined;
}

/**
 * An unmetered request with the model that its body names, in JSON or in a form such as an audio upload.
 * It has a `problem` if the provider might find another there.
 */
function withNamedModel(request: AiRequest, fields: Fields | undefined): AiRequest {
  if (fields === undefined)
    return { ...request, problem: 'The body must be a form, or a JSON object that repeats no key' };
  const [first, ...others] = fields.filter(([name]) => MODEL_FIELD.test(name));
  if (first === undefined) return request;
  const [, model] = first;
  if (others.length > 0 || typeof model !== 'string' || model.length > LONGEST_MODEL)
    return { ...request, problem: 'The body must name one model' };
  return { ...request, model: request.model ?? model };
}

/** Refuses a large body if too much of what was read from it would outlive it, such as a megabyte of a user's name. */
export function checkKeptSize({ parseCost }: Received, kept: unknown): void {
  if (parseCost > LARGE_COST && JSON.stringify(kept).length > MAX_KEPT_LENGTH)
    throw new RefusalError(400, 'UNREADABLE_REQUEST', 'The names of its models, tier or user are too long');
}
