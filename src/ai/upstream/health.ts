import { denialBy } from '../../stores/steps.js';
import type { Denial, Ledger } from '../../stores/store.js';
import type { Clock, Timer } from '../../time/clock.js';
import { LONG_WAIT_MS } from '../protocol/outcome.js';

/** The provider answers with errors, cannot be reached, does not answer in time, or has said to stay away for long. */
export type OutageCause = 'errors' | 'unreachable' | 'timeouts' | 'statedWait';

/**
 * Why a pool's upstream is of no use for a model: its key is refused or cannot be read, or it has no money or no
 * such model.
 */
export type KeyCause = 'badKey' | 'keyUnavailable' | 'noBalance' | 'noModel';

export type HealthSnapshot =
  | { readonly state: 'up' }
  | {
      readonly state: 'down';
      readonly cause: OutageCause | KeyCause;
      /** Until the next call is let through to see whether it is back. */
      readonly probeInMs: number;
    };

/** An outage as a fleet shares it. Its times are wall times. */
export interface Outage {
  readonly cause: OutageCause;
  /** When the first of the failed calls was sent. */
  readonly sinceMs: number;
  /** How long a call takes to fail. */
  readonly failureMs: number;
  /** The end of the wait that the provider stated. */
  readonly statedUntilMs?: number;
}

/** One attempt, from `begin` until `end`. */
export interface SendRecord {
  readonly serial: number;
  readonly sentAtMs: number;
  readonly isProbe: boolean;
  timer?: Timer;
}

/** An outage begins when this many attempts in a row have failed. One call with all its retries makes fewer. */
const FAILURES_IN_A_ROW = 10;
const MAX_FAILURES_KEPT = 1000;
/** The gap between probes is a tenth of the outage so far, within these bounds. */
const SHORTEST_PROBE_GAP_MS = 1000;
export const LONGEST_PROBE_GAP_MS = 30_000;
/**
 * A model can take minutes to answer. So a probe counts as answered once it has been open for this many times as
 * long as a failure takes.
 */
const SERVED_AFTER_FAILURES = 4;
const SERVED_AFTER_AT_LEAST_MS = 2000;
/** An outage that nobody probes is forgotten this long after a probe was due. */
const OUTAGE_KEPT_MS = 60_000;
/** While calls go or wait, the fleet's note of an outage is read this often. */
const READ_EVERY_MS = 1000;

/**
 * Whether one endpoint is up at one address, as a circuit breaker that a fleet shares through a note in the store.
 * While it is down only probes are sent, one at a time over all processes, and the first answer to one ends the outage.
 */
export class Health {
  readonly id: string;
  /** The cause of the outage that listeners were last told of. */
  reportedCause: OutageCause | undefined;
  readonly #ledger: Ledger;
  readonly #clock: Clock;
  readonly #onChange: () => void;
  /** When each attempt that failed since the last answer was sent, by its serial. */
  readonly #failed = new Map<number, number>();
  #outage: Outage | undefined;
  #sent = 0;
  /** A later attempt has been answered, so failures up to this serial no longer count. */
  #lastGoodSerial = 0;
  /** How many attempts have gone badly since the last good answer. */
  #badAttempts = 0;
  // In steady time.
  #probeAtMs = 0;
  #readAtMs = -Infinity;
  #lastSentAtMs = -Infinity;
  #avoidedUntilMs = 0;

  constructor(id: string, ledger: Ledger, clock: Clock, onChange: () => void) {
    this.id = id;
    this.#ledger = ledger;
    this.#clock = clock;
    this.#onChange = onChange;
  }

  /** `undefined` while it is up. */
  get outage(): Outage | undefined {
    return this.#outage && this.probeInMs > -OUTAGE_KEPT_MS ? this.#outage : undefined;
  }

  /** Below zero when a probe is overdue, since no call has come to be one. */
  get probeInMs(): number {
    return this.#probeAtMs - this.#clock.steadyNow();
  }

  /** Whether calls may go without asking the store. */
  get isKnownUp(): boolean {
    return !this.#outage && this.#clock.steadyNow() - this.#readAtMs < READ_EVERY_MS;
  }

  /** Whether something has gone wrong here since the last good answer. */
  get isFailing(): boolean {
    return this.#badAttempts > 0;
  }

  /**
   * A factor for how much a pool wants to send its next call here, which grows with the time since its last call.
   * One that has just failed
   * comes last, unless it is due a probe, which only a call can be.
   */
  get preference(): number {
    const nowMs = this.#clock.steadyNow();
    if (this.outage) return this.probeInMs > 0 ? 0 : Infinity;
    return nowMs < this.#avoidedUntilMs ? Number.EPSILON : 2 - 1 / (1 + (nowMs - this.#lastSentAtMs) / 1000);
  }

