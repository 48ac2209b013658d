import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import { estimate } from '../../../src/ai/protocol/estimate.js';
import { addText, emptySize } from '../../../src/ai/protocol/text-size.js';
import { chat, claude, GENERATE, HELLO, post, RESPONSES } from './support.js';
import { SAMPLE_TEXTS } from './texts.js';

const BASE64 = 'QUJD'.repeat(250_000);
const said = (content) => [{ role: 'user', content }];

it.each(SAMPLE_TEXTS)('is within a quarter of o200k_base for $name', ({ text, tokens }) => {
  const { inputTokens, maxInputTokens } = estimate(text);
  expect(inputTokens / tokens).toBeGreaterThan(0.75);
  expect(inputTokens / tokens).toBeLessThan(1.25);
  expect(maxInputTokens).toBeGreaterThan(tokens);
});

it("charges OpenAI's rate limit a quarter of the bytes and one a message, and nothing for tools", () => {
  const messages = [...said('ก'.repeat(400)), ...said('😀'.repeat(100))];
  const tools = [{ type: 'function', function: { name: 'f', description: 'word '.repeat(500) } }];
  expect(chat({ messages }).estimate.rateLimitTokens).toBe(402);
  expect(chat({ messages, tools }).estimate.rateLimitTokens).toBe(402);
  expect(
    chat({ messages, tools }).estimate.inputTokens - chat({ messages }).estimate.inputTokens,
  ).toBeGreaterThan(500);
});

describe('a long text', () => {
  const sizeOf = (text) => {
    const size = emptySize();
    addText(size, text);
    return size;
  };
  const texts = [...SAMPLE_TEXTS.map(({ text }) => `${text}\n`), 'A supercalifragilistic ไทย 😀 é, 12\n'];

  it.each([30, 1000])('is close to the sum of its parts, with %d of each kind in a row', (times) => {
    const size = sizeOf(texts.map((text) => text.repeat(times)).join(''));
    const sumOf = (field) => times * texts.reduce((sum, text) => sum + sizeOf(text)[field], 0);
    expect(Math.abs(size.likelyTokens / sumOf('likelyTokens') - 1)).toBeLessThan(0.03);
    expect(size.utf8Bytes).toBe(times * Buffer.byteLength(texts.join('')));
    expect(size.maxTokens).toBeGreaterThanOrEqual(sumOf('maxTokens'));
  });

  const words = (length) => 'some plain words '.repeat(length).slice(0, length);

  it.each([496, 512, 1024, 1984, 3968, 4096])(
    'is within a tenth for a table with rows of %d characters',
    (width) => {
      const row = `${'7f,'.repeat(width).slice(0, width / 2)}${words(width / 2 - 1)}\n`;
      const { likelyTokens } = sizeOf(row.repeat(1000));
      expect(Math.abs(likelyTokens / (1000 * sizeOf(row).likelyTokens) - 1)).toBeLessThan(0.1);
    },
  );

  it.each(['中文', '  '])('is within a tenth for many messages with "%s" in the middle of each', (middle) => {
    const message = words(1000) + middle.repeat(100) + words(1000);
    const { inputTokens } = estimate({ model: 'text-embedding-3-small', input: Array(200).fill(message) });
    expect(Math.abs(inputTokens / (200 * sizeOf(message).likelyTokens) - 1)).toBeLessThan(0.1);
  });

  it('keeps its bound, whatever lies between the runs that are read', () => {
    const part = fc.tuple(fc.constantFrom(' a', '\x01', '😀', '\ud83d', 'ก'), fc.nat(9000));
    fc.assert(
      fc.property(fc.array(part), (parts) => {
        const text = parts.map(([unit, times]) => unit.repeat(times)).join('');
        const wordCount = text.split(' a').length - 1;
        expect(sizeOf(text).maxTokens).toBeGreaterThanOrEqual(Buffer.byteLength(text) - wordCount);
      }),
      { seed: 1, numRuns: 50 },
    );
  });
});

