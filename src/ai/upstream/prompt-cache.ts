import { boundedCache } from '../../bounded-cache.js';
import { quickHash } from '../../hash.js';
import type { Ledger } from '../../stores/store.js';
import type { Clock } from '../../time/clock.js';
import { listOf } from '../protocol/json.js';
import type { AiRequest, Usage } from '../protocol/types.js';
import { limitTokens } from '../protocol/usage.js';
import { shortHash } from './account.js';

/** How long providers keep a prompt, at the least. */
const KEPT_MS = 300_000;
const MAX_REMEMBERED = 20_000;
/** Providers cache no shorter prompt. */
const LEAST_CACHED_TOKENS = 1024;
/** A shorter prompt costs a limit little, cached or not, so it is only worth following if there is a pool. */
const LEAST_TOKENS_TO_FOLLOW = 4096;
/** A long text is told from others by its length and so many characters at each end. */
const SAMPLED_LENGTH = 256;
/** Agents move their cache marks from turn to turn, and write one text now as a string and now as a block. */
const NOT_CONTENT = new Set(['type', 'role', 'cache_control']);
/** A turn adds an answer and a question, or a few results of tools. */
const MAX_MESSAGES_A_TURN = 8;
/** Real conversations stay below this, and hashing more would hold up other calls. */
const MAX_MESSAGES = 20_000;
/** A longer text is nearly always an encoded file, which this many characters from all over it tell from others. */
const MAX_HASHED_LENGTH = 500_000;

/** The hashes by which the turns of one conversation are recognised. */
export interface Conversation {
  /**
   * One hash of the prompt up to each of its latest messages, the whole prompt first. A later turn has these among
   * its own.
   */
  readonly prefixes: readonly string[];
  /**
   * The hash of its longest text, if that alone is worth caching. It still matches if the opening is reworded, or
   * the question differs.
   */
  readonly longest: string | undefined;
  /** The hash of the prompt up to its first answer. Other processes know it by this alone. */
  readonly opening: string;
  readonly isFirstTurn: boolean;
  readonly tokens: number;
}

/** Where a conversation was last sent. */
export interface CachedPrompt {
  readonly endpointKey: string;
  /** Its size then, counted as the estimate counts. */
  readonly tokens: number;
  /** The part of that which the provider said was in its cache. */
  readonly cachedTokens: number;
  /** Whether it is no earlier turn that is cached, but a long text or a whole prompt, which many calls may have in common. */
  readonly isShared: boolean;
}

/** `undefined` for a prompt that is not worth following. `owner` keeps apart the conversations of different users. */
export function conversationOf(
  request: AiRequest,
  owner: readonly string[],
  isPooled: boolean,
): Conversation | undefined {
  const tokens = request.estimate.inputTokens;
  if (
    !request.body ||
    request.metering !== 'metered' ||
    /embed|rerank|images|speech/i.test(request.api ?? '')
  )
    return undefined;
  if (!isPooled && tokens < LEAST_TOKENS_TO_FOLLOW) return undefined;
  const { messages, input, contents, system, instructions, systemInstruction } = request.body.json;
  let longest = '';
  const sample = (value: unknown): string => {
    if (typeof value === 'string') {
      if (value.length > longest.length) longest = value;
      return value.length <= 2 * SAMPLED_LENGTH
        ? value
        : value.slice(0, SAMPLED_LENGTH) + value.length + value.slice(-SAMPLED_LENGTH);
    }
    if (typeof value !== 'object' || value === null) return '';
    let text = '';
    for (const field in value) if (!NOT_CONTENT.has(field)) text += sample(Reflect.get(value, field));
    return text;
  };
  sample([system, instructions, systemInstruction]);
  const turns = listOf(messages ?? input ?? contents);
  if (turns.length > MAX_MESSAGES) return undefined;
  // The owner stands outside the hash, so that nobody can craft a prompt that has another's hash.
  const ownerHash = shortHash(JSON.stringify(owner));
  const ownedHash = (hash: number): string => `${ownerHash} ${hash}`;
  // The system prompt is often the longest text of all, and is then hashed only once.
  const systemText = longest;
  const systemHash = hashOf(systemText);
  let prefix = systemHash;
  const prefixes = turns.map((turn) => (prefix = hashOf(`${prefix} ${sample(turn)}`)));
  const firstAnswer = turns.findIndex((turn) =>
    /^(?:assistant|model)$/.test((turn as { role?: string })?.role ?? ''),
  );
  const isWorthCaching = longest.length >= 4 * LEAST_CACHED_TOKENS;
  return {
    prefixes: prefixes
      .slice(-MAX_MESSAGES_A_TURN - 1)
      .reverse()
      .map(ownedHash),
    longest: isWorthCaching ? ownedHash(longest === systemText ? systemHash : hashOf(longest)) : undefined,
    opening: ownedHash(prefixes[firstAnswer - 1] ?? prefix),
    isFirstTurn: firstAnswer < 0,
    tokens,
  };
}

