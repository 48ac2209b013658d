import { memoryStore, tokenBucket } from 'tokenweir';
import { pacedFetch } from 'tokenweir/ai';
import { describe, expect, it } from 'vitest';
import { countBy, rig } from './rig.js';

const TIGHT = { limits: { requestsPerMinute: 600 }, spent: 0.95 };
const gaps = (times) => times.slice(1).map((ms, index) => ms - times[index]);

/** A rig, and a way to start another process on its store. */
function fleet(options = {}, sandboxOptions = {}) {
  const store = memoryStore();
  const first = rig({ store, ...options }, sandboxOptions);
  const { clock, sandbox } = first;
  const process = () => pacedFetch({ ...options, store: { ...store }, clock, fetch: sandbox.fetch });
  return { ...first, process };
}

async function backlogInOutage(options = {}) {
  const setup = fleet(options, TIGHT);
  const backlog = setup.many(200);
  await setup.clock.advance(5000);
  setup.sandbox.configure({ faults: () => 503 });
  return { ...setup, backlog };
}

describe('an endpoint that keeps failing', () => {
  it('gets only probes, at least every 30 s, while a backlog waits it out', async () => {
    const { clock, sandbox, backlog, finish, sentAt, fetch, events } = await backlogInOutage();
    await clock.advance(540_000);
    expect(fetch.stats()).toMatchObject({
      providers: [{ health: { state: 'down', cause: 'errors' } }],
      lines: [{ scope: 'provider', limitedBy: 'outage' }],
    });
    expect(sandbox.stats().faults).toBeLessThan(70);
    expect(Math.max(...gaps(sentAt()))).toBeLessThanOrEqual(30_000);
    sandbox.configure({ faults: [] });
    const answers = await finish(backlog);
    expect(countBy(answers, 'status')).toEqual({ 200: 200 });
    expect(Math.max(...answers.map(({ atMs }) => atMs))).toBeLessThan(545_000 + 40_000);
    expect(events.filter(({ type }) => type === 'health').map(({ cause }) => cause)).toEqual([
      'errors',
      undefined,
    ]);
  });

  it.each([
    [undefined, 503, 605_000],
    ['2m', 429, 120_000],
  ])('with maxWait %s fails the backlog with %i in the end', async (maxWait, status, atMs) => {
    const { backlog, finish } = await backlogInOutage({ maxWait });
    const last = (await finish(backlog)).at(-1);
    expect([last.status, Math.abs(last.atMs - atMs) < 1000]).toEqual([status, true]);
  });

  it('fails a call that comes meanwhile after 31 s, though a backlog waits ahead of it', async () => {
    const { clock, chat, finish } = await backlogInOutage();
    await clock.advance(60_000);
    const { status, error, atMs, headers } = await finish(chat());
    expect([status, error.code, atMs]).toEqual([503, 'UPSTREAM_UNAVAILABLE', 65_000 + 31_000]);
    expect(headers.get('x-should-retry')).toBe('false');
  });

  it('fails a burst that met it from the start after about 31 s', async () => {
    const { many, finish } = rig({}, { faults: () => 503 });
    expect(Math.max(...(await finish(many(100))).map(({ atMs }) => atMs))).toBeLessThan(45_000);
  });

  it('is known to the whole fleet, which shares its probes and its recovery', async () => {
    const { clock, sandbox, backlog, chat, process, finish } = await backlogInOutage();
    await clock.advance(60_000);
    const before = sandbox.stats().received;
    const others = [process(), process(), process()];
    const calls = Promise.all(others.flatMap((other) => Array.from({ length: 20 }, () => chat({}, other))));
    await clock.advance(20_000);
    expect(sandbox.stats().received - before).toBeLessThanOrEqual(4);
    expect(others[0].stats().providers[0].health.state).toBe('down');
    sandbox.configure({ faults: [] });
    const answers = await finish(calls);
    expect(countBy(answers, 'status')).toEqual({ 200: 60 });
    expect(Math.max(...answers.map(({ atMs }) => atMs))).toBeLessThan(105_000);
    expect(countBy(await finish(backlog), 'status')).toEqual({ 200: 200 });
  });

  it('refuses no call on a verdict that nobody has probed', async () => {
    const slow = { limits: { rate: tokenBucket({ limit: 1, per: '5m' }) } };
    const { chat, many, clock, finish, sandbox } = rig({
      tenants: (id) => (id === 'slow' ? slow : undefined),
      retry: 1,
    });
    await finish(chat({ tenant: 'slow' }));
    sandbox.configure({ faults: () => 503 });
    await finish(many(20));
    sandbox.configure({ faults: [] });
    await clock.advance(5000);
    expect((await finish(chat({ tenant: 'slow' }))).status).toBe(200);
  });

  it('is not kept down by one call that always fails', async () => {
    const { clock, sandbox, chat, many, finish } = rig({}, TIGHT);
    const warm = many(60);
    const poison = chat({ text: 'poison' });
    const backlog = many(100);
    await clock.advance(2000);
    sandbox.configure({ faults: () => 503 });
    await clock.advance(400_000);
    sandbox.configure({ faults: ({ body }) => (JSON.stringify(body).includes('poison') ? 500 : undefined) });
    const answers = (await finish(Promise.all([warm, backlog]))).flat();
    expect([countBy(answers, 'status'), (await finish(poison)).status]).toEqual([{ 200: 160 }, 500]);
  });
});

