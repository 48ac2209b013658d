// With no faults the count is the bill: through the official SDKs, on a real socket, at the bundled prices.

import Anthropic from '@anthropic-ai/sdk';
import { GoogleGenAI } from '@google/genai';
import OpenAI from 'openai';
import { budget, memoryStore } from 'tokenweir';
import { paced } from 'tokenweir/ai';
import { startSandbox } from 'tokenweir/testing';
import { expect, it, onTestFinished } from 'vitest';
import { until } from '../../support/until.js';

/** The providers' published prices, for the sandbox's own bill. */
const PRICES = {
  'gpt-4.1': { input: 2, output: 8, cacheRead: 0.5 },
  'text-embedding-3-small': { input: 0.02, output: 0 },
  'gpt-image-2': { input: 5, output: 30 },
  'dall-e-3': { input: 0, output: 0, perUnit: 0.04 },
  'tts-1': { input: 0, output: 0, perUnit: 15e-6 },
  'gpt-4o-mini-tts': { input: 0.6, output: 12 },
  'whisper-1': { input: 0, output: 0, perUnit: 0.0001 },
  'gpt-4o-transcribe': { input: 2.5, output: 10 },
  'claude-opus-5-6': { input: 4, output: 20, cacheRead: 0.2, cacheWrite: 5 },
  'gemini-4-neon': { input: 3, output: 15, cacheRead: 0.15 },
  'text-embedding-005': { input: 0.1, output: 0 },
  'rerank-v3.5': { input: 0, output: 0, perUnit: 0.002 },
  'rerank-2.5': { input: 0.05, output: 0 },
  llama: { input: 1, output: 1 },
};

const text = 'A long prompt, which is worth caching. '.repeat(200);
const messages = [{ role: 'user', content: text }];
const file = (name) => new File(['x'.repeat(320_000)], name);
const gpt = { model: 'gpt-4.1' };
const claude = { model: 'claude-opus-5-6', max_tokens: 100, messages, cache_control: { type: 'ephemeral' } };
const neon = { model: 'gemini-4-neon' };

async function drain(stream) {
  for await (const _ of await stream);
}

async function untilDone(started, poll) {
  const { id } = await started;
  await until(async () => expect((await poll(id)).status).toBe('completed'));
}

const CALLS = {
  openai: {
    chat: ({ openai }) => openai.chat.completions.create({ ...gpt, messages }),
    'a chat stream': ({ openai }) =>
      drain(openai.chat.completions.create({ ...gpt, messages, stream: true })),
    'a chat stream that is left at finish_reason': async ({ openai }) => {
      for await (const { choices } of await openai.chat.completions.create({
        ...gpt,
        messages,
        stream: true,
      }))
        if (choices[0]?.finish_reason) break;
    },
    responses: ({ openai }) => openai.responses.create({ ...gpt, input: text }),
    'a Responses stream': ({ openai }) => openai.responses.stream({ ...gpt, input: text }).finalResponse(),
    'a background response': ({ openai }) =>
      untilDone(openai.responses.create({ ...gpt, input: text, background: true }), (id) =>
        openai.responses.retrieve(id),
      ),
    compact: ({ openai }) => openai.responses.compact({ ...gpt, input: text }),
    embeddings: ({ openai }) => openai.embeddings.create({ model: 'text-embedding-3-small', input: text }),
    images: ({ openai }) => openai.images.generate({ model: 'gpt-image-2', prompt: 'A weir', n: 2 }),
    'an image stream': ({ openai }) =>
      drain(openai.images.generate({ model: 'gpt-image-2', prompt: 'A weir', stream: true })),
    'an edit of an image': ({ openai }) =>
      openai.images.edit({ model: 'gpt-image-2', prompt: 'Flood it', image: [file('a.png'), file('b.png')] }),
    'images by the picture': ({ openai }) => openai.images.generate({ model: 'dall-e-3', prompt: 'A weir' }),
    'speech by the character': async ({ openai }) =>
      (await openai.audio.speech.create({ model: 'tts-1', voice: 'ash', input: 'สวัสดี' })).arrayBuffer(),
    'speech by the token': async ({ openai }) =>
      (
        await openai.audio.speech.create({
          model: 'gpt-4o-mini-tts',
          voice: 'ash',
          input: 'Hello there',
          stream_format: 'sse',
        })
      ).text(),
    'a transcript by the second': ({ openai }) =>
      openai.audio.transcriptions.create({ model: 'whisper-1', file: file('a.wav') }),
    'a transcript stream': ({ openai }) =>
      drain(
        openai.audio.transcriptions.create({ model: 'gpt-4o-transcribe', file: file('a.wav'), stream: true }),
      ),
  },
  anthropic: {
    messages: ({ anthropic }) => anthropic.messages.create(claude),
    'a stream': ({ anthropic }) => anthropic.messages.stream(claude).finalMessage(),
  },
  gemini: {
    generateContent: ({ gemini }) => gemini.models.generateContent({ ...neon, contents: text }),
    'a stream': ({ gemini }) => drain(gemini.models.generateContentStream({ ...neon, contents: text })),
    interactions: ({ gemini }) => gemini.interactions.create({ ...neon, input: text }),
    'an Interactions stream': ({ gemini }) =>
      drain(gemini.interactions.create({ ...neon, input: text, stream: true })),
    'a background interaction': ({ gemini }) =>
      untilDone(gemini.interactions.create({ ...neon, input: text, background: true }), (id) =>
        gemini.interactions.get(id),
      ),
    "Vertex's embeddings": ({ post }) =>
      post('/v1/projects/p/locations/l/publishers/google/models/text-embedding-005:predict', {
        instances: Array(40).fill({ content: 'A weir' }),
      }),
  },
  cohere: {
    rerank: ({ post }) =>
      post('/v2/rerank', { model: 'rerank-v3.5', query: 'weir', documents: Array(150).fill('A dam') }),
  },
  voyageai: {
    rerank: ({ post }) =>
      post('/v1/rerank', { model: 'rerank-2.5', query: 'weir', documents: ['A dam', 'A lock'] }),
  },
  compatible: {
    "Ollama's chat": ({ post }) => post('/api/chat', { model: 'llama', messages }),
    "Ollama's generate": ({ post }) => post('/api/generate', { model: 'llama', prompt: text, stream: false }),
    "Ollama's embed": ({ post }) => post('/api/embed', { model: 'llama', input: [text] }),
  },
};

