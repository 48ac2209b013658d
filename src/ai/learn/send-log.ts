import { TRANSIT_MS } from '../../limits/learned-bucket.js';
import type { Demand } from '../cost/estimate.js';
import type { Reading } from '../protocol/types.js';
import * as C from './constants.js';

/** What a provider may count of some calls. Every limit's charge is taken to be linear in these. */
export interface Load {
  readonly calls: number;
  readonly promptTokens: number;
  /** The sum of their `max_tokens`. */
  readonly capTokens: number;
  /** For one call: its prompt leaves out what should be cached. */
  readonly countsOnCache?: boolean;
}

export const NO_LOAD: Load = { calls: 0, promptTokens: 0, capTokens: 0 };

/** The APIs whose limits go by the size of the text, not by the tokens that are billed. */
const COUNTED_BY_SIZE = new Set<Demand['api']>(['chat', 'completions', 'embeddings']);

export function loadOf({ api, estimate, outputCap = 0, choices, cachedTokens = 0 }: Demand): Load {
  const promptTokens = COUNTED_BY_SIZE.has(api) ? estimate.rateLimitTokens : estimate.inputTokens;
  // An absurd cap is the provider's to refuse. In a running total it would drown every later call.
  const load = { calls: 1, promptTokens, capTokens: Math.min(outputCap * choices, 1e6) };
  // Only Anthropic's limits are known to leave out cache reads.
  if (api !== 'messages' || cachedTokens === 0) return load;
  return { ...load, promptTokens: Math.max(0, promptTokens - cachedTokens), countsOnCache: true };
}

export function plus(a: Load, b: Load): Load {
  return {
    calls: a.calls + b.calls,
    promptTokens: a.promptTokens + b.promptTokens,
    capTokens: a.capTokens + b.capTokens,
  };
}

/** No field goes below zero. */
export function minus(a: Load, b: Load): Load {
  return {
    calls: Math.max(0, a.calls - b.calls),
    promptTokens: Math.max(0, a.promptTokens - b.promptTokens),
    capTokens: Math.max(0, a.capTokens - b.capTokens),
  };
}

function times(load: Load, factor: number): Load {
  return {
    calls: load.calls * factor,
    promptTokens: load.promptTokens * factor,
    capTokens: load.capTokens * factor,
  };
}

function lesser(a: Load, b: Load): Load {
  return minus(a, minus(a, b));
}

/** Running totals of load, as they stood when a call was sent. */
interface Totals {
  /** What the whole fleet had sent. */
  readonly sent: Load;
  /** What had been left out of `sent` again. */
  readonly excluded: Load;
  /** What other processes had sent, and how much of that was probably still on its way. */
  readonly others: Load;
  readonly othersInTransit: Load;
}

/** One call's place among all that the fleet has sent. */
export interface Entry {
  readonly load: Load;
  readonly sentAtMs: number;
  readonly before: Totals;
  /** The total that had surely reached the provider when this call left, and other processes' part of it. */
  readonly arrived: Load;
  readonly othersArrived: Load;
  /** What was sent in about the `SLOW_TRANSIT_MS` before this call, and how much of that may have been unanswered. */
  readonly lately: Load;
  readonly pending: Load;
  /** Roughly how many calls, with this one, still had their output to write. */
  readonly writing: number;
  /** The total when no later call could overtake this one any more. */
  overtakenBy: Load | undefined;
  isAnswered: boolean;
  next: Entry | undefined;
}

/** A reading, and the call that drew it. */
export interface Observation {
  readonly reading: Reading;
  readonly entry: Entry;
  readonly heardAtMs: number;
  /** The send log's `transitMs` as it was heard. */
  readonly transitMs: number;
  /** A refused call is not counted in its own reading. */
  readonly isRefusal: boolean;
  /** The wait that a refusal stated. */
  readonly waitMs: number | undefined;
}

