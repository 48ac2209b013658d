import { createOpenAI } from '@ai-sdk/openai';
import Anthropic from '@anthropic-ai/sdk';
import { GoogleGenAI } from '@google/genai';
import { generateText, streamText } from 'ai';
import OpenAI, { AzureOpenAI } from 'openai';
import { budget, memoryStore } from 'tokenweir';
import { paced, pacedFetch } from 'tokenweir/ai';
import { startSandbox } from 'tokenweir/testing';
import { describe, expect, it, onTestFinished } from 'vitest';
import { freePort } from '../../support/port.js';

const apiKey = 'sk-dummy';
const messages = [{ role: 'user' as const, content: 'Hello' }];
/** Fetches with no store share what they learn of an address, and a later test's server may get the same port. */
const retrying = (retry = { baseDelay: 1 }) => ({ store: memoryStore(), retry });

async function provider(options = {}) {
  const sandbox = await startSandbox({
    firstTokenMs: 0,
    perTokenMs: 0,
    splitChunks: true,
    gzip: true,
    ...options,
  });
  onTestFinished(() => sandbox.close());
  return sandbox;
}

async function countOf(stream) {
  let count = 0;
  for await (const _ of stream) count++;
  return count;
}

function expectSameUsage(fetch, sandbox, calls) {
  const { inputTokens, outputTokens } = sandbox.stats();
  expect(outputTokens).toBeGreaterThan(0);
  expect(fetch.stats()).toMatchObject({ calls, failed: 0, open: 0, inputTokens, outputTokens });
}

