import type { ServerResponse } from 'node:http';
import { finished } from 'node:stream';
import { type Dialect, type Refusal, refusal } from '../../ai/gateway.js';
import { takingTurns } from './event-loop.js';
import { addOwnHeaders, type OwnHeaders } from './own-headers.js';

const LONGEST_LINGER_MS = 10_000;
/** All refused uploads together get the share of one tenant. */
const REFUSED = '';

/** Answers a request that the gateway turns away before it reaches the line. */
export function sendRefusal(
  response: ServerResponse,
  dialect: Dialect,
  reason: Refusal,
  own?: OwnHeaders,
): void {
  const { status, headers, body } = refusal(dialect, reason);
  if (status === 401) headers['www-authenticate'] = 'Bearer';
  headers['content-length'] = String(Buffer.byteLength(body));
  response.writeHead(status, own ? addOwnHeaders(headers, own) : headers).write(body);
  // Ending may close the socket, and a client that is cut off in mid-upload never reads why.
  const timer = setTimeout(() => response.destroy(), LONGEST_LINGER_MS).unref();
  response.on('close', () => clearTimeout(timer));
  response.req.on('data', takingTurns(REFUSED, response.req)).resume();
  finished(response.req, () => response.end());
}
