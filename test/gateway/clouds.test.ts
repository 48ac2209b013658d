// The recipes of docs/clouds.md. The gateway's are read from that page, and only their hosts are replaced.

import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import Anthropic from '@anthropic-ai/sdk';
import { GoogleGenAI } from '@google/genai';
import { AwsClient, AwsV4Signer } from 'aws4fetch';
import { GoogleAuth, OAuth2Client } from 'google-auth-library';
import OpenAI, { AzureOpenAI } from 'openai';
import { memoryStore } from 'tokenweir';
import { type PacedOptions, paced } from 'tokenweir/ai';
import { describe, expect, test, vi } from 'vitest';
import { upstreamType } from '../../src/ai/gateway.js';
import { parseConfig } from '../../src/gateway/config/load.js';
import { routerOf } from '../../src/gateway/registry/upstreams.js';
import { tempFolder } from '../support/folder.js';
import { chatBody, gatewayFor, sandboxFor } from './support.js';

const PAGE = readFileSync(new URL('../../docs/clouds.md', import.meta.url), 'utf8');
const [AZURE_FILE, VERTEX_FILE, BEDROCK_FILE] = Array.from(
  PAGE.matchAll(/```yaml\n(.*?)```/gs),
  ([, text]) => text,
);

const entraToken = (serial: number) =>
  `eyJhbGciOiJub25lIn0.${Buffer.from(JSON.stringify({ oid: 'app', serial })).toString('base64url')}.c2ln`;
const GOOGLE_TOKEN = 'ya29.made-up';
const BEDROCK_KEY = 'bedrock-api-key-bWFkZS11cA==';
const LOCATION = '/v1/projects/acme/locations/global';
const CLAUDE = 'anthropic.claude-opus-4-8';

type Sandbox = Awaited<ReturnType<typeof sandboxFor>>;
/** Where the SDKs are pointed, and with what. */
type Door = { url: string; options?: ReturnType<typeof paced> };

/** The commands that the file names are stand-ins, and nothing else is on the PATH. */
async function gatewayWith(text: string, sandbox: Sandbox, files: Record<string, string>): Promise<Door> {
  const folder = tempFolder();
  for (const [name, content] of Object.entries(files))
    writeFileSync(join(folder, name), content, { mode: 0o700 });
  vi.stubEnv('PATH', folder);
  const config = parseConfig(`store: memory\n${text}`, { path: join(folder, 'tokenweir.yaml'), env: {} });
  for (const upstream of config.upstreams.values()) {
    upstream.type = upstreamType(upstream);
    upstream.url = new URL(upstream.url.pathname, sandbox.url);
  }
  return gatewayFor(sandbox.url, { config });
}

const commandOf = (args: string, token: string) => `#!/bin/sh\n[ "$*" = "${args}" ] && echo ${token}\n`;

const pacedWith = (sandbox: Sandbox, options: PacedOptions): Door => ({
  url: sandbox.url,
  options: paced({ store: memoryStore(), ...options }),
});

const openaiAt = ({ url, options }: Door) =>
  new OpenAI({ maxRetries: 0, ...options, baseURL: `${url}/v1`, apiKey: 'unused' });
const anthropicAt = ({ url, options }: Door) =>
  new Anthropic({ maxRetries: 0, ...options, baseURL: url, apiKey: 'unused', authToken: null });

/** The path of each request, and every header of it that can hold a key. */
const sentTo = ({ requests }: Sandbox) =>
  requests.map(({ path, headers }) => [
    path,
    ...['authorization', 'api-key', 'x-api-key', 'x-goog-api-key'].flatMap((name) =>
      name in headers ? `${name}: ${headers[name]}` : [],
    ),
  ]);

test.each([
  ['gpt-4.1', AZURE_FILE],
  ['google/gemini-2.5-flash', VERTEX_FILE],
  ['gemini-2.5-flash', VERTEX_FILE],
  ['openai.gpt-5.4', BEDROCK_FILE],
  [CLAUDE, BEDROCK_FILE],
])('%s has a price at its real host', (model, file) => {
  const upstream = routerOf(parseConfig(file)).upstreamFor({ model, dialect: 'openai' });
  expect(upstream?.prices.find(upstream.origin, model, Date.now())).toBeDefined();
});

