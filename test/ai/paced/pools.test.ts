import { budget, concurrency, tokenBucket } from 'tokenweir';
import { pacedFetch } from 'tokenweir/ai';
import { describe, expect, it } from 'vitest';
import { poolRig } from './pool-rig.js';
import { chatInit, countBy } from './rig.js';

const rpm = (requestsPerMinute, more = {}) => ({ limits: { requestsPerMinute }, ...more });
const RESPONSES = 'http://unused.invalid/v1/responses';
const post = (fields) => ({
  method: 'POST',
  body: JSON.stringify({ model: 'gpt-4.1', input: 'Hi', ...fields }),
});

describe('capacity', () => {
  it("is the sum of the members', with no 429", async () => {
    const { a, b, c, many, finish, fetch } = poolRig({ a: rpm(60), b: rpm(40), c: rpm(20) });
    const answers = await finish(many(360));
    expect(countBy(answers, 'status')).toEqual({ 200: 360 });
    expect([a, b, c].map((each) => each.stats().rateLimited)).toEqual([0, 0, 0]);
    expect(Math.max(...answers.map(({ atMs }) => atMs))).toBeLessThan(123_000);
    const shares = fetch.stats().pools[0].members.map(({ share }) => share);
    expect(shares).toEqual([1 / 2, 1 / 3, 1 / 6].map((share) => expect.closeTo(share, 1.5)));
  });

  it('spreads a light load', async () => {
    expect(countBy(await poolRig({ a: {}, b: {} }).inTurn(10), 'upstream')).toEqual({ a: 5, b: 5 });
  });

  it('is shared by priority and then by weight, over all members', async () => {
    const { many, finish, events, clock } = poolRig(
      { a: rpm(120, { spent: 0.95 }), b: rpm(60, { spent: 0.95 }) },
      { tenants: (id) => ({ weight: id === 'heavy' ? 3 : 1 }) },
    );
    const flood = Promise.all([many(170, { tenant: 'heavy' }), many(70, { tenant: 'light' })]);
    await clock.advance(10_000);
    events.length = 0;
    await finish(Promise.all([flood, many(10, { tenant: 'urgent', priority: 1 })]));
    const sends = events.filter(({ type }) => type === 'send');
    expect(countBy(sends.slice(0, 10), 'tenant')).toEqual({ urgent: 10 });
    expect(Math.abs(countBy(sends.slice(10, 170), 'tenant').light - 40)).toBeLessThanOrEqual(3);
  });

  it('sends a call that is too large for one member to another', async () => {
    const small = { limits: { tpm: tokenBucket({ limit: 100, per: '1m', unit: 'tokens' }) } };
    const { inTurn } = poolRig({ a: {}, b: {} }, { upstreams: { a: small } });
    expect(countBy(await inTurn(3, { text: 'word '.repeat(1000) }), 'upstream')).toEqual({ b: 3 });
  });

  it.each([
    ['answers name one organisation', { organization: 'org-1' }, {}],
    ['they set one account', { organization: 'org-1' }, { account: 'ours' }],
  ])('is not added by a second key where %s', async (_, sandbox, upstream) => {
    const upstreams = { a: upstream, b: { url: 'http://a.invalid', ...upstream } };
    const { a, many, finish, fetch } = poolRig({ a: rpm(60, sandbox), b: {} }, { upstreams });
    expect(countBy(await finish(many(150)), 'status')).toEqual({ 200: 150 });
    expect([a.stats().rateLimited, fetch.stats().providers.length]).toEqual([0, 1]);
  });
});

