import { LRUCache } from 'lru-cache';
import type { Api } from './apis/api.js';
import { APIS } from './apis/apis.js';
import type { Dialect } from './types.js';

/** What a method and URL say about a request. */
export interface RequestTarget {
  api: Api | undefined;
  free: boolean;
  /** The API and id of the background answer that it reads or cancels. */
  polls: { api: Api; id: string } | undefined;
  /** `undefined` unless the path shows it. */
  dialect: Dialect | undefined;
  /** A Gemini model or an Azure deployment. */
  model: string | undefined;
  stream: boolean;
  azure: boolean;
  /** The query asks for only some of the response's fields. */
  masksFields: boolean;
}

const ORIGIN = /^[a-z][a-z\d+.-]*:\/\/[^/?#\\]*/i;
const AZURE_ORIGIN = /\.azure(?:-api)?\.(?:com|net|us|cn)(?::\d+)?$/i;
const DEPLOYMENT = /\/openai\/deployments\/([^/]+)/i;
/** Spellings that servers resolve in different ways, so that we cannot know which endpoint they reach. */
const AMBIGUOUS = /[^ -~]|[\\;#?%]|\/\.{1,2}(?:\/|$)/;
/**
 * Finds an endpoint's name earlier in a path, as in `/images/generations/chat/completions`. A lax server might route
 * such a path by its start, while we read its end, so we do not recognise it.
 */
const ENDPOINT =
  /:|\/(?:chat|completions|responses|embeddings|messages|images|audio|videos|files|batches|interactions|rerank|moderations|threads|assistants|conversations|vector_stores|fine_tuning|realtime|organizations?|engines|deployments)(?:\/|$)/i;
const BASE = /^.*(?=\/v\d[a-z\d]*\/)/i;
/** Listing models is free, and so are counting tokens and moderation. */
const FREE_GET = /\/(?:models(?:\/(?:ft:[^/]+|[^:]+))?|api\/(?:tags|ps|version))$/i;
const FREE_POST =
  /\/(?:messages\/count_tokens|responses\/input_tokens|models\/[^/:]+:countTokens|models\/count-tokens:rawPredict|moderations|api\/show)$/i;
const MODEL_IN_PATH = /\/models\/([^/:]+):[a-z]+$/i;
const GEMINI_PATH = /\/v1(?:beta|alpha)\d*\/(?!openai\/)/i;

const MAX_CACHED_URL_LENGTH = 300;
const cache = new LRUCache<string, RequestTarget>({ max: 500 });

export function routeOf(method: string, url: string): RequestTarget {
  // A query can hold a key, which has no place in a cache.
  if (url.length > MAX_CACHED_URL_LENGTH || url.includes('?')) return findRoute(method, url);
  const key = `${method} ${url}`;
  let route = cache.get(key);
  if (route === undefined) {
    route = findRoute(method, url);
    cache.set(key, route);
  }
  return route;
}

function findRoute(method: string, url: string): RequestTarget {
  const origin = ORIGIN.exec(url)?.[0] ?? '';
  const queryAt = url.includes('?') ? url.indexOf('?') : url.length;
  const query = new URLSearchParams(url.slice(queryAt));
  const fullPath = plainPath(url.slice(origin.length, queryAt)) ?? '';
  const deployment = DEPLOYMENT.exec(fullPath)?.[1];
  const path = fullPath.replace(DEPLOYMENT, '');
  // A whole URL comes from the developer's own code and not from a gateway's caller, so all that precedes the API's
  // version, such as `/v1/`, is trusted to be a base path.
  const apiPath = origin === '' ? path : path.replace(BASE, '');
  const route: RequestTarget = {
    api: undefined,
    free: false,
    polls: undefined,
    dialect: dialectOf(path),
    model: deployment ?? (path.includes('/count-tokens:') ? undefined : MODEL_IN_PATH.exec(path)?.[1]),
    stream: false,
    azure: deployment !== undefined || AZURE_ORIGIN.test(origin),
    masksFields: query.has('fields') || query.has('$fields'),
  };
  if (query.has('$httpMethod') || query.has('_method')) return route;

  const verb = method.toUpperCase();
  for (const api of APIS) {
    const { id, cancel } = (api.pollPath && endingOf(apiPath, api.pollPath))?.groups ?? {};
    if (id !== undefined && verb === (cancel ? 'POST' : 'GET'))
      return { ...route, dialect: api.dialect, polls: { api, id } };
  }
  if (verb === 'GET' || verb === 'HEAD') return { ...route, free: endingOf(apiPath, FREE_GET) !== undefined };
  if (verb !== 'POST') return route;
  if (endingOf(apiPath, FREE_POST)) return { ...route, free: true };
  for (const api of APIS) {
    const ending = endingOf(apiPath, api.path);
    if (ending === undefined) continue;
    const { model = deployment, stream } = ending.groups ?? {};
    return { ...route, api, dialect: api.dialect, model, stream: stream !== undefined };
  }
  return route;
}

function endingOf(path: string, pattern: RegExp): RegExpExecArray | undefined {
  const match = pattern.exec(path);
  return match === null || ENDPOINT.test(path.slice(0, match.index)) ? undefined : match;
}

/** The path decoded, without doubled or trailing slashes; `undefined` if it is ambiguous. */
function plainPath(written: string): string | undefined {
  if (written.length > 2048 || /%2f/i.test(written)) return undefined;
  const path = written.replace(/%([\da-f]{2})/gi, (_, hex) => String.fromCharCode(Number.parseInt(hex, 16)));
  return AMBIGUOUS.test(path) ? undefined : `/${path}`.replace(/\/+/g, '/').replace(/\/$/, '');
}

function dialectOf(path: string): Dialect | undefined {
  if (/\/v1\/messages(?:\/|$)|\/publishers\/anthropic\//i.test(path)) return 'anthropic';
  return GEMINI_PATH.test(path) || MODEL_IN_PATH.test(path) ? 'gemini' : undefined;
}
