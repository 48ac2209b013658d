import { createLimiter, fixedWindow, slidingWindow, tokenBucket, weightedWindow } from 'tokenweir';
import { rateLimit } from 'tokenweir/web';
import { describe, expect, it, vi } from 'vitest';
import { rig, sizes } from './rig.js';

/** What each kind of server would send of the middleware's headers. */
const DIALECTS = {
  'all our headers': () => {},
  'the standard IETF fields': (headers: Headers) => {
    for (const name of ['ratelimit', 'ratelimit-policy']) {
      headers.set(name, headers.get(name).replace(/;tokenweir-[^;,]*/g, ''));
    }
  },
  'X-RateLimit alone': (headers: Headers) => {
    headers.delete('ratelimit');
    headers.delete('ratelimit-policy');
  },
};

const guarded =
  (limits, edit, delayMs = (call: number) => (37 * call) % 50) =>
  (_fetch, clock) => {
    vi.spyOn(Date, 'now').mockImplementation(clock.now);
    const handle = rateLimit({ limiter: createLimiter({ clock, limits }), key: () => 'client' })(() =>
      Response.json({}),
    );
    let calls = 0;
    return async (url, init) => {
      await new Promise((resolve) => clock.setTimer(resolve, delayMs(calls++)));
      const response = await handle(new Request(url, init));
      edit(response.headers);
      return response;
    };
  };

describe.each(Object.entries(DIALECTS))('an API that sends %s', (_, edit) => {
  it.each(Object.entries({ tokenBucket, slidingWindow, fixedWindow, weightedWindow }))(
    'refuses nothing under a %s of 5 in 2 s',
    async (_, limit) => {
      const front = guarded({ calls: limit({ limit: 5, per: '2s' }) }, edit);
      const { failed, refused, lastSentMs } = await rig({ front }).run(sizes(40));
      expect({ failed, refused }).toEqual({ failed: 0, refused: 0 });
      // Seven windows are the least that the calls need.
      expect(lastSentMs).toBeLessThan(2.5 * 14_000);
    },
  );
});

it.each([20, 2, 1])('refuses nothing when late calls bunch at a bucket of %i', async (burst) => {
  const limits = { calls: tokenBucket({ limit: 20, per: '1s', burst }) };
  const front = guarded(
    limits,
    () => {},
    (call) => (call % 4 === 0 ? 5 : 1200 - ((50 * call) % 1200)),
  );
  expect(await rig({ front }).run(sizes(100))).toMatchObject({ failed: 0, refused: 0 });
});

it.each(Object.entries({ slidingWindow, fixedWindow, weightedWindow }))(
  'refuses nothing when late calls are overtaken in a %s',
  async (_, limit) => {
    const delayMs = (call: number) => (call > 0 && call < 14 && call % 3 > 0 ? 700 : 5);
    const front = guarded({ calls: limit({ limit: 20, per: '1s' }) }, () => {}, delayMs);
    expect(await rig({ front }).run(sizes(60))).toMatchObject({ failed: 0, refused: 0 });
  },
);

it('keeps to two limits on one unit', async () => {
  const limits = { burst: slidingWindow({ limit: 5, per: '2s' }), 60: fixedWindow({ limit: 12, per: '1m' }) };
  const result = await rig({ front: guarded(limits, () => {}) }).run(sizes(40));
  expect(result).toMatchObject({ failed: 0, refused: 0 });
});
