import fc from 'fast-check';
import { expect, test } from 'vitest';
import { maskingSecrets } from '../../src/ai/call/key-mask.js';

const LONG = 'sk-proj/0123456789abcdef';
const stars = ({ length }) => '*'.repeat(length);

/** What is passed on after each piece of a 200, and at its end. */
function relay(key: string, pieces: string[], { type = 'application/json', headers = {} } = {}) {
  const passed: Uint8Array[][] = [];
  const receiver = { onHead() {}, onData: (chunk) => passed.at(-1).push(chunk), onEnd() {}, onError() {} };
  const mask = maskingSecrets(key, new Map(Object.entries(headers)), receiver);
  mask.onHead(200, { 'content-type': type });
  for (const piece of pieces) {
    passed.push([]);
    mask.onData(Buffer.from(piece));
  }
  passed.push([]);
  mask.onEnd();
  return passed.map((chunks) => Buffer.concat(chunks).toString());
}

test.each([
  [LONG, `{"message":"Bad key ${LONG}${LONG}, or sk-proj`],
  ['short', '{"error":{"message":"Bad key short"}}'],
  ['short', 'data: {}\n\nevent: error\ndata: short is bad\n\n'],
  ['short', 'data: {"type":"response.failed","message":"short"}\n\n'],
  ['short', '<html>short</html>'],
])('the key %s is blanked out of an error in a 200, wherever that is split', (key, body) => {
  for (let at = 1; at < body.length; at++)
    expect(relay(key, [body.slice(0, at), body.slice(at)]).join('')).toBe(body.replaceAll(key, stars(key)));
});

test('a key is blanked where JSON escapes its slash', () => {
  const escaped = LONG.replace('/', '\\/');
  expect(relay(LONG, [`"${escaped}"`]).join('')).toBe(`"${stars(escaped)}"`);
});

test.each(['', 'Bearer '])('the empty key %j blanks nothing', (key) => {
  const body = '{"error":{"message":"No key"}}';
  expect(relay(key, [body]).join('')).toBe(body);
});

test('a whole event is not held back', () => {
  const events = ['data: {"text":"sk-"}\n\n', 'data: [DONE]\n\n'];
  expect(relay(LONG, events)).toEqual([...events, '']);
});

test('a short key and the words of headers stay in what a model wrote, and in a download', () => {
  const headers = { 'x-title': 'Marketing' };
  const answer = JSON.stringify({ error: null, text: '{"error": "ollama"} for Marketing' });
  expect(relay('ollama', [answer], { headers }).join('')).toBe(answer);
  const file = '{"error":"ollama"}';
  expect(relay('ollama', [file], { type: 'application/octet-stream' }).join('')).toBe(file);
});

test('a key is blanked among near misses of it, however they are split', () => {
  const key = 'abab-abab-abab-ab';
  const piece = fc.oneof(
    fc.nat(key.length).map((end) => key.slice(0, end)),
    fc.constantFrom(key, ' '),
  );
  const bodies = fc.array(piece).map((pieces) => pieces.join(''));
  fc.assert(
    fc.property(bodies, fc.nat(100), (body, at) => {
      expect(relay(key, [body.slice(0, at), body.slice(at)]).join('')).toBe(body.replaceAll(key, stars(key)));
    }),
    { seed: 1 },
  );
});
