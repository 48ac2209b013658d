import type { Place } from '../../limiter/fair-queue.js';

interface Group {
  size: number;
  weight: number;
  readonly members: Map<string | number, Group>;
}

function emptyGroup(): Group {
  return { size: 0, weight: 1, members: new Map() };
}

function resize(parent: Group, name: string | number, change: number): Group {
  const group = parent.members.get(name) ?? emptyGroup();
  group.size += change;
  if (group.size > 0) parent.members.set(name, group);
  else parent.members.delete(name);
  return group;
}

/** How many calls of all the members go while one of them, of this weight, has `turns` turns. */
function goneWithin({ members }: Group, turns: number, ownWeight: number): number {
  let gone = 0;
  for (const { size, weight } of members.values()) gone += Math.min(size, (turns * weight) / ownWeight);
  return gone;
}

/** Counts a line's calls by priority, tenant and user, to tell how many stand ahead of a new one. */
export class Census {
  readonly #all = emptyGroup();

  count({ priority, tenant, user, weight }: Place, change: 1 | -1): void {
    const ofTenant = resize(resize(this.#all, priority, change), tenant, change);
    ofTenant.weight = weight;
    resize(ofTenant, user, change);
  }

  /** How many calls go before the newest one in this place, if no more come and all are of one size. */
  ahead({ priority, tenant, user, weight }: Place): number {
    const level = this.#all.members.get(priority) as Group;
    const ofTenant = level.members.get(tenant) as Group;
    const ofUser = ofTenant.members.get(user) as Group;
    let ahead = goneWithin(level, goneWithin(ofTenant, ofUser.size - 1, 1), weight);
    for (const [other, { size }] of this.#all.members) if ((other as number) > priority) ahead += size;
    return ahead;
  }

  byTenant(): Map<string, number> {
    const sizes = new Map<string, number>();
    for (const { members } of this.#all.members.values()) {
      for (const [tenant, { size }] of members) sizes.set(`${tenant}`, (sizes.get(`${tenant}`) ?? 0) + size);
    }
    return sizes;
  }
}
