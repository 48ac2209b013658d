import { STATUS_CODES } from 'node:http';
import type { CannedResponse, ErrorFamily } from './options.js';

const ANTHROPIC_TYPES: Record<number, string> = {
  400: 'invalid_request_error',
  401: 'authentication_error',
  404: 'not_found_error',
  413: 'request_too_large',
  429: 'rate_limit_error',
  529: 'overloaded_error',
};

const GOOGLE_STATUSES: Record<number, string> = {
  400: 'INVALID_ARGUMENT',
  401: 'UNAUTHENTICATED',
  404: 'NOT_FOUND',
  429: 'RESOURCE_EXHAUSTED',
  503: 'UNAVAILABLE',
  504: 'DEADLINE_EXCEEDED',
};

export const QUOTA_EXCEEDED = 'You exceeded your current quota, please check your plan and billing details.';

/** An error in the provider's shape. `fields` are laid over the object that holds the message. */
export function errorResponse(
  family: ErrorFamily,
  status: number,
  message = STATUS_CODES[status] ?? 'Overloaded',
  fields: object = {},
): CannedResponse {
  const type = status >= 500 ? 'server_error' : status === 429 ? 'rate_limit_error' : 'invalid_request_error';
  const openai = { message, type, param: null, code: null, ...fields };
  switch (family) {
    case 'anthropic': {
      const error = { type: ANTHROPIC_TYPES[status] ?? 'api_error', message, ...fields };
      return { status, body: { type: 'error', error, request_id: 'req_sandbox' } };
    }
    case 'gemini': {
      const error = { code: status, message, status: GOOGLE_STATUSES[status] ?? 'INTERNAL', ...fields };
      return { status, body: { error } };
    }
    case 'azure':
      return { status, body: { error: { code: `${status}`, message, ...fields } } };
    case 'openrouter':
      return { status, body: { error: { code: status, message, ...fields } } };
    case 'mistral':
      return { status, body: { object: 'error', ...openai } };
    case 'cerebras':
      return { status, body: openai };
    default:
      return { status, body: { error: openai } };
  }
}

/** The account is out of money, which no wait will mend. */
export function billingErrorResponse(family: ErrorFamily): CannedResponse {
  if (family === 'anthropic') {
    const details = { error_code: 'enforced_spend_limit_reached' };
    return errorResponse(family, 429, 'You have reached your API usage limits.', { details });
  }
  if (family !== 'openai') return errorResponse(family, 402, 'Insufficient credits.');
  return errorResponse(family, 429, QUOTA_EXCEEDED, {
    type: 'insufficient_quota',
    code: 'insufficient_quota',
  });
}

export function streamOptionsErrorResponse(family: ErrorFamily): CannedResponse {
  if (family !== 'mistral')
    return errorResponse(family, 400, 'Unrecognized request argument supplied: stream_options');
  const loc = ['body', 'stream_options', 'include_usage'];
  const detail = [{ type: 'extra_forbidden', loc, msg: 'Extra inputs are not permitted', input: true }];
  return errorResponse(family, 422, '', { message: { detail } });
}
