import { ConcurrencyProbe } from './concurrency-probe.js';
import * as C from './constants.js';
import { QueueDetector } from './queue-detector.js';
import { type Answering, RateProbe, type Sent } from './rate-probe.js';
import { NoiseWaits, RefusalNoise } from './refusal-noise.js';
import { type Load, minus } from './send-log.js';
import type { LearnedLimit, Wait } from './types.js';

/** A call from its sending until its end. */
export interface OpenCall extends Sent {
  /** How many calls this process had sent before it. */
  readonly serial: number;
  /** The calls that were open as it was sent, less those that have been turned away since. */
  othersOpen: number;
  readonly burst: Burst;
  /** The stated wait that had not ended as it was sent, or 0. */
  readonly ignoredWaitMs: number;
}

/** Calls that left together, and how many were open as the last of them did. */
interface Burst {
  readonly atMs: number;
  othersOpen: number;
}

export interface Throttled {
  /** The wait that the provider stated, or 0. */
  readonly waitMs: number;
  /** Whether a stated limit accounts for it. */
  readonly isExplained: boolean;
}

/**
 * The limits that a provider does not state, which are found by trial. This class decides which estimator
 * a refusal or a slow answer is evidence for.
 */
export class UnstatedLimits {
  readonly #noise = new RefusalNoise();
  readonly #noiseWaits = new NoiseWaits();
  readonly #overloadNoise = new RefusalNoise();
  readonly #rate: RateProbe;
  readonly #concurrency = new ConcurrencyProbe();
  readonly #queue = new QueueDetector();
  /** The estimators whose `state` a fleet shares. */
  readonly trials: { rate: RateProbe; concurrency: ConcurrencyProbe; queue: QueueDetector };
  #floodLimit = Infinity;
  /** In the order of sending. */
  readonly #open = new Set<OpenCall>();
  #sent = 0;
  #burst: Burst = { atMs: -Infinity, othersOpen: 0 };
  #statesRates = false;
  /** A provider that states rates, or works on `MAX_SLOTS` calls at once, is not suspected of queueing. */
  #isHosted = false;
  #throttledAtMs = -Infinity;
  /** Calls with a lower serial went before a first refusal's pause, and their own refusals are no evidence. */
  #firstSerialAfterPause = 0;

