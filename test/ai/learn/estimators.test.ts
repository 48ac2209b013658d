import { describe, expect, it } from 'vitest';
import { ChargeModel, UsageAverages } from '../../../src/ai/learn/charge-model.js';
import { ConcurrencyProbe } from '../../../src/ai/learn/concurrency-probe.js';
import { LevelEstimator } from '../../../src/ai/learn/level-estimator.js';
import { QueueDetector } from '../../../src/ai/learn/queue-detector.js';
import { RateProbe } from '../../../src/ai/learn/rate-probe.js';
import { RefillDetector } from '../../../src/ai/learn/refill-detector.js';
import { NoiseWaits, RefusalNoise } from '../../../src/ai/learn/refusal-noise.js';
import { NO_LOAD, plus, RecentSends, SendLog } from '../../../src/ai/learn/send-log.js';
import { UnstatedLimits } from '../../../src/ai/learn/unstated-limits.js';
import { readingOf } from '../../../src/ai/protocol/reading.js';
import { Refill } from '../../../src/limits/learned-bucket.js';

const CALL = { calls: 1, promptTokens: 100, capTokens: 0 };
const reading = (parts) => readingOf({ dimension: 'requests', unit: 'requests', limit: 100, ...parts });
const observed = (entry, heardAtMs, parts) => ({
  entry,
  heardAtMs,
  transitMs: 300,
  reading: reading(parts),
  isRefusal: false,
});

describe('RefusalNoise', () => {
  /** Refuses every `nth` of 1,000 calls, as a provider that is known to be noisy. */
  function noisy(nth) {
    const noise = new RefusalNoise();
    for (let serial = nth; serial <= 1000; serial += nth) expect(noise.hearRefusal(serial, 0.02)).toBe(false);
    return noise;
  }

  it.each([
    ['no noise', new RefusalNoise(), false, 1],
    ['no noise, but doubt', new RefusalNoise(), true, 2],
    ['4% noise', noisy(25), true, 3],
    ['20% noise', noisy(5), true, 5],
  ])('proves a limit under %s', (_, noise, isDoubted, expected) => {
    let refusals = 1;
    while (!noise.hearRefusal(1005 + refusals, isDoubted ? 0.02 : 0)) refusals++;
    expect(refusals).toBe(expected);
  });

  it.each([
    ['each extra call', [1010, 1020, 1030, 1040], true],
    ['the call after each', [1010, 1021, 1032, 1043], true],
    ['other calls', [1010, 1023, 1036, 1049], false],
  ])('with ten calls sent before each refusal is heard, makes of refusals of %s', (_, serials, isProved) => {
    const noise = noisy(25);
    const proofs = serials.map((serial) => noise.hearRefusal(serial, 0.02, serial + 10));
    expect(proofs).toEqual([false, false, false, isProved]);
  });

  it.each([50, 25, 10])('measures one refusal in %i, and forgets it', (nth) => {
    const noise = noisy(nth);
    expect(noise.share(1000) * nth).toBeGreaterThan(0.6);
    expect(noise.share(1000) * nth).toBeLessThan(1);
    expect([noise.isShown(1000), noise.isShown(2000)]).toEqual([true, false]);
  });
});

describe('NoiseWaits', () => {
  /** A refusal has stated 20 s, and a call that was sent at this time has been let in. */
  function letInAt(sentAtMs) {
    const waits = new NoiseWaits();
    waits.hearRefusal(20_000, 10, 0, false);
    waits.hearAnswer(waits.ignoredMs(sentAtMs), 11);
    return waits;
  }

  it.each([
    ['the same wait', 100, 20_000, 300, true],
    ['the same wait, if the first was waited out', 20_000, 20_000, 300, false],
    ['a longer wait', 100, 40_000, 300, false],
    ['a wait that may be rounded up', 100, 1000, 300, false],
    ['the same wait, long after', 100, 20_000, 1000, false],
  ])('judges %s', (_, sentAtMs, waitMs, serial, isNoise) => {
    expect(letInAt(sentAtMs).hearRefusal(waitMs, serial, 30_000, false)).toBe(isNoise);
  });

  it('believes a wait that two probes in a row are told', () => {
    const waits = letInAt(100);
    expect([20, 21].map((serial) => waits.hearRefusal(20_000, serial, 30_000, true))).toEqual([true, false]);
  });
});

