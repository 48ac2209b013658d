import { randomUUID } from 'node:crypto';
import type {
  CallRecord,
  CallSpec,
  HeaderRecord,
  HealthChange,
  Placement,
  TracedCall,
} from '../../ai/gateway.js';
import { limitTokens, RefusalError, usageOf } from '../../ai/gateway.js';
import type { Alerts } from '../alerts/alerts.js';
import type { Identity } from '../registry/keyring.js';
import type { LiveActivity } from './activity.js';
import { Labels, tagOf } from './labels.js';
import { type Log, logTime } from './log.js';
import type { Metrics } from './metrics.js';
import type { OwnLimits } from './own-limits.js';
import type { PoolView } from './snapshot.js';
import { countsOf, type Names, type UsageBook } from './usage.js';

/** What is known of one request, filled in as it is read. It holds no key and no prompt. */
export interface RequestLog {
  /** The caller gets it as `x-tokenweir-request-id`. */
  readonly id: string;
  readonly arrivedAtMs: number;
  readonly method: string;
  /** Without the query, which may hold a key. */
  readonly path: string;
  readonly traceparent: HeaderRecord[string];
  readonly tracestate: HeaderRecord[string];
  tenant: string | undefined;
  /** The name under which its tenant's usage is stored. */
  storedTenant: string;
  member: string | undefined;
  user: string | undefined;
  tag: string | undefined;
  /** Set once the engine has the call. */
  placement: Placement | undefined;
  request: TracedCall['request'];
  upstream: string | undefined;
  model: string | undefined;
  isFree: boolean;
  estimatedInputTokens: number | undefined;
}

interface Sinks {
  log: Log;
  usage: UsageBook;
  limits: OwnLimits;
  metrics: Metrics;
  activity: LiveActivity;
  alerts: Alerts;
  traces: { add(entry: RequestLog, record: CallRecord): void } | undefined;
}

interface Ending {
  readonly entry: RequestLog;
  readonly record: CallRecord;
  /** The name under which it is counted. */
  readonly model: string;
  readonly wasServed: boolean;
}

const LONGEST_PATH = 200;
const NO_USAGE = usageOf({});

/** A cost that is not known at all is left out, since 0 would read as free. */
function dollarsOf({
  usd,
  estimatedUsd,
  unpriced,
}: CallRecord): Record<string, number | boolean | undefined> {
  const rounded = (amount: number): number => Math.round(amount * 1e9) / 1e9;
  return {
    usd: unpriced && usd === 0 ? undefined : rounded(usd),
    estimatedUsd: rounded(estimatedUsd) || undefined,
    unpriced: unpriced || undefined,
  };
}

/** What the call waited for and how each attempt went, timed from its arrival. */
function historyOf(
  { waits, attemptDetails }: CallRecord,
  arrivedAtMs: number,
): Record<string, object | undefined> {
  const waitedFor = waits.map(({ scope, limitedBy, startedAtMs }) => ({
    scope,
    limitedBy,
    afterMs: Math.round(startedAtMs - arrivedAtMs),
  }));
  const attempts = attemptDetails.map((attempt) => ({
    upstream: attempt.upstream,
    status: attempt.status,
    cause: attempt.cause,
    providerRequestId: attempt.providerRequestId,
    afterMs: Math.round(attempt.startedAtMs - arrivedAtMs),
    durationMs: Math.round(attempt.endedAtMs - attempt.startedAtMs),
  }));
  return {
    waitedFor: waitedFor.length > 0 ? waitedFor : undefined,
    attemptDetails: attempts.length > 0 ? attempts : undefined,
  };
}

/** Tells the log, the usage counters, the metrics, the dashboard, the alerts and the traces how each request ended. */
export class Reporter {
  readonly #sinks: Sinks;
  readonly #labels = new Labels();
  readonly #untold: Ending[] = [];
  /** The pools in which a call has begun or ended since their last line in the log. */
  readonly #usedPools = new Set<string | undefined>();

  constructor(sinks: Sinks) {
    this.#sinks = sinks;
  }

