import { createSandbox, manualClock } from 'tokenweir/testing';
import { expect, it } from 'vitest';
import { priceBook } from '../../../src/ai/cost/book.js';
import { costOf } from '../../../src/ai/cost/cost.js';
import { maxCostOf } from '../../../src/ai/cost/hold.js';
import { classify } from '../../../src/ai/protocol/outcome.js';
import { readLimits } from '../../../src/ai/protocol/readings.js';
import { tapBody } from '../../../src/ai/protocol/tap.js';
import { CHAT, GENERATE, HELLO, MESSAGES, NOW, post, RESPONSES, rewritten } from './support.js';

// The sandbox shares no code with these readers, so each checks the other.
const sandboxWith = (options) =>
  createSandbox({ clock: manualClock(NOW), firstTokenMs: 0, perTokenMs: 0, ...options });

async function send(sandbox, path, body) {
  const response = await sandbox.fetch(sandbox.url + path, {
    method: 'POST',
    headers: { authorization: 'Bearer test' },
    body: typeof body === 'string' ? body : JSON.stringify(body),
  });
  return { response, status: response.status, headers: Object.fromEntries(response.headers) };
}

const STREAM = '/v1beta/models/g:streamGenerateContent';
const contents = [{ parts: [{ text: 'สวัสดีครับ' }] }];

it.each([
  [CHAT, { messages: HELLO }],
  [CHAT, { messages: HELLO, stream: true }],
  [RESPONSES, { input: 'Hello' }],
  [RESPONSES, { input: 'Hello', stream: true }],
  ['/v1/embeddings', { input: ['Hello', 'there'] }],
  [MESSAGES, { messages: HELLO }],
  [MESSAGES, { messages: HELLO, stream: true }],
  [GENERATE, { contents }],
  [STREAM, { contents }],
  [`${STREAM}?alt=sse`, { contents }],
])('%s %j costs what the sandbox bills, and no more than its hold', async (path, fields) => {
  const sandbox = sandboxWith({
    splitChunks: true,
    sizes: { output: 40, thinking: 10 },
    prices: { input: 2, output: 8 },
  });
  const asked = post(path, { model: 'm', ...fields });
  const body = rewritten(asked, { outputCap: 40, streamUsage: true }) ?? asked.body.text;
  const request = post(path, body);
  const { response, headers } = await send(sandbox, path, body);
  const tap = tapBody(request, headers);
  for await (const chunk of response.body) tap.push(chunk);
  tap.end();

  const price = priceBook({ prices: { '*': { input: 2, output: 8 } } }).find('', 'm', NOW);
  expect(tap.final).toBe(true);
  expect(costOf(price, tap.usage)).toBeCloseTo(sandbox.stats().usd, 12);
  expect(maxCostOf(price, request)).toBeGreaterThanOrEqual(sandbox.stats().usd);
});

it.each(['openai', 'azure', 'azure-seconds', 'anthropic', 'mistral', 'ietf', 'ietf-12'])(
  'learns a limit and its window from %s headers',
  async (family) => {
    const sandbox = sandboxWith({ headers: family, limits: { requestsPerMinute: 30 } });
    const { headers } = await send(sandbox, CHAT, { model: 'm', messages: HELLO });
    expect(readLimits(headers, NOW)).toMatchObject([
      { unit: 'requests', limit: 30, remaining: 29, windowMs: 60_000 },
    ]);
  },
);

it.each(['openai', 'azure', 'anthropic', 'gemini', 'groq', 'openrouter', 'mistral', 'cerebras', 'plain'])(
  "takes %s's 429 as throttling, and states no wait that is too short",
  async (errors) => {
    const sandbox = sandboxWith({ errors, limits: { requestsPerMinute: 1 } });
    await send(sandbox, CHAT, { model: 'm', messages: HELLO });
    const { response, status, headers } = await send(sandbox, CHAT, { model: 'm', messages: HELLO });
    const { kind, waitMs = 60_000 } = classify({ status, headers, body: await response.text() }, NOW);
    expect(kind).toBe('throttled');
    expect(waitMs).toBeGreaterThanOrEqual(60_000);
  },
);
