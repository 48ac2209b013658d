import { Prompt } from '../prompt.js';
import { type Api, requiredList } from './api.js';

const DIMENSIONS = 768;

export const vertexEmbeddings: Api = {
  read: (body) => ({
    body,
    prompt: new Prompt(requiredList(body, 'instances')),
    streamed: false,
    maxTokens: 0,
  }),

  /** Each prediction has its own count. The input is divided among them. */
  whole({ call, sizes, reportsUsage }) {
    const values = new Array(DIMENSIONS).fill(1 / Math.sqrt(DIMENSIONS));
    const predictions = requiredList(call.body, 'instances').map((_, index, { length }) => {
      const statistics = { truncated: false, token_count: Math.floor((sizes.input + index) / length) };
      return { embeddings: { values, statistics: reportsUsage ? statistics : undefined } };
    });
    return { predictions };
  },
};
