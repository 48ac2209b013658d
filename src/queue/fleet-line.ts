// Gives the lines that several processes keep for one key the order of a single line, with no leader.
//
// Each line posts its first call's priority, tenant, member and user on the key's board in the store. The board also adds
// up the rank of each of those, which is its virtual time in fair-queue.ts, over all the processes. Every line sorts itself
// by the ranks, so all of them agree whose turn it is, and the others hold back. A change on the board wakes them to look
// again. A take that comes from no line is denied by the store while there is a post, so a key on which nobody waits
// costs no more.
import { behindLine, denialBy } from '../stores/steps.js';
import type { Board, Denial, Ledger } from '../stores/store.js';
import type { Clock, Timer } from '../time/clock.js';
import { BoardShares } from './board-shares.js';
import type { FairQueue, Queued, Standing } from './fair-queue.js';

/** A process that is frozen or killed holds the others back for at most the sum of these. */
const [POST_KEPT_MS, POST_EVERY_MS] = [700, 300];
/** Beyond this many, a process's lines that have no rival let their posts expire, so that they cannot flood the store. */
const MAX_LONE_RENEWALS = 1000;
/** The most calls by which a line may run ahead of its turn. */
const MAX_LEAD_CALLS = 128;
const TURN_HINT_MS = 250;

let renewals = 0;

/** A tenant, a member, a user, or a process that has calls of theirs. */
interface Sharer {
  readonly name: string;
  readonly rank: number;
}

type OwnStanding = Standing & { readonly floor: number | undefined; readonly totalWeight: number };

/** A line's first call, as its post's text tells it. */
interface Front {
  readonly priority: number;
  /**
   * Its tenant, and then its member and user where there are any. A rank is the larger of `floor` and the board's total,
   * so that the post need not change when another process moves that. There is no floor until the board has been read.
   */
  readonly sharers: readonly { name: string; floor: number | undefined; totalWeight: number }[];
  /** The `lastServedAt` of the last of those. Among processes whose calls are alike, the lowest goes first. */
  readonly lastServedAt: number | undefined;
  readonly limitedBy: string;
  readonly isNew: boolean;
}

/** A post's status: how long the limits hold its first call up, as stated and at the least. It is empty if they do not. */
type Waits = [statedMs?: number, leastMs?: number];

/** The best first call of the other lines. */
interface Rival {
  readonly priority: number;
  readonly sharers: readonly Sharer[];
  readonly process: Sharer;
  /** Whether its line has yet to pass a call. */
  readonly isNew: boolean;
  readonly limitedBy: string;
  /** In steady time: until when the limits hold it up, as stated and at the least. */
  readonly statedUntilMs: number;
  readonly leastUntilMs: number;
}

export interface FleetLineOptions {
  readonly ledger: Ledger;
  readonly key: string;
  /** See `Plan.line`. */
  line(): number;
  /** Called when a line that was held back may now have its turn, or has a new `denial`. */
  wake(): void;
}

/** One process's part in the fleet's line for a key. It is made when a shared store first denies a call of the queue. */
export class FleetLine<Call extends Queued> {
  /** Whether it was another process's turn when the line last asked. */
  isHeld = false;
  readonly #queue: FairQueue<Call>;
  readonly #clock: Clock;
  readonly #options: FleetLineOptions;
  readonly #id = Math.random().toString(36).slice(2);
  /** By prefix. They are made anew after the line has had no post, so that it comes back neither ahead nor behind. */
  readonly #shares = new Map<string, BoardShares>();
  #line: number;
  #totals: Board['totals'] | undefined;
  #rival: Rival | undefined;
  #lastDenial = behindLine();
  /** When the limits gave that denial, while it stands for the first call. */
  #deniedAtMs: number | undefined;
  /** How many calls have passed: in all, since the limits last denied one, and since the line last held back. */
  readonly #passed = { ever: 0, inStreak: 0, inTurn: 0 };
  /** Whether the first call waits for something in this process alone, so that it must hold no other process back. */
  #isBlockedLocally = false;
  #postedText: string | undefined;
  #stage: 'idle' | 'posting' | 'postingAgain' | 'closed' = 'idle';
  #renewal: Timer | undefined;

  constructor(queue: FairQueue<Call>, clock: Clock, options: FleetLineOptions) {
    this.#queue = queue;
    this.#clock = clock;
    this.#options = options;
    this.#line = options.line();
  }

