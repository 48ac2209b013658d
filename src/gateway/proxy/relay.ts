import type { OutgoingHttpHeaders, ServerResponse } from 'node:http';
import { Readable } from 'node:stream';
import type { Dispatcher } from 'undici';
import {
  type AdmissionReport,
  type CallRecord,
  type HeaderRecord,
  maskingSecrets,
  type Receiver,
  type RefusalResponse,
  type Transport,
  type Upstream,
  type UpstreamRequest,
  withoutKeys,
} from '../../ai/gateway.js';
import type { Config } from '../config/schema.js';
import type { SentKey } from '../registry/keyring.js';
import type { BlockingJobs } from './event-loop.js';
import { type Audience, requestHeaders, responseHeaders } from './headers.js';
import { type BodyHold, CALLER_LEFT } from './memory.js';
import { addAdmissionHeaders, addOwnHeaders, type OwnHeaders } from './own-headers.js';
import type { Inbound } from './permission.js';
import { UpstreamExchange } from './upstream-exchange.js';

/** When an answer breaks, its caller has this long to read what came before. */
const LAST_BYTES_MS = 10_000;
/** A larger body is sent as a stream, in pieces. */
const LARGE_BODY_BYTES = 8192;
const PIECE_BYTES = 1024 * 1024;
/** deploy/nginx.conf sends this, to say that it has a location named `@next_gateway`. */
const NGINX_HEADER = 'x-tokenweir-next-gateway';

/** The caller's end of one request. */
export interface Caller {
  readonly response: ServerResponse;
  readonly own: OwnHeaders;
  readonly hold: BodyHold;
  /** The keys that the request carries. */
  readonly keys: readonly SentKey[];
  /** The keys of the caller's tenant, and none if the gateway has no tenants. */
  readonly tenantKeys: readonly string[];
}

export interface RelayHooks {
  /** A 429 has come, which a retry may yet make good. */
  onThrottled(upstream: string): void;
  onClose(record: CallRecord): void;
  onCharge(record: CallRecord): void;
}

/** Carries one call between a caller's socket and an upstream's, no faster than the caller reads. */
export class Relay implements Transport {
  readonly #hooks: RelayHooks;
  readonly #dispatcher: Dispatcher;
  readonly #config: Config;
  readonly #inbound: Inbound;
  readonly #caller: Caller;
  readonly #response: ServerResponse;
  readonly #jobs: BlockingJobs;
  #exchange: UpstreamExchange | undefined;
  #audience: Audience = 'tenant';
  #isPaused = false;
  #isComplete = false;

  constructor(
    dispatcher: Dispatcher,
    config: Config,
    inbound: Inbound,
    caller: Caller,
    jobs: BlockingJobs,
    hooks: RelayHooks,
  ) {
    this.#dispatcher = dispatcher;
    this.#config = config;
    this.#inbound = inbound;
    this.#caller = caller;
    this.#response = caller.response;
    this.#jobs = jobs;
    this.#hooks = hooks;
  }

  send(sent: UpstreamRequest, receiver: Receiver): void {
    const upstream = sent.destination.member?.upstream as Upstream;
    const exchange = this.#exchangeWith(
      upstream,
      maskingSecrets(sent.key, upstream.settings.headers, receiver),
    );
    this.#exchange = exchange;
    const { hold } = this.#caller;
    const dispatch = (): void => this.#dispatch(sent, upstream, exchange);
    if (!sent.rewrite || !this.#jobs.mustWait(hold.tenant, this.#inbound.parseCost)) dispatch();
    else this.#jobs.run(hold, dispatch).catch((error) => receiver.onError(error));
  }

  /** This is a method of its own so that its callbacks, which last as long as a stream, do not hold the body. */
  #exchangeWith({ name }: Upstream, receiver: Receiver): UpstreamExchange {
    return new UpstreamExchange(receiver, this.#caller.hold, () => this.#hooks.onThrottled(name));
  }

