import type { ManualClock } from '../../src/time/manual-clock.js';
import { type Limit, limitOf } from './limits.js';
import { during, logNormal, type Scenario, seeded } from './scenarios.js';

export interface Job {
  readonly arrivesAtMs: number;
  readonly inputTokens: number;
  readonly outputTokens: number;
  readonly answerMs: number;
  /** When the provider began work on it. */
  startedAtMs?: number;
}

type View = ReturnType<Limit['look']>;
type Fields = Record<string, string | number>;

/** A stream's first token comes after this share of its time. */
const FIRST_TOKEN_SHARE = 0.15;
const encoder = new TextEncoder();
const FIRST_EVENT = encoder.encode('data: {"choices":[{"delta":{"content":"a"}}]}\n\n');

export const costOf = ({ unit }: Scenario, job: Job) => (unit === 'tokens' ? job.inputTokens : 1);

/** A `fetch` that plays a scenario's provider. Its responses have only what a client reads, which keeps runs quick. */
export function providerOf(scenario: Scenario, jobs: Job[], clock: ManualClock) {
  const { kind, headers, read, slots } = scenario;
  const random = seeded(~scenario.seed);
  const limit = limitOf(scenario);
  const startMs = clock.now();
  const now = () => clock.now() - startMs;
  const sleep = (ms: number) => new Promise<void>((resolve) => clock.setTimer(resolve, ms));
  const tripMs = () => scenario.networkMs * logNormal(random, 0.3);
  const tally = { sent: 0, overLimit: 0 };
  const queue: (() => void)[] = [];
  let busy = 0;
  const views = [{ view: limit.look(0, 0), atMs: 0 }];
  let readings = 0;

  function limitFields(): Fields {
    if (headers === 'none' || headers === 'body') return {};
    views.push({ view: limit.look(now(), 0), atMs: now() });
    while (views[1]?.atMs <= now() - (typeof read === 'number' ? read : 0)) views.shift();
    const [{ view }] = views;
    const isFalse = ++readings === scenario.falseReading;
    return fieldsOf(scenario, isFalse ? { ...view, remaining: view.size, resetMs: 0 } : view, clock.now());
  }

  /** A server dates a response as it sends it, which may be long after it read its limits. */
  const dated = (): Fields => (headers === 'epoch' ? { date: new Date(clock.now()).toUTCString() } : {});

  async function refuse(status: number, waitMs: number | undefined, error: object = { message: 'Busy' }) {
    const fields = limitFields();
    if (waitMs !== undefined) fields['retry-after'] = Math.ceil(waitMs / 1000);
    await sleep(tripMs() + scenario.refusalDelayMs);
    return response(status, fields, [encoder.encode(JSON.stringify({ error }))]);
  }

  async function serve(job: Job) {
    if (busy >= slots && kind === 'queue') await new Promise<void>((resolve) => queue.push(resolve));
    else busy++;
    job.startedAtMs ??= now();
    const answerMs = job.answerMs * (during(scenario.slowdown, now())?.factor ?? 1);
    const fields = read === 'end' ? undefined : limitFields();
    const ended = sleep(answerMs).then(() => {
      if (queue.length > 0) queue.shift()();
      else busy--;
    });
    const usage = `"usage":{"prompt_tokens":${job.inputTokens},"completion_tokens":${job.outputTokens}}`;
    const backMs = tripMs();
    if (!scenario.isStreamed) {
      await ended;
      const body = encoder.encode(`{"choices":[{"message":{"content":"a"}}],${usage}}`);
      const answer = response(200, { ...(fields ?? limitFields()), ...dated() }, [body]);
      return sleep(backMs).then(() => answer);
    }
    const last = ended
      .then(() => sleep(backMs))
      .then(() => encoder.encode(`data: {"choices":[],${usage}}\n\ndata: [DONE]\n\n`));
    await sleep(FIRST_TOKEN_SHARE * answerMs + backMs);
    return response(200, { ...(fields ?? limitFields()), 'content-type': 'text/event-stream' }, [
      FIRST_EVENT,
      last,
    ]);
  }

  async function fetch(_url: unknown, init: { headers: Headers }) {
    const job = jobs[Number(init.headers.get('x-job'))];
    tally.sent++;
    const late = during(scenario.late, now());
    await sleep(tripMs() + (late && random() < late.share ? late.delayMs : 0));
    const faults = during(scenario.faults, now());
    if (faults && random() < faults.share) return refuse(faults.status ?? 429, faults.waitMs);
    const cost = costOf(scenario, job);
    const view = limit.look(now(), cost);
    const isOver = view.waitMs > 0 || (kind === 'concurrency' && busy >= slots);
    if (!isOver || kind === 'weighted') limit.charge(now(), cost);
    if (!isOver) return serve(job);
    tally.overLimit++;
    if (headers === 'body') return refuse(429, undefined, quotaError(scenario, view));
    return refuse(scenario.refusalStatus, scenario.statesWait ? view.waitMs : undefined);
  }

  return { fetch, tally };
}

function response(status: number, fields: Fields, chunks: (Uint8Array | Promise<Uint8Array>)[]) {
  const headers = new Map([['content-type', 'application/json']]);
  for (const name in fields) headers.set(name, String(fields[name]));
  return { status, statusText: '', url: '', redirected: false, headers, body: chunks };
}

function fieldsOf({ headers, unit, periodMs }: Scenario, view: View, nowMs: number): Fields {
  const { size, resetMs } = view;
  const remaining = Math.floor(view.remaining);
  const date = () => new Date(nowMs).toUTCString();
  const resetAtSeconds = Math.ceil((nowMs + resetMs) / 1000);
  switch (headers) {
    case 'anthropic': {
      const name = `anthropic-ratelimit-${unit === 'tokens' ? 'input-tokens' : unit}`;
      return {
        date: date(),
        [`${name}-limit`]: size,
        [`${name}-remaining`]: unit === 'tokens' ? 1000 * Math.round(remaining / 1000) : remaining,
        [`${name}-reset`]: new Date(1000 * resetAtSeconds).toISOString(),
      };
    }
    case 'ietf':
      return {
        'ratelimit-policy': `"calls";q=${size};w=${periodMs / 1000}`,
        ratelimit: `"calls";r=${remaining};t=${Math.ceil(resetMs / 1000)}`,
      };
    case 'epoch':
      return {
        date: date(),
        'x-ratelimit-limit': size,
        'x-ratelimit-remaining': remaining,
        'x-ratelimit-reset': resetAtSeconds,
      };
    default:
      return {
        [`x-ratelimit-limit-${unit}`]: size,
        [`x-ratelimit-remaining-${unit}`]: remaining,
        [`x-ratelimit-reset-${unit}`]: resetMs < 1 ? '0s' : `${Math.round(resetMs)}ms`,
      };
  }
}

/** In the form that Gemini uses. */
function quotaError({ unit }: Scenario, { size, waitMs }: View) {
  const quotaId = `GenerateContent${unit === 'tokens' ? 'InputTokens' : 'Requests'}PerMinute`;
  const type = 'type.googleapis.com/google.rpc.';
  return {
    code: 429,
    status: 'RESOURCE_EXHAUSTED',
    message: 'Over the quota',
    details: [
      { '@type': `${type}QuotaFailure`, violations: [{ quotaId, quotaValue: String(size) }] },
      { '@type': `${type}RetryInfo`, retryDelay: `${Math.floor(waitMs / 1000)}s` },
    ],
  };
}
