import { FREE_CALL_SHARE } from '../../limits/plan.js';
import { FairQueue, type Queued } from '../../queue/fair-queue.js';
import { FleetLine, type FleetLineOptions } from '../../queue/fleet-line.js';
import { Heap, type HeapNode } from '../../queue/heap.js';
import { type Linked, LinkedList } from '../../queue/list.js';
import type { Denial } from '../../stores/store.js';
import type { Clock, Timer } from '../../time/clock.js';
import { type Units, units, unitsSpent } from '../cost/estimate.js';
import type { Refusal } from '../protocol/refusal.js';
import type { Candidate, Gate, Lease, Rate, WaitReason } from './gate.js';
import type { Reservation } from './reservation.js';
import type { Owner, StillWaiting, Wait, WaitResult } from './wait.js';

/** A call while it is in line. It is in its flow's `calls`, and until it is told that it waits, in its `newcomers` too. */
export class QueuedCall implements HeapNode, Linked {
  readonly wait: Wait;
  readonly flow: Flow;
  readonly joinedAtMs: number;
  /** The first thing that the call hears: its result, or that it must wait. It never rejects. */
  readonly first: Promise<WaitResult | StillWaiting>;
  resolve!: (result: WaitResult) => void;
  isGone = false;
  /** What it was granted. */
  reservation: Reservation | undefined = undefined;
  /** Whether its time ran out while the store was being asked for it. */
  isOverdue = false;
  /** The id of the last budget that denied it. */
  deniedByBudget: string | undefined = undefined;
  timer: Timer | undefined = undefined;
  rank = 0;
  order: number;
  heapIndex = -1;
  previous: Linked | undefined = undefined;
  next: Linked | undefined = undefined;

  constructor(wait: Wait, flow: Flow, nowMs: number) {
    this.wait = wait;
    this.flow = flow;
    this.joinedAtMs = nowMs;
    this.order = wait.order;
    this.first = new Promise((resolve) => {
      this.resolve = resolve;
    });
  }

  get owner(): Owner {
    return this.wait.owner;
  }

  get candidates(): readonly Candidate[] {
    return this.wait.candidates;
  }

  /** Resolves `first` with a promise of the result, which `resolve` settles from then on. */
  tellWaiting(reason: WaitReason, waiting: number): void {
    const tell = this.resolve as (first: WaitResult | StillWaiting) => void;
    const result = new Promise<WaitResult>((resolve) => {
      this.resolve = resolve;
    });
    tell({ kind: 'waiting', reason, waiting, result });
  }
}

/**
 * The waiting calls that have one priority, tenant, member and user, and the same candidates. They go in order of
 * arrival.
 */
export class Flow {
  readonly id: string;
  readonly formedAtMs: number;
  readonly calls = new Heap<QueuedCall>();
  /** One for each candidate. */
  readonly routes: Route[] = [];
  /** Calls that have not been told yet that they wait. */
  readonly newcomers = new LinkedList<QueuedCall>();
  hasGrown = false;
  /** When one of its calls last passed a gate at which calls were waiting. */
  movedAtMs = -Infinity;
  /** The least input that its calls count against our own limits, and against the provider's. */
  readonly #inputTokens = { own: 0, provider: 0 };

  constructor(id: string, formedAtMs: number) {
    this.id = id;
    this.formedAtMs = formedAtMs;
  }

  /** Counts a call that joins, or with -1, one that leaves. */
  count({ candidates }: QueuedCall, change: 1 | -1): void {
    const { least, demand } = (candidates[0] as Candidate).estimate;
    this.#inputTokens.own += change * least.inputTokens;
    // Only Anthropic's limits are known to leave out cache reads.
    this.#inputTokens.provider += change * (demand.api === 'messages' ? least : demand.estimate).inputTokens;
  }

  inputTokensAt(gate: Gate | undefined): number {
    return this.#inputTokens[gate?.kind === 'endpoint' ? 'provider' : 'own'];
  }
}

/** A flow's way to one of its candidates. It stands in one queue: that of the gate which last held it up. */
export interface Route {
  readonly flow: Flow;
  readonly index: number;
  queue: GateQueue;
  entry: Entry | undefined;
  /**
   * The gates at which its turn has come since its last call passed. It does not stand at those again unless they deny
   * it or a higher priority waits there, so two routes can never send each other from queue to queue for ever.
   */
  readonly hadTurnAt: Set<string>;
  /** How many calls have lately passed the gate for each of its own, and the queue's count at its last. */
  passesPerTurn: number;
  lastPass: number | undefined;
}

/** A route's place in a queue, which is that of its flow's first call. */
interface Entry extends Queued {
  readonly route: Route;
  readonly call: QueuedCall;
}

const PASSES_SMOOTHING = 0.02;
/**
 * The most that one gap between a route's turns counts for, since one burst of another tenant's says little about
 * the next.
 */
export const MAX_PASSES_A_TURN = 4;
/**
 * These stand in for a typical call until one has ended. A guess that is too low is made up when the call ends, but
 * one that is too high comes back only slowly.
 */