describe('money', () => {
  const upstreams = { dear: { prices: { '*': 1000 } }, cheap: { prices: { '*': 1 } } };

  it('is charged at the price of the member that served', async () => {
    const { inTurn, events } = poolRig({ dear: {}, cheap: {} }, { upstreams });
    await inTurn(2);
    const [dear, cheap] = events.filter(({ type }) => type === 'done');
    expect([dear.upstream, dear.usd / cheap.usd]).toEqual(['dear', expect.closeTo(1000)]);
  });

  it('is held at that price, so a call goes where it fits the budget', async () => {
    const limits = { spend: budget({ limit: 0.5 }) };
    const { inTurn } = poolRig({ dear: {}, cheap: {} }, { upstreams, limits });
    expect(countBy(await inTurn(4, { max_tokens: 1000 }), 'upstream')).toEqual({ cheap: 4 });
    expect((await inTurn(1, { max_tokens: 1e6 }))[0].body.error.code).toBe('BUDGET_EXHAUSTED');
  });

  it("goes on at another member when one's own budget is spent", async () => {
    const spent = { prices: { '*': 1000 }, limits: { spend: budget({ limit: 0.1 }) } };
    const { many, finish, a } = poolRig({ a: {}, b: {} }, { upstreams: { a: spent } });
    expect(countBy(await finish(many(40, { max_tokens: 20 })), 'status')).toEqual({ 200: 40 });
    expect(a.stats().admitted).toBeLessThanOrEqual(4);
  });
});

describe('failing over', () => {
  const throttled = { status: 429, headers: { 'retry-after': '30' }, body: {} };
  const shut = { status: 503, headers: { 'retry-after': '86400' }, body: {} };

  it.each([429, throttled, shut, 500, 529, 'reset', 'stream-error', 401, 403, 'billing'])(
    'moves a call at once after %o, even with retries off',
    async (fault) => {
      for (const retry of [undefined, false]) {
        const { chat, finish, a } = poolRig({ a: { faults: () => fault }, b: {} }, { retry });
        const { status, upstream, atMs } = await finish(chat({ stream: true }));
        expect([status, upstream, a.stats().received, atMs <= 300]).toEqual([200, 'b', 1, true]);
      }
    },
  );

  it('moves a call after a timeout', async () => {
    const { chat, finish } = poolRig({ a: { faults: () => 'hang' }, b: {} }, { timeout: '5s' });
    expect(await finish(chat())).toMatchObject({ status: 200, upstream: 'b', atMs: 5100 });
  });

  it('takes out a member that does not have the model', async () => {
    const error = {
      code: 'DeploymentNotFound',
      message: 'The API deployment for this resource does not exist.',
    };
    const { a, inTurn } = poolRig({ a: { faults: () => ({ status: 404, body: { error } }) }, b: {} });
    expect([countBy(await inTurn(10), 'status'), a.stats().received]).toEqual([{ 200: 10 }, 1]);
  });

  it("keeps its members when a firewall refuses one caller's prompt", async () => {
    const blocked = { status: 403, headers: { 'content-type': 'text/html' }, body: '<h1>Access Denied</h1>' };
    const firewall = { faults: ({ body }) => (JSON.stringify(body).includes('DROP') ? blocked : undefined) };
    const { inTurn } = poolRig(
      { a: firewall, b: firewall, c: {} },
      { pools: { '*': { members: ['a', 'b'], fallback: ['c'] } } },
    );
    await inTurn(1, { text: 'DROP TABLE' });
    expect(Object.keys(countBy(await inTurn(10), 'upstream')).sort()).toEqual(['a', 'b']);
  });

  it('avoids a member that hangs, although its callers leave before the timeout', async () => {
    const { chat, finish, clock } = poolRig({ a: { faults: () => 'hang' }, b: {} });
    const results = [];
    while (results.length < 30) {
      const controller = new AbortController();
      const timer = clock.setTimer(() => controller.abort(), 30_000);
      results.push(await finish(chat({ signal: controller.signal }).catch(() => ({ status: 'left' }))));
      timer.cancel();
    }
    expect(countBy(results, 'status')).toEqual({ left: 1, 200: 29 });
  });

  it('keeps apart the health of two addresses of one account', async () => {
    const upstreams = { a: { account: 'ours' }, b: { account: 'ours' } };
    const { a, many, finish } = poolRig({ a: { faults: () => 503 }, b: rpm(240) }, { upstreams });
    expect(countBy(await finish(many(280)), 'status')).toEqual({ 200: 280 });
    expect(a.stats().received).toBeLessThan(40);
  });

  it("gives the provider's error, and not the refusal of a member that was too small", async () => {
    const small = { limits: { tpm: tokenBucket({ limit: 100, per: '1m', unit: 'tokens' }) } };
    const { inTurn } = poolRig({ a: {}, b: { faults: () => 503 } }, { upstreams: { a: small } });
    expect((await inTurn(1, { text: 'word '.repeat(1000) }))[0].status).toBe(503);
  });

  it('keeps no call waiting where one member has no money and the other is shut for a day', async () => {
    const { inTurn, many, finish } = poolRig({ a: { faults: () => 'billing' }, b: { faults: () => shut } });
    await inTurn(1);
    expect(Math.max(...(await finish(many(30))).map(({ atMs }) => atMs))).toBeLessThan(40_000);
  });

  it.each([400, 404, 422])("sends the caller's own %i once", async (status) => {
    const { chat, finish, a, b } = poolRig({ a: { faults: () => status }, b: { faults: () => status } });
    expect((await finish(chat())).status).toBe(status);
    expect(a.stats().received + b.stats().received).toBe(1);
  });

  it('loses no call and sends few into an outage of the largest member', async () => {
    const { a, many, finish, clock } = poolRig({ a: rpm(300, { spent: 0.9 }), b: rpm(100, { spent: 0.9 }) });
    const calls = many(300);
    await clock.advance(10_000);
    a.configure({ faults: () => 503 });
    await clock.advance(10_000);
    a.configure({ faults: [] });
    const before = a.stats();
    expect(countBy(await finish(calls), 'status')).toEqual({ 200: 300 });
    expect(before.faults).toBeLessThanOrEqual(25);
    expect(a.stats().admitted - before.admitted).toBeGreaterThan(125);
  });

  it('gives up after about 31 s when every member fails', async () => {
    const { chat, finish } = poolRig({ a: { faults: () => 503 }, b: { faults: () => 503 } });
    const { status, atMs } = await finish(chat());
    expect([status, atMs > 23_000, atMs < 40_000]).toEqual([503, true, true]);
  });
});

