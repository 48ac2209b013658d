// A request that is answered with a `Response`, on any host.
import type { Client, GuardResult } from './guard.js';
import { type HeaderTarget, writeRetryAfter } from './headers.js';
import { PROBLEM_CONTENT_TYPE, type Problem } from './problem.js';
import { outcomeOf, type RequestState } from './request-state.js';

type Handler = () => Response | Promise<Response>;

/** Reading this far ahead finds the end of a body that is already whole, even if nobody reads it. */
const READ_AHEAD_CHUNKS = 2;

/** The status that servers log for a client that left. Nobody receives it. */
export function clientLeft(): Response {
  return new Response(null, { status: 499 });
}

export function problemResponse(problem: Problem): Response {
  const headers = { 'content-type': PROBLEM_CONTENT_TYPE };
  return new Response(JSON.stringify(problem), { status: problem.status, headers });
}

export class FetchExchange implements Client {
  readonly #request: Request;

  constructor(request: Request) {
    this.#request = request;
  }

  get hasLeft(): boolean {
    return this.#request.signal.aborted;
  }

  get signal(): AbortSignal {
    return this.#request.signal;
  }

  /** Runs the handler, and adds the headers to its response. */
  async serve(requestState: RequestState, handler: Handler): Promise<Response> {
    try {
      return withHeaders(
        await (requestState.startWatching() ? this.#watch(requestState, handler) : handler()),
        requestState,
        'pass',
      );
    } finally {
      requestState.isAnswered = true;
    }
  }

  /**
   * Releases the leases when the body ends, the handler throws, or the client leaves.
   * The answer ends only after that, since a serverless host may then freeze the process.
   */
  async #watch(requestState: RequestState, handler: Handler): Promise<Response> {
    const onLeft = (): void => void requestState.end(undefined);
    const end: RequestState['end'] = (outcome) => {
      this.signal.removeEventListener('abort', onLeft);
      return requestState.end(outcome);
    };
    this.signal.addEventListener('abort', onLeft);
    try {
      const response = await handler();
      const { body, status } = response;
      if (body && this.#request.method !== 'HEAD') return new Response(watched(body, status, end), response);
      await end(outcomeOf(status));
      return response;
    } catch (error) {
      await end((error as { status?: unknown } | undefined)?.status === 429 ? 'throttled' : 'error');
      throw error;
    }
  }
}

/** A copy, since the headers of a fetched response are immutable, and a handler may reuse its own. */
export function withHeaders(
  response: Response,
  requestState: RequestState,
  result: Exclude<GuardResult, 'left'>,
): Response {
  // An upgrade or a network error cannot be copied.
  if (response.status < 200) return response;
  const copy = new Response(response.body, response);
  const target: HeaderTarget = { setHeader: (name, value) => copy.headers.set(name, value) };
  requestState.headers.write(target);
  if (result !== 'pass') writeRetryAfter(result, target);
  return copy;
}

function watched(
  body: ReadableStream<Uint8Array>,
  status: number,
  end: RequestState['end'],
): ReadableStream<Uint8Array> {
  const reader = body.getReader();
  let isCancelled = false;
  return new ReadableStream(
    {
      async pull(controller): Promise<void> {
        const { done, value } = await reader.read().catch(async (error: unknown) => {
          await end('error');
          throw error;
        });
        if (isCancelled) return;
        if (!done) return controller.enqueue(value);
        await end(outcomeOf(status));
        if (!isCancelled) controller.close();
      },
      async cancel(reason): Promise<void> {
        isCancelled = true;
        await Promise.all([end(undefined), reader.cancel(reason)]);
      },
    },
    { highWaterMark: READ_AHEAD_CHUNKS },
  );
}
