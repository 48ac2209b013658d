import { errorResponse } from '../error-responses.js';
import { isJsonObject, type JsonObject, Prompt } from '../prompt.js';
import { type Answer, type Api, optionalCount, requiredList, type StreamFormat, textOf } from './api.js';

const MAX_CANDIDATES = 8;

export function geminiPrompt(body: JsonObject): Prompt {
  const request = isJsonObject(body.generateContentRequest) ? body.generateContentRequest : body;
  const system = request.systemInstruction ?? request.system_instruction;
  return new Prompt([system, ...requiredList(request, 'contents')], request.tools);
}

/** A span of the answer, with the usage so far. Thoughts are counted apart from the candidates. */
function piece(answer: Answer, from: number, to: number): object {
  const {
    sizes,
    call: { choices = 1 },
  } = answer;
  const finishReason = to < sizes.output ? undefined : answer.capped ? 'MAX_TOKENS' : 'STOP';
  const content = { role: 'model', parts: [{ text: textOf(answer, from, to) }] };
  const usageMetadata = {
    promptTokenCount: sizes.input,
    cachedContentTokenCount: sizes.cacheRead || undefined,
    candidatesTokenCount: (to - sizes.thinking) * choices,
    thoughtsTokenCount: sizes.thinking * choices || undefined,
    totalTokenCount: sizes.input + to * choices,
  };
  return {
    candidates: Array.from({ length: choices }, (_, index) => ({ content, finishReason, index })),
    usageMetadata: answer.reportsUsage ? usageMetadata : undefined,
    modelVersion: answer.model,
    responseId: answer.id,
  };
}

const overloaded = (): unknown => errorResponse('gemini', 503, 'The model is overloaded.').body;

/** `frame` wraps each piece, and is told of the last. */
function streamOf(answer: Answer, frame: (data: unknown, last: boolean) => string): StreamFormat {
  const { thinking, output } = answer.sizes;
  let sent = 0;
  return {
    opening: () => '',
    tokens(from, to) {
      if (to <= thinking || to === output) return '';
      sent = to;
      return frame(piece(answer, from, to), false);
    },
    closing: () => frame(piece(answer, sent, output), true),
    error: () => frame(overloaded(), true),
  };
}

function asEvents(answer: Answer): StreamFormat {
  return streamOf(answer, (data) => `data: ${JSON.stringify(data)}\r\n\r\n`);
}

function asArray(answer: Answer): StreamFormat {
  let pieces = 0;
  const frame = (data: unknown, last: boolean): string =>
    `${pieces++ === 0 ? '[' : ',\r\n'}${JSON.stringify(data)}${last ? ']' : ''}`;
  return { ...streamOf(answer, frame), contentType: 'application/json' };
}

/** Gemini streams by its path, and sends events only under `?alt=sse`. */
function gemini(stream?: Api['stream']): Api {
  return {
    caching: 'automatic',

    read(body) {
      const given = body.generationConfig ?? body.generation_config;
      const config = isJsonObject(given) ? given : {};
      return {
        body,
        prompt: geminiPrompt(body),
        streamed: stream !== undefined,
        maxTokens: optionalCount(config, 'maxOutputTokens') ?? optionalCount(config, 'max_output_tokens'),
        choices: optionalCount(config, 'candidateCount', MAX_CANDIDATES),
        thinks: isJsonObject(config.thinkingConfig) && config.thinkingConfig.thinkingBudget !== 0,
      };
    },
    whole: (answer) => piece(answer, 0, answer.sizes.output),
    stream,
  };
}

export const generateContent = gemini();
export const streamContentAsEvents = gemini(asEvents);
export const streamContentAsArray = gemini(asArray);
