import { budget, concurrency, slidingWindow, tokenBucket } from 'tokenweir';
import { expect, it } from 'vitest';
import { kinds, models } from './models.js';
import { granted, type Rig } from './rig.js';

const perMinute = (limit: number) => tokenBucket({ limit, per: '1m' });
const tokens = (limit: number) => tokenBucket({ limit, per: '1m', unit: 'tokens' });

export function verbs(rig: Rig) {
  it.each(['token', 'Tokens', 'tokesn', 'tokans', 'ttokens'])(
    'rejects a settle in %s, but frees its slot',
    async (unit) => {
      const { limiter } = await rig.manual({
        tpm: tokenBucket({ limit: 100, per: '1m', unit: 'tokens' }),
        open: concurrency({ limit: 1 }),
      });
      const lease = await granted(limiter, 'k', { tokens: 10, images: 1 });
      await expect(lease.settle({ [unit]: 90 })).rejects.toThrow(
        `No limit counts "${unit}"; did you mean "tokens"?`,
      );
      expect(await limiter.peek('k')).toMatchObject({ tpm: { remaining: 90 }, open: { remaining: 1 } });
      await lease.settle({ tokens: 90, [unit]: 1, usd: 1 });
      expect((await limiter.peek('k')).tpm.remaining).toBe(10);
    },
  );

  it('closes a lease that may be released as it is granted, and still corrects it once', async () => {
    const { limiter } = await rig.manual({ rpm: perMinute(10) });
    const tryFive = () => limiter.tryAcquire('k', 5, { mayRelease: true });
    const [first, second] = [await tryFive(), await tryFive()];
    await Promise.all([first.release(), second.release()]);
    // No open lease could make room, so waiting is known to be no use.
    await expect(limiter.acquire('k', 5, { timeout: '1s' })).rejects.toMatchObject({ code: 'WAIT_TIMEOUT' });
    await Promise.all([first.settle(2), first.cancel()]);
    expect((await limiter.peek('k')).rpm.remaining).toBe(3);
  });

  it('settles a lease once, and leaves a unit that it is not given as charged', async () => {
    const { limiter } = await rig.manual({
      rpm: perMinute(10),
      tpm: tokens(100),
      open: concurrency({ limit: 3 }),
    });
    await granted(limiter, 'k', { tokens: 10 });
    const lease = await granted(limiter, 'k', { requests: 2, tokens: 50 });
    await Promise.all([lease.settle({ tokens: 20 }), lease.settle({ tokens: 0 }), lease.cancel()]);
    expect(await limiter.peek('k')).toMatchObject({
      rpm: { remaining: 7 },
      tpm: { remaining: 70 },
      open: { remaining: 2 },
    });
  });

  it.each([1, 7])('frees a released lease at once, and corrects it once, to %s dollars', async (usd) => {
    const { limiter } = await rig.manual({
      tpm: tokens(100),
      spend: budget({ limit: 10 }),
      open: concurrency({ limit: 1 }),
    });
    const lease = await granted(limiter, 'k', { tokens: 50, usd: 4 });
    await lease.release();
    await granted(limiter, 'k', { tokens: 10, usd: 2 });
    await lease.release();
    await lease.settle({ tokens: 20, usd });
    await lease.cancel();
    expect(await limiter.peek('k')).toMatchObject({
      tpm: { remaining: 70 },
      spend: { spent: usd, held: 2 },
      open: { remaining: 0 },
    });
  });

  it.each([Number.NaN, -1, Infinity, '5', null, undefined])(
    'refuses %s tokens, and changes nothing',
    async (amount) => {
      const { limiter } = await rig.manual({ rpm: perMinute(10), tpm: tokens(100) });
      const lease = await granted(limiter, 'k', { tokens: 40 });
      const before = await limiter.peek('k');
      const cost = { tokens: amount } as never;
      const calls = [limiter.tryAcquire('k', cost), limiter.acquire('k', cost), limiter.waitTime('k', cost)];
      if (amount !== undefined) calls.push(lease.settle(cost) as never);
      await Promise.all(
        calls.map((call) => expect(call).rejects.toMatchObject({ code: 'INVALID_ARGUMENT' })),
      );
      expect(await limiter.peek('k')).toEqual(before);
      await lease.cancel();
      expect((await limiter.peek('k')).tpm.remaining).toBe(100);
    },
  );

  it('keeps keys and limit names apart, however they are spelt', async () => {
    const { limiter } = await rig.manual({ 'a:b': perMinute(1), a: perMinute(5), constructor: perMinute(7) });
    const keys = [
      '',
      'a',
      'A',
      'a:b',
      '{a}',
      '{a}b',
      'a}',
      'สวัสดี',
      '🙂',
      '\ud83d',
      '\ud83e',
      'a\0',
      '__proto__',
    ];
    for (const key of keys) await granted(limiter, key);
    for (const key of keys) {
      expect(Object.values(await limiter.peek(key)).map(({ remaining }) => remaining)).toEqual([0, 4, 6]);
    }
  });

  it('pauses one key, never shortens a pause, and resumes', async () => {
    const { limiter, clock } = await rig.manual({ rpm: perMinute(10) });
    await limiter.pause('k', '1h');
    await limiter.pause('k', '1s');
    await clock.advance(60_000);
    expect(await limiter.tryAcquire('k')).toEqual({
      allowed: false,
      retryAfterMs: 3_540_000,
      limitedBy: 'pause',
    });
    await granted(limiter, 'other');
    await limiter.resume('k');
    await granted(limiter, 'k', 10);
  });

  it.each(kinds)('gives nothing back to %s for a lease from before a reset', async (kind) => {
    const { limiter } = await rig.manual({ only: models[kind].make({ limit: 1, per: 60_000 }) });
    const old = await granted(limiter, 'k', { tokens: 1 });
    await limiter.reset('k');
    await granted(limiter, 'k', { tokens: 1 });
    await old.cancel();
    expect((await limiter.tryAcquire('k', { tokens: 1 })).allowed).toBe(false);
  });

  it.each(kinds.slice(0, 5))('keeps what %s has used when a key changes plan', async (kind) => {
    const plan = (limit: number) => ({ only: models[kind].make({ limit, per: 60_000 }) });
    const { limiter, another } = await rig.manual(plan(10));
    const lease = await granted(limiter, 'k', { tokens: 8 });
    await limiter.setLimits(plan(100), 'k');
    expect((await limiter.peek('k')).only).toMatchObject({ limit: 100, remaining: 92 });
    expect((await limiter.peek('other')).only).toMatchObject({ limit: 10, remaining: 10 });
    await lease.settle({ tokens: 6 });
    expect((await another(plan(50)).peek('k')).only.remaining).toBe(44);
    await limiter.setLimits(null, 'k');
    expect((await limiter.peek('k')).only.remaining).toBe(4);
  });

  it('refills at the old rate until a change of plan, and at the new one after it', async () => {
    const { limiter, clock } = await rig.manual({ rpm: perMinute(10) });
    await granted(limiter, 'k', 10);
    clock.stall(30_000);
    await limiter.setLimits({ rpm: perMinute(120) }, 'k');
    clock.stall(1000);
    expect((await limiter.peek('k')).rpm.remaining).toBe(117);
  });

  it('gives the status with a decision when asked', async () => {
    const { limiter } = await rig.manual({
      window: slidingWindow({ limit: 3, per: '1m' }),
      spend: budget({ limit: 5 }),
    });
    const lease = await limiter.acquire('k', { requests: 2, usd: 1 }, { status: true });
    const refusal = await limiter.tryAcquire('k', { requests: 2, usd: 1 }, { status: true });
    expect(lease.status?.window).toEqual({ limit: 3, remaining: 1, resetMs: 60_000 });
    expect([lease.status, refusal.status]).toEqual([await limiter.peek('k'), await limiter.peek('k')]);
  });

  it.each(kinds)('admits exactly the limit of %s from calls made at once', async (kind) => {
    const { limiter } = await rig.manual({ only: models[kind].make({ limit: 50, per: 60_000 }) });
    const results = await Promise.all(
      Array.from({ length: 300 }, () => limiter.tryAcquire('k', { tokens: 1 })),
    );
    const isPaced = kind === 'leakyBucket' || kind === 'adaptive';
    expect(results.filter(({ allowed }) => allowed).length).toBe(isPaced ? 1 : 50);
  });
}
