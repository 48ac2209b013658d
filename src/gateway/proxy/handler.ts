import type { IncomingMessage, ServerResponse } from 'node:http';
import type { Dispatcher } from 'undici';
import {
  type AiRequest,
  asPollOf,
  type CallSpec,
  type Engine,
  homeOf,
  ignoresShouldRetry,
  newStateOf,
  polledMaker,
  pollReference,
  RefusalError,
  readRequest,
  readTarget,
  referencesOf,
  repeatabilityOf,
  type StoredState,
  signedHeaders,
  type Target,
  VERTEX_TIER_HEADER,
} from '../../ai/gateway.js';
import { sentKeys } from '../registry/keyring.js';
import type { Registry } from '../registry/registry.js';
import { passesKeysOn } from '../registry/upstreams.js';
import type { Reporter, RequestLog } from '../report/reporter.js';
import { decompress } from './decompress.js';
import { BlockingJobs } from './event-loop.js';
import { goesOnSharedKey } from './headers.js';
import { BodyHold, BodyMemory, CALLER_LEFT } from './memory.js';
import { asksForModels, ModelList } from './model-list.js';
import { addOwnHeaders, preflightHeaders } from './own-headers.js';
import { allReferences } from './ownership.js';
import type { Inbound } from './permission.js';
import { place } from './placement.js';
import { checkKeptSize, formOf, isMultipart, parseCostOf, type Received, readReceived } from './read-body.js';
import { sendRefusal } from './refuse.js';
import { type Caller, Relay } from './relay.js';
import { readUpload } from './upload.js';

/** The engine has `started` the call, or it `asksForModels`, a list that the gateway gives by itself. */
type Admitted = 'started' | 'asksForModels';

/** Takes each request for a provider: finds whose it is and where it may go, and hands it to the engine. */
export class ProxyHandler {
  readonly #engine: Engine;
  readonly #dispatcher: Dispatcher;
  readonly #reporter: Reporter;
  readonly #registry: () => Registry;
  readonly #models: ModelList;
  readonly #memory = new BodyMemory(() => this.#registry().config.maxQueueSize);
  readonly #jobs = new BlockingJobs();

  constructor(engine: Engine, dispatcher: Dispatcher, reporter: Reporter, registry: () => Registry) {
    this.#engine = engine;
    this.#dispatcher = dispatcher;
    this.#reporter = reporter;
    this.#registry = registry;
    this.#models = new ModelList(dispatcher, engine);
  }

  /** Never rejects. Each request but a browser's preflight is reported once, however it ends. */
  async receive(incoming: IncomingMessage, response: ServerResponse): Promise<void> {
    const { method = 'GET', url = '/', headers } = incoming;
    const entry = this.#reporter.open(method, url, headers);
    const registry = this.#registry();
    const own = { requestId: entry.id, origin: registry.guard.allowedOrigin(headers) };
    let hold: BodyHold | undefined;
    try {
      const objection = registry.guard.objection(incoming, 'call');
      if (objection !== undefined) throw new RefusalError(403, 'FORBIDDEN_ORIGIN', objection);
      const preflight = own.origin && preflightHeaders(incoming);
      if (preflight) return void response.writeHead(204, addOwnHeaders(preflight, own)).end();
      // The key comes first, so that a stranger's body is never held.
      const keys = sentKeys(url, headers);
      const catchingUp = registry.keyring.catchUp(keys);
      if (catchingUp) await catchingUp;
      const identity = registry.keyring.identify(keys);
      const { tenant, key } = identity;
      this.#reporter.identified(entry, identity, headers);
      const target = readTarget(url);
      if (target === undefined)
        throw new RefusalError(400, 'INVALID_PATH', 'The path must begin with / and have no dot segments');
      // A call must not be priced at a tier that the provider is never asked for.
      if (VERTEX_TIER_HEADER in headers && !anyUpstreamGets(registry, VERTEX_TIER_HEADER))
        delete headers[VERTEX_TIER_HEADER];

      hold = this.#holdUntilClosed(response, tenant.name);
      const caller = {
        response,
        own,
        hold,
        keys,
        tenantKeys: key ? [key, ...tenant.config.key] : tenant.config.key,
      };
      if ((await this.#readAndAdmit(incoming, target, caller, entry)) === 'started') return;
      hold.set('body', 0);
      const list = await this.#models.forTenant(registry, tenant, target.via);
      response.writeHead(200, addOwnHeaders({ 'content-type': 'application/json' }, own));
      response.end(JSON.stringify(list));
      this.#reporter.unsent(entry, 200, undefined);
    } catch (error) {
      const refusal = error instanceof RefusalError ? error : this.#reporter.fault(error);
      hold?.end(refusal);
      sendRefusal(response, readRequest({ method, url, headers }).dialect, refusal, own);
      this.#reporter.unsent(entry, refusal.status, refusal.code);
    }
  }

  /** Takes the body, and has it read and placed: at once, or in its turn if that would block other calls. */
  async #readAndAdmit(
    incoming: IncomingMessage,
    target: Target,
    caller: Caller,
    entry: RequestLog,
  ): Promise<Admitted> {
    const { method = 'GET', url = '/', headers } = incoming;
    const { hold } = caller;
    const { config } = this.#registry();
    let body = await readUpload(incoming, config, hold);
    let signedBody: Buffer | undefined;
    const encoding = headers['content-encoding']?.trim().toLowerCase() || 'identity';
    if (body && encoding !== 'identity') {
      // A signature covers the bytes as they came.
      signedBody = signedHeaders(headers) && body;
      body = await this.#jobs.run(hold, () => decompress(body as Buffer, encoding, config.maxBodySize));
      hold.set('body', body.length + (signedBody?.length ?? 0));
    }
    const received = { method, url, headers, target, body, parseCost: parseCostOf(body) };
    const admit = (): Promise<Admitted> => this.#admit(received, signedBody, caller, entry);
    return await (this.#jobs.mustWait(hold.tenant, received.parseCost)
      ? this.#jobs.run(hold, admit)
      : admit());
  }

  /** Parses the body, checks that the call is allowed, and starts it. The parsed body is let go when this returns. */
  async #admit(
    received: Received,
    signedBody: Buffer | undefined,
    caller: Caller,
    entry: RequestLog,
  ): Promise<Admitted> {
    const { method, url, headers, target, parseCost } = received;
    const form = isMultipart(headers) ? await formOf(received) : undefined;
    const asked = readReceived(received, form);
    let request = { ...asked, body: undefined };
    const modelInBody = asked.body?.json.model;
    checkKeptSize(received, [request, modelInBody]);
    entry.model = request.model;

    const lookup = this.#storedStateOf(received, asked, form, caller.hold);
    const state = lookup && (await lookup);
    const registry = this.#registry();
    // The key is checked again, since an upload can outlast it.
    const identity = registry.keyring.identify(caller.keys);
    const owner = registry.config.hasTenants ? identity.tenant.storedName : undefined;
    const polled = polledMaker(request, state);
    const isOwnPoll = polled !== undefined && polled.tenant === owner;
    if (isOwnPoll) request = { ...asPollOf(request, polled), body: undefined };
    const owners = state ? [...new Set(Array.from(state.makers.values(), ({ tenant }) => tenant))] : [];
    const home = homeOf(state);
    const inbound = {
      method,
      url,
      headers,
      target,
      request,
      parseCost,
      modelInBody,
      home,
      owners,
      isOwnPoll,
    };

    const placement = place(registry, identity, inbound);
    const [first, second] = placement.destinations;
    const hasOwnKey = first?.member?.passesKeysOn;
    if (!hasOwnKey && asksForModels(target, request)) return 'asksForModels';
    if (!second) entry.upstream = first?.member?.upstream.name;
    const whole = isOwnPoll ? { ...request, body: asked.body } : asked;
    const isSigned = hasOwnKey && signedHeaders(headers) !== undefined;
    const followsState = owner !== undefined || registry.routing.hasPools || request.extras.background;
    const spec = {
      request: whole,
      body: (isSigned && signedBody) || received.body,
      placement,
      isOwnPoll,
      isSigned,
      placeAgain: this.#placerOf(caller, inbound),
      newState: followsState ? newStateOf(whole, method, target.path, owner, state) : undefined,
      ignoresShouldRetry: ignoresShouldRetry(headers),
      repeatability: repeatabilityOf(request, method, target.path, headers),
    };
    this.#start(spec, inbound, caller, entry);
    return 'started';
  }

