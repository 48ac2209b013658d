import { join } from 'node:path';
import { budget, concurrency, memoryStore, slidingWindow, tokenBucket } from 'tokenweir';
import { pacedFetch } from 'tokenweir/ai';
import { sqliteStore } from 'tokenweir/sqlite';
import { describe, expect, it, onTestFinished } from 'vitest';
import { tempFolder } from '../../support/folder.js';
import { CHAT_URL, chatInit, countBy, rig } from './rig.js';

const prices = { '*': { input: 2, output: 8 } };
const perSecond = (limit) => ({ rate: tokenBucket({ limit, per: '1s', burst: 1 }) });

/** Keeps so many calls going, one after another on each connection, until told to stop. */
function closedLoop(connections, call) {
  const loop = { isOn: true };
  const one = async () => {
    while (loop.isOn) await call();
  };
  const all = Promise.all(Array.from({ length: connections }, one));
  return () => {
    loop.isOn = false;
    return all;
  };
}

it('never fails a call for a wait that is only a guess', async () => {
  const { many, finish } = rig({}, { limits: {}, firstTokenMs: 5000 });
  expect(countBy(await finish(many(20, { text: 'word '.repeat(170_000) })), 'status')).toEqual({ 200: 20 });
});

it.each([0, 5])('lets a tenant with no money left, at priority %i, hold up nobody', async (priority) => {
  const tenants = (id) => (id === 'spent' ? { limits: { spend: budget({ limit: 1e-6 }) } } : {});
  const { chat, many, clock, finish } = rig({ store: memoryStore(), prices, tenants, limits: perSecond(2) });
  const statuses = [];
  const stop = closedLoop(30, async () => {
    statuses.push(await chat({ tenant: 'spent', priority }));
    await new Promise((resolve) => clock.setTimer(resolve, 250));
  });
  const answers = await finish(many(4, { tenant: 'other' }));
  await finish(stop());
  expect(answers.map(({ atMs }) => atMs)).toEqual([100, 600, 1100, 1600]);
  expect(Object.keys(countBy(statuses, 'status'))).toEqual(['402']);
});

describe('a large call under a budget', () => {
  const small = { max_tokens: 6000, tenant: 'small' };
  const large = { max_tokens: 100_000, tenant: 'large' };

  it.each([0, 100])('at priority %i is not starved by small ones', async (priority) => {
    const limits = { spend: budget({ limit: 1 }) };
    const { chat, clock, finish } = rig({ store: memoryStore(), prices, limits }, { firstTokenMs: 1000 });
    const stop = closedLoop(15, () => chat(small));
    await clock.advance(5500);
    const { status, atMs } = await finish(chat({ ...large, priority }));
    await finish(stop());
    expect([status, atMs < 8000]).toEqual([200, true]);
  });

  it("is not starved when it must also wait for a model that its tenant's small calls do not use", async () => {
    const { chat, clock, finish } = rig(
      {
        store: memoryStore(),
        prices,
        tenants: (id) => (id === 'ours' ? { limits: { spend: budget({ limit: 1 }) } } : {}),
        models: { busy: { limits: { rate: tokenBucket({ limit: 1, per: '2300ms' }) } } },
      },
      { firstTokenMs: 1000 },
    );
    const stops = [
      closedLoop(15, () => chat({ ...small, tenant: 'ours' })),
      closedLoop(3, () => chat({ ...small, model: 'busy' })),
    ];
    await clock.advance(5500);
    const { status, atMs } = await finish(chat({ ...large, tenant: 'ours', model: 'busy' }));
    await finish(Promise.all(stops.map((stop) => stop())));
    expect([status, atMs < 20_000]).toEqual([200, true]);
  });
});

it("wakes a call that waits behind a dead process's holds", async () => {
  const folder = tempFolder();
  const [dead, live] = [1, 2].map(() =>
    sqliteStore({ path: join(folder, 'spend.db'), timeout: '30s' }, { leaseMs: 1000 }),
  );
  onTestFinished(() => live.close());
  const options = { prices, limits: { spend: budget({ limit: 1 }) } };
  const init = chatInit({ max_tokens: 100_000 });
  const controller = new AbortController();
  onTestFinished(() => controller.abort());
  await new Promise((sent) => {
    const hanging = pacedFetch({ ...options, store: dead, fetch: () => new Promise(sent) });
    hanging(CHAT_URL, { ...init, signal: controller.signal }).catch(() => {});
  });
  const response = await new Promise((resolve) => {
    const onEvent = ({ type }) => type === 'wait' && dead.close();
    resolve(
      pacedFetch({ ...options, store: live, onEvent, fetch: async () => Response.json({}) })(CHAT_URL, init),
    );
  });
  expect(response.status).toBe(200);
});

it.each([
  ['raised', { limits: { rate: slidingWindow({ limit: 10, per: '1h' }) } }],
  ['removed', undefined],
])("wakes a tenant's waiting calls when its limit is %s", async (_, later) => {
  let plan = { limits: { rate: slidingWindow({ limit: 1, per: '1h' }) } };
  const { chat, many, clock, finish } = rig({ tenants: () => plan });
  const waiting = many(3);
  await clock.advance(1000);
  plan = later;
  await finish(chat({ model: 'other' }));
  expect((await finish(waiting)).map(({ atMs }) => atMs)).toEqual([100, 1100, 1100]);
});

