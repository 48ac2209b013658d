import { slidingWindow, tokenBucket } from 'tokenweir';
import { describe, expect, it } from 'vitest';
import { rig } from './rig.js';

const TPM = { limit: 200_000, per: '1m', unit: 'tokens' } as const;

describe.each([
  ['a token bucket', { tpm: tokenBucket(TPM) }],
  ['a sliding window', { tpm: slidingWindow(TPM) }],
  ["the provider's own limit", undefined],
])('a cached conversation under %s', (_, limits) => {
  /** The provider caches a prompt of 150,000 tokens when it first sees it. */
  function agent() {
    const cached = new Set();
    const { clock, fetch, finish } = rig({
      limits,
      maxWait: '5s',
      fetch: async (_, { body }) => {
        const { text } = (await new Response(body).json()).system[0];
        const field = cached.has(text) ? 'cache_read_input_tokens' : 'cache_creation_input_tokens';
        cached.add(text);
        const usage = { input_tokens: 20, output_tokens: 30, [field]: 150_000 };
        const reading = {
          'anthropic-ratelimit-input-tokens-limit': '200000',
          'anthropic-ratelimit-input-tokens-remaining': '50000',
        };
        return Response.json({ usage }, { headers: limits ? {} : reading });
      },
    });
    async function turn(topic: string, content: string) {
      const system = [{ type: 'text', text: topic.repeat(150_000), cache_control: { type: 'ephemeral' } }];
      const messages = [{ role: 'user', content }];
      const body = JSON.stringify({ model: 'claude-sonnet-4-5', max_tokens: 32_000, system, messages });
      const response = await fetch('http://sandbox.invalid/v1/messages', { method: 'POST', body });
      await response.text();
      return response.status;
    }
    return { clock, turn: (topic: string, content = 'Hello') => finish(turn(topic, content)) };
  }

  it('takes turn after turn, while a new prompt of that size must wait', async () => {
    const { turn } = agent();
    for (const content of 'abcde') expect(await turn('code ', content)).toBe(200);
    expect(await turn('docs ')).toBe(429);
  });

  it('is counted in full again once the cache has lapsed', async () => {
    const { clock, turn } = agent();
    await turn('code ');
    await clock.advance(300_000);
    expect([await turn('docs '), await turn('code ')]).toEqual([200, 429]);
  });
});

it.each([
  ['our limit', { limits: { rps: tokenBucket({ limit: 50, per: '1s', burst: 1 }) } }, {}],
  ["the provider's", {}, { limits: { requestsPerMinute: 3000 }, spent: 0.98 }],
])(
  'refuses a flood over %s at once, although a light tenant keeps taking turns',
  async (_, options, provider) => {
    const { clock, chat, finish } = rig({ ...options, maxWait: '2s' }, provider);
    const calls = [];
    for (let tick = 0; tick < 1000; tick++) {
      calls.push(chat({ tenant: 'sale' }).then((reply) => ({ ...reply, tookMs: reply.atMs - tick * 10 })));
      if (tick % 10 === 0) calls.push(chat({ tenant: 'light' }));
      await clock.advance(10);
    }
    const replies = await finish(Promise.all(calls));
    const refused = replies.filter(({ status }) => status === 429);
    expect(replies.length - refused.length).toBeGreaterThan(550);
    expect(refused.filter(({ tookMs }) => tookMs > 100).length / refused.length).toBeLessThan(0.04);
  },
);
