import type { Scenario } from './scenarios.js';

/** Makes one call and resolves to the number of tokens in its answer. */
type Client = (prompt: string) => Promise<number | undefined>;

/** What `paced()` gives, or less. */
export interface Transport {
  fetch?: typeof fetch;
  maxRetries?: number;
  timeout?: number;
}

const apiKey = 'sk-sandbox';

async function openai(url: string, transport: Transport, maxTokens?: number): Promise<Client> {
  const { default: OpenAI } = await import('openai');
  const client = new OpenAI({ baseURL: `${url}/v1`, apiKey, ...transport });
  return async (content) => {
    const messages = [{ role: 'user' as const, content }];
    const answer = await client.chat.completions.create({
      model: 'gpt-4.1',
      messages,
      max_tokens: maxTokens,
    });
    return answer.usage?.completion_tokens;
  };
}

async function anthropic(url: string, transport: Transport, maxTokens = 4096): Promise<Client> {
  const { default: Anthropic } = await import('@anthropic-ai/sdk');
  const client = new Anthropic({ baseURL: url, apiKey, ...transport });
  return async (content) => {
    const messages = [{ role: 'user' as const, content }];
    const stream = client.messages.stream({ model: 'claude-sonnet-4-6', messages, max_tokens: maxTokens });
    return (await stream.finalMessage()).usage.output_tokens;
  };
}

async function gemini(url: string, { fetch }: Transport): Promise<Client> {
  const { GoogleGenAI } = await import('@google/genai');
  const client = new GoogleGenAI({ apiKey, vertexai: false, httpOptions: { baseUrl: url, fetch } });
  return async (contents) => {
    const answer = await client.models.generateContent({ model: 'gemini-2.5-flash', contents });
    return answer.usageMetadata?.candidatesTokenCount;
  };
}

/** The official SDK of the scenario's provider, with its own defaults unless `transport` replaces them. */
export function clientOf({ api, maxTokens }: Scenario, url: string, transport: Transport) {
  return { openai, anthropic, gemini }[api ?? 'openai'](url, transport, maxTokens);
}
