import fc from 'fast-check';
import { createSandbox } from 'tokenweir/testing';
import { describe, expect, it } from 'vitest';
import { costing, limitHeaders, practice } from './support.js';

const remaining = (response: Response) => Number(response.headers.get('x-ratelimit-remaining-tokens'));

describe('a limit that refills steadily', () => {
  it('admits a refused call after the stated wait, and not sooner', async () => {
    const { chat, clock } = practice({ limits: { tokensPerMinute: 30_000 } });
    await chat(costing(29_937));
    const refused = await chat(costing(385));
    expect(refused.headers.get('retry-after-ms')).toBe('644');
    expect((await refused.json()).error.message).toContain(
      'tokens per min (TPM): Limit 30000, Used 29937, Requested 385. Please try again in 644ms.',
    );
    await clock.advance(643);
    expect((await chat(costing(385))).status).toBe(429);
    await clock.advance(1);
    expect((await chat(costing(385))).status).toBe(200);
  });

  it('admits exactly the calls that keep every span of time within the limit', async () => {
    const steps = fc.array(fc.tuple(fc.nat(20_000), fc.integer({ min: 1, max: 600 })), { maxLength: 30 });
    const property = fc.asyncProperty(steps, async (steps) => {
      const { chat, clock } = practice({ limits: { tokensPerMinute: 600 } });
      const admitted: { atMs: number; tokens: number }[] = [];
      for (const [gapMs, tokens] of steps) {
        await clock.advance(gapMs);
        const fits = admitted.every(({ atMs }, index) => {
          const total = admitted.slice(index).reduce((sum, call) => sum + call.tokens, tokens);
          return total * 100 <= 600 * 100 + clock.now() - atMs;
        });
        expect((await chat(costing(tokens))).ok).toBe(fits);
        if (fits) admitted.push({ atMs: clock.now(), tokens });
      }
    });
    await fc.assert(property, { seed: 1, numRuns: 40 });
  });

  it('is kept for each key and model', async () => {
    const { chat } = practice({ limits: (model) => ({ requestsPerMinute: model === 'mini' ? 2 : 1 }) });
    const statuses = [];
    for (const [key, model] of ['a big', 'a big', 'b big', 'a mini', 'a mini', 'a mini'].map((s) =>
      s.split(' '),
    )) {
      statuses.push((await chat('Hi', { model }, { headers: { authorization: `Bearer ${key}` } })).status);
    }
    expect(statuses).toEqual([200, 429, 200, 200, 200, 429]);
  });

  it.each([
    [false, '1'],
    [true, '0'],
  ])('charges nothing for a refusal but, with chargeRefusals %s, a request', async (chargeRefusals, left) => {
    const { chat } = practice({ limits: { requestsPerMinute: 2, tokensPerMinute: 100 }, chargeRefusals });
    await chat(costing(60));
    const refused = await chat(costing(60));
    expect([remaining(refused), refused.headers.get('x-ratelimit-remaining-requests')]).toEqual([40, left]);
  });

  it('starts partly spent at the first call, however late that is', async () => {
    const { chat, clock } = practice({ limits: { tokensPerMinute: 1000 }, spent: 0.75 });
    await clock.advance(3_600_000);
    expect(remaining(await chat(costing(50)))).toBe(200);
  });

  it('keeps usage when it is changed', async () => {
    const { chat, sandbox } = practice({ limits: { tokensPerMinute: 1000 } });
    await chat(costing(400));
    sandbox.configure({ limits: { tokensPerMinute: 2000 } });
    expect(remaining(await chat(costing(100)))).toBe(1500);
    sandbox.configure({ limits: { tokensPerMinute: 500 } });
    expect(remaining(await chat(costing(100)))).toBe(400);
  });

  it('leaves a greedy client what the stranger does not take', async () => {
    const { chat, clock, sandbox } = practice({ limits: { requestsPerMinute: 60 }, spent: 1, stranger: 0.3 });
    for (let step = 0; step < 1200; step++) {
      await chat();
      await clock.advance(250);
    }
    expect(Math.abs(sandbox.stats().admitted - 0.7 * 300)).toBeLessThan(2);
    expect(sandbox.stats().capacityUsed).toBeCloseTo(1, 1);
  });

  it('counts capacity up to the last admission, with what ran over while it was full', async () => {
    const { chat, clock, sandbox } = practice({ limits: { tokensPerMinute: 1000, requestsPerMinute: 100 } });
    await chat(costing(500));
    await clock.advance(60_000);
    await chat(costing(1000));
    await clock.advance(1000);
    await chat(costing(1000));
    expect(sandbox.stats()).toMatchObject({ admitted: 2, rateLimited: 1, capacityUsed: 0.75 });
  });
});

