import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import { JsonSkimmer } from '../../../src/ai/protocol/json-skimmer.js';
import { tapBody } from '../../../src/ai/protocol/tap.js';
import { addText, emptySize } from '../../../src/ai/protocol/text-size.js';
import { limitTokens, usageOf } from '../../../src/ai/protocol/usage.js';
import { chat, claude, GENERATE, post, RESPONSES } from './support.js';

const SSE = 'text/event-stream';
const JSON_TYPE = 'application/json';
const sse = (events, eol = '\n') =>
  events
    .map((event) => `data: ${typeof event === 'string' ? event : JSON.stringify(event)}${eol}${eol}`)
    .join('');
const delta = (fields, more = {}) => ({
  choices: [{ delta: fields, finish_reason: null }],
  usage: null,
  ...more,
});
const streamedChat = chat({ stream: true });
const streamedGemini = post('/v1beta/models/gemini-2.5-flash:streamGenerateContent', {});
const streamedResponses = post(RESPONSES, { model: 'm', stream: true });

/** Feeds `text` to a tap in chunks whose sizes repeat `sizes`. */
function feed(request, type, text, { sizes = [Infinity], hideUsage = false, end = true } = {}) {
  const tap = tapBody(request, { 'content-type': type }, { hideUsage });
  const bytes = Buffer.from(text);
  const relayed = [];
  for (let at = 0, turn = 0; at < bytes.length; turn++) {
    const size = sizes[turn % sizes.length];
    relayed.push(tap.push(bytes.subarray(at, at + size)));
    at += size;
  }
  if (end) relayed.push(tap.end());
  return { tap, relayed: Buffer.concat(relayed).toString() };
}

function run(request, type, text, options = {}) {
  const { tap, relayed } = feed(request, type, text, options);
  const { opening, error, usage, final } = tap;
  return { opening, error, usage, final, relayed };
}

const anySplit = (check) =>
  fc.assert(fc.property(fc.array(fc.integer({ min: 1, max: 90 }), { minLength: 1 }), check), {
    seed: 2,
    numRuns: 40,
    examples: [[[1]], [[Infinity]]],
  });

const chatUsage = {
  prompt_tokens: 100,
  completion_tokens: 20,
  prompt_tokens_details: { cached_tokens: 60, cache_write_tokens: 10 },
  completion_tokens_details: { reasoning_tokens: 5 },
};
const chatRead = {
  inputTokens: 30,
  cacheReadTokens: 60,
  cacheWriteTokens: 10,
  outputTokens: 20,
  reasoningTokens: 5,
};
const chatEvents = [delta({ role: 'assistant' }), delta({ content: 'สวัสดี "usage":{' })];
const geminiEvents = [
  {
    candidates: [{ content: { parts: [{ text: 'a]}"\\' }] } }],
    usageMetadata: { promptTokenCount: 50, cachedContentTokenCount: 20 },
  },
  {
    candidates: [{ finishReason: 'STOP' }],
    usageMetadata: { candidatesTokenCount: 4, thoughtsTokenCount: 6 },
  },
];
const geminiRead = { inputTokens: 30, cacheReadTokens: 20, outputTokens: 10, reasoningTokens: 6 };
const claudeStart = {
  type: 'message_start',
  message: {
    usage: {
      input_tokens: 5,
      output_tokens: 1,
      cache_read_input_tokens: 900,
      cache_creation_input_tokens: 70,
      cache_creation: { ephemeral_1h_input_tokens: 30 },
    },
  },
};
const small = { prompt_tokens: 7, completion_tokens: 2 };

