import { Heap, type HeapNode } from './heap.js';
import { LinkedList } from './list.js';

/** Where a call stands among the others. */
export interface Place {
  readonly priority: number;
  readonly tenant: string;
  readonly weight: number;
  /** A tenant's members share its turn equally, and so do a member's users. Calls that name no member count as one member. */
  readonly member?: string | undefined;
  readonly user: string;
  /** The call's size: its largest ratio of cost to limit. */
  readonly share: number;
  /** Arrival. A call that comes back with its old order keeps its place. */
  readonly order: number;
}

export interface Queued extends Place {
  previous: Queued | undefined;
  next: Queued | undefined;
  /** How many calls of this kind it stands for, when looking ahead; 1 by default. */
  readonly calls?: number;
}

/** Where a tenant, member or user stands in virtual time. */
export interface Standing {
  readonly name: string;
  /** When its next call starts. */
  readonly rank: number;
  /** When it last began to wait. It has no claim to the time before. */
  readonly joinedAt: number;
  /** Its rank when this process last served it, or when it began to wait here. */
  readonly lastServedAt: number;
}

/** The virtual time of one `SharedQueue` over all the processes that wait for a key. */
export interface FleetShares {
  readonly virtualTime: number;
  /** The ranks of those that have lately been served. */
  readonly ranks: ReadonlyMap<string, number>;
  /** The weight of those that wait in other processes. */
  readonly otherWeight: number;
  /** The lowest of their ranks; `Infinity` if there are none. */
  readonly otherFirstRank: number;
  /** Hears that a rank is about to move by `rankStep`, and the virtual time by `timeStep`. */
  record(sharer: Standing, rankStep: number, timeStep: number): void;
}

interface Queue {
  /** The call whose turn it is. */
  first(): Queued | undefined;
  /** The calls in the order in which they would go. The queue must not change meanwhile. */
  upcoming(): Generator<Queued, undefined>;
  add(call: Queued): void;
  /** Takes a call out, counting `used` of its share against its tenant and user. */
  remove(call: Queued, used: number): void;
  charge?(place: Place, used: number): void;
}

class ArrivalQueue implements Queue {
  private readonly list = new LinkedList<Queued>();

  first(): Queued | undefined {
    return this.list.first;
  }

  *upcoming(): Generator<Queued, undefined> {
    for (let call = this.list.first; call; call = call.next) {
      for (let left = call.calls ?? 1; left > 0; left--) yield call;
    }
  }

  add(call: Queued): void {
    const { first, last } = this.list;
    // A call that is not the newest has come back, and belongs near the front.
    let next = last && last.order > call.order ? first : undefined;
    while (next && next.order < call.order) next = next.next;
    this.list.insert(call, next);
  }

  remove(call: Queued): void {
    this.list.remove(call);
  }
}

type SharedBy = 'tenant' | 'member' | 'user';

/** One tenant's, member's or user's calls. Its rank is the virtual time at which its next call starts. */
interface Sharer extends HeapNode {
  readonly name: string;
  joinedAt: number;
  lastServedAt: number;
  queue: Queue;
  weight: number;
  /** The share that it was charged too much and has not had back yet. */
  overcharge: number;
}

/** However large its sharer's overcharge is, a call is charged this part of its share, so that others still get turns. */
const LEAST_CHARGED_PART = 0.01;

/** How far `upcoming` has read in one sharer's calls. */
interface Cursor extends HeapNode {
  readonly sharer: Sharer;
  calls: Generator<Queued, undefined> | undefined;
  call: Queued | undefined;
}

/**
 * Start-time fair queueing. Virtual time runs at the pace of one fair share, and a sharer that joins starts from it,
 * so idle time earns no credit. An emptied sharer that is ahead stays until its turn, so leaving forgives no debt.
 */
export class SharedQueue implements Queue {
  private readonly by: SharedBy;
  private readonly sharers = new Map<string, Sharer>();
  private readonly turns = new Heap<Sharer>();
  private totalWeight = 0;
  private virtualTime = 0;
  private fleet: FleetShares | undefined;

  constructor(by: SharedBy) {
    this.by = by;
  }

  first(): Queued | undefined {
    for (let sharer = this.turns.first; sharer; sharer = this.turns.first) {
      const call = sharer.queue.first();
      if (call) return call;
      this.drop(sharer);
    }
    return undefined;
  }

  private drop(sharer: Sharer): void {
    this.turns.remove(sharer);
    this.sharers.delete(sharer.name);
    this.totalWeight = this.turns.size > 0 ? this.totalWeight - sharer.weight : 0;
  }

