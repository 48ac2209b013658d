import { manualClock } from '../../src/time/manual-clock.js';
import { sum } from '../support/table.js';
import { limitOf, MEAN_INPUT_TOKENS } from './limits.js';
import { costOf, type Job, providerOf } from './provider.js';
import { during, logNormal, type Scenario, seeded } from './scenarios.js';
import { runningTimes, stalled } from './stalls.js';

export interface Result {
  /** Calls that were answered or lost within the run. */
  calls: number;
  lost: number;
  /** Lost calls that were turned away unsent, for having to wait too long. */
  timedOut: number;
  /** Refusals that a client which knew the limit would not have drawn. */
  caused: number;
  /** What the provider took on, as a share of what it would have from a client that knew everything. */
  capacity: number;
  /** The same share, without a fixed window that ends before any client could have learned its size. */
  reachable: number;
  /** The same share, from 30 to 50 s after the first call that a recovered provider took on. */
  recovery: number | undefined;
  /** At a server that queues, what a light tenant's calls took, as a multiple of their time on an idle one. */
  lightTenant: number | undefined;
  /** The mean wait beyond that of a client that knew everything, for steady arrivals that there is room for. */
  addedWaitMs: number | undefined;
  /** The same, for a backlog at a provider with no limit. */
  backlogWaitMs: number | undefined;
}

const START_MS = Date.UTC(2027, 0, 1, 12, 0, 0, 400);
const MEAN_OUTPUT_TOKENS = 200;
const LIGHT_EVERY_MS = 10_000;
const STEP_MS = 5;
/** A pace that starts at a light load and doubles every two seconds needs this long to fill a minute's window. */
const LEARNING_MS = 10_000;
const TEXT = 'The river rises in spring. '.repeat(400);

/** Runs one scenario through a `pacedFetch` with nothing configured, but for a `maxWait` on steady arrivals. */
export async function runTrial(scenario: Scenario, { pacedFetch, memoryStore }): Promise<Result> {
  const { durationMs, load, isStreamed, kind } = scenario;
  const flood = jobsOf(scenario);
  const light = kind === 'queue' ? lightJobsOf(scenario) : [];
  const jobs = [...flood, ...light];
  const clock = manualClock(START_MS);
  const provider = providerOf(scenario, jobs, clock);
  const ledger = memoryStore().ledger('fleet', clock);
  const options = { ...stalled(scenario, clock, provider.fetch), name: 'fleet', maxWait: load && '2m' };
  // Each process has a store object of its own, as it would with Redis.
  const fetches = Array.from({ length: scenario.processes }, () =>
    pacedFetch({ ...options, store: { ledger: () => ledger, close() {} } }),
  );
  const counts = { calls: 0, lost: 0, timedOut: 0 };
  const tookMs = new Map<Job, number>();

  async function call(job: Job, index: number) {
    const messages = [{ role: 'user', content: TEXT.slice(0, 4 * job.inputTokens - 4) }];
    const response = await fetches[index % fetches.length]('http://provider.invalid/v1/chat/completions', {
      method: 'POST',
      headers: { 'x-job': String(index), 'x-tokenweir-tenant': index < flood.length ? 'flood' : 'light' },
      body: JSON.stringify({ model: 'm', stream: isStreamed, messages }),
    });
    const text = isStreamed || !response.ok ? await response.text() : '';
    tookMs.set(job, clock.now() - START_MS - job.arrivesAtMs);
    counts.calls++;
    if (!response.ok) counts.lost++;
    if (text.includes('WAIT_TIMEOUT')) counts.timedOut++;
  }

  const { random } = Math;
  Math.random = seeded(scenario.seed + 1);
  jobs.forEach((job, index) => {
    if (job.arrivesAtMs === 0) void call(job, index);
    else clock.setTimer(() => call(job, index), job.arrivesAtMs);
  });
  await clock.advance(durationMs);
  Math.random = random;

  const ideal = idealStartsMs(scenario, flood);
  const weight = (job: Job) =>
    kind === 'queue' || kind === 'concurrency' ? job.answerMs : costOf(scenario, job);
  const work = (startOf: (job: Job, index: number) => number | undefined, fromMs: number, untilMs: number) =>
    sum(jobs.map((job, at) => (during({ fromMs, untilMs }, startOf(job, at) ?? -1) ? weight(job) : 0)));
  const share = (fromMs: number, untilMs: number) =>
    Math.min(
      1,
      work((job) => job.startedAtMs, fromMs, untilMs) / work((_, at) => ideal[at], fromMs, untilMs),
    );
  const recoveredAtMs = (scenario.faults ?? scenario.change)?.untilMs ?? Infinity;
  const firstAtMs = Math.min(
    ...jobs.map((job) => (job.startedAtMs >= recoveredAtMs ? job.startedAtMs : 1e9)),
  );
  const firstEndMs = kind === 'fixed' ? (1 - scenario.phase) * scenario.periodMs : 0;
  const addedMs = ideal.map((atMs, at) => (flood[at].startedAtMs ?? durationMs) - atMs);
  return {
    ...counts,
    caused: provider.tally.overLimit,
    capacity: share(0, durationMs),
    reachable: share(firstEndMs < LEARNING_MS ? firstEndMs : 0, durationMs),
    recovery: recoveredAtMs < durationMs ? share(firstAtMs + 30_000, firstAtMs + 50_000) || 0 : undefined,
    lightTenant: light.length
      ? sum(light.map((job) => (tookMs.get(job) ?? durationMs) / job.answerMs)) / light.length
      : undefined,
    addedWaitMs: load ? sum(addedMs) / addedMs.length : undefined,
    backlogWaitMs: !load && kind === 'none' ? sum(addedMs) / addedMs.length : undefined,
  };
}