it.each([
  ['chat', chat(), JSON_TYPE, `\n\n${JSON.stringify({ choices: [], usage: chatUsage })}`, chatRead],
  [
    'a chat stream',
    streamedChat,
    SSE,
    `: hi\n\n${sse([...chatEvents, { choices: [], usage: chatUsage }, '[DONE]'])}`,
    chatRead,
  ],
  [
    'Groq',
    streamedChat,
    SSE,
    sse([...chatEvents, delta({}, { x_groq: { usage: small } }), '[DONE]']),
    { inputTokens: 7, outputTokens: 2 },
  ],
  [
    'OpenRouter',
    streamedChat,
    SSE,
    sse([delta({}, { usage: { ...small, cost: 0.5 } }), '[DONE]']),
    { inputTokens: 7, outputTokens: 2, statedUsd: 0.5 },
  ],
  [
    'thinking seen only in the total',
    chat(),
    JSON_TYPE,
    JSON.stringify({ usage: { ...small, total_tokens: 20 } }),
    { inputTokens: 7, outputTokens: 13, reasoningTokens: 11 },
  ],
  [
    'DeepSeek',
    chat(),
    JSON_TYPE,
    JSON.stringify({ usage: { ...small, prompt_cache_hit_tokens: 4 } }),
    { inputTokens: 3, cacheReadTokens: 4, outputTokens: 2 },
  ],
  [
    'a Responses stream',
    streamedResponses,
    SSE,
    sse([
      { type: 'response.created', response: { usage: null, error: null } },
      {
        type: 'response.completed',
        response: {
          output: [{ type: 'web_search_call' }, { type: 'web_search_call', action: { type: 'open_page' } }],
          service_tier: 'flex',
          usage: { input_tokens: 9, output_tokens: 3 },
        },
      },
    ]),
    { inputTokens: 9, outputTokens: 3, webSearches: 1, serviceTier: 'flex' },
  ],
  [
    'an Anthropic stream',
    claude({ stream: true }),
    SSE,
    sse([
      claudeStart,
      {
        type: 'message_delta',
        usage: {
          input_tokens: 8,
          cache_read_input_tokens: null,
          output_tokens: 40,
          server_tool_use: { web_search_requests: 2 },
        },
      },
    ]),
    {
      inputTokens: 8,
      cacheReadTokens: 900,
      cacheWriteTokens: 40,
      cacheWrite1hTokens: 30,
      outputTokens: 40,
      webSearches: 2,
    },
  ],
  [
    'Gemini',
    post(GENERATE, {}),
    JSON_TYPE,
    JSON.stringify(geminiEvents[0]),
    { inputTokens: 30, cacheReadTokens: 20 },
  ],
  ['Gemini with CRLF', streamedGemini, SSE, sse(geminiEvents, '\r\n'), geminiRead],
  ["Gemini's array", streamedGemini, JSON_TYPE, JSON.stringify(geminiEvents, null, 2), geminiRead],
])('reads the usage of %s, however it is split', (_, request, type, text, usage) => {
  anySplit((sizes) => {
    expect(run(request, type, text, { sizes })).toEqual({
      opening: 'content',
      usage: usageOf(usage),
      final: true,
      relayed: text,
    });
  });
});

it("counts cache writes, and not reads, in the limiter's units", () => {
  expect(limitTokens(usageOf(chatRead))).toEqual({ inputTokens: 40, outputTokens: 20, tokens: 60 });
});

it.each([
  ['a cut Anthropic stream', claude({ stream: true }), SSE, sse([claudeStart])],
  ['a cut Gemini stream', streamedGemini, SSE, sse(geminiEvents.slice(0, 1))],
  [
    'a finish with no usage',
    streamedGemini,
    SSE,
    sse([geminiEvents[0], { candidates: [{ finishReason: 'STOP' }] }]),
  ],
  ['a running usage', streamedChat, SSE, sse([delta({ content: 'a' }, { usage: small })])],
  ['a stream with no usage', streamedChat, SSE, sse([...chatEvents, '[DONE]'])],
  [
    'a background response',
    post(RESPONSES, { model: 'm' }),
    JSON_TYPE,
    JSON.stringify({ status: 'queued', usage: small }),
  ],
  ['a usage of zeros', chat(), JSON_TYPE, '{"usage":{"prompt_tokens":0,"completion_tokens":0}}'],
  ['a negative usage', chat(), JSON_TYPE, '{"usage":{"prompt_tokens":5,"completion_tokens":-9}}'],
  ['a cut body', chat(), JSON_TYPE, '{"usage":{"prompt_tokens":5,"completion_tokens":1'],
])('does not trust %s', (_, request, type, text) => {
  expect(run(request, type, text).final).toBe(false);
});

