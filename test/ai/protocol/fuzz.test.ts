import fc from 'fast-check';
import { expect, it } from 'vitest';
import { priceBook } from '../../../src/ai/cost/book.js';
import { costOf } from '../../../src/ai/cost/cost.js';
import { maxCostOf } from '../../../src/ai/cost/hold.js';
import { classify, classifyEmbedded } from '../../../src/ai/protocol/outcome.js';
import { readLimits } from '../../../src/ai/protocol/readings.js';
import { tapBody } from '../../../src/ai/protocol/tap.js';
import { CHAT, GENERATE, MESSAGES, NOW, post, RESPONSES, rewritten } from './support.js';

const RUNS = { seed: 5, numRuns: 1500 };
const price = priceBook({ provider: 'anthropic' }).find('', 'claude-sonnet-4-5', NOW);
const among = (words) => fc.constantFrom(...words.trim().split(/\s+/));
const path = fc.constantFrom(CHAT, MESSAGES, RESPONSES, GENERATE, '/v1/completions', '/v1/embeddings');

const text = fc
  .array(
    fc.oneof(
      among(
        '0 1 -1 1.5 . 1e999 99999999999999999999 1796126400000 s ms h , ; = " "a" ;q= ;r= ;w= ;t= limit= PerDay Tokens',
      ),
      fc.constantFrom(
        'try again in ',
        'on tokens per min (TPM): Limit ',
        ', Requested ',
        'Mon, 02 Mar 0001 10:00:00 GMT',
      ),
      among(
        '9999-12-31T00:00:00Z data:application/pdf;base64, base64 image document error message_start priority',
      ),
      fc.string({ unit: 'binary', maxLength: 3 }),
    ),
    { maxLength: 4 },
  )
  .map((pieces) => pieces.join(''));

/** JSON that uses the fields which a parser looks for, with values of every wrong kind. */
function jsonWith(fields) {
  const key = among(`${fields} type toString valueOf __proto__`);
  return fc.letrec((tie) => ({
    value: fc.oneof(
      { maxDepth: 4 },
      text,
      fc.integer({ min: -2, max: 500 }),
      fc.constantFrom(null, true, 0.5, 1e308),
      fc.array(tie('value'), { maxLength: 3 }),
      tie('object'),
      tie('object'),
    ),
    object: fc.dictionary(key, tie('value'), { maxKeys: 5 }),
  })).object;
}

function expectSaneNumbers(value) {
  JSON.stringify(value, (key, item) => {
    if (typeof item === 'number' && !(item >= 0 && item < Infinity)) throw new Error(`${key} is ${item}`);
    return item;
  });
}

const headers = fc.dictionary(
  among(`date retry-after retry-after-ms ratelimit ratelimit-policy x-ratelimit-limit x-ratelimit-reset
    x-ratelimit-limit-tokens x-ratelimit-remaining-tokens x-ratelimit-reset-tokens x-ratelimit-renewalperiod-tokens
    x-ratelimit-limit-req-0-second anthropic-ratelimit-tokens-limit anthropic-ratelimit-tokens-reset`),
  fc.oneof(text, fc.nat(100).map(String), fc.array(text, { maxLength: 2 })),
);

it('reads any request', () => {
  const body =
    jsonWith(`messages content parts contents input prompt tools role source data image_url file file_data audio
    inlineData mimeType n max_tokens max_uses generationConfig stream stream_options cache_control service_tier prediction`);
  fc.assert(
    fc.property(
      fc.oneof(
        path,
        path,
        fc.tuple(text, path, text).map((parts) => parts.join('')),
      ),
      body,
      (url, json) => {
        const request = post(url, { model: 'm', ...json });
        expectSaneNumbers([request.estimate, request.extras, request.outputCap, maxCostOf(price, request)]);
        expect(request.estimate.maxInputTokens).toBeGreaterThanOrEqual(request.estimate.inputTokens);
        const changed = rewritten(request, { outputCap: 9, streamUsage: true });
        if (changed === undefined) return;
        expect(post(url, changed)).toMatchObject({
          outputCap: request.outputCap ?? 9,
          lacksStreamUsage: false,
        });
      },
    ),
    RUNS,
  );
});

it('reads any headers and any error', () => {
  const body = jsonWith(
    'error message code status details violations quotaId quotaValue retryDelay metadata headers X-RateLimit-Limit',
  );
  fc.assert(
    fc.property(fc.constantFrom(400, 402, 413, 429, 429, 503), headers, body, (status, headers, json) => {
      const outcome = classify({ status, headers, body: JSON.stringify(json) }, NOW);
      const readings = [...readLimits(headers, NOW), ...outcome.readings];
      expectSaneNumbers([outcome, readings, classifyEmbedded(json, NOW)]);
      for (const { remaining = 0, limit = Infinity } of readings)
        expect(remaining).toBeLessThanOrEqual(limit);
    }),
    RUNS,
  );
});

it('taps any body, and relays it unchanged', () => {
  const counts =
    jsonWith(`prompt_tokens completion_tokens total_tokens input_tokens output_tokens prompt_tokens_details
    cached_tokens audio_tokens cost iterations promptTokenCount totalTokenCount cachedContentTokenCount`);
  const event = fc
    .tuple(jsonWith('choices delta candidates error response message'), counts)
    .map(([json, usage]) =>
      JSON.stringify({
        ...json,
        usage: { input_tokens: 9, output_tokens: 9, ...usage },
        usageMetadata: usage,
      }),
    );
  const chunk = fc.oneof(
    event,
    event.map((json) => `data: ${json}\n\n`),
    text,
    among('{ [ ] } \\ data:'),
    fc.uint8Array(),
  );
  fc.assert(
    fc.property(
      path,
      fc.boolean(),
      fc.constantFrom('text/event-stream', 'application/json'),
      fc.array(chunk, { maxLength: 4 }),
      (url, stream, type, chunks) => {
        const tap = tapBody(post(url, { model: 'm', stream }), { 'content-type': type });
        for (const bytes of chunks.map((each) => Buffer.from(each))) expect(tap.push(bytes)).toBe(bytes);
        expect(tap.end()).toHaveLength(0);
        if (tap.usage !== undefined) expectSaneNumbers([tap.usage, costOf(price, tap.usage)]);
      },
    ),
    { ...RUNS, numRuns: 800 },
  );
});
