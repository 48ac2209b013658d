// A serverless host may freeze the process as soon as the caller is done, so the charge must be stored by then.

import { join } from 'node:path';
import Anthropic from '@anthropic-ai/sdk';
import OpenAI from 'openai';
import { budget, memoryStore } from 'tokenweir';
import { paced } from 'tokenweir/ai';
import { redisStore } from 'tokenweir/redis';
import { sqliteStore } from 'tokenweir/sqlite';
import { createSandbox, manualClock } from 'tokenweir/testing';
import { describe, expect, it, onTestFinished } from 'vitest';
import { tempFolder } from '../../support/folder.js';
import { describeRedis, startRedis } from '../../support/redis.js';
import { CHAT_URL, chatInit, rig, START_MS } from './rig.js';

const limits = { spend: budget({ limit: 10 }) };
const prices = { '*': { input: 2, output: 8, maxOutputTokens: 100_000 } };
const messages = [{ role: 'user', content: 'Hello' }];
const chat = { model: 'gpt-4.1', messages };

/** A store whose ledgers have these members in place of their own. */
function withLedger(store, members) {
  const ledger = (...args) => {
    const own = store.ledger(...args);
    const changed = members(own);
    return new Proxy(own, { get: (_, name) => (name in changed ? changed[name] : own[name]?.bind(own)) });
  };
  return { ledger, close: () => store.close() };
}

/** Reads up to an event, and does nothing more with the stream. */
async function readUntil(stream, isLast) {
  const events = (await stream)[Symbol.asyncIterator]();
  while (!isLast((await events.next()).value));
}

const endings = {
  'reads a whole answer': ({ openai }) => openai.chat.completions.create(chat),
  'reads the announced length': async ({ fetch }) => {
    const { body, headers } = await fetch(CHAT_URL, chatInit());
    let left = Number(headers.get('content-length'));
    expect(left).toBeGreaterThan(0);
    await readUntil(body, (chunk) => {
      left -= chunk.length;
      return left === 0;
    });
  },
  "sees a chat's finish_reason": ({ openai }) =>
    readUntil(
      openai.chat.completions.create({ ...chat, stream: true }),
      (chunk) => chunk.choices[0].finish_reason,
    ),
  'sees response.completed': ({ openai }) =>
    readUntil(
      openai.responses.create({ model: 'gpt-4.1', input: 'Hello', stream: true }),
      ({ type }) => type === 'response.completed',
    ),
  'sees message_stop': ({ anthropic }) =>
    readUntil(
      anthropic.messages.create({ model: 'claude', max_tokens: 1000, messages, stream: true }),
      ({ type }) => type === 'message_stop',
    ),
  'cancels a stream': async ({ fetch }) => {
    for await (const _ of (await fetch(CHAT_URL, chatInit({ stream: true }))).body) break;
  },
  'aborts a stream': async ({ fetch }) => {
    const leaving = new AbortController();
    const response = await fetch(CHAT_URL, chatInit({ stream: true, signal: leaving.signal }));
    leaving.abort();
    await expect(response.text()).rejects.toThrow('aborted');
  },
  'reads an error': ({ openai, sandbox }) => {
    sandbox.configure({ faults: [400] });
    return expect(openai.chat.completions.create(chat)).rejects.toMatchObject({ status: 400 });
  },
};

async function expectStoredAtEachEnding(real) {
  onTestFinished(() => real.close());
  const stored = [];
  const store = withLedger(real, (ledger) => ({
    settle: (key, ...rest) =>
      ledger.settle(key, ...rest).then(() => key.startsWith('money') && stored.push(key)),
  }));
  const sandbox = createSandbox({ firstTokenMs: 0, perTokenMs: 2, usageDelayMs: 10, sizes: { output: 20 } });
  // This clock stands still, so that a slow store is waited for as long as it takes.
  const clock = manualClock(START_MS);
  const options = { ...paced({ store, clock, limits, prices, fetch: sandbox.fetch }), apiKey: 'sk-test' };
  const openai = new OpenAI({ ...options, baseURL: `${sandbox.url}/v1` });
  const anthropic = new Anthropic({ ...options, baseURL: sandbox.url });
  for (const [name, ending] of Object.entries(endings)) {
    await ending({ openai, anthropic, sandbox, fetch: options.fetch });
    expect(stored.splice(0), `when a caller ${name}`).toHaveLength(1);
  }
}

it('has stored the charge in SQLite by the time that the caller is done', async () => {
  const folder = tempFolder();
  await expectStoredAtEachEnding(sqliteStore({ path: join(folder, 'usage.db') }));
});

describeRedis('on Redis', () => {
  it('has stored the charge by the time that the caller is done', async () => {
    const redis = await startRedis();
    onTestFinished(() => redis.stop());
    await expectStoredAtEachEnding(redisStore({ url: redis.url, timeout: '30s' }));
  });
});

describe('a store that never confirms the charge', () => {
  const silent = () =>
    withLedger(memoryStore(), () => ({ takeSync: undefined, settle: () => new Promise(() => {}) }));

  it.each([false, true])('delays the whole answer by a second, with stream %s', async (stream) => {
    const { chat, finish } = rig({ store: silent(), limits, prices });
    const { status, text, atMs } = await finish(chat({ stream }));
    expect({ status, atMs }).toEqual({ status: 200, atMs: 1100 });
    expect(text).toContain(stream ? '[DONE]' : '"usage"');
  });

  it('delays no text of a stream, and its cancel by a second', async () => {
    const { fetch, finish, clock } = rig({ store: silent(), limits, prices }, { perTokenMs: 10 });
    const startMs = clock.steadyNow();
    const reader = (await finish(fetch(CHAT_URL, chatInit({ stream: true })))).body.getReader();
    await finish(reader.read());
    const readAtMs = clock.steadyNow();
    expect(readAtMs - startMs).toBeLessThan(200);
    await finish(reader.cancel());
    expect(clock.steadyNow() - readAtMs).toBe(1000);
  });
});
