import { fromBase64 } from './bytes.js';
import type { Dialect } from './types.js';

/** An attachment. Without `base64` it is a URL or a file id, whose size the request does not show. */
export interface Media {
  /** A MIME type, or its first half. */
  type: string;
  base64: string | undefined;
}

export interface MediaTokens {
  /** What will probably be billed, and the most that can be. */
  likely: number;
  most: number;
}

/** The allowance for a document, recording or video whose length cannot be seen. */
const FILE_ALLOWANCE_TOKENS = 100_000;

const IMAGE_TOKENS: Readonly<Record<Dialect, number>> = { openai: 765, anthropic: 1600, gemini: 1120 };
const MAX_IMAGE_TOKENS = 12_000;
/** gpt-4o-mini bills an image at 33 times the tokens, to match the price of gpt-4o. */
const MAX_IMAGE_TOKENS_4O_MINI = 48_169;
const PAGE_TOKENS = 1500;
const MAX_PAGE_TOKENS = 6000;
const ASSUMED_PAGES = 3;

/** An attachment given as a URL, which may be a `data:` URL. */
export function mediaAt(type: string, url: unknown): Media {
  const inline = typeof url === 'string' ? /^data:([^;,]{0,100})[^,]{0,100},/.exec(url) : null;
  if (inline === null) return { type, base64: undefined };
  return { type: inline[1] || type, base64: inline.input.slice(inline[0].length) };
}

export function imageTokens(dialect: Dialect, model: string): MediaTokens {
  return {
    likely: IMAGE_TOKENS[dialect],
    most: /4o-mini/i.test(model) ? MAX_IMAGE_TOKENS_4O_MINI : MAX_IMAGE_TOKENS,
  };
}

/** Recordings are billed by the second and PDFs by the page, whatever the length of their base64. */
export function fileTokens({ type, base64 }: Media): MediaTokens {
  if (base64 === undefined) return { likely: ASSUMED_PAGES * PAGE_TOKENS, most: FILE_ALLOWANCE_TOKENS };
  const bytes = base64.length * 0.75;
  // Up to 32 tokens a second, at a usual 256 kbit/s and at the 6 kbit/s of the leanest speech codec.
  if (type.startsWith('audio')) return { likely: 10 + bytes / 1500, most: 100 + bytes / 23 };
  // About 300 tokens a second, at a usual 2 Mbit/s. A still picture compresses to almost nothing.
  if (type.startsWith('video'))
    return { likely: 300 + bytes / 800, most: FILE_ALLOWANCE_TOKENS + bytes / 10 };
  if (type.startsWith('text') || type.endsWith('json')) return { likely: bytes / 4, most: bytes };
  const pages = countPages(base64);
  return {
    likely: (pages || ASSUMED_PAGES) * PAGE_TOKENS,
    most: Math.max(FILE_ALLOWANCE_TOKENS, pages * MAX_PAGE_TOKENS),
  };
}

/** 0 where the file is no PDF, or keeps its pages in a compressed stream. */
function countPages(base64: string): number {
  return fromBase64(base64).match(/\/Type\s{0,4}\/Page\b/g)?.length ?? 0;
}
