import { errorResponse } from '../error-responses.js';
import { isJsonObject, Prompt } from '../prompt.js';
import { type Answer, type Api, dataEvent, optionalCount, requiredList, textOf } from './api.js';

const MAX_CHOICES = 128;

function envelope({ id, createdSeconds, model }: Answer, object: string): object {
  return { id: `chatcmpl-${id}`, object, created: createdSeconds, model };
}

function choices({ call }: Answer, fields: object): object[] {
  return Array.from({ length: call.choices ?? 1 }, (_, index) => ({ index, logprobs: null, ...fields }));
}

function usage({ sizes, call: { choices = 1 } }: Answer): object {
  return {
    prompt_tokens: sizes.input,
    completion_tokens: sizes.output * choices,
    total_tokens: sizes.input + sizes.output * choices,
    prompt_tokens_details: { cached_tokens: sizes.cacheRead, cache_write_tokens: sizes.cacheWrite },
    completion_tokens_details: { reasoning_tokens: sizes.thinking * choices },
  };
}

const finishReason = ({ capped }: Answer): string => (capped ? 'length' : 'stop');

export const chat: Api = {
  caching: 'automatic',

  read: (body) => ({
    body,
    prompt: new Prompt(requiredList(body, 'messages'), body.tools),
    streamed: body.stream === true,
    maxTokens: optionalCount(body, 'max_completion_tokens') ?? optionalCount(body, 'max_tokens'),
    choices: optionalCount(body, 'n', MAX_CHOICES),
    thinks: body.reasoning_effort != null,
  }),

  charge: ({ prompt }) => prompt.roughTokens,

  whole: (answer) => ({
    ...envelope(answer, 'chat.completion'),
    choices: choices(answer, {
      message: { role: 'assistant', content: textOf(answer), refusal: null },
      finish_reason: finishReason(answer),
    }),
    usage: answer.reportsUsage ? usage(answer) : undefined,
  }),

  stream(answer) {
    const options = answer.call.body.stream_options;
    const policy = answer.reportsUsage ? answer.streamUsage : 'never';
    const asked = policy === 'when-asked' && isJsonObject(options) && options.include_usage === true;
    const chunk = (fields: object): string =>
      dataEvent({ ...envelope(answer, 'chat.completion.chunk'), usage: asked ? null : undefined, ...fields });
    const delta = (delta: object): string =>
      chunk({ choices: choices(answer, { delta, finish_reason: null }) });
    return {
      opening: () => delta({ role: 'assistant', content: '' }),
      tokens: (from, to) => (to > answer.sizes.thinking ? delta({ content: textOf(answer, from, to) }) : ''),
      closing() {
        const last = { choices: choices(answer, { delta: {}, finish_reason: finishReason(answer) }) };
        return chunk(policy === 'always' ? { ...last, usage: usage(answer) } : last);
      },
      usage: () => `${asked ? chunk({ choices: [], usage: usage(answer) }) : ''}data: [DONE]\n\n`,
      error: () =>
        dataEvent(
          errorResponse('openai', 503, 'The server is overloaded.', { code: 'server_is_overloaded' }).body,
        ),
    };
  },
};
