import { expect } from 'vitest';
import { readRequest } from '../../../src/ai/protocol/request.js';
import { rewriteBody } from '../../../src/ai/protocol/rewrite.js';

export const CHAT = '/v1/chat/completions';
export const MESSAGES = '/v1/messages';
export const RESPONSES = '/v1/responses';
export const GENERATE = '/v1beta/models/gemini-2.5-flash:generateContent';
export const HELLO = [{ role: 'user', content: 'Hello there' }];
export const NOW = Date.UTC(2026, 11, 1, 12);

export function post(url, body, headers = {}) {
  const raw = typeof body === 'string' || body instanceof Uint8Array ? body : JSON.stringify(body);
  return readRequest({ method: 'POST', url, headers, body: raw });
}

/** Rewrites a request's body both as a string and as bytes, which must come to the same. */
export function rewritten(request, rewrites) {
  const { text } = request.body;
  const [asText, asBytes] = [text, Buffer.from(text)].map((body) => rewriteBody(request, body, rewrites));
  expect(asBytes && Buffer.from(asBytes).toString()).toBe(asText);
  return asText;
}

export const chat = (fields = {}) => post(CHAT, { model: 'gpt-4.1', messages: HELLO, ...fields });

export const claude = (fields = {}, headers = {}) =>
  post(MESSAGES, { model: 'claude-sonnet-4-5', max_tokens: 100, messages: HELLO, ...fields }, headers);
