import { isJsonObject, type JsonObject, Prompt } from '../prompt.js';
import {
  type Answer,
  type Api,
  BadRequest,
  namedEvent,
  optionalCount,
  requiredList,
  textOf,
  words,
} from './api.js';

const SIGNATURE = 'sandbox';

export function anthropicPrompt(body: JsonObject): Prompt {
  const prompt = new Prompt([body.system, ...requiredList(body, 'messages')], body.tools);
  // At the top level, `cache_control` marks the end of the prompt.
  if (body.cache_control) prompt.marks.push(prompt.text.length);
  return prompt;
}

/** `input_tokens` leaves out what the cache read or wrote. */
function usage({ sizes, reportsUsage }: Answer, outputTokens: number): object | undefined {
  if (!reportsUsage) return undefined;
  return {
    input_tokens: sizes.input - sizes.cacheRead - sizes.cacheWrite,
    cache_creation_input_tokens: sizes.cacheWrite,
    cache_read_input_tokens: sizes.cacheRead,
    cache_creation: { ephemeral_5m_input_tokens: sizes.cacheWrite, ephemeral_1h_input_tokens: 0 },
    output_tokens: outputTokens,
    output_tokens_details: { thinking_tokens: Math.min(outputTokens, sizes.thinking) },
  };
}

function envelope({ id, model }: Answer): object {
  return {
    id: `msg_${id}`,
    type: 'message',
    role: 'assistant',
    model,
    stop_reason: null,
    stop_sequence: null,
  };
}

const stopReason = ({ capped }: Answer): string => (capped ? 'max_tokens' : 'end_turn');

export const messages: Api = {
  caching: 'marked',

  read(body) {
    // A cap of 0 only fills the cache.
    const maxTokens = body.max_tokens === 0 ? 0 : optionalCount(body, 'max_tokens');
    if (maxTokens === undefined) throw new BadRequest('max_tokens: Field required');
    const thinks = isJsonObject(body.thinking) && body.thinking.type !== 'disabled';
    return { body, prompt: anthropicPrompt(body), streamed: body.stream === true, maxTokens, thinks };
  },

  charge: (_, sizes) => sizes.input - sizes.cacheRead,

  whole(answer) {
    const { thinking, output } = answer.sizes;
    const thoughts = thinking
      ? [{ type: 'thinking', thinking: words(0, thinking), signature: SIGNATURE }]
      : [];
    return {
      ...envelope(answer),
      content: [...thoughts, { type: 'text', text: textOf(answer) }],
      stop_reason: stopReason(answer),
      usage: usage(answer, output),
    };
  },

  stream(answer) {
    const { thinking, output } = answer.sizes;
    const textIndex = thinking ? 1 : 0;
    const start = (index: number, block: object): string =>
      namedEvent('content_block_start', { index, content_block: block });
    const delta = (index: number, delta: object): string =>
      namedEvent('content_block_delta', { index, delta });
    const stop = (index: number): string => namedEvent('content_block_stop', { index });
    const startText = start(textIndex, { type: 'text', text: '' });
    return {
      opening: () =>
        namedEvent('message_start', {
          message: { ...envelope(answer), content: [], usage: usage(answer, Math.min(1, output)) },
        }) +
        (thinking ? start(0, { type: 'thinking', thinking: '', signature: '' }) : startText) +
        namedEvent('ping'),
      tokens(from, to) {
        let events = '';
        if (from < thinking) {
          events += delta(0, { type: 'thinking_delta', thinking: words(from, Math.min(to, thinking)) });
          if (to >= thinking)
            events += delta(0, { type: 'signature_delta', signature: SIGNATURE }) + stop(0) + startText;
        }
        if (to > thinking) events += delta(textIndex, { type: 'text_delta', text: textOf(answer, from, to) });
        return events;
      },
      closing: () =>
        stop(textIndex) +
        namedEvent('message_delta', {
          delta: { stop_reason: stopReason(answer), stop_sequence: null },
          usage: usage(answer, output),
        }) +
        namedEvent('message_stop'),
      error: () => namedEvent('error', { error: { type: 'overloaded_error', message: 'Overloaded' } }),
    };
  },
};