  /** With tenants every id must be checked, so nothing is guessed while the store is down. Pools need only its place. */
  #storedStateOf(
    received: Received,
    request: AiRequest,
    form: FormData | undefined,
    hold: BodyHold,
  ): Promise<StoredState> | undefined {
    const { config, routing, policy } = this.#registry();
    const { path, query } = received.target;
    const references = config.hasTenants
      ? allReferences(received, request, form)
      : routing.hasPools
        ? referencesOf(request, path, query)
        : pollReference(request);
    if (references.size === 0) return undefined;
    hold.set('ids', 2 * [...references.keys()].join().length);
    const mayGuess = policy.allowsInOutage && !config.hasTenants && request.polls === undefined;
    // In V8 a slice of a string keeps the whole string in memory, and the copy has no slices of the body.
    return this.#engine.storedStateOf(structuredClone(references), mayGuess);
  }

  // These three are methods of their own so that their callbacks, which last as long as a stream, do not hold the body.

  #holdUntilClosed(response: ServerResponse, tenant: string): BodyHold {
    const hold = new BodyHold(this.#memory, tenant);
    response.on('close', () => hold.end(CALLER_LEFT));
    return hold;
  }

  #placerOf({ keys }: Caller, inbound: Inbound): CallSpec['placeAgain'] {
    return () => {
      const registry = this.#registry();
      return place(registry, registry.keyring.identify(keys), inbound);
    };
  }

  #start(spec: CallSpec, inbound: Inbound, caller: Caller, entry: RequestLog): void {
    const { hold, response } = caller;
    hold.throwIfEnded();
    if (response.destroyed) throw CALLER_LEFT;
    this.#reporter.entered(entry, spec);
    const relay = new Relay(this.#dispatcher, this.#registry().config, inbound, caller, this.#jobs, {
      onThrottled: (upstream) => this.#reporter.throttled(entry, upstream),
      onClose: (record) => this.#reporter.ended(entry, record),
      onCharge: (record) => this.#reporter.charged(entry, record),
    });
    const call = this.#engine.start(spec, relay);
    hold.onEnd((reason) => {
      if (reason === CALLER_LEFT) return call.abort(reason);
      call.stop({ kind: 'refused', refusal: reason });
      if (response.headersSent) response.destroy();
    });
  }
}

function anyUpstreamGets({ config }: Registry, name: string): boolean {
  return [...config.upstreams.values()].some(
    (upstream) => passesKeysOn(config, upstream) || goesOnSharedKey(name, upstream.allowHeaders),
  );
}
