import type { Dispatcher } from 'undici';
import { neverConnected } from '../ai/call/network-errors.js';
import type { AttemptCause } from '../ai/call/types.js';
import { OpenCalls } from '../ai/fetch/map.js';
import {
  type AiRequest,
  type CallRecord,
  type CallSpec,
  Engine,
  homeOf,
  maskingSecrets,
  newStateOf,
  type Policy,
  type Receiver,
  type RefusalResponse,
  readRequest,
  readTarget,
  referencesOf,
  type Target,
  type Transport,
  type Upstream,
  type UpstreamRequest,
} from '../ai/gateway.js';
import { parseError } from '../ai/protocol/error-body.js';
import { parseJson, textOf } from '../ai/protocol/json.js';
import type { LineSnapshot } from '../ai/schedule/scheduler.js';
import { Scope, ScopeLimits } from '../ai/schedule/scope.js';
import type { Config } from '../gateway/config/schema.js';
import { UpstreamExchange } from '../gateway/proxy/upstream-exchange.js';
import { Registry } from '../gateway/registry/registry.js';
import { UsageBook } from '../gateway/report/usage.js';
import { budget } from '../limits/budget.js';
import { memoryStore } from '../stores/memory/index.js';
import type { Store } from '../stores/store.js';
import type { Clock } from '../time/clock.js';
import { DAY_MS } from '../time/duration.js';
import type { BatchRequest } from './prompt.js';

/** How one call ended, after all its attempts. */
export interface Reply {
  /** The provider's last answer, with its body as one line of JSON; `undefined` if it gave none. */
  readonly response:
    | { readonly status: number; readonly requestId: string | undefined; readonly json: string }
    | undefined;
  /** `undefined` if the row has been answered. */
  readonly error: { readonly code: string; readonly message: string } | undefined;
  /** Whether the job stopped before the call could end by itself. */
  readonly isWithdrawn: boolean;
  readonly record: CallRecord;
  /** Why its last attempt failed. */
  readonly cause: AttemptCause | undefined;
  /** Whether an upstream that it could go to is down. */
  readonly isOutage: boolean;
}

export interface SenderOptions {
  readonly config: Config;
  readonly store: Store;
  readonly dispatcher: Pick<Dispatcher, 'dispatch'>;
  readonly clock: Clock;
  /** What this run may spend. */
  readonly budgetUsd: number | undefined;
  /** What the job is called in the gateway's usage. Without it, none is written. */
  readonly tag: string | undefined;
  readonly warn: (message: string) => void;
}

/** The name of the limit that `--budget` sets. */
export const JOB_BUDGET = '--budget';
/** In place of a status, for an attempt that could not connect. */
export const NOT_CONNECTED = -1;
/** The brackets keep it apart from a tenant of the file. */
const TENANT = '(batch)';
/** Not `Infinity`: with no stated bound, the engine fails a call rather than wait for a daily or monthly quota. */
const LONGEST_WAIT_MS = 400 * DAY_MS;
/** A budget must be above 0, and this one fits no call that costs anything. */
const SPENT_BUDGET_USD = 1e-9;
/** A job bounds its memory by how many calls it opens. */
const UNCOUNTED_MEMORY = { tenant: '', set(): void {} };
const WITHDRAWN = new Error('The job is stopping');

/** Sends a job's calls through the engine, under the gateway's upstreams, pools and limits, and collects each whole answer. */
export class Sender {
  readonly openCalls = new OpenCalls();
  /** The status of the latest attempt to end. With no answer it is `NOT_CONNECTED`, or else 0. */
  lastStatus = 0;
  isStopping = false;
  readonly dispatcher: SenderOptions['dispatcher'];
  readonly calls = new Set<BatchTransport>();
  readonly #engine: Engine;
  readonly #registry: Registry;
  readonly #policy: Policy;
  readonly #scopes: readonly Scope[];
  readonly #priority: number;
  readonly #usage: UsageBook;
  readonly #tag: string | undefined;

