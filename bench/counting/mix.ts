// One team spends one budget through a sandbox that keeps its own bill, while some of its calls go wrong.
import { budget, memoryStore } from 'tokenweir';
import { pacedFetch } from 'tokenweir/ai';
import { createSandbox, manualClock } from 'tokenweir/testing';
import { seededRandom } from '../../src/sandbox/random.js';
import { mortalStore } from './mortal-store.js';

const CALLERS = 4;
/** The longest ordinary answers run into it too, on top of the share of mishaps. */
const TIMEOUT = '60s';
/** The ordinary answers that each process sees before any fault, where the provider finishes dropped calls. */
const WARM_UP_CALLS = 5;
const PARAGRAPH =
  'The weir holds the river back, and lets it over the crest at an even pace. 42 gates, { "open": true }. ';

const text = (tokens: number): string => PARAGRAPH.repeat(Math.ceil((4 * tokens) / PARAGRAPH.length));

/** `output` is the median answer. Prices are the providers' own, so that tokenweir's bundled ones apply. */
export const WORKLOADS = {
  /** Short prompts, half of them streamed, with no cap. */
  chat: {
    usd: 5,
    output: 400,
    prices: { input: 2, output: 8, cacheRead: 0.5 },
    url: 'https://api.openai.com/v1/chat/completions',
    body: (random) => ({
      model: 'gpt-4.1',
      stream: random() < 0.5,
      messages: [{ role: 'user', content: `${random()} ${text(50 + 2000 * random())}` }],
    }),
  },
  /** Streamed turns on a cached prompt of 80,000 tokens. */
  agent: {
    usd: 30,
    output: 600,
    prices: { input: 3, output: 15, cacheRead: 0.3, cacheWrite: 3.75 },
    url: 'https://api.anthropic.com/v1/messages',
    body: (random, cachedTokens = 80_000) => ({
      model: 'claude-sonnet-4-6',
      max_tokens: 32_000,
      stream: true,
      system: [{ type: 'text', text: text(cachedTokens), cache_control: { type: 'ephemeral' } }],
      messages: [{ role: 'user', content: `${random()} ${text(1000 * random())}` }],
    }),
  },
  /** A model that thinks, unseen, for half of its output, with no cap. */
  reasoning: {
    usd: 10,
    output: 1000,
    prices: { input: 1.25, output: 10, cacheRead: 0.125 },
    url: 'https://api.openai.com/v1/responses',
    body: (random) => ({
      model: 'gpt-5',
      stream: random() < 0.5,
      reasoning: { effort: 'medium' },
      input: `${random()} ${text(3000 * random())}`,
    }),
  },
};

/** A `stop` is the caller's, a `timeout` is a hang or a stall that lasts until ours, and a `crash` ends the process. */
export const MISHAPS = ['stop', 'cut', 'reset', 'timeout', 'crash'] as const;

export interface Mix {
  workload: keyof typeof WORKLOADS;
  seed: number;
  finishesDropped: boolean;
  /** The workload's own by default. */
  budgetUsd?: number;
  /** The size of the agent's prompt, if it is not the usual one. */
  cachedTokens?: number;
  /** The share of calls that meet a mishap. The seed deals it out among `mishaps`. */
  share: number;
  mishaps?: readonly (typeof MISHAPS)[number][];
}

export interface MixResult {
  calls: number;
  budgetUsd: number;
  billedUsd: number;
  countedUsd: number;
}

