// We change some requests so that their cost can be counted, for example by adding a cap or asking a stream for its
// usage. That must never break a valid request, so if a provider refuses a change, the call is sent again without it.
import type { CapName, Outcome } from './types.js';

/** Which of our changes a provider takes, as far as we know. */
export interface Tolerance {
  readonly streamUsage: boolean;
  /** The name that a chat's cap must have, once another has been refused. */
  readonly capName: CapName | undefined;
  /** A cap that we add must be smaller than this. */
  readonly capsBelow: number;
}

export const TAKES_ANY_CHANGE: Tolerance = { streamUsage: true, capName: undefined, capsBelow: Infinity };

/** What we changed in one request. */
export interface Changes {
  readonly streamUsage: boolean;
  /** The name that we gave a chat's cap, whether we added it or renamed the caller's. */
  readonly capName: CapName | undefined;
  readonly addedCap: number | undefined;
}

export const NO_CHANGES: Changes = { streamUsage: false, capName: undefined, addedCap: undefined };

export interface Rollback {
  readonly tolerance: Tolerance;
  /** Whether later calls should leave the change out too, once this call has succeeded without it. */
  readonly isGeneral: boolean;
}

const ABOUT_THE_CAP = /max_?(?:completion_|output_?)?tokens|num_predict/i;
const ABOUT_THE_NAME =
  /unsupported|not supported|unrecogni[sz]ed|unknown|not (?:permitted|allowed)|extra_forbidden|use .* instead/i;

/** Which change to leave out of the next attempt, if this error may be the fault of a change of ours. */
export function rollbackFor(
  tolerance: Tolerance,
  changes: Changes,
  { kind, status, message }: Outcome,
): Rollback | undefined {
  const { streamUsage, capName, addedCap } = changes;
  if (kind === 'streamOptionsRefused' && streamUsage)
    return { tolerance: { ...tolerance, streamUsage: false }, isGeneral: true };
  if ((status !== 400 && status !== 422) || !ABOUT_THE_CAP.test(message)) return undefined;

  // The error may be about the cap's name or about its value. A service that refused the value may ignore the other
  // name, so a success under that name would prove nothing about other calls.
  const isAboutName = ABOUT_THE_NAME.test(message);
  const otherName = capName === 'max_tokens' ? 'max_completion_tokens' : 'max_tokens';
  const isRenamed = capName !== undefined && addedCap === undefined;
  if (isRenamed || (isAboutName && capName !== undefined && tolerance.capName === undefined))
    return { tolerance: { ...tolerance, capName: otherName }, isGeneral: isAboutName };
  if (addedCap === undefined) return undefined;
  return {
    tolerance: { ...tolerance, capsBelow: isAboutName ? 0 : addedCap },
    isGeneral: !/context/i.test(message),
  };
}
