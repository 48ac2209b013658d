import { RefusalError } from '../../ai/gateway.js';
import { QueueQuota, type QuotaEntry } from '../../queue/quota.js';

export const CALLER_LEFT: RefusalError = new RefusalError(499, 'ABORTED', 'The caller has left');
export const MEMORY_FULL: RefusalError = Object.assign(
  new RefusalError(
    429,
    'QUEUE_FULL',
    "Bodies fill the gateway's maxQueueSize, and this tenant's take the most.",
  ),
  { retryAfterMs: 1000 },
);
/** Node reads about this much of an upload unasked, so a smaller body gains nothing by waiting. */
export const UNREAD_UPLOAD_BYTES: number = 64 * 1024;

/**
 * What one request holds in memory: its `body`, until an answer begins; a changed `copy` of that, while it is being
 * sent; the `ids` in it; the part of the `answer` that is being read for its usage; and what its caller has left `unread`.
 */
type Part = 'body' | 'copy' | 'ids' | 'answer' | 'unread';

interface WaitingUpload {
  readonly bytes: number;
  start(): void;
}

/**
 * One bound on the bytes of all bodies, from upload to answer. Large uploads fill half of it, and then wait unread. The
 * other half is for what cannot wait: copies, answers, small calls, and tenants that hold less than another. If the
 * bound is passed even so, the tenant that holds the most loses its newest large request.
 */
export class BodyMemory {
  readonly quota = new QueueQuota<BodyHold>();
  readonly #maxBytes: () => number;
  readonly #waiting = new Map<BodyHold, WaitingUpload>();
  #recheck: NodeJS.Immediate | undefined;

  constructor(maxBytes: () => number) {
    this.#maxBytes = maxBytes;
  }

  get #startedBytes(): number {
    return this.quota.size - this.#waiting.size * UNREAD_UPLOAD_BYTES;
  }

  /** Holds `bytes` for the body and calls `start`: now, or when there is room. A tenant's uploads start in order. */
  startUpload(hold: BodyHold, bytes: number, start: () => void): void {
    this.#waiting.set(hold, { bytes, start });
    hold.onEnd(() => this.#waiting.delete(hold));
    hold.set('body', UNREAD_UPLOAD_BYTES);
    this.#startWaiting();
  }

  #startWaiting(): void {
    const blockedTenants = new Set<string>();
    for (const [hold, { bytes, start }] of this.#waiting) {
      if (blockedTenants.has(hold.tenant) || !this.#hasRoom(hold.tenant, bytes)) {
        blockedTenants.add(hold.tenant);
        continue;
      }
      this.#waiting.delete(hold);
      hold.set('body', bytes);
      if (!hold.reason) start();
    }
  }

  #hasRoom(tenant: string, bytes: number): boolean {
    const halfBytes = this.#maxBytes() / 2;
    // A body too large for that half must start at some time too.
    const fits = this.#startedBytes + Math.min(bytes, halfBytes / 2) <= halfBytes;
    // It would hold no more than the largest tenant, even if that one lost as much to make room.
    return fits || this.quota.sizeOf(tenant) + bytes <= this.quota.largestSize - bytes;
  }

  /** A request that is alone may pass the bound, since it could otherwise never be made. */
  onGrowth(): void {
    const { quota } = this;
    while (quota.size > this.#maxBytes()) {
      const last = quota.nextToShed as BodyHold;
      if (last.bytes === this.#startedBytes && !this.#waiting.has(last)) return;
      last.end(MEMORY_FULL);
    }
  }

  /** It looks after this turn of the event loop, when the request has let go of the bytes. */
  onRelease(): void {
    if (this.#waiting.size === 0) return;
    this.#recheck ??= setImmediate(() => {
      this.#recheck = undefined;
      this.#startWaiting();
    });
  }
}

/** One request's part of the memory. Whatever holds its bytes must let go of them when it ends. */
export class BodyHold {
  readonly tenant: string;
  /** Why it has ended, once it has. */
  reason: RefusalError | undefined;
  readonly #memory: BodyMemory;
  readonly #entry: QuotaEntry<BodyHold>;
  readonly #parts: Record<Part, number> = { body: 0, copy: 0, ids: 0, answer: 0, unread: 0 };
  #listeners: ((reason: RefusalError) => void)[] = [];

  constructor(memory: BodyMemory, tenant: string) {
    this.tenant = tenant;
    this.#memory = memory;
    this.#entry = memory.quota.enter(tenant, this, 0);
  }

  get bytes(): number {
    return this.#entry.size;
  }

  /** To make room, it may end other holds, or this one. */
  set(part: Part, bytes: number): void {
    const change = bytes - this.#parts[part];
    if (change === 0 || this.reason) return;
    this.#parts[part] = bytes;
    this.#memory.quota.resize(this.#entry, this.bytes + change);
    if (change > 0) this.#memory.onGrowth();
    else this.#memory.onRelease();
  }

  /** Calls `start` once it holds this much for its body, which may be never. */
  whenThereIsRoom(bytes: number, start: () => void): void {
    this.#memory.startUpload(this, bytes, start);
  }

  throwIfEnded(): void {
    if (this.reason) throw this.reason;
  }

  /** Returns the function that stops the listening. */
  onEnd(listener: (reason: RefusalError) => void): () => void {
    this.#listeners.push(listener);
    return () => {
      this.#listeners = this.#listeners.filter((each) => each !== listener);
    };
  }

  end(reason: RefusalError): void {
    if (this.reason) return;
    this.reason = reason;
    this.#memory.quota.leave(this.#entry);
    this.#memory.onRelease();
    for (const listener of this.#listeners.splice(0)) listener(reason);
  }
}
