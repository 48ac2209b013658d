import { describe, expect, it } from 'vitest';
import { runMix } from '../../../bench/counting/mix.js';

// Each budget pays for a few hundred calls. `npm run bench:counting` has larger ones, and more seeds. To be spent to
// four fifths, a budget must be many times one call's hold, which for the agent is large.
const BUDGETS = [
  { workload: 'chat', seed: 1, finishedUsd: 2, cutUsd: 2 },
  { workload: 'agent', seed: 2, finishedUsd: 5, cutUsd: 12 },
  { workload: 'reasoning', seed: 1, finishedUsd: 5, cutUsd: 5 },
];

describe.each(BUDGETS)(
  '$workload, with a mishap in one call of eight',
  ({ workload, seed, cutUsd, finishedUsd }) => {
    const mix = { workload, cachedTokens: 10_000, share: 1 / 8 };

    it('is counted a little high where billing stops at a cut', async () => {
      const { countedUsd, billedUsd } = await runMix({
        ...mix,
        seed,
        budgetUsd: cutUsd,
        finishesDropped: false,
      });
      expect(countedUsd / billedUsd).toBeGreaterThanOrEqual(1);
      expect(countedUsd / billedUsd).toBeLessThanOrEqual(1.25);
      expect(billedUsd).toBeLessThanOrEqual(cutUsd);
      expect(billedUsd).toBeGreaterThanOrEqual(0.8 * cutUsd);
    });

    it('is counted closely where dropped calls are finished and billed', async () => {
      const { countedUsd, billedUsd } = await runMix({
        ...mix,
        seed: 3,
        budgetUsd: finishedUsd,
        finishesDropped: true,
      });
      expect(countedUsd / billedUsd).toBeGreaterThanOrEqual(0.9);
      expect(countedUsd / billedUsd).toBeLessThanOrEqual(1.25);
    });
  },
);
