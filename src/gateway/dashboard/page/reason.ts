import { scopeNames } from '../../registry/scope-names.js';
import type { OutageView, WaitingGroup } from '../../report/snapshot.js';
import { duration, limitWords } from './format.js';

const MOVING_WITHIN_MS = 2000;

/** Words for the reasons, other than a limit that the provider has named, for which calls wait to go to it. */
const PROVIDER_REASONS = new Map([
  ['pause', 'the end of a pause that the provider asked for'],
  ['outage', 'the provider to come back from an outage'],
  ['learning', 'the provider’s limits to be learned'],
  ['spacing', 'its turn, as a burst is spread out'],
  ['rate', 'its turn, at the rate that the provider was found to take'],
  ['concurrency', 'one of the provider’s open calls to end'],
]);

/** Ends the sentence "The tenant is waiting for …". */
export function reasonWords({
  tenant,
  scope,
  limitedBy,
}: Pick<WaitingGroup, 'tenant' | 'scope' | 'limitedBy'>): string {
  const limit = limitWords(limitedBy);
  if (scope === 'store') return 'the store to answer';
  if (scope === 'provider') return PROVIDER_REASONS.get(limitedBy) ?? `the provider’s limit on ${limit}`;
  const whose = ownerWords(scope, tenant);
  // A spent budget refuses a call. So a call that waits for a budget is waiting for other calls' holds to be settled.
  if (limitedBy.startsWith('usd ')) return `calls in flight that hold the rest of ${whose} budget`;
  return `${whose} limit on ${limit}`;
}

/** When the waiting calls will go. */
export function outlookWords({
  scope,
  limitedBy,
  nextInMs,
  stuckForMs,
}: Pick<WaitingGroup, 'scope' | 'limitedBy' | 'nextInMs' | 'stuckForMs'>): string {
  if (stuckForMs > 0) return `stuck: no call has gone for ${duration(stuckForMs)}`;
  if (limitedBy === 'outage' || scope === 'store') return 'calls go on when it answers';
  if (nextInMs === null) return 'the next goes when a call ends';
  return nextInMs < MOVING_WITHIN_MS ? 'the line is moving' : `the next goes in ${duration(nextInMs)}`;
}

/** Follows the word "down". */
export function outageWords({ words, probeInMs }: OutageView): string {
  return `${words}; ${probeInMs > 0 ? `next probe in ${duration(probeInMs)}` : 'the next call is a probe'}`;
}

function ownerWords(scope: string, tenant: string): string {
  if (scope === scopeNames.all) return 'the gateway’s';
  if (scope === scopeNames.tenant(tenant)) return 'its own';
  if (scope === scopeNames.membersOf(tenant) || scope.startsWith('member ')) return 'a member’s';
  if (scope === scopeNames.usersOf(tenant)) return 'a user’s';
  return scope.startsWith(scopeNames.upstream('')) ? 'the upstream’s' : 'the model’s';
}