describe('Entra', () => {
  test('through the gateway, for a plain client and for Azure’s', async () => {
    const sandbox = await sandboxFor({ keys: [entraToken(1)] });
    const args =
      'account get-access-token --resource https://cognitiveservices.azure.com --query accessToken -o tsv';
    const door = await gatewayWith(AZURE_FILE, sandbox, { az: commandOf(args, entraToken(1)) });
    await openaiAt(door).chat.completions.create(chatBody());
    const azure = new AzureOpenAI({
      baseURL: `${door.url}/openai`,
      apiKey: 'unused',
      apiVersion: '2024-10-21',
    });
    await azure.chat.completions.create(chatBody({ model: 'prod-chat' }));
    expect(sentTo(sandbox)).toEqual([
      ['/openai/v1/chat/completions', `authorization: Bearer ${entraToken(1)}`],
      [
        '/openai/deployments/prod-chat/chat/completions?api-version=2024-10-21',
        `authorization: Bearer ${entraToken(1)}`,
      ],
    ]);
    expect(JSON.parse(sandbox.requests[0].body).model).toBe('prod-chat');
  });

  test('through paced, with a new token for a retry, under one account', async () => {
    const sandbox = await sandboxFor({ faults: [503] });
    let serial = 0;
    const key = async () => entraToken(++serial);
    const azure = { url: sandbox.url, type: 'azure', deployments: { 'prod-chat': 'gpt-4.1' }, key } as const;
    const door = pacedWith(sandbox, { upstreams: { azure }, retry: { baseDelay: 1 } });
    await openaiAt(door).chat.completions.create(chatBody());
    expect(sentTo(sandbox)).toEqual(
      [1, 2].map((each) => ['/openai/v1/chat/completions', `authorization: Bearer ${entraToken(each)}`]),
    );
    expect(door.options?.fetch.stats().providers).toHaveLength(1);
  });
});

test.each([
  [
    'the gateway',
    (sandbox: Sandbox) =>
      gatewayWith(VERTEX_FILE, sandbox, { gcloud: commandOf('auth print-access-token', GOOGLE_TOKEN) }),
  ],
  [
    'paced',
    (sandbox: Sandbox) => {
      // With a client that has a token, the library looks for no credentials.
      const authClient = new OAuth2Client();
      authClient.setCredentials({ access_token: GOOGLE_TOKEN, expiry_date: Date.now() + 3_600_000 });
      const auth = new GoogleAuth({ authClient, projectId: 'acme' });
      const key = async () => (await auth.getAccessToken()) ?? '';
      const location = sandbox.url + LOCATION;
      return pacedWith(sandbox, {
        upstreams: {
          'vertex-openai': { url: `${location}/endpoints/openapi`, models: ['google/*'], key },
          'vertex-gemini': { url: location, type: 'gemini', models: ['gemini-*'], key },
        },
      });
    },
  ],
])('Vertex in both shapes, through %s', async (_, open) => {
  const sandbox = await sandboxFor({ keys: [GOOGLE_TOKEN] });
  const door = await open(sandbox);
  await openaiAt(door).chat.completions.create(chatBody({ model: 'google/gemini-2.5-flash' }));
  const httpOptions = { baseUrl: door.url, fetch: door.options?.fetch };
  const { models } = new GoogleGenAI({ vertexai: true, apiKey: 'unused', httpOptions });
  const asked = { model: 'gemini-2.5-flash', contents: 'Hello' };
  const { text } = await models.generateContent(asked);
  let streamed = '';
  for await (const chunk of await models.generateContentStream(asked)) streamed += chunk.text ?? '';
  expect(streamed).toBe(text);
  const bearer = `authorization: Bearer ${GOOGLE_TOKEN}`;
  expect(sentTo(sandbox)).toEqual([
    [`${LOCATION}/endpoints/openapi/chat/completions`, bearer],
    [`${LOCATION}/publishers/google/models/gemini-2.5-flash:generateContent`, bearer],
    [`${LOCATION}/publishers/google/models/gemini-2.5-flash:streamGenerateContent?alt=sse`, bearer],
  ]);
});