const DURATION_BEFORE_ANY_CALL_MS = 1;
const USD_BEFORE_ANY_CALL = 0.001;
/**
 * The share of a call's likely duration that is charged to its tenant at the start. The rest is charged as it ends,
 * so the slot that it frees goes to a tenant who has come to wait meanwhile.
 */
const DURATION_CHARGED_AHEAD = 0.25;
const TYPICAL_SMOOTHING = 0.1;

/** The routes that wait for one gate, in fair order. It exists only while there are any. */
export class GateQueue {
  /** `undefined` for the scheduler's queue of routes that nothing has held up yet. */
  readonly gate: Gate | undefined;
  readonly id: string;
  readonly routes = new Set<Route>();
  /** The gate's latest denial, when it came, and for which call. */
  denial: Denial | undefined;
  deniedAtMs = 0;
  deniedCall: QueuedCall | undefined;
  /** When the gate was expected to have room. */
  dueAtMs = Infinity;
  /** Its part in the fleet's line, on a store that processes share. */
  readonly fleet: FleetLine<Entry> | undefined;
  /** Since when it has been this process's turn in that line; `Infinity` while it is another's. */
  turnSinceMs = -Infinity;
  /** Set while the store cannot answer for the gate. */
  outage: { readonly refusal: Refusal; readonly sinceMs: number } | undefined;
  /** The most calls to try at once. After a denial it is one, and it doubles while all pass. */
  batchSize = 1;
  timer: Timer | undefined;
  stopWatching: (() => void) | undefined;
  readonly #clock: Clock;
  readonly #order = new FairQueue<Entry>();
  #passes = 0;
  #typicalDurationMs = DURATION_BEFORE_ANY_CALL_MS;
  #typicalUsd = USD_BEFORE_ANY_CALL;

