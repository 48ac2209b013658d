import { denialBy } from '../../stores/steps.js';
import type { Denial, Ledger } from '../../stores/store.js';
import type { Clock } from '../../time/clock.js';
import { late, lateness, mustWait, reasonOf, soonestQueue, wasDenied } from './forecast.js';
import type { Candidate, Gate, WaitReason } from './gate.js';
import { Flow, GateQueue, QueuedCall, type Route } from './gate-queue.js';
import { Reservation, type Try, takeLeases } from './reservation.js';
import type { Wait, WaitResult } from './wait.js';

export interface LineSnapshot extends WaitReason {
  /** `undefined` for a tenant's or user's own line. */
  readonly model: string | undefined;
  readonly waiting: number;
  readonly waitingByTenant: ReadonlyMap<string, number>;
  /** Roughly how long until the first call goes. */
  readonly nextInMs: number;
}

/** Waiting calls that are alike. */
export interface FlowSnapshot extends WaitReason {
  readonly tenant: string;
  readonly model: string | undefined;
  readonly waiting: number;
  readonly nextInMs: number;
  /** The whole wait that their gate last stated; `undefined` if that was only a guess at when an open call will end. */
  readonly knownWaitMs: number | undefined;
  /** For how long none of them has gone. Time in which it was another process's turn does not count. */
  readonly stillForMs: number;
}

interface CallTry extends Try {
  readonly call: QueuedCall;
  readonly route: Route;
}

const LARGEST_BATCH = 256;
/** After rounds have run for this long, the event loop gets a turn. */
const LONGEST_RUN_MS = 20;
/** A call is told that it waits after this long, even if a slow store has not yet denied one ahead of it. */
const TELL_WAITING_WITHIN_MS = 100;
const ASK_STORE_EVERY_MS = 500;
const LONGEST_STORE_OUTAGE_MS = 30_000;
const CHANGED: WaitResult = { kind: 'changed' };

/**
 * Where AI calls wait. Calls that are alike form a *flow*, which has one *route* for each endpoint that could serve it.
 * A route that a gate denies stands in that gate's fair queue until the gate is *due*: its stated wait is over, the
 * store says that it has room, or another call has come to its front.
 *
 * One loop moves them all, in rounds. A round picks calls from the queues that are due, asks the store for all their
 * leases together, and sends each denied route to the queue of the gate that denied it. Only the loop changes queues.
 */
export class Scheduler {
  /** How many calls wait. */
  size = 0;
  readonly #ledger: Ledger;
  readonly #clock: Clock;
  readonly #flows = new Map<string, Flow>();
  readonly #queues = new Map<string, GateQueue>();
  /** The routes that no gate has denied yet. */
  readonly #ready: GateQueue;
  readonly #due = new Set<GateQueue>();
  /** Flows whose routes have yet to take the place of their first call. */
  readonly #changed = new Set<Flow>();
  /** Flows whose calls may have to hear that they wait, or that they will be late. */
  readonly #unchecked = new Set<Flow>();
  /** The calls of the round under way, which are out of their flows meanwhile. */
  #trying: readonly CallTry[] = [];
  #isRunning = false;

  constructor(ledger: Ledger, clock: Clock) {
    this.#ledger = ledger;
    this.#clock = clock;
    this.#ready = new GateQueue(undefined, clock);
    this.#ready.batchSize = LARGEST_BATCH;
  }