  constructor(sendLog: Answering) {
    this.#rate = new RateProbe(sendLog);
    this.trials = { rate: this.#rate, concurrency: this.#concurrency, queue: this.#queue };
  }

  get open(): number {
    return this.#open.size;
  }

  /** The share of calls that are refused whatever our pace. */
  get noise(): number {
    return this.#noise.share(this.#sent);
  }

  /** The share of a limit on open calls that is free, if there is one. */
  get headroom(): number | undefined {
    const limit = Math.min(this.#concurrency.state.limit, this.#queue.state.limit);
    return limit < Infinity ? Math.max(0, 1 - this.open / limit) : undefined;
  }

  /** Whether the number of open calls could matter, so that a fleet must count them. */
  get countsOpen(): boolean {
    const { limit, previous } = this.#concurrency.state;
    return !this.#isHosted || limit < Infinity || previous !== undefined;
  }

  /** The most calls that may be open, as of the last `slotWait`. */
  get mostOpen(): number {
    return Math.min(this.#concurrency.state.limit, this.#queue.state.limit, this.#floodLimit);
  }

  /** Why no call may be opened beside so many. `calls` is how many wait or are open in this process. */
  slotWait(open: number, calls: number, nowMs: number): Wait | undefined {
    const isFlood = !this.#isHosted && calls - this.open > C.FLOOD_CALLS;
    this.#floodLimit = isFlood ? this.#queue.floodLimit(calls, nowMs) : Infinity;
    const slotMs = open >= this.#queue.state.limit ? Infinity : this.#concurrency.waitMs(open, nowMs);
    if (slotMs > 0) return { limitedBy: 'concurrency', waitMs: slotMs };
    return open < this.#floodLimit
      ? undefined
      : { limitedBy: 'learning', waitMs: C.ASSUMED_SLOT_MS / C.FLOOD_RATIO };
  }

  rateWait(tokens: number, reserved: number, nowMs: number): Wait | undefined {
    const waitMs = this.#rate.waitMs(tokens, reserved, nowMs);
    return waitMs > 0 ? this.heldByRate(waitMs, nowMs) : undefined;
  }

  /** A call must wait this long for its turn. */
  heldByRate(waitMs: number, nowMs: number): Wait {
    this.#rate.noteHeld(nowMs);
    return { limitedBy: this.#rate.state.found ? 'rate' : 'learning', waitMs };
  }

  /** Takes a call's turn, or with -1 gives it back. */
  spend(turns: 1 | -1, tokens: number): void {
    this.#rate.spend(turns, tokens);
  }

  /** No turns are saved up before this time. */
  restart(atMs: number): void {
    this.#rate.restart(atMs);
  }

  noteStatedRate(perSecond: number, isLevelShown: boolean, nowMs: number): void {
    this.#statesRates = true;
    this.#noteHosted();
    this.#rate.startAbove(perSecond, isLevelShown, nowMs);
  }

  noteStatedConcurrency(limit: number): void {
    this.#concurrency.noteStated(limit);
  }

  /** `before` is what the fleet had sent, and `othersOpen` how many of its calls are open. */
  send(load: Load, before: Load, othersOpen: number, nowMs: number): OpenCall {
    if (nowMs - this.#burst.atMs > C.TICK_MS) this.#burst = { atMs: nowMs, othersOpen };
    this.#burst.othersOpen = othersOpen;
    const call = {
      atMs: nowMs,
      before,
      load,
      serial: this.#sent++,
      othersOpen,
      burst: this.#burst,
      ignoredWaitMs: this.#noiseWaits.ignoredMs(nowMs),
    };
    this.#rate.send(call);
    this.#open.add(call);
    return call;
  }

  /** The call was not sent after all. */
  cancel(call: OpenCall): void {
    this.#turnAway(call);
    this.spend(-1, call.load.promptTokens);
  }

  hearAnswer(call: OpenCall, nowMs: number): void {
    this.#rate.hearAnswer(call, nowMs);
    this.#noiseWaits.hearAnswer(call.ignoredWaitMs, call.serial);
    this.#concurrency.hearAnswer(call.othersOpen, nowMs);
  }

  /**
   * A 503 or 529 may depend on open calls. It is never taken for a rate, which would slow the end of an outage.
   * Nothing else would stop a flood of them, so one is enough to set a limit, until such a limit has proved wrong.
   */
  hearOverload(call: OpenCall, nowMs: number): void {
    const [noise, concurrency] = [this.#overloadNoise, this.#concurrency];
    const open = this.#turnAway(call);
    if (concurrency.explains(open, call.atMs, nowMs)) noise.skip(call.serial);
    else if (noise.hearRefusal(call.serial, concurrency.state.mistakes > 0 ? C.DOUBTED_NOISE : 0))
      concurrency.limitTo(open, nowMs);
  }

  /** Returns whether every call should pause. With no wait stated, only a first refusal asks for that. */
  hearThrottled(call: OpenCall, { waitMs, isExplained }: Throttled, nowMs: number): boolean {
    const [rate, noise, concurrency] = [this.#rate, this.#noise, this.#concurrency];
    const open = this.#turnAway(call);
    const isSearching = rate.phase === 'searching';
    const asksForPause = waitMs > 0 || (isSearching && nowMs - this.#throttledAtMs >= C.CALM_MS);
    this.#throttledAtMs = nowMs;
    // Beside headers that show room, a first refusal pauses and is no evidence. It cannot be tested for noise, since
    // even a real limit lets in the call that follows a pause.
    if (asksForPause && waitMs === 0 && this.#statesRates) this.#firstSerialAfterPause = this.#sent;
    if (isExplained || call.serial < this.#firstSerialAfterPause) return asksForPause;

    const isStale = rate.isStale(call);
    const isProbe = !isStale && rate.phase === 'closed';
    const isWaitNoise = this.#noiseWaits.hearRefusal(waitMs, call.serial, call.atMs, isProbe);
    const isNoisy = isWaitNoise || noise.isShown(call.serial);
    if (!isStale && concurrency.explains(open, call.atMs, nowMs)) {
      noise.skip(call.serial);
      return asksForPause && !isNoisy;
    }
    const needsNoProof = isStale || isProbe;
    const assumedNoise = needsNoProof ? 0 : this.#assumedNoise(waitMs, isNoisy);
    if (!needsNoProof && !noise.hearRefusal(call.serial, assumedNoise, this.#sent + rate.extraTurns)) {
      rate.hearDoubtful(call, noise.share(call.serial));
      return asksForPause && isSearching && !isWaitNoise && !noise.isShown(call.serial);
    }
    noise.skip(call.serial);
    if (!isStale) concurrency.suspect(call.othersOpen, call.before.calls, nowMs);
    const allowedNoise = assumedNoise && Math.max(C.DOUBTED_NOISE, noise.share(call.serial));
    rate.hearRefusal(call, isWaitNoise ? 0 : waitMs, allowedNoise, nowMs);
    // Calls that were on their way together draw one short pause, and not one after another.
    return asksForPause && !isWaitNoise && !(isStale && waitMs <= C.ROUNDED_WAIT_MS);
  }

  /**
   * The least noise to assume for a refusal, or 0 if there is no reason to doubt it. Headers that show room are one,
   * and so is a slower pace that did not prevent it. The further that pace has fallen, the likelier noise is.
   */
  #assumedNoise(waitMs: number, isNoisy: boolean): number {
    const rate = this.#rate;
    const isUnexpected = rate.phase === 'searching' ? this.#statesRates : rate.shouldHavePrevented(waitMs);
    if (!isUnexpected && !isNoisy) return 0;
    return Math.max(C.DOUBTED_NOISE * rate.slowdown, waitMs > C.VAGUE_WAIT_MS ? C.LONG_WAIT_NOISE : 0);
  }

  /** Returns how many of this process's earlier calls it overtook, or `undefined` if that is of no interest. */
  end(call: OpenCall): number | undefined {
    let overtaken = 0;
    // Calls that leave together can arrive in any order.
    if (!this.#isHosted)
      for (const { atMs } of this.#open)
        if (atMs > call.atMs - C.TICK_MS || ++overtaken >= C.MAX_SLOTS) break;
    this.#open.delete(call);
    return this.#isHosted ? undefined : overtaken;
  }

  /** A call was served to its end. */
  hearServed(
    { atMs, othersOpen, burst }: OpenCall,
    overtaken: number,
    outputTokens: number,
    nowMs: number,
  ): void {
    this.#queue.hear(
      { sentAtMs: atMs, othersOpen, mostAhead: burst.othersOpen, overtaken, outputTokens },
      nowMs,
    );
    if (overtaken >= C.MAX_SLOTS) this.#noteHosted();
  }

  learned(): LearnedLimit[] {
    const { phase } = this.#rate;
    const { perSecond, found, countsTokens } = this.#rate.state;
    const limits: LearnedLimit[] = [];
    if (found) {
      limits.push({
        name: 'rate',
        unit: 'requests',
        limit: Math.round(60 * perSecond),
        perMs: 60_000,
        remaining: undefined,
        source: 'trial',
        estimates: { state: phase, windowMs: Math.round(found.windowMs), countsTokens },
      });
    }
    const { limit, isStated } = this.#concurrency.state;
    if (limit < Infinity) limits.push(this.#slots('concurrency', limit, isStated ? 'headers' : 'trial', {}));
    const queue = this.#queue.state;
    if (queue.limit < Infinity)
      limits.push(this.#slots('queue', queue.limit, 'trial', { slots: queue.slots }));
    return limits;
  }

  #noteHosted(): void {
    this.#isHosted = true;
    this.#queue.state.limit = Infinity;
  }

  #slots(
    name: string,
    limit: number,
    source: LearnedLimit['source'],
    estimates: LearnedLimit['estimates'],
  ): LearnedLimit {
    const remaining = Math.max(0, limit - this.open);
    return { name, unit: 'concurrency', limit, perMs: undefined, remaining, source, estimates };
  }

  /**
   * Takes the call out of every count, and returns how many others the provider may have had open. Calls overtake each
   * other, so those that were sent just after it count too.
   */
  #turnAway(call: OpenCall): number {
    this.#open.delete(call);
    this.#rate.uncount(call);
    for (const later of this.#open) {
      if (later.serial < call.serial) continue;
      later.othersOpen = Math.max(0, later.othersOpen - 1);
      later.before = minus(later.before, call.load);
    }
    return Math.max(call.othersOpen, this.open);
  }
}
