import type { Api } from './apis/api.js';
import { isAlwaysMetered } from './apis/apis.js';
import { hasZeroCap } from './apis/output-cap.js';
import { decode } from './bytes.js';
import { type FormParser, formAsJson, readForm } from './form.js';
import { header } from './header-values.js';
import {
  isGiven,
  isObject,
  listOf,
  objectOf,
  parseJson,
  shortened,
  structureProblem,
  textOf,
} from './json.js';
import { startsAsObject } from './json-size.js';
import { type RequestTarget, routeOf } from './route.js';
import { Tally } from './tally.js';
import type { AiRequest, Dialect, HeaderRecord, JsonObject, RawRequest } from './types.js';

export const VERTEX_TIER_HEADER = 'x-vertex-ai-llm-shared-request-type';
const MAX_USER_JSON_LENGTH = 4096;
const MAX_MODEL_LENGTH = 256;
const METHOD_OVERRIDES = ['x-http-method-override', 'x-http-method', 'x-method-override'];
/** Fields that decide a call's cost. Some servers match field names in any case, and others do not. */
const COST_FIELD =
  /^(?:models?|fallbacks|n|best_of|max_\w+_tokens|max_tokens|stream|stream_options|service_tier|tools|prompt|previous_response_id|conversation)$/iu;

/** Reads what a request is and what it may cost. It never throws. */
export function readRequest({ method, url, headers, body }: RawRequest): AiRequest {
  const route = routeOf(method, url);
  const dialect = route.dialect ?? dialectOfHeaders(headers);
  if (METHOD_OVERRIDES.some((name) => headers[name] !== undefined))
    return readOther('unmetered', dialect, route, body);
  if (route.polls !== undefined)
    return { ...uncounted('free', dialect, route), api: route.polls.api.name, polls: route.polls.id };
  const { api } = route;
  if (api === undefined) return readOther(route.free ? 'free' : 'unmetered', dialect, route, body);

  const parsed = parseBody(body);
  const json = api.takesForm && body instanceof FormData ? formAsJson(body) : parsed?.json;
  if (json === undefined)
    return unreadable(`The body is not a JSON object${api.takesForm ? ' or a form' : ''}`, route, undefined);
  const model = modelOf(route, json);
  const problem =
    (parsed && structureProblem(parsed.text, json)) ?? spellingProblem(json) ?? fallbackProblem(api, json);
  if (problem !== undefined) return unreadable(problem, route, parsed);
  if (model === undefined) return unreadable('The request names no model', route, parsed);
  if (route.masksFields || headers['x-goog-fieldmask'] !== undefined) {
    return unreadable('A field mask could hide the usage', route, parsed);
  }

  const tally = tallyInput(api, model, json);
  const call = api.readCall(json, tally);
  if (call.choices === undefined)
    return unreadable('The number of choices is not a whole number', route, parsed);
  tally.extras.longContext = header(headers, 'anthropic-beta')?.includes('context-1m') ?? false;
  const vertexTier = header(headers, VERTEX_TIER_HEADER);
  if (vertexTier) tally.extras.serviceTier = vertexTier.toLowerCase();
  const stream = route.stream || (call.stream ?? json.stream === true);
  return {
    metering: 'metered',
    problem: undefined,
    api: api.name,
    dialect,
    model,
    azure: route.azure,
    stream,
    outputCap: call.outputCap,
    takesCap: api.capOutput !== undefined && (call.outputCap !== undefined || !hasZeroCap(json)),
    choices: call.choices,
    polls: undefined,
    user: userOf(json),
    lacksStreamUsage:
      stream && api.streamUsageIsOptional === true && objectOf(json.stream_options).include_usage !== true,
    estimate: tally.estimate,
    extras: tally.extras,
    isForm: parsed === undefined,
    body: parsed,
  };
}

/**
 * Parses a multipart body into the form that `readRequest` needs. Returns `undefined`, and no promise, if the API
 * takes no forms or the body is not bytes.
 */
export function formIn(
  { method, url, headers, body }: RawRequest,
  Parser: FormParser = Response,
): Promise<RawRequest['body']> | undefined {
  if (!(body instanceof Uint8Array) || !routeOf(method, url).api?.takesForm) return undefined;
  return readForm(headers, body, Parser).then((form) => form ?? body);
}