describe('the official clients', () => {
  it('openai: chat, Responses and embeddings', async () => {
    const sandbox = await provider({ faults: [500, undefined, 'stream-error'] });
    const options = paced({ ...retrying(), provider: 'openai' });
    const openai = new OpenAI({ apiKey, baseURL: `${sandbox.url}/v1`, ...options });
    const model = 'gpt-4.1';
    expect(
      (await openai.chat.completions.create({ model, messages })).choices[0].message.content,
    ).toBeTruthy();
    for await (const chunk of await openai.chat.completions.create({ model, messages, stream: true })) {
      expect(chunk.choices).toHaveLength(1);
    }
    expect((await openai.responses.create({ model, input: 'Hello' })).output_text).toBeTruthy();
    expect(
      await countOf(await openai.responses.create({ model, input: 'Hello', stream: true })),
    ).toBeGreaterThan(3);
    expect(options.fetch.stats().usd).toBeCloseTo(sandbox.stats().usd, 9);
    expect(
      (await openai.embeddings.create({ model: 'text-embedding-3-small', input: 'Hello' })).data,
    ).toHaveLength(1);
    expectSameUsage(options.fetch, sandbox, 5);
  });

  it('openai on Azure, where the deployment is the model', async () => {
    const sandbox = await provider();
    const options = paced();
    const azure = new AzureOpenAI({
      apiKey,
      baseURL: `${sandbox.url}/openai`,
      apiVersion: '2024-10-21',
      deployment: 'prod',
      ...options,
    });
    await azure.chat.completions.create({ model: 'gpt-4.1', messages });
    expect(Object.keys(options.fetch.stats().models)).toEqual(['prod']);
  });

  it('@anthropic-ai/sdk, with an error that opens a stream', async () => {
    const sandbox = await provider({ faults: [529, undefined, 'stream-error'] });
    const options = paced(retrying());
    const anthropic = new Anthropic({ apiKey, authToken: null, baseURL: sandbox.url, ...options });
    const request = { model: 'claude-test', max_tokens: 100, messages };
    expect((await anthropic.messages.create(request)).usage.output_tokens).toBe(20);
    expect(await anthropic.messages.stream(request).finalText()).toBeTruthy();
    expect(
      (await anthropic.messages.countTokens({ model: request.model, messages })).input_tokens,
    ).toBeGreaterThan(0);
    expectSameUsage(options.fetch, sandbox, 3);
  });

  it('@google/genai', async () => {
    const sandbox = await provider({ faults: [503] });
    const fetch = pacedFetch(retrying());
    const { models } = new GoogleGenAI({
      apiKey,
      vertexai: false,
      httpOptions: { baseUrl: sandbox.url, fetch },
    });
    const request = { model: 'gemini-2.5-flash', contents: 'Hello' };
    expect((await models.generateContent(request)).text).toBeTruthy();
    expect(await countOf(await models.generateContentStream(request))).toBeGreaterThan(1);
    expectSameUsage(fetch, sandbox, 2);
  });

  it("Vercel's ai", async () => {
    const sandbox = await provider();
    const fetch = pacedFetch();
    const openai = createOpenAI({ apiKey, baseURL: `${sandbox.url}/v1`, fetch });
    expect((await generateText({ model: openai('gpt-4.1'), prompt: 'Hello' })).text).toBeTruthy();
    expect(await streamText({ model: openai.chat('gpt-4.1'), prompt: 'Hello' }).text).toBeTruthy();
    expectSameUsage(fetch, sandbox, 2);
  });

  it("does not multiply our retries with an SDK's own", async () => {
    const sandbox = await provider({
      faults: () => ({ status: 503, headers: { 'retry-after-ms': '1' }, body: {} }),
    });
    const settings = { apiKey, baseURL: `${sandbox.url}/v1`, fetch: pacedFetch(retrying(2)) };
    await expect(new OpenAI(settings).chat.completions.create({ model: 'a', messages })).rejects.toThrow(
      '503',
    );
    expect(sandbox.stats().received).toBe(3);
    await expect(generateText({ model: createOpenAI(settings)('b'), prompt: 'Hello' })).rejects.toThrow();
    expect(sandbox.stats().received).toBe(3 + 3 + 2);
  });

  it("does not multiply our retries with those of Gemini's interactions, nor repeat its batches", async () => {
    let received = 0;
    const down = async () => {
      received++;
      return Response.json({}, { status: 503, headers: { 'retry-after-ms': '1' } });
    };
    const httpOptions = { baseUrl: 'http://127.0.0.1', fetch: pacedFetch({ ...retrying(2), fetch: down }) };
    const google = new GoogleGenAI({ apiKey, vertexai: false, httpOptions });
    await expect(google.batches.create({ model: 'a', src: [{ contents: 'Hello' }] })).rejects.toThrow();
    expect(received).toBe(1);
    await expect(google.interactions.create({ model: 'b', input: 'Hello' })).rejects.toThrow('503');
    expect(received).toBe(1 + 3 + 4);
  });

  it('gives each SDK our refusal as one of its own errors', async () => {
    const { url } = await provider();
    const options = paced({
      store: memoryStore(),
      prices: { '*': 10 },
      limits: { spend: budget({ limit: 0.001 }) },
    });
    const request = { model: 'any', max_tokens: 1000, messages };
    const refusals = [
      new OpenAI({ apiKey, baseURL: `${url}/v1`, ...options }).chat.completions.create(request),
      new Anthropic({ apiKey, authToken: null, baseURL: url, ...options }).messages.create(request),
      new GoogleGenAI({
        apiKey,
        vertexai: false,
        httpOptions: { baseUrl: url, fetch: options.fetch },
      }).models.generateContent({ model: 'any', contents: 'Hello' }),
    ];
    for (const { reason } of await Promise.allSettled(refusals)) {
      expect(reason).toMatchObject({ status: 402, message: expect.stringContaining('budget') });
    }
  });

  it('gives a 502 that costs nothing when the upstream is down', async () => {
    const options = paced({ ...retrying(), prices: { '*': 10 } });
    const openai = new OpenAI({ apiKey, baseURL: `http://127.0.0.1:${await freePort()}/v1`, ...options });
    await expect(openai.chat.completions.create({ model: 'gpt-4.1', messages })).rejects.toMatchObject({
      status: 502,
      code: 'UPSTREAM_UNREACHABLE',
      message: expect.stringContaining('ECONNREFUSED'),
    });
    expect(options.fetch.stats()).toMatchObject({ retries: 5, usd: 0 });
  });
});
