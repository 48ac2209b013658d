// Runs before each file. Retries take their jitter from `Math.random`, which would make each run of a test a different one.
import { beforeEach } from 'vitest';
import { seededRandom } from '../../src/sandbox/random.js';

beforeEach(() => {
  Math.random = seededRandom(1);
});
