import { once } from 'node:events';
import { createServer, type IncomingHttpHeaders, request, type ServerResponse } from 'node:http';
import type { AddressInfo } from 'node:net';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { startSandbox } from 'tokenweir/testing';
import { onTestFinished } from 'vitest';
import { parseConfig, upstreamConfig } from '../../src/gateway/config/load.js';
import type { Snapshot } from '../../src/gateway/report/snapshot.js';
import { type GatewayOptions, startGateway } from '../../src/gateway/server.js';
import { tempFolder } from '../support/folder.js';

export const ADMIN_KEY = 'secret-admin-key';
export const PROVIDER_KEY = 'secret-provider-key';
export const TEAM_KEY = 'secret-team-key';
export const OTHER_KEY = 'secret-other-key';
export const CHAT = '/v1/chat/completions';

export const bearer = (key: string) => ({ authorization: `Bearer ${key}` });
export const chatBody = (fields: object = {}) => ({
  model: 'gpt-4.1',
  max_tokens: 50,
  messages: [{ role: 'user' as const, content: 'a private prompt' }],
  ...fields,
});

/** JSON is YAML, so a test may give its file as an object. */
export const configOf = (file: object) =>
  parseConfig(JSON.stringify({ store: 'memory', drainTimeout: '0', ...file }, null, 1), { env: {} });

/** One upstream with a shared key, and two tenants. */
export const teamFile = (
  url: string,
  { upstream = {}, team = {}, ...top }: Record<string, unknown> = {},
) => ({
  adminKey: ADMIN_KEY,
  upstreams: { main: { url, type: 'openai', key: PROVIDER_KEY, ...(upstream as object) } },
  tenants: { team: { key: TEAM_KEY, ...(team as object) }, other: { key: OTHER_KEY } },
  ...top,
});

export type Sent = { method?: string; headers?: Record<string, string | string[]>; body?: string | Buffer };

/** Sends the path and headers exactly as given, which fetch would not. */
export async function send(url: string, path: string, { method, headers, body }: Sent = {}) {
  const outgoing = request(url, { path, method: method ?? (body ? 'POST' : 'GET'), headers, agent: false });
  const [response] = await once(outgoing.end(body && Buffer.from(body)), 'response');
  const bytes = await buffer(response);
  return {
    status: response.statusCode as number,
    headers: response.headers as IncomingHttpHeaders,
    bytes,
    text: bytes.toString(),
    get json() {
      return JSON.parse(bytes.toString());
    },
  };
}

/** A gateway for this test, from a file or from an upstream's URL. */
export async function gatewayFor(source: object | string, options: Partial<GatewayOptions> = {}) {
  const lines: string[] = [];
  const config =
    typeof source === 'string' ? { ...upstreamConfig(source), drainTimeout: 0 } : configOf(source);
  const gateway = await startGateway({
    config,
    port: 0,
    storeTimeoutMs: 20_000,
    log: { write: (line) => lines.push(line) },
    ...options,
  });
  onTestFinished(() => gateway.close());
  const url = gateway.url.replace('0.0.0.0', '127.0.0.1');
  const admin = (path: string) => send(url, path, { headers: bearer(ADMIN_KEY) });
  return {
    gateway,
    url,
    lines,
    admin,
    calls: () => lines.map((line) => JSON.parse(line)),
    snapshot: async () => (await admin('/dashboard/data')).json as Snapshot,
    send: (path: string, sent?: Sent) => send(url, path, sent),
    chat: (fields?: object, headers: Record<string, string> = {}, path = CHAT) =>
      send(url, path, {
        headers: { 'content-type': 'application/json', ...bearer(TEAM_KEY), ...headers },
        body: JSON.stringify(chatBody(fields)),
      }),
  };
}

/** Options with which several gateways share a store. */
export function sharedStore() {
  const folder = tempFolder();
  return { store: `sqlite:${join(folder, 'store.db')}` };
}

export async function sandboxFor(options: Parameters<typeof startSandbox>[0] = {}) {
  const sandbox = await startSandbox({ port: 0, firstTokenMs: 0, perTokenMs: 0, ...options });
  onTestFinished(() => sandbox.close());
  return sandbox;
}

type Seen = {
  method: string;
  url: string;
  headers: IncomingHttpHeaders;
  body: Buffer;
  response: ServerResponse;
};

export const ANSWER = JSON.stringify({ choices: [], usage: { prompt_tokens: 10, completion_tokens: 20 } });
export const answer = (response: ServerResponse) =>
  response.setHeader('content-type', 'application/json').end(ANSWER);

/** An upstream that records what it gets, and answers as the test says. */
export async function mockFor(reply: (response: ServerResponse, seen: Seen) => unknown = answer) {
  const seen: Seen[] = [];
  const server = createServer(async (incoming, response) => {
    const { method = '', url = '', headers } = incoming;
    const each = { method, url, headers, body: await buffer(incoming), response };
    seen.push(each);
    reply(response, each);
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const close = () => {
    server.close();
    server.closeAllConnections();
  };
  onTestFinished(close);
  return { url: `http://127.0.0.1:${(server.address() as AddressInfo).port}`, seen, server, close };
}