  /** Puts a call in line. */
  join(wait: Wait): QueuedCall {
    const flow = this.#flowOf(wait);
    const call = new QueuedCall(wait, flow, this.#clock.steadyNow());
    flow.calls.add(call);
    flow.newcomers.insert(call);
    flow.hasGrown = true;
    flow.count(call, 1);
    this.size++;
    this.#changed.add(flow);
    this.#unchecked.add(flow);
    // Calls that come back together must all be in line before the first is chosen.
    this.#start(!wait.isReturning);
    return call;
  }

  /** Ends a call's wait, unless it is over already. */
  end(call: QueuedCall, result: WaitResult = CHANGED): void {
    if (call.isGone) return;
    const { flow } = call;
    call.isGone = true;
    flow.newcomers.remove(call);
    call.timer?.cancel();
    if (call.heapIndex >= 0) flow.calls.remove(call);
    flow.count(call, -1);
    this.size--;
    call.resolve(result);
    this.#changed.add(flow);
    this.#start(false);
  }

  /** Ends as `changed` the wait of every call that has such a candidate. */
  interrupt(isAffected: (candidate: Candidate) => boolean): void {
    for (const { calls } of [...this.#flows.values()]) {
      if (calls.first?.candidates.some(isAffected)) for (const call of [...calls.nodes]) this.end(call);
    }
    for (const { call } of this.#trying) if (call.candidates.some(isAffected)) this.end(call);
  }

  /** Has the calls that wait at a gate try again, or with no id, at every gate. */
  wake(gateId?: string): void {
    const queues = gateId === undefined ? this.#queues.values() : [this.#queues.get(gateId)];
    for (const queue of queues) if (queue) this.#due.add(queue);
    if (this.#due.size > 0) this.#start(false);
  }
  /** Whether calls wait at any of these gates. */
  isContested(gates: readonly Gate[]): boolean {
    return this.#queues.size > 0 && gates.some(({ id }) => this.#queues.has(id));
  }

  /** How long the first call in line at a candidate's gates has still to wait, as far as they have said. */
  statedWaitMs(candidate: Candidate): number {
    return Math.max(0, ...this.#queuesAt(candidate).map(({ waitMs }) => waitMs.stated));
  }

  /** How long a call that joined now would wait behind all the others, as far as the gates' rates tell. */
  expectedWaitMs(candidate: Candidate): number {
    return Math.max(
      0,
      ...this.#queuesAt(candidate).map((queue) => queue.waitMs.stated + queue.drainAllMs(candidate)),
    );
  }

  #flowOf({ owner: { priority, tenant, member = '', user }, candidates }: Wait): Flow {
    let id = `${priority} ${tenant.length} ${member.length} ${user.length} ${tenant}${member}${user}`;
    for (const { gates } of candidates) id = gates.reduce((text, gate) => `${text}\n${gate.id}`, `${id}\n`);
    let flow = this.#flows.get(id);
    if (!flow) {
      flow = new Flow(id, this.#clock.steadyNow());
      for (let index = 0; index < candidates.length; index++) {
        const queue = this.#ready;
        flow.routes.push({
          flow,
          index,
          queue,
          entry: undefined,
          hadTurnAt: new Set(),
          passesPerTurn: 1,
          lastPass: undefined,
        });
      }
      this.#flows.set(id, flow);
    }
    return flow;
  }

  #start(isAtOnce: boolean): void {
    if (this.#isRunning) return;
    this.#isRunning = true;
    if (isAtOnce) void this.#run();
    else queueMicrotask(() => void this.#run());
  }

  async #run(): Promise<void> {
    let runsUntilMs = this.#clock.steadyNow() + LONGEST_RUN_MS;
    do {
      if (this.#ledger.beforeSend) {
        // Waiting lets all the calls of this turn of the event loop join one round, and so share a trip to the store.
        await this.#ledger.beforeSend();
      } else if (this.#clock.steadyNow() > runsUntilMs) {
        // A process that is slower than its limits is never denied, so its rounds would not end. But a call leaves only
        // when the event loop turns, and all that were granted meanwhile would reach the provider together.
        await new Promise<void>((resume) => this.#clock.setTimer(resume, 0, { shared: true }));
        runsUntilMs = this.#clock.steadyNow() + LONGEST_RUN_MS;
      }
      this.#updatePlaces();
      const tries = this.#pick();
      if (tries.length > 0) {
        await takeLeases(tries);
        this.#apply(tries);
      }
      this.#updatePlaces();
      this.#checkWaits();
    } while (this.#due.size > 0 || this.#changed.size > 0);
    this.#isRunning = false;
  }

  #updatePlaces(): void {
    for (const flow of this.#changed) {
      const { first, size } = flow.calls;
      for (const route of flow.routes) {
        if (first) route.queue.stand(route, first, size);
        else route.queue.leave(route);
        // A new call must not wait to hear that the store is down.
        this.#review(route.queue, flow.hasGrown && route.queue.outage !== undefined);
      }
      flow.hasGrown = false;
      if (first) continue;
      this.#flows.delete(flow.id);
      this.#unchecked.delete(flow);
    }
    if (this.#changed.size > 0) this.#changed.clear();
  }

  /** After a change in a queue: closes it if it is empty, and has it tried if its first call was not the one denied. */
  #review(queue: GateQueue, isDue = false): void {
    if (queue.routes.size > 0) {
      if (isDue || queue.first?.call !== queue.deniedCall) this.#due.add(queue);
      else queue.fleet?.update();
      return;
    }
    this.#due.delete(queue);
    if (this.#queues.get(queue.id) !== queue) return;
    this.#queues.delete(queue.id);
    queue.timer?.cancel();
    queue.stopWatching?.();
    queue.fleet?.close();
  }

  /**
   * Takes the calls to try out of their flows. A call passes no queue out of turn: one whose turn has come at its
   * model's limit, while others wait for the budget that it also needs, first moves to the budget's queue.
   */
  #pick(): CallTry[] {
    const tries: CallTry[] = [];
    const bottlenecks = new Set<GateQueue>();
    const picks = new Map<Route, number>();
    const nowMs = this.#clock.steadyNow();
    for (const queue of [...this.#due]) {
      this.#due.delete(queue);
      const upcoming = queue.upcoming(queue.batchSize);
      if (queue.fleet?.isHeld && queue.first) {
        this.#sleep(queue, queue.first.call, queue.fleet.denial);
        this.#unchecked.add(queue.first.call.flow);
      }
      for (const next of upcoming) {
        const call = next.flow.calls.first;
        // A flow whose calls are all being tried elsewhere keeps its turn here.
        if (!call) this.#due.add(queue);
        const route = call && preferredRoute(call, queue, picks);
        if (!route) continue;
        const candidate = call.candidates[route.index] as Candidate;
        const rivals = this.#queuesAt(candidate).filter((other) => other !== queue);
        const nextQueue = rivals.find(
          (other) => !route.hadTurnAt.has(other.id) || (other.first?.priority ?? 0) > call.owner.priority,
        );
        route.hadTurnAt.add(queue.id);
        if (nextQueue) {
          this.#move(route, nextQueue, call);
        } else if (rivals.some((other) => bottlenecks.has(other))) {
          // Two calls that each took first what the other needs next would deny each other, round after round.
          this.#due.add(queue);
          break;
        } else {
          route.flow.calls.remove(call);
          bottlenecks.add(queue);
          picks.set(route, (picks.get(route) ?? 0) + 1);
          const lateMs = Math.max(0, nowMs - Math.max(queue.dueAtMs, call.joinedAtMs));
          const { allowsInOutage } = call.wait;
          const reservation = new Reservation(candidate);
          tries.push({
            call,
            route,
            reservation,
            bottleneck: queue.gate,
            hadTurnAt: route.hadTurnAt,
            lateMs,
            allowsInOutage,
            isGranted: true,
          });
        }
      }
    }
    this.#trying = tries;
    return tries;
  }

  /** The queues that stand at a candidate's gates. A call passes none of them out of turn. */
  #queuesAt({ gates }: Candidate): GateQueue[] {
    return this.#queues.size === 0 ? [] : gates.flatMap(({ id }) => this.#queues.get(id) ?? []);
  }

  #move(route: Route, to: GateQueue, call: QueuedCall): void {
    const from = route.queue;
    if (to === from) return;
    to.stand(route, call, route.flow.calls.size || 1);
    route.lastPass = undefined;
    this.#unchecked.add(route.flow);
    this.#review(from, true);
    this.#review(to, to.outage !== undefined);
  }

  #apply(tries: readonly CallTry[]): void {
    this.#trying = [];
    const tried = new Set(tries.map(({ route }) => route.queue));
    const denied = new Set<GateQueue>();
    for (const { call, route } of tries) {
      if (!call.isGone) route.flow.calls.add(call);
      this.#changed.add(route.flow);
    }
    const withError = tries.find(({ error }) => error !== undefined);
    withError?.call.wait.onStoreFailure?.(withError.error);
    for (const each of tries) {
      if (each.call.isGone) each.reservation.cancel();
      else if (each.isGranted) this.#grant(each);
      else this.#holdBack(each, denied);
    }
    for (const queue of tried) {
      if (denied.has(queue) || queue.routes.size === 0) continue;
      queue.batchSize = Math.min(LARGEST_BATCH, 2 * queue.batchSize);
      queue.outage = queue.deniedCall = undefined;
      this.#due.add(queue);
    }
    for (const queue of denied) if (queue.outage) this.#endWaitsInOutage(queue, queue.outage);
    for (const { call } of tries) if (call.isOverdue) this.#onTimer(call);
  }

  #grant({ call, route, reservation }: CallTry): void {
    if (this.#queues.size > 0) {
      reservation.leases = reservation.leases.map(
        (lease) => this.#queues.get(lease.gate.id)?.charge(route, call, lease) ?? lease,
      );
    }
    route.queue.fleet?.recordAttempt(1, undefined);
    route.hadTurnAt.clear();
    call.reservation = reservation;
    this.end(call, { kind: 'granted', reservation });
  }

  #holdBack(
    { call, route, reservation: { candidate }, denied, failed }: CallTry,
    deniedQueues: Set<GateQueue>,
  ): void {
    const refusal = denied?.denial.code && denied.gate.refusal(candidate, denied.denial);
    if (refusal) {
      this.end(call, { kind: 'never', refusal, candidate });
      return;
    }
    const gate = (failed ?? denied)?.gate;
    if (!gate) {
      const blocked = this.#queuesAt(candidate).find((queue) => deniedQueues.has(queue));
      if (blocked) this.#move(route, blocked, call);
      return;
    }
    if (gate.kind === 'budgets' && !failed) {
      if (call.deniedByBudget === gate.id && route.queue.id !== gate.id) {
        this.end(call, { kind: 'starved', candidate });
        return;
      }
      call.deniedByBudget = gate.id;
    }
    const queue = this.#queueAt(gate);
    if (!deniedQueues.has(queue)) {
      deniedQueues.add(queue);
      queue.fleet?.recordAttempt(0, denied?.denial);
      const pollDenial = denialBy('outage', undefined, ASK_STORE_EVERY_MS, ASK_STORE_EVERY_MS, 0);
      this.#sleep(queue, call, failed || !denied ? pollDenial : denied.denial);
      queue.outage =
        failed && (queue.outage ?? { refusal: failed.refusal, sinceMs: this.#clock.steadyNow() });
    }
    this.#move(route, queue, call);
    this.#unchecked.add(route.flow);
  }

  #queueAt(gate: Gate): GateQueue {
    let queue = this.#queues.get(gate.id);
    if (!queue) {
      const [ledger, wake] = [this.#ledger, (): void => this.wake(gate.id)];
      const shared =
        ledger.post && gate.line ? { ledger, key: gate.key, line: () => gate.line, wake } : undefined;
      queue = new GateQueue(gate, this.#clock, shared);
      queue.stopWatching = ledger.watch(gate.key, wake);
      this.#queues.set(gate.id, queue);
      // Room may have come free while the denial was on its way, before anyone watched.
      this.#due.add(queue);
    }
    return queue;
  }

  /** A queue that waits only to be woken still sets a timer, which keeps the process alive for its callers. */
  #sleep(queue: GateQueue, call: QueuedCall, denial: Denial): void {
    queue.denial = denial;
    queue.deniedAtMs = this.#clock.steadyNow();
    queue.dueAtMs = queue.fleet?.isHeld
      ? Math.min(queue.dueAtMs, queue.deniedAtMs)
      : queue.deniedAtMs + denial.wakeInMs;
    queue.turnSinceMs = queue.fleet?.isHeld ? Infinity : Math.min(queue.turnSinceMs, queue.deniedAtMs);
    queue.deniedCall = call;
    queue.batchSize = 1;
    queue.timer?.cancel();
    queue.timer = this.#clock.setTimer(() => this.wake(queue.id), Math.ceil(denial.wakeInMs), {
      shared: true,
    });
  }

  /**
   * While the store is down a call waits for as long as its flow had already stood, up to 30 s. So a new call fails
   * within the store's deadline, and a long batch outlives a restart or a failover.
   */
  #endWaitsInOutage(queue: GateQueue, { refusal, sinceMs }: NonNullable<GateQueue['outage']>): void {
    const downMs = this.#clock.steadyNow() - sinceMs;
    for (const { flow } of queue.routes) {
      const mayKeepWaiting = downMs < Math.min(LONGEST_STORE_OUTAGE_MS, sinceMs - flow.formedAtMs);
      for (const call of mayKeepWaiting ? flow.newcomers.toArray() : [...flow.calls.nodes]) {
        const mayPass = call.wait.allowsInOutage && queue.gate?.kind !== 'budgets';
        if (!mayPass && !(mayKeepWaiting && call.wait.isReturning))
          this.end(call, { kind: 'never', refusal });
      }
    }
  }

  /** In each flow that is held up everywhere: ends the waits that are no use, and tells the newcomers that they wait. */
  #checkWaits(): void {
    // The denial of a call that now leaves says nothing of those behind it, unless it holds for every call.
    for (const flow of this.#unchecked) {
      if (!mustWait(flow) || !flow.routes.some(({ queue }) => queue.deniedCall === flow.calls.first))
        continue;
      const isPaused = flow.routes.every(({ queue }) => queue.denial?.limitedBy === 'pause');
      while (flow.calls.first && this.#endIfLate(flow.calls.first) && isPaused);
    }
    for (const flow of this.#unchecked) {
      if (!flow.routes.every(({ queue }) => queue.gate)) continue;
      const nowMs = this.#clock.steadyNow();
      const isDenied = wasDenied(flow);
      if (isDenied)
        for (const call of flow.newcomers.toArray()) if (call.wait.deadlineMs <= nowMs) this.#endIfLate(call);
      if (isDenied && mustWait(flow)) {
        this.#unchecked.delete(flow);
        // The newest first, since each is judged as the last of its flow.
        for (const call of flow.newcomers.toArray().reverse())
          this.#endIfLate(call, call.wait.isReturning ? undefined : this.size);
        this.#tellWaiting(flow, flow.newcomers.toArray(), nowMs);
      } else if (nowMs - (flow.newcomers.first?.joinedAtMs ?? nowMs) >= TELL_WAITING_WITHIN_MS) {
        // A call whose time is up is still owed a try, which its timer would take from it.
        const inTime = flow.newcomers.toArray().filter(({ wait }) => wait.deadlineMs > nowMs);
        this.#tellWaiting(flow, inTime, nowMs);
      }
    }
  }

  #tellWaiting(flow: Flow, newcomers: readonly QueuedCall[], nowMs: number): void {
    const reason = reasonOf(flow);
    for (const call of newcomers) {
      flow.newcomers.remove(call);
      const atMs = Math.min(call.wait.deadlineMs, call.wait.recheckAtMs);
      if (atMs < Infinity)
        call.timer = this.#clock.setTimer(() => this.#onTimer(call), atMs - nowMs, { shared: true });
      call.tellWaiting(reason, flow.calls.size);
    }
  }

