/** A request's URL, split up. Metering and the upstream both see this `path`, so they cannot read it differently. */
export interface Target {
  /** The upstream that `/via/NAME/` names. */
  via: string | undefined;
  path: string;
  /** With its `?`, or empty. */
  query: string;
}

/** `.` or `..` as a segment, however its dots and separators are spelt or escaped. */
const DOT_SEGMENT = /(?:[/\\]|%(?:25)*(?:2f|5c))(?:\.|%(?:25)*2e){1,2}(?:$|[/\\;%])/i;
const VIA = /^\/via\/([^/]+)(.*)$/;

/** `undefined` for a URL that could lead out from under an upstream's base path. */
export function readTarget(url: string): Target | undefined {
  const queryAt = url.includes('?') ? url.indexOf('?') : url.length;
  const path = url.slice(0, queryAt).replace(/\/{2,}/g, '/');
  if (!path.startsWith('/') || /[\\#]/.test(path) || DOT_SEGMENT.test(path)) return undefined;
  const [, via, rest = path] = VIA.exec(path) ?? [];
  return { via, path: rest || '/', query: url.slice(queryAt) };
}

/** The query without `key`, or any parameter that holds one of `keys`. The others stay as they were written. */
export function withoutKeys(query: string, keys: readonly string[]): string {
  if (query === '') return query;
  const isKey = ([name, value]: [string, string]): boolean => name === 'key' || keys.includes(value);
  const kept = query
    .slice(1)
    .split('&')
    .filter((parameter) => ![...new URLSearchParams(parameter)].some(isKey));
  return kept.length === 0 ? '' : `?${kept.join('&')}`;
}

const ENDS_IN_VERSION = /\/v\d\w*(?:\/openai)?$/;
export const LEADING_VERSION = /^\/v\d\w*(?=\/|$)/;

/** A base URL is written as for an SDK, with or without its `/v1`, and so may the caller's be. */
export function underBase(basePath: string, path: string): string {
  if (path.startsWith(`${basePath}/`)) return path;
  return basePath + (ENDS_IN_VERSION.test(basePath) ? path.replace(LEADING_VERSION, '') : path);
}
