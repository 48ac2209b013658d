import { createHash } from 'node:crypto';
import type { Call } from './apis/api.js';
import type { SandboxSizes } from './options.js';
import { countTokens } from './prompt.js';

const DEFAULT_OUTPUT_TOKENS = 20;
const CACHE_LIFE_MS = 5 * 60_000;

/** Reads `[sandbox output=200 input=900]`, which travels in the prompt and so passes through any proxy. */
function sizesNamedIn(text: string): Partial<SandboxSizes> {
  const fields = /\[sandbox ([^\]]{1,200})\]/.exec(text)?.[1] ?? '';
  const pairs = fields.matchAll(/\b(input|cacheRead|cacheWrite|output|thinking)=(\d{1,7})\b/g);
  return Object.fromEntries([...pairs].map(([, name, tokens]) => [name, Number(tokens)]));
}

/** The sizes of a call, with `output` for one choice, and whether its cap cut the answer short. */
export function sizeUp(
  call: Call,
  defaults: Partial<SandboxSizes>,
): { sizes: SandboxSizes; capped: boolean } {
  const wanted = { ...defaults, ...sizesNamedIn(call.prompt.text) };
  const input = wanted.input ?? call.prompt.billedTokens;
  const cacheRead = Math.min(input, wanted.cacheRead ?? 0);
  const cacheWrite = Math.min(input - cacheRead, wanted.cacheWrite ?? 0);
  const uncapped = wanted.output ?? DEFAULT_OUTPUT_TOKENS;
  const output = Math.min(uncapped, call.maxTokens ?? Infinity);
  const thinking = Math.min(output, wanted.thinking ?? (call.thinks ? Math.floor(output / 2) : 0));
  return { sizes: { input, cacheRead, cacheWrite, output, thinking }, capped: output < uncapped };
}

/** Anthropic's prompt cache: a marked prefix is written once, then read while it is used every five minutes. */
export class PromptCache {
  /** The oldest comes first. */
  readonly #expiriesMs = new Map<string, number>();

  sizesOf(call: Call, account: string, nowMs: number): Partial<SandboxSizes> {
    const { text, cacheableLength } = call.prompt;
    if (cacheableLength === 0) return {};
    const cached = (this.#expiriesMs.get(idOf(call, account)) ?? 0) > nowMs;
    return { [cached ? 'cacheRead' : 'cacheWrite']: countTokens(text.slice(0, cacheableLength)) };
  }

  keep(call: Call, account: string, nowMs: number): void {
    if (call.prompt.cacheableLength === 0) return;
    const id = idOf(call, account);
    this.#expiriesMs.delete(id);
    this.#expiriesMs.set(id, nowMs + CACHE_LIFE_MS);
    for (const [oldest, expiryMs] of this.#expiriesMs) {
      if (expiryMs > nowMs) break;
      this.#expiriesMs.delete(oldest);
    }
  }
}

function idOf({ prompt }: Call, account: string): string {
  return createHash('sha256')
    .update(account)
    .update(prompt.text.slice(0, prompt.cacheableLength))
    .digest('hex');
}
