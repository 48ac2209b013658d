import { randomBytes } from 'node:crypto';
import type { Clock } from '../time/clock.js';
import { Account } from './account.js';
import { type Api, BadRequest, type ModelRequest } from './apis/api.js';
import { Delivery } from './delivery.js';
import { billingErrorResponse, errorResponse, streamOptionsErrorResponse } from './error-responses.js';
import { LIMIT_HEADERS } from './limit-headers.js';
import type {
  ErrorFamily,
  HeaderFamily,
  NamedFault,
  SandboxFault,
  SandboxRequest,
  SandboxSettings,
} from './options.js';
import { isJsonObject, type JsonObject } from './prompt.js';
import { PromptCache } from './prompt-cache.js';
import type { Random } from './random.js';
import { type RecordedRequest, Recorder, type SandboxStats } from './recorder.js';
import { cannedReply, type Reply } from './reply.js';
import { keyOf, routeOf, type SandboxRoute } from './routes.js';
import { changedSettings, DEFAULT_SETTINGS } from './settings.js';
import { sizesOf } from './sizes.js';
import { StoredAnswers, storedAnswer } from './stored.js';
import { throttledResponse } from './throttled-responses.js';

/** A well-formed call on its way in. */
interface IncomingCall {
  readonly request: RecordedRequest;
  readonly signal: AbortSignal;
  readonly api: Api;
  readonly call: ModelRequest;
  readonly key: string;
  /** Whose limits, cache and stored answers it uses: the organisation's, or else the key's. */
  readonly owner: string;
  readonly model: string;
  readonly errors: ErrorFamily;
  readonly headers: HeaderFamily;
}

/** The provider itself, with no transport: it checks, admits, answers and bills. */
export class Provider {
  readonly recorder = new Recorder();
  settings = DEFAULT_SETTINGS;
  /** Until then, every call gets a 503. */
  downUntilMs = -Infinity;
  readonly #clock: Clock;
  readonly #random: Random;
  readonly #accounts = new Map<string, { account: Account; key: string; model: string }>();
  readonly #cache = new PromptCache();
  readonly #stored = new StoredAnswers();
  /** Keeps the ids of two sandboxes apart, even if they have the same seed. */
  readonly #idPrefix = `sandbox${randomBytes(6).toString('hex')}`;

  constructor(clock: Clock, random: Random) {
    this.#clock = clock;
    this.#random = random;
  }

  configure(changes: Partial<SandboxSettings>): void {
    this.settings = changedSettings(this.settings, changes);
    for (const { account, key, model } of this.#accounts.values()) this.#setLimits(account, key, model);
  }

  stats(): SandboxStats {
    let capacityUsed = 0;
    for (const { account } of this.#accounts.values())
      capacityUsed = Math.max(capacityUsed, account.capacityUsed());
    return { ...this.recorder.counts, usd: this.recorder.usd, capacityUsed };
  }

  async answer(request: RecordedRequest, signal: AbortSignal): Promise<Reply> {
    const route = routeOf(request);
    const reply = await this.#answer(request, route, signal);
    const { organization } = this.settings;
    if (organization !== undefined && reply.status !== 401) {
      reply.headers[route.provider === 'anthropic' ? 'anthropic-organization-id' : 'openai-organization'] =
        organization;
    }
    return reply;
  }

  async #answer(request: RecordedRequest, route: SandboxRoute, signal: AbortSignal): Promise<Reply> {
    const { provider, api, free, stored, model: modelInPath } = route;
    const { keys, errors = provider, headers = provider === 'gemini' ? 'none' : provider } = this.settings;
    const key = keyOf(request);
    if (keys && !keys.includes(key))
      return cannedReply(errorResponse(errors, 401, 'Incorrect API key provided.'));
    const owner = this.settings.organization ?? key;
    if (stored !== undefined) {
      const body = this.#stored.get(owner, stored.id)?.read(stored.cancel);
      return cannedReply(
        body
          ? { status: 200, body }
          : errorResponse(errors, 404, `Response with id '${stored.id}' not found.`),
      );
    }
    try {
      if (free)
        return cannedReply({ status: 200, body: free(request.method === 'GET' ? {} : jsonOf(request)) });
      if (!api) return cannedReply(errorResponse(errors, 404, 'The sandbox has no such endpoint.'));
      const call = api.read(isForm(request) ? await formOf(request) : jsonOf(request));
      const model = modelInPath ?? call.body.model;
      if (typeof model !== 'string') throw new BadRequest("'model' is required.");
      return await this.#applyFault({ request, signal, api, call, key, owner, model, errors, headers });
    } catch (error) {
      if (error instanceof BadRequest)
        return cannedReply(errorResponse(errors, 400, error.message, error.fields));
      throw error;
    }
  }

  /** Gives the errors that come before any limit, and so cost nothing. Any other call goes on to be admitted. */
  #applyFault(incoming: IncomingCall): Reply | Promise<Reply> {
    const { request, call, errors } = incoming;
    if (call.body.stream_options != null) {
      if (this.settings.streamUsage === 'refused') return cannedReply(streamOptionsErrorResponse(errors));
      if (!call.streamed) throw new BadRequest("'stream_options' is only allowed when 'stream' is enabled.");
    }
    const isDown = this.#clock.now() < this.downUntilMs;
    const fault = isDown ? 503 : nextFault(this.settings, request, this.#random);
    if (fault !== undefined) this.recorder.counts.faults++;
    if (typeof fault === 'object') return cannedReply(fault);
    if (typeof fault === 'number') return cannedReply(errorResponse(errors, fault));
    if (fault === 'billing') return cannedReply(billingErrorResponse(errors));
    if (fault === 'stream-error' && !call.streamed) return cannedReply(errorResponse(errors, 503));
    return this.#admit(incoming, fault);
  }

  async #admit(incoming: IncomingCall, fault: NamedFault | undefined): Promise<Reply> {
    const { request, signal, api, call, key, owner, model } = incoming;
    const { settings, recorder } = this;
    const clock = this.#clock;
    const nowMs = clock.now();
    const accountId = JSON.stringify([owner, model]);
    const account = this.#accountOf(accountId, key, model);
    const caching = api.caching === 'automatic' && !settings.promptCache ? undefined : api.caching;
    const cache = caching && this.#cache.use(call.prompt, caching, accountId, nowMs);
    const given = typeof settings.sizes === 'function' ? settings.sizes(request) : settings.sizes;
    const { sizes, capped } = sizesOf(call, { ...cache?.sizes, ...given }, this.#storedTokens(incoming));
    const inputTokens = api.charge?.(call, sizes) ?? sizes.input;
    const tokens = inputTokens + (settings.chargeMaxTokens ? (call.maxTokens ?? 0) : 0);
    const throttled = account.admit({ tokens, inputTokens }, nowMs);
    const admission = { readings: account.readings(), nowMs, chargedTokens: tokens, streamed: call.streamed };
    const withLimits = (reply: Reply): Reply => ({
      ...reply,
      headers: { ...LIMIT_HEADERS[incoming.headers](admission), ...reply.headers },
    });
    if (throttled) {
      recorder.counts.rateLimited++;
      return withLimits(cannedReply(throttledResponse(incoming.errors, throttled, model, nowMs)));
    }

    const prices = typeof settings.prices === 'function' ? settings.prices(model) : settings.prices;
    const onEnd = (aborted: boolean): void => {
      const output = delivery.generation.tokensAt(clock.now());
      account.close(delivery.generation, clock.now());
      recorder.close(aborted);
      if (fault !== 'stream-error') recorder.bill(request, { ...sizes, output }, call.units ?? 0, prices);
    };
    recorder.open(nowMs);
    const answer = {
      id: `${this.#idPrefix}${recorder.counts.admitted}`,
      model,
      createdSeconds: Math.floor(nowMs / 1000),
      call,
      sizes,
      capped,
      reportsUsage: fault !== 'no-usage',
      streamUsage: settings.streamUsage,
    };
    const background = api.stored && call.body.background === true;
    const finishes = settings.finishesDropped || fault === 'proxy-timeout' || Boolean(background);
    const delivery = new Delivery({ api, answer, fault, settings, clock, signal, finishes, onEnd });
    account.open(delivery.generation);
    cache?.keep();
    if (api.stored && call.body.store !== false)
      this.#stored.set(
        owner,
        api.stored.idOf(answer),
        storedAnswer(api, answer, background ? delivery : undefined, clock),
      );
    if (background && !call.streamed)
      return withLimits(delivery.replyInBackground(api.stored?.started(answer)));
    return withLimits(await delivery.reply());
  }

