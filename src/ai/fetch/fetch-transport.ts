import { onAbort } from '../../queue/aborts.js';
import type { Awaitable } from '../../stores/store.js';
import type { Clock } from '../../time/clock.js';
import type { Engine } from '../call/engine.js';
import { maskingSecrets } from '../call/key-mask.js';
import { traceInApplication } from '../call/spans.js';
import type {
  AdmissionReport,
  CallRecord,
  CallSpec,
  Destination,
  Receiver,
  Transport,
  UpstreamRequest,
} from '../call/types.js';
import { CREDENTIAL_HEADERS } from '../protocol/credential.js';
import type { RefusalResponse } from '../protocol/refusal.js';
import type { AiRequest, HeaderRecord } from '../protocol/types.js';
import { withoutKeys } from '../upstream/target.js';
import { DelayedEnding } from './delayed-ending.js';
import type { OpenCalls } from './map.js';
import { merged } from './merged.js';
import type { Fetch } from './options.js';
import type { Outgoing } from './outgoing.js';
import { RelayedBody } from './relayed-body.js';

/** What all the calls of one fetch have in common. */
export interface FetchContext {
  readonly engine: Engine;
  readonly clock: Clock;
  readonly fetch: Fetch;
  readonly openCalls: OpenCalls;
  onClose(record: CallRecord): void;
  onCharge(record: CallRecord): void;
}

const BODILESS_STATUSES = [204, 205, 304];
/** `fetch` passes on a higher status, but `new Response` throws for one. */
const HIGHEST_STATUS = 599;
/** The headers in which an SDK names the caller's own account. They must not reach an upstream, which has another. */
const CALLERS_ACCOUNT_HEADERS = [
  ...CREDENTIAL_HEADERS,
  'host',
  'openai-organization',
  'openai-project',
  'anthropic-workspace-id',
  'x-goog-user-project',
  'x-amz-security-token',
];

/** One call between a caller of `fetch` and the `fetch` underneath. */
export class FetchTransport implements Transport {
  readonly response: Promise<Response>;
  readonly #context: FetchContext;
  readonly #outgoing: Outgoing;
  readonly #request: Pick<AiRequest, 'api' | 'dialect' | 'metering'>;
  readonly #destinations: readonly Destination[];
  readonly #call: { abort(reason: unknown): void };
  /** `undefined` for a store in this process's memory, whose writes need no waiting for. */
  readonly #ending: DelayedEnding | undefined;
  #resolve!: (response: Response) => void;
  #reject!: (reason: unknown) => void;
  #attemptController: AbortController | undefined;
  #upstreamResponse: Response | undefined;
  #body: RelayedBody | undefined;
  #ignoreSignal: (() => void) | undefined;
  #isComplete = false;

  constructor(context: FetchContext, outgoing: Outgoing, spec: CallSpec) {
    this.#context = context;
    this.#outgoing = outgoing;
    const { api, dialect, metering } = spec.request;
    this.#request = { api, dialect, metering };
    this.#destinations = spec.placement.destinations;
    this.#ending = context.engine.ledger.takeSync ? undefined : new DelayedEnding(context.clock);
    this.response = new Promise((resolve, reject) => {
      this.#resolve = resolve;
      this.#reject = reject;
    });
    this.#call = context.engine.start(spec, this);
    const { signal } = outgoing;
    if (signal?.aborted) this.#abort(signal.reason);
    else if (signal) this.#ignoreSignal = onAbort(signal, () => this.#abort(signal.reason));
  }

