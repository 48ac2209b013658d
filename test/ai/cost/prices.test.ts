import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { calcPrice } from '@pydantic/genai-prices';
import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import { priceBook, priceOf } from '../../../src/ai/cost/book.js';
import { costOf } from '../../../src/ai/cost/cost.js';
import facts from '../../../src/ai/cost/facts.json' with { type: 'json' };
import { maxCostOf, maxUsageOf, outputCapThatFits } from '../../../src/ai/cost/hold.js';
import { usageOf } from '../../../src/ai/protocol/usage.js';
import { matchesPattern } from '../../../src/pattern.js';
import { tempFolder } from '../../support/folder.js';
import { chat, claude, NOW, post } from '../protocol/support.js';

const bundled = (provider, model) => priceBook({ provider }).find('http://localhost', model, NOW);
const own = (price) => priceBook({ prices: { '*': price } }).find('http://localhost', 'm', NOW);
const gpt = bundled('openai', 'gpt-4.1');
const sonnet = bundled('anthropic', 'claude-sonnet-4-5');

it.each([
  ['gpt-*', 'GPT-4.1', true],
  ['gpt-4.1', 'gpt-4.1-mini', false],
  ['gpt-4.1', 'gpt-4x1', false],
  ['*-mini*', 'o4-mini', true],
  ['a*a', 'a', false],
  ['*', '', true],
  ['*a'.repeat(50).concat('*b'), 'a'.repeat(200), false],
])('pattern %s on %s is %s', (pattern, name, matches) => {
  expect(matchesPattern(pattern, name)).toBe(matches);
});

