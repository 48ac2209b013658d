// A request on Node's HTTP server, under Express, Fastify or Hono. Node is imported for its types alone.
import type { ServerResponse } from 'node:http';
import type { Socket } from 'node:net';
import type { Outcome } from '../limits/rule.js';
import type { Awaitable } from '../stores/store.js';
import type { Client, GuardResult } from './guard.js';
import { writeRetryAfter } from './headers.js';
import type { Problem } from './problem.js';
import { outcomeOf, type RequestState } from './request-state.js';

const pipelinedBySocket = new WeakMap<Socket, Set<() => void>>();

/** A pipelined response that has not had its turn on the socket is never told that the socket closed. */
function onSocketClose(socket: Socket, callback: () => void): () => void {
  const callbacks = pipelinedBySocket.get(socket) ?? new Set();
  if (!pipelinedBySocket.has(socket)) {
    pipelinedBySocket.set(socket, callbacks);
    socket.once('close', () => {
      for (const each of callbacks) each();
    });
  }
  callbacks.add(callback);
  return () => callbacks.delete(callback);
}

export class NodeExchange implements Client {
  private readonly response: ServerResponse;
  private readonly socket: Socket;

  constructor(response: ServerResponse) {
    this.response = response;
    this.socket = response.req.socket;
  }

  /** Also when something else, such as a timeout, has answered it. */
  get hasLeft(): boolean {
    return this.response.writableEnded || this.response.destroyed || this.socket.destroyed;
  }

  get signal(): AbortSignal {
    const controller = new AbortController();
    this.onClose(() => controller.abort('closed'));
    return controller.signal;
  }

  /** Calls `next` or `refuse` when there is a result, and neither if the client has left. */
  follow(
    result: Awaitable<GuardResult>,
    requestState: RequestState,
    next: (error?: Error) => void,
    refuse: (problem: Problem) => unknown,
  ): void {
    // To `next`, an error that is falsy means that the request may go on.
    if (result === 'pass') this.act(result, requestState, next, refuse);
    else
      Promise.resolve(result)
        .then((known) => this.act(known, requestState, next, refuse))
        .catch((error) => next(error || new Error('An option of rateLimit threw')));
  }

  private act(
    result: GuardResult,
    requestState: RequestState,
    next: () => void,
    refuse: (problem: Problem) => unknown,
  ): unknown {
    if (result === 'left') return;
    this.apply(result, requestState);
    return result === 'pass' ? next() : refuse(result);
  }

  /** Sets the headers, and for a request that passed, releases its leases with the response. */
  apply(result: Exclude<GuardResult, 'left'>, requestState: RequestState): void {
    const response = this.response;
    if (!response.headersSent) requestState.headers.write(response);
    if (result !== 'pass') writeRetryAfter(result, response);
    else if (requestState.startWatching()) this.onClose(() => requestState.end(this.outcome()));
  }

  private outcome(): Outcome | undefined {
    const response = this.response;
    if (response.writableEnded) return outcomeOf(response.statusCode);
    // A response that failed midway is cut from our side, with no end or reset from the client's.
    const wasCutByClient =
      response.req.httpVersionMajor > 1 || this.socket.readableEnded || this.socket.errored;
    return response.errored || !wasCutByClient ? 'error' : undefined;
  }

  private onClose(callback: () => void): void {
    const response = this.response;
    // Some serverless hosts emit only 'finish'.
    response.on('finish', callback).on('close', callback);
    if (!response.socket) response.on('close', onSocketClose(this.socket, callback));
  }
}
