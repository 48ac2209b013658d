import { Heap, type HeapNode } from './heap.js';
import { type Linked, LinkedList } from './list.js';

/** Its `rank` is minus its size, since a heap puts the lowest first. */
interface Group<Member> extends HeapNode {
  readonly name: string;
  readonly entries: LinkedList<QuotaEntry<Member>>;
}

export interface QuotaEntry<Member> extends Linked {
  readonly member: Member;
  size: number;
  readonly group: Group<Member>;
}

/** Counts members by group, to know whom to turn away when there are too many. */
export class QueueQuota<Member> {
  /** The sum of the members' sizes. */
  size = 0;
  private readonly groups = new Map<string, Group<Member>>();
  private readonly largestFirst = new Heap<Group<Member>>();
  private entered = 0;

  /**
   * The member to turn away first: the newest of the largest group, and of equal groups the one that grew last. A member
   * of under half its group's average size is passed over, since turning it away would free little.
   */
  get nextToShed(): Member | undefined {
    const group = this.largestFirst.first;
    if (!group) return undefined;
    const leastSize = -group.rank / group.entries.size / 2;
    let entry = group.entries.last;
    while (entry && entry.size < leastSize) entry = entry.previous as QuotaEntry<Member> | undefined;
    return entry?.member;
  }

  /** The size of the largest group. */
  get largestSize(): number {
    return -(this.largestFirst.first?.rank ?? 0);
  }

  sizeOf(groupName: string): number {
    return -(this.groups.get(groupName)?.rank ?? 0);
  }

  enter(name: string, member: Member, size = 1): QuotaEntry<Member> {
    let group = this.groups.get(name);
    if (!group) {
      group = { name, entries: new LinkedList(), rank: 0, order: 0, heapIndex: -1 };
      this.groups.set(name, group);
      this.largestFirst.add(group);
    }
    const entry = { member, size, group, previous: undefined, next: undefined };
    group.entries.insert(entry);
    group.order = --this.entered;
    this.grow(group, size);
    return entry;
  }

  resize(entry: QuotaEntry<Member>, size: number): void {
    this.grow(entry.group, size - entry.size);
    entry.size = size;
  }

  leave(entry: QuotaEntry<Member>): void {
    const { group, size } = entry;
    group.entries.remove(entry);
    this.grow(group, -size);
    if (group.entries.size > 0) return;
    this.largestFirst.remove(group);
    this.groups.delete(group.name);
  }

  private grow(group: Group<Member>, change: number): void {
    this.size += change;
    group.rank -= change;
    this.largestFirst.reorder(group);
  }
}
