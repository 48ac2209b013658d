import { Network, type SandboxControls } from './network.js';
import type { SandboxOptions, SandboxRequest } from './options.js';
import { ConnectionReset } from './reply.js';

export interface Sandbox extends SandboxControls {
  /** A base URL to give clients. Nothing listens there: `fetch` answers for any host. */
  readonly url: string;
  readonly fetch: typeof fetch;
}

type Input = Parameters<typeof fetch>[0];

/** As much as a connection takes in before a reader that has stopped holds up the sender. */
const BUFFER_BYTES = 64 * 1024;

/** A sandbox reached through its own `fetch`, with no socket, so that it can run on a manual clock. */
export function createSandbox(options: SandboxOptions = {}): Sandbox {
  const network = new Network(options);
  return {
    ...network.controls,
    url: 'http://sandbox.invalid',
    fetch: (input, init) => send(network, input, init),
  };
}

async function send(network: Network, input: Input, init: RequestInit = {}): Promise<Response> {
  const signal = init.signal ?? (input instanceof Request ? input.signal : undefined);
  const request = await readRequest(input, init);
  signal?.throwIfAborted();

  const connection = new AbortController();
  const abort = (): void => connection.abort(signal?.reason);
  const release = (): void => signal?.removeEventListener('abort', abort);
  signal?.addEventListener('abort', abort, { once: true });
  try {
    const reply = await network.exchange(request, connection.signal);
    connection.signal.throwIfAborted();
    // As with any `fetch`, a compressed body arrives decoded, under its original headers.
    return new Response(bodyStream(reply.body, connection, release), reply);
  } catch (error) {
    release();
    throw asFetchError(error, 'fetch failed');
  }
}

async function readRequest(input: Input, init: RequestInit): Promise<SandboxRequest> {
  // SDKs pass a URL and a string. Building a `Request` from those would cost as much as the rest of the call.
  if (!(input instanceof Request) && typeof init.body === 'string') return requestOf(input, init, init.body);
  const request = new Request(input, init);
  return requestOf(request.url, request, await request.text());
}

function requestOf(
  url: string | URL,
  init: Pick<RequestInit, 'method' | 'headers'>,
  body: string,
): SandboxRequest {
  const { pathname, search } = new URL(url);
  const headers = { 'accept-encoding': 'gzip, deflate', ...Object.fromEntries(new Headers(init.headers)) };
  return { method: init.method?.toUpperCase() ?? 'GET', path: pathname + search, headers, body };
}

function bodyStream(
  chunks: AsyncIterator<Uint8Array>,
  connection: AbortController,
  release: () => void,
): ReadableStream<Uint8Array> {
  let failure: unknown;
  return new ReadableStream<Uint8Array>(
    {
      start(controller): void {
        connection.signal.addEventListener('abort', () => controller.error(connection.signal.reason));
      },
      async pull(controller): Promise<void> {
        try {
          if (failure) throw failure;
          const { done, value } = await chunks.next();
          if (!done) return controller.enqueue(value);
          controller.close();
        } catch (error) {
          // An error discards what is queued, so it waits until what came before it has been read.
          failure = error;
          if (controller.desiredSize === BUFFER_BYTES) controller.error(asFetchError(error, 'terminated'));
        }
        release();
      },
      cancel(reason): void {
        release();
        connection.abort(reason);
      },
    },
    { highWaterMark: BUFFER_BYTES, size: (chunk) => chunk.length },
  );
}

function asFetchError(error: unknown, message: string): unknown {
  return error instanceof ConnectionReset ? new TypeError(message, { cause: error }) : error;
}