  open(method: string, url: string, { traceparent, tracestate }: HeaderRecord): RequestLog {
    const queryAt = url.indexOf('?');
    return {
      id: randomUUID(),
      arrivedAtMs: Date.now(),
      method,
      path: url.startsWith('/')
        ? url.slice(0, queryAt < 0 ? LONGEST_PATH : Math.min(queryAt, LONGEST_PATH))
        : '',
      traceparent,
      tracestate,
      tenant: undefined,
      storedTenant: '',
      member: undefined,
      user: undefined,
      tag: undefined,
      placement: undefined,
      request: undefined,
      upstream: undefined,
      model: undefined,
      isFree: false,
      estimatedInputTokens: undefined,
    };
  }

  /** The call's key is known. Throws a `RefusalError` if its tag is of no use. */
  identified(entry: RequestLog, { tenant, member }: Identity, headers: HeaderRecord): void {
    entry.tenant = tenant.name;
    entry.storedTenant = tenant.storedName;
    entry.member = member?.name;
    entry.tag = tagOf(headers) || undefined;
  }

  /** The engine has the call, and `ended` will follow. */
  entered(entry: RequestLog, { placement, request }: CallSpec): void {
    const { tenant, user, destinations } = placement;
    entry.placement = placement;
    entry.request = { api: request.api, dialect: request.dialect };
    this.#usedPools.add(destinations[0]?.member?.pool);
    entry.user = user || undefined;
    entry.model = request.model;
    entry.isFree = request.metering === 'free';
    entry.estimatedInputTokens = request.estimate.inputTokens;
    this.#sinks.activity.opened(tenant);
  }

  throttled({ tenant = '' }: RequestLog, upstream: string): void {
    this.#sinks.activity.throttled(tenant);
    this.#sinks.metrics.throttled(upstream);
  }

