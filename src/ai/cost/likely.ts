// What an attempt probably used, where the provider did not say. It errs a little high.
import type { AiRequest, OutputSeen, Usage } from '../protocol/types.js';
import { usageOf } from '../protocol/usage.js';
import type { BillingHistory } from './history.js';
import { STORED_ALLOWANCE_TOKENS } from './hold.js';

/** What is known of an attempt that ended with no final usage. */
export interface Evidence {
  /**
   * - `whole`: the answer came to its end.
   * - `failed`: the provider said, inside a 200, that it had failed.
   * - `dropped`: we hung up, or a proxy gave up waiting for the model.
   * - `broken`: the other side closed the connection.
   */
  readonly ending: 'whole' | 'failed' | 'dropped' | 'broken';
  /** Whether a 200 had come. */
  readonly wasAccepted: boolean;
  /** How long the model may have been at work: since the attempt began, or for a stream that fell silent, until it did. */
  readonly elapsedMs: number;
  readonly output: OutputSeen | undefined;
  /** What the provider had reported so far. */
  readonly usage: Usage | undefined;
}

/** What is known of a call before it is sent. */
export interface PriorKnowledge {
  readonly history: BillingHistory;
  /** The part of the estimated input that will probably be read from a cache. */
  readonly cachedTokens: number;
  /** The size of the stored conversation that the request continues, if that is known. */
  readonly storedTokens: number | undefined;
}

/** All that is known of a call whose process died, or whose background answer nobody read. */
export const NO_EVIDENCE: Evidence = {
  ending: 'dropped',
  wasAccepted: true,
  elapsedMs: 0,
  output: undefined,
  usage: undefined,
};

/** Each estimate is raised by this much. */
const MARGIN = 1.05;

/** `undefined` if nothing was billed. `most` is the usage that was held for the attempt. */
export function likelyUsage(
  request: AiRequest,
  known: PriorKnowledge,
  evidence: Evidence,
  most: Usage,
): Usage | undefined {
  const { extras } = request;
  const { ending, output, usage } = evidence;
  if ((ending === 'whole' || ending === 'failed') && !output?.any) return undefined;
  const units = likelyUnits(request, output);
  const likelyOutput = units?.outputTokens ?? MARGIN * likelyOutputTokens(request, known.history, evidence);
  const written =
    output?.reachedCap && request.outputCap ? Math.max(likelyOutput, request.outputCap) : likelyOutput;
  const outputTokens = Math.max(usage?.outputTokens ?? 0, Math.min(most.outputTokens, Math.ceil(written)));
  return usageOf({
    serviceTier: extras.serviceTier ?? known.history.lastTier,
    ...units,
    inputTokens: 0,
    ...(usage ?? likelyInput(request, known, most, units)),
    outputTokens,
    outputAudioTokens: extras.audioOutput ? outputTokens : 0,
    outputImageTokens: request.api === 'images' ? outputTokens : 0,
    outputVideoTokens: 0,
    statedUsd: undefined,
    parts: undefined,
  });
}

/**
 * The output is the larger of what the stream showed and what the model could write in the time that passed. The time
 * is ignored if the stream is known to show all of its output. A provider may also finish, and bill, an answer after
 * the connection has closed. If that is possible, half a typical answer is added, and the result is at least one
 * typical answer.
 */
function likelyOutputTokens(
  { stream, choices }: AiRequest,
  history: BillingHistory,
  evidence: Evidence,
): number {
  const { ending, wasAccepted, elapsedMs, output, usage } = evidence;
  const shown = (output?.tokens ?? 0) * history.shownRatio;
  const isOver = ending === 'whole' || ending === 'failed' || output?.ended === true;
  // A stream that keeps a running count has counted its own reasoning.
  const isAllShown = stream && (!history.mayThinkUnseen || (usage?.outputTokens ?? 0) > 1);
  const timed = isAllShown ? 0 : elapsedMs * history.tokensPerMs * choices;
  const mayHaveContinued =
    !isOver && (ending === 'dropped' || wasAccepted || elapsedMs >= history.reachModelMs);
  const written = Math.max(shown, timed);
  const typical = history.typicalOutputTokens * choices;
  return mayHaveContinued ? Math.max(typical, written + typical / 2) : written;
}

/** A recording's length is guessed from its size, but it lasted at least as long as its transcript takes to say. */
function likelyUnits({ extras }: AiRequest, output: OutputSeen | undefined): Partial<Usage> | undefined {
  const { likely, most } = extras.units ?? {};
  const { audioSeconds, inputTokens = 0, outputTokens = 0 } = likely ?? {};
  if (!audioSeconds) return likely;
  const spoken = (MARGIN * (output?.tokens ?? 0)) / outputTokens;
  const times = Math.min(Math.max(1, spoken), (most?.audioSeconds ?? Infinity) / audioSeconds);
  return {
    audioSeconds: times * audioSeconds,
    inputTokens: times * inputTokens,
    outputTokens: times * outputTokens,
  };
}

function likelyInput(
  { estimate, extras }: AiRequest,
  known: PriorKnowledge,
  most: Usage,
  units: Partial<Usage> | undefined,
): Partial<Usage> {
  const { history, cachedTokens, storedTokens = STORED_ALLOWANCE_TOKENS } = known;
  const stored = extras.continues ? storedTokens : 0;
  const hidden = Math.min(extras.hiddenInputTokens, history.hiddenTokens) + (units?.inputTokens ?? 0);
  const all = Math.min(
    most.inputTokens,
    MARGIN * (estimate.inputTokens * history.inputRatio + hidden) + stored,
  );
  const cachedShare = Math.min(1, cachedTokens / Math.max(1, estimate.inputTokens));
  const cacheReadTokens = Math.floor(
    Math.max(0, all - stored - hidden) * cachedShare + Math.min(all, stored) * history.storedCachedShare,
  );
  const fresh = Math.ceil(all) - cacheReadTokens;
  if (extras.cacheWrite === '1h') return { cacheReadTokens, cacheWrite1hTokens: fresh };
  if (extras.cacheWrite === '5m') return { cacheReadTokens, cacheWriteTokens: fresh };
  return { cacheReadTokens, inputTokens: fresh, inputAudioTokens: extras.audioInput ? fresh : 0 };
}