/** The length tells apart texts that differ only at an end which `quickHash` skips. */
function hashOf(text: string): number {
  return quickHash(text, Math.ceil(text.length / MAX_HASHED_LENGTH)) - text.length;
}

/** Remembers at which endpoint each recent conversation is cached, and how much of it. */
export class PromptCache {
  readonly #ledger: Ledger;
  readonly #clock: Clock;
  readonly #byHash = boundedCache<Omit<CachedPrompt, 'isShared'> & { atMs: number }>(MAX_REMEMBERED);

  constructor(ledger: Ledger, clock: Clock) {
    this.#ledger = ledger;
    this.#clock = clock;
  }

  /** Where this process last sent the conversation. */
  find({ prefixes, longest, tokens }: Conversation): CachedPrompt | undefined {
    // The same short prompt sent again is no conversation, and gains nothing by staying.
    const earlier = tokens < LEAST_CACHED_TOKENS ? prefixes.slice(1) : prefixes;
    for (const hash of [...earlier, longest]) {
      const known = hash === undefined ? undefined : this.#byHash.get(hash);
      if (!known || this.#clock.steadyNow() - known.atMs >= KEPT_MS) continue;
      return { ...known, isShared: hash === longest || hash === prefixes[0] };
    }
    return undefined;
  }

  /** Where any process last sent it. While the store is down that is not known. */
  async findInFleet({ opening }: Conversation): Promise<CachedPrompt | undefined> {
    try {
      const note = await this.#ledger.readNote(`conversation ${opening}`);
      return note && { ...JSON.parse(note.text), isShared: false };
    } catch {
      return undefined;
    }
  }

  note(conversation: Conversation, endpointKey: string, usage: Usage, isPooled: boolean): void {
    const { prefixes, longest, opening, tokens, isFirstTurn } = conversation;
    const inCache = usage.cacheReadTokens + usage.cacheWriteTokens + usage.cacheWrite1hTokens;
    const billed = limitTokens(usage).inputTokens + usage.cacheReadTokens;
    const cached = { endpointKey, tokens, cachedTokens: inCache && Math.floor((tokens * inCache) / billed) };
    for (const hash of [prefixes[0], longest]) {
      if (hash !== undefined) this.#byHash.set(hash, { ...cached, atMs: this.#clock.steadyNow() });
    }
    if (isPooled && (tokens >= LEAST_CACHED_TOKENS || !isFirstTurn))
      void this.#ledger.writeNote(`conversation ${opening}`, JSON.stringify(cached), KEPT_MS);
  }
}

const MOVES_AT_ONCE = 4;
const TURNS_FOR_EACH_MOVE = 40;

/**
 * How many conversations may still leave an endpoint because its line is long. A move loses the cached prompt, so
 * one is allowed for every 40 turns that it serves.
 */
export class MoveAllowance {
  #moves = MOVES_AT_ONCE;

  noteTurn(): void {
    this.#moves = Math.min(MOVES_AT_ONCE, this.#moves + 1 / TURNS_FOR_EACH_MOVE);
  }

  take(): boolean {
    if (this.#moves < 1) return false;
    this.#moves--;
    return true;
  }
}
