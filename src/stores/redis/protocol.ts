// The codes that the client and the script share. A list's items are numbered from 1, as in Lua.
import type { Outcome } from '../../limits/rule.js';
import type { StoreStep } from '../shared/backend.js';

/** The steps that have nothing to do with money, counters or notes, unless their plan has a budget. */
export const BASIC_OPS: readonly StoreStep['op'][] = [
  'take',
  'settle',
  'abandon',
  'renew',
  'inspect',
  'adjust',
  'pause',
  'resume',
  'post',
  'touch',
];

export const OPS: readonly StoreStep['op'][] = [
  ...BASIC_OPS,
  'grant',
  'reset',
  'restore',
  'backUp',
  'count',
  'counterPage',
  'namedCounters',
  'writeNote',
  'claimNote',
  'readNote',
];

export const OUTCOMES: readonly Outcome[] = ['ok', 'throttled', 'error'];

// How a key's batch went.
export const APPLIED = 0;
/** Applied, and the key may now have more room. */
export const FREED = 1;
export const FAILED = 2;
export const NEEDS_PERIODS = 3;

/** Starts the name of every key and channel. */
export const KEY_PREFIX = 'tokenweir:';
/** After the prefix, the channel that names each key whose money is reset or corrected. */
export const CORRECTIONS = 'corrections';
