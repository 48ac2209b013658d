export type { CallEvent } from './engine/types.js';
export type { ModelOptions, PacedOptions, RetryOptions, TenantOptions } from './fetch/options.js';
export { type PacedFetch, paced, pacedFetch } from './fetch/paced-fetch.js';
export type { PacedStats } from './fetch/stats.js';
export { priceOf } from './prices/book.js';
export type { Rates, UserPrice } from './prices/types.js';
export { estimate } from './wire/estimate.js';
export type { Estimate } from './wire/types.js';