it('does not take scattered errors among slow answers for an outage', async () => {
  const { many, finish, events } = rig({}, { firstTokenMs: 20_000, faultRates: { 503: 0.2 } });
  await finish(many(200));
  expect(events.filter(({ type }) => type === 'health')).toEqual([]);
});

describe.each([429, 503])('a %i that states a wait of a day', (status) => {
  const shut = {
    status,
    headers: { 'retry-after': '86400' },
    body: { error: { message: 'Come back tomorrow' } },
  };

  it('shuts the endpoint for ten minutes at a time, in every process', async () => {
    const { clock, sandbox, chat, finish, process, fetch } = fleet({}, { faults: [shut, shut] });
    expect((await finish(chat())).status).toBe(status);
    expect(fetch.stats().providers[0].health).toMatchObject({ state: 'down', cause: 'statedWait' });
    const outcomes = [];
    for (let minutes = 5; minutes <= 20; minutes += 5) {
      await clock.advance(301_000);
      const answers = await finish(Promise.all([process(), process()].map((other) => chat({}, other))));
      outcomes.push([sandbox.stats().received, answers[0].status]);
    }
    expect(outcomes).toEqual([
      [1, 429],
      [2, status],
      [2, 429],
      [3, 200],
    ]);
    expect((await finish(chat())).status).toBe(200);
  });

  it('is waited for by a call whose maxWait outlasts it, which goes at the first probe', async () => {
    const { chat, finish } = rig({ maxWait: '2d' }, { faults: [shut] });
    const { status: answered, atMs } = await finish(chat());
    expect([answered, Math.round(atMs / 60_000)]).toEqual([200, 10]);
  });
});

it('probes a quota that headers show to be spent for a day', async () => {
  let remaining = 0;
  const answer = async () =>
    Response.json(
      {},
      { headers: { 'ratelimit-policy': '"day";q=24;w=86400', ratelimit: `"day";r=${remaining};t=80000` } },
    );
  const { chat, clock, finish } = rig({ fetch: answer });
  await finish(chat());
  remaining = 20;
  expect((await finish(chat())).status).toBe(429);
  await clock.advance(600_000);
  expect([(await finish(chat())).status, (await finish(chat())).status]).toEqual([200, 200]);
});

it('fails a call at once when headers show a window spent for hours', async () => {
  const { chat, finish } = rig({}, { limits: { requestsPerDay: 2 }, refill: 'window' });
  const answers = [await finish(chat()), await finish(chat()), await finish(chat())];
  expect(answers.map(({ status, atMs }) => [status, atMs < 1000])).toEqual([
    [200, true],
    [200, true],
    [429, true],
  ]);
});