describe('the charge at admission', () => {
  const image = { type: 'image_url', image_url: { url: `data:image/png;base64,${'A'.repeat(50_000)}` } };

  it.each([
    ['bytes, not characters', 'ก'.repeat(400), {}, {}, 301],
    ['no max_tokens', costing(10), { max_tokens: 500 }, {}, 10],
    ['max_tokens where told to', costing(10), { max_tokens: 500 }, { chargeMaxTokens: true }, 510],
    ['no tools', costing(10), { tools: [{ description: costing(500) }] }, {}, 10],
    ['a flat amount for an image', [image], {}, {}, 766],
  ])('counts %s', async (_, content, fields, options, tokens) => {
    const { chat } = practice({ limits: { tokensPerMinute: 1000 }, ...options });
    expect(1000 - remaining(await chat(content, fields))).toBe(tokens);
  });

  it('shows in the headers of a slow answer as it stood then', async () => {
    const { chat, clock } = practice({ limits: { tokensPerMinute: 1000 }, firstTokenMs: 30_000 });
    const answer = chat(costing(100));
    await clock.advance(30_000);
    expect(remaining(await answer)).toBe(900);
  });

  it("leaves out Anthropic's cache reads", async () => {
    const { claude } = practice({ limits: { inputTokensPerMinute: 30_000 } });
    const response = await claude('[sandbox input=25000 cacheRead=20000 cacheWrite=3400]');
    expect(response.headers.get('anthropic-ratelimit-input-tokens-remaining')).toBe('25000');
  });
});

it('charges output as it is generated, into debt', async () => {
  const { claude, clock } = practice({ limits: { outputTokensPerMinute: 600 }, perTokenMs: 1 });
  const long = claude('[sandbox output=2000]');
  await clock.advance(500);
  const short = claude('[sandbox output=10]');
  await clock.advance(1500);
  expect([(await long).status, (await short).status]).toEqual([200, 200]);
  // 600 at the start and 20 of refill, less 2,010, are 1,391 short of one token, at 10 a second.
  expect(limitHeaders(await claude())).toMatchObject({
    'anthropic-ratelimit-output-tokens-remaining': '0',
    'retry-after': '140',
  });
});

it('resets a window when the minute ends', async () => {
  const { gemini, clock } = practice({ limits: { requestsPerMinute: 2 }, refill: 'window' });
  await Promise.all([gemini(), gemini()]);
  await clock.advance(500);
  const refused = await gemini();
  expect(limitHeaders(refused)).toEqual({});
  expect((await refused.json()).error.details).toMatchObject([
    { violations: [{ quotaId: 'GenerateRequestsPerMinutePerProjectPerModel', quotaValue: '2' }] },
    { retryDelay: '39s' },
  ]);
  await clock.advance(39_499);
  expect((await gemini()).status).toBe(429);
  await clock.advance(1);
  const answers = await Promise.all([gemini(), gemini(), gemini()]);
  expect(answers.map(({ status }) => status)).toEqual([200, 200, 429]);
});

it('holds a slot until the answer ends', async () => {
  const { chat, clock, sandbox } = practice({ limits: { concurrency: 1 }, perTokenMs: 10 });
  await chat('[sandbox output=100]', { stream: true });
  await clock.advance(999);
  expect((await chat()).status).toBe(429);
  await clock.advance(1);
  expect((await chat('[sandbox output=0]')).status).toBe(200);
  expect(sandbox.stats()).toMatchObject({ open: 0, mostOpen: 1 });
});

it.each([
  [{ limit: {} }, /but got "limit"/],
  [{ limits: { rpm: 5 } }, /requestsPerMinute.*but got "rpm"/],
  [{ limits: { tokensPerMinute: Number.NaN } }, /limits.tokensPerMinute must be/],
  [{ spent: 75 }, /spent must be a share/],
  [{ headers: 'opnai' }, /headers must be one of/],
  [{ faultRates: { rest: 0.1 } }, /one of .*reset/],
  [{ faults: [503, 'rest'] }, /one of .*reset/],
  [{ faults: 'reset' }, /faults must be a list or a function/],
  [{ prices: { input: 1 } }, /prices.output must be/],
])('refuses the options %j', (options, message) => {
  expect(() => createSandbox(options as never)).toThrow(message);
});