  constructor({ config, store, dispatcher, clock, budgetUsd, tag, warn }: SenderOptions) {
    this.dispatcher = dispatcher;
    this.#engine = new Engine({ store, clock });
    this.#usage = new UsageBook(this.#engine.ledger);
    this.#tag = tag;
    this.#registry = new Registry(config, config.host, this.#engine, {
      onHealth: ({ message }) => warn(message),
    });
    this.#policy = { ...this.#registry.policy, maxWaitMs: LONGEST_WAIT_MS, resendsInOutage: true };
    this.#scopes = [this.#registry.scope, ...(budgetUsd === undefined ? [] : [this.#budgetScope(budgetUsd)])];
    this.#priority = Math.min(0, ...Array.from(config.tenants.values(), ({ priority }) => priority)) - 1;
  }

  /** The journal records the spend between runs, so this budget is kept in memory and leaves nothing in a shared store. */
  #budgetScope(usd: number): Scope {
    const ledger = memoryStore().ledger(TENANT, this.#engine.clock);
    const limits = new ScopeLimits({ [JOB_BUDGET]: budget({ limit: Math.max(usd, SPENT_BUDGET_USD) }) });
    const scope = new Scope(
      { ledger, name: 'this job', variant: '', isOwn: false, isReported: false, limits },
      'job',
    );
    ledger.watch(scope.budgets.key, () => this.#engine.scheduler.wake(scope.budgets.id));
    return scope;
  }

  /** The longest of the lines that are held up. */
  get line(): LineSnapshot | undefined {
    return this.#engine.scheduler.snapshot().sort((a, b) => b.waiting - a.waiting)[0];
  }

  /** `beforeSending` hears each attempt's hold. If it throws, nothing is sent. */
  async send({ path, body }: BatchRequest, beforeSending: (holdUsd: number) => void): Promise<Reply> {
    const { routing } = this.#registry;
    const target = readTarget(path) as Target;
    const request = readRequest({ method: 'POST', url: path, headers: {}, body });
    const state = routing.hasPools
      ? await this.#engine.storedStateOf(
          referencesOf(request, target.path, target.query),
          this.#policy.allowsInOutage,
        )
      : undefined;
    const { destinations, fallbackAfterMs } = routing.route(
      { request, target, home: homeOf(state), allowed: undefined },
      this.#scopes,
    );
    const placement = {
      destinations,
      fallbackAfterMs,
      policy: this.#policy,
      tenant: TENANT,
      user: '',
      weight: 1,
      priority: this.#priority,
      ownScopes: [],
    };
    const spec = {
      request,
      body,
      placement,
      newState: routing.hasPools ? newStateOf(request, 'POST', target.path, undefined, state) : undefined,
    };
    return new BatchTransport(this, this.#engine, spec, beforeSending).reply;
  }

  /** Hears of each call's end, and adds what it used to the gateway's usage. */
  ended(call: BatchTransport, record: CallRecord): void {
    this.calls.delete(call);
    const tag = this.#tag;
    if (tag === undefined || !(record.status < 300 || record.usd > 0)) return;
    const names = {
      tenant: TENANT,
      member: '',
      model: record.model ?? '',
      upstream: record.upstream ?? '',
      tag,
    };
    this.#usage.addCall(names, record, 1, this.#engine.clock.now());
  }

  /** Lets the open attempts finish, and withdraws every call before it is sent, or sent again. */
  stop(): void {
    this.isStopping = true;
    for (const call of this.calls) call.withdrawIfIdle();
  }
}

/** One call between the engine and an upstream. */
class BatchTransport implements Transport {
  readonly reply: Promise<Reply>;
  readonly #sender: Sender;
  readonly #request: Pick<AiRequest, 'api' | 'dialect'>;
  readonly #destinations: CallSpec['placement']['destinations'];
  readonly #beforeSending: (holdUsd: number) => void;
  readonly #call: { abort(reason: unknown): void };
  readonly #chunks: Uint8Array[] = [];
  #resolve!: (reply: Reply) => void;
  /** The attempt that is open. */
  #exchange: UpstreamExchange | undefined;
  #isRefused = false;
  #isWithdrawn = false;

  constructor(sender: Sender, engine: Engine, spec: CallSpec, beforeSending: (holdUsd: number) => void) {
    this.#sender = sender;
    this.#request = { api: spec.request.api, dialect: spec.request.dialect };
    this.#destinations = spec.placement.destinations;
    this.#beforeSending = beforeSending;
    this.reply = new Promise((resolve) => {
      this.#resolve = resolve;
    });
    sender.calls.add(this);
    this.#call = engine.start(spec, this);
    if (sender.isStopping) this.withdrawIfIdle();
  }