it('bounds any text by its bytes, less one for each space before a letter', () => {
  const text = fc.string({
    unit: fc.oneof(fc.string({ unit: 'binary', maxLength: 1 }), fc.constantFrom(' ', 'a', '\ud83d')),
  });
  fc.assert(
    fc.property(text, (prompt) => {
      const least = Buffer.byteLength(prompt) - (prompt.match(/ [a-zA-Z]/g)?.length ?? 0);
      expect(estimate({ prompt }).maxInputTokens).toBeGreaterThanOrEqual(least);
    }),
    { seed: 1, numRuns: 500 },
  );
});

it('counts token ids as tokens', () => {
  expect(estimate({ model: 'text-embedding-3-small', input: [[9001, 9002], [9003]] })).toMatchObject({
    inputTokens: 3,
    maxInputTokens: 3,
  });
});

describe('attachments', () => {
  const url = `data:image/png;base64,${BASE64}`;

  it.each([
    ['chat', chat({ messages: said([{ type: 'image_url', image_url: { url } }]) }), 765],
    [
      'Responses',
      post(RESPONSES, { model: 'm', input: said([{ type: 'input_image', image_url: url }]) }),
      765,
    ],
    [
      'an Anthropic tool result',
      claude({
        messages: said([
          { type: 'tool_result', content: [{ type: 'image', source: { type: 'base64', data: BASE64 } }] },
        ]),
      }),
      1600,
    ],
    [
      'Gemini',
      post(GENERATE, { contents: { parts: [{ inline_data: { mime_type: 'image/png', data: BASE64 } }] } }),
      1120,
    ],
  ])('counts a picture in %s as a picture', (_, { estimate }, tokens) => {
    expect(estimate.images).toBe(1);
    expect(estimate.inputTokens).toBeGreaterThanOrEqual(tokens);
    expect(estimate.inputTokens).toBeLessThan(tokens + 20);
    expect(estimate.maxInputTokens).toBeLessThan(13_000);
  });

  it('counts a PDF by its pages and a recording by its likely length', () => {
    const data = btoa(`%PDF /Type /Pages ${'/Type /Page '.repeat(4)}${'x'.repeat(1e6)}`);
    const pdf = chat({
      messages: said([{ type: 'file', file: { file_data: `data:application/pdf;base64,${data}` } }]),
    });
    expect(pdf.estimate.inputTokens).toBeCloseTo(6000, -2);
    const asPicture = chat({
      messages: said([{ type: 'image_url', image_url: { url: `data:application/pdf;base64,${data}` } }]),
    });
    expect(asPicture.estimate).toMatchObject({ images: 0, inputTokens: pdf.estimate.inputTokens });
    const audio = chat({ messages: said([{ type: 'input_audio', input_audio: { data: BASE64 } }]) });
    expect(audio.estimate.inputTokens).toBeLessThan(1000);
    expect(audio.extras.audioInput).toBe(true);
  });

  it.each([
    ['as a data URL', chat({ messages: said(url) })],
    ['beside a picture', chat({ messages: said([{ type: 'image_url', image_url: 'x', text: BASE64 }]) })],
    ['in a schema', chat({ tools: [{ function: { parameters: { image_url: { url } } } }] })],
    ['in an unknown field', chat({ documents: [BASE64] })],
    ['as a role', chat({ messages: [{ role: BASE64 }] })],
    [
      'in a tool call',
      claude({ messages: said([{ input: { type: 'image', source: { type: 'base64', data: BASE64 } } }]) }),
    ],
    [
      'as a text document',
      claude({ messages: said([{ type: 'document', source: { type: 'text', data: BASE64 } }]) }),
    ],
  ])('does not lose text hidden %s', (_, request) => {
    expect(request.estimate.maxInputTokens).toBeGreaterThan(BASE64.length);
  });
});

it('takes a body as an object or as JSON, and says what else it wants', () => {
  const body = { model: 'gpt-4.1', messages: HELLO };
  expect(estimate(body)).toEqual(chat().estimate);
  expect(estimate(JSON.stringify(body))).toEqual(chat().estimate);
  expect(() => estimate({ mesages: HELLO })).toThrow(/request with messages/);
});