/** Sorts every field of a body into content, schema or setting. */
export function tallyInput(api: Api, model: string, body: JsonObject): Tally {
  const tally = new Tally(api.dialect, model, api.readMedia);
  for (const key in body) {
    if (api.contentFields.includes(key)) tally.content(body[key]);
    else if (api.schemaFields?.includes(key)) tally.schema(body[key], api.name !== 'chat');
    else if (api.mediaFields?.includes(key))
      for (const _ of listOf(body[key])) tally.media({ type: 'image', base64: undefined });
    else if (key !== 'model') tally.setting(key, body[key]);
  }
  return tally;
}

function parseBody(body: RawRequest['body']): AiRequest['body'] {
  if (body === undefined || body instanceof FormData) return undefined;
  if (typeof body !== 'string' && !startsAsObject(body)) return undefined;
  const text = typeof body === 'string' ? body.replace(/^\uFEFF/, '') : decode(body);
  const json = parseJson(text);
  return isObject(json) ? { text, json } : undefined;
}

function spellingProblem(body: JsonObject): string | undefined {
  for (const key in body) {
    if (/[^a-z_]/.test(key) && COST_FIELD.test(key))
      return `The field ${shortened(key, 40)} must be in lower case`;
  }
  // LiteLLM lets these replace the fields that we read.
  if (Object.keys(objectOf(body.extra_body)).some((key) => COST_FIELD.test(key) || key === 'messages')) {
    return 'The field extra_body could change the price';
  }
  return undefined;
}

/** Fallback models are counted in chat and in Anthropic's API. In LiteLLM's chat, one can also bring its own prompt. */
function fallbackProblem({ name }: Api, { models, fallbacks }: JsonObject): string | undefined {
  if (!isGiven(models) && (!isGiven(fallbacks) || name === 'messages')) return undefined;
  const isName = (fallback: unknown): boolean =>
    Object.keys(objectOf(fallback)).every((key) => key === 'model');
  return name === 'chat' && listOf(fallbacks).every(isName)
    ? undefined
    : 'With these fallback models, the price is not known';
}

/** Every model that a request names, starting with its own. A gateway must allow each of them. */
export function modelsOf({ model, extras }: AiRequest): string[] {
  return [model, ...extras.otherModels.map((other) => other.model)].filter((name) => name !== undefined);
}

function modelOf(route: RequestTarget, body: JsonObject | undefined): string | undefined {
  const model = route.model ?? textOf(body?.model);
  return model !== undefined && model.length <= MAX_MODEL_LENGTH ? model : undefined;
}

function userOf(body: JsonObject): string | undefined {
  for (const user of [body.user, body.safety_identifier, objectOf(body.metadata).user_id]) {
    if (typeof user === 'number' || textOf(user) !== undefined) return withoutSession(String(user));
  }
  return undefined;
}

/**
 * Claude Code sends JSON text as the user, and it changes with each conversation. Its account id, or else its device
 * id, stays the same, so that is used instead.
 */
function withoutSession(user: string): string {
  if (!user.startsWith('{') || user.length > MAX_USER_JSON_LENGTH) return user;
  const { account_uuid, device_id } = objectOf(parseJson(user));
  return textOf(account_uuid) ?? textOf(device_id) ?? user;
}

function dialectOfHeaders(headers: HeaderRecord): Dialect {
  if (headers['anthropic-version'] !== undefined) return 'anthropic';
  return headers['x-goog-api-key'] === undefined ? 'openai' : 'gemini';
}

/** A call that is not metered still names its model, by which a gateway picks the upstream. */
function readOther(
  metering: 'free' | 'unmetered',
  dialect: Dialect,
  route: RequestTarget,
  body: RawRequest['body'],
): AiRequest {
  const parsed = parseBody(body);
  const user = parsed && userOf(parsed.json);
  return { ...uncounted(metering, dialect, route), model: modelOf(route, parsed?.json), user, body: parsed };
}

function unreadable(problem: string, route: RequestTarget, body: AiRequest['body']): AiRequest {
  const request = uncounted(
    isAlwaysMetered(route.api?.name) ? 'unreadable' : 'unmetered',
    route.dialect ?? 'openai',
    route,
  );
  return { ...request, problem, api: route.api?.name, model: modelOf(route, body?.json), body };
}

function uncounted(metering: AiRequest['metering'], dialect: Dialect, route: RequestTarget): AiRequest {
  const { estimate, extras } = new Tally(dialect, '');
  return {
    metering,
    problem: undefined,
    api: undefined,
    dialect,
    model: modelOf(route, undefined),
    azure: route.azure,
    stream: false,
    outputCap: 0,
    takesCap: false,
    choices: 1,
    polls: undefined,
    user: undefined,
    lacksStreamUsage: false,
    estimate,
    extras,
    isForm: false,
    body: undefined,
  };
}
