import { createOpenAI } from '@ai-sdk/openai';
import Anthropic from '@anthropic-ai/sdk';
import { GoogleGenAI } from '@google/genai';
import { generateText, streamText } from 'ai';
import OpenAI, { AzureOpenAI } from 'openai';
import { createSandbox, startSandbox } from 'tokenweir/testing';
import { afterAll, describe, expect, it } from 'vitest';
import { instant } from './support.js';

const options = { ...instant, splitChunks: true, gzip: true };
const server = await startSandbox(options);
afterAll(() => server.close());

const apiKey = 'sk-sandbox';
const prompt = '[sandbox input=100 cacheRead=40 output=13 thinking=6]';
const messages = [{ role: 'user' as const, content: prompt }];
const TEXT = 'Water flows over the weir — never';

describe.each([
  ['over HTTP', { ...server, fetch }],
  ['in process', createSandbox(options)],
])('%s', (_, { url, fetch, configure, requests }) => {
  const openai = new OpenAI({ baseURL: `${url}/v1`, apiKey, fetch, maxRetries: 0 });
  const anthropic = new Anthropic({ baseURL: url, apiKey, fetch, maxRetries: 0 });
  const { models } = new GoogleGenAI({ apiKey, vertexai: false, httpOptions: { baseUrl: url, fetch } });
  const vercel = createOpenAI({ baseURL: `${url}/v1`, apiKey, fetch });
  const claude = { model: 'claude', max_tokens: 100, messages };

  it('answers OpenAI chat', async () => {
    const call = { model: 'gpt-4.1', messages, n: 2 };
    const stream = openai.chat.completions.stream({ ...call, stream_options: { include_usage: true } });
    const choice = { message: { content: TEXT }, finish_reason: 'stop' };
    for (const answer of [await stream.finalChatCompletion(), await openai.chat.completions.create(call)]) {
      expect(answer.choices).toMatchObject([choice, choice]);
      expect(answer.usage).toMatchObject({
        prompt_tokens: 100,
        completion_tokens: 26,
        prompt_tokens_details: { cached_tokens: 40 },
        completion_tokens_details: { reasoning_tokens: 12 },
      });
    }
  });

  it('answers Responses, and says when the cap cut one short', async () => {
    const call = { model: 'gpt-4.1', input: prompt };
    for (const answer of [
      await openai.responses.create(call),
      await openai.responses.stream(call).finalResponse(),
    ]) {
      expect(answer).toMatchObject({ output: [{ content: [{ text: TEXT }] }], usage: { total_tokens: 113 } });
    }
    expect(await openai.responses.create({ ...call, max_output_tokens: 8 })).toMatchObject({
      status: 'incomplete',
      output_text: 'Water flows',
    });
  });

  it('answers embeddings and lists models', async () => {
    const answer = await openai.embeddings.create({ model: 'small', input: [prompt, 'b'], dimensions: 4 });
    expect(answer.data.map(({ embedding }) => embedding)).toEqual(Array(2).fill([0.5, 0.5, 0.5, 0.5]));
    expect(answer.usage.total_tokens).toBe(100);
    expect((await openai.models.list()).data.map(({ id }) => id)).toContain('gpt-4.1');
  });

  it('takes an Azure deployment as the model', async () => {
    const azure = new AzureOpenAI({
      baseURL: `${url}/openai`,
      apiKey,
      apiVersion: '1',
      deployment: 'prod',
      fetch,
    });
    expect((await azure.chat.completions.create({ model: 'other', messages })).model).toBe('prod');
    expect(requests.at(-1)).toMatchObject({
      path: '/openai/deployments/prod/chat/completions?api-version=1',
      headers: { 'api-key': apiKey },
      body: expect.stringContaining(prompt),
      status: 200,
    });
  });

  it('answers Anthropic, with thinking', async () => {
    for (const answer of [
      await anthropic.messages.create(claude),
      await anthropic.messages.stream(claude).finalMessage(),
    ]) {
      expect(answer).toMatchObject({
        content: [{ thinking: 'Water flows over the weir —', signature: 'sandbox' }, { text: TEXT }],
        stop_reason: 'end_turn',
        usage: { input_tokens: 60, cache_read_input_tokens: 40, output_tokens: 13 },
      });
    }
  });

  it("writes a marked prefix to Anthropic's cache, then reads it", async () => {
    const system = [
      { type: 'text' as const, text: 'rule'.repeat(500), cache_control: { type: 'ephemeral' as const } },
    ];
    const call = { model: 'claude', system, messages: [{ role: 'user' as const, content: 'Hi' }] };
    const usage = async () => (await anthropic.messages.create({ ...call, max_tokens: 9 })).usage;
    expect(await usage()).toMatchObject({
      input_tokens: 7,
      cache_creation_input_tokens: 500,
      cache_read_input_tokens: 0,
    });
    expect(await usage()).toMatchObject({
      input_tokens: 7,
      cache_creation_input_tokens: 0,
      cache_read_input_tokens: 500,
    });
    expect(await anthropic.messages.countTokens(call)).toEqual({ input_tokens: 507 });
  });

  it('answers Gemini', async () => {
    const call = { model: 'gemini-2.5-flash', contents: prompt };
    const streamed = [];
    for await (const chunk of await models.generateContentStream(call)) streamed.push(chunk);
    for (const chunks of [streamed, [await models.generateContent(call)]]) {
      expect(chunks.map(({ text }) => text).join('')).toBe(TEXT);
      expect(chunks.at(-1)).toMatchObject({
        candidates: [{ finishReason: 'STOP' }],
        usageMetadata: {
          promptTokenCount: 100,
          candidatesTokenCount: 7,
          thoughtsTokenCount: 6,
          totalTokenCount: 113,
        },
      });
    }
    expect((await models.countTokens({ ...call, contents: 'four'.repeat(10) })).totalTokens).toBe(13);
  });

  it('streams Gemini as one JSON array without alt=sse', async () => {
    const body = JSON.stringify({ contents: [{ parts: [{ text: prompt }] }] });
    const response = await fetch(`${url}/v1beta/models/flash:streamGenerateContent`, {
      method: 'POST',
      body,
    });
    expect(await response.json()).toMatchObject(
      [8, 12, 13].map((n) => ({ usageMetadata: { totalTokenCount: 100 + n } })),
    );
  });

  it.each(['chat', 'responses'] as const)('answers the Vercel SDK through %s', async (api) => {
    const call = { model: vercel[api]('gpt-4.1'), prompt };
    for (const answer of [await generateText(call), streamText(call)]) {
      expect(await answer.text).toBe(TEXT);
      expect(await answer.usage).toMatchObject({ inputTokens: 100, outputTokens: 13 });
    }
  });

  it('gives errors that the SDKs understand', async () => {
    configure({ faults: [529, 'stream-error', 'stream-error', 'reset', 503] });
    await expect(anthropic.messages.create(claude)).rejects.toMatchObject({ status: 529 });
    await expect(anthropic.messages.stream(claude).finalMessage()).rejects.toThrow('overloaded_error');
    await expect(openai.chat.completions.stream({ model: 'm', messages }).done()).rejects.toThrow(
      'overloaded',
    );
    await expect(openai.chat.completions.create({ model: 'm', messages })).rejects.toThrow(
      OpenAI.APIConnectionError,
    );
    await expect(models.generateContent({ model: 'flash', contents: 'Hi' })).rejects.toThrow('UNAVAILABLE');
  });
});
