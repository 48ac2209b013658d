import { describe, expect, test } from 'vitest';
import { rig } from './rig.js';

function countingSource(total = Infinity) {
  const source = {
    pulled: 0,
    isClosed: false,
    *[Symbol.iterator]() {
      try {
        while (source.pulled < total) yield source.pulled++;
      } finally {
        source.isClosed = true;
      }
    },
  };
  return source;
}

async function collect(results) {
  const all = [];
  for await (const result of results) all.push(result);
  return all;
}

const sleep = (clock, ms) => new Promise((resolve) => clock.setTimer(resolve, ms));
const TIGHT = { limits: { requestsPerMinute: 60 } };

describe('fetch.map', () => {
  test('yields each value or error as it comes', async () => {
    const { fetch, clock, finish } = rig();
    const results = fetch.map([30, 10, 20, 0], (ms) => {
      if (ms === 0) throw new RangeError('none');
      return sleep(clock, ms).then(() => (ms === 20 ? Promise.reject() : ms * 2));
    });
    expect(await finish(collect(results))).toEqual([
      { item: 0, error: new RangeError('none') },
      { item: 10, value: 20 },
      { item: 20, error: new Error('The callback threw undefined') },
      { item: 30, value: 60 },
    ]);
  });

  test.each([1, 2])(
    'keeps a limit full with %i calls an item, and pulls only a little ahead',
    async (each) => {
      const { fetch, many, finish, sandbox } = rig({}, { limits: { requestsPerMinute: 60 } });
      const source = countingSource(350);
      let [read, mostAhead] = [0, 0];
      const work = async () => {
        for await (const { value } of fetch.map(source, () => many(each))) {
          expect(value.map(({ status }) => status)).toEqual(Array(each).fill(200));
          mostAhead = Math.max(mostAhead, source.pulled - ++read - sandbox.stats().mostOpen);
        }
      };
      await finish(work());
      expect(mostAhead).toBeLessThanOrEqual(256);
      expect(sandbox.stats()).toMatchObject({ admitted: 350 * each, rateLimited: 0 });
      expect(sandbox.stats().capacityUsed).toBeGreaterThan(0.97);
    },
  );

  test('opens far more calls than it looks ahead, where answers are slow', async () => {
    const { fetch, chat, finish, sandbox } = rig({}, { firstTokenMs: 60_000 });
    await finish(collect(fetch.map(countingSource(700), () => chat())));
    expect(sandbox.stats().mostOpen).toBeGreaterThan(600);
  });

  test('bounds the callbacks that have not called yet, and the results that nobody reads', async () => {
    const { fetch, clock } = rig();
    const source = countingSource();
    const results = fetch.map(source, () => sleep(clock, 1000));
    const first = results.next();
    await clock.advance(999);
    expect(source.pulled).toBe(256);
    await clock.advance(60_000);
    await first;
    expect(source.pulled).toBe(257);
    await results.return();
    expect(source.isClosed).toBe(true);
  });

  test("is not held up by another loop's line", async () => {
    const limits = (model) => ({ requestsPerMinute: model === 'slow' ? 1 : 1e6 });
    const { fetch, chat, finish } = rig({}, { limits });
    void fetch.map(countingSource(), () => chat({ model: 'slow' })).next();
    const results = await finish(collect(fetch.map(countingSource(300), () => chat())));
    expect(Math.max(...results.map(({ value }) => value.atMs))).toBeLessThan(10_000);
  });

  test('after a break, sends none of the calls that were in line', async () => {
    const { fetch, chat, finish, clock, sandbox } = rig({}, TIGHT);
    const source = countingSource();
    const work = async () => {
      for await (const _ of fetch.map(source, (_, { signal }) => chat({ signal }))) break;
    };
    await finish(work());
    const { received } = sandbox.stats();
    await clock.advance(600_000);
    expect(source.isClosed).toBe(true);
    expect(sandbox.stats().received).toBe(received);
    expect(fetch.stats().open).toBe(0);
  });

  test('after an abort, yields what had come and throws the reason, even if the source is silent', async () => {
    const { fetch, clock, finish } = rig();
    async function* source() {
      yield* [1, 2, 3];
      await new Promise(() => {});
    }
    const controller = new AbortController();
    const seen = [];
    const work = async () => {
      const callback = (n) => (n < 3 ? n : new Promise(() => {}));
      for await (const { value } of fetch.map(source(), callback, { signal: controller.signal })) {
        seen.push(value);
        await sleep(clock, 10);
        controller.abort(new Error('Enough'));
      }
    };
    await expect(finish(work())).rejects.toThrow('Enough');
    expect(seen).toEqual([1, 2]);
  });

  test('yields the results that are under way before it throws the error of its source', async () => {
    const { fetch, chat, finish } = rig();
    async function* source() {
      yield* [1, 2];
      throw new Error('Unreadable');
    }
    const seen = [];
    const work = async () => {
      for await (const { item } of fetch.map(source(), () => chat())) seen.push(item);
    };
    await expect(finish(work())).rejects.toThrow('Unreadable');
    expect(seen.sort()).toEqual([1, 2]);
  });

  test('names a wrong argument', () => {
    const { fetch } = rig();
    expect(() => fetch.map(Promise.resolve([]), String)).toThrow("map's items must be an array");
    expect(() => fetch.map([])).toThrow("map's callback must be a function");
    expect(() => fetch.map([], String, { concurrency: 8 })).toThrow('concurrency');
  });
});