  /** Reads the fleet's note of an outage, and says what may go now: any call, one as the fleet's next probe, or none. */
  async admit(): Promise<'any' | 'probe' | Denial> {
    const before = this.#outage;
    const note = await this.#ledger.readNote(`outage ${this.id}`);
    this.#readAtMs = this.#clock.steadyNow();
    if (this.#outage === before) {
      // The note is written to outlast the next probe by a set time, so its expiry says when that is due.
      if (note) this.#probeAtMs = this.#readAtMs + note.expiresInMs - OUTAGE_KEPT_MS;
      this.#set(note && (JSON.parse(note.text) as Outage));
    }
    const outage = this.#outage;
    if (!outage) return 'any';
    if (this.probeInMs <= 0 && !(await this.#ledger.claimNote(`probe ${this.id}`, '', SHORTEST_PROBE_GAP_MS)))
      return 'probe';
    // Nobody knows when an outage will end, unless the provider has said.
    const askInMs = this.probeInMs > 0 ? Math.min(READ_EVERY_MS, this.probeInMs) : SHORTEST_PROBE_GAP_MS;
    const statedMs = (outage.statedUntilMs ?? 0) - this.#clock.now();
    if (statedMs > 0 && this.probeInMs > 0) return denialBy('pause', undefined, statedMs, askInMs, statedMs);
    return denialBy('outage', undefined, Math.max(askInMs, this.probeInMs), askInMs, 0);
  }

  begin(): SendRecord {
    const { outage } = this;
    const record: SendRecord = {
      serial: ++this.#sent,
      sentAtMs: this.#clock.now(),
      isProbe: outage !== undefined,
    };
    this.#lastSentAtMs = this.#clock.steadyNow();
    if (outage) {
      this.#declare(outage);
      const servedMs = Math.max(SERVED_AFTER_AT_LEAST_MS, SERVED_AFTER_FAILURES * outage.failureMs);
      record.timer = this.#clock.setTimer(() => this.endOutage(), servedMs);
    }
    return record;
  }

  /** The attempt is over, however it went. */
  end({ timer }: SendRecord): void {
    timer?.cancel();
  }

  /** Any answer that is not the provider's own failure shows that it is up, a 429 and a 400 too. */
  answered({ serial, isProbe }: SendRecord): void {
    if (isProbe) this.endOutage();
    if (serial <= this.#lastGoodSerial && !isProbe) return;
    this.#lastGoodSerial = Math.max(serial, this.#lastGoodSerial);
    this.#badAttempts = this.#avoidedUntilMs = 0;
    for (const failed of this.#failed.keys()) if (failed < serial) this.#failed.delete(failed);
  }

  /** After an attempt that went badly but proves no outage, has a pool prefer its other upstreams for a while. */
  avoid({ sentAtMs }: SendRecord): void {
    const avoidMs = SHORTEST_PROBE_GAP_MS * 2 ** this.#badAttempts++ + this.#clock.now() - sentAtMs;
    this.#avoidedUntilMs = this.#clock.steadyNow() + Math.min(LONGEST_PROBE_GAP_MS, avoidMs);
  }

  /** Failures count in the order of sending, since a failure comes back sooner than the answers around it. */
  failed(record: SendRecord, cause: OutageCause): void {
    const { serial, sentAtMs, isProbe } = record;
    const failureMs = this.#clock.now() - sentAtMs;
    const { outage } = this;
    if (outage && isProbe && outage.cause !== cause)
      this.#declare({ cause, sinceMs: outage.sinceMs, failureMs });
    if (outage || serial <= this.#lastGoodSerial) return;
    this.avoid(record);
    const failed = this.#failed;
    if (failed.size >= MAX_FAILURES_KEPT) failed.clear();
    failed.set(serial, sentAtMs);
    let [first, last] = [serial, serial];
    while (failed.has(first - 1)) first--;
    while (failed.has(last + 1)) last++;
    if (last - first + 1 >= FAILURES_IN_A_ROW)
      this.#declare({ cause, sinceMs: failed.get(first) as number, failureMs });
  }

  /** The provider stated a wait of over ten minutes. A probe goes every ten minutes, in case that was wrong. */
  noteLongWait({ sentAtMs }: SendRecord, waitMs: number): void {
    const nowMs = this.#clock.now();
    const sinceMs = this.outage?.sinceMs ?? sentAtMs;
    this.#badAttempts++;
    this.#declare({
      cause: 'statedWait',
      sinceMs,
      failureMs: nowMs - sentAtMs,
      statedUntilMs: nowMs + waitMs,
    });
  }

  snapshot(): HealthSnapshot {
    const { outage, probeInMs } = this;
    return outage
      ? { state: 'down', cause: outage.cause, probeInMs: Math.max(0, Math.ceil(probeInMs)) }
      : { state: 'up' };
  }

  /** Tells the fleet of the outage, and of when its next probe is due. */
  #declare(outage: Outage): void {
    const nowMs = this.#clock.now();
    const backoffMs = Math.min(
      LONGEST_PROBE_GAP_MS,
      Math.max(SHORTEST_PROBE_GAP_MS, (nowMs - outage.sinceMs) / 10),
    );
    const gapMs = Math.floor(
      Math.max(backoffMs, Math.min(LONG_WAIT_MS, (outage.statedUntilMs ?? 0) - nowMs)),
    );
    this.#probeAtMs = this.#clock.steadyNow() + gapMs;
    void this.#ledger.writeNote(`outage ${this.id}`, JSON.stringify(outage), gapMs + OUTAGE_KEPT_MS);
    this.#set({ ...outage });
  }

  /** Ends the outage, for the whole fleet. */
  endOutage(): void {
    if (!this.#outage) return;
    void this.#ledger.writeNote(`outage ${this.id}`, '', 0);
    this.#set(undefined);
  }

  #set(outage: Outage | undefined): void {
    const hasChanged = outage?.cause !== this.#outage?.cause;
    this.#outage = outage;
    if (!hasChanged) return;
    this.#failed.clear();
    this.#lastGoodSerial = this.#sent;
    this.#avoidedUntilMs = 0;
    this.#onChange();
  }
}