/**
 * Keeps track of what was sent when, so that a reading can be told which calls it may not have counted. A call is in
 * transit until it is answered, or for at most
 *
 *     transit = TRANSIT_MS + the longest recent delay,     up to SLOW_TRANSIT_MS
 *
 * A delay is how late this process's timers fire, or, where answers are instant, how much longer one took than the quickest.
 */
export class SendLog {
  /** All that this process and the rest of its fleet have sent, less what is known to have cost nothing. */
  total = NO_LOAD;
  /** The mean time that recent answers have taken. */
  answerMs = 0;
  /** The least time that an answer has taken. It creeps up, since a provider can become slower. */
  #quickestMs = Infinity;
  #answers = 0;
  /** The longest recent delay, as it had faded by `#delayAtMs`. */
  delayMs = 0;
  #delayAtMs = -Infinity;
  #excluded = NO_LOAD;
  #others = NO_LOAD;
  #unanswered = NO_LOAD;
  /** The store's count after this process's last call. */
  #counted = NO_LOAD;
  #oldestInTransit: Entry | undefined;
  #latest: Entry | undefined;
  #ownCallsLately = 0;
  #isNewcomer = false;

  /** The longest that a call now needs to reach the provider, and so to be overtaken by another. */
  get transitMs(): number {
    return Math.min(C.SLOW_TRANSIT_MS, TRANSIT_MS + this.delayMs);
  }

  /** The least time from a call's arrival to its answer. The first calls open connections, and say nothing of that. */
  get answeringMs(): number {
    return this.#answers > C.LIGHT_LOAD ? Math.min(TRANSIT_MS, C.ANSWER_SHARE * this.#quickestMs) : 0;
  }

  get unansweredCalls(): number {
    return this.#unanswered.calls;
  }

  /** The average call so far. */
  get meanLoad(): Load {
    return times(this.total, 1 / Math.max(1, this.total.calls));
  }