  #endIfLate(call: QueuedCall, callsWaiting?: number): boolean {
    const result = lateness(call, call.wait.deadlineMs - this.#clock.steadyNow(), callsWaiting);
    if (result) this.end(call, result);
    return result !== undefined;
  }

  /** A call that the store is being asked about may be about to pass, so its wait ends only after the answer. */
  #onTimer(call: QueuedCall): void {
    call.isOverdue = call.heapIndex < 0;
    if (call.isOverdue) return;
    const isLate = call.wait.deadlineMs <= call.wait.recheckAtMs;
    this.end(call, isLate ? late(call.flow) : CHANGED);
  }

  /** The lines that are held up now, and why. */
  snapshot(): LineSnapshot[] {
    const lines = new Map<string, LineSnapshot & { waiting: number; waitingByTenant: Map<string, number> }>();
    for (const flow of this.#flows.values()) {
      const { first, size } = flow.calls;
      const queue = soonestQueue(flow);
      if (!first || !queue.gate) continue;
      const id = `${queue.id}\n${first.wait.model}`;
      const line = lines.get(id) ?? {
        ...reasonOf(flow),
        model: first.wait.model,
        waiting: 0,
        waitingByTenant: new Map(),
        nextInMs: queue.waitMs.stated,
      };
      line.waiting += size;
      line.waitingByTenant.set(
        first.owner.tenant,
        size + (line.waitingByTenant.get(first.owner.tenant) ?? 0),
      );
      lines.set(id, line);
    }
    return [...lines.values()];
  }

  /** Calls may come and go while this is read. */
  *flows(): Generator<FlowSnapshot> {
    for (const flow of this.#flows.values()) {
      const { first, size } = flow.calls;
      const { gate, denial, waitMs, turnSinceMs } = soonestQueue(flow);
      if (!first || !gate) continue;
      const stillSinceMs = Math.max(first.joinedAtMs, flow.movedAtMs, turnSinceMs);
      yield {
        ...reasonOf(flow),
        tenant: first.owner.tenant,
        model: first.wait.model,
        waiting: size,
        nextInMs: waitMs.stated,
        knownWaitMs: denial && denial.wakeInMs <= denial.retryAfterMs ? denial.retryAfterMs : undefined,
        stillForMs: Math.max(0, this.#clock.steadyNow() - stillSinceMs),
      };
    }
  }
}

/** Of a call's routes in one queue, the one whose endpoint wants it most. `picks` are the calls just given to each. */
function preferredRoute(
  { flow, candidates }: QueuedCall,
  queue: GateQueue,
  picks: ReadonlyMap<Route, number>,
): Route | undefined {
  const routes = flow.routes.filter((route) => route.queue === queue);
  if (routes.length < 2) return routes[0];
  const scores = routes.map(
    (route) => (candidates[route.index] as Candidate).preference() / (1 + (picks.get(route) ?? 0)),
  );
  return routes[scores.indexOf(Math.max(...scores))];
}
