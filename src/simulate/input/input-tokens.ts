// Splits a row's input into what was read from a cache, what was written to one, and the rest.
//
// Files differ in where they count the cache's tokens. OpenAI, OpenRouter, Gemini and LiteLLM count them *inside* the
// input: 1,000 input tokens with 800 cached leave 200. Anthropic, Bedrock and our gateway count them *beside* it, and
// write the same call as 200 and 800.
import { plainName } from './columns.js';
import type { Layout } from './layout.js';
import { type Notes, type Row, tryRead } from './table.js';
import { readTokenName } from './token-names.js';

export type CachePlace = 'inside' | 'beside';

/** Parts that do not overlap. */
export interface InputTokens {
  inputTokens: number;
  cacheReadTokens: number;
  cacheWriteTokens: number;
  cacheWrite1hTokens: number;
}

/** The number in the first of the columns that has one. */
export type CountReader = (row: Row, columns: readonly number[]) => number | undefined;

/** If more than this share of the sample's rows must be counting the cache beside the input, every row is taken to do so. */
const PROVEN_SHARE = 0.1;

export class InputReader {
  readonly #layout: Layout;
  readonly #count: CountReader;
  readonly #notes: Notes;
  readonly #statedPlace: CachePlace | undefined;
  readonly #cacheColumns: readonly number[];
  /** For each input column, the cache columns that are counted beside it. */
  readonly #columnsBeside: ReadonlyMap<number, readonly number[]>;

  constructor(
    names: readonly string[],
    layout: Layout,
    sample: readonly Row[],
    count: CountReader,
    statedPlace: CachePlace | undefined,
    notes: Notes,
  ) {
    this.#layout = layout;
    this.#count = count;
    this.#notes = notes;
    this.#statedPlace = statedPlace;
    const { input, cached, cacheWrite, shortCacheWrite, longCacheWrite } = layout;
    this.#cacheColumns = [...cached, ...cacheWrite, ...shortCacheWrite, ...longCacheWrite];
    const columnsBeside = (column: number): readonly number[] =>
      this.#cacheColumns.length === 0 || isGatewayLog(names) || this.#isProvenBeside(column, sample)
        ? this.#cacheColumns
        : this.#cacheColumns.filter((other) => isNamedBeside(String(names[column]), String(names[other])));
    this.#columnsBeside = new Map(input.map((column) => [column, columnsBeside(column)]));
  }

  /** `undefined` if the row does not give its input. */
  read(row: Row): InputTokens | undefined {
    const input = this.#count(row, this.#layout.input);
    const uncached = this.#count(row, this.#layout.uncached);
    if (input === undefined && uncached === undefined) return undefined;
    if (this.#cacheColumns.length === 0 && uncached === undefined) {
      return { inputTokens: Number(input), cacheReadTokens: 0, cacheWriteTokens: 0, cacheWrite1hTokens: 0 };
    }
    const parts = this.#cacheParts(row);
    const written = parts.cacheWriteTokens + parts.cacheWrite1hTokens;
    if (uncached === undefined) {
      const cache = parts.cacheReadTokens + written;
      const isInside = cache > 0 && !this.#isBeside(row, Number(input), cache);
      if (isInside && parts.cacheReadTokens > 0) {
        this.#notes.add('Rows whose cached tokens were taken out of their input', row.line);
      }
      parts.inputTokens = Math.max(0, Number(input) - (isInside ? cache : 0));
    } else {
      // Some files give the whole input and the uncached part, and leave the cached part to be worked out.
      parts.cacheReadTokens ||= Math.max(0, (input ?? 0) - uncached - written);
      const holdsWrites = uncached + parts.cacheReadTokens === input;
      parts.inputTokens = Math.max(0, uncached - (holdsWrites ? written : 0));
    }
    return parts;
  }

  #cacheParts(row: Row): InputTokens {
    const { cached, cacheWrite, shortCacheWrite, longCacheWrite } = this.#layout;
    const long = this.#count(row, longCacheWrite) ?? 0;
    const short = this.#count(row, shortCacheWrite) ?? 0;
    return {
      inputTokens: 0,
      cacheReadTokens: this.#count(row, cached) ?? 0,
      cacheWriteTokens: Math.max(short, (this.#count(row, cacheWrite) ?? 0) - long),
      cacheWrite1hTokens: long,
    };
  }

  #isBeside(row: Row, input: number, cache: number): boolean {
    if (this.#statedPlace) return this.#statedPlace === 'beside';
    if (this.#provesBeside(row, input, cache)) return true;
    // A log of several providers has several columns for each, and a row fills its own.
    const inputColumn = this.#layout.input.find((column) => this.#count(row, [column]) !== undefined);
    const cacheColumn = this.#cacheColumns.find((column) => this.#count(row, [column]));
    return this.#columnsBeside.get(Number(inputColumn))?.includes(Number(cacheColumn)) ?? false;
  }

  /** The cache must be beside the input if it is larger than the input, or if the row's total adds the two. */
  #provesBeside(row: Row, input: number, cache: number): boolean {
    const { tokens, output } = this.#layout;
    return cache > input || this.#count(row, tokens) === input + cache + (this.#count(row, output) ?? 0);
  }

  #isProvenBeside(inputColumn: number, sample: readonly Row[]): boolean {
    const proofOf = (row: Row): boolean | undefined => {
      const input = this.#count(row, [inputColumn]);
      const { cacheReadTokens, cacheWriteTokens, cacheWrite1hTokens } = this.#cacheParts(row);
      const cache = cacheReadTokens + cacheWriteTokens + cacheWrite1hTokens;
      return input === undefined || cache === 0 ? undefined : this.#provesBeside(row, input, cache);
    };
    const proofs = sample.flatMap((row) => tryRead(() => proofOf(row)) ?? []);
    return proofs.filter(Boolean).length > PROVEN_SHARE * proofs.length;
  }
}

function isGatewayLog(names: readonly string[]): boolean {
  return (
    (names.includes('cachedTokens') && names.includes('usd')) ||
    names.some((name) => /^(estimatedusd|waitedms)$/.test(plainName(name)))
  );
}

/**
 * Anthropic's words, "input" with "cache read" or "cache creation", mean beside. They mean inside as the input's
 * "details", as in LangChain, and under `gen_ai`, as in OpenTelemetry.
 */
function isNamedBeside(inputName: string, cacheName: string): boolean {
  const [input, cache] = [plainName(inputName), plainName(cacheName)];
  if (readTokenName(input)?.role === 'uncached') return true;
  const isAnthropics = input.includes('input') && /read|writ|creat/.test(cache);
  return isAnthropics && !/details|genai/.test(cache);
}
