import { startSandbox } from 'tokenweir/testing';
import { afterAll, expect, it, vi } from 'vitest';
import { until } from '../../support/until.js';

const sandbox = await startSandbox({ firstTokenMs: 0, perTokenMs: 0, tokensPerChunk: 500 });
afterAll(() => sandbox.close());
vi.stubEnv('OPENAI_BASE_URL', `${sandbox.url}/v1`)
  .stubEnv('OPENAI_API_KEY', 'dummy')
  .stubEnv('USAGE_DB', ':memory:');
// The example logs each charge, and the AI SDK each error.
vi.spyOn(console, 'log').mockReturnValue();
vi.spyOn(console, 'error').mockReturnValue();

const chatRoute = await import('../../../examples/next-chat/app/api/chat/route.js');
const balanceRoute = await import('../../../examples/next-chat/app/api/balance/route.js');
const topUpRoute = await import('../../../examples/next-chat/app/api/top-up/route.js');

const request = (user, body?, signal?) =>
  new Request('http://127.0.0.1/', {
    method: 'POST',
    headers: { 'x-demo-user': user },
    body: JSON.stringify(body),
    signal,
  });
const balance = async (user) => (await balanceRoute.GET(request(user))).json();
const topUp = (user, paymentId) => topUpRoute.POST(request(user, { paymentId }));

/** An answer costs about $0.008. */
function chat(user, signal?) {
  const parts = [{ type: 'text', text: '[sandbox output=1000]' }];
  return chatRoute.POST(request(user, { messages: [{ id: 'question', role: 'user', parts }] }, signal));
}
const answer = async (user) => (await chat(user)).text();

it('refuses a spent plan before the stream opens, and counts a top-up that comes twice once', async () => {
  for (const _ of [1, 2]) expect(await answer('ann')).toContain('text-delta');
  expect(await balance('ann')).toMatchObject({
    plan: 'free',
    remainingUsd: expect.closeTo(0.02 - sandbox.stats().usd, 9),
    creditUsd: 0,
  });
  const refused = await chat('ann');
  expect([refused.status, await refused.text()]).toEqual([
    402,
    expect.stringContaining('Your balance is too low'),
  ]);

  await Promise.all([topUp('ann', 'payment'), topUp('ann', 'payment')]);
  expect(await answer('ann')).toContain('text-delta');
  expect(await balance('ann')).toMatchObject({
    remainingUsd: expect.closeTo(0.07 - sandbox.stats().usd, 9),
    creditUsd: expect.closeTo(0.07 - sandbox.stats().usd, 9),
  });
});

it('gives a 402 to a chat that passes its check and then loses the last of the balance to others', async () => {
  const responses = await Promise.all([1, 2, 3].map(() => chat('cy')));
  expect(responses.map(({ status }) => status)).toEqual([200, 200, 402]);
});

it('renews a paid plan on its billing date, and charges a stopped answer less than its hold', async () => {
  sandbox.configure({ faults: ['stall'] });
  const stop = new AbortController();
  const reader = (await chat('bo', stop.signal)).body.pipeThrough(new TextDecoderStream()).getReader();
  while (!(await reader.read()).value.includes('text-delta'));
  const { remainingUsd, renewsAtMs } = await balance('bo');
  expect(new Date(renewsAtMs).getUTCDate()).toBe(17);
  stop.abort();
  await until(async () => expect((await balance('bo')).remainingUsd).toBeGreaterThan(remainingUsd));
  expect((await balance('bo')).remainingUsd).toBeLessThan(0.2);
});

it('turns away a stranger, a body that is no conversation, and a top-up with no payment', async () => {
  const responses = await Promise.all([
    chat('nobody'),
    chatRoute.POST(request('di')),
    topUp('di', undefined),
  ]);
  expect(responses.map(({ status }) => status)).toEqual([401, 400, 404]);
});
