import { describe, expect, it } from 'vitest';
import { CHAT, chatBody, costing, limitHeaders, practice } from './support.js';

describe('rate-limit headers', () => {
  const limits = { requestsPerMinute: 50, requestsPerDay: 200, tokensPerMinute: 60_000 };
  const pair = (field: string, requests: string, tokens: string) => ({
    [`x-ratelimit-${field}-requests`]: requests,
    [`x-ratelimit-${field}-tokens`]: tokens,
  });
  const counts = { ...pair('limit', '50', '60000'), ...pair('remaining', '49', '59300') };
  const azure = { ...counts, ...pair('renewalperiod', '60', '60') };
  const policy = { 'ratelimit-policy': '"requestsPerMinute";q=50;w=60, "requestsPerDay";q=200;w=86400' };

  it.each(
    Object.entries({
      openai: { ...counts, ...pair('reset', '1.2s', '700ms') },
      azure: { ...azure, ...pair('reset', '1200', '700') },
      'azure-seconds': { ...azure, ...pair('reset', '1', '0') },
      'azure-remaining': pair('remaining', '49', '59300'),
      groq: {
        ...pair('limit', '200', '60000'),
        ...pair('remaining', '199', '59300'),
        ...pair('reset', '7m12s', '700ms'),
      },
      xai: { ...pair('limit', '50', '60000'), ...pair('remaining', '50', '60000') },
      anthropic: {
        'anthropic-ratelimit-requests-limit': '50',
        'anthropic-ratelimit-requests-remaining': '49',
        'anthropic-ratelimit-requests-reset': '2026-01-05T12:00:21Z',
        'anthropic-ratelimit-input-tokens-limit': '60000',
        'anthropic-ratelimit-input-tokens-remaining': '59000',
        'anthropic-ratelimit-input-tokens-reset': '2026-01-05T12:00:20Z',
      },
      mistral: {
        'x-ratelimit-limit-req-minute': '50',
        'x-ratelimit-remaining-req-minute': '49',
        'x-ratelimit-limit-tokens-minute': '60000',
        'x-ratelimit-remaining-tokens-minute': '59300',
        'x-ratelimit-tokens-query-cost': '700',
      },
      cerebras: {
        'x-ratelimit-limit-requests-day': '200',
        'x-ratelimit-remaining-requests-day': '199',
        'x-ratelimit-reset-requests-day': '432.000000',
        'x-ratelimit-limit-tokens-minute': '60000',
        'x-ratelimit-remaining-tokens-minute': '59300',
        'x-ratelimit-reset-tokens-minute': '0.700000',
      },
      together: { 'x-ratelimit-limit': '50', 'x-ratelimit-remaining': '49', 'x-ratelimit-reset': '2' },
      ietf: { ...policy, ratelimit: '"requestsPerMinute";r=49;t=2, "requestsPerDay";r=199;t=432' },
      'ietf-12': { ...policy, ratelimit: '"requestsPerMinute";a=49;w=2, "requestsPerDay";a=199;w=432' },
      none: {},
    }),
  )('of %s', async (headers, expected) => {
    const { chat } = practice({ limits, headers: headers as never });
    expect(limitHeaders(await chat(costing(700)))).toEqual(expected);
  });

  it("give Anthropic's tokens as input plus output", async () => {
    const { claude } = practice({ limits: { inputTokensPerMinute: 30_000, outputTokensPerMinute: 8000 } });
    expect(limitHeaders(await claude('[sandbox input=2400]'))).toMatchObject({
      'anthropic-ratelimit-tokens-limit': '38000',
      'anthropic-ratelimit-tokens-remaining': '36000',
    });
  });
});