  /** As with `fetch`, nothing more can be read once the signal has aborted. */
  #abort(reason: unknown): void {
    this.#call.abort(reason);
    this.#body?.drop();
    this.#deliverOnceCharged(() => this.#body?.abort(reason));
  }

  /** Resolves, for the caller's `cancel`, when the charge is stored. */
  #cancelled(reason: unknown): Promise<void> {
    this.#call.abort(reason);
    return new Promise((resolve) => this.#deliverOnceCharged(resolve));
  }

  #deliver(step: () => void): void {
    if (this.#ending) this.#ending.deliver(step);
    else step();
  }

  #deliverOnceCharged(step: () => void): void {
    this.#ending?.delay();
    this.#deliver(step);
  }

  send(request: UpstreamRequest, unmasked: Receiver): void {
    const headers = request.destination.member?.upstream.settings.headers;
    const receiver = headers ? maskingSecrets(request.key, headers, unmasked) : unmasked;
    this.#attemptController = new AbortController();
    this.#context.openCalls
      .during(this.#fetchAndRead(request, receiver, this.#attemptController.signal))
      .catch((error: unknown) => receiver.onError(error));
  }

  /** The caller's request, addressed to an upstream and with its key, if the fetch has upstreams. */
  #addressed({
    destination: { member, target, names },
    key,
  }: UpstreamRequest): [url: string, init: RequestInit] {
    const { url, init, headers: given } = this.#outgoing;
    const headers = new Headers(given);
    if (!member) return [url, merged(init, { headers })];
    const { upstream } = member;
    for (const name of CALLERS_ACCOUNT_HEADERS) headers.delete(name);
    for (const [name, value] of Object.entries(upstream.headersFor(key, this.#request)))
      headers.set(name, value);
    const address = upstream.origin + upstream.underBase(target.path) + withoutKeys(target.query, []);
    const body = withModel(init.body, names?.deployment);
    // A redirect would take the upstream's key to another host.
    return [address, merged(init, { headers, body, redirect: 'manual' })];
  }

  async #fetchAndRead(request: UpstreamRequest, receiver: Receiver, signal: AbortSignal): Promise<void> {
    const { fetch, clock } = this.#context;
    const [url, init] = this.#addressed(request);
    const upstream = await fetch(
      url,
      merged(init, { body: request.rewrite?.() ?? request.body ?? init.body, signal }),
    );
    if (!signal.aborted) this.#upstreamResponse = upstream;
    receiver.onHead(upstream.status, Object.fromEntries(upstream.headers));
    for await (const chunk of upstream.body ?? []) {
      receiver.onData(chunk);
      const room = signal.aborted
        ? undefined
        : this.#body?.room(this.#request.metering === 'metered' ? clock : undefined);
      if (room) await room;
      if (signal.aborted) return;
    }
    receiver.onEnd();
  }

  cancel(): void {
    this.#attemptController?.abort();
  }

  refuse(refusal: RefusalResponse): void {
    this.#deliverOnceCharged(() => this.#resolve(refusalResponse(refusal, this.#outgoing.url)));
  }

  respond(status: number, record: HeaderRecord, report: AdmissionReport): void {
    const upstream = this.#upstreamResponse as Response;
    if (upstream.body && !BODILESS_STATUSES.includes(status)) {
      this.#body = new RelayedBody((reason) => this.#cancelled(reason));
    }
    const response = new Response(this.#body?.stream, {
      status: Math.min(status, HIGHEST_STATUS),
      headers: record as Record<string, string>,
    });
    const { headers } = response;
    if (report.upstream !== undefined) headers.set('x-tokenweir-upstream', report.upstream);
    if (report.addedCap !== undefined) headers.set('x-tokenweir-max-tokens', String(report.addedCap));
    headers.delete('set-cookie');
    for (const cookie of upstream.headers.getSetCookie?.() ?? []) headers.append('set-cookie', cookie);
    const { url, redirected, statusText } = upstream;
    this.#resolve(asFetched(response, { url: url || this.#outgoing.url, redirected, status, statusText }));
  }

  write(chunk: Uint8Array): void {
    this.#deliver(() => this.#body?.write(chunk));
  }

  mayEnd(isNearEnd: boolean): void {
    if (isNearEnd) this.#ending?.delay();
    else this.#ending?.release();
  }

  settling(writes: readonly Awaitable<void>[]): void {
    this.#ending?.addWrites(writes);
  }

  end(): void {
    this.#isComplete = true;
  }

  fail(reason: unknown): void {
    this.#deliverOnceCharged(() => {
      this.#reject(reason);
      this.#body?.break(reason);
    });
  }

  close(record: CallRecord): void {
    if (this.#isComplete) this.#deliverOnceCharged(() => this.#body?.end());
    this.#ending?.close();
    this.#ignoreSignal?.();
    this.#context.onClose(record);
    traceInApplication({ record, request: this.#request, destinations: this.#destinations });
  }

  charge(record: CallRecord): void {
    this.#context.onCharge(record);
  }
}

/** The engine rewrites only text and bytes, so the model of a `FormData` body is renamed here. */
function withModel(body: RequestInit['body'], model: string | undefined): RequestInit['body'] {
  if (!(body instanceof FormData) || model === undefined) return body;
  const form = new FormData();
  for (const [name, value] of body) form.append(name, name === 'model' ? model : value);
  return form;
}

export function refusalResponse({ status, headers, body }: RefusalResponse, url: string): Response {
  return asFetched(new Response(body, { status, headers }), {
    url,
    redirected: false,
    status,
    statusText: '',
  });
}

/** Gives a response what only `fetch` can set, such as a status text in any script. */
function asFetched(
  response: Response,
  facts: Pick<Response, 'url' | 'redirected' | 'status' | 'statusText'>,
): Response {
  const clone = (): Response => asFetched(Response.prototype.clone.call(response), facts);
  return Object.defineProperties(response, {
    url: { value: facts.url },
    redirected: { value: facts.redirected },
    status: { value: facts.status },
    statusText: { value: facts.statusText },
    type: { value: 'basic' },
    clone: { value: clone },
  });
}