  /** Opens a sharer only once its parent in the heap has had a turn, so the cost follows the calls read. */
  *upcoming(): Generator<Queued, undefined> {
    const cursors = new Heap<Cursor>();
    const consider = (index: number): void => {
      const sharer = this.turns.nodes[index];
      if (sharer)
        cursors.add({
          sharer,
          rank: sharer.rank,
          order: sharer.order,
          heapIndex: -1,
          calls: undefined,
          call: undefined,
        });
    };
    consider(0);
    for (let cursor = cursors.first; cursor; cursor = cursors.first) {
      const { sharer, call } = cursor;
      if (!cursor.calls) {
        cursor.calls = sharer.queue.upcoming();
        consider(2 * sharer.heapIndex + 1);
        consider(2 * sharer.heapIndex + 2);
      } else if (call) {
        yield call;
        cursor.rank += call.share / sharer.weight;
      }
      cursor.call = cursor.calls.next().value;
      if (cursor.call) {
        cursor.order = cursor.call.order;
        cursors.reorder(cursor);
      } else {
        cursors.remove(cursor);
      }
    }
  }

  add(call: Queued): void {
    const sharer = this.sharers.get(this.nameOf(call)) ?? this.open(call);
    const weight = this.by === 'tenant' ? call.weight : 1;
    this.totalWeight += weight - sharer.weight;
    sharer.weight = weight;
    if (!sharer.queue.first()) {
      sharer.joinedAt = this.virtualTime;
      sharer.rank = Math.max(sharer.rank, this.virtualTime, this.fleet?.ranks.get(sharer.name) ?? -Infinity);
      sharer.lastServedAt = sharer.rank;
    }
    // A plain list serves until a call names a member or user.
    const needsSplit = this.by === 'tenant' ? call.member || call.user : this.by === 'member' && call.user;
    (needsSplit ? this.split(call) : sharer.queue).add(call);
    this.reorder(sharer);
  }

  remove(call: Queued, used: number): void {
    const sharer = this.sharers.get(this.nameOf(call)) as Sharer;
    sharer.queue.remove(call, used);
    if (used > 0) {
      this.virtualTime = Math.max(this.virtualTime, sharer.rank) + used / this.competingWeight(sharer);
      this.advance(sharer, used);
    }
    if (sharer.rank <= this.virtualTime && used === 0 && !sharer.queue.first()) this.drop(sharer);
    else this.reorder(sharer);
  }

  charge(place: Place, used: number): void {
    const sharer = this.sharers.get(this.nameOf(place));
    if (!sharer) return;
    sharer.queue.charge?.(place, used);
    // A refund takes a sharer no further back than the one whose turn it is, or that one would wait out all of it.
    const firstRank = Math.min((this.turns.first as Sharer).rank, this.fleet?.otherFirstRank ?? Infinity);
    const least = used > 0 ? LEAST_CHARGED_PART * used : (firstRank - sharer.rank) * sharer.weight;
    const charged = Math.max(least, used - sharer.overcharge);
    sharer.overcharge += charged - used;
    const step = charged / this.competingWeight(sharer);
    this.virtualTime = Math.max(this.virtualTime + step, firstRank + Math.max(0, step));
    this.advance(sharer, charged);
    this.reorder(sharer);
  }

  /** The weight of all who wait, here and in other processes. Virtual time moves by a share divided by this. */
  private competingWeight(sharer: Sharer): number {
    return Math.max(this.totalWeight, sharer.weight) + (this.fleet?.otherWeight ?? 0);
  }

  private advance(sharer: Sharer, used: number): void {
    this.fleet?.record(sharer, used / sharer.weight, used / this.competingWeight(sharer));
    this.virtualTime = this.fleet?.virtualTime ?? this.virtualTime;
    sharer.rank += used / sharer.weight;
    if (used > 0) sharer.lastServedAt = sharer.rank;
  }

  /**
   * Takes its ranks from the fleet. The first time, they are shifted to the fleet's virtual time, since this queue's
   * own means nothing to other processes.
   */
  follow(fleet: FleetShares): void {
    if (fleet !== this.fleet) {
      const shift = fleet.virtualTime - this.virtualTime;
      for (const sharer of this.sharers.values()) {
        sharer.joinedAt = sharer.rank += shift;
        sharer.lastServedAt = Math.max(sharer.rank, fleet.ranks.get(sharer.name) ?? -Infinity);
      }
    }
    this.fleet = fleet;
    this.virtualTime = fleet.virtualTime;
    for (const [name, rank] of fleet.ranks) {
      const sharer = this.sharers.get(name);
      if (!sharer) continue;
      sharer.rank = Math.max(sharer.joinedAt, rank);
      this.reorder(sharer);
    }
  }