function jobsOf(scenario: Scenario): Job[] {
  const { perSecond, load, stranger, durationMs, answerMs, answerSpread } = scenario;
  const random = seeded(scenario.seed + 2);
  const jobs: Job[] = [];
  const add = (arrivesAtMs: number) => {
    const length = logNormal(random, scenario.lengthSpread);
    jobs.push({
      arrivesAtMs,
      inputTokens: Math.min(2500, Math.ceil(MEAN_INPUT_TOKENS * logNormal(random, 0.6))),
      outputTokens: Math.ceil(MEAN_OUTPUT_TOKENS * length),
      answerMs: answerMs * (0.1 + 0.9 * length) * logNormal(random, answerSpread),
    });
  };
  if (load) {
    const gapMs = 1000 / (load * perSecond * (1 - stranger));
    for (let atMs = 0; atMs < durationMs; atMs += gapMs * -Math.log(1 - random())) add(atMs);
    return jobs;
  }
  if (scenario.kind === 'none') {
    while (jobs.length < 1000) add(0);
    return jobs;
  }
  // A backlog is a little more than could possibly be served.
  for (let count = 0; count < (3 * perSecond * durationMs) / 1000; count++) add(0);
  return jobs.slice(0, 50 + Math.ceil(1.03 * idealStartsMs(scenario, jobs).length));
}

/** They begin once the server has had two minutes to show what it is. */
function lightJobsOf({ durationMs, answerMs }: Scenario): Job[] {
  const length = Math.floor((durationMs - 150_000) / LIGHT_EVERY_MS);
  const sizes = { inputTokens: MEAN_INPUT_TOKENS, outputTokens: MEAN_OUTPUT_TOKENS, answerMs };
  return Array.from({ length }, (_, index) => ({ arrivesAtMs: 120_000 + index * LIGHT_EVERY_MS, ...sizes }));
}

/** When each call would start, for a client that knows the provider's state, and has no delays but its process's stalls. */
function idealStartsMs(scenario: Scenario, jobs: Job[]): number[] {
  const limit = limitOf(scenario);
  const hasSlots = scenario.kind === 'concurrency' || scenario.kind === 'queue';
  const freeAtMs = Array(scenario.slots).fill(0);
  const startsMs: number[] = [];
  const runsAtMs = runningTimes(scenario);
  for (let nowMs = 0; nowMs < scenario.durationMs; nowMs = runsAtMs(nowMs + STEP_MS)) {
    if (during(scenario.faults, nowMs)?.share === 1) continue;
    for (let job = jobs[startsMs.length]; job?.arrivesAtMs <= nowMs; job = jobs[startsMs.length]) {
      const cost = costOf(scenario, job);
      const slot = hasSlots ? freeAtMs.findIndex((atMs) => atMs <= nowMs) : 0;
      if (slot < 0 || limit.look(nowMs, cost).waitMs > 0) break;
      limit.charge(nowMs, cost);
      freeAtMs[slot] = nowMs + job.answerMs;
      startsMs.push(nowMs);
    }
  }
  return startsMs;
}
