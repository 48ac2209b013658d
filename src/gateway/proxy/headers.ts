import type { OutgoingHttpHeaders } from 'node:http';
import {
  type AiRequest,
  CREDENTIAL_HEADERS,
  type HeaderRecord,
  SHORTEST_SOUGHT_KEY,
  signedHeaders,
} from '../../ai/gateway.js';
import { memoized } from '../../memo.js';
import { matchesPattern } from '../../pattern.js';

export type SentHeaders = Record<string, string | string[]>;

const HOP_BY_HOP = [
  'connection',
  'keep-alive',
  'proxy-authenticate',
  'proxy-authorization',
  'proxy-connection',
  'te',
  'trailer',
  'transfer-encoding',
  'upgrade',
];
const NEVER_SENT = new Set([
  ...HOP_BY_HOP,
  'host',
  'content-length',
  'expect',
  'http2-settings',
  'x-user-id',
]);
/** What the official SDKs and coding agents send. None of these picks an account, a project, a route or a price. */
const SENT_ON_SHARED_KEY = [
  'accept',
  'accept-language',
  'content-type',
  'user-agent',
  'idempotency-key',
  'last-event-id',
  'range',
  'anthropic-version',
  'anthropic-beta',
  'anthropic-dangerous-direct-browser-access',
  'openai-beta',
  'api-revision',
  'x-goog-api-client',
  'x-goog-upload-*',
  'x-server-timeout',
  'x-stainless-*',
  'traceparent',
  'tracestate',
  'x-request-id',
  'x-client-request-id',
  'x-ms-client-request-id',
  'http-referer',
  'x-title',
  'x-app',
  'x-claude-code-*',
  'originator',
  'session_id',
  'session-id',
  'thread-id',
  'x-codex-*',
  'x-openai-subagent',
  'x-openai-internal-codex-*',
];
const NEVER_RETURNED = new Set([...HOP_BY_HOP, 'alt-svc', 'strict-transport-security', 'x-accel-redirect']);
/** Words by which a header's name shows that it tells of the account behind the key. */
const ACCOUNT_WORDS =
  /(?:^|[-_])(?:org|organi[sz]ation|workspace|project|account|subscription|tenant|team|customer|user|profile|resource|(?:api)?key|billing|balance|credits?|spend|budget)(?:[-_]|id$|$)/;
/** The limits of the account, and not of the tenant. A client that followed `location` would take its tenant's key there. */
const NOT_FOR_TENANTS = /rate-?limit|quota|^(?:set-cookie|location|anthropic-(?:priority|fast))/;

/** What an upstream with a key of its own adds to a request, and what more it lets callers add. */
export interface SharedKey {
  readonly headers: Record<string, string>;
  readonly allowHeaders: readonly string[];
}

const isKnown = memoized((name) => SENT_ON_SHARED_KEY.some((pattern) => matchesPattern(pattern, name)));

/** Whether a caller's header goes upstream beside a key that is not the caller's. */
export function goesOnSharedKey(name: string, allowHeaders: readonly string[]): boolean {
  if (isKnown(name)) return true;
  return allowHeaders.some((pattern) => matchesPattern(pattern, name)) && !CREDENTIAL_HEADERS.includes(name);
}

function copyHeaders(
  headers: HeaderRecord,
  isDropped: (name: string, value: string) => boolean,
): SentHeaders {
  const connection = String(headers.connection ?? '').toLowerCase();
  const alsoHopByHop =
    connection === '' || connection === 'keep-alive' ? undefined : connection.split(/\s*,\s*/);
  const copy: SentHeaders = {};
  for (const name in headers) {
    const value = headers[name] as string | string[] | undefined;
    if (value !== undefined && !alsoHopByHop?.includes(name) && !isDropped(name, String(value)))
      copy[name] = value;
  }
  return copy;
}

/** The caller's headers as the upstream gets them. None holds one of `tenantKeys`. With no `shared`, the key is the caller's. */
export function requestHeaders(
  headers: HeaderRecord,
  shared: SharedKey | undefined,
  request: Pick<AiRequest, 'metering' | 'isForm'>,
  tenantKeys: readonly string[],
): SentHeaders {
  const signed = shared ? undefined : signedHeaders(headers);
  const sent = copyHeaders(
    headers,
    (name, value) =>
      NEVER_SENT.has(name) ||
      (shared && !goesOnSharedKey(name, shared.allowHeaders)) ||
      // A body is sent on decompressed, unless a signature covers it.
      (name === 'content-encoding' && !signed) ||
      (name.startsWith('x-tokenweir-') && !signed?.includes(name)) ||
      tenantKeys.some((key) => key.length >= SHORTEST_SOUGHT_KEY && value.includes(key)),
  );
  if (!signed?.includes('accept-encoding')) sent['accept-encoding'] = 'identity';
  if (!shared) return sent;
  // The upstream must read the body as we did.
  if (request.metering === 'metered' && !request.isForm) sent['content-type'] = 'application/json';
  return Object.assign(sent, shared.headers);
}

/** An upstream's CORS headers would open the gateway to web pages. */
function isNeverReturned(name: string): boolean {
  return NEVER_RETURNED.has(name) || name.startsWith('access-control-');
}

const IS_HIDDEN_FROM = {
  keyOwner: isNeverReturned,
  anyone: memoized(
    (name) => isNeverReturned(name) || (ACCOUNT_WORDS.test(name) && !name.includes('ratelimit')),
  ),
  tenant: memoized((name) => isNeverReturned(name) || ACCOUNT_WORDS.test(name) || NOT_FOR_TENANTS.test(name)),
};

/** Who gets an answer: a caller with a key of its own, anyone who shares the file's, or a tenant. */
export type Audience = keyof typeof IS_HIDDEN_FROM;

/** The upstream's headers as the caller gets them. */
export function responseHeaders(headers: HeaderRecord, audience: Audience): OutgoingHttpHeaders {
  const returned = copyHeaders(headers, IS_HIDDEN_FROM[audience]);
  if (returned['content-disposition'] === undefined) return returned;
  // Node garbles or refuses a file name that is not ASCII if it comes after the length.
  return { 'content-disposition': '', ...returned };
}
