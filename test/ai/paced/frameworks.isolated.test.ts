import { createOpenAI } from '@ai-sdk/openai';
import { ChatAnthropic } from '@langchain/anthropic';
import { AzureChatOpenAI, AzureOpenAIEmbeddings, ChatOpenAI, OpenAIEmbeddings } from '@langchain/openai';
import { Agent, run, setDefaultOpenAIClient, setTracingDisabled } from '@openai/agents';
import { generateText } from 'ai';
import OpenAI from 'openai';
import { budget, memoryStore } from 'tokenweir';
import { paced } from 'tokenweir/ai';
import { startSandbox } from 'tokenweir/testing';
import { beforeAll, describe, expect, it, onTestFinished, vi } from 'vitest';

const apiKey = 'sk-dummy';
const model = 'gpt-4.1';

// Both frameworks would send traces to their makers if the environment asked for that.
beforeAll(() => {
  setTracingDisabled(true);
  for (const name of Object.keys(process.env))
    if (/^LANG(?:SMITH|CHAIN)_/.test(name)) vi.stubEnv(name, undefined);
});

async function provider(pacedOptions = {}, onFinished = onTestFinished) {
  const sandbox = await startSandbox({ firstTokenMs: 0, perTokenMs: 0 });
  onFinished(() => sandbox.close());
  const options = paced({ store: memoryStore(), retry: { retries: 2, baseDelay: 1 }, ...pacedOptions });
  return { sandbox, options, baseURL: `${sandbox.url}/v1`, url: sandbox.url };
}

/** The lines of docs/ai.md. Each makes one call. */
const LINES = {
  ChatOpenAI: ({ baseURL, options: { fetch, maxRetries, timeout } }) =>
    new ChatOpenAI({ model, apiKey, configuration: { fetch, baseURL }, maxRetries, timeout }).invoke('Hi'),
  OpenAIEmbeddings: ({ baseURL, options: { fetch, maxRetries, timeout } }) =>
    new OpenAIEmbeddings({ apiKey, configuration: { fetch, baseURL }, maxRetries, timeout }).embedQuery('Hi'),
  ChatAnthropic: ({ url, options: { fetch, maxRetries, timeout } }) =>
    new ChatAnthropic({
      model: 'claude-sonnet-4-5',
      apiKey,
      anthropicApiUrl: url,
      clientOptions: { fetch, timeout, authToken: null },
      maxRetries,
    }).invoke('Hi'),
  'the Agents SDK': ({ baseURL, options }) => {
    setDefaultOpenAIClient(new OpenAI({ ...options, apiKey, baseURL }));
    return run(new Agent({ name: 'Helper', model }), 'Hi');
  },
  'the AI SDK': ({ baseURL, options: { fetch } }) =>
    generateText({ model: createOpenAI({ fetch, apiKey, baseURL })(model), prompt: 'Hi', maxRetries: 0 }),
};

it.each(Object.entries(LINES))('%s is metered, and retried only by us', async (_, call) => {
  const setup = await provider();
  const { sandbox, options } = setup;
  sandbox.configure({ faults: [500] });
  await call(setup);
  const { inputTokens, outputTokens } = sandbox.stats();
  expect(options.fetch.stats()).toMatchObject({ calls: 1, retries: 1, inputTokens, outputTokens });

  sandbox.configure({ faults: () => 500 });
  await expect(call(setup)).rejects.toThrow();
  expect(sandbox.stats().received).toBe(2 + 3);
});

describe('LangChain', () => {
  it.each([ChatOpenAI, OpenAIEmbeddings, ChatAnthropic])(
    'throws if the options are spread into model %#',
    (Model) => {
      expect(() => new Model({ ...paced(), model, apiKey })).toThrow('{ configuration: { fetch }');
    },
  );

  // It waits a second or two before its own retry.
  it.concurrent.for([
    [
      'ChatOpenAI',
      ({ options, baseURL }) =>
        new ChatOpenAI({ model, apiKey, configuration: { ...options, baseURL }, maxRetries: 1 }).invoke('Hi'),
    ],
    [
      'OpenAIEmbeddings',
      ({ options, baseURL }) =>
        new OpenAIEmbeddings({ apiKey, configuration: { ...options, baseURL }, maxRetries: 1 }).embedQuery(
          'Hi',
        ),
    ],
    [
      'ChatAnthropic',
      ({ options, url }) =>
        new ChatAnthropic({
          model: 'claude-sonnet-4-5',
          apiKey,
          anthropicApiUrl: url,
          clientOptions: { ...options, authToken: null },
          maxRetries: 1,
        }).invoke('Hi'),
    ],
  ])("%s's own retries get one attempt each", async ([, call], { onTestFinished }) => {
    const setup = await provider({}, onTestFinished);
    setup.sandbox.configure({ faults: () => 500 });
    await expect(call(setup)).rejects.toMatchObject({ status: 500 });
    expect(setup.sandbox.stats().received).toBe(3 + 1);
  });

  it('has an Azure deployment priced by the model that it was told, and never by its default one', async () => {
    const { url, options } = await provider({ provider: 'azure', limits: { spend: budget({ limit: 9 }) } });
    const azure = {
      azureOpenAIApiKey: apiKey,
      azureOpenAIBasePath: `${url}/openai/deployments`,
      azureOpenAIApiDeploymentName: 'prod',
      azureOpenAIApiVersion: '2024-10-21',
      configuration: { fetch: options.fetch },
    };
    await new AzureChatOpenAI({ ...azure, model }).invoke('Hi');
    expect(options.fetch.stats().usd).toBeGreaterThan(0);
    await expect(new AzureChatOpenAI(azure).invoke('Hi')).rejects.toMatchObject({ code: 'UNPRICED_MODEL' });
    await expect(new AzureOpenAIEmbeddings(azure).embedQuery('Hi')).rejects.toMatchObject({
      code: 'UNPRICED_MODEL',
    });
  });
});
