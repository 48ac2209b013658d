import { memoryStore } from 'tokenweir';
import { redisStore } from 'tokenweir/redis';
import { sqliteStore } from 'tokenweir/sqlite';
import { it, onTestFinished } from 'vitest';
import { describeRedis, startRedis } from '../support/redis.js';
import { creditMatchesModel } from './credit-model.js';
import { PATIENT, tempPaths } from './support.js';

const newPath = tempPaths();

it('keeps credit as a naive model does, in memory', () =>
  creditMatchesModel(() => memoryStore(), { canDie: false, numRuns: 150 }));

it('keeps credit as a naive model does, on SQLite and with processes that die', () => {
  const path = newPath();
  return creditMatchesModel(({ now }, leaseMs) => sqliteStore({ path, timeout: PATIENT }, { now, leaseMs }));
});

describeRedis('on Redis', () => {
  it('keeps credit as a naive model does, with processes that die', async () => {
    const { url, stop } = await startRedis();
    onTestFinished(stop);
    await creditMatchesModel(({ now }, leaseMs) => redisStore({ url, timeout: PATIENT }, { now, leaseMs }));
  });
});
