import type { Dialect } from './types.js';

/** Our own answer to a call that is not sent, or that got no answer. */
export interface Refusal {
  status: number;
  /** Stable, for programs to branch on. */
  code: string;
  message: string;
  retryAfterMs?: number | undefined;
  /** The name of the limit in the way. */
  limitedBy?: string | undefined;
  /** If that limit is a budget, whose budget it is. */
  budgetScope?: string | undefined;
  /** Whether an SDK should try again. By default it should after a 408, a 429 or a 5xx. */
  retry?: boolean | undefined;
}

/** A refusal that is thrown, by code that decides whose a call is and where it may go. */
export class RefusalError extends Error implements Refusal {
  readonly status: number;
  readonly code: string;

  constructor(status: number, code: string, message: string) {
    super(message);
    this.status = status;
    this.code = code;
  }
}

export interface RefusalResponse {
  status: number;
  code: string;
  headers: Record<string, string>;
  body: string;
}

type ErrorTypes = readonly [openai: string, anthropic: string, gemini: string];

const CALLER_ERROR: ErrorTypes = ['invalid_request_error', 'invalid_request_error', 'INVALID_ARGUMENT'];
const SERVER_ERROR: ErrorTypes = ['server_error', 'api_error', 'UNAVAILABLE'];
const ERROR_TYPES: Readonly<Record<number, ErrorTypes>> = {
  401: ['authentication_error', 'authentication_error', 'UNAUTHENTICATED'],
  402: ['insufficient_quota', 'billing_error', 'FAILED_PRECONDITION'],
  403: ['permission_error', 'permission_error', 'PERMISSION_DENIED'],
  404: ['invalid_request_error', 'not_found_error', 'NOT_FOUND'],
  413: ['invalid_request_error', 'request_too_large', 'INVALID_ARGUMENT'],
  429: ['rate_limit_error', 'rate_limit_error', 'RESOURCE_EXHAUSTED'],
  500: ['server_error', 'api_error', 'INTERNAL'],
  504: ['server_error', 'timeout_error', 'DEADLINE_EXCEEDED'],
};

/** A refusal of our own, in the error shape that the caller's SDK understands. */
export function refusal(dialect: Dialect, reason: Refusal): RefusalResponse {
  const { status, retryAfterMs, retry = status >= 500 || status === 408 || status === 429 } = reason;
  const waitMs =
    retryAfterMs !== undefined && retryAfterMs < Infinity ? Math.max(1, retryAfterMs) : undefined;
  const headers: Record<string, string> = { 'content-type': 'application/json' };
  if (waitMs !== undefined) {
    headers['retry-after'] = String(Math.ceil(waitMs / 1000));
    headers['retry-after-ms'] = String(Math.ceil(waitMs));
  }
  if (!retry) headers['x-should-retry'] = 'false';
  return {
    status,
    code: reason.code,
    headers,
    body: JSON.stringify(errorBody(dialect, reason, headers['retry-after'])),
  };
}

function errorBody(dialect: Dialect, reason: Refusal, waitSeconds: string | undefined): object {
  const { status, code, message } = reason;
  const [openai, anthropic, gemini] = ERROR_TYPES[status] ?? (status >= 500 ? SERVER_ERROR : CALLER_ERROR);
  if (dialect === 'openai') return { error: { message, type: openai, param: null, code } };
  if (dialect === 'anthropic') return { type: 'error', error: { type: anthropic, message, code } };
  const details: object[] = [
    { '@type': 'type.googleapis.com/google.rpc.ErrorInfo', reason: code, domain: 'tokenweir' },
  ];
  if (waitSeconds !== undefined) {
    details.push({ '@type': 'type.googleapis.com/google.rpc.RetryInfo', retryDelay: `${waitSeconds}s` });
  }
  return { error: { code: status, message, status: gemini, details } };
}
