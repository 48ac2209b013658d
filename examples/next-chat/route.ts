// app/api/chat/route.ts in Next.js: free and paid plans, streamed through the Vercel AI SDK.
// A request over its plan is refused before any stream opens.
import { openai } from '@ai-sdk/openai';
import { APICallError, streamText } from 'ai';
import { concurrency, createLimiter, fixedWindow, type Limiter } from 'tokenweir';
import { rateLimit } from 'tokenweir/web';

const LONGEST_ANSWER_TOKENS = 1000;

// On more than one instance, give each a `name` and `store: redisStore({ url })`.
function plan(tokensPerDay: number, streams: number): Limiter {
  return createLimiter({
    limits: {
      tokens: fixedWindow({ limit: tokensPerDay, per: 'day', unit: 'tokens' }),
      streams: concurrency({ limit: streams }),
    },
  });
}
const plans = { free: plan(5000, 1), paid: plan(500_000, 5) };

// Stands for your sign-in library.
const SESSIONS = new Map<string | null, { id: string; plan: keyof typeof plans }>([
  ['Bearer demo-free', { id: 'ann', plan: 'free' }],
  ['Bearer demo-paid', { id: 'bo', plan: 'paid' }],
]);
const userOf = (request: Request) => SESSIONS.get(request.headers.get('authorization'));

const tokensIn = (text: string): number => Math.ceil(new TextEncoder().encode(text).length / 4);

export const POST = rateLimit(
  {
    limiter: (request) => plans[userOf(request)?.plan ?? 'free'],
    key: (request) => userOf(request)?.id,
    cost: async (request) => ({ tokens: tokensIn(await request.text()) + LONGEST_ANSWER_TOKENS }),
    // Visitors who are not signed in are counted by address, as the host's proxy reports it.
    trustProxy: 1,
  },
  async (request) => {
    const { lease } = request;
    const prompt = await request.text();
    let answer = '';
    // A stream that is cut reports no usage, so count what it had written.
    const usedSoFar = () => ({ tokens: tokensIn(prompt) + tokensIn(answer) });

    const result = streamText({
      model: openai.chat('gpt-4.1-mini'),
      prompt,
      maxOutputTokens: LONGEST_ANSWER_TOKENS,
      abortSignal: request.signal,
      onChunk: ({ chunk }) => {
        if (chunk.type === 'text-delta') answer += chunk.text;
      },
      onFinish: ({ totalUsage }) => lease.settle({ tokens: totalUsage.totalTokens }),
      onAbort: () => lease.settle(usedSoFar()),
      onError: ({ error }) => {
        console.error(error);
        // A call that the provider turned down cost nothing.
        return APICallError.isInstance(error) && answer === ''
          ? lease.cancel()
          : lease.settle(usedSoFar(), { outcome: 'error' });
      },
    });
    // The callbacks run only while something reads the stream, which a client that has left does not.
    // A connection that breaks calls none of them.
    void result.consumeStream({ onError: () => lease.settle(usedSoFar(), { outcome: 'error' }) });
    return result.toTextStreamResponse();
  },
);