  withdrawIfIdle(): void {
    if (this.#exchange) return;
    this.#isWithdrawn = true;
    this.#call.abort(WITHDRAWN);
  }

  send(
    { destination: { member, target }, estimate, key, body, rewrite }: UpstreamRequest,
    receiver: Receiver,
  ): void {
    const upstream = member?.upstream as Upstream;
    const headers = {
      'content-type': 'application/json',
      'user-agent': 'tokenweir',
      ...(this.#request.dialect === 'anthropic' && { 'anthropic-version': '2023-06-01' }),
      ...upstream.headersFor(key, this.#request),
    };
    this.#beforeSending(estimate.most.usd);
    const onEnd = (status: number): void => {
      // An attempt that was cancelled may report its end when the next has begun.
      if (this.#exchange === exchange) this.#endAttempt(status);
    };
    const exchange = new UpstreamExchange(
      maskingSecrets(key, upstream.settings.headers, reportingEnd(receiver, onEnd)),
      UNCOUNTED_MEMORY,
      () => {},
    );
    this.#exchange = exchange;
    this.#sender.openCalls.add(1);
    const path = upstream.underBase(target.path) + target.query;
    this.#sender.dispatcher.dispatch(
      { origin: upstream.origin, method: 'POST', path, headers, body: rewrite?.() ?? body },
      exchange,
    );
  }

  #endAttempt(status: number): void {
    this.#exchange = undefined;
    this.#sender.lastStatus = status;
    this.#sender.openCalls.add(-1);
    if (this.#sender.isStopping) this.withdrawIfIdle();
  }

  cancel(): void {
    this.#exchange?.cancel();
    if (this.#exchange) this.#endAttempt(0);
  }

  refuse({ body }: RefusalResponse): void {
    this.#isRefused = true;
    this.write(Buffer.from(body));
  }

  write(chunk: Uint8Array): void {
    this.#chunks.push(chunk);
  }

  // The record that `close` gets says all that these do.
  respond(): void {}
  end(): void {}
  fail(): void {}
  charge(): void {}

  close(record: CallRecord): void {
    this.#sender.ended(this, record);
    const { status, code, attemptDetails } = record;
    const attempt = attemptDetails.at(-1);
    const text = Buffer.concat(this.#chunks).toString();
    const isJson = parseJson(text) !== undefined;
    // In JSON a line break can only be white space. The rest stays as it came, so no number is rounded.
    const json = isJson ? text.replace(/[\r\n]\s*/g, '') : JSON.stringify(text);
    const isAnswered = status < 300 && code === undefined && isJson;
    this.#resolve({
      response: this.#isRefused ? undefined : { status, requestId: attempt?.providerRequestId, json },
      error: isAnswered ? undefined : this.#errorOf(record, text),
      isWithdrawn: this.#isWithdrawn && !isAnswered,
      record,
      cause: attempt?.cause,
      isOutage:
        !isAnswered &&
        this.#destinations.some(({ member, account }) => member?.endpoint?.healthAt(account.origin).outage),
    });
  }

  #errorOf({ status, code }: CallRecord, text: string): Reply['error'] {
    if (code === 'BODY_BROKEN') return { code, message: 'The connection broke before the answer was whole.' };
    if (status < 300 && code === undefined) return { code: 'NOT_JSON', message: 'The answer is not JSON.' };
    const { fields, message } = parseError(text);
    return { code: code ?? textOf(fields.code) ?? textOf(fields.type) ?? `HTTP_${status}`, message };
  }
}

/** Passes everything on, and then says how the attempt ended, as `lastStatus` counts that. */
function reportingEnd(receiver: Receiver, onEnd: (status: number) => void): Receiver {
  let status = 0;
  return {
    onHead(given, headers): void {
      status = given;
      receiver.onHead(given, headers);
    },
    onData: (chunk) => receiver.onData(chunk),
    onEnd(): void {
      receiver.onEnd();
      onEnd(status);
    },
    onError(error): void {
      receiver.onError(error);
      onEnd(neverConnected(error) ? NOT_CONNECTED : 0);
    },
  };
}