  /** Usage is counted at once. The log line and the metrics come later, so that they do not delay the answer's end. */
  ended(entry: RequestLog, record: CallRecord): void {
    this.#sinks.activity.closed(entry.tenant ?? record.tenant);
    this.#usedPools.add(record.pool);
    entry.upstream = record.upstream ?? entry.upstream;
    const ending = this.#count(entry, record);
    if (record.code !== undefined) this.#tell(ending);
    else if (this.#untold.push(ending) === 1) queueMicrotask(() => setImmediate(() => this.flush()));
  }

  /** A background answer that nobody polled has been charged an estimate. */
  charged(entry: RequestLog, record: CallRecord): void {
    const { id, tenant, member, user, tag, upstream, model } = entry;
    const { metrics, log, alerts } = this.#sinks;
    if (entry.placement) alerts.noteUse(entry.placement, record);
    const name = this.#labels.model(model, true);
    this.#sinks.usage.add(this.#namesOf(entry, name), countsOf(record, 0), Date.now());
    metrics.charge(record, upstream ?? '', name);
    const time = logTime(Date.now());
    log({
      level: 'info',
      time,
      requestId: id,
      tenant,
      member,
      user,
      tag,
      upstream,
      model,
      ...dollarsOf(record),
      msg: 'background answer not polled',
    });
  }

  /** The gateway answered by itself. */
  unsent(entry: RequestLog, status: number, code: string | undefined): void {
    entry.isFree = true;
    const ending = this.#count(entry, {
      model: entry.model,
      tenant: entry.tenant ?? '',
      upstream: undefined,
      pool: undefined,
      status,
      code,
      limitedBy: undefined,
      budgetScope: undefined,
      usage: NO_USAGE,
      usd: 0,
      estimatedUsd: 0,
      estimated: false,
      unpriced: false,
      cutShortAt: undefined,
      attempts: 0,
      attemptDetails: [],
      throttled: 0,
      waits: [],
      waitedMs: 0,
      startedAtMs: entry.arrivedAtMs,
      durationMs: Date.now() - entry.arrivedAtMs,
    });
    this.#tell(ending);
  }

  /** An upstream has gone down or come back. */
  health(change: HealthChange): void {
    const { upstream, model, cause } = change;
    this.#sinks.alerts.noteHealth(change);
    const level = cause ? 'error' : 'info';
    this.#sinks.log({
      level,
      time: logTime(Date.now()),
      upstream,
      model,
      cause,
      msg: cause ? 'upstream down' : 'upstream up',
    });
  }

  /** Logs how each pool stands, if it has been used since its last line. */
  pools(pools: readonly PoolView[]): void {
    for (const { name, members } of pools) {
      if (!this.#usedPools.has(name)) continue;
      this.#sinks.log({
        level: 'info',
        time: logTime(Date.now()),
        pool: name,
        members: members.map(({ upstream, model, isFallback, calls, share, headroom, health, outage }) => ({
          upstream,
          model,
          fallback: isFallback || undefined,
          calls,
          share: Number(share.toFixed(3)),
          headroom: headroom === null ? undefined : Number(headroom.toFixed(3)),
          health,
          cause: outage?.cause,
        })),
        msg: 'pool',
      });
    }
    this.#usedPools.clear();
  }

  /** Logs a bug of ours by where it happened. Its message could quote a request, so it is left out. */
  fault(error: unknown): RefusalError {
    const frames =
      error instanceof Error ? error.stack?.split('\n').filter((line) => /^\s+at /.test(line)) : [];
    this.#sinks.log({
      level: 'error',
      time: logTime(Date.now()),
      type: (error as Error)?.name,
      frames,
      msg: 'internal error',
    });
    return new RefusalError(500, 'INTERNAL_ERROR', 'The gateway failed; its log says where');
  }

  #count(entry: RequestLog, record: CallRecord): Ending {
    const { tokens } = limitTokens(record.usage);
    // A poll is free, but may bring the charge for a background answer.
    const wasServed =
      (!entry.isFree && record.status < 300) || record.usd > 0 || tokens > 0 || record.unpriced;
    const model = this.#labels.model(entry.model, wasServed);
    if (wasServed)
      this.#sinks.usage.addCall(this.#namesOf(entry, model), record, entry.isFree ? 0 : 1, Date.now());
    const isOverBudget = record.code === 'BUDGET_EXHAUSTED';
    if (entry.placement && (wasServed || isOverBudget)) {
      this.#sinks.limits.noteUse(entry.placement, isOverBudget, Date.now());
      this.#sinks.alerts.noteUse(entry.placement, record);
    }
    return { entry, record, model, wasServed };
  }

  #namesOf({ storedTenant: tenant, member = '', upstream = '', tag = '' }: RequestLog, model: string): Names {
    return { tenant, model, member, upstream, tag: this.#labels.tag(tenant, member, tag, Date.now()) };
  }

  /** Writes the log lines and metrics that `ended` put off. */
  flush(): void {
    for (const ending of this.#untold.splice(0)) this.#tell(ending);
  }

  #tell({ entry, record, model, wasServed }: Ending): void {
    const { log, metrics, activity, traces } = this.#sinks;
    const { inputTokens, outputTokens, tokens } = limitTokens(record.usage);
    metrics.add(record, entry.upstream ?? '', model);
    activity.add(record, entry.tenant, tokens);
    traces?.add(entry, record);
    // A spread in the middle of the line would make it twice as costly.
    const { usd, estimatedUsd, unpriced } = dollarsOf(record);
    const { waitedFor, attemptDetails } = historyOf(record, entry.arrivedAtMs);
    log({
      level: 'info',
      time: logTime(entry.arrivedAtMs),
      requestId: entry.id,
      providerRequestId: record.attemptDetails.at(-1)?.providerRequestId,
      tenant: entry.tenant,
      member: entry.member,
      user: entry.user,
      tag: entry.tag,
      pool: record.pool,
      upstream: entry.upstream,
      model: entry.model,
      method: entry.method,
      path: entry.path,
      status: record.status,
      code: record.code,
      limitedBy: record.limitedBy,
      budgetScope: record.budgetScope,
      inputTokens,
      outputTokens,
      cachedTokens: record.usage.cacheReadTokens,
      estimatedInputTokens: wasServed ? undefined : entry.estimatedInputTokens,
      usd,
      estimatedUsd,
      unpriced,
      estimated: record.estimated || undefined,
      cutShortAt: record.cutShortAt,
      waitedMs: Math.round(record.waitedMs),
      durationMs: Math.round(record.durationMs),
      attempts: record.attempts,
      throttled: record.throttled || undefined,
      waitedFor,
      attemptDetails,
      msg: 'call',
    });
  }
}