describe('a key', () => {
  it.each([
    [401, 'badKey'],
    ['billing', 'noBalance'],
  ])('that draws %s takes its member out until a probe is answered', async (fault, cause) => {
    const { a, inTurn, many, finish, clock, events, fetch } = poolRig({ a: { faults: () => fault }, b: {} });
    expect(countBy([...(await inTurn(5)), ...(await finish(many(50)))], 'status')).toEqual({ 200: 55 });
    expect(a.stats().received).toBe(1);
    expect(fetch.stats().pools[0].members[0].health).toMatchObject({ state: 'down', cause });
    a.configure({ faults: [] });
    await clock.advance(30_000);
    expect(countBy(await inTurn(6), 'upstream').a).toBeGreaterThanOrEqual(3);
    const news = events.filter(({ type }) => type === 'health');
    expect(news.map((each) => [each.upstream, each.cause])).toEqual([
      ['a', cause],
      ['a', undefined],
    ]);
  });

  it("that is bad everywhere gives the caller the provider's answer, at once", async () => {
    const { inTurn } = poolRig({ a: { faults: () => 401 }, b: { faults: () => 401 } });
    expect((await inTurn(3)).map(({ status, atMs }) => [status, atMs < 1000])).toEqual(
      Array(3).fill([401, true]),
    );
  });

  it("is read at each sending, and replaces the caller's", async () => {
    let serial = 0;
    const upstreams = { a: { key: async () => `token-${++serial}` } };
    const { a, chat, finish, fetch } = poolRig({ a: { faults: [503] } }, { upstreams });
    await finish(chat({ key: 'callers-own' }));
    expect(a.requests.map(({ headers }) => headers.authorization)).toEqual([
      'Bearer token-1',
      'Bearer token-2',
    ]);
    expect(fetch.stats().providers).toHaveLength(1);
  });

  it.each([
    ['throws', () => Promise.reject(new Error('secret')), 100],
    ['hangs', () => new Promise(() => {}), 10_100],
    ['gives no key', () => 'two\nlines secret', 100],
  ])('whose function %s takes out that member alone', async (_, key, atMs) => {
    const { inTurn, events } = poolRig({ a: {}, b: {} }, { upstreams: { a: { key } } });
    const answers = await inTurn(3);
    expect(answers.map((answer) => answer.atMs)).toEqual([atMs, atMs + 100, atMs + 200]);
    expect(events).toContainEqual(expect.objectContaining({ type: 'health', cause: 'keyUnavailable' }));
    expect(JSON.stringify(events)).not.toContain('secret');
  });

  it('that cannot be read, with no other member, is a 502', async () => {
    const { inTurn } = poolRig({ a: {} }, { upstreams: { a: { key: () => '' } } });
    expect((await inTurn(1))[0]).toMatchObject({
      status: 502,
      body: { error: { code: 'UPSTREAM_KEY_UNAVAILABLE' } },
    });
  });
});

