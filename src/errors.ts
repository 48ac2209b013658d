export type ErrorCode =
  | 'COST_TOO_LARGE'
  | 'WAIT_TIMEOUT'
  | 'QUEUE_FULL'
  | 'BUDGET_EXHAUSTED'
  | 'STORE_UNAVAILABLE'
  | 'INVALID_ARGUMENT';

export interface ErrorDetails {
  /** The name of the limit that stood in the way. */
  limitedBy?: string | undefined;
  /** When trying again makes sense; `Infinity` if it never does. */
  retryAfterMs?: number | undefined;
  cause?: unknown;
}

/** Every error that tokenweir raises. Branch on `code`; the message is for people. */
export class TokenweirError extends Error {
  override readonly name = 'TokenweirError';
  readonly code: ErrorCode;
  readonly limitedBy: string | undefined;
  readonly retryAfterMs: number | undefined;

  constructor(code: ErrorCode, message: string, details: ErrorDetails = {}) {
    super(message, 'cause' in details ? { cause: details.cause } : undefined);
    this.code = code;
    this.limitedBy = details.limitedBy;
    this.retryAfterMs = details.retryAfterMs;
  }
}

/** An `INVALID_ARGUMENT` for a file, a flag or a setting that cannot be used. The message says how to mend it. */
export function badInput(message: string, details?: ErrorDetails): TokenweirError {
  return new TokenweirError('INVALID_ARGUMENT', message, details);
}

/** An `INVALID_ARGUMENT` that says what was expected and what came. */
export function invalid(what: string, expected: string, received: unknown): TokenweirError {
  return badInput(`${what} must be ${expected}, but got ${show(received)}`);
}

function show(value: unknown): string {
  if (typeof value === 'string') return JSON.stringify(value.slice(0, 80));
  if (typeof value === 'function') return 'a function';
  if (typeof value === 'bigint') return `${value}n`;
  if (Array.isArray(value)) return 'an array';
  return typeof value === 'object' && value !== null ? 'an object' : String(value);
}
