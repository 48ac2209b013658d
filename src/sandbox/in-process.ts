import { Link, type SandboxControls } from './link.js';
import type { SandboxOptions } from './options.js';
import { ConnectionReset } from './reply.js';

export interface Sandbox extends SandboxControls {
  /** A base URL to give clients. Nothing listens there: `fetch` answers for any host. */
  readonly url: string;
  readonly fetch: typeof fetch;
}

type Input = Parameters<typeof fetch>[0];
type Received = Uint8Array | { error: unknown };

/** As much as a connection takes in before a reader that has stopped holds up the sender. */
const BUFFER_BYTES = 64 * 1024;

/** A sandbox reached through its own `fetch`, with no socket, so that it can run on a manual clock. */
export function createSandbox(options: SandboxOptions = {}): Sandbox {
  const link = new Link(options);
  return { ...link.controls, url: 'http://sandbox.invalid', fetch: (input, init) => send(link, input, init) };
}

async function send(link: Link, input: Input, init: RequestInit | undefined): Promise<Response> {
  const signal = init?.signal ?? (input instanceof Request ? input.signal : undefined);
  const request = new Request(input, { ...init, signal: null });
  const { pathname, search } = new URL(request.url);
  const body = typeof init?.body === 'string' ? init.body : await request.text();
  signal?.throwIfAborted();

  const connection = new AbortController();
  const abort = (): void => connection.abort(signal?.reason);
  const release = (): void => signal?.removeEventListener('abort', abort);
  signal?.addEventListener('abort', abort, { once: true });
  try {
    const headers = { 'accept-encoding': 'gzip, deflate', ...Object.fromEntries(request.headers) };
    const reply = await link.exchange(
      { method: request.method, path: pathname + search, headers, body },
      connection.signal,
    );
    connection.signal.throwIfAborted();
    // As with any `fetch`, a compressed body arrives decoded, under its original headers.
    return new Response(bodyStream(reply.body, connection, release), reply);
  } catch (error) {
    release();
    throw asFetchError(error, 'fetch failed');
  }
}

function bodyStream(
  chunks: AsyncIterator<Uint8Array>,
  connection: AbortController,
  release: () => void,
): ReadableStream<Uint8Array> {
  const buffer = readAhead(chunks, release);
  return new ReadableStream<Uint8Array>(
    {
      start(controller): void {
        connection.signal.addEventListener('abort', () => controller.error(connection.signal.reason));
      },
      async pull(controller): Promise<void> {
        const { done, value } = await buffer.read();
        if (done) controller.close();
        else if (value instanceof Uint8Array) controller.enqueue(value);
        else controller.error(value.error);
      },
      cancel(reason): void {
        release();
        connection.abort(reason);
      },
    },
    { highWaterMark: 0 },
  );
}

/** Buffers as a socket does. A failure queues like a chunk, so that what came before it can still be read. */
function readAhead(
  chunks: AsyncIterator<Uint8Array>,
  onEnd: () => void,
): ReadableStreamDefaultReader<Received> {
  return new ReadableStream<Received>(
    {
      async pull(controller): Promise<void> {
        try {
          const { done, value } = await chunks.next();
          if (!done) return controller.enqueue(value);
        } catch (error) {
          controller.enqueue({ error: asFetchError(error, 'terminated') });
        }
        controller.close();
        onEnd();
      },
    },
    { highWaterMark: BUFFER_BYTES, size: (chunk) => (chunk instanceof Uint8Array ? chunk.length : 0) },
  ).getReader();
}

function asFetchError(error: unknown, message: string): unknown {
  return error instanceof ConnectionReset ? new TypeError(message, { cause: error }) : error;
}