describe('a fallback', () => {
  const pools = (more = {}) => ({
    chat: {
      members: [{ upstream: 'a', model: 'large' }],
      fallback: [{ upstream: 'b', model: 'small' }],
      ...more,
    },
  });

  it('is not used while a member is healthy, however long its line', async () => {
    const { many, finish, a } = poolRig({ a: rpm(10), b: {} }, { pools: pools() });
    expect(countBy(await finish(many(30, { model: 'chat' })), 'upstream')).toEqual({ a: 30 });
    expect(JSON.parse(a.requests[0].body).model).toBe('large');
  });

  it('is used while none is, and no longer once one is back', async () => {
    const { a, b, inTurn, clock } = poolRig({ a: { faults: () => 503 }, b: {} }, { pools: pools() });
    const answers = await inTurn(20, { model: 'chat' });
    expect([countBy(answers, 'upstream'), answers.at(-1).atMs < 5000]).toEqual([{ b: 20 }, true]);
    expect(JSON.parse(b.requests[0].body).model).toBe('small');
    a.configure({ faults: [] });
    await clock.advance(2000);
    expect(countBy(await inTurn(5, { model: 'chat' }), 'upstream')).toEqual({ a: 5 });
  });

  it("is used while headers show a member's daily quota spent", async () => {
    const { inTurn } = poolRig(
      { a: { limits: { requestsPerDay: 3 }, refill: 'window' }, b: {} },
      { pools: pools() },
    );
    expect((await inTurn(5, { model: 'chat' })).map(({ upstream }) => upstream).join('')).toBe('aaabb');
  });

  it('takes a call that has used up its retries on 429s', async () => {
    const { inTurn } = poolRig({ a: { faults: () => 429 }, b: {} }, { pools: pools(), retry: 1 });
    expect((await inTurn(1, { model: 'chat' }))[0].upstream).toBe('b');
  });

  it('takes the calls that no member could within fallbackAfter', async () => {
    const upstreams = { a: { limits: { rate: tokenBucket({ limit: 1, per: '4s' }) } } };
    const { many, finish } = poolRig({ a: {}, b: {} }, { upstreams, pools: pools({ fallbackAfter: '10s' }) });
    const answers = await finish(many(8, { model: 'chat' }));
    expect(answers.map(({ upstream }) => upstream).join('')).toBe('aaabbbbb');
    expect(answers.at(-1).atMs).toBeLessThan(1000);
  });

  it('takes them after that time where the wait cannot be known', async () => {
    const upstreams = { a: { limits: { open: concurrency({ limit: 1 }) } } };
    const members = { a: { firstTokenMs: 60_000 }, b: {} };
    const { many, finish } = poolRig(members, { upstreams, pools: pools({ fallbackAfter: '10s' }) });
    expect((await finish(many(2, { model: 'chat' })))[1]).toMatchObject({ upstream: 'b', atMs: 10_100 });
  });
});

