import { expect, test } from 'vitest';
import { logTime } from '../../src/gateway/report/log.js';

test("a log's times are right in any order, across seconds and years", () => {
  const moments = [-1, 0, 7, -993, 45, 999, 1000, 3].map((ms) => Date.UTC(2027, 0) + ms);
  expect(moments.map(logTime)).toEqual(moments.map((ms) => new Date(ms).toISOString()));
});
