// Each check prints what it saw, and returns what is wrong.
import { setTimeout as sleep } from 'node:timers/promises';
import type { Snapshot } from '../../src/gateway/report/snapshot.js';
import { KEY_PREFIX } from '../../src/stores/redis/protocol.js';
import { admin } from '../gateway/rig.js';
import { median, printTable, sum } from '../support/table.js';
import { type Call, tenantOf } from './callers.js';
import type { Fault, World } from './faults.js';
import type { Gateway } from './gateway.js';

const RECLAIM_MS = 30_000;
/** How long a gateway may read on for the usage of a call whose caller has left. */
const READS_ON_MS = 5000;
const ROUNDING_USD = 1e-6;
const MUST_RUN_OUT = ['company', 'research', 'trial'];
const MAX_GROWTH_MB = 1.5;

const when = (isWrong: boolean, complaint: string) => (isWrong ? [complaint] : []);

export const snapshotOf = ({ url }: Gateway): Promise<Snapshot> => admin(url as string, '/dashboard/data');

/**
 * The spans in which a gateway's settles may have ended with its process. Each runs up to that end from the start of
 * the last call that it answered, since Redis admitted that call, and so had the settles from before it.
 */
function unsettledSpans(gateway: Gateway, calls: Call[]) {
  const answered = calls.filter((call) => call.gateway === gateway && call.outcome === 'answered');
  return gateway.cutOffAtMs.map((untilMs) => ({
    fromMs: Math.max(...answered.map(({ startedAtMs }) => startedAtMs).filter((atMs) => atMs < untilMs)),
    untilMs,
  }));
}

/**
 * Redis must hold all that was logged and billed, but for calls whose settles were lost with their gateway. Those are
 * charged their likely cost, which may be less. `audit` calls only the gateway that never stops, and so has none.
 */
export function checkBudgets({ providers, fleet, callers }: World, { limits }: Snapshot) {
  const spans = new Map(fleet.map((gateway) => [gateway, unsettledSpans(gateway, callers.calls)]));
  const isInDoubt = (gateway: Gateway, startMs: number, endMs: number) =>
    spans.get(gateway)?.some(({ fromMs, untilMs }) => startMs <= untilMs && endMs >= fromMs);
  const doubtful = callers.calls.filter(({ gateway, startedAtMs, endedAtMs, outcome }) =>
    isInDoubt(gateway, startedAtMs, endedAtMs + (outcome === 'answered' ? 0 : READS_ON_MS)),
  );
  const doubtfulIds = new Set(doubtful.map(({ serial }) => `${serial}`));
  const log = fleet.flatMap((gateway) => gateway.log);
  const doubtfulLog = fleet.flatMap((gateway) =>
    gateway.log.filter(({ atMs }) => isInDoubt(gateway, atMs, atMs)),
  );
  const requests = providers.flatMap((provider) => provider.requests);
  const budgets = limits
    .filter(({ unit }) => unit === 'usd')
    .map(({ owner, limit, spent = 0 }) => {
      const usdOf = (tenant: string | undefined, usd = 0) => (owner === '' || owner === tenant ? usd : 0);
      const billOf = (some: typeof requests) => sum(some.map(({ body, usd }) => usdOf(tenantOf(body), usd)));
      const totalOf = (lines: typeof log) => sum(lines.map(({ tenant, usd }) => usdOf(tenant, usd)));
      return {
        owner: owner || 'company',
        limit,
        spent,
        logged: totalOf(log),
        loggedInDoubt: totalOf(doubtfulLog),
        billed: billOf(requests),
        billedInDoubt: billOf(
          requests.filter(({ headers }) => doubtfulIds.has(headers['x-client-request-id'])),
        ),
      };
    });
  printTable(
    'Budgets, in dollars',
    budgets.map(({ owner, limit, spent, logged, loggedInDoubt, billed, billedInDoubt }) => ({
      owner,
      budget: limit.toFixed(4),
      'spent in Redis': spent.toFixed(4),
      'in the logs': logged.toFixed(4),
      'logged, perhaps not settled': loggedInDoubt.toFixed(4),
      "provider's bill": billed.toFixed(4),
      'billed, perhaps not settled': billedInDoubt.toFixed(4),
    })),
  );
  const ranOut = budgets.filter(({ spent, limit }) => spent > 0.9 * limit).map(({ owner }) => owner);
  return [
    ...budgets.flatMap(({ owner, limit, spent, logged, loggedInDoubt, billed, billedInDoubt }) => [
      ...when(billed > limit + ROUNDING_USD, `${owner} overspent its budget`),
      ...when(
        Math.max(logged - loggedInDoubt, billed - billedInDoubt) > spent + ROUNDING_USD,
        `Redis has lost some of what ${owner} spent`,
      ),
      ...when(billed === 0, `${owner} was billed nothing`),
    ]),
    ...MUST_RUN_OUT.flatMap((owner) => when(!ranOut.includes(owner), `${owner}'s budget never ran out`)),
  ];
}

export function checkCalls(calls: Call[]) {
  const counts = new Map<string, number>();
  for (const { outcome } of calls) counts.set(outcome, (counts.get(outcome) ?? 0) + 1);
  const rows = Array.from(counts, ([outcome, count]) => ({ outcome, calls: count }));
  printTable(
    `${calls.length} calls`,
    rows.sort((a, b) => b.calls - a.calls),
  );
  // No call is malformed, and the provider is never made to give these statuses.
  const isWrong = (outcome: string) => /^(hung|cut short|40[^2]|41|500)/.test(outcome);
  return rows.flatMap(({ outcome, calls: count }) => when(isWrong(outcome), `${count} calls: ${outcome}`));
}