  #dispatch(sent: UpstreamRequest, upstream: Upstream, exchange: UpstreamExchange): void {
    if (exchange.isCancelled) return;
    const { method, request } = this.#inbound;
    const { hold, tenantKeys } = this.#caller;
    const { member, target } = sent.destination;
    const shared = member?.passesKeysOn
      ? undefined
      : {
          headers: upstream.headersFor(sent.key, request),
          allowHeaders: this.#config.upstreams.get(upstream.name)?.allowHeaders ?? [],
        };
    this.#audience = this.#config.hasTenants ? 'tenant' : shared ? 'anyone' : 'keyOwner';
    const headers = requestHeaders(this.#inbound.headers, shared, request, tenantKeys);
    const path =
      upstream.underBase(target.path) + (shared ? withoutKeys(target.query, tenantKeys) : target.query);
    const body = sent.rewrite?.() ?? sent.body;
    const options: Dispatcher.DispatchOptions = { origin: upstream.origin, method, path, headers, body };
    // undici keeps a plain body until the answer ends, which for a stream is minutes; this one goes once it is sent.
    if (body !== undefined && body.length > LARGE_BODY_BYTES) {
      const bytes = typeof body === 'string' ? Buffer.from(body) : body;
      headers['content-length'] = String(bytes.length);
      options.body = streamOf(bytes, hold);
      hold.set('copy', body === sent.body ? 0 : bytes.length);
    }
    if (!exchange.isCancelled) this.#dispatcher.dispatch(options, exchange);
  }

  cancel(): void {
    this.#exchange?.cancel();
  }

  refuse({ status, code, headers, body }: RefusalResponse, admission: AdmissionReport): void {
    // nginx then passes the call to another gateway, which is safe only if no provider has had it.
    if (code === 'SHUTTING_DOWN' && !this.#exchange && NGINX_HEADER in this.#inbound.headers)
      headers['x-accel-redirect'] = '@next_gateway';
    this.#writeHead(status, { ...headers, 'content-length': Buffer.byteLength(body) }, admission);
    this.#response.end(body);
  }

  respond(status: number, headers: HeaderRecord, admission: AdmissionReport): void {
    this.#writeHead(status, responseHeaders(headers, this.#audience), admission);
  }

  #writeHead(status: number, headers: OutgoingHttpHeaders, admission: AdmissionReport): void {
    addAdmissionHeaders(headers, admission, this.#inbound.request.dialect);
    this.#response.writeHead(status, addOwnHeaders(headers, this.#caller.own));
    // The call can no longer be sent again, and has let go of its body.
    this.#caller.hold.set('body', 0);
  }

  write(chunk: Uint8Array): void {
    if (this.#response.write(chunk)) return;
    const { hold } = this.#caller;
    hold.set('unread', this.#response.writableLength);
    if (this.#isPaused) return;
    this.#isPaused = true;
    this.#exchange?.pause();
    this.#response.once('drain', () => {
      hold.set('unread', 0);
      this.#isPaused = false;
      this.#exchange?.resume();
    });
  }

  /** The last bytes wait for `close`, which follows at once. */
  end(): void {
    this.#isComplete = true;
    this.#response.cork();
  }

  /** What came so far is delivered, and then the caller sees a broken body and not a short one. */
  fail(): void {
    this.#response.socket?.setTimeout(LAST_BYTES_MS).destroySoon();
  }

  close(record: CallRecord): void {
    this.#hooks.onClose(record);
    // A response that still waits behind another on its connection would never hear that close.
    if (!this.#response.socket) this.#caller.hold.end(CALLER_LEFT);
    // Stores write at the end of this turn. The answer ends after that, so a crash cannot forget an answered call.
    if (this.#isComplete) setImmediate(() => this.#response.end());
  }

  charge(record: CallRecord): void {
    this.#hooks.onCharge(record);
  }
}

/** A piece is asked for when the socket has taken the one before. A generator would keep the bytes even after its end. */
function streamOf(bytes: Uint8Array, hold: BodyHold): Readable {
  let rest: Uint8Array | undefined = bytes;
  return new Readable({
    highWaterMark: 0,
    read(): void {
      const piece = rest?.subarray(0, PIECE_BYTES);
      rest = rest && rest.length > PIECE_BYTES ? rest.subarray(PIECE_BYTES) : undefined;
      if (!piece) hold.set('copy', 0);
      this.push(piece ?? null);
    },
  });
}
