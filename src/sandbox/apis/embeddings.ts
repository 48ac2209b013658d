import { type JsonObject, Prompt } from '../prompt.js';
import { type Api, BadRequest, optionalCount } from './api.js';

const DEFAULT_DIMENSIONS = 8;
const MAX_DIMENSIONS = 3072;
const MAX_INPUTS = 2048;

/** A list of numbers is one input, already cut into tokens. */
function inputsOf({ input }: JsonObject): unknown[] {
  const inputs = Array.isArray(input) && typeof input[0] !== 'number' ? input : [input];
  if (input != null && inputs.length > 0 && inputs.length <= MAX_INPUTS) return inputs;
  throw new BadRequest(`'input' must hold from 1 to ${MAX_INPUTS} texts.`);
}

const dimensionsOf = (body: JsonObject): number =>
  optionalCount(body, 'dimensions', MAX_DIMENSIONS) ?? DEFAULT_DIMENSIONS;

export const embeddings: Api = {
  read(body) {
    dimensionsOf(body);
    return { body, prompt: new Prompt(inputsOf(body)), streamed: false, maxTokens: 0 };
  },

  charge: ({ prompt }) => prompt.roughTokens,

  whole({ call: { body }, model, sizes, reportsUsage }) {
    const dimensions = dimensionsOf(body);
    const vector = new Float32Array(dimensions).fill(1 / Math.sqrt(dimensions));
    const embedding =
      body.encoding_format === 'base64' ? Buffer.from(vector.buffer).toString('base64') : [...vector];
    return {
      object: 'list',
      model,
      data: inputsOf(body).map((_, index) => ({ object: 'embedding', index, embedding })),
      usage: reportsUsage ? { prompt_tokens: sizes.input, total_tokens: sizes.input } : undefined,
    };
  },
};