describe('RateProbe', () => {
  /** Sends calls through a probe, and counts those that were let in, as a store would. */
  function senderOf(probe) {
    const sender = {
      total: NO_LOAD,
      sent: 0,
      send(atMs, tokens = 100) {
        const load = { ...CALL, promptTokens: tokens };
        const call = { atMs, before: sender.total, load };
        sender.total = plus(sender.total, load);
        sender.sent++;
        probe.send(call);
        return call;
      },
      refuse(call, waitMs = 0) {
        sender.total = call.before;
        probe.uncount(call);
        probe.hearRefusal(call, waitMs, 0, call.atMs);
      },
    };
    return sender;
  }

  /** Sends a backlog to a limit that answers at once, and returns when calls were let in. */
  function drive(admits, untilMs, tokensOf = (_serial) => 100) {
    const probe = new RateProbe(new SendLog());
    const sender = senderOf(probe);
    const admittedAtMs = [];
    for (let nowMs = 0; nowMs < untilMs; ) {
      const tokens = tokensOf(sender.sent);
      const waitMs = probe.waitMs(tokens, 0, nowMs);
      nowMs += waitMs + 0.01;
      if (waitMs > 0) {
        probe.noteHeld(nowMs);
        continue;
      }
      probe.spend(1, tokens);
      const call = sender.send(nowMs, tokens);
      if (admits(nowMs, tokens)) {
        admittedAtMs.push(nowMs);
        probe.hearAnswer(call, nowMs);
      } else {
        sender.refuse(call);
      }
    }
    const perSecond = (fromMs, toMs) =>
      (1000 * admittedAtMs.filter((ms) => ms >= fromMs && ms < toMs).length) / (toMs - fromMs);
    return { probe, perSecond, refusedShare: 1 - admittedAtMs.length / sender.sent };
  }

  function bucket(perSecondAt, size, costOf = (_tokens) => 1) {
    let [level, atMs] = [size, 0];
    return (nowMs, tokens) => {
      level = Math.min(size, level + ((nowMs - atMs) * perSecondAt(nowMs)) / 1000);
      atMs = nowMs;
      if (level < costOf(tokens)) return false;
      level -= costOf(tokens);
      return true;
    };
  }

  function window(limit, periodMs) {
    let [count, endMs] = [0, 0];
    return (nowMs) => {
      if (nowMs >= endMs) [count, endMs] = [0, nowMs + periodMs];
      return ++count <= limit;
    };
  }

  it.each([
    ['a small bucket', bucket(() => 20, 2), 20],
    ['a large bucket', bucket(() => 5, 300), 5],
    ['a window of seconds', window(100, 5000), 20],
    ["a minute's window", window(600, 60_000), 10],
  ])('finds the rate of %s', (_, admits, expected) => {
    const { perSecond, refusedShare } = drive(admits, 300_000);
    expect(perSecond(60_000, 300_000) / expected).toBeGreaterThan(0.93);
    expect(refusedShare).toBeLessThan(0.03);
  });

  it("keeps to a minute's sliding window for an hour with few refusals", () => {
    const freeAtMs = [];
    function admits(nowMs) {
      while (freeAtMs[0] <= nowMs) freeAtMs.shift();
      return freeAtMs.length < 120 && freeAtMs.push(nowMs + 60_000) > 0;
    }
    const { perSecond, refusedShare } = drive(admits, 3_600_000);
    expect(perSecond(0, 3_600_000)).toBeGreaterThan(1.85);
    expect(refusedShare).toBeLessThan(0.02);
  });

  it.each([
    ['a quarter', 2.5],
    ['nothing', 0],
  ])('is back within 30 s after two minutes of %s', (_, low) => {
    const admits = bucket((nowMs) => (nowMs > 60_000 && nowMs < 180_000 ? low : 10), 10);
    expect(drive(admits, 240_000).perSecond(210_000, 240_000)).toBeGreaterThan(9);
  });

  it.each([
    ['tokens', (tokens) => tokens / 100, true],
    ['requests', () => 1, false],
  ])('tells that a limit counts %s', (_, costOf, expected) => {
    const admits = bucket(() => 10, 10, costOf);
    const tokensOf = (serial) => ((serial * 0.618034) % 1 < 0.2 ? 420 : 20);
    expect(drive(admits, 300_000, tokensOf).probe.state.countsTokens).toBe(expected);
  });

  /** A probe at 100 calls a second, with a way to send it a backlog of which no call is answered. */
  function fastProbe() {
    const probe = new RateProbe(new SendLog());
    const sender = senderOf(probe);
    probe.state.perSecond = 100;
    function sentBetween(fromMs, untilMs) {
      const before = sender.sent;
      for (let nowMs = fromMs; nowMs < untilMs; nowMs++) {
        if (probe.waitMs(100, 0, nowMs) > 0) continue;
        probe.spend(1, 100);
        sender.send(nowMs);
      }
      return sender.sent - before;
    }
    return { probe, sender, sentBetween };
  }

  /** Its call after two seconds is refused with this wait. */
  function refusedOnce(waitMs) {
    const { probe, sender, sentBetween } = fastProbe();
    for (let nowMs = 0; nowMs < 2000; nowMs += 10) probe.hearAnswer(sender.send(nowMs), nowMs);
    sender.refuse(sender.send(2000), waitMs);
    probe.hearAnswer(sender.send(2000 + waitMs), 2000 + waitMs);
    return { probe, sender, sentBetween };
  }

  it.each([
    [1000, 0],
    [2000, 0],
    [3000, 5000],
  ])('takes a stated wait of %i ms for a window of %i ms', (waitMs, windowMs) => {
    expect(refusedOnce(waitMs).probe.state.found.windowMs).toBe(windowMs);
  });

  it('does not crawl because the call after a stated wait was told to wait again', () => {
    const { probe, sender, sentBetween } = fastProbe();
    for (let nowMs = 0; nowMs < 300; nowMs += 10) probe.hearAnswer(sender.send(nowMs), nowMs);
    for (const nowMs of [300, 28_300]) sender.refuse(sender.send(nowMs), 28_000);
    probe.hearAnswer(sender.send(56_300), 56_300);
    expect(sentBetween(56_300, 59_300)).toBeGreaterThan(20);
  });

  it.each([
    [10, 100],
    [1600, 20],
  ])('after a first refusal that took %i ms to come, goes on at %i a second', (tookMs, perSecond) => {
    const { probe, sender } = fastProbe();
    for (let nowMs = 0; nowMs < 2000; nowMs += 10) probe.hearAnswer(sender.send(nowMs), nowMs);
    probe.hearRefusal(sender.send(2000), 0, 0, 2000 + tookMs);
    probe.hearAnswer(sender.send(4000), 4000);
    expect(probe.state.perSecond).toBe(perSecond);
  });

  it('does not leap when it forgets a window', () => {
    const { probe, sentBetween } = refusedOnce(58_000);
    const before = sentBetween(60_000, 80_000) / 20;
    probe.endHold();
    expect(sentBetween(80_000, 82_000) / 2).toBeLessThan(1.5 * before);
  });

  it('searches anew when the store has lost its count', () => {
    const { probe, sender, sentBetween } = refusedOnce(1000);
    probe.state.found.resumed = { atMs: 0, before: { ...NO_LOAD, calls: 1e6 } };
    sender.total = NO_LOAD;
    expect(sentBetween(3000, 3100)).toBeLessThan(200);
    expect(probe.phase).toBe('searching');
  });

  it('waits for refusals that may be late, but not for answers that are slow', () => {
    const { probe, sender, sentBetween } = fastProbe();
    probe.hearAnswer(sender.send(0), 100);
    expect(sentBetween(100, 3000)).toBeLessThan(60);
    expect(sentBetween(3000, 6000)).toBeGreaterThan(280);
  });
});

