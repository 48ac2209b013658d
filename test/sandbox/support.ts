import { createSandbox, manualClock, type SandboxOptions } from 'tokenweir/testing';

export const instant = { firstTokenMs: 0, perTokenMs: 0 };

export const CHAT = '/v1/chat/completions';

export const chatBody = (content: unknown = 'Hi', fields = {}) => ({
  model: 'gpt-4.1',
  messages: [{ role: 'user', content }],
  ...fields,
});

/** A prompt that OpenAI's limit counts as `tokens`. */
export const costing = (tokens: number) => 'x'.repeat(4 * (tokens - 1));

export const posting = (body: unknown, init: RequestInit = {}) => ({
  method: 'POST',
  body: JSON.stringify(body),
  ...init,
});

/** A sandbox on a manual clock that reads 20 s past a minute. Answers take no time unless the options say so. */
export function practice(options: SandboxOptions = {}) {
  const clock = manualClock(Date.UTC(2026, 0, 5, 12, 0, 20));
  const sandbox = createSandbox({ clock, ...instant, ...options });
  const post = (path: string, body: unknown, init?: RequestInit) =>
    sandbox.fetch(sandbox.url + path, posting(body, init));
  return {
    clock,
    sandbox,
    post,
    chat: (content?: unknown, fields?: object, init?: RequestInit) =>
      post(CHAT, chatBody(content, fields), init),
    claude: (content?: unknown, fields?: object) =>
      post('/v1/messages', chatBody(content, { model: 'claude', max_tokens: 4096, ...fields })),
    gemini: (text = 'Hi') =>
      post('/v1beta/models/flash:generateContent', { contents: [{ parts: [{ text }] }] }),
  };
}

export function limitHeaders(response: Response) {
  return Object.fromEntries([...response.headers].filter(([name]) => /ratelimit|retry/.test(name)));
}