/** Calls until the budget refuses. */
export async function runMix({
  workload,
  seed,
  finishesDropped,
  budgetUsd = WORKLOADS[workload].usd,
  cachedTokens,
  share,
  mishaps = MISHAPS,
}: Mix): Promise<MixResult> {
  const { output, prices, url, body } = WORKLOADS[workload];
  const random = seededRandom(seed);
  const weights = mishaps.map(() => 0.2 + random());
  const weightOf = (count: number): number => weights.slice(0, count).reduce((sum, weight) => sum + weight);
  const clock = manualClock(Date.UTC(2026, 11, 1));
  const store = memoryStore();
  const perTokenMs = 8 + 12 * random();
  let answered = 0;

  /** A crash takes every open call with it, so it is that much rarer. */
  function drawMishap(): (typeof MISHAPS)[number] | undefined {
    if (finishesDropped && answered < WARM_UP_CALLS) return undefined;
    const draw = (random() / share) * weightOf(mishaps.length);
    const mishap = mishaps.find((_, index) => draw < weightOf(index + 1));
    return mishap === 'crash' && random() > 1 / CALLERS ? undefined : mishap;
  }

  const faults = new Map<string, string | undefined>();
  const sandbox = createSandbox({
    clock,
    seed,
    prices,
    finishesDropped,
    promptCache: true,
    firstTokenMs: 500,
    perTokenMs,
    tokensPerChunk: 50,
    keepRequests: 0,
    limits: { requestsPerMinute: 1e6, tokensPerMinute: 1e10 },
    sizes: ({ headers }) => ({ output: Number(headers['x-output']) }),
    faults({ headers: { 'x-call': id } }) {
      const fault = faults.get(id);
      faults.delete(id);
      return fault;
    },
  });

  function boot() {
    const own = mortalStore(store, clock);
    const limits = { spend: budget({ limit: budgetUsd }) };
    const fetch = pacedFetch({
      name: 'team',
      store: own,
      clock,
      fetch: sandbox.fetch,
      limits,
      timeout: share > 0 ? TIMEOUT : undefined,
    });
    return { fetch, store: own, open: new Set<AbortController>() };
  }
  let running = boot();
  let calls = 0;

  function crash(): void {
    running.store.kill();
    for (const connection of running.open) connection.abort();
    running = boot();
    answered = 0;
  }

  async function call(): Promise<Response | undefined> {
    const mishap = drawMishap();
    const id = String(calls++);
    const request = body(random, cachedTokens);
    // Sizes are log-normal, and one answer in twenty is over three times the median.
    const normal = Math.sqrt(-2 * Math.log(1 - random())) * Math.cos(2 * Math.PI * random());
    const tokens = Math.ceil(output * Math.exp(0.7 * normal));
    const connection = new AbortController();
    const { fetch, open } = running;
    const midwayMs = random() * (500 + tokens * perTokenMs);
    if (mishap === 'stop') clock.setTimer(() => connection.abort(), midwayMs);
    if (mishap === 'crash') clock.setTimer(crash, midwayMs);
    if (mishap === 'cut' || mishap === 'reset') faults.set(id, mishap);
    if (mishap === 'timeout') faults.set(id, random() < 0.5 ? 'hang' : 'stall');
    open.add(connection);
    try {
      const headers = { 'x-call': id, 'x-output': String(tokens), authorization: 'Bearer test' };
      const response = await fetch(url, {
        method: 'POST',
        headers,
        body: JSON.stringify(request),
        signal: connection.signal,
      });
      if (response.status === 402) return response;
      await response.text();
      answered++;
    } catch {
      // The mishap.
    } finally {
      open.delete(connection);
    }
    return undefined;
  }

  let callers = CALLERS;
  for (let caller = 0; caller < CALLERS; caller++) {
    void (async () => {
      while (!(await call()));
      callers--;
    })();
  }
  while (callers > 0) await clock.advance(clock.nextTimerInMs() ?? 0);
  await clock.advance(3_600_000);

  // The refusal of a call that is larger than the whole budget says how much is left.
  const huge = { ...body(random, cachedTokens), max_tokens: 1e9, max_output_tokens: 1e9 };
  const refusal = await (await running.fetch(url, { method: 'POST', body: JSON.stringify(huge) })).text();
  const leftUsd = Number(/has \$([\d.]+) left/.exec(refusal)?.[1]);
  return { calls, budgetUsd, billedUsd: sandbox.stats().usd, countedUsd: budgetUsd - leftUsd };
}
