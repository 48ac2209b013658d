import * as tokenweir from 'tokenweir';

/** So long that nothing refills or renews during a race. */
const per = '36500d';

/** Each algorithm, and how many calls it must admit at once. A paced one admits the first and then drains. */
export const RACES: Record<string, { limit(size: number): tokenweir.Limit; admits?: number }> = {
  tokenBucket: { limit: (limit) => tokenweir.tokenBucket({ limit, per }) },
  slidingWindow: { limit: (limit) => tokenweir.slidingWindow({ limit, per }) },
  weightedWindow: { limit: (limit) => tokenweir.weightedWindow({ limit, per }) },
  fixedWindow: { limit: (limit) => tokenweir.fixedWindow({ limit, per }) },
  concurrency: { limit: (limit) => tokenweir.concurrency({ limit }) },
  budget: { limit: (limit) => tokenweir.budget({ limit, unit: 'requests' }) },
  leakyBucket: { limit: (limit) => tokenweir.leakyBucket({ limit, per }), admits: 1 },
  adaptive: { limit: (limit) => tokenweir.adaptive({ limit, per }), admits: 1 },
};
