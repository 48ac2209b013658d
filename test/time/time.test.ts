import fc from 'fast-check';
import { afterEach, describe, expect, it, vi } from 'vitest';
import { calendarPeriods } from '../../src/time/calendar.js';
import { formatDuration, formatWait, parseDuration } from '../../src/time/duration.js';
import { systemClock } from '../../src/time/system-clock.js';
import { until } from '../support/until.js';

describe('durations', () => {
  it.each([
    [250, 250],
    ['500ms', 500],
    ['1.1s', 1100],
    ['1m', 60_000],
    ['31d', 2_678_400_000],
    ['second', 1000],
    ['week', 604_800_000],
    [' 1 Minute ', 60_000],
    ['2 hours', 7_200_000],
    ['1h30m', 5_400_000],
    ['0s', 0],
  ])('reads %o', (duration, ms) => expect(parseDuration(duration)).toBe(ms));

  it.each(['1M', 'month', '', '60', '-1s', '1e3s', '1,5s', 's', '1s later', -1, Number.NaN, Infinity, null])(
    'refuses %o',
    (duration) => {
      expect(() => parseDuration(duration as never)).toThrow(
        expect.objectContaining({ code: 'INVALID_ARGUMENT' }),
      );
    },
  );

  it('gives a finite number or its own error for any text', () => {
    const piece = fc.constantFrom(
      ...'0 9 1.5 . - e ms s m M h d w min day , Infinity ๑'.split(' '),
      ' ',
      '9'.repeat(400),
    );
    const text = fc.oneof(
      fc.string({ unit: 'binary' }),
      fc.array(piece).map((pieces) => pieces.join('')),
    );
    const outcome = (duration: string) => {
      try {
        return Number.isFinite(parseDuration(duration));
      } catch (error) {
        return (error as { code: string }).code === 'INVALID_ARGUMENT';
      }
    };
    fc.assert(fc.property(text, outcome), { seed: 5, numRuns: 5000 });
  });

  it('writes them for people', () => {
    expect([0, 250, 1500, 120_000, 2_678_400_000].map(formatDuration)).toEqual([
      '0ms',
      '250ms',
      '1.5s',
      '2m',
      '31d',
    ]);
  });
});

describe('calendar periods', () => {
  it.each([
    [
      'a midnight that is skipped',
      'America/Sao_Paulo',
      '2018-11-04T12:00Z',
      '2018-11-04T03:00Z',
      '2018-11-05T02:00Z',
    ],
    [
      'a midnight that is repeated',
      'America/Havana',
      '2027-11-07T12:00Z',
      '2027-11-07T04:00Z',
      '2027-11-08T05:00Z',
    ],
    [
      'a half-hour change',
      'Australia/Lord_Howe',
      '2027-10-03T00:00Z',
      '2027-10-02T13:30Z',
      '2027-10-03T13:00Z',
    ],
    ['a day that is skipped', 'Pacific/Apia', '2011-12-29T12:00Z', '2011-12-29T10:00Z', '2011-12-30T10:00Z'],
  ])('handles %s', (_, zone, at, start, end) => {
    expect(calendarPeriods('day', zone)(Date.parse(at))).toEqual({
      startMs: Date.parse(start),
      endMs: Date.parse(end),
    });
  });

  it('tile time, with no gap or overlap, in every zone', () => {
    const zone = fc.constantFrom(...Intl.supportedValuesOf('timeZone'));
    const moment = fc.integer({ min: Date.UTC(2020, 0), max: Date.UTC(2035, 0) });
    const property = fc.property(
      fc.constantFrom('day', 'week', 'month'),
      zone,
      moment,
      (unit, timeZone, atMs) => {
        const periods = calendarPeriods(unit, timeZone);
        const { startMs, endMs } = periods(atMs);
        return (
          startMs <= atMs &&
          atMs < endMs &&
          periods(endMs).startMs === endMs &&
          periods(startMs - 1).endMs === startMs
        );
      },
    );
    fc.assert(property, { seed: 6, numRuns: 100 });
  });
});

describe('the system clock', () => {
  afterEach(() => vi.useRealTimers());

  it('waits out a timer longer than setTimeout can hold', () => {
    vi.useFakeTimers({ toFake: ['setTimeout'] });
    const callback = vi.fn();
    systemClock.setTimer(callback, 60 * 86_400_000);
    vi.advanceTimersByTime(60 * 86_400_000 - 1);
    expect(callback).not.toHaveBeenCalled();
    vi.advanceTimersByTime(1);
    expect(callback).toHaveBeenCalledOnce();
  });

  it('runs on through a step back, gains nothing from its undoing, and counts a sleep', () => {
    vi.useFakeTimers({ toFake: ['Date', 'performance'] });
    systemClock.setTimer(() => {}, 0).cancel();
    const startMs = systemClock.steadyNow();
    const elapsedAfter = (stepMs: number) => {
      vi.setSystemTime(Date.now() + stepMs);
      vi.advanceTimersByTime(1000);
      return systemClock.steadyNow() - startMs;
    };
    expect([elapsedAfter(-60_000), elapsedAfter(60_000), elapsedAfter(60_000)]).toEqual([1000, 2000, 63_000]);
  });

  it('runs on when fake timers are removed', async () => {
    vi.useFakeTimers({ toFake: ['performance'] });
    systemClock.setTimer(() => {}, 0).cancel();
    vi.useRealTimers();
    const startMs = systemClock.steadyNow();
    await until(() => expect(systemClock.steadyNow()).toBeGreaterThan(startMs));
  });
});

it.each([
  [0, '1 s'],
  [11_250, '12 s'],
  [59_001, '1 min'],
  [125_000, '2 min 5 s'],
  [4_405_000, '1 h 14 min'],
  [86_399_000, '1 d'],
  [2_595_600_001, '30 d 2 h'],
])('a wait of %d ms reads as %s', (ms, text) => {
  expect(formatWait(ms)).toBe(text);
});