it("reads Gemini's events the same whether they arrive together or one at a time", () => {
  const rarely = (value) => fc.constantFrom(undefined, undefined, undefined, undefined, value);
  const event = fc.record({
    candidates: fc.tuple(
      fc.record({
        content: fc.constantFrom('a', '12"', '\\').map((text) => ({ parts: [{ text }] })),
        finishReason: rarely('STOP'),
        groundingMetadata: rarely({ webSearchQueries: ['a'] }),
      }),
    ),
    usageMetadata: fc.record({
      promptTokenCount: fc.nat(3),
      candidatesTokenCount: fc.integer({ min: 1, max: 200 }),
      thoughtsTokenCount: rarely(7),
    }),
  });
  const request = post('/v1beta/models/gemini-2.5-flash:streamGenerateContent', {
    generationConfig: { candidateCount: 2 },
  });
  fc.assert(
    fc.property(fc.array(event), fc.boolean(), (events, fails) => {
      const errors = fails ? [{ error: { code: 503 } }, { error: { code: 500 } }] : [];
      const text = sse([...events, ...errors], '\r\n');
      const sizes = text.split(/(?<=\r\n\r\n)/).map(({ length }) => length);
      expect(run(request, SSE, text, { end: false })).toEqual(run(request, SSE, text, { sizes, end: false }));
    }),
    { seed: 1, numRuns: 200 },
  );
});

it.each([
  [streamedChat, (content) => delta({ content }), { choices: [{ delta: {}, finish_reason: 'length' }] }],
  [claude({ stream: true }), (text) => ({ delta: { text } }), { delta: { stop_reason: 'max_tokens' } }],
  [
    streamedGemini,
    (text) => ({ candidates: [{ content: { parts: [{ text }] } }] }),
    { candidates: [{ finishReason: 'MAX_TOKENS' }] },
  ],
  [
    streamedResponses,
    (delta) => ({ type: 'response.output_text.delta', delta }),
    {
      type: 'response.incomplete',
      response: { output: [{ text: 'Said before' }], incomplete_details: { reason: 'max_output_tokens' } },
    },
  ],
])('sees the text of a stream and why it stopped, however it is split (%#)', (request, saying, finish) => {
  const texts = ['สวัสดี 😀', '"finish_reason":"stop"', 'a\\\n'];
  const size = emptySize();
  for (const text of texts) addText(size, text);
  anySplit((sizes) => {
    const outputOf = (...more) =>
      feed(request, SSE, sse([...texts.map(saying), ...more]), { sizes }).tap.output;
    expect(outputOf()).toMatchObject({ tokens: size.likelyTokens, ended: false, reachedCap: false });
    expect(outputOf(finish)).toMatchObject({ tokens: size.likelyTokens, ended: true, reachedCap: true });
  });
});

