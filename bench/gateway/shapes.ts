// The calls that are timed through the gateway and through `pacedFetch`.
import { readdirSync, readFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { dirname, join } from 'node:path';
import { SAMPLE_TEXTS } from '../../test/ai/protocol/texts.js';
import type { ANSWERS } from '../support/answers.js';
import { CALL, CHAT } from './rig.js';

export interface Shape {
  title: string;
  path: string;
  body: object;
  answer: keyof typeof ANSWERS;
}

/** Real code, with its quotes, line breaks and odd characters outside ASCII. */
const folder = join(dirname(createRequire(import.meta.url).resolve('undici')), 'lib/web');
const CODE = readdirSync(folder, { recursive: true, encoding: 'utf8' })
  .filter((name) => name.endsWith('.js'))
  .sort()
  .map((name) => readFileSync(join(folder, name), 'utf8'))
  .join('');
const [ENGLISH, THAI, CHINESE] = SAMPLE_TEXTS.map(({ text }) => text);

const listOf = <Item>(length: number, itemAt: (index: number) => Item) =>
  Array.from({ length }, (_, index) => itemAt(index));
const fileAt = (index: number) => CODE.slice(7000 * index, 7000 * (index + 1));
const parameters = {
  type: 'object',
  properties: Object.fromEntries(
    listOf(6, (index) => [`option_${index}`, { type: 'string', description: ENGLISH.slice(0, 60) }]),
  ),
  required: ['option_0'],
};
const toolAt = (index: number) => ({ name: `tool_${index}`, description: ENGLISH });
const chatTools = (count: number) =>
  listOf(count, (index) => ({ type: 'function', function: { ...toolAt(index), parameters } }));

/** Fifty times over, the agent has asked for a file and been given it. */
const chatTurns = listOf(50, (index) => {
  const call = { name: 'tool_0', arguments: JSON.stringify({ path: `lib/${index}.js` }) };
  return [
    {
      role: 'assistant',
      content: ENGLISH,
      tool_calls: [{ id: `call_${index}`, type: 'function', function: call }],
    },
    { role: 'tool', tool_call_id: `call_${index}`, content: fileAt(index) },
  ];
}).flat();
const claudeTurns = listOf(50, (index) => {
  const use = { type: 'tool_use', id: `toolu_${index}`, name: 'tool_0', input: { path: `lib/${index}.js` } };
  return [
    { role: 'assistant', content: [{ type: 'text', text: ENGLISH }, use] },
    { role: 'user', content: [{ type: 'tool_result', tool_use_id: use.id, content: fileAt(index) }] },
  ];
}).flat();
const picture = `data:image/png;base64,${Buffer.from(CODE.repeat(2).slice(0, 750_000)).toString('base64')}`;

const chat = (title: string, fields: object, answer: Shape['answer'] = 'chat'): Shape => ({
  title,
  path: CHAT,
  body: { ...CALL, ...fields },
  answer,
});
const saying = (content: unknown) => ({ messages: [{ role: 'user', content }] });

export const SHAPES: Record<string, Shape> = {
  small: chat('A small call', {}),
  agent: chat("A coding agent's prompt, 100 messages and 400 kB", {
    messages: chatTurns,
    tools: chatTools(12),
  }),
  stream: chat('A stream of 300 events', { stream: true }, 'chatStream'),
  spaced: chat('A stream of 50 events, 5 ms apart', { stream: true }, 'spacedStream'),
  agentStream: chat(
    "The agent's prompt, with a stream of 300 events",
    { messages: chatTurns, tools: chatTools(12), stream: true },
    'chatStream',
  ),
  anthropic: {
    title: "The same in Anthropic's API",
    path: '/v1/messages',
    body: {
      model: 'claude-sonnet-4-5',
      max_tokens: 32_000,
      stream: true,
      system: [{ type: 'text', text: ENGLISH.repeat(20), cache_control: { type: 'ephemeral' } }],
      messages: claudeTurns,
      tools: listOf(12, (index) => ({ ...toolAt(index), input_schema: parameters })),
    },
    answer: 'messagesStream',
  },
  responses: {
    title: 'A stream of 300 events, in the Responses API',
    path: '/v1/responses',
    body: { model: 'gpt-4.1', max_output_tokens: 500, stream: true, store: false, input: ENGLISH },
    answer: 'responsesStream',
  },
  gemini: {
    title: "A stream of 300 events, in Gemini's API",
    path: '/v1beta/models/gemini-2.5-flash:streamGenerateContent?alt=sse',
    body: { contents: [{ role: 'user', parts: [{ text: ENGLISH }] }] },
    answer: 'geminiStream',
  },
  thai: chat(
    '100 kB of Thai and Chinese, with a stream of 300 events',
    { ...saying((THAI + CHINESE).repeat(180)), stream: true },
    'thaiStream',
  ),
  image: chat('A picture of 1 MB', saying([{ type: 'image_url', image_url: { url: picture } }])),
  tools: chat('100 tools, 90 kB', { tools: chatTools(100) }),
  embeddings: {
    title: '16 embeddings, as 320 kB of numbers',
    path: '/v1/embeddings',
    body: { model: 'text-embedding-3-small', input: listOf(16, () => ENGLISH.repeat(5)) },
    answer: 'embeddings',
  },
};

/** The rows that a list such as `small,agent` names, or with `all`, every one. */
export function chosen<Row>(rows: Record<string, Row>, list: string) {
  return (list === 'all' ? Object.keys(rows) : list.split(',')).map((name) => {
    if (!Object.hasOwn(rows, name)) throw new Error(`The rows are ${Object.keys(rows).join(', ')}`);
    return rows[name];
  });
}