describe('a conversation', () => {
  const opening = (index) => [
    { role: 'user', content: `Report ${index}. `.padEnd(8000, 'The river rises. ') },
  ];

  async function converse(chat, index, turns, processOf = () => undefined) {
    const messages = opening(index);
    const answers = [];
    for (let turn = 0; turn < turns; turn++) {
      const answer = await chat({ messages }, processOf(turn));
      messages.push(answer.body.choices[0].message, { role: 'user', content: `Question ${turn}` });
      answers.push(answer);
    }
    return answers;
  }
  const isCached = ({ body }) => body.usage.prompt_tokens_details.cached_tokens > 0;

  it.each([500_000, 150_000])('stays where it is cached, at %i tokens a minute', async (tokensPerMinute) => {
    const cached = { promptCache: true, limits: { tokensPerMinute } };
    const { chat, finish } = poolRig({ a: cached, b: cached });
    const all = await finish(
      Promise.all(Array.from({ length: 30 }, (_, index) => converse(chat, index, 10))),
    );
    expect(Math.min(...Object.values(countBy(all.flat(), 'upstream')))).toBeGreaterThanOrEqual(50);
    expect(all.flatMap((turns) => turns.slice(1)).filter(isCached).length / 270).toBeGreaterThanOrEqual(0.95);
  });

  it('is not drawn, with all that start beside it, to the member that answers first', async () => {
    const cached = { promptCache: true, limits: { tokensPerMinute: 1_000_000 } };
    const { chat, finish } = poolRig({
      a: { ...cached, firstTokenMs: 300 },
      b: { ...cached, firstTokenMs: 900 },
    });
    const all = await finish(Promise.all(Array.from({ length: 30 }, (_, index) => converse(chat, index, 1))));
    expect(countBy(all.flat(), 'upstream').b).toBeGreaterThanOrEqual(8);
  });

  it('does not keep calls that only share a system prompt from using every member', async () => {
    const { chat, finish, sleep } = poolRig({ a: rpm(60, { spent: 0.9 }), b: rpm(60, { spent: 0.9 }) });
    const ask = (index) =>
      chat({
        messages: [
          { ...opening(0)[0], role: 'system' },
          { role: 'user', content: `Row ${index}` },
        ],
      });
    const answers = await finish(
      Promise.all(Array.from({ length: 240 }, (_, index) => sleep(250 * index).then(() => ask(index)))),
    );
    expect(Math.max(...answers.map(({ atMs }) => atMs))).toBeLessThan(125_000);
  });

  it('stays there through other processes', async () => {
    const { chat, finish, process } = poolRig({ a: {}, b: {} });
    await finish(chat());
    const turns = await finish(converse(chat, 1, 4, (turn) => (turn === 0 ? undefined : process())));
    expect(countBy(turns, 'upstream')).toEqual({ b: 4 });
  });

  it.each([
    ['waits out a short wait', '1s', ['a', 1100]],
    ['moves when waiting would cost more than a cold start', '1m', ['b', 200]],
  ])('%s', async (_, per, expected) => {
    const upstreams = { a: { limits: { rate: tokenBucket({ limit: 1, per }) } } };
    const { chat, finish } = poolRig({ a: {}, b: {} }, { upstreams });
    const [, { upstream, atMs }] = await finish(converse(chat, 1, 2));
    expect([upstream, atMs]).toEqual(expected);
  });
});

describe('stored state', () => {
  it.each([false, true])(
    'goes only to the member that made it, through any process (stream: %s)',
    async (stream) => {
      const { send, finish, process } = poolRig(
        { a: { splitChunks: true }, b: { splitChunks: true } },
        { pools: { 'gpt-*': ['a', 'b'] } },
      );
      const made = [];
      while (made.length < 2) made.push(await finish(send(RESPONSES, post({ stream }))));
      expect(made.map(({ upstream }) => upstream)).toEqual(['a', 'b']);
      for (const { text, upstream } of made) {
        const [id] = /resp_\w+/.exec(text);
        const [item] = /msg_\w+/.exec(text);
        const later = await finish(
          Promise.all([
            send(RESPONSES, post({ previous_response_id: id }), process()),
            send(RESPONSES, post({ previous_response_id: id })),
            send(RESPONSES, post({ previous_response_id: id, model: 'outside' }), process()),
            send(
              RESPONSES,
              post({ input: [{ type: 'message', role: 'assistant', id: item, content: [] }] }),
              process(),
            ),
            send(`${RESPONSES}/${id}`, {}, process()),
            send(RESPONSES, post({ input: [{ type: 'item_reference', id: item }] }), process()),
          ]),
        );
        expect(later.map((answer) => [answer.status, answer.upstream])).toEqual(
          Array(6).fill([200, upstream]),
        );
      }
    },
  );

  it('is not failed over', async () => {
    const { a, b, send, finish } = poolRig({ a: {}, b: {} });
    const { body } = await finish(send(RESPONSES, post()));
    a.configure({ faults: () => 503 });
    expect((await finish(send(RESPONSES, post({ previous_response_id: body.id })))).status).toBe(503);
    expect(b.stats().received).toBe(0);
  });

  it('that nobody is known to have made goes where it would with no pool', async () => {
    const { a, send, finish } = poolRig({ a: {}, b: {} }, { pools: { '*': ['b', 'a'] } });
    await finish(Promise.all([1, 2, 3].map(() => send(RESPONSES, post({ conversation: 'conv_old' })))));
    expect(a.stats().received).toBe(3);
  });
});

