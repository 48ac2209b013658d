import { describe, expect, it } from 'vitest';
import { Payload } from '../../../src/ai/call/payload.js';
import { credentialsOf } from '../../../src/ai/protocol/credential.js';
import { modelsOf, readRequest } from '../../../src/ai/protocol/request.js';
import { TAKES_ANY_CHANGE } from '../../../src/ai/protocol/tolerance.js';
import { CHAT, chat, claude, GENERATE, HELLO, MESSAGES, post, RESPONSES, rewritten } from './support.js';

const BODY = { model: 'm', messages: HELLO };

describe('which API a URL is', () => {
  it.each([
    ['https://api.openai.com/v1/chat/completions', 'chat', 'm'],
    ['https://api.groq.com/openai/v1/chat/completions', 'chat', 'm'],
    ['https://generativelanguage.googleapis.com/v1beta/openai/chat/completions', 'chat', 'm'],
    ['/chat/completions?x=/models', 'chat', 'm'],
    ['//v1//Chat/%63ompletions/', 'chat', 'm'],
    ['https://example.com/chat/org:7/v1/chat/completions', 'chat', 'm'],
    ['/v1/completions', 'completions', 'm'],
    ['/v1/responses', 'responses', 'm'],
    ['/v1/embeddings', 'embeddings', 'm'],
    ['/anthropic/v1/messages?beta=true', 'messages', 'm'],
    ['/openai/deployments/prod/chat/completions?api-version=2024-10-21', 'chat', 'prod'],
    ['/openai/deployments/embeddings/embeddings', 'embeddings', 'embeddings'],
    ['/v1beta/models/gemini-3-pro%3AgenerateContent', 'generate', 'gemini-3-pro'],
    ['/v1/projects/p/locations/l/publishers/google/models/g:streamGenerateContent', 'generate', 'g'],
    ['/v1beta/models/e:batchEmbedContents', 'embed', 'e'],
  ])('%s is %s', (url, api, model) => {
    expect(post(url, BODY)).toMatchObject({ metering: 'metered', api, model });
  });

  it.each([
    ['GET', '/v1/models', 'free'],
    ['GET', '/v1/models/ft:gpt-4.1:acme::x1', 'free'],
    ['POST', '/v1/messages/count_tokens?beta=true', 'free'],
    ['POST', '/v1/responses/input_tokens', 'free'],
    ['POST', '/v1beta/models/g:countTokens', 'free'],
    ['DELETE', '/v1/models/m', 'unmetered'],
    ['GET', CHAT, 'unmetered'],
    ['POST', '/v1/videos', 'unmetered'],
    ['POST', '/v1/moderations', 'free'],
    ['POST', '/v1/projects/p/locations/l/publishers/anthropic/models/count-tokens:rawPredict', 'free'],
    ['POST', '/v1/projects/p/locations/l/publishers/google/models/imagen-4:predict', 'unmetered'],
    ['GET', '/v1/responses/resp_1', 'free'],
    ['POST', '/v1/responses/resp_1/cancel', 'free'],
    ['DELETE', '/v1/responses/resp_1', 'unmetered'],
    ['GET', '/v1/responses/resp_1/input_items', 'unmetered'],
    ['GET', '/api/tags', 'free'],
    ['POST', '/v1/messages/batches', 'unmetered'],
    ['POST', '/v1/threads/t/messages', 'unmetered'],
    ['GET', '/v1/models/../files', 'unmetered'],
    ['GET', '/v1/models/%2e%2e/files', 'unmetered'],
    ['GET', '/v1/models/%252e%252e/files', 'unmetered'],
    ['GET', '/v1/models/..\\files', 'unmetered'],
    ['GET', '/v1/files/models', 'unmetered'],
    ['GET', '/v1beta/models/g:generateContent', 'unmetered'],
    ['GET', '/v1beta/models/g?$httpMethod=DELETE', 'unmetered'],
    ['POST', '/v1/chat/completions/messages/count_tokens', 'unmetered'],
    ['POST', '/v1/chat/completions;/messages/count_tokens', 'unmetered'],
    ['POST', '/v1/chat/completions#/messages/count_tokens', 'unmetered'],
    ['POST', '/v1/chat/completions%3F/embeddings', 'unmetered'],
    ['POST', '/v1/images/generations/embeddings', 'unmetered'],
    ['POST', '/v1/images/generations/v1/embeddings', 'unmetered'],
    ['POST', 'https://api.openai.com/v1/threads/t/messages', 'unmetered'],
    ['POST', '/engines/dear/chat/completions', 'unmetered'],
    ['POST', '/openai/deployments/cheap/openai/deployments/dear/chat/completions', 'unmetered'],
    ['POST', '/v1beta/models/g:generateContent/models/g:countTokens', 'unmetered'],
  ])('%s %s is %s', (method, url, metering) => {
    expect(readRequest({ method, url, headers: {}, body: JSON.stringify(BODY) }).metering).toBe(metering);
  });

  it('does not trust the method beside an override', () => {
    const headers = { 'x-http-method-override': 'DELETE' };
    expect(readRequest({ method: 'GET', url: '/v1/models/m', headers }).metering).toBe('unmetered');
  });

  it('knows the dialect and model of calls that it does not meter', () => {
    expect(post('/v1/messages/count_tokens', BODY)).toMatchObject({ dialect: 'anthropic', model: 'm' });
    expect(post('/v1beta/models/g:countTokens', {})).toMatchObject({ dialect: 'gemini', model: 'g' });
    expect(post('/v1/files', '', { 'anthropic-version': '2023-06-01' }).dialect).toBe('anthropic');
  });
});