describe('ConcurrencyProbe', () => {
  function limitedTo(open) {
    const probe = new ConcurrencyProbe();
    probe.limitTo(open, 0);
    return probe;
  }

  it.each([
    ['two 429s at one count', [10, 10], 10],
    ['one 429', [10], Infinity],
    ['429s at a few calls, but not the same few', [2, 3, 2], Infinity],
    ['429s at different counts', [10, 20], Infinity],
    ['429s with no other call open', [0, 0], Infinity],
  ])('makes of %s', (_, counts, expected) => {
    const probe = new ConcurrencyProbe();
    for (const [index, open] of counts.entries()) probe.suspect(open, 100 * index, 100 * index);
    expect(probe.state.limit).toBe(expected);
  });

  it.each([
    ['a refusal just under it', [23], 23],
    ['a refusal far under it', [9], Infinity],
    ['a refusal with no other call open', [0], Infinity],
    ['refusals at ever lower counts', [23, 22, 21], Infinity],
  ])('makes of a limit of 24 and %s', (_, counts, expected) => {
    const probe = limitedTo(24);
    for (const [index, open] of counts.entries()) probe.explains(open, 100 * index + 50, 100 * index + 100);
    expect(probe.state.limit).toBe(expected);
  });

  it('takes one off for each refusal of a call that was already on its way', () => {
    const probe = limitedTo(24);
    for (const open of [9, 30, 5, 2]) probe.explains(open, 0, 100);
    expect(probe.state.limit).toBe(21);
  });

  it('takes no limit from refusals with fewer calls open than it has seen let in', () => {
    const probe = new ConcurrencyProbe();
    probe.hearAnswer(19, 0);
    for (const admitted of [100, 200, 300]) probe.suspect(10, admitted, admitted);
    expect(probe.state.limit).toBe(Infinity);
  });

  it('keeps what a probe has gained when the next is refused', () => {
    const probe = limitedTo(10);
    for (const nowMs of [1000, 2000]) probe.waitMs(probe.state.limit, nowMs);
    probe.explains(11, 2000, 2000);
    expect(probe.state.limit).toBe(11);
  });

  it('probes by the clock, and gives up a limit that gives way', () => {
    const probe = limitedTo(10);
    expect(probe.waitMs(10, 0)).toBe(1000);
    const limits = [1000, 2000, 3000, 4000].map(
      (nowMs) => probe.waitMs(probe.state.limit, nowMs) || probe.state.limit,
    );
    expect(limits).toEqual([11, 12, 14, Infinity]);
  });
});

