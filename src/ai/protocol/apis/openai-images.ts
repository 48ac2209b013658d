import { amountOf, isGiven, objectOf, textOf } from '../json.js';
import type { Tally } from '../tally.js';
import type { AiRequest, JsonObject, Usage, UsagePart } from '../types.js';
import { usageOf } from '../usage.js';
import type { Api, EventSummary, OutputAsked } from './api.js';
import { errorOf, readOpenAiUsage } from './openai-common.js';
import { readChoices } from './output-cap.js';

/** The allowance of output tokens for a picture of up to 1536 x 1024. OpenAI's guide gives 6,240 at `high`. */
const TOKENS_BY_QUALITY = new Map([
  ['low', 1000],
  ['medium', 2500],
  ['high', 8000],
  ['auto', 8000],
]);
const TOKENS_ABOVE_HIGH = 32_000;
const USUAL_PIXELS = 1536 * 1024;
const MAX_GIF_FRAMES = 16;

export const images: Api = {
  name: 'images',
  dialect: 'openai',
  path: /\/images\/(?:generations|edits|variations)$/i,
  contentFields: ['prompt'],
  mediaFields: ['image', 'images', 'mask'],
  takesForm: true,
  responseReader: (request) => (event) => readEvent(event, request),

  readCall(body: JsonObject, tally: Tally): OutputAsked {
    const choices = readChoices([body.n]);
    // A model that is priced by the picture charges for one more if it is `hd`, and one more if it is wide or tall.
    const images =
      (choices ?? 1) * (1 + Number(body.quality === 'hd') + Number(/1792/.test(textOf(body.size) ?? '')));
    const outputTokens = pictureTokens(body);
    tally.units({ images, outputTokens: outputTokens * (choices ?? 1) }, { images });
    if (isGiven(objectOf(body.svg).model))
      tally.otherModel('advisor', objectOf(body.svg).model, choices ?? 1, undefined);
    return { outputCap: outputTokens, choices };
  },
};

/** The allowance for one picture with these settings, which the Images API and the tool of Responses share. */
export function pictureTokens({ quality, size, output_format }: JsonObject): number {
  const [, width = 0, height = 0] = /^(\d{1,5})x(\d{1,5})$/.exec(textOf(size) ?? '')?.map(Number) ?? [];
  const tokens = TOKENS_BY_QUALITY.get(textOf(quality) ?? 'auto') ?? TOKENS_ABOVE_HIGH;
  const frames = output_format === 'gif' ? MAX_GIF_FRAMES : 1;
  return Math.ceil(tokens * Math.max(1, (width * height) / USUAL_PIXELS)) * frames;
}

/** An image model's usage, in which all output is of pictures unless it says how much is text. */
export function readImageUsage(reported: unknown): Usage | undefined {
  const usage = readOpenAiUsage(reported, undefined);
  if (usage === undefined) return undefined;
  const textTokens = amountOf(objectOf(objectOf(reported).output_tokens_details).text_tokens) ?? 0;
  return { ...usage, outputImageTokens: Math.max(0, usage.outputTokens - textTokens) };
}

function readEvent(event: JsonObject, { extras }: AiRequest): EventSummary {
  const drawn = readImageUsage(event.usage);
  const usage = drawn && { ...drawn, images: extras.units?.most.images ?? 0 };
  const svg = readOpenAiUsage(event.svg_usage, undefined);
  if (usage === undefined || svg === undefined) return { error: errorOf(event), usage, final: true };
  const parts: UsagePart[] = [
    { model: undefined, usage },
    { model: textOf(objectOf(event.svg_usage).model), role: 'advisor', usage: svg },
  ];
  return { usage: usageOf({ ...usage, parts }), final: true };
}
