import { expect, it, vi } from 'vitest';
import { memoized } from '../src/memo.js';

it('computes once for a name, even if the answer is undefined', () => {
  const compute = vi.fn((name: string) => (name === 'known' ? 1 : undefined));
  const answerOf = memoized(compute);
  expect(['known', 'other', 'known', 'other'].map(answerOf)).toEqual([1, undefined, 1, undefined]);
  expect(compute).toHaveBeenCalledTimes(2);
});

it('keeps neither long names nor endless ones', () => {
  const compute = vi.fn((name: string) => name.length);
  const answerOf = memoized(compute);
  const names = ['x'.repeat(1000), ...Array.from({ length: 1000 }, (_, index) => String(index))];
  for (const name of [names[0], ...names, '0']) expect(answerOf(name)).toBe(name.length);
  expect(compute).toHaveBeenCalledTimes(names.length + 2);
});