describe('errors', () => {
  const saying = (text: string) => expect.stringContaining(text);
  const answer = async (response: Response) => [response.status, await response.json()];

  it.each(
    Object.entries({
      openai: { error: { type: 'tokens', code: 'rate_limit_exceeded', message: saying('try again in 30s') } },
      azure: { error: { code: '429', message: saying('retry after 30 seconds') } },
      anthropic: {
        type: 'error',
        error: { type: 'rate_limit_error', message: saying('1,000 input tokens per minute') },
      },
      gemini: { error: { code: 429, status: 'RESOURCE_EXHAUSTED', details: [{}, { retryDelay: '30s' }] } },
      groq: { error: { message: saying('tokens per minute (TPM): Limit 1000, Used 1000, Requested 500') } },
      openrouter: {
        error: { metadata: { headers: { 'X-RateLimit-Reset': `${Date.UTC(2026, 0, 5, 12, 0, 50)}` } } },
      },
      mistral: { object: 'error', code: '1300' },
      cerebras: { code: 'token_quota_exceeded' },
      plain: { error: { message: 'Too Many Requests' } },
    }),
  )('of %s for a spent limit', async (errors, body) => {
    const { chat } = practice({ limits: { tokensPerMinute: 1000 }, spent: 1, errors: errors as never });
    expect(await answer(await chat(costing(500)))).toMatchObject([429, body]);
  });

  it.each([
    ['openai', 429, 'Limit 1000, Requested 1001'],
    ['groq', 413, 'Request too large'],
    ['azure', 429, '86400 seconds'],
    ['gemini', 429, 'retry in 40.0'],
  ] as const)('of %s for a call that can never fit', async (errors, status, text) => {
    const { chat } = practice({ limits: { tokensPerMinute: 1000 }, errors });
    expect(await answer(await chat(costing(1001)))).toMatchObject([
      status,
      { error: { message: saying(text) } },
    ]);
  });

  it.each([
    ['openai', 429, { type: 'insufficient_quota' }],
    ['anthropic', 429, { details: { error_code: 'enforced_spend_limit_reached' } }],
    ['openrouter', 402, { code: 402 }],
  ] as const)('of %s for billing', async (errors, status, error) => {
    const { chat } = practice({ faults: ['billing'], errors });
    expect(await answer(await chat())).toMatchObject([status, { error }]);
  });

  it("name Gemini's daily quota, under a delay that is too short", async () => {
    const { gemini } = practice({ limits: { requestsPerDay: 1, requestsPerMinute: 1 }, refill: 'window' });
    await gemini();
    expect((await (await gemini()).json()).error.details).toMatchObject([
      { violations: [{ quotaId: saying('PerDay') }] },
      { retryDelay: '40s' },
    ]);
  });

  it.each([
    ['a body that is not JSON', CHAT, {}, { body: '{' }, 400],
    ['no messages', CHAT, { model: 'm' }, {}, 400],
    ['no model', CHAT, chatBody('Hi', { model: undefined }), {}, 400],
    ['a negative cap', CHAT, chatBody('Hi', { max_tokens: -1 }), {}, 400],
    ['stream_options with no stream', CHAT, chatBody('Hi', { stream_options: {} }), {}, 400],
    ['an Anthropic call with no cap', '/v1/messages', chatBody(), {}, 400],
    ['an unknown path', '/v1/files', {}, {}, 404],
    ['a wrong key', CHAT, chatBody(), { headers: { authorization: 'Bearer wrong' } }, 401],
  ])('refuse %s and charge nothing', async (_, path, body, init, status) => {
    const { post, sandbox } = practice({ keys: ['right'] });
    const response = await post(path, body, { headers: { authorization: 'Bearer right' }, ...init });
    expect(await answer(response)).toMatchObject([status, { error: { message: expect.any(String) } }]);
    expect(sandbox.stats()).toMatchObject({ received: 1, admitted: 0, usd: 0 });
  });
});

describe('usage in a chat stream', () => {
  const asking = { stream: true, stream_options: { include_usage: true } };

  it.each([
    ['when-asked', asking, 200, true],
    ['when-asked', { stream: true }, 200, false],
    ['always', { stream: true }, 200, true],
    ['never', asking, 200, false],
    ['refused', asking, 400, false],
    ['refused', { stream: true }, 200, false],
  ] as const)('%s, for %j', async (streamUsage, fields, status, reported) => {
    const response = await practice({ streamUsage }).chat('Hi', fields);
    expect([response.status, (await response.text()).includes('total_tokens')]).toEqual([status, reported]);
  });
});