describe('bodies that cannot be trusted', () => {
  it.each([
    ['not JSON', 'hello', /not a JSON object/],
    ['an array', '[]', /not a JSON object/],
    ['no model', '{"messages":[]}', /no model/],
    ['two models', '{"model":"dear","mod\\u0065l":"cheap"}', /repeats a key/],
    ['a repeated inner key', '{"model":"m","messages":[{"content":"long","content":""}]}', /repeats a key/],
    ['a model in capitals', '{"model":"cheap","MODEL":"dear"}', /lower case/],
    ['a cap with a Kelvin sign', '{"model":"m","max_tokens":1,"max_to\u212Aens":9}', /lower case/],
    ['n as text', '{"model":"m","n":"9"}', /choices/],
    [
      'a fallback with a prompt of its own',
      '{"model":"m","fallbacks":[{"model":"m","messages":[]}]}',
      /fallback/,
    ],
    ['a model for a proxy to swap in', '{"model":"cheap","extra_body":{"model":"dear"}}', /extra_body/],
    ['deep nesting', `{"model":"m","x":${'['.repeat(50_000)}${']'.repeat(50_000)}}`, /nested/],
  ])('%s', (_, body, problem) => {
    expect(post(CHAT, body)).toMatchObject({
      metering: 'unreadable',
      problem: expect.stringMatching(problem),
    });
  });

  it('refuses a field mask, which could drop part of the usage', () => {
    expect(post(`${GENERATE}?fields=candidates`, {}).metering).toBe('unreadable');
  });

  it('reads bytes, a byte-order mark, and colons and quotes inside strings', () => {
    const text = `\uFEFF${JSON.stringify({ model: 'm', messages: [{ content: 'a":"b\\' }] })}`;
    expect(post(CHAT, text).metering).toBe('metered');
    expect(post(CHAT, Buffer.from(text))).toEqual(post(CHAT, text));
  });
});

describe('output', () => {
  it.each([
    [{}, undefined],
    [{ max_tokens: 50, max_completion_tokens: null }, 50],
    [{ max_tokens: 5, max_completion_tokens: 900 }, 900],
    [{ max_tokens: 5, max_new_tokens: 900 }, 900],
    [{ max_output_tokens: 5 }, undefined],
    [{ max_tokens: 5, max_completion_tokens: '900' }, undefined],
    [{ max_tokens: -1 }, undefined],
    [{ max_tokens: 0 }, undefined],
    [{ max_tokens: 0.5 }, undefined],
  ])('%j caps chat at %s', (fields, cap) => {
    expect(chat(fields).outputCap).toBe(cap);
  });

  it('reads the cap and choices of each API', () => {
    expect(chat({ n: 2, best_of: 5 }).choices).toBe(5);
    expect(post('/v1/completions', { model: 'm', prompt: ['a', 'b'], n: 3 }).choices).toBe(6);
    expect(post('/v1/completions', { model: 'm', prompt: [1, 2, 3] }).choices).toBe(1);
    expect(post(RESPONSES, { model: 'm', max_tokens: 5 }).outputCap).toBeUndefined();
    expect(post(RESPONSES, { model: 'm', max_output_tokens: 5 }).outputCap).toBe(5);
    expect(post('/v1/embeddings', { model: 'm', input: 'a' }).outputCap).toBe(0);
    expect(post(GENERATE, { generation_config: { max_output_tokens: 7, candidate_count: 2 } })).toMatchObject(
      {
        outputCap: 7,
        choices: 2,
      },
    );
    const twice = { generationConfig: { maxOutputTokens: 1 }, generation_config: { maxOutputTokens: 9000 } };
    expect(post(GENERATE, twice).outputCap).toBe(9000);
  });
});

