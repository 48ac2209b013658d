import { once } from 'node:events';
import { createServer, type IncomingMessage, type ServerResponse } from 'node:http';
import type { AddressInfo } from 'node:net';
import type { Writable } from 'node:stream';
import { text } from 'node:stream/consumers';
import { constants, createGzip } from 'node:zlib';
import type { Duration } from '../time/duration.js';
import { Network, type SandboxControls } from './network.js';
import type { SandboxOptions } from './options.js';
import { ConnectionReset } from './reply.js';

export interface SandboxServerOptions extends SandboxOptions {
  /** By default, any that is free. */
  port?: number;
}

export interface SandboxServer extends SandboxControls {
  /** Such as `http://127.0.0.1:8788`. OpenAI's clients want `/v1` after it. */
  readonly url: string;
  /** Drops the calls that are still open. */
  close(): Promise<void>;
}

const HOST = '127.0.0.1';
/** Room for a burst that connects all at once, since a dropped connection tries again only after a second. */
const BACKLOG = 4096;
const KEEP_ALIVE_MS = 90_000;
const DEFAULT_OUTAGE = '30s';

/**
 * A sandbox behind a real HTTP server on loopback. `GET /sandbox/stats` gives its `stats()`,
 * and `POST /sandbox/outage?for=10s` starts an outage.
 */
export async function startSandbox({
  port = 0,
  ...options
}: SandboxServerOptions = {}): Promise<SandboxServer> {
  const network = new Network(options);
  const server = createServer({ keepAliveTimeout: KEEP_ALIVE_MS }, (request, response) => {
    if (request.url === '/sandbox/stats') {
      response.setHeader('content-type', 'application/json').end(JSON.stringify(network.controls.stats()));
    } else if (request.method === 'POST' && request.url?.split('?')[0] === '/sandbox/outage') {
      startOutage(network.controls, request.url, response);
    } else {
      serve(network, request, response).catch((error) => abandon(response, error));
    }
  });
  await once(server.listen({ port, host: HOST, backlog: BACKLOG }), 'listening');
  return {
    ...network.controls,
    url: `http://${HOST}:${(server.address() as AddressInfo).port}`,
    close: () => new Promise((resolve) => server.close(() => resolve()).closeAllConnections()),
  };
}

function startOutage(controls: SandboxControls, url: string, response: ServerResponse): void {
  const duration = new URLSearchParams(url.split('?')[1]).get('for') ?? DEFAULT_OUTAGE;
  response.setHeader('content-type', 'text/plain; charset=utf-8');
  try {
    controls.outage(duration as Duration);
    response.end(`Every call gets a 503 for ${duration}.\n`);
  } catch (error) {
    response.writeHead(400).end(`${(error as Error).message}\n`);
  }
}

async function serve(network: Network, request: IncomingMessage, response: ServerResponse): Promise<void> {
  const connection = new AbortController();
  const { signal } = connection;
  response.once('close', () => response.writableFinished || connection.abort());
  const { method = 'GET', url: path = '/' } = request;
  const headers = request.headers as Record<string, string>;
  const reply = await network.exchange({ method, path, headers, body: await text(request) }, signal);

  response.writeHead(reply.status, reply.headers);
  if (!reply.headers['content-length']) response.flushHeaders();
  const sink = reply.headers['content-encoding'] === 'gzip' ? gzipInto(response) : response;
  // Waiting for each write gives backpressure, keeps chunks apart, and puts them ahead of a reset.
  for await (const chunk of reply.body) {
    await new Promise((resolve) => sink.write(chunk, resolve));
    signal.throwIfAborted();
  }
  sink.end();
}

function gzipInto(response: ServerResponse): Writable {
  const gzip = createGzip({ flush: constants.Z_SYNC_FLUSH });
  gzip.pipe(response);
  response.once('close', () => gzip.destroy());
  return gzip;
}

function abandon(response: ServerResponse, error: unknown): void {
  if (response.headersSent || response.destroyed) response.destroy();
  else if (error instanceof ConnectionReset) response.socket?.resetAndDestroy();
  else response.writeHead(500, { 'content-type': 'text/plain' }).end(`The sandbox failed: ${error}`);
}