/** The time from a fault's end until each of its gateways has been sent a call that it answered. */
function recoveryMs({ endedAtMs, gateways }: Fault, answered: Call[]) {
  const nextAtMs = (of: Gateway) =>
    answered.find(({ gateway, startedAtMs }) => gateway === of && startedAtMs > endedAtMs)?.startedAtMs;
  return Math.max(...gateways.map((gateway) => (nextAtMs(gateway) ?? Infinity) - endedAtMs));
}

export function checkRecovery(faults: Fault[], calls: Call[]) {
  const answered = calls.filter(({ outcome }) => outcome === 'answered');
  answered.sort((a, b) => a.startedAtMs - b.startedAtMs);
  const rows = [...new Set(faults.map(({ name }) => name))].sort().map((fault) => {
    const ofKind = faults.filter(({ name }) => name === fault);
    const timesMs = ofKind.map((each) => Math.round(recoveryMs(each, answered)));
    return {
      fault,
      times: ofKind.length,
      'answers after the last': answered.filter(({ startedAtMs }) =>
        ofKind.every(({ endedAtMs }) => startedAtMs > endedAtMs),
      ).length,
      'median ms to answer again': median(timesMs),
      'most ms': Math.max(...timesMs),
    };
  });
  printTable('Faults, which overlap', rows);
  return faults.flatMap(({ name, endedAtMs, gateways }) =>
    gateways.flatMap((gateway) => {
      const later = calls.filter((call) => call.gateway === gateway && call.startedAtMs > endedAtMs);
      const outcomes = [...new Set(later.map(({ outcome }) => outcome))];
      return when(
        !outcomes.includes('answered'),
        `after "${name}", ${gateway.name} ended ${later.length} calls only with: ${outcomes.join(', ')}`,
      );
    }),
  );
}

/** The leases in Redis that have not lapsed. Each is a field that begins with when it will. */
async function liveLeases({ client }: World['redis']) {
  const script = `local live = 0
    for _, key in ipairs(redis.call('KEYS', '${KEY_PREFIX}key:*')) do
      for _, name in ipairs(redis.call('HKEYS', key)) do
        if name:find('^lease:') and struct.unpack('<d', redis.call('HGET', key, name)) > tonumber(ARGV[1]) then
          live = live + 1
        end
      end
    end
    return live`;
  return Number(await client.eval(script, 0, Date.now()));
}

/** Waits until a dead process's leases must be back. One that a live process forgot shows by being renewed. */
export async function checkLeaks({ fleet, redis, providers: sandboxes }: World) {
  await sleep(RECLAIM_MS);
  const complaints = [
    ...when((await liveLeases(redis)) > 0, 'an idle gateway still renews a lease'),
    ...when(
      sandboxes.some((each) => each.stats().open > 0),
      'calls are still open at a provider',
    ),
  ];
  for (const gateway of fleet.filter(({ url }) => url !== undefined)) {
    const { limits, providers, totals, storeIsUp } = await snapshotOf(gateway);
    const ofModels = providers.flatMap(({ model, stated }) =>
      stated.map((gauge) => ({ ...gauge, owner: model })),
    );
    for (const { owner, unit, limit, remaining, held = 0 } of [...limits, ...ofModels]) {
      const taken = unit === 'concurrency' ? limit - Number(remaining) : held;
      complaints.push(...when(taken !== 0, `${owner || 'company'} has leaked ${taken} of its ${unit}`));
    }
    complaints.push(
      ...when(!storeIsUp, `${gateway.name} has not found Redis again`),
      ...when(totals.waiting + totals.inFlight > 0, `${gateway.name} still has calls`),
    );
  }
  return [...new Set(complaints)];
}

export function checkPool({ providers }: World) {
  const served = providers.map(
    ({ requests }) => requests.filter(({ body, usd }) => usd > 0 && body.includes('"gpt-usual"')).length,
  );
  printTable(
    'The pool',
    served.map((calls, index) => ({ member: index + 1, 'calls billed': calls })),
  );
  return when(served.includes(0), 'a member served no call');
}

/** A report may be refused while Redis is down, and lost with its gateway, but nothing else. */
export function checkReports(statuses: Map<number, number>) {
  printTable(
    'Answers to the open dashboards and the scrapes',
    Array.from(statuses, ([status, answers]) => ({ status, answers })),
  );
  return [
    ...when(!statuses.has(200), 'no report was answered'),
    ...[...statuses.keys()].flatMap((status) =>
      when(status !== 200 && status !== 503, `a report got ${status}`),
    ),
  ];
}

export function checkProcesses(fleet: Gateway[]) {
  return fleet.flatMap(({ name, badExits, log }) => [
    ...badExits,
    ...log
      .filter(({ level, msg }) => level === 'error' && msg !== 'upstream down')
      .map((line) => `${name} logged ${JSON.stringify(line)}`),
  ]);
}

/** The first half is left for code to be compiled and histories to fill. A floor ignores the calls in flight. */
export function checkMemory({ memorySamplesBytes: samples }: Gateway) {
  const floorsMb = Array.from({ length: 6 }, (_, sixth) => {
    const part = samples.filter((_bytes, index) => Math.floor((6 * index) / samples.length) === sixth);
    return Math.min(...part) / 1e6;
  });
  printTable('Live memory of the gateway that never stopped: the least in each sixth of the run, in MB', [
    Object.fromEntries(floorsMb.map((mb, sixth) => [`${sixth + 1}/6`, mb.toFixed(2)])),
  ]);
  const growthMb = floorsMb[5] - floorsMb[2];
  return when(!(growthMb <= MAX_GROWTH_MB), `it grew by ${growthMb.toFixed(2)} MB in the second half`);
}