  isSplit(call: Place): boolean {
    return this.sharers.get(this.nameOf(call))?.queue instanceof SharedQueue;
  }

  /** The queue of the members of a call's tenant, or of the users of its member. It is made when first needed. */
  split(call: Place): SharedQueue {
    const sharer = this.sharers.get(this.nameOf(call)) as Sharer;
    if (sharer.queue instanceof SharedQueue) return sharer.queue;
    const shared = new SharedQueue(this.by === 'tenant' ? 'member' : 'user');
    for (let unnamed = sharer.queue.first(); unnamed; unnamed = sharer.queue.first()) {
      sharer.queue.remove(unnamed, 0);
      shared.add(unnamed);
    }
    sharer.queue = shared;
    return shared;
  }

  standingOf(call: Place): Standing & { readonly totalWeight: number } {
    const { name, rank, joinedAt, lastServedAt } = this.sharers.get(this.nameOf(call)) as Sharer;
    return { name, rank, joinedAt, lastServedAt, totalWeight: this.totalWeight };
  }

  private nameOf(call: Place): string {
    return this.by === 'tenant' ? call.tenant : (call[this.by] ?? '');
  }

  private open(call: Queued): Sharer {
    const sharer = {
      name: this.nameOf(call),
      queue: new ArrivalQueue(),
      weight: 0,
      overcharge: 0,
      joinedAt: this.virtualTime,
      lastServedAt: this.virtualTime,
      rank: this.virtualTime,
      order: call.order,
      heapIndex: -1,
    };
    this.sharers.set(sharer.name, sharer);
    this.turns.add(sharer);
    return sharer;
  }

  private reorder(sharer: Sharer): void {
    sharer.order = sharer.queue.first()?.order ?? sharer.order;
    if (this.turns.size > 1) this.turns.reorder(sharer);
  }
}

interface Level extends HeapNode {
  readonly queue: SharedQueue;
}

/** Orders calls by priority, strictly; then tenants by weighted share; then their members; then users; then arrival. */
export class FairQueue<Call extends Queued> {
  private readonly levels = new Map<number, Level>();
  private readonly byPriority = new Heap<Level>();

  first(): Call | undefined {
    return this.byPriority.first?.queue.first() as Call | undefined;
  }

  /** The next calls of the highest priority, in order, leaving them in place. */
  front(most: number): Call[] {
    const first = this.first();
    if (!first || most === 1) return first ? [first] : [];
    const calls: Call[] = [];
    for (const call of this.queueOf(first).upcoming()) if (calls.push(call as Call) === most) break;
    return calls;
  }

  /** The calls of every priority, in the order in which they would go. The queue must not change meanwhile. */
  *upcoming(): Generator<Call, undefined> {
    const { nodes } = this.byPriority;
    // A level is looked at only after its parent in the heap, so the cost follows the calls read.
    const next = new Heap<HeapNode>();
    const consider = (order: number): void => {
      const level = nodes[order];
      if (level) next.add({ rank: level.rank, order, heapIndex: -1 });
    };
    consider(0);
    for (let place = next.first; place; place = next.first) {
      yield* (nodes[place.order] as Level).queue.upcoming() as Generator<Call, undefined>;
      next.remove(place);
      consider(2 * place.order + 1);
      consider(2 * place.order + 2);
    }
  }

  add(call: Call): void {
    this.queueOf(call).add(call);
  }

  /** Takes out a call that went, and counts it against its tenant. */
  serve(call: Call): void {
    this.takeOut(call, call.share);
  }

  /** Takes out a call that gave up, at no cost to its tenant. */
  remove(call: Call): void {
    this.takeOut(call, 0);
  }

  /** Counts a share against a tenant and user, if they wait here. One below zero corrects an earlier charge. */
  charge(place: Place, used: number): void {
    this.levels.get(place.priority)?.queue.charge(place, used);
  }

  private takeOut(call: Call, used: number): void {
    const level = this.levels.get(call.priority) as Level;
    level.queue.remove(call, used);
    if (level.queue.first()) return;
    this.byPriority.remove(level);
    this.levels.delete(call.priority);
  }

  /** The tenants that wait at a call's priority. */
  queueOf({ priority }: Call): SharedQueue {
    let level = this.levels.get(priority);
    if (!level) {
      level = { queue: new SharedQueue('tenant'), rank: -priority, order: 0, heapIndex: -1 };
      this.levels.set(priority, level);
      this.byPriority.add(level);
    }
    return level.queue;
  }
}
