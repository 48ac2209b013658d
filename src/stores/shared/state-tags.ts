import { createHash } from 'node:crypto';
import type { Plan } from '../../limits/plan.js';

const tagsByPlan = new WeakMap<Plan, readonly number[]>();

/** The numbers under which a plan's states are filed: 48 bits of each id's hash, to tell apart one key's few. */
export function stateTags(plan: Plan): readonly number[] {
  let tags = tagsByPlan.get(plan);
  if (!tags) {
    tags = plan.stateIds.map((id) => createHash('sha256').update(id).digest().readUIntBE(0, 6));
    tagsByPlan.set(plan, tags);
  }
  return tags;
}
