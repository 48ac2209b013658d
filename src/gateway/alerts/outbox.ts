// Several gateways may notice the same thing, and any of them may die. This is how a webhook still hears of it once:
//
// 1. A gateway claims the alert for a short time, unless a note in the store says that it has been queued already.
// 2. It adds the alert's text to a queue in the store, and then writes that note.
// 3. Any gateway that finds alerts in the queue claims the turn to send, sends them as one message, and removes them.
//
// Every claim expires, so another gateway takes over from one that died. An alert is sent twice only if a gateway dies
// between the two writes of step 2, or between the webhook's answer and the removal.
import { hash, randomUUID } from 'node:crypto';
import { type Poster, posterAt } from '../../stores/poster.js';
import type { Ledger } from '../../stores/store.js';
import { DAY_MS } from '../../time/duration.js';
import { slices } from '../report/slices.js';
import { SEND_TIMEOUT_MS, type SendFailure } from './webhook.js';

export interface Alert {
  /** What it is about, such as one budget. */
  readonly subject: string;
  /**
   * The threshold that was passed. The alert is sent only if this is above the `levelReached` of the last one on its
   * subject.
   */
  readonly level: number;
  /** How far things had gone by then, such as the dollars spent. */
  readonly levelReached: number;
  /** When its period ends, and it is forgotten. */
  readonly untilMs: number;
  readonly text: string;
}

interface Webhook {
  send(text: string): Promise<SendFailure | undefined>;
  /** Hears each alert in the one gateway that queues it. */
  onQueued(text: string): void;
  onFailure(reason: string): void;
}

/** The alerts that one gateway queued at one time. */
interface Batch {
  readonly atMs: number;
  readonly count: number;
  /** Of the first `MAX_LINES` alerts only. */
  readonly texts: readonly string[];
}

const CLAIM_MS = SEND_TIMEOUT_MS + 5000;
const CLAIMS_PER_SLICE = 25;
/** Slack takes about one message a second, and people fewer. */
const MESSAGE_GAP_MS = 3000;
const LONGEST_RETRY_GAP_MS = 300_000;
const RETRIED_FOR_MS = DAY_MS;
const MAX_LINES = 20;
/** The queue is read whole, so while it has this many batches, further alerts wait in the gateway that noticed them. */
const MAX_BATCHES = 30;
const MAX_PENDING = 100_000;
/** With this many, a flush ends well before its first claims expire. */
const MAX_QUEUED_AT_ONCE = 2000;

/** The alerts on their way to one webhook. */
export class Outbox {
  readonly #ledger: Ledger;
  readonly #webhook: Webhook;
  /** The URL is a secret, so the store has only its hash. */
  readonly #key: string;
  readonly #post: Poster;
  /** By subject. */
  readonly #pending = new Map<string, Alert>();
  #flushing: Promise<void> | undefined;
  #lastFailure: string | undefined;

  constructor(ledger: Ledger, url: string, webhook: Webhook) {
    this.#ledger = ledger;
    this.#webhook = webhook;
    this.#key = `alerts ${hash('sha256', url, 'base64url')}`;
    this.#post = posterAt(ledger, this.#key);
  }

  add(alert: Alert): void {
    if (this.#pending.size < MAX_PENDING) this.#pending.set(alert.subject, alert);
  }

  /** Queues the alerts that are new, and sends what is queued. While the store is down, all is kept for a later time. */
  flush(): Promise<void> {
    this.#flushing ??= this.#flush()
      .catch(() => {})
      .finally(() => {
        this.#flushing = undefined;
      });
    return this.#flushing;
  }

  async #flush(): Promise<void> {
    const { size } = await this.#batches();
    const hasQueued = size < MAX_BATCHES && (await this.#queue());
    if (size > 0 || hasQueued) await this.#send();
  }

  /** Reads the queue. Every change to it returns its contents, so this removes a post that does not exist. */
  async #batches(): Promise<Map<string, Batch>> {
    const posts = await this.#post('', '', 0);
    return new Map(posts.map(({ id, text }) => [id, JSON.parse(text)]));
  }

  /** Returns whether there was anything to queue. */
  async #queue(): Promise<boolean> {
    const claimed: Alert[] = [];
    for await (const slice of slices(
      [...this.#pending.values()].slice(0, MAX_QUEUED_AT_ONCE),
      CLAIMS_PER_SLICE,
    )) {
      const isOurs = await Promise.all(slice.map((alert) => this.#claim(alert)));
      claimed.push(...slice.filter((_, index) => isOurs[index]));
    }
    if (claimed.length === 0) return false;
    const texts = claimed.slice(0, MAX_LINES).map(({ text }) => text);
    const batch: Batch = { atMs: Date.now(), count: claimed.length, texts };
    await this.#post(randomUUID(), JSON.stringify(batch), RETRIED_FOR_MS);
    for await (const slice of slices(claimed, CLAIMS_PER_SLICE))
      await Promise.all(slice.map((alert) => this.#markQueued(alert)));
    return true;
  }

  /** An alert that another gateway has claimed stays here until that one has queued it. */
  async #claim(alert: Alert): Promise<boolean> {
    const key = `${this.#key} ${alert.subject}`;
    const lastQueued = await this.#ledger.readNote(key);
    if (lastQueued && alert.level <= Number(lastQueued.text)) {
      this.#forget(alert);
      return false;
    }
    const keepMs = Math.min(CLAIM_MS, Math.max(1, alert.untilMs - Date.now()));
    return !(await this.#ledger.claimNote(`${key} after ${lastQueued?.text ?? 0}`, '', keepMs));
  }

  async #markQueued(alert: Alert): Promise<void> {
    this.#forget(alert);
    this.#webhook.onQueued(alert.text);
    const keepMs = Math.max(0, alert.untilMs - Date.now());
    await this.#ledger.writeNote(`${this.#key} ${alert.subject}`, String(alert.levelReached), keepMs);
  }

  /** A later alert on its subject may have taken its place. */
  #forget(alert: Alert): void {
    if (this.#pending.get(alert.subject) === alert) this.#pending.delete(alert.subject);
  }

  async #send(): Promise<void> {
    const turn = `${this.#key} turn`;
    if (await this.#ledger.claimNote(turn, '', CLAIM_MS)) return;
    // The gateway that had the turn before may have sent what we saw.
    const batches = await this.#batches();
    const [oldest] = batches.values();
    const failure = oldest && (await this.#webhook.send(messageOf([...batches.values()])));
    let gapMs = MESSAGE_GAP_MS;
    if (failure) {
      if (failure.reason !== this.#lastFailure) this.#webhook.onFailure(failure.reason);
      // Waiting for as long as it has failed so far doubles the gap each time.
      gapMs = Math.min(Math.max(gapMs, Date.now() - oldest.atMs, failure.retryAfterMs), LONGEST_RETRY_GAP_MS);
    } else await Promise.all(Array.from(batches.keys(), (id) => this.#post(id, '', 0)));
    this.#lastFailure = failure?.reason;
    await this.#ledger.writeNote(turn, '', gapMs);
  }
}

function messageOf(batches: readonly Batch[]): string {
  const lines = batches.flatMap(({ texts }) => texts).slice(0, MAX_LINES);
  const more = batches.reduce((sum, { count }) => sum + count, 0) - lines.length;
  if (more > 0) lines.push(`And ${more.toLocaleString('en-US')} more, which are in the gateways' logs.`);
  return lines.join('\n');
}
