// Runs before each file, and keeps chance and the time of day out of its tests.
import { setTimeout as sleep } from 'node:timers/promises';
import { beforeEach } from 'vitest';
import { seededRandom } from '../../src/sandbox/random.js';
import { DAY_MS } from '../../src/time/duration.js';

// Retries take their jitter from `Math.random`, which would make each run of a test a different one.
beforeEach(() => {
  Math.random = seededRandom(1);
});

// Budgets and usage on the real clock start anew at midnight UTC, so a test that could last until then starts after it.
beforeEach(async ({ task }) => {
  const leftMs = DAY_MS - (Date.now() % DAY_MS);
  if (leftMs < task.timeout) await sleep(leftMs + 1000);
}, 0);
