import { expect, it, vi } from 'vitest';
import { practice } from './support.js';

const slow = { perTokenMs: 10, sizes: { input: 0, output: 1000 }, prices: { input: 0, output: 1000 } };

it.each([
  [false, 0.3],
  [true, 1],
])(
  'with finishesDropped: %s, bills $%d for a call that is dropped after 3 s of 10',
  async (finishesDropped, usd) => {
    const { chat, clock, sandbox } = practice({ ...slow, finishesDropped });
    const controller = new AbortController();
    const answer = chat('Hi', {}, { signal: controller.signal }).catch(() => {});
    await clock.advance(3000);
    controller.abort();
    await answer;
    await clock.advance(8000);
    expect(sandbox.stats()).toMatchObject({ usd, open: 0, aborted: 1 });
  },
);

it("answers a proxy's 524 after 100 s, and bills the whole answer", async () => {
  const { chat, clock, sandbox } = practice({ ...slow, perTokenMs: 200, faults: ['proxy-timeout'] });
  const answer = chat();
  await clock.advance(100_000);
  expect([(await answer).status, sandbox.stats().open]).toEqual([524, 1]);
  await clock.advance(100_000);
  expect(sandbox.stats()).toMatchObject({ usd: 1, open: 0 });
});

it.each([
  ['/v1/responses', 'output_tokens'],
  ['/v1beta/interactions', 'total_output_tokens'],
])('works on a background call to %s until it is done or cancelled', async (path, field) => {
  const { post, clock, sandbox } = practice(slow);
  const start = async () => (await post(path, { model: 'm', input: 'Hi', background: true })).json();
  const [kept, stopped] = [await start(), await start()];
  const poll = async () => (await sandbox.fetch(`${sandbox.url}${path}/${kept.id}`)).json();
  await clock.advance(3000);
  expect((await poll()).status).toBe('in_progress');
  expect(await (await post(`${path}/${stopped.id}/cancel`, {})).json()).toMatchObject({
    status: 'cancelled',
    usage: { [field]: 300 },
  });
  await clock.advance(8000);
  expect(await poll()).toMatchObject({ status: 'completed', usage: { [field]: 1000 } });
  expect(sandbox.stats().usd).toBe(1.3);
});

it('bills a cancelled call what its answer shows, though time passes while it is cancelled', async () => {
  const { post, clock, sandbox } = practice(slow);
  const { id } = await (await post('/v1/responses', { model: 'm', input: 'Hi', background: true })).json();
  let nowMs = clock.now();
  vi.spyOn(clock, 'now').mockImplementation(() => (nowMs += 50));
  const { usage } = await (await post(`/v1/responses/${id}/cancel`, {})).json();
  expect(usage.output_tokens).toBeGreaterThan(0);
  expect(sandbox.stats().outputTokens).toBe(usage.output_tokens);
});