it('finds the end user', () => {
  const requests = [
    chat({ user: 'a' }),
    chat({ safety_identifier: 'b' }),
    claude({ metadata: { user_id: 'c' } }),
  ];
  expect([...requests, chat({ user: {} })].map(({ user }) => user)).toEqual(['a', 'b', 'c', undefined]);
});

it.each([
  [RESPONSES, { input: [{ id: 'msg_1' }] }, 128_000, 0],
  [RESPONSES, { tools: [{ type: 'web_search' }], max_tool_calls: 2 }, 20_000, 2],
  [RESPONSES, { tools: [{ type: 'function', name: 'f' }] }, 0, 0],
  [RESPONSES, { input: [{ content: [{ type: 'input_file', file_id: 'f' }] }] }, 100_000, 0],
  [CHAT, { web_search_options: {} }, 100_000, 10],
  [CHAT, { model: 'NousResearch/Hermes-4' }, 0, 0],
  [CHAT, { messages: [{ content: [{ image_url: { url: 'https://example.com/a.png' } }] }] }, 0, 0],
  [MESSAGES, { tools: [{ type: 'web_search_20250305', max_uses: 3 }] }, 30_000, 3],
  [MESSAGES, { tools: [{ type: 'bash_20250124' }] }, 0, 0],
  [GENERATE, { tools: [{ google_search: {} }] }, 100_000, 10],
])('%s %j has an allowance', (url, fields, hiddenInputTokens, toolUses) => {
  expect(post(url, { model: 'm', ...fields }).extras).toMatchObject({ hiddenInputTokens, toolUses });
});

it.each([
  [RESPONSES, { previous_response_id: 'r' }, { id: 'r', grows: false }],
  [RESPONSES, { conversation: { id: 'c' } }, { id: 'c', grows: true }],
  [GENERATE, { cachedContent: 'c' }, { id: 'c', grows: false }],
  [MESSAGES, { thread: { type: 'continue', previous_message_id: 'm' } }, { id: 'm', grows: false }],
  ['/v1beta/interactions', { previous_interaction_id: 'i' }, { id: 'i', grows: false }],
])('%s %j continues what is stored', (url, fields, continues) => {
  expect(post(url, { model: 'm', ...fields }).extras.continues).toEqual(continues);
});

it.each([
  [
    MESSAGES,
    { tools: [{ type: 'advisor_20260301', model: 'a' }], fallbacks: [{ model: 'b' }] },
    ['m', 'a', 'b'],
  ],
  [MESSAGES, { fallbacks: 'default' }, ['m', 'default-fallback']],
  [CHAT, { models: ['a'], fallbacks: ['b', { model: 'c' }] }, ['m', 'a', 'b', 'c']],
  [RESPONSES, { tools: [{ type: 'image_generation', model: 'a' }] }, ['m', 'a']],
])('%s %j names the models %j', (url, fields, models) => {
  expect(modelsOf(post(url, { model: 'm', ...fields }))).toEqual(models);
});

it('finds a credential wherever an SDK puts it', () => {
  expect(credentialsOf('/', { authorization: 'bearer  k' })).toEqual(['k']);
  for (const name of ['x-api-key', 'api-key', 'x-goog-api-key']) {
    expect(credentialsOf('/', { authorization: 'Bearer', [name]: 'k' })).toEqual(['k']);
  }
  expect(credentialsOf('/x?alt=sse&key=k%2B', {})).toEqual(['k+']);
  expect(credentialsOf('/x', {})).toEqual([]);
});

