import type { Outcome } from '../protocol/types.js';
import type { KeyCause } from '../upstream/health.js';
import type { Call } from './call.js';
import type { Option } from './option.js';
import type { HealthChange } from './types.js';

/** Google answers a bad key with a 400. */
const BAD_KEY_IN_A_400 = /^API key (?:not valid|expired)/i;
/** Other 403s may be about one call alone, such as a firewall's, and must not take an upstream away from everyone. */
const BAD_KEY_IN_A_403 =
  /api.?key|security token|bearer token|credential|authenticat|not authorized|signature/i;
const NO_MODEL =
  /deployment|\bmodel\b.*(?:not exist|not found|no access|not have access)|not have access to (?:the )?model|^model:/i;

export const CAUSE_WORDS: Readonly<Record<NonNullable<HealthChange['cause']>, string>> = {
  errors: 'it answers every call with an error',
  unreachable: 'it cannot be reached',
  timeouts: 'it does not answer in time',
  statedWait: 'it has asked for a wait of over 10 minutes',
  badKey: 'the provider refuses its key',
  noBalance: 'its balance or quota is used up',
  noModel: 'it does not have the model',
  keyUnavailable: 'its key could not be read',
};

/**
 * The cause, if an error is about the account and not about the call. Outside a pool, an unknown model is the
 * caller's mistake.
 */
export function keyCauseOf({ kind, status, message }: Outcome, isPooled: boolean): KeyCause | undefined {
  if (kind === 'billing') return 'noBalance';
  if (isPooled && (status === 403 || status === 404) && NO_MODEL.test(message)) return 'noModel';
  if (status === 403) return BAD_KEY_IN_A_403.test(message) ? 'badKey' : undefined;
  return status === 401 || (status === 400 && BAD_KEY_IN_A_400.test(message)) ? 'badKey' : undefined;
}

/**
 * Marks an upstream's key as failed, or with no `cause` as working, and makes a pool's waiting calls choose again.
 * `detail` must be safe to log.
 */
export function noteKey(call: Call, option: Option, cause: KeyCause | undefined, detail?: string): void {
  const { member } = option.destination;
  if (!member?.keyHealth?.set(cause)) return;
  if (member.pool !== undefined)
    call.services.scheduler.interrupt(({ endpoint }) => endpoint === option.endpoint);
  reportChange(call, option, cause, detail);
}

/** Reports the start or the end of an endpoint's outage, once each. */
export function noteOutage(call: Call, option: Option): void {
  const { health } = option;
  const cause = health.outage?.cause;
  // An outage also expires with time, so an endpoint is only said to be back once it has answered.
  if (cause === health.reportedCause || (!cause && health.isFailing)) return;
  health.reportedCause = cause;
  reportChange(call, option, cause);
}

function reportChange(
  call: Call,
  { destination }: Option,
  cause: HealthChange['cause'],
  detail?: string,
): void {
  const upstream = destination.member?.upstream.name ?? destination.account.origin;
  const model = destination.names?.deployment;
  const subject = `the upstream ${upstream}${model === undefined ? '' : ` (${JSON.stringify(model)})`}`;
  const message = cause
    ? `${subject} is down: ${CAUSE_WORDS[cause]}${detail ? `, as ${detail}` : ''}`
    : `${subject} is back`;
  const change = { upstream, model, cause, message };
  call.placement.policy.onHealth?.(change);
  call.emit({ type: 'health', ...change });
}