  /** How many processes like this one have been sending lately. */
  get fleetSize(): number {
    return Math.max(1, (this.#latest?.lately.calls ?? 0) / Math.max(1, this.#ownCallsLately));
  }

  /** Whether another process has ever sent a call between two of ours, or before our only one. */
  get hasOtherProcesses(): boolean {
    return this.#others.calls > 0 || this.#isNewcomer;
  }

  /** The store's count, as far as this process has seen it. */
  get counted(): Load {
    return this.#counted;
  }

  /** `counted` is the store's count before this call. `writeMs` is how long output typically stays unwritten. */
  add(load: Load, counted: Load, writeMs: number, nowMs: number): Entry {
    const oldest = this.#dropArrived(nowMs);
    const latest = this.#latest;
    const gapMs = latest ? nowMs - latest.sentAtMs : 0;
    const byOthers = latest ? minus(counted, this.#counted) : NO_LOAD;
    this.#isNewcomer = !latest && counted.calls > 0;
    this.#counted = plus(counted, load);
    this.#others = plus(this.#others, byOthers);
    this.#unanswered = plus(this.#unanswered, load);

    // When others sent is not known, so their calls are taken to be spread evenly, and to fade out of transit.
    const transits = gapMs / (this.transitMs / 2);
    const stillInTransit = times(latest?.before.othersInTransit ?? NO_LOAD, Math.exp(-transits));
    const before: Totals = {
      sent: plus(this.total, byOthers),
      excluded: this.#excluded,
      others: this.#others,
      othersInTransit: plus(stillInTransit, times(byOthers, 1 / (1 + transits))),
    };
    const first = oldest?.before ?? before;
    const slowTransits = gapMs / C.SLOW_TRANSIT_MS;
    const earlier = latest ? times(plus(latest.lately, latest.load), Math.exp(-slowTransits)) : NO_LOAD;
    const lately = plus(earlier, times(byOthers, 1 / (1 + slowTransits)));
    this.#ownCallsLately = this.#ownCallsLately * Math.exp(-slowTransits) + 1;
    const writes = gapMs / writeMs;
    const entry: Entry = {
      load,
      sentAtMs: nowMs,
      before,
      arrived: minus(first.sent, plus(first.othersInTransit, minus(this.#excluded, first.excluded))),
      othersArrived: minus(first.others, first.othersInTransit),
      lately,
      pending: this.#others.calls > 0 ? lately : lesser(lately, minus(this.#unanswered, load)),
      writing: (latest?.writing ?? 0) * Math.exp(-writes) + byOthers.calls / (1 + writes) + load.calls,
      overtakenBy: undefined,
      isAnswered: false,
      next: undefined,
    };
    if (oldest && latest) latest.next = entry;
    this.#oldestInTransit = oldest ?? entry;
    this.#latest = entry;
    this.total = plus(before.sent, load);
    return entry;
  }

  answer(entry: Entry, heardAtMs?: number): void {
    if (heardAtMs !== undefined) {
      const tookMs = heardAtMs - entry.sentAtMs;
      this.#answers++;
      this.#quickestMs = Math.min(1.001 * this.#quickestMs, tookMs);
      this.noteDelay(this.answerMs < C.INSTANT_ANSWER_MS ? tookMs - this.#quickestMs : 0, heardAtMs);
      this.answerMs = 0.9 * (this.answerMs || tookMs) + 0.1 * tookMs;
    }
    if (!entry.isAnswered) this.#unanswered = minus(this.#unanswered, entry.load);
    entry.isAnswered = true;
  }

  noteDelay(delayMs: number, nowMs: number): void {
    const faded = this.delayMs * Math.exp((this.#delayAtMs - nowMs) / C.LONGEST_LAG_MS);
    this.delayMs = Math.max(Math.min(delayMs, C.SLOW_TRANSIT_MS), faded);
    this.#delayAtMs = nowMs;
  }

  /** Leaves out a call that was refused. */
  exclude(entry: Entry): void {
    this.answer(entry);
    this.total = minus(this.total, entry.load);
    this.#excluded = plus(this.#excluded, entry.load);
  }

  /** The store has taken a call of ours out of its count. */
  uncount({ load }: Entry): void {
    this.#counted = minus(this.#counted, load);
  }

  /** The calls that no reading here has surely counted: ours with no answer yet, and others' since this one. */
  unheardSince(entry: Entry): Load {
    return plus(this.#unanswered, minus(this.#others, entry.othersArrived));
  }

  /** All that was sent after this call. */
  sentAfter(entry: Entry): Load {
    return minus(this.total, plus(entry.before.sent, entry.load));
  }

  /** The other calls that may have reached the provider on either side of this one. */
  sentAround(entry: Entry): Load {
    return minus(minus(entry.overtakenBy ?? this.total, entry.arrived), entry.load);
  }

  #dropArrived(nowMs: number): Entry | undefined {
    let entry = this.#oldestInTransit;
    while (entry && (entry.isAnswered || nowMs - entry.sentAtMs > this.transitMs)) {
      const { next } = entry;
      entry.overtakenBy = this.total;
      // A call that stays open for long must not keep every later entry alive.
      entry.next = undefined;
      entry = next;
    }
    return entry;
  }
}

/** Whether the one call surely reached the provider after the other. */
export function isAfter({ entry, transitMs }: Observation, earlier: Observation): boolean {
  return entry.sentAtMs >= Math.min(earlier.heardAtMs, earlier.entry.sentAtMs + transitMs);
}

/** Calls sent so close together that they are kept as one. */
interface Step {
  readonly firstAtMs: number;
  lastAtMs: number;
  /** All that had been sent before them. */
  before: Load;
}

/**
 * What was sent in the last period. A fixed window's reset frees all of that and a sliding one's only the oldest
 * call, yet their headers look alike. Calls that count all of it are safe under both.
 */
export class RecentSends {
  readonly #steps: Step[];

  /** A limit that is heard of late starts from what another has seen sent, since it counted those calls too. */
  constructor(other?: RecentSends) {
    this.#steps = other ? other.#steps.map((step) => ({ ...step })) : [];
  }

  add({ sentAtMs, before }: Entry, periodMs: number): void {
    const steps = this.#steps;
    // A slow answer's reading is of the period before its call was sent.
    while (steps[0] && expiryMs(steps[0], periodMs) + C.LONGEST_LAG_MS <= sentAtMs) steps.shift();
    const last = steps.at(-1);
    const spanMs = sentAtMs - (steps[0]?.firstAtMs ?? sentAtMs);
    if (last && sentAtMs - last.firstAtMs <= C.STEP_SHARE * spanMs) last.lastAtMs = sentAtMs;
    else steps.push({ firstAtMs: sentAtMs, lastAtMs: sentAtMs, before: before.sent });
  }

  /** Leaves out a call that was refused. */
  exclude({ sentAtMs, load }: Entry): void {
    const later = this.#steps.slice(this.#steps.findLastIndex(({ firstAtMs }) => firstAtMs <= sentAtMs) + 1);
    for (const step of later) step.before = minus(step.before, load);
  }

  /** What was sent from this time on, up to the running total `until`. */
  loadSince(atMs: number, until: Load): Load {
    const steps = this.#steps;
    const first = steps[steps.findLastIndex(({ firstAtMs }) => firstAtMs < atMs) + 1];
    return first ? minus(until, first.before) : NO_LOAD;
  }

  /**
   * The most by which the calls of any last stretch before this one, up to `LONGEST_LAG_MS`, cost more than flowed
   * back in it.
   */
  excess(entry: Entry, cost: (load: Load) => number, ratePerMs: number): number {
    let most = 0;
    let nextMs = 0;
    for (let index = this.#steps.length - 1; index >= 0; index--) {
      const { firstAtMs, before } = this.#steps[index] as Step;
      const ageMs = entry.sentAtMs - firstAtMs;
      if (ageMs > C.LONGEST_LAG_MS) break;
      // Stretches of nearly the same length give nearly the same answer.
      if (ageMs < nextMs) continue;
      nextMs = 1.2 * ageMs;
      most = Math.max(most, cost(minus(entry.before.sent, before)) - ratePerMs * ageMs);
    }
    return most;
  }

  /** When the oldest call of the last period was sent; `-Infinity` if there is none. */
  oldestAtMs(periodMs: number, nowMs: number): number {
    return this.#steps.find(({ firstAtMs }) => firstAtMs + periodMs > nowMs)?.firstAtMs ?? -Infinity;
  }

  /** When the oldest call that a sliding window still counts will be forgotten. */
  nextExpiryMs(periodMs: number, nowMs: number): number {
    const step = this.#steps.find((each) => expiryMs(each, periodMs) > nowMs);
    return step ? expiryMs(step, periodMs) : Infinity;
  }

  /** What a sliding window still counts. `total` is all that was ever sent. */
  unexpired(total: Load, periodMs: number, nowMs: number): Load {
    const step = this.#steps.find((each) => expiryMs(each, periodMs) > nowMs);
    return minus(total, step?.before ?? total);
  }

  /** How long until what is left in the last period `fits`. `total` is all that was ever sent. */
  waitMs(total: Load, fits: (left: Load) => boolean, periodMs: number, nowMs: number): number {
    let atMs = nowMs;
    for (const step of this.#steps) {
      if (fits(minus(total, step.before))) break;
      atMs = Math.max(atMs, expiryMs(step, periodMs));
    }
    return atMs - nowMs;
  }
}

function expiryMs({ lastAtMs }: Step, periodMs: number): number {
  return lastAtMs + periodMs + Math.min(TRANSIT_MS, C.LATE_ARRIVAL_SHARE * periodMs);
}
