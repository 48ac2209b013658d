import type { ModelRequest } from './apis/api.js';
import type { SandboxSizes } from './options.js';

const DEFAULT_OUTPUT_TOKENS = 20;

/** Reads `[sandbox output=200 input=900]`, which travels in the prompt and so passes through any proxy. */
function sizesNamedIn(text: string): Partial<SandboxSizes> {
  const fields = /\[sandbox ([^\]]{1,200})\]/.exec(text)?.[1] ?? '';
  const pairs = fields.matchAll(/\b(input|cacheRead|cacheWrite|output|thinking)=(\d{1,7})\b/g);
  return Object.fromEntries([...pairs].map(([, name, tokens]) => [name, Number(tokens)]));
}

/**
 * The sizes of a call, with `output` for one choice, and whether its cap cut the answer short.
 * `storedTokens` is the length of the conversation that the call continues.
 */
export function sizesOf(
  call: ModelRequest,
  defaults: Partial<SandboxSizes>,
  storedTokens: number,
): { sizes: SandboxSizes; capped: boolean } {
  const wanted = { ...defaults, ...sizesNamedIn(call.prompt.text) };
  const input = storedTokens + (wanted.input ?? call.prompt.billedTokens);
  const cacheRead = Math.min(input, wanted.cacheRead ?? 0);
  const cacheWrite = Math.min(input - cacheRead, wanted.cacheWrite ?? 0);
  const uncapped = wanted.output ?? DEFAULT_OUTPUT_TOKENS;
  const output = Math.min(uncapped, call.maxTokens ?? Infinity);
  const thinking = Math.min(output, wanted.thinking ?? (call.thinks ? Math.floor(output / 2) : 0));
  return { sizes: { input, cacheRead, cacheWrite, output, thinking }, capped: output < uncapped };
}