describe('Bedrock', () => {
  const upstreamsAt = ({ url }: Sandbox, key?: () => Promise<string>): PacedOptions['upstreams'] => ({
    'bedrock-openai': { url: `${url}/openai/v1`, models: ['openai.*'], key },
    'bedrock-claude': { url: `${url}/anthropic`, models: ['anthropic.*'], key },
  });

  test.each([
    [
      'the gateway',
      (sandbox: Sandbox) => gatewayWith(BEDROCK_FILE, sandbox, { 'bedrock-key': `${BEDROCK_KEY}\n` }),
    ],
    [
      'paced',
      (sandbox: Sandbox) => pacedWith(sandbox, { upstreams: upstreamsAt(sandbox, async () => BEDROCK_KEY) }),
    ],
  ])('with an API key, in both shapes, through %s', async (_, open) => {
    const sandbox = await sandboxFor({ keys: [BEDROCK_KEY] });
    const door = await open(sandbox);
    await openaiAt(door).responses.create({ model: 'openai.gpt-5.4', input: 'Hello' });
    await anthropicAt(door)
      .messages.stream(chatBody({ model: CLAUDE }))
      .finalMessage();
    expect(sentTo(sandbox)).toEqual([
      ['/openai/v1/responses', `authorization: Bearer ${BEDROCK_KEY}`],
      ['/anthropic/v1/messages', `authorization: Bearer ${BEDROCK_KEY}`],
    ]);
  });

  const SIGNING = {
    accessKeyId: 'AKIAMADEUP',
    secretAccessKey: 'made-up',
    sessionToken: 'made-up-session',
    service: 'bedrock-mantle',
    region: 'us-east-1',
  };
  const aws = new AwsClient(SIGNING);
  const signing =
    (send: typeof fetch): typeof fetch =>
    async (url, init) =>
      send(url, { ...init, headers: (await aws.sign(url, init)).headers });

  /** What `sentTo` gives if each request is signed for its path, headers and body as they arrived. */
  const asSigned = ({ url, requests }: Sandbox) =>
    Promise.all(
      requests.map(async ({ method, path, headers, body }) => {
        const names = /SignedHeaders=([^,]+)/.exec(headers.authorization)?.[1].split(';') ?? [];
        const signed = Object.fromEntries(names.map((name) => [name, headers[name]]));
        const datetime = headers['x-amz-date'];
        const signer = new AwsV4Signer({
          ...SIGNING,
          method,
          url: url + path,
          headers: signed,
          body,
          datetime,
        });
        return [path, `authorization: ${await signer.authHeader()}`];
      }),
    );

  test('with SigV4 underneath, each sending is signed anew, after its body was changed', async () => {
    const sandbox = await sandboxFor({ faults: [{ status: 429, headers: { 'retry-after': '1' } }] });
    const door = pacedWith(sandbox, { upstreams: upstreamsAt(sandbox), fetch: signing(fetch) });
    await openaiAt(door)
      .chat.completions.stream(chatBody({ model: 'openai.gpt-5.4' }))
      .finalChatCompletion();
    await anthropicAt(door).messages.create(chatBody({ model: CLAUDE }));
    const [first, retry, claude] = sandbox.requests;
    expect([retry.path, claude.path]).toEqual(['/openai/v1/chat/completions', '/anthropic/v1/messages']);
    expect(retry.body).toContain('include_usage');
    expect(retry.headers['x-amz-date']).not.toBe(first.headers['x-amz-date']);
    expect(sentTo(sandbox)).toEqual(await asSigned(sandbox));
  });

  test('a request that comes signed is sent unchanged, and paced under its access key', async () => {
    const sandbox = await sandboxFor();
    const options = paced({ store: memoryStore(), defaultMaxTokens: 100 });
    const openai = new OpenAI({
      ...options,
      fetch: signing(options.fetch),
      baseURL: `${sandbox.url}/openai/v1`,
      apiKey: 'unused',
      defaultHeaders: { 'x-tokenweir-priority': '1' },
    });
    for (const user of ['ann', 'bob']) {
      const body = chatBody({ model: 'openai.gpt-5.4', max_tokens: undefined, user });
      await openai.chat.completions.stream(body).finalChatCompletion();
    }
    expect(new Set(sentTo(sandbox).map(String)).size).toBe(2);
    expect(sentTo(sandbox)).toEqual(await asSigned(sandbox));
    expect(options.fetch.stats().providers).toHaveLength(1);
  });
});
