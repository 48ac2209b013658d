import { invalid } from '../../errors.js';
import { formIn } from '../protocol/request.js';
import type { RawRequest } from '../protocol/types.js';
import { signedHeaders } from '../upstream/account.js';
import type { Target } from '../upstream/target.js';

const PRIORITY_HEADER = 'x-tokenweir-priority';
const TENANT_HEADER = 'x-tokenweir-tenant';

/** What a caller gave to `fetch`, in a form that can be sent more than once. */
export interface Outgoing {
  readonly url: string;
  readonly origin: string;
  readonly target: Target;
  readonly method: string;
  readonly headers: Record<string, string>;
  /** `undefined` where there is none, or where `init` keeps an upload that is not worth reading. */
  readonly body: string | Uint8Array | undefined;
  /** The caller's other settings. */
  readonly init: RequestInit;
  readonly signal: AbortSignal | undefined;
  /**
   * Never read. It keeps the `Request` objects from being garbage collected, after which their signals would stop
   * following the caller's.
   */
  readonly sources?: readonly unknown[];
  /** Whether a signature covers its body and some of its headers. */
  readonly isSigned: boolean;
  readonly tenant: string;
  readonly priorityText: string;
}

/** Takes everything that `fetch` does, and throws what it would for a request that makes no sense. */
export function readOutgoing(input: string | URL | Request, init: RequestInit): Outgoing | Promise<Outgoing> {
  const { body, method = 'GET' } = init;
  const isAddress = typeof input === 'string' || input instanceof URL;
  const isPlain = typeof body === 'string' || body instanceof FormData;
  if (isAddress && isPlain && method.toUpperCase() === 'POST') {
    return outgoing(String(input), init, typeof body === 'string' ? body : undefined);
  }
  return readWhole(input, init);
}

async function readWhole(input: string | URL | Request, init: RequestInit): Promise<Outgoing> {
  const request = new Request(input, init);
  const { url, method, headers, redirect, credentials, integrity, signal } = request;
  signal.throwIfAborted();
  const whole = request.body && new Response(request.body.pipeThrough(new TransformStream(), { signal }));
  const body = whole ? new Uint8Array(await whole.arrayBuffer()) : undefined;
  const settings = { ...init, method, headers, redirect, credentials, integrity, body: undefined };
  return { ...outgoing(url, { ...settings, signal }, body), sources: [input, request] };
}

function outgoing(url: string, given: RequestInit, body: Outgoing['body']): Outgoing {
  const { origin, pathname, search } = new URL(url);
  const { headers: givenHeaders, signal, ...init } = given;
  const headers = Object.fromEntries(new Headers(givenHeaders));
  const { [PRIORITY_HEADER]: priorityText = '0', [TENANT_HEADER]: tenant = '' } = headers;
  const signed = signedHeaders(headers);
  for (const name of [PRIORITY_HEADER, TENANT_HEADER, 'content-length']) {
    if (name in headers && !signed?.includes(name)) delete headers[name];
  }
  if (body !== undefined) init.body = undefined;
  const method = init.method?.toUpperCase() ?? 'GET';
  return {
    url,
    origin,
    target: { via: undefined, path: pathname, query: search },
    isSigned: signed !== undefined,
    method,
    headers,
    body,
    init,
    signal: signal ?? undefined,
    tenant,
    priorityText,
  };
}

export function priorityOf({ priorityText }: Outgoing): number {
  const priority = Number(priorityText);
  if (!Number.isFinite(priority)) throw invalid(`The header ${PRIORITY_HEADER}`, 'a number', priorityText);
  return priority;
}

/** The body as a form, or `undefined`. It is a promise only if the form has to be parsed from bytes. */
export function formOf({
  init,
  method,
  url,
  headers,
  body,
}: Outgoing): FormData | Promise<RawRequest['body']> | undefined {
  return init.body instanceof FormData ? init.body : formIn({ method, url, headers, body });
}
