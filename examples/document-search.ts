// A company's document search, on Fastify. Each employee has a bucket of tokens: a search is charged
// an estimate, and settled to what the provider counted.
import fastify from 'fastify';
import OpenAI from 'openai';
import { createLimiter, tokenBucket } from 'tokenweir';
import { rateLimit } from 'tokenweir/fastify';

const DOCUMENTS = [
  'Holidays: everyone has 25 days a year, and may carry five over.',
  'Expenses: send receipts within 30 days of paying.',
  'Laptops: a laptop is replaced every three years.',
];
const LONGEST_ANSWER_TOKENS = 500;

const openai = new OpenAI();
const limiter = createLimiter({
  limits: { tokens: tokenBucket({ limit: 20_000, per: '1h', unit: 'tokens' }) },
});

function promptFor(body: unknown): string {
  const { query } = body as { query: string };
  const words = query.toLowerCase().match(/\p{L}{4,}/gu) ?? [];
  const found = DOCUMENTS.filter((text) => words.some((word) => text.toLowerCase().includes(word)));
  return `Answer from these documents alone.\n\n${found.join('\n')}\n\nQuestion: ${query}`;
}

const app = fastify();

app.post(
  '/search',
  {
    schema: { body: { type: 'object', required: ['query'], properties: { query: { type: 'string' } } } },
    preHandler: rateLimit({
      limiter,
      // The company's sign-in proxy sets this header, and must be the only way in.
      key: (request) => request.headers['x-user-id'],
      cost: ({ body }) => ({
        tokens: Math.ceil(Buffer.byteLength(promptFor(body)) / 4) + LONGEST_ANSWER_TOKENS,
      }),
    }),
  },
  async (request) => {
    const { choices, usage } = await openai.chat.completions.create({
      model: 'gpt-4.1-mini',
      max_completion_tokens: LONGEST_ANSWER_TOKENS,
      messages: [{ role: 'user', content: promptFor(request.body) }],
    });
    await request.lease.settle({ tokens: usage?.total_tokens });
    return { answer: choices[0]?.message.content, tokens: usage?.total_tokens };
  },
);

console.log(`POST ${await app.listen({ port: Number(process.env.PORT ?? 3000), host: '127.0.0.1' })}/search`);
