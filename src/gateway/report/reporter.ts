import type { Logger } from 'pino';
import type { CallRecord, CallSpec } from '../../ai/engine/types.js';
import { limitTokens, usageOf } from '../../ai/wire/usage.js';
import { Refused } from '../refused.js';
import type { LiveActivity } from './activity.js';
import type { Metrics } from './metrics.js';
import type { UsageBook } from './usage.js';

/** What is known of one request, filled in as it is read. It holds no key and no prompt. */
export interface Visit {
  readonly arrivedAtMs: number;
  readonly method: string;
  /** Without the query, which may hold a key. */
  readonly path: string;
  tenant: string | undefined;
  user: string | undefined;
  upstream: string | undefined;
  model: string | undefined;
  isFree: boolean;
  estimatedInputTokens: number | undefined;
}

interface Sinks {
  log: Logger;
  usage: UsageBook;
  metrics: Metrics;
  activity: LiveActivity;
}

const LONGEST_PATH = 200;
const MOST_MODELS = 200;
const NO_USAGE = usageOf({});

/** Tells the log, the usage counters, the metrics and the dashboard how each request ended. */
export class Reporter {
  readonly #sinks: Sinks;
  readonly #knownModels = new Set<string>();

  constructor(sinks: Sinks) {
    this.#sinks = sinks;
  }

  open(method: string, url: string): Visit {
    const queryAt = url.indexOf('?');
    return {
      arrivedAtMs: Date.now(),
      method,
      path: url.startsWith('/')
        ? url.slice(0, queryAt < 0 ? LONGEST_PATH : Math.min(queryAt, LONGEST_PATH))
        : '',
      tenant: undefined,
      user: undefined,
      upstream: undefined,
      model: undefined,
      isFree: false,
      estimatedInputTokens: undefined,
    };
  }

  /** The engine has the call, and `ended` will follow. */
  entered(visit: Visit, { tenant, user, request }: CallSpec): void {
    visit.user = user || undefined;
    visit.model = request.model;
    visit.isFree = request.metering === 'free';
    visit.estimatedInputTokens = request.estimate.inputTokens;
    this.#sinks.activity.opened(tenant);
  }

  throttled({ tenant = '', upstream = '' }: Visit): void {
    this.#sinks.activity.throttled(tenant);
    this.#sinks.metrics.throttled(upstream);
  }

  ended(visit: Visit, record: CallRecord): void {
    this.#sinks.activity.closed(record.tenant);
    this.#report(visit, record);
  }

  /** The gateway answered by itself. */
  unsent(visit: Visit, status: number, code: string | undefined): void {
    visit.isFree = true;
    this.#report(visit, {
      model: visit.model,
      tenant: visit.tenant ?? '',
      status,
      code,
      limitedBy: undefined,
      usage: NO_USAGE,
      usd: 0,
      estimated: false,
      attempts: 0,
      throttled: 0,
      waitedMs: 0,
      durationMs: Date.now() - visit.arrivedAtMs,
    });
  }

  /** Logs a bug of ours by where it happened. Its message could quote a request, so it is left out. */
  fault(error: unknown): Refused {
    const frames =
      error instanceof Error ? error.stack?.split('\n').filter((line) => /^\s+at /.test(line)) : [];
    this.#sinks.log.error(
      { time: new Date().toISOString(), type: (error as Error)?.name, frames },
      'internal error',
    );
    return new Refused(500, 'INTERNAL_ERROR', 'The gateway failed; its log says where');
  }

  #report(visit: Visit, record: CallRecord): void {
    const { log, usage, metrics, activity } = this.#sinks;
    const { inputTokens, outputTokens, tokens } = limitTokens(record.usage);
    const wasServed = !visit.isFree && (record.status < 300 || record.usd > 0 || tokens > 0);
    const model = this.#boundedName(visit.model, wasServed);
    if (wasServed) usage.add(record, model, Date.now());
    metrics.add(record, visit.upstream ?? '', model);
    if (visit.tenant !== undefined) activity.add(record, tokens);
    log.info(
      {
        time: new Date(visit.arrivedAtMs).toISOString(),
        tenant: visit.tenant,
        user: visit.user,
        upstream: visit.upstream,
        model: visit.model,
        method: visit.method,
        path: visit.path,
        status: record.status,
        code: record.code,
        limitedBy: record.limitedBy,
        inputTokens,
        outputTokens,
        cachedTokens: record.usage.cacheReadTokens,
        estimatedInputTokens: wasServed ? undefined : visit.estimatedInputTokens,
        usd: Math.round(record.usd * 1e9) / 1e9,
        estimated: record.estimated || undefined,
        waitedMs: Math.round(record.waitedMs),
        durationMs: Math.round(record.durationMs),
        attempts: record.attempts,
        throttled: record.throttled || undefined,
      },
      'call',
    );
  }

  /** Callers can invent models without end, so only the first that a provider has served get a label or a row. */
  #boundedName(model: string | undefined, wasServed: boolean): string {
    if (model === undefined) return '';
    if (wasServed && this.#knownModels.size < MOST_MODELS) this.#knownModels.add(model);
    return this.#knownModels.has(model) ? model : '(other)';
  }
}
