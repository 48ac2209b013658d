// A shop's chatbot in a flash sale, on Express. Each shopper has a sliding window, and all of them share
// the shop's capacity at the provider, where questions from the checkout go first.
import type { AddressInfo } from 'node:net';
import express from 'express';
import OpenAI from 'openai';
import { concurrency, createLimiter, slidingWindow, tokenBucket } from 'tokenweir';
import { rateLimit } from 'tokenweir/express';

const openai = new OpenAI();

const shoppers = createLimiter({ limits: { questions: slidingWindow({ limit: 5, per: '1m' }) } });
const shop = createLimiter({
  limits: {
    rpm: tokenBucket({ limit: 500, per: '1m' }),
    open: concurrency({ limit: Number(process.env.OPEN_CHATS ?? 20) }),
  },
});

// A real shop takes the shopper, and whether they are paying, from its session.
const perShopper = rateLimit({ limiter: shoppers, key: (req) => req.get('x-shopper-id') });
const shared = rateLimit({
  limiter: shop,
  key: 'shop',
  wait: '10s',
  priority: (req) => (req.body?.page === 'checkout' ? 1 : 0),
});

const app = express().use(express.json());

// A question that the shop turns away does not count against the shopper.
app.post('/chat', perShopper, shared, async (req, res) => {
  const question = req.body?.question;
  if (typeof question !== 'string') return res.status(400).json({ error: 'Send { "question": "…" }' });
  const completion = await openai.chat.completions.create({
    model: 'gpt-4.1-mini',
    max_completion_tokens: 300,
    messages: [{ role: 'user', content: question }],
  });
  return res.json({ answer: completion.choices[0]?.message.content });
});

app.get('/line', (_req, res) => res.json({ waiting: shop.stats().waiting }));

const server = app.listen(Number(process.env.PORT ?? 3000), '127.0.0.1', (error) => {
  if (error) throw error;
  console.log(`POST http://127.0.0.1:${(server.address() as AddressInfo).port}/chat`);
});