describe('QueueDetector', () => {
  /** Each round is 80 calls of 80 tokens, sent beside `open` calls in all. */
  function limitAfter(...rounds) {
    const detector = new QueueDetector();
    let nowMs = 0;
    for (const [open, durationMs, overtaken] of [[1, 1000, 0], ...rounds]) {
      for (let call = 0; call < 80; call++) {
        const sentAtMs = nowMs;
        nowMs += durationMs;
        const limit = detector.state.limit;
        detector.hear(
          { sentAtMs, othersOpen: open - 1, mostAhead: open - 1, overtaken, outputTokens: 80 },
          nowMs,
        );
        if (detector.state.limit !== limit) break;
      }
    }
    return detector.state.limit;
  }

  it.each([
    ['four slots', [[40, 10_000, 3]], 6],
    ['four slots, whose calls are all alike', [[40, 10_000, 0]], 6],
    [
      'four slots, once calls are quick again',
      [
        [40, 10_000, 3],
        [6, 1500, 3],
      ],
      5,
    ],
    ['a host whose answers vary', [[40, 10_000, 35]], Infinity],
    ['a host that is no slower when busy', [[40, 1000, 0]], Infinity],
    [
      'a host that has become slower',
      [
        [40, 10_000, 3],
        [5, 10_000, 0],
      ],
      Infinity,
    ],
  ])('judges %s', (_, rounds, expected) => {
    expect(limitAfter(...rounds)).toBe(expected);
  });

  it('keeps its figures numbers when answers take no time', () => {
    const detector = new QueueDetector();
    const served = { sentAtMs: 0, othersOpen: 0, mostAhead: 0, overtaken: 0, outputTokens: 80 };
    for (let call = 0; call < 20; call++) detector.hear(served, 0);
    expect(detector.state).toMatchObject({ slots: 1, assuredSlots: 1, limit: Infinity });
  });

  it.each([
    ['a stall', 0],
    ['a stall and a short delay for ever', 60],
    ['a stall and a long delay for ever', 300],
  ])('is not trapped by %s in this process', (_, delayMs) => {
    const detector = new QueueDetector();
    let nowMs = 0;
    function serve(calls, wanted, durationMs) {
      for (let call = 0; call < calls; call++) {
        const othersOpen = Math.min(wanted, detector.state.limit) - 1;
        const sentAtMs = nowMs;
        nowMs += durationMs;
        detector.hear({ sentAtMs, othersOpen, mostAhead: othersOpen, overtaken: 0, outputTokens: 80 }, nowMs);
      }
    }
    serve(8, 1, 200);
    serve(8, 400, 5000);
    expect(detector.state.limit).toBeLessThan(40);
    serve(3000, 400, 200 + delayMs);
    expect(detector.state.limit).toBeGreaterThanOrEqual(400);
  });

  it('lifts a limit that does not help after eight calls, and does not hold back the pile that it left', () => {
    const detector = new QueueDetector();
    let nowMs = 0;
    function serve(open, durationMs, overtaken) {
      for (let call = 0; call < 8; call++)
        detector.hear(
          { sentAtMs: nowMs, othersOpen: open - 1, mostAhead: open - 1, overtaken, outputTokens: 80 },
          nowMs + durationMs,
        );
      nowMs += durationMs;
    }
    serve(1, 1000, 0);
    serve(60, 10_000, 7);
    expect(detector.state.limit).toBe(10);
    serve(10, 10_000, 0);
    expect(detector.state.limit).toBe(Infinity);
    expect(detector.floodLimit(200, nowMs + 10_000)).toBeGreaterThan(200);
  });

  it('leaves no call to wait at a server with two slots, but for a probe that finds a third', () => {
    const rounds = [
      [40, 20_000, 1],
      [3, 1500, 1],
      [2, 1000, 1],
      [3, 1000, 2],
    ];
    expect([1, 2, 3, 4].map((count) => limitAfter(...rounds.slice(0, count)))).toEqual([3, 2, 3, 4]);
  });

  it('lets a flood open more calls as the server shows that it works on them', () => {
    const detector = new QueueDetector();
    expect([detector.floodLimit(100, 0), detector.floodLimit(100, 10_000)]).toEqual([16, 36]);
    detector.hear({ sentAtMs: 0, othersOpen: 30, mostAhead: 30, overtaken: 29, outputTokens: 80 }, 11_000);
    expect([detector.floodLimit(100, 12_000), detector.floodLimit(100, 20_000)]).toEqual([Infinity, 124]);
  });

  it('does not hold back calls that keep coming before any has ended', () => {
    const detector = new QueueDetector();
    const limits = [
      [100, 0],
      [500, 500],
      [600, 2000],
      [600, 10_000],
    ].map(([calls, nowMs]) => detector.floodLimit(calls, nowMs));
    expect(limits).toEqual([16, 17, Infinity, 36]);
  });
});