describe('rewrites', () => {
  const both = { outputCap: 64, streamUsage: true };

  it('sends a body that is not JSON as it came, even to another model', () => {
    const body = 'text {"model": "a"}';
    const request = post('/openai/deployments/a/unknown', body);
    const { rewrite } = new Payload({ request, body }).prepare(
      { ...request, model: 'b' },
      false,
      TAKES_ANY_CHANGE,
    );
    expect(rewrite()).toBe(body);
  });

  it('appends, keeping the bytes that were there', () => {
    const start = '{ "model": "gpt-5", "seed": 12345678901234567891, "stream": true ';
    expect(rewritten(post(CHAT, `${start}}\n`), both)).toBe(
      `${start},"max_completion_tokens":64,"stream_options":{"include_usage":true}}\n`,
    );
  });

  it('keeps the digits, order and spacing of all that it does not change', () => {
    const body = (model, cap, options) =>
      `{\n "seed" : 12345678901234567891, ${cap}"logit_bias": {"9": 1.0, "2": -1},\n "mod\\u0065l" : "${model}" , "x": ["}", "\\\\", {"model": 1}], "stream": true, "stream_options": { "a": 1e3 ${options}}\n}`;
    const request = post(CHAT, body('chat', '"n_predict": -1, ', ''));
    expect(rewritten(request, { ...both, model: 'gpt-5' })).toBe(
      body('gpt-5', '', ',"include_usage":true').replace(/}$/, ',"max_completion_tokens":64}'),
    );
    expect(rewritten(post(GENERATE, '{"generation_config": {"seed": 9007199254740993}}'), both)).toBe(
      '{"generation_config": {"seed": 9007199254740993,"maxOutputTokens":64}}',
    );
  });

  it.each([
    ['{"n_predict":0.5,"max_new_tokens":0.5,"model":"ä"}', '{"model":"ä","max_tokens":64}'],
    ['{"model":"ä","n_predict":0.5,"x":"ü"}', '{"model":"ä","x":"ü","max_tokens":64}'],
  ])('leaves no stray comma where it removes a field of %s', (body, changed) => {
    expect(rewritten(post(CHAT, body), both)).toBe(changed);
  });

  it.each([
    ['/v1/messages/count_tokens', '{"model": "a"}', '{"model": "b"}'],
    ['/v1/unknown', '{"model": "a"}', '{"model": "b"}'],
    [CHAT, '{"model": "a", "model": "c"}', '{"model": "b", "model": "b"}'],
    [CHAT, '{"model": "b"}', undefined],
    [GENERATE, '{}', undefined],
  ])('replaces the model at %s in %s', (url, body, changed) => {
    expect(rewritten(post(url, body), { model: 'b' })).toBe(changed);
  });

  it('changes nothing that needs no change', () => {
    expect(rewritten(chat({ max_tokens: 9 }), both)).toBeUndefined();
    expect(rewritten(claude({ stream: true }), both)).toBeUndefined();
    expect(rewritten(claude({ max_tokens: 0 }), both)).toBeUndefined();
    expect(rewritten(chat({ max_tokens: 0 }), both)).toBeUndefined();
    expect(rewritten(post(`${RESPONSES}/compact`, { model: 'm' }), both)).toBeUndefined();
  });

  it('renames a cap only where the service may ignore it', () => {
    const firmed = (fields) => rewritten(chat({ max_completion_tokens: 9, ...fields }), { firmCap: true });
    expect(JSON.parse(firmed({ model: 'deepseek-chat' }))).toEqual({
      model: 'deepseek-chat',
      messages: HELLO,
      max_tokens: 9,
    });
    expect(firmed({ model: 'deepseek-chat', max_tokens: 9 })).toBeUndefined();
    for (const model of ['gpt-5', 'ft:o4-mini:acme::x', 'openai/o3'])
      expect(firmed({ model })).toBeUndefined();
  });

  it('keeps other stream options, and removes caps that meant none', () => {
    const request = chat({ model: 'deepseek-chat', stream: true, stream_options: { a: 1 }, n_predict: -1 });
    expect(JSON.parse(rewritten(request, both))).toEqual({
      model: 'deepseek-chat',
      messages: HELLO,
      stream: true,
      stream_options: { a: 1, include_usage: true },
      max_tokens: 64,
    });
  });

  it.each([
    [CHAT, { model: 'm', max_tokens: '9' }],
    [RESPONSES, { model: 'm' }],
    [MESSAGES, { model: 'm' }],
    [GENERATE, {}],
    ['/v1beta/interactions', { model: 'm' }],
    ['/api/chat', { model: 'm', options: { num_predict: -1 } }],
    [GENERATE, { generation_config: {}, generationConfig: { maxOutputTokens: 900 } }],
    [GENERATE, { generation_config: { temperature: 0, max_output_tokens: -1 } }],
  ])('writes a cap that %s reads back from %j', (url, body) => {
    expect(post(url, rewritten(post(url, body), both)).outputCap).toBe(64);
  });
});

describe('attachments', () => {
  it.each([
    [null, 0],
    [[], 0],
    [['AAAA', 'BBBB', 'CCCC'], 3],
  ])("counts each of the pictures %j in a message to Ollama's chat", (images, count) => {
    const messages = [{ role: 'user', content: 'Compare these', images }];
    expect(post('/api/chat', { model: 'm', messages }).estimate.images).toBe(count);
  });

  it('holds nothing for a file that a Gemini client writes as null', () => {
    const parts = [{ text: 'Hello there', inlineData: null, fileData: null }];
    expect(post(GENERATE, { contents: [{ parts }] }).extras.hiddenInputTokens).toBe(0);
  });
});