describe('fair shares', () => {
  it('go by real tokens, not by max_tokens', async () => {
    const limits = { tpm: tokenBucket({ limit: 60_000, per: '1m', burst: 6000, unit: 'tokens' }) };
    const { many, firstSends } = rig({ limits }, { sizes: { output: 200 } });
    void many(150, { tenant: 'exact', max_tokens: 200 });
    void many(150, { tenant: 'wide', max_tokens: 4000 });
    expect(Math.abs(countBy((await firstSends(200)).slice(40), 'tenant').wide - 80)).toBeLessThanOrEqual(12);
  });

  it('go by time under a limit on open calls', async () => {
    const { many, clock, events } = rig(
      { limits: { open: concurrency({ limit: 4 }) } },
      { firstTokenMs: 0, perTokenMs: 10, tokensPerChunk: 1000 },
    );
    many(50, { tenant: 'long', text: '[sandbox output=1000]' });
    many(500, { tenant: 'short', text: '[sandbox output=100]' });
    await clock.advance(100_000);
    const { long, short } = countBy(
      events.filter(({ type }) => type === 'done'),
      'tenant',
    );
    expect((10 * long) / (10 * long + short)).toBeCloseTo(0.5, 0.8);
  });

  it('keep a light tenant from waiting out the refunds of a flood', async () => {
    const limits = { tpm: tokenBucket({ limit: 60_000, per: '1m', unit: 'tokens' }) };
    const { chat, many, clock, finish, sends } = rig(
      { limits },
      { sizes: { output: 100 }, firstTokenMs: 2000 },
    );
    many(600, { tenant: 'flood', max_tokens: 4000 });
    await clock.advance(20_000);
    const passed = [];
    while (passed.length < 5) {
      const before = sends().length;
      await finish(chat({ tenant: 'light', max_tokens: 4000 }));
      passed.push(sends().findLastIndex(({ tenant }) => tenant === 'light') - before);
    }
    expect(Math.max(...passed)).toBeLessThanOrEqual(2);
  });
});

describe('a credential that changes', () => {
  const base64 = (text) => Buffer.from(text).toString('base64url');
  const jwt = (sub, serial) =>
    `Bearer ${base64('{"alg":"RS256"}')}.${base64(JSON.stringify({ sub, exp: serial }))}.sig${serial}`;
  const sigV4 = (id, serial) =>
    `AWS4-HMAC-SHA256 Credential=AKIA${id}/20260615/us-east-1/bedrock/aws4_request, SignedHeaders=host;x-tokenweir-tenant, Signature=${serial}`;
  const bedrockKey = (id, serial) =>
    `Bearer bedrock-api-key-${btoa(`bedrock.amazonaws.com/?X-Amz-Credential=ASIA${id}%2F2026&X-Amz-Signature=${serial}`)}`;

  function recording(options = {}) {
    const sent = [];
    const setup = rig({
      ...options,
      fetch: async (url, { headers, body }) => {
        sent.push({ url, headers: Object.fromEntries(headers), body, atMs: setup.clock.now() });
        return sent.length === 1
          ? Response.json({}, { status: 429, headers: { 'retry-after': '2' } })
          : Response.json({});
      },
    });
    const call = (authorization, fields = {}, url = CHAT_URL) => {
      const init = chatInit({ tenant: 'ann', priority: 1, ...fields });
      return setup.fetch(url, { ...init, headers: { ...init.headers, authorization } });
    };
    return { ...setup, sent, call };
  }

  it.each([
    ['a SigV4 signature', sigV4],
    ['a JWT', jwt],
    ['a short-term Bedrock key', bedrockKey],
    ["Google's token", (_, serial) => `Bearer ya29.token${serial}`],
  ])('stays one account: %s', async (_, credential) => {
    const { call, finish, sent, fetch } = recording({ retry: false });
    const at = (owner) =>
      `http://sandbox.invalid/v1/projects/${owner}/locations/global/endpoints/openapi/chat/completions`;
    for (const [serial, owner] of [...'ABA'].entries())
      await finish(call(credential(owner, serial), {}, at(owner)));
    expect(sent.map(({ atMs }) => atMs - sent[0].atMs >= 2000)).toEqual([false, false, true]);
    expect(fetch.stats().providers).toHaveLength(2);
  });

  it('that signs the request leaves its body and signed headers as they are', async () => {
    const { call, finish, sent } = recording({ defaultMaxTokens: 100 });
    await finish(call(sigV4('A', 1), { stream: true }));
    expect(sent[1].body).toBe(chatInit({ stream: true }).body);
    expect([sent[1].headers['x-tokenweir-tenant'], sent[1].headers['x-tokenweir-priority']]).toEqual([
      'ann',
      undefined,
    ]);
  });
});

it('tells each call what it waits for, though a slow store ends every round in a grant or a timeout', async () => {
  const memory = memoryStore();
  const slow = (name, clock) => {
    const ledger = memory.ledger(name, clock);
    const take = ledger.take.bind(ledger);
    ledger.take = (...step) => new Promise((resolve) => clock.setTimer(() => resolve(take(...step)), 200));
    return ledger;
  };
  const { chat, clock, events, finish } = rig(
    {
      store: { ledger: slow, close: memory.close },
      maxWait: '3s',
      limits: { open: concurrency({ limit: 4 }) },
    },
    { firstTokenMs: 500 },
  );
  const calls = [];
  for (let index = 0; index < 150; index++) {
    calls.push(chat({ tenant: `tenant ${index % 3}` }));
    await clock.advance(40);
  }
  await finish(Promise.all(calls));
  const waits = events.filter(({ type }) => type === 'wait');
  expect(countBy(waits, 'limitedBy')).toEqual({ open: 150 - 4 });
});
