import type { CannedResponse } from './options.js';

/** A response before any transport carries it. */
export interface Reply<Body = AsyncIterable<string> | Iterable<string>> {
  readonly status: number;
  readonly headers: Record<string, string>;
  readonly body: Body;
}

/** Thrown in place of a reply, or by its body, to have the transport drop the connection. */
export class ConnectionReset extends Error {
  readonly code = 'ECONNRESET';

  constructor() {
    super('read ECONNRESET');
  }
}

export function cannedReply({ status, headers, body = '' }: CannedResponse): Reply {
  const text = typeof body === 'string' ? body : JSON.stringify(body);
  return {
    status,
    headers: {
      'content-type': typeof body === 'string' ? 'text/plain' : 'application/json',
      'content-length': `${Buffer.byteLength(text)}`,
      ...Object.fromEntries(
        Object.entries(headers ?? {}).map(([name, value]) => [name.toLowerCase(), value]),
      ),
    },
    body: [text],
  };
}
