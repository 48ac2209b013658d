// What the canned provider answers, in the forms that the real ones use.
const WORDS = 'The lease is settled once ,\n so that "nothing" is counted twice .'.split(' ');
const THAI_WORDS = 'เมื่อคืน นี้ น้ำ ใน แม่น้ำ ขึ้น สูง มาก'.split(' ');

const wordsOf = (count: number, words = WORDS) =>
  Array.from({ length: count }, (_, index) => ` ${words[index % words.length]}`);
const data = (event: object) => `data: ${JSON.stringify(event)}\n\n`;
const named = (event: { type: string; [field: string]: unknown }) => `event: ${event.type}\n${data(event)}`;

const CHAT = { id: 'chatcmpl-B9MBs8CjcvOU2jLn4n570S5qMJKcT', created: 1741569952, model: 'gpt-4.1' };
const CHAT_USAGE = { prompt_tokens: 12, completion_tokens: 4, total_tokens: 16 };

function chatEvents(words: string[]) {
  const head = { ...CHAT, object: 'chat.completion.chunk', system_fingerprint: 'fp_44709d6fcb' };
  const chunk = (delta: object, finish_reason: string | null = null) =>
    data({ ...head, choices: [{ index: 0, delta, logprobs: null, finish_reason }], usage: null });
  return [
    chunk({ role: 'assistant', content: '' }),
    ...words.map((content) => chunk({ content })),
    chunk({}, 'stop'),
    data({ ...head, choices: [], usage: CHAT_USAGE }),
    'data: [DONE]\n\n',
  ];
}

function messagesEvents(words: string[]) {
  const usage = { input_tokens: 12, cache_read_input_tokens: 90, output_tokens: 1 };
  return [
    { type: 'message_start', message: { id: 'msg_1', type: 'message', content: [], usage } },
    { type: 'content_block_start', index: 0, content_block: { type: 'text', text: '' } },
    ...words.map((text) => ({ type: 'content_block_delta', index: 0, delta: { type: 'text_delta', text } })),
    { type: 'content_block_stop', index: 0 },
    { type: 'message_delta', delta: { stop_reason: 'end_turn' }, usage: { output_tokens: words.length } },
    { type: 'message_stop' },
  ].map(named);
}

function responsesEvents(words: string[]) {
  const place = { item_id: 'msg_1', output_index: 0, content_index: 0 };
  const text = words.join('');
  const output = [{ type: 'message', role: 'assistant', content: [{ type: 'output_text', text }] }];
  const usage = { input_tokens: 12, output_tokens: words.length };
  return [
    { type: 'response.created', response: { id: 'resp_1', status: 'in_progress', output: [], usage: null } },
    ...words.map((delta) => ({ type: 'response.output_text.delta', ...place, delta, logprobs: [] })),
    { type: 'response.output_text.done', ...place, text },
    { type: 'response.completed', response: { id: 'resp_1', status: 'completed', output, usage } },
  ].map(named);
}

/** Gemini repeats its usage in every event. */
function geminiEvents(words: string[]) {
  return words.map((text, index) => {
    const finishReason = index === words.length - 1 ? 'STOP' : undefined;
    return data({
      candidates: [{ content: { parts: [{ text }], role: 'model' }, finishReason, index: 0 }],
      usageMetadata: { promptTokenCount: 12, candidatesTokenCount: index + 1, totalTokenCount: index + 13 },
      modelVersion: 'gemini-2.5-flash',
    });
  });
}

const vector = Array.from({ length: 1536 }, (_, index) => Number((Math.sin(index) / 20).toFixed(9)));

export interface Answer {
  /** A whole body of JSON, or the events of a stream. */
  body: object | string[];
  /** The time from one event to the next. Without it, all are written at once. */
  gapMs?: number;
  /** The stream never ends, but repeats its events. */
  repeats?: boolean;
}

const [, ONE_WORD] = chatEvents(wordsOf(1));

export const ANSWERS = {
  chat: {
    body: {
      ...CHAT,
      object: 'chat.completion',
      choices: [{ index: 0, message: { role: 'assistant', content: 'Hello there.' }, finish_reason: 'stop' }],
      usage: CHAT_USAGE,
    },
  },
  embeddings: {
    body: {
      data: Array.from({ length: 16 }, (_, index) => ({ object: 'embedding', index, embedding: vector })),
      usage: { prompt_tokens: 3000, total_tokens: 3000 },
    },
  },
  chatStream: { body: chatEvents(wordsOf(300)) },
  thaiStream: { body: chatEvents(wordsOf(300, THAI_WORDS)) },
  spacedStream: { body: chatEvents(wordsOf(50)), gapMs: 5 },
  messagesStream: { body: messagesEvents(wordsOf(300)) },
  responsesStream: { body: responsesEvents(wordsOf(300)) },
  geminiStream: { body: geminiEvents(wordsOf(300)) },
  steady: { body: [ONE_WORD.repeat(4)], gapMs: 500, repeats: true },
  flood: { body: [ONE_WORD.repeat(1800)], gapMs: 500, repeats: true },
} satisfies Record<string, Answer>;