  /**
   * How many of the queue's next calls may be tried now. It also has the board read, in the same round trip as their take.
   *
   * Passing the turn from process to process takes time, in which capacity piles up. So a line may run ahead by half
   * the calls that have passed since the limits last denied one. Its tenants pay for that in rank, so the shares hold.
   * It never runs ahead of a line that has just formed, which may be a light tenant's one call.
   */
  turns(calls: readonly Call[]): number {
    const turns = this.#totals ? this.#countTurns(calls) : 0;
    this.isHeld = turns === 0;
    if (this.isHeld) {
      this.#isBlockedLocally = false;
      this.#passed.inTurn = 0;
    }
    if (this.#totals || this.#stage === 'idle') this.#post();
    return turns;
  }

  #countTurns(calls: readonly Call[]): number {
    const rival = this.#rival;
    if (!rival) return calls.length;
    const leadCalls = rival.isNew ? 0 : Math.min(MAX_LEAD_CALLS, Math.floor(this.#passed.inStreak / 2));
    const held = calls.findIndex((call, ahead) => this.#yields(call, ahead - leadCalls, rival));
    return held < 0 ? calls.length : held;
  }

  /** Whether the rival goes first, if so many calls like this one are counted ahead of it. It is the order of `compare`. */
  #yields(call: Call, ahead: number, rival: Rival): boolean {
    if (call.priority !== rival.priority) return call.priority < rival.priority;
    const standings = this.#standingsOf(call);
    for (const [level, { name, rank }] of standings.entries()) {
      const other = rival.sharers[level];
      if (!other) break;
      const step = level === 0 ? call.share / call.weight : call.share;
      if (compareSharers({ name, rank: rank + ahead * step }, other) > 0) return true;
      if (name !== other.name || rank < other.rank) return false;
    }
    // The calls are alike, so their processes take turns.
    const process = { name: this.#id, rank: standings.at(-1)?.lastServedAt as number };
    return compareSharers(process, rival.process) > 0 ? ahead + this.#passed.inTurn >= 0 : ahead > 0;
  }

  /** What a call waits for while it is another process's turn, or the board has yet to be read. */
  get denial(): Denial {
    if (!this.#rival) return { ...this.#lastDenial, wakeInMs: Infinity };
    const { limitedBy, statedUntilMs, leastUntilMs } = this.#rival;
    const nowMs = this.#clock.steadyNow();
    const statedMs = Math.max(TURN_HINT_MS, statedUntilMs - nowMs);
    return denialBy(limitedBy, undefined, statedMs, Infinity, Math.max(0, leastUntilMs - nowMs));
  }

  /** Takes in the result of an attempt: so many calls passed, and then one was perhaps denied. */
  recordAttempt(passed: number, denial: Denial | undefined): void {
    this.#passed.ever += passed;
    this.#passed.inTurn += passed;
    this.#passed.inStreak = denial ? 0 : this.#passed.inStreak + passed;
    this.#deniedAtMs = undefined;
    if (denial?.limitedBy === 'line') this.isHeld = true;
    else if (denial) [this.#lastDenial, this.#deniedAtMs] = [denial, this.#clock.steadyNow()];
    if (this.#isBlockedLocally) this.#shares.clear();
    this.#isBlockedLocally = denial?.isLocal === true;
  }

  /** Call when the line has stopped moving, so that its post describes its first call. */
  update(): void {
    const hasNews =
      this.#text() !== this.#postedText || [...this.#shares.values()].some(({ hasNews }) => hasNews);
    if (hasNews) this.#post();
  }

  close(): void {
    this.#stage = 'closed';
    this.#stopRenewal();
    // If the store is down, the post expires.
    this.#send('', 0).catch(() => {});
  }

  /** Names the shares of a priority's tenants, or of those who share the turn of the last of `above`. */
  #prefixOf(priority: number, above: readonly { name: string }[]): string {
    return JSON.stringify([this.#line, priority, ...above.map(({ name }) => name)]);
  }

  #sharesAt(prefix: string): BoardShares {
    let shares = this.#shares.get(prefix);
    if (!shares) {
      shares = new BoardShares(prefix, this.#totals as Board['totals']);
      this.#shares.set(prefix, shares);
    }
    return shares;
  }

  /** Where the call's tenant, member and user stand, as far as any process tells those apart. It sorts their queues. */
  #standingsOf(call: Call): OwnStanding[] {
    const standings: OwnStanding[] = [];
    let prefix = this.#prefixOf(call.priority, standings);
    for (let queue = this.#queue.queueOf(call); ; queue = queue.split(call)) {
      const shares = this.#totals && this.#sharesAt(prefix);
      shares?.sort(queue);
      const standing = queue.standingOf(call);
      standings.push({ ...standing, floor: shares?.floorOf(standing) });
      prefix = this.#prefixOf(call.priority, standings);
      if (!queue.isSplit(call) && !this.#shares.has(prefix)) return standings;
    }
  }

  /** Sorting the tenants can bring another to the front, whose members must then be sorted. */
  #first(): Call | undefined {
    for (let call = this.#queue.first(); call; call = this.#queue.first()) {
      this.#standingsOf(call);
      if (call === this.#queue.first()) return call;
    }
    return undefined;
  }

  #text(): string {
    const call = this.#first();
    if (!call || this.#isBlockedLocally) return '';
    const standings = this.#standingsOf(call);
    const front: Front = {
      priority: call.priority,
      sharers: standings.map(({ name, floor, totalWeight }) => ({ name, floor, totalWeight })),
      lastServedAt: this.#totals && standings.at(-1)?.lastServedAt,
      limitedBy: this.#lastDenial.limitedBy,
      isNew: this.#passed.ever === 0,
    };
    return JSON.stringify(front);
  }

  #waits(): Waits {
    const { wakeInMs, retryAfterMs, leastWaitMs } = this.#lastDenial;
    const sinceMs = this.#clock.steadyNow() - (this.#deniedAtMs ?? -Infinity);
    // A stated wait that is shorter than the exact one is only a hint, given behind open leases.
    return retryAfterMs >= wakeInMs && retryAfterMs > sinceMs
      ? [retryAfterMs - sinceMs, leastWaitMs - sinceMs]
      : [];
  }

  #send(text: string, keepMs: number): Promise<Board> {
    const { ledger, key } = this.#options;
    const status = JSON.stringify(this.#waits());
    const post = { id: this.#id, line: text === '' ? 0 : this.#line, text, status, keepMs };
    const advances = [...this.#shares.values()].flatMap((shares) => shares.takeAdvances());
    this.#postedText = text;
    return ledger.post?.(key, post, advances) as Promise<Board>;
  }

  #post(): void {
    if (this.#stage === 'posting') this.#stage = 'postingAgain';
    if (this.#stage !== 'idle') return;
    this.#stage = 'posting';
    this.#stopRenewal();
    if (this.#line !== this.#options.line()) this.#shares.clear();
    this.#line = this.#options.line();
    // In an outage nobody is held back, so that the next take finds it out.
    void this.#send(this.#text(), POST_KEPT_MS)
      .catch((): Board => ({ wasPosted: false, posts: [], totals: new Map() }))
      .then((board) => this.#read(board));
  }

  #read(board: Board): void {
    if (this.#stage === 'closed') return;
    const mustPostAgain = this.#stage === 'postingAgain';
    const [firstBefore, leastBeforeMs] = [this.#queue.first(), this.denial.leastWaitMs];
    this.#stage = 'idle';
    this.#totals = board.totals;
    for (const [prefix, shares] of this.#shares)
      if (!board.wasPosted || !shares.read(board.totals)) this.#shares.delete(prefix);
    this.#rival = this.#bestOf(board.posts);
    if (this.#rival && this.#rival.statedUntilMs > this.#clock.steadyNow()) this.#passed.inStreak = 0;

    if (this.#rival || renewals < MAX_LONE_RENEWALS) {
      renewals++;
      this.#renewal = this.#clock.setTimer(() => this.#post(), POST_EVERY_MS, { background: true });
    }
    const first = this.#first();
    const hasNewWait = Math.abs(this.denial.leastWaitMs - leastBeforeMs) > POST_KEPT_MS;
    if (first && (first !== firstBefore || (this.isHeld && (hasNewWait || this.#countTurns([first]) > 0))))
      this.#options.wake();
    else if (mustPostAgain) this.#post();
    else if (this.#rival) this.update();
  }

  /** The first of the other processes' first calls. It also counts each of them in the shares. */
  #bestOf(posts: Board['posts']): Rival | undefined {
    let best: Rival | undefined;
    const nowMs = this.#clock.steadyNow();
    for (const { id, line, text, status } of posts) {
      if (id === this.#id || line !== this.#line) continue;
      const front: Front = JSON.parse(text);
      const { priority, lastServedAt = Number.MAX_VALUE, limitedBy, isNew } = front;
      const sharers = front.sharers.map(({ name, floor, totalWeight }, level) => {
        const shares = this.#sharesAt(this.#prefixOf(priority, front.sharers.slice(0, level)));
        return { name, rank: shares.addRival(name, floor, totalWeight) };
      });
      const [statedMs = 0, leastMs = 0]: Waits = JSON.parse(status);
      // Part of the wait may have passed since it was posted.
      const [statedUntilMs, leastUntilMs] = [nowMs + statedMs, nowMs + leastMs - POST_KEPT_MS];
      const rival = {
        priority,
        sharers,
        process: { name: id, rank: lastServedAt },
        isNew,
        limitedBy,
        statedUntilMs,
        leastUntilMs,
      };
      if (!best || compare(rival, best) < 0) best = rival;
    }
    return best;
  }

  #stopRenewal(): void {
    if (this.#renewal) renewals--;
    this.#renewal?.cancel();
    this.#renewal = undefined;
  }
}

/** Names settle a tie, since every process must settle it the same way. */
function compareSharers(a: Sharer, b: Sharer | undefined): number {
  return b ? a.rank - b.rank || Number(a.name > b.name) - Number(a.name < b.name) : 0;
}

/** Below zero if `a` goes first: by priority, then by tenant, member and user, and then by process. */
function compare(a: Rival, b: Rival): number {
  const bySharer = a.sharers.map((sharer, level) => compareSharers(sharer, b.sharers[level]));
  return (
    b.priority - a.priority || bySharer.find((order) => order !== 0) || compareSharers(a.process, b.process)
  );
}