it('does not take a host that works on thousands of calls at once for a server that queues', () => {
  const limits = new UnstatedLimits(new SendLog());
  const send = (nowMs) => limits.send(CALL, NO_LOAD, limits.open, nowMs);
  function end(call, nowMs) {
    const overtaken = limits.end(call);
    if (overtaken !== undefined) limits.hearServed(call, overtaken, 80, nowMs);
  }
  end(send(0), 100);
  const calls = Array.from({ length: 4000 }, (_, index) => send(100 + index));
  // The last calls overtake all the others, which then end in order.
  for (const call of [...calls.slice(3400), ...calls.slice(0, 3400)]) {
    end(call, 10_000);
    expect(limits.learned()).toEqual([]);
  }
});

describe('RefillDetector', () => {
  const exact = (remaining, resetMs) => ({ remaining, resetMs, resetRoundingMs: 1 });

  it.each([
    ['a bucket', [exact(90, 1000), exact(50, 5000)], Refill.continuous, 10_000],
    ['a window', [exact(90, 10_000), exact(50, 9000)], Refill.cautious, 10_000],
    ['"full, reset 0s"', [exact(100, 0)], Refill.continuous, 60_000],
  ])('makes of %s', (_, readings, refill, periodMs) => {
    const detector = new RefillDetector();
    for (const parts of readings) {
      detector.noteReset(reading(parts), 0);
      detector.note(reading(parts), 1);
    }
    expect([detector.refill, detector.periodMs]).toEqual([refill, periodMs]);
  });

  it('does not keep a period that one stalled call made look longer', () => {
    const detector = new RefillDetector();
    const opening = { ...reading({ remaining: 99, resetMs: 5000 }), dated: { atMs: 0, resetAtMs: 5000 } };
    const periodsMs = [20_000, 300].map((tookMs) => {
      detector.noteReset(opening, tookMs);
      return detector.periodMs;
    });
    expect(periodsMs).toEqual([25_000, 5000]);
  });

  it("takes the earliest end that any of a window's readings allows", () => {
    const log = new SendLog();
    const detector = new RefillDetector();
    const ends = [
      [0, 99, 5000],
      [1900, 98, 4000],
    ].map(([atMs, remaining, resetMs]) => {
      const observation = observed(log.add(CALL, log.counted, 1, atMs), atMs + 10, { remaining, resetMs });
      detector.noteReset(observation.reading, 0);
      detector.note(observation.reading, 1);
      detector.noteWindow(observation);
      return detector.resetAtMs(observation, 0);
    });
    expect(ends).toEqual([5010, 5010]);
  });
});

