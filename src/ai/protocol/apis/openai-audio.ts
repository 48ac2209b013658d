import { amountOf, objectOf, textOf } from '../json.js';
import type { Tally } from '../tally.js';
import type { AiRequest, JsonObject, Usage } from '../types.js';
import { usageOf } from '../usage.js';
import type { Api, EventSummary, OutputAsked } from './api.js';
import { errorOf, readOpenAiUsage } from './openai-common.js';

/**
 * Assumed tokens: `SPOKEN` is audio output for each character of text. For each second of a recording, `HEARD` is its
 * audio input and `WRITTEN` its transcript.
 */
const SPOKEN_TOKENS = { likely: 1.5, most: 6 };
const HEARD_TOKENS = { likely: 17, most: 32 };
const WRITTEN_TOKENS = { likely: 3, most: 8 };
/** Bytes in a second of a recording: 16-bit samples at 16 kHz, a usual 64 kbit/s, and the leanest speech codec. */
const BYTES_PER_SECOND = { uncompressed: 32_000, compressed: 8000, least: 750 };
/** A recording that is given by its URL is taken to be as large as an upload may be. */
const UNSEEN_BYTES = 25 * 1024 * 1024;

export const speech: Api = {
  name: 'speech',
  dialect: 'openai',
  path: /\/audio\/speech$/i,
  contentFields: ['input', 'instructions'],
  answersInBytes: true,
  responseReader: (request) => (event) => readSpeech(event, request),

  readCall(body: JsonObject, tally: Tally): OutputAsked {
    const characters = [...(textOf(body.input) ?? '')].length;
    const slowness = 1 / Math.max(0.25, amountOf(body.speed) ?? 1);
    const tokens = (each: number): number => Math.ceil(characters * each * slowness);
    tally.extras.audioOutput = true;
    tally.units({ characters, outputTokens: tokens(SPOKEN_TOKENS.likely) }, { characters });
    return { outputCap: tokens(SPOKEN_TOKENS.most), choices: 1, stream: body.stream_format === 'sse' };
  },
};

export const transcription: Api = {
  name: 'transcription',
  dialect: 'openai',
  path: /\/audio\/(?:transcriptions|translations)$/i,
  contentFields: ['prompt'],
  takesForm: true,
  answersInBytes: true,
  responseReader: () => (event) => ({ error: errorOf(event), usage: heardUsage(event), final: true }),

  readCall(body: JsonObject, tally: Tally): OutputAsked {
    const file = objectOf(body.file);
    const bytes = amountOf(file.bytes) ?? UNSEEN_BYTES;
    const format = /\.(?:wav|flac|aiff?|pcm)$/i.test(textOf(file.upload) ?? '')
      ? 'uncompressed'
      : 'compressed';
    const likely = Math.ceil(bytes / BYTES_PER_SECOND[format]);
    const most = Math.ceil(bytes / BYTES_PER_SECOND.least);
    tally.extras.audioInput = true;
    // Many of these models count no tokens at all, so a recording must not be refused by a limit on them.
    tally.preamble(0, most * HEARD_TOKENS.most);
    tally.units(
      {
        audioSeconds: likely,
        inputTokens: likely * HEARD_TOKENS.likely,
        outputTokens: likely * WRITTEN_TOKENS.likely,
      },
      { audioSeconds: most },
    );
    return { outputCap: most * WRITTEN_TOKENS.most, choices: 1 };
  },
};

function readSpeech(event: JsonObject, { extras }: AiRequest): EventSummary {
  const tokens = readOpenAiUsage(event.usage, undefined);
  const characters = extras.units?.most.characters ?? 0;
  const usage = tokens && { ...tokens, outputAudioTokens: tokens.outputTokens, characters };
  return { error: errorOf(event), usage, final: true };
}

/** A transcript's usage is in tokens, in seconds, or in both. */
function heardUsage(event: JsonObject): Usage | undefined {
  const reported = objectOf(event.usage);
  const tokens = readOpenAiUsage(reported, undefined);
  const audioSeconds = amountOf(reported.seconds ?? reported.prompt_audio_seconds ?? event.duration);
  return tokens === undefined && audioSeconds === undefined
    ? undefined
    : usageOf({ ...tokens, audioSeconds });
}
