import type { Usage } from './types.js';

/** A usage with zero for whatever is not given. */
export function usageOf(parts: Partial<Usage>): Usage {
  return {
    inputTokens: parts.inputTokens ?? 0,
    cacheReadTokens: parts.cacheReadTokens ?? 0,
    cacheWriteTokens: parts.cacheWriteTokens ?? 0,
    cacheWrite1hTokens: parts.cacheWrite1hTokens ?? 0,
    outputTokens: parts.outputTokens ?? 0,
    reasoningTokens: parts.reasoningTokens ?? 0,
    inputAudioTokens: parts.inputAudioTokens ?? 0,
    inputImageTokens: parts.inputImageTokens ?? 0,
    inputVideoTokens: parts.inputVideoTokens ?? 0,
    cacheReadAudioTokens: parts.cacheReadAudioTokens ?? 0,
    outputAudioTokens: parts.outputAudioTokens ?? 0,
    outputImageTokens: parts.outputImageTokens ?? 0,
    outputVideoTokens: parts.outputVideoTokens ?? 0,
    webSearches: parts.webSearches ?? 0,
    previewSearches: parts.previewSearches ?? 0,
    mapsSearches: parts.mapsSearches ?? 0,
    fileSearches: parts.fileSearches ?? 0,
    containerGb: parts.containerGb ?? 0,
    characters: parts.characters ?? 0,
    audioSeconds: parts.audioSeconds ?? 0,
    images: parts.images ?? 0,
    searchUnits: parts.searchUnits ?? 0,
    statedUsd: parts.statedUsd,
    serviceTier: parts.serviceTier,
    regional: parts.regional ?? false,
    parts: parts.parts,
  };
}

/** Adds up each count. Fields that are not counts, such as the service tier, are taken from `more`. */
export function addUsage(sum: Usage, more: Usage): Usage {
  const total: Record<string, unknown> = { ...more };
  for (const [name, count] of Object.entries(sum)) {
    if (typeof count === 'number') total[name] = count + Number(total[name] ?? 0);
  }
  return usageOf(total);
}

/** All input, whether or not it was read from a cache or written to one. */
export function promptTokens(usage: Usage): number {
  return usage.inputTokens + usage.cacheReadTokens + usage.cacheWriteTokens + usage.cacheWrite1hTokens;
}

/** A usage in the limiter's units: cache writes count as input, and cache reads count as nothing. */
export function limitTokens(usage: Usage): { inputTokens: number; outputTokens: number; tokens: number } {
  const inputTokens = usage.inputTokens + usage.cacheWriteTokens + usage.cacheWrite1hTokens;
  return { inputTokens, outputTokens: usage.outputTokens, tokens: inputTokens + usage.outputTokens };
}
