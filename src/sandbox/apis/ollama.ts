import { isJsonObject, Prompt } from '../prompt.js';
import { type Answer, type Api, textOf } from './api.js';

function piece({ model, call }: Answer, text: string): object {
  return call.body.messages
    ? { model, message: { role: 'assistant', content: text } }
    : { model, response: text };
}

function last(answer: Answer, text: string): object {
  const { sizes, capped, reportsUsage } = answer;
  const usage = reportsUsage && { prompt_eval_count: sizes.input, eval_count: sizes.output };
  return { ...piece(answer, text), done: true, done_reason: capped ? 'length' : 'stop', ...usage };
}

const jsonLine = (data: object): string => `${JSON.stringify(data)}\n`;

/** `/api/chat` and `/api/generate`, which stream unless they are told not to. */
export const ollama: Api = {
  read(body) {
    const cap = isJsonObject(body.options) ? Number(body.options.num_predict) : 0;
    const prompt = new Prompt([body.system, body.messages ?? body.prompt].flat(), body.tools);
    return { body, prompt, streamed: body.stream !== false, maxTokens: cap > 0 ? cap : undefined };
  },

  whole: (answer) => last(answer, textOf(answer)),

  stream: (answer) => ({
    contentType: 'application/x-ndjson',
    opening: () => '',
    tokens: (from, to) => jsonLine({ ...piece(answer, textOf(answer, from, to)), done: false }),
    closing: () => jsonLine(last(answer, '')),
    error: () => jsonLine({ error: 'The server is overloaded.' }),
  }),
};

export const ollamaEmbed: Api = {
  read: (body) => ({ body, prompt: new Prompt([body.input].flat()), streamed: false, maxTokens: 0 }),

  whole: ({ model, call, sizes, reportsUsage }) => ({
    model,
    embeddings: [call.body.input].flat().map(() => [0.6, 0.8]),
    prompt_eval_count: reportsUsage ? sizes.input : undefined,
  }),
};
