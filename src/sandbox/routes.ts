import { anthropicPrompt, messages } from './apis/anthropic.js';
import type { Api } from './apis/api.js';
import { speech, transcription } from './apis/audio.js';
import { chat } from './apis/chat.js';
import { embeddings } from './apis/embeddings.js';
import { geminiPrompt, generateContent, streamContentAsArray, streamContentAsEvents } from './apis/gemini.js';
import { images } from './apis/images.js';
import { interactions } from './apis/interactions.js';
import { ollama, ollamaEmbed } from './apis/ollama.js';
import { rerank } from './apis/rerank.js';
import { compact, responses } from './apis/responses.js';
import { vertexEmbeddings } from './apis/vertex-embeddings.js';
import type { SandboxRequest } from './options.js';
import type { JsonObject } from './prompt.js';

/** Has an `api` for metered calls, `free` for the rest, and neither for a path that is not known. */
export interface SandboxRoute {
  readonly provider: 'openai' | 'azure' | 'anthropic' | 'gemini';
  /** Where the path names it. */
  readonly model?: string;
  readonly api?: Api;
  readonly free?: (body: JsonObject) => unknown;
  /** The stored answer to give, and whether to stop it first. */
  readonly stored?: { id: string; cancel: boolean };
}

const MODELS = ['gpt-4.1', 'gpt-4.1-mini', 'text-embedding-3-small', 'claude-sonnet-4-5', 'gemini-2.5-flash'];

/** By the end of the path. Their errors are in OpenAI's shape. */
const OPENAI_SHAPED = Object.entries({
  '/chat/completions': chat,
  '/responses': responses,
  '/responses/compact': compact,
  '/embeddings': embeddings,
  '/images/generations': images,
  '/images/edits': images,
  '/audio/speech': speech,
  '/audio/transcriptions': transcription,
  '/v1/rerank': rerank(1),
  '/v2/rerank': rerank(2),
  '/api/chat': ollama,
  '/api/generate': ollama,
  '/api/embed': ollamaEmbed,
});

const listModels = (): unknown => ({
  object: 'list',
  data: MODELS.map((id) => ({ id, object: 'model', type: 'model', created: 0, owned_by: 'sandbox' })),
  has_more: false,
});

/** Goes by the end of the path, so that any base URL works. */
export function routeOf({ method, path, headers }: SandboxRequest): SandboxRoute {
  const [pathname = '', query] = path.split('?');
  const deployment = /\/openai\/deployments\/([^/]+)\//.exec(pathname)?.[1];
  const azure = deployment !== undefined || 'api-key' in headers;
  const provider = 'anthropic-version' in headers ? 'anthropic' : azure ? 'azure' : 'openai';
  const at = (end: string): boolean => pathname.endsWith(end);

  if (method === 'GET' && at('/v1beta/models')) {
    return { provider: 'gemini', free: () => ({ models: MODELS.map((id) => ({ name: `models/${id}` })) }) };
  }
  if (method === 'GET' && at('/models')) return { provider, free: listModels };
  const [, kind, id, cancel] = /\/(responses|interactions)\/([^/]+)(\/cancel)?$/.exec(pathname) ?? [];
  if (id !== undefined && method === (cancel ? 'POST' : 'GET'))
    return {
      provider: kind === 'interactions' ? 'gemini' : provider,
      stored: { id, cancel: cancel !== undefined },
    };
  if (method !== 'POST') return { provider };

  const api = OPENAI_SHAPED.find(([end]) => at(end))?.[1];
  if (api) return { provider, model: deployment, api };
  if (at('/moderations'))
    return { provider, free: () => ({ id: 'modr-sandbox', results: [{ flagged: false }] }) };
  if (at('/interactions')) return { provider: 'gemini', api: interactions };
  if (at('/v1/messages')) return { provider: 'anthropic', api: messages };
  if (at('/messages/count_tokens')) {
    return { provider: 'anthropic', free: (body) => ({ input_tokens: anthropicPrompt(body).billedTokens }) };
  }

  const model = /\/models\/([^/:]+):\w+$/.exec(pathname)?.[1];
  if (model === undefined) return { provider };
  if (at(':generateContent')) return { provider: 'gemini', model, api: generateContent };
  if (at(':streamGenerateContent')) {
    const events = new URLSearchParams(query).get('alt') === 'sse';
    return { provider: 'gemini', model, api: events ? streamContentAsEvents : streamContentAsArray };
  }
  if (at(':predict')) return { provider: 'gemini', model, api: vertexEmbeddings };
  if (at(':countTokens')) {
    return { provider: 'gemini', free: (body) => ({ totalTokens: geminiPrompt(body).billedTokens }) };
  }
  return { provider: 'gemini' };
}

export function keyOf({ headers, path }: SandboxRequest): string {
  return (
    headers['x-api-key'] ??
    headers['api-key'] ??
    headers['x-goog-api-key'] ??
    headers.authorization?.replace(/^bearer\s+/i, '') ??
    new URLSearchParams(path.split('?')[1]).get('key') ??
    ''
  );
}
