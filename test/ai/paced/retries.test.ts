import { concurrency, memoryStore, slidingWindow, tokenBucket } from 'tokenweir';
import { pacedFetch } from 'tokenweir/ai';
import { describe, expect, it } from 'vitest';
import { countBy, rig, START_MS } from './rig.js';

const throttled = (headers) => ({ status: 429, headers, body: { error: { message: 'Slow down' } } });
const gaps = (times) => times.slice(1).map((ms, index) => ms - times[index]);

describe('retries', () => {
  it('makes five, from 1 s doubling with jitter, and then tells the SDK not to repeat them', async () => {
    const { chat, finish, sentAt } = rig({}, { faults: () => 503, firstTokenMs: 0 });
    const { status, headers } = await finish(chat());
    expect([status, headers.get('x-should-retry')]).toEqual([503, 'false']);
    const ratios = gaps(sentAt()).map((ms, index) => ms / (1000 * 2 ** index));
    expect(ratios).toHaveLength(5);
    expect(ratios.every((ratio) => ratio >= 0.75 && ratio <= 1.25)).toBe(true);
    expect(new Set(ratios).size).toBeGreaterThan(1);
  });

  it('stops doubling at 30 s', async () => {
    const { chat, finish, sentAt } = rig({ retry: 8 }, { faults: () => 500, firstTokenMs: 0 });
    await finish(chat());
    expect(Math.abs(gaps(sentAt())[7] - 30_000)).toBeLessThanOrEqual(7500);
  });

  it.each([408, 429, 500, 502, 529, 'reset', 'hang', 'stream-error'])('recovers from %s', async (fault) => {
    const { chat, finish, fetch } = rig({ timeout: '5s' }, { faults: [fault] });
    const { status, text } = await finish(chat({ stream: true }));
    expect([status, text.includes('"error"'), text.endsWith('[DONE]\n\n')]).toEqual([200, false, true]);
    expect(fetch.stats()).toMatchObject({ calls: 1, retries: 1, failed: 0 });
  });

  it('retries an answer that broke before any of it was relayed', async () => {
    const { chat, finish, sandbox } = rig({}, { faults: ['cut'] });
    expect(JSON.parse((await finish(chat())).text).usage.completion_tokens).toBe(20);
    expect(sandbox.stats().received).toBe(2);
  });

  it.each([400, 401, 'billing'])('does not retry %s', async (fault) => {
    const { chat, finish, sandbox } = rig({}, { faults: [fault] });
    expect((await finish(chat())).error.message).toBeTruthy();
    expect(sandbox.stats().received).toBe(1);
  });

  it('does not retry a stream that was already relayed', async () => {
    const { chat, finish, sandbox } = rig({}, { faults: ['cut', 'late-error'], perTokenMs: 5 });
    await expect(finish(chat({ stream: true }))).rejects.toThrow();
    expect((await finish(chat({ stream: true }))).text).toContain('"error"');
    expect(sandbox.stats().received).toBe(2);
  });

  it('does not retry after an abort', async () => {
    const { chat, clock, sandbox } = rig({}, { faults: [503] });
    const controller = new AbortController();
    const call = chat({ signal: controller.signal }).catch((error) => error.name);
    await clock.advance(500);
    controller.abort();
    await clock.advance(60_000);
    expect([await call, sandbox.stats().received]).toEqual(['AbortError', 1]);
  });

  it('answers 504 when every attempt times out', async () => {
    const { chat, finish } = rig({ timeout: '2s', retry: 1 }, { faults: () => 'hang' });
    expect((await finish(chat())).error.code).toBe('UPSTREAM_TIMEOUT');
  });

  it.each([
    [{ 'retry-after': '7' }, 7000],
    [{ 'retry-after': '0.25' }, 250],
    [{ 'retry-after-ms': '90000' }, 90_000],
    [{ 'retry-after': new Date(START_MS + 12_000).toUTCString() }, 12_000],
  ])('honours %o', async (headers, waitMs) => {
    for (const status of [429, 503]) {
      const { chat, finish, sentAt } = rig(
        {},
        { faults: [{ ...throttled(headers), status }], firstTokenMs: 0 },
      );
      expect((await finish(chat())).status).toBe(200);
      expect(sentAt()[1]).toBeGreaterThanOrEqual(waitMs);
      expect(sentAt()[1]).toBeLessThanOrEqual(waitMs + 2000);
    }
  });

  it.each([
    [{ 'retry-after': '10' }, 10_000],
    [{}, 750],
  ])(
    'pauses everyone on the key and model after a 429 with %o, and nobody else',
    async (headers, pauseMs) => {
      const store = memoryStore();
      const { chat, clock, finish, sandbox } = rig({ store }, { faults: [throttled(headers)] });
      // Another process: the same usage, and no line or learning in common.
      const sameUsage = { ledger: store.ledger, close: store.close };
      const elsewhere = pacedFetch({ store: sameUsage, clock, fetch: sandbox.fetch });
      const first = chat();
      await clock.advance(200);
      const answers = await finish(
        Promise.all([
          first,
          chat(),
          chat({}, elsewhere),
          chat({ model: 'other' }),
          chat({ key: 'sk-other' }),
        ]),
      );
      expect(answers.map(({ atMs }) => atMs > pauseMs)).toEqual([true, true, true, false, false]);
    },
  );

  it("keeps its place in line, takes a new lease on all calls, and none of the tenant's", async () => {
    const { many, finish, sends, sentAt } = rig(
      {
        limits: { open: concurrency({ limit: 1 }), rate: tokenBucket({ limit: 1, per: '5s' }) },
        tenants: () => ({ limits: { daily: slidingWindow({ limit: 3, per: '1d' }) } }),
      },
      { faults: [503] },
    );
    await finish(many(3));
    expect(sends().map(({ id }) => id - sends()[0].id)).toEqual([0, 0, 1, 2]);
    expect(sentAt()).toEqual([0, 5000, 10_000, 15_000]);
  });

  it('hands a wait of over 10 minutes back, and fails the calls behind until it is near', async () => {
    const { many, chat, clock, finish, sandbox } = rig(
      { limits: { open: concurrency({ limit: 1 }) } },
      { faults: [throttled({ 'retry-after': '3600' })] },
    );
    for (const { status, headers, atMs } of await finish(many(4))) {
      expect([status, headers.get('x-should-retry'), atMs < 1000]).toEqual([429, 'false', true]);
      expect(Number(headers.get('retry-after'))).toBeCloseTo(3600, -1);
    }
    expect(sandbox.stats().received).toBe(1);
    await clock.advance(3_600_000);
    expect((await finish(chat())).status).toBe(200);
  });

  it.each([
    [undefined, 429],
    ['2h', 200],
  ])(
    'meets a daily quota that headers show spent for an hour, with maxWait %s, with %i',
    async (maxWait, status) => {
      const headers = { 'ratelimit-policy': '"day";q=24;w=86400', ratelimit: '"day";r=0;t=3600' };
      const { chat, finish } = rig({ maxWait, fetch: async () => Response.json({}, { headers }) });
      await finish(chat());
      expect((await finish(chat())).status).toBe(status);
    },
  );

  it('hands back a stated wait that is longer than maxWait', async () => {
    const { chat, finish } = rig({ maxWait: '5s' }, { faults: [throttled({ 'retry-after': '30' })] });
    const { error, headers } = await finish(chat());
    expect([error.message, headers.get('retry-after')]).toEqual(['Slow down', '30']);
  });
});

describe('an outage', () => {
  it('does not multiply the load', async () => {
    const { many, finish, sandbox } = rig({}, { faults: () => 503 });
    expect(countBy(await finish(many(500)), 'status')).toEqual({ 503: 500 });
    expect(sandbox.stats().received).toBeLessThan(500 * 1.4);
  });

  it.each([100, 120_000])('loses no call when it is short, and answers take %i ms', async (firstTokenMs) => {
    const { chat, many, clock, finish, sandbox } = rig({}, { firstTokenMs });
    await finish(chat());
    sandbox.configure({ faults: () => 503 });
    const calls = many(300);
    await clock.advance(5000);
    sandbox.configure({ faults: [] });
    expect(countBy(await finish(calls), 'status')).toEqual({ 200: 300 });
  });
});
