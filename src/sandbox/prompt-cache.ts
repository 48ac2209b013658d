import { createHash } from 'node:crypto';
import type { SandboxSizes } from './options.js';
import { countTokens, type Prompt } from './prompt.js';

const KEPT_MS = 5 * 60_000;
/** A provider that caches unasked does so from 1,024 tokens on, in steps of 128. */
const LEAST_CHARACTERS = 4 * 1024;
const STEP_CHARACTERS = 4 * 128;

/** How a provider caches: up to the marks that the request sets, as Anthropic does, or by itself. */
export type Caching = 'marked' | 'automatic';

/** One call's use of the cache. */
export interface CacheUse {
  readonly sizes: Partial<SandboxSizes>;
  /** Stores the prompt's prefixes, once the call has been admitted. */
  keep(): void;
}

/** Remembers the prefixes of prompts, each for five minutes after it was last used. */
export class PromptCache {
  /** By the hash of the account and the prefix. The oldest comes first. */
  readonly #expiriesMs = new Map<string, number>();

  use(prompt: Prompt, caching: Caching, account: string, nowMs: number): CacheUse {
    const { text, partEnds, marks } = prompt;
    const stored = caching === 'marked' ? marks : steps(text.length);
    const lastStored = stored.at(-1) ?? 0;
    const ids = idsOf(
      text,
      caching === 'marked' ? partEnds.filter((end) => end <= lastStored) : stored,
      account,
    );
    const hit = [...ids].findLast(([, id]) => (this.#expiriesMs.get(id) ?? 0) > nowMs)?.[0] ?? 0;
    const cacheRead = countTokens(text.slice(0, hit));
    const cacheWrite = caching === 'marked' ? countTokens(text.slice(0, lastStored)) - cacheRead : 0;
    const used = [hit, ...stored].flatMap((end) => ids.get(end) ?? []);
    return { sizes: { cacheRead, cacheWrite }, keep: () => this.#keep(used, nowMs) };
  }

  #keep(ids: readonly string[], nowMs: number): void {
    for (const id of ids) {
      this.#expiriesMs.delete(id);
      this.#expiriesMs.set(id, nowMs + KEPT_MS);
    }
    for (const [oldest, expiryMs] of this.#expiriesMs) {
      if (expiryMs > nowMs) break;
      this.#expiriesMs.delete(oldest);
    }
  }
}

function steps(length: number): number[] {
  const ends = [];
  for (let end = LEAST_CHARACTERS; end <= length; end += STEP_CHARACTERS) ends.push(end);
  return ends;
}

/** The id of the prefix of `text` up to each of `ends`, which rise. */
function idsOf(text: string, ends: readonly number[], account: string): Map<number, string> {
  const ids = new Map<number, string>();
  if (ends.length === 0) return ids;
  const hash = createHash('sha256').update(account);
  let from = 0;
  for (const end of ends) {
    ids.set(end, hash.update(text.slice(from, end)).copy().digest('base64'));
    from = end;
  }
  return ids;
}