  /** The length of the stored conversation that a call continues. */
  #storedTokens({ call: { continues }, owner }: IncomingCall): number {
    const tokens = continues === undefined ? 0 : this.#stored.get(owner, continues)?.tokens;
    if (tokens !== undefined) return tokens;
    const fields = { param: 'previous_response_id', code: 'previous_response_not_found' };
    throw new BadRequest(`Previous response with id '${continues}' not found.`, fields);
  }

  #accountOf(id: string, key: string, model: string): Account {
    const known = this.#accounts.get(id);
    if (known) return known.account;
    const account = new Account(this.#random, this.#clock.now());
    this.#setLimits(account, key, model);
    this.#accounts.set(id, { account, key, model });
    return account;
  }

  #setLimits(account: Account, key: string, model: string): void {
    const { limits } = this.settings;
    account.configure(
      typeof limits === 'function' ? limits(model, key) : limits,
      this.settings,
      this.#clock.now(),
    );
  }
}

/** The fault for this call, if any: the script's next, or else one by chance. */
function nextFault(
  { faults, faultRates }: SandboxSettings,
  request: SandboxRequest,
  random: Random,
): SandboxFault | undefined {
  const scripted = typeof faults === 'function' ? faults(request) : (faults as SandboxFault[]).shift();
  if (scripted != null) return scripted;
  let draw = random();
  for (const [fault, rate = 0] of Object.entries(faultRates)) {
    draw -= rate;
    if (draw < 0) return Number(fault) || (fault as NamedFault);
  }
  return undefined;
}

function isForm({ headers }: SandboxRequest): boolean {
  return /^multipart\/form-data/i.test(headers['content-type'] ?? '');
}

/** The fields of a form, with each file as its text, and with `true` and small numbers as JSON would have them. */
async function formOf({ headers, body }: SandboxRequest): Promise<JsonObject> {
  const form = await new Response(body, { headers }).formData().catch(() => {
    throw new BadRequest('The body is not a valid form.');
  });
  const fields: JsonObject = {};
  for (const [name, value] of form) {
    const text = typeof value === 'string' ? value : await value.text();
    fields[name] = /^(?:true|[1-9]\d?)$/.test(text) ? JSON.parse(text) : text;
  }
  return fields;
}

function jsonOf({ body }: SandboxRequest): JsonObject {
  try {
    const json: unknown = JSON.parse(body);
    if (isJsonObject(json)) return json;
  } catch {}
  throw new BadRequest('The body must be a JSON object.');
}