async function clients(provider) {
  const sandbox = await startSandbox({
    firstTokenMs: 5,
    perTokenMs: 0,
    usageDelayMs: 20,
    promptCache: true,
    prices: (model) => PRICES[model],
  });
  onTestFinished(() => sandbox.close());
  const options = paced({
    provider,
    prices: { llama: 1 },
    store: memoryStore(),
    limits: { spend: budget({ limit: 100 }) },
  });
  const { fetch } = options;
  const apiKey = 'test';
  return {
    sandbox,
    fetch,
    openai: new OpenAI({ ...options, apiKey, baseURL: `${sandbox.url}/v1` }),
    anthropic: new Anthropic({ ...options, apiKey, baseURL: sandbox.url }),
    gemini: new GoogleGenAI({ apiKey, vertexai: false, httpOptions: { baseUrl: sandbox.url, fetch } }),
    post: async (path, body) =>
      (await fetch(sandbox.url + path, { method: 'POST', body: JSON.stringify(body) })).text(),
  };
}

it.each(
  Object.entries(CALLS).flatMap(([provider, calls]) =>
    Object.entries(calls).map((call) => [provider, ...call]),
  ),
)('%s: %s', async (provider, _, call) => {
  const made = await clients(provider);
  // The second call reads the cache.
  for (const _ of [1, 2]) await call(made);
  await until(() => expect(made.fetch.stats().open).toBe(0));
  const { usd, admitted } = made.sandbox.stats();
  expect([admitted, usd > 0]).toEqual([2, true]);
  expect(made.fetch.stats()).toMatchObject({
    usd: expect.closeTo(usd, 12),
    estimatedUsd: 0,
    unpricedCalls: 0,
  });
});

it('lets moderation through for nothing', async () => {
  const { openai, fetch } = await clients('openai');
  await openai.moderations.create({ input: 'Hello' });
  expect(fetch.stats()).toMatchObject({ failed: 0, usd: 0, unpricedCalls: 0 });
});

it('estimates a transcript and a recording that have no place for usage', async () => {
  const { openai, fetch, sandbox } = await clients('openai');
  await openai.audio.transcriptions.create({
    model: 'whisper-1',
    file: file('a.wav'),
    response_format: 'text',
  });
  expect(fetch.stats().estimatedUsd).toBeCloseTo(sandbox.stats().usd, 9);
  await (
    await openai.audio.speech.create({
      model: 'gpt-4o-mini-tts',
      voice: 'ash',
      input: 'Hello there, how are you?',
    })
  ).arrayBuffer();
  expect(fetch.stats().estimatedUsd / sandbox.stats().usd).toSatisfy((ratio) => ratio >= 1 && ratio < 2);
});