describe('finding a price', () => {
  it.each([
    ['https://api.openai.com', 'gpt-4.1', true],
    ['https://acme.openai.azure.com', 'gpt-4.1', true],
    ['https://generativelanguage.googleapis.com', 'models/gemini-2.5-flash', true],
    ['https://api.moonshot.ai', 'kimi-k2-thinking', true],
    ['https://api.openai.com.example.net', 'gpt-4.1', false],
    ['https://llm.example.com', 'gpt-4.1', false],
    ['https://api.openai.com', 'constructor', false],
    ['https://api.cerebras.ai', 'qwen-3-coder-480b', false],
    ['https://openrouter.ai', 'deepseek/deepseek-r1:free', true],
  ])('%s for %s: %s', (origin, model, found) => {
    expect(priceBook({ provider: 'compatible' }).find(origin, model, NOW) !== undefined).toBe(found);
  });

  it("prefers the user's first match, and prices their cached tokens as input", () => {
    const prices = { 'gpt-4*': { input: 1, output: 3 }, '*': 8 };
    expect(priceOf('gpt-4.1', { prices })).toMatchObject({
      input: 1,
      cachedInput: 1,
      cacheWrite1h: 1,
      output: 3,
    });
    expect(priceOf('o3', { prices })).toMatchObject({ input: 8, output: 8 });
    expect(priceOf('gpt-4.1')).toMatchObject({ input: 2, cachedInput: 0.5, output: 8 });
    expect(priceOf('no-such-model')).toBeUndefined();
  });

  it("prices Claude's cache writes where the bundled price does not", () => {
    expect(priceOf('anthropic/claude-sonnet-4', { provider: 'openrouter' }).cacheWrite1h).toBe(6);
  });

  it('follows the time of day', () => {
    const book = priceBook({ provider: 'deepseek' });
    const inputAt = (hour) => book.find('', 'deepseek-v4-pro', Date.UTC(2026, 11, 1, hour)).rates(0).input;
    expect(inputAt(20)).toBeLessThan(inputAt(7));
  });

  it.each([
    [{ prices: { m: -1 } }, /prices\['m'\] must be a finite number/],
    [{ prices: { m: '8' } }, /dollars per million/],
    [{ prices: { m: { input: 1 } } }, /output must be/],
    [{ prices: { m: { input: 1, output: 1, cached: 1 } } }, /cachedInput/],
    [{ prices: { m: { like: 'gpt-4,1' } } }, /like must be a model whose price is known/],
    [{ prices: { m: { like: 'gpt-4.1', input: 1 } } }, /one of times, like/],
    [{ prices: { m: { perSearch: 1 } } }, /input must be/],
    [{ prices: 'no-such-file.json' }, /ENOENT/],
    [{ prices: 'package.json' }, /LiteLLM's format/],
    [{ prices: 'README.md' }, /not valid JSON/],
    [{ prices: { m: { input_cost_per_token: 'n/a' } } }, /\['m'\].input_cost_per_token must be/],
    [{ provider: 'opneai' }, /provider must be/],
  ])('refuses %j', (options, message) => {
    expect(() => priceBook(options)).toThrow(message);
  });
});

it.each([
  ['https://api.openai.com', 'gpt-6.2-sol', 2],
  ['https://api.openai.com', 'gpt-6.2-astra-2026-11-17', 8],
  ['https://acme.openai.azure.com', 'gpt-6.3-astra', 8],
  ['https://api.anthropic.com', 'claude-opus-5-6', 4],
  ['https://generativelanguage.googleapis.com', 'gemini-4-neon', 3],
  ['https://generativelanguage.googleapis.com', 'gemini-3.8-flash-tts', 0.5],
  ['https://generativelanguage.googleapis.com', 'gemini-3.8-flash-audio', undefined],
  ['https://api.together.ai', 'openai/gpt-oss-120b', 0.15],
  ['https://api.mistral.ai', 'devstral-latest', 0.4],
  ['https://bedrock-mantle.us-east-1.api.aws', 'anthropic.claude-opus-4-8', 5.5],
  ['https://eu.api.openai.com', 'gpt-5.5', 5.5],
  ['https://us.api.openai.com', 'gpt-4.1', 2],
  ['https://us-east5-aiplatform.googleapis.com', 'claude-opus-4-8', 5.5],
  ['https://aiplatform.eu.rep.googleapis.com', 'claude-opus-5-6', 4.4],
  ['https://aiplatform.googleapis.com', 'claude-opus-4-8', 5],
  ['https://us-east5-aiplatform.googleapis.com', 'gemini-2.5-flash', 0.3],
  ['https://api.groq.com', 'gpt-6.2-sol', undefined],
])('at %s, input to %s costs %s', (origin, model, input) => {
  expect(priceBook().find(origin, model, NOW)?.rates(0).input).toBe(input);
});

it('names a source with a date for every fact', () => {
  for (const { source } of [...facts.prices, ...facts.traits, ...facts.outputLimits])
    expect(facts.sources[source]).toMatch(/20\d\d-\d\d/);
});

describe('a price of your own', () => {
  const mine = (model, price, options = {}) => priceOf(model, { prices: { [model]: price }, ...options });

  it('may be what priceOf returns', () => {
    for (const model of ['claude-opus-5', 'gemini-2.5-flash', 'whisper-1', 'tts-1'])
      expect(mine('alias', priceOf(model))).toEqual(priceOf(model));
  });

  it('may be like another, with its tiers, long context and limit', () => {
    const options = { inputTokens: 300_000, serviceTier: 'flex' };
    expect(mine('alias', { like: 'gpt-5.4' }, options)).toEqual(priceOf('gpt-5.4', options));
    expect(mine('zone', { like: 'gpt-5.5', times: 1.1 }, { serviceTier: 'priority' })).toMatchObject({
      input: 13.75,
      output: 82.5,
    });
    expect(own({ like: 'gpt-5-pro' }).maxOutputTokens).toBe(272_000);
    expect(priceOf('a', { prices: { a: { like: 'b' }, b: 7 } }).input).toBe(7);
  });

  it('may be by the call', () => {
    expect(costOf(own({ perCall: 0.002 }), usageOf({ inputTokens: 1e6, outputTokens: 1e6 }))).toBe(0.002);
    expect(maxCostOf(own({ perCall: 0.002 }), chat())).toBe(0.002);
  });

  it("keeps its model's premiums, and takes the dearest for a model that is not known", () => {
    const price = { input: 10, output: 50 };
    expect(mine('claude-opus-5', price)).toMatchObject({
      cachedInput: 10,
      cacheWrite: 12.5,
      cacheWrite1h: 20,
    });
    expect(mine('claude-opus-5', price, { serviceTier: 'fast' }).output).toBe(100);
    expect(mine('gpt-5.4', price, { inputTokens: 300_000 })).toMatchObject({ input: 20, output: 75 });
    expect(mine('new', price, { serviceTier: 'priority' })).toMatchObject({ input: 25, cacheWrite1h: 62.5 });
  });
});

describe("prices in LiteLLM's format", () => {
  const file = {
    sample_spec: {
      input_cost_per_token: 0,
      max_output_tokens: 'max output tokens',
      litellm_provider: 'one of',
    },
    fallback_generalizations: { rules: [] },
    Big: {
      input_cost_per_token: 3e-6,
      output_cost_per_token: 1.5e-5,
      cache_read_input_token_cost: 3e-7,
      input_cost_per_token_above_200k_tokens: 6e-6,
      output_cost_per_token_above_200k_tokens: 2.25e-5,
      input_cost_per_token_priority: 4.5e-6,
      max_output_tokens: 9000,
    },
    'together_ai/big': { input_cost_per_token: 1e-6, output_cost_per_token: 1e-6 },
    local: { input_cost_per_token: 0, output_cost_per_token: 0 },
    pixels: { input_cost_per_token: 0, input_cost_per_pixel: 1e-8 },
    ranker: { input_cost_per_token: 0, input_cost_per_query: 0.002 },
  };

  it.each([
    ['as saved', (text) => text],
    ['with a byte-order mark and CRLF', (text) => `\uFEFF${text.replaceAll('\n', '\r\n')}`],
  ])('are read from a file %s', (_, save) => {
    const folder = tempFolder();
    const prices = join(folder, 'prices.json');
    writeFileSync(prices, save(JSON.stringify(file, null, 2)));
    expect(priceOf('big', { prices })).toMatchObject({ input: 3, output: 15, cachedInput: 0.3 });
  });

  it('take what they leave out from the bundled price', () => {
    const entry = { input_cost_per_token: 2.5e-6, output_cost_per_token: 2e-5 };
    const prices = {
      'gemini-2.5-pro': entry,
      'gemini-embedding-2': { ...entry, input_cost_per_token: 2e-7 },
    };
    expect(priceOf('gemini-2.5-pro', { prices, inputTokens: 300_000 })).toMatchObject({
      input: 5,
      perWebSearch: 0.035,
    });
    expect(priceOf('gemini-embedding-2', { prices }).videoInput).toBe(12);
  });

  it.each([
    [{ output_cost_per_token: 2e-6, cache_read_input_token_cost: null }, 2],
    [{ output_cost_per_token: 2e-6, output_cost_per_reasoning_token: 5e-6 }, 5],
    [{ mode: 'embedding' }, 0],
    [{ mode: 'chat', output_cost_per_token: null }, undefined],
    [{}, undefined],
  ])('never make output cheaper than it is: %j', (entry, output) => {
    const prices = { ours: { input_cost_per_token: 1e-6, ...entry } };
    expect(priceOf('ours', { prices })?.output).toBe(output);
  });

  it('bring tiers, long contexts and limits, and come between your own and the bundled ones', () => {
    const prices = [file, { 'l*': 5 }];
    expect(priceOf('big', { prices, inputTokens: 200_001, serviceTier: 'priority' })).toMatchObject({
      input: 9,
      output: 33.75,
    });
    expect(priceBook({ prices }).find('', 'big', NOW).maxOutputTokens).toBe(9000);
    expect(priceBook({ prices }).find('https://api.together.ai', 'big', NOW).rates(0).input).toBe(1);
    expect(['local', 'gpt-4.1', 'pixels'].map((model) => priceOf(model, { prices })?.input)).toEqual([
      5,
      2,
      undefined,
    ]);
    expect(priceOf('local', { prices: file }).output).toBe(0);
    expect(priceOf('ranker', { prices }).perSearchUnit).toBe(0.002);
  });
});

describe('cost', () => {
  const tokens = fc.nat(300_000);
  const models = [
    ['openai', 'gpt-5.4'],
    ['anthropic', 'claude-sonnet-4-5'],
    ['gemini', 'gemini-2.5-pro'],
    ['azure', 'gpt-4.1'],
  ];

  it.each(models)('agrees with genai-prices on %s %s', (providerId, model) => {
    const price = bundled(providerId, model);
    const agrees = (inputTokens, cacheReadTokens, cacheWriteTokens, outputTokens) => {
      const theirs = {
        input_tokens: inputTokens + cacheReadTokens + cacheWriteTokens,
        cache_read_tokens: cacheReadTokens,
        cache_write_tokens: cacheWriteTokens,
        output_tokens: outputTokens,
      };
      expect(
        costOf(price, usageOf({ inputTokens, cacheReadTokens, cacheWriteTokens, outputTokens })),
      ).toBeCloseTo(calcPrice(theirs, model, { providerId, timestamp: new Date(NOW) }).total_price, 9);
    };
    fc.assert(fc.property(tokens, tokens, tokens, tokens, agrees), { seed: 4, numRuns: 50 });
  });

  it('adds searches and service tiers', () => {
    expect(costOf(gpt, usageOf({ webSearches: 2, fileSearches: 2 }))).toBeCloseTo(0.025);
    expect(costOf(gpt, usageOf({ outputTokens: 1e6, serviceTier: 'priority' }))).toBe(14);
  });

  it("takes a stated cost over a bundled price, and over the user's if that is lower", () => {
    const usage = usageOf({ inputTokens: 1e6, statedUsd: 0.25 });
    expect([gpt, undefined, own(3), own(0.1)].map((price) => costOf(price, usage))).toEqual([
      0.25, 0.25, 3, 0.25,
    ]);
  });
});

describe('the most that an attempt can cost', () => {
  const output = (price, request, options = {}) => maxUsageOf(price, request, options).outputTokens;

  it("holds the cap for each choice, else the setting, else the model's limit, else 128k", () => {
    expect(output(gpt, chat({ max_tokens: 10, n: 3 }), { maxOutputTokens: 500 })).toBe(30);
    expect(output(gpt, chat(), { maxOutputTokens: 500 })).toBe(500);
    expect(output(own({ input: 1, output: 1, maxOutputTokens: 700 }), chat())).toBe(700);
    expect(output(gpt, chat())).toBe(32_768);
    expect(output(bundled('openai', 'gpt-5-pro'), chat())).toBe(272_000);
    expect(output(priceBook({ prices: { '*': 9 } }).find('', 'openai/gpt-5-pro', NOW), chat())).toBe(272_000);
    expect(output(own(1), chat())).toBe(128_000);
    expect(output(gpt, post('/v1/embeddings', { model: 'm', input: 'a' }))).toBe(0);
  });

  it.each([
    [{ model: 'grok-4' }, 32_010],
    [{ model: 'x-ai/grok-3-mini' }, 32_010],
    [{ model: 'grok-4-1-fast-non-reasoning' }, 10],
    [{ model: 'qwen-plus', enable_thinking: true, thinking_budget: 500 }, 510],
  ])('adds reasoning that the cap of %j does not limit', (fields, tokens) => {
    expect(output(gpt, chat({ max_tokens: 10, ...fields }))).toBe(tokens);
  });

  it('holds the premium of a cache write or a tier that is asked for', () => {
    const inputRate = (cache_control) => {
      const request = claude({
        inference_geo: 'global',
        system: [{ type: 'text', text: 'Be brief', cache_control }],
      });
      return (maxCostOf(sonnet, request) * 1e6 - 100 * 15) / request.estimate.maxInputTokens;
    };
    expect(inputRate(undefined)).toBeCloseTo(3);
    expect(inputRate({ type: 'ephemeral' })).toBeCloseTo(3.75);
    expect(inputRate({ type: 'ephemeral', ttl: '1h' })).toBeCloseTo(6);
    const ratio = (service_tier) => maxCostOf(gpt, chat({ service_tier })) / maxCostOf(gpt, chat());
    expect(ratio('priority')).toBeCloseTo(1.75);
    expect(ratio('flex')).toBeCloseTo(1);
  });

  it('holds no more input than the window takes, unless a larger one is asked for', () => {
    const system = 'word '.repeat(150_000);
    expect(maxUsageOf(sonnet, claude({ system })).inputTokens).toBe(200_000);
    const long = claude({ system }, { 'anthropic-beta': 'context-1m-2025-08-07' });
    expect(maxUsageOf(sonnet, long).inputTokens).toBeGreaterThan(600_000);
  });

  it('names the largest cap that fits', () => {
    const cap = outputCapThatFits(gpt, chat({ n: 2 }), 0.05);
    expect(maxCostOf(gpt, chat({ n: 2, max_tokens: cap }))).toBeLessThanOrEqual(0.05);
    expect(maxCostOf(gpt, chat({ n: 2, max_tokens: cap + 1 }))).toBeGreaterThan(0.05);
    expect(outputCapThatFits(gpt, chat(), 0)).toBe(0);
  });
});