  constructor(gate: Gate | undefined, clock: Clock, shared?: FleetLineOptions) {
    this.gate = gate;
    this.fleet = shared && new FleetLine(this.#order, clock, shared);
    this.id = gate?.id ?? '';
    this.#clock = clock;
  }

  get first(): Entry | undefined {
    return this.#order.first();
  }

  /**
   * The routes whose turns come next, each once for every call that it would send. None while it is another
   * process's turn.
   */
  upcoming(most: number): Route[] {
    const entries: Entry[] = [];
    for (const entry of this.#order.upcoming()) if (entries.push(entry) === most) break;
    return entries.slice(0, this.fleet?.turns(entries)).map(({ route }) => route);
  }

  /** Puts a route in this queue, or brings its place up to date. */
  stand(route: Route, call: QueuedCall, calls: number): void {
    const {
      owner: { priority, tenant, weight, member, user },
      order,
    } = call;
    const share = this.gate
      ? this.#shareOf(call.candidates[route.index] as Candidate).share
      : FREE_CALL_SHARE;
    const entry = {
      route,
      call,
      calls,
      priority,
      tenant,
      weight,
      member,
      user,
      order,
      share,
      previous: undefined,
      next: undefined,
    };
    // Added before the former goes, so that a busy tenant never looks idle.
    this.#order.add(entry);
    route.queue.leave(route);
    route.queue = this;
    route.entry = entry;
    this.routes.add(route);
  }

  leave(route: Route): void {
    if (route.entry) this.#order.remove(route.entry);
    route.entry = undefined;
    this.routes.delete(route);
  }

  /**
   * Counts a call that passes the gate against its tenant, by its estimate. The lease that it returns corrects that
   * when it settles: by the call's real tokens, or under a limit on open calls, by how long it was open.
   */
  charge(route: Route, call: QueuedCall, lease: Lease): Lease {
    const gap = Math.min(MAX_PASSES_A_TURN, ++this.#passes - (route.lastPass ?? this.#passes - 1));
    if (route.queue === this) {
      route.passesPerTurn += PASSES_SMOOTHING * (Math.max(1, gap) - route.passesPerTurn);
      route.lastPass = this.#passes;
    }
    const candidate = call.candidates[route.index] as Candidate;
    const { share, rates } = this.#shareOf(candidate);
    const {
      owner: { priority, tenant, weight, member, user },
      order,
    } = call;
    const place = { priority, tenant, weight, member, user, order, share };
    const chargedAtMs = this.#clock.steadyNow();
    route.flow.movedAtMs = chargedAtMs;
    this.#order.charge(place, share);
    return {
      allowed: true,
      gate: lease.gate,
      attempt: lease.attempt,
      limits: () => lease.limits?.() ?? [],
      cancel: () => lease.cancel(),
      settle: (spend, feedback) => {
        const durationMs = this.#clock.steadyNow() - chargedAtMs;
        this.#typicalDurationMs += TYPICAL_SMOOTHING * (durationMs - this.#typicalDurationMs);
        this.#typicalUsd += TYPICAL_SMOOTHING * (spend.usd - this.#typicalUsd);
        const used = spend.basis === 'estimated' ? this.#estimated(candidate) : unitsSpent(spend, 1);
        this.#order.charge(place, shareOf(rates, used, durationMs) - share);
        return lease.settle(spend, feedback);
      },
    };
  }

  /** A call's size at this gate. It goes by the limit that holds the queue up, or by the largest if that is none of them. */
  #shareOf(candidate: Candidate): { share: number; rates: readonly Rate[] } {
    const all = this.gate?.rates() ?? [];
    const binding = all.find(({ name }) => name === this.denial?.limitedBy);
    const rates = binding ? [binding] : all;
    if (rates.length === 0) return { rates, share: FREE_CALL_SHARE };
    return {
      rates,
      share: shareOf(rates, this.#estimated(candidate), DURATION_CHARGED_AHEAD * this.#typicalDurationMs),
    };
  }

  /** What a call will probably use. What its leases hold can be many times that, and would hold its tenant back. */
  #estimated({ estimate, endpoint }: Candidate): Units {
    const { inputTokens, outputTokens } = estimate.expected();
    const typicalOutput = Math.min(outputTokens, endpoint.learner.typicalOutputTokens ?? Infinity);
    return units(1, inputTokens, typicalOutput, this.#typicalUsd);
  }

  /** What is left of the wait that the gate stated, and of the part of it that is sure. */
  get waitMs(): { stated: number; sure: number } {
    const { retryAfterMs = 0, leastWaitMs = 0 } = this.denial ?? {};
    const sinceMs = this.#clock.steadyNow() - this.deniedAtMs;
    return {
      stated: Math.max(0, Math.ceil(retryAfterMs - sinceMs)),
      sure: Math.max(0, leastWaitMs - sinceMs),
    };
  }

  /** The least time that so many calls need to pass; by default, those ahead of the route's newest. */
  drainMs(route: Route, candidate: Candidate, calls = this.#callsAhead(route)): number {
    return this.#drainMs(
      candidate,
      calls,
      (calls * route.flow.inputTokensAt(this.gate)) / route.flow.calls.size,
    );
  }

  /** The least time that all the calls here need to pass. */
  drainAllMs(candidate: Candidate): number {
    let [calls, inputTokens] = [0, 0];
    for (const flow of new Set(Array.from(this.routes, ({ flow }) => flow))) {
      calls += flow.calls.size;
      inputTokens += flow.inputTokensAt(this.gate);
    }
    return this.#drainMs(candidate, calls, inputTokens);
  }

  #drainMs(candidate: Candidate, calls: number, inputTokens: number): number {
    const outputTokens = candidate.endpoint.learner.typicalOutputTokens
      ? this.#estimated(candidate).outputTokens
      : 0;
    return this.denial && this.gate
      ? this.gate.drainMs(this.denial, units(calls, inputTokens, calls * outputTokens, 0))
      : 0;
  }

  /**
   * How many calls go before a route's newest, if all are of one size. A light tenant is seldom seen in line, yet
   * keeps taking turns, so what has lately passed counts too.
   */
  #callsAhead(own: Route): number {
    const { priority, tenant, member, user, weight } = own.entry as Entry;
    // A lone call of the highest priority is next in its tenant's turn, and with many tenants that is the usual case.
    if (own.flow.calls.size === 1 && priority === this.first?.priority) return 0;
    const users = new Map<string, number>();
    const members = new Map<string | undefined, number>();
    const tenants = new Map<string, { calls: number; weight: number }>();
    let above = 0;
    for (const { flow, entry } of new Map(Array.from(this.routes, (route) => [route.flow, route])).values()) {
      const calls = flow.calls.size;
      if (!entry || entry.priority < priority) continue;
      if (entry.priority > priority) above += calls;
      else if (entry.tenant === tenant && entry.member === member)
        users.set(entry.user, calls + (users.get(entry.user) ?? 0));
      else if (entry.tenant === tenant) members.set(entry.member, calls + (members.get(entry.member) ?? 0));
      else
        tenants.set(entry.tenant, {
          calls: calls + (tenants.get(entry.tenant)?.calls ?? 0),
          weight: entry.weight,
        });
    }
    const ownTurns = (users.get(user) as number) - 1;
    let turns = 0;
    for (const calls of users.values()) turns += Math.min(calls, ownTurns);
    const memberTurns = turns;
    for (const calls of members.values()) turns += Math.min(calls, memberTurns);
    let ahead = above + turns;
    for (const other of tenants.values()) ahead += Math.min(other.calls, (turns * other.weight) / weight);
    return Math.max(ahead, turns * own.passesPerTurn);
  }
}

/** For how many milliseconds a call takes up the limit of which it uses the most. */
function shareOf(rates: readonly Rate[], used: Units, durationMs: number): number {
  let largest = FREE_CALL_SHARE;
  for (const { unit, limit, perMs = 1 } of rates) {
    const amountMs = unit === undefined ? durationMs : (used[unit as keyof Units] ?? 0) * perMs;
    largest = Math.max(largest, amountMs / limit);
  }
  return largest;
}