describe('how a stream opens', () => {
  const failure = { type: 'error', error: { type: 'overloaded_error' } };

  it.each([
    [streamedChat, [{ choices: [] }, delta({ role: 'assistant', content: '' })], delta({ tool_calls: [{}] })],
    [claude({ stream: true }), [claudeStart, { type: 'ping' }], { type: 'content_block_start' }],
    [
      streamedResponses,
      [{ type: 'response.created', response: { error: null } }],
      { type: 'response.output_item.added' },
    ],
    [streamedGemini, [], geminiEvents[0]],
  ])('tells an early error from a late one (%#)', (request, preamble, content) => {
    const followedBy = (...events) => run(request, SSE, sse([...preamble, ...events]), { end: false });
    expect(followedBy().opening).toBe('pending');
    expect(followedBy(failure, content)).toMatchObject({ opening: 'error', error: failure });
    expect(followedBy(content, failure)).toMatchObject({ opening: 'content', error: failure });
  });

  it.each([
    [
      streamedResponses,
      SSE,
      sse([{ type: 'response.failed', response: { error: { code: 'server_error' } } }]),
    ],
    [streamedChat, SSE, 'event: error\ndata: it broke\n\n'],
    [streamedChat, SSE, JSON.stringify(failure)],
    [chat(), JSON_TYPE, JSON.stringify(failure)],
  ])('finds an error in any wrapping (%#)', (request, type, text) => {
    expect(run(request, type, text).opening).toBe('error');
  });

  it('takes an empty error for none', () => {
    expect(run(chat(), JSON_TYPE, '{"error":{"code":0,"message":""}}').opening).toBe('content');
  });

  it('stops pending after endless comments', () => {
    expect(run(streamedChat, SSE, ': wait\n\n'.repeat(40_000), { end: false }).opening).toBe('content');
  });
});

describe('hiding the usage that we asked for', () => {
  it.each(['\n', '\r\n'])('removes that event and no other byte (%j)', (eol) => {
    const before = `: hi${eol}${eol}${sse([{ choices: [], usage: null }, ...chatEvents, delta({}, { usage: small })], eol)}`;
    const done = sse(['[DONE]'], eol);
    const text = before + sse([{ choices: [], usage: chatUsage }], eol) + done;
    anySplit((sizes) => {
      const result = run(streamedChat, SSE, text, { sizes, hideUsage: true });
      expect(result).toMatchObject({ relayed: before + done, usage: chatRead, final: true });
    });
  });

  it('relays half an event once it is known to be content, and the rest at the end', () => {
    const half = 'data: {"choices":[{"delta":{"content":"He';
    expect(run(streamedChat, SSE, half, { hideUsage: true, end: false }).relayed).toBe(half);
    expect(run(streamedChat, SSE, 'data: {"id', { hideUsage: true }).relayed).toBe('data: {"id');
  });
});

describe('large bodies', () => {
  it('reads the usage after megabytes of embeddings', () => {
    const data = Array.from({ length: 200 }, (_, index) => ({
      index,
      embedding: Array(1536).fill(-0.012345678),
    }));
    const text = JSON.stringify({ data, usage: { prompt_tokens: 800, total_tokens: 800 } });
    const result = run(post('/v1/embeddings', { model: 'm' }), JSON_TYPE, text, { sizes: [16_384] });
    expect(result).toMatchObject({ final: true, usage: { inputTokens: 800, outputTokens: 0 } });
  });

  it('keeps little of a large object', () => {
    const kept = [];
    const large = { text: 'é\\"'.repeat(1e5), list: Array(1e5).fill({ a: [1, 'b'] }), last: { n: 1 } };
    new JsonSkimmer((json) => kept.push(json)).push(JSON.stringify(large));
    expect(kept[0].length).toBeLessThan(140_000);
    expect(JSON.parse(kept[0]).last).toEqual({ n: 1 });
  });

  it('keeps all of a small one, however it is split', () => {
    const objects = fc.array(fc.dictionary(fc.string(), fc.jsonValue()));
    fc.assert(
      fc.property(objects, fc.integer({ min: 1, max: 20 }), (values, size) => {
        const kept = [];
        const skimmer = new JsonSkimmer((json) => kept.push(json));
        const text = JSON.stringify(values);
        for (let at = 0; at < text.length; at += size) skimmer.push(text.slice(at, at + size));
        expect(kept).toEqual(values.map((value) => JSON.stringify(value)));
      }),
      { seed: 3, numRuns: 200 },
    );
  });
});

it('sees Gemini finish when the reason is a number, as it is with enum-encoding=int', () => {
  const { usageMetadata } = geminiEvents[1];
  const events = [geminiEvents[0], { candidates: [{ finishReason: 1 }] }, { usageMetadata }];
  expect(run(streamedGemini, SSE, sse(events)).final).toBe(true);
});