describe('SendLog', () => {
  /** Its calls go ten a second, and take these times. */
  function logAfter(...tookMs) {
    const log = new SendLog();
    for (const [index, ms] of tookMs.entries())
      log.answer(log.add(CALL, log.counted, 1, 100 * index), 100 * index + ms);
    return log;
  }

  it.each([
    ['quick answers', [20, 20, 20], 300],
    ['a quick answer that is held up', [20, 20, 620], 900],
    ['one that is held up for long', [20, 20, 4000], 1500],
    ["slow answers, whose time is the provider's own", [900, 3000, 9000], 300],
  ])('measures the transit from %s', (_, tookMs, transitMs) => {
    expect(logAfter(...tookMs).transitMs).toBeCloseTo(transitMs, -1);
  });

  it('adds the lateness of timers to the transit, and forgets it', () => {
    const log = new SendLog();
    log.noteDelay(500, 0);
    expect(log.transitMs).toBe(800);
    log.noteDelay(0, 60_000);
    expect(log.transitMs).toBeCloseTo(300, -1);
  });

  it('does not take the time that the first calls spent connecting for time spent answering', () => {
    expect(logAfter(200).answeringMs).toBe(0);
    expect(logAfter(200, ...Array(10).fill(50)).answeringMs).toBeCloseTo(40);
  });
});

describe('LevelEstimator', () => {
  it.each([
    ['less room than we count is believed', 20, 20],
    ['more is not, while a burst explains it', 95, 59],
  ])('%s', (_, remaining, expected) => {
    const [log, recent] = [new SendLog(), new RecentSends()];
    const send = (atMs) => {
      const entry = log.add(CALL, log.counted, 1, atMs);
      recent.add(entry, 60_000);
      log.answer(entry);
      return entry;
    };
    const cost = ({ calls }) => calls;
    const estimator = new LevelEstimator(observed(send(0), 0, { remaining: 99 }), log, recent, cost, cost);
    expect(estimator.level(100, 1e-9, 0)).toBe(99);
    for (let call = 0; call < 39; call++) send(1000);
    estimator.add(observed(send(4000), 4000, { remaining }), false);
    expect(estimator.level(100, 1e-9, 4000)).toBeCloseTo(expected);
  });
});

describe('ChargeModel', () => {
  it.each([
    ['the prompt alone', 0, 0, 0],
    ['max_tokens too', 1, 0, 0],
    ['another user', 0, 0.3, 0],
    ['stale readings', 0, 0, 0.8],
  ])('learns of %s', (_, perCap, others, lag) => {
    const model = new ChargeModel('tokens', new UsageAverages());
    for (let index = 0; index < 300; index++) {
      const load = {
        calls: 5 + (index % 7),
        promptTokens: 3000 + 900 * (index % 5),
        capTokens: 2000 * (index % 3),
      };
      const [refilled, surge] = [2000 + 1500 * (index % 4), 2000 * ((index % 11) - 5)];
      const used = load.promptTokens + perCap * load.capTokens + others * refilled - lag * surge;
      model.learnFromInterval({
        load,
        elapsedMs: 1000,
        refilled,
        surge,
        ahead: 0,
        used,
        uncertainty: 50,
        rounding: 1,
      });
    }
    expect(model.cost({ calls: 1, promptTokens: 1000, capTokens: 1000 }) / 1000).toBeCloseTo(1 + perCap, 1);
    expect(model.othersShare).toBeCloseTo(others, 1);
    expect(model.lag).toBeCloseTo(lag, 1);
  });
});
