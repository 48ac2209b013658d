import { createSandbox, type SandboxOptions, startSandbox } from 'tokenweir/testing';
import { describe, expect, it, onTestFinished, vi } from 'vitest';
import { CHAT, chatBody, instant, posting, practice } from './support.js';

const realistic = { firstTokenMs: undefined, perTokenMs: undefined };
const patiently = { timeout: 30_000 };

describe('on the manual clock', () => {
  it('answers after 300 ms and 5 ms a token', async () => {
    const { chat, clock } = practice(realistic);
    const answered = vi.fn();
    chat('[sandbox output=100]').then(answered);
    await clock.advance(799);
    expect(answered).not.toHaveBeenCalled();
    await clock.advance(1);
    expect(answered).toHaveBeenCalled();
  });

  it.each([true, false])('bills an aborted call for what was generated (stream: %s)', async (stream) => {
    const { chat, clock, sandbox } = practice({ ...realistic, prices: { input: 1, output: 10 } });
    const caller = new AbortController();
    const outcome = chat('[sandbox input=1000 output=500]', { stream }, { signal: caller.signal })
      .then((response) => response.text())
      .catch((error) => error);
    await clock.advance(800);
    caller.abort('changed my mind');
    expect(await outcome).toBe('changed my mind');
    expect(sandbox.stats()).toMatchObject({ open: 0, aborted: 1, outputTokens: 100, usd: 0.002 });
    expect(clock.nextTimerInMs()).toBeUndefined();
  });

  it('bills cached tokens at their own prices', async () => {
    const { claude, sandbox } = practice({
      prices: () => ({ input: 3, output: 15, cacheRead: 0.5, cacheWrite: 4 }),
    });
    await claude('[sandbox input=1000 cacheRead=600 cacheWrite=300 output=10]');
    expect(sandbox.stats().usd).toBe((100 * 3 + 600 * 0.5 + 300 * 4 + 10 * 15) / 1e6);
  });

  it('records what each request was billed', async () => {
    const { claude, sandbox } = practice({ prices: { input: 2, output: 8 }, faults: [undefined, 503] });
    for (const input of [1000, 2000, 3000]) await claude(`[sandbox input=${input} output=10]`);
    expect(sandbox.requests.map(({ usd }) => usd)).toEqual([0.00208, 0, 0.00608]);
  });

  it('lets calls overtake one another, the same way for the same seed', async () => {
    const arrivals = async (seed: number) => {
      const { chat, clock, sandbox } = practice({ networkJitterMs: 100, seed });
      for (const digit of '0123456789') chat(digit);
      await clock.advance(200);
      return sandbox.requests.map(({ body }) => JSON.parse(body).messages[0].content).join('');
    };
    const order = await arrivals(7);
    expect([...order].sort().join('')).toBe('0123456789');
    expect(await arrivals(7)).toBe(order);
    expect(await arrivals(8)).not.toBe(order);
  });

  it('follows a script of faults, then their rates, and keeps only the latest requests', async () => {
    const faults = [408, undefined, { status: 418, headers: { 'Retry-After': '3' } }];
    const { chat, sandbox } = practice({ faults, keepRequests: 5 });
    expect([(await chat()).status, (await chat()).status]).toEqual([408, 200]);
    expect((await chat()).headers.get('retry-after')).toBe('3');
    expect(faults).toHaveLength(3);
    sandbox.configure({ faultRates: { 500: 0.1, 529: 0.3 } });
    const answers = await Promise.all(Array.from({ length: 1000 }, () => chat()));
    const share = (wanted: number) => answers.filter(({ status }) => status === wanted).length / 1000;
    expect([500, 529, 200].map(share)).toEqual([0.1, 0.3, 0.6].map((rate) => expect.closeTo(rate, 1)));
    expect(sandbox.requests).toHaveLength(5);
  });

  it('lets a late reader have all that came before a cut', async () => {
    const { chat, clock } = practice({ faults: ['cut'], splitChunks: true });
    const response = await chat('[sandbox output=16]', { stream: true });
    await clock.advance(1000);
    const chunks: Uint8Array[] = [];
    const reading = response.body?.pipeTo(new WritableStream({ write: (chunk) => void chunks.push(chunk) }));
    await expect(reading).rejects.toThrow('terminated');
    expect(Buffer.concat(chunks).toString()).toMatch(/Water.*never too".*\}\n\n$/s);
  });

  it('takes a Request, and a body of bytes', async () => {
    const { sandbox } = practice();
    const body = Buffer.from(JSON.stringify(chatBody('สวัสดี')));
    await sandbox.fetch(
      new Request(sandbox.url + CHAT, { method: 'POST', body, headers: { 'X-Trace': '1' } }),
    );
    expect(sandbox.requests).toMatchObject([{ status: 200, body: `${body}`, headers: { 'x-trace': '1' } }]);
  });

  it('stops sending while nobody reads', async () => {
    const { chat, clock, sandbox } = practice();
    const response = await chat('[sandbox output=20000]', { stream: true });
    await clock.advance(60_000);
    expect(sandbox.requests[0].sentBytes).toBeLessThan(70_000);
    expect(sandbox.stats().open).toBe(1);
    expect((await response.arrayBuffer()).byteLength).toBeGreaterThan(700_000);
    expect(sandbox.stats().open).toBe(0);
  });
});

describe.each([
  ['in process', async (options: SandboxOptions) => createSandbox(options)],
  [
    'over HTTP',
    async (options: SandboxOptions) => {
      const server = await startSandbox(options);
      onTestFinished(() => server.close());
      return { ...server, fetch };
    },
  ],
])('%s', (_, start) => {
  async function open(options: SandboxOptions, stream: boolean, signal?: AbortSignal) {
    const sandbox = await start({ ...instant, sizes: { output: 16 }, ...options });
    return {
      sandbox,
      answer: sandbox.fetch(sandbox.url + CHAT, posting(chatBody('Hi', { stream }), { signal })),
    };
  }

  it('resets a connection after billing the call', async () => {
    const { sandbox, answer } = await open({ faults: ['reset'] }, false);
    await expect(answer).rejects.toMatchObject({ message: 'fetch failed', cause: { code: 'ECONNRESET' } });
    expect(sandbox.stats()).toMatchObject({ open: 0, aborted: 0, outputTokens: 16 });
  });

  it.each([
    [true, false, 8],
    [true, true, 8],
    [false, false, 16],
    [false, true, 16],
  ])('cuts a body midway (stream: %s, gzip: %s)', async (stream, gzip, outputTokens) => {
    const { sandbox, answer } = await open({ faults: ['cut'], gzip }, stream);
    await expect((await answer).text()).rejects.toThrow('terminated');
    expect(sandbox.stats()).toMatchObject({ open: 0, aborted: 0, outputTokens });
  });

  it.each(['hang', 'stall'] as const)('keeps a %s open until the client leaves', async (fault) => {
    const caller = new AbortController();
    const { sandbox, answer } = await open({ faults: [fault] }, true, caller.signal);
    const outcome = answer.then((response) => response.text()).catch((error) => error.name);
    await expect.poll(() => sandbox.stats().open, patiently).toBe(1);
    caller.abort();
    expect(await outcome).toBe('AbortError');
    await expect.poll(sandbox.stats, patiently).toMatchObject({ open: 0, aborted: 1 });
  });

  it('ends a call whose body is cancelled', async () => {
    const { sandbox, answer } = await open({ perTokenMs: 60_000 }, true);
    await (await answer).body?.cancel();
    await expect.poll(sandbox.stats, patiently).toMatchObject({ open: 0, aborted: 1, outputTokens: 0 });
  });

  it.each([
    ['stream-error', /^data: \{"error".*\n\n$/, 0],
    ['late-error', /Water.*data: \{"error".*\}\n\n$/s, 8],
  ] as const)('puts a %s into a 200', async (fault, body, outputTokens) => {
    const { sandbox, answer } = await open({ faults: [fault] }, true);
    expect([(await answer).status, await (await answer).text()]).toEqual([200, expect.stringMatching(body)]);
    expect(sandbox.stats()).toMatchObject({ open: 0, outputTokens });
  });

  it('bills a call whose usage it withholds', async () => {
    const { sandbox, answer } = await open({ faults: ['no-usage'], gzip: true }, false);
    expect((await answer).headers.get('content-encoding')).toBe('gzip');
    expect(await (await answer).json()).not.toHaveProperty('usage');
    expect(sandbox.stats().outputTokens).toBe(16);
  });
});