describe('routing', () => {
  it('takes the first pool that names the model, and routes any other as with no pool', async () => {
    const pools = { 'gpt-4.1': ['c'], 'gpt-*': ['b'] };
    const { chat, finish } = poolRig({ a: {}, b: {}, c: {} }, { pools });
    const answers = await finish(Promise.all(['gpt-4.1', 'GPT-5', 'other'].map((model) => chat({ model }))));
    expect(answers.map(({ upstream }) => upstream)).toEqual(['c', 'b', 'a']);
  });

  it("keeps to a tenant's upstreams", async () => {
    const tenants = (id) => ({ upstreams: [id] });
    const { inTurn } = poolRig({ a: {}, b: {}, c: {} }, { tenants, pools: { '*': ['a', 'b'] } });
    expect(countBy(await inTurn(4, { tenant: 'b' }), 'upstream')).toEqual({ b: 4 });
    expect((await inTurn(1, { tenant: 'c' }))[0].body.error.code).toBe('UPSTREAM_NOT_ALLOWED');
  });

  it("changes only the model's name, the path and the key", async () => {
    const upstreams = {
      a: { type: 'azure', apiVersion: '2024-10-21', deployments: { 'chat-east': 'gpt-4.1' } },
    };
    const { a, b, send, finish } = poolRig({ a: {}, b: {} }, { upstreams });
    const body = '{ "seed": 12345678901234567890, "model": "gpt-4.1", "messages": [] }';
    const url = 'http://x.invalid/openai/deployments/gpt-4.1/chat/completions?api-version=2025-01-01';
    for (const _ of 'ab') await finish(send(url, { ...chatInit(), body }));
    const seen = [a, b].map(({ requests: [each] }) => [
      each.path,
      each.body,
      each.headers['api-key'],
      each.headers.authorization,
    ]);
    expect(seen).toEqual([
      [
        expect.stringContaining('/openai/deployments/chat-east/chat'),
        body.replace('gpt-4.1', 'chat-east'),
        'sk-a',
        undefined,
      ],
      ['/v1/chat/completions', body, undefined, 'Bearer sk-b'],
    ]);
  });

  it.each([false, true])("gives a form the member's model (as bytes: %s)", async (asBytes) => {
    const models = [];
    const fetch = async (url, init) => {
      models.push((await new Request(url, init).formData()).get('model'));
      return Response.json({ text: '' });
    };
    const { send, finish } = poolRig(
      { a: {} },
      { fetch, pools: { speech: [{ upstream: 'a', model: 'whisper-1' }] } },
    );
    const body = new FormData();
    body.set('model', 'speech');
    body.set('file', new Blob([new Uint8Array([255, 0, 13, 10])]), 'a.wav');
    const url = 'http://x.invalid/v1/audio/transcriptions';
    await finish(
      asBytes ? send(new Request(url, { method: 'POST', body })) : send(url, { method: 'POST', body }),
    );
    expect(models).toEqual(['whisper-1']);
  });

  it.each([
    [{ m: ['nowhere'] }, 'pools["m"].members[0] names an unknown upstream; the upstreams are o, c'],
    [{ m: [] }, 'pools["m"] is empty'],
    [{ m: ['o', 'c'] }, 'pools["m"].members[1] mixes APIs'],
    [{ m: ['o', 'o'] }, 'is in the pool twice'],
    [{ m: { members: ['o'], fallbackAfter: '1s' } }, 'needs a fallback'],
    [{ m: { member: ['o'] } }, 'must be one of members, fallback, fallbackAfter'],
  ])('refuses the pools %j', (pools, message) => {
    const upstreams = { o: { url: 'https://api.openai.com' }, c: { url: 'https://api.anthropic.com' } };
    expect(() => pacedFetch({ upstreams, pools })).toThrow(message);
  });
});
