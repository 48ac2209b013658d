import { redisStore } from 'tokenweir/redis';
import { afterAll, beforeAll } from 'vitest';
import { PATIENT } from '../stores/support.js';
import { describeRedis, type RedisServer, startRedis } from '../support/redis.js';
import { matchesMemory } from './against-memory.js';
import { conformanceSuite } from './suite.js';

describeRedis('on one server', () => {
  let redis: RedisServer;
  beforeAll(async () => {
    redis = await startRedis();
  });
  afterAll(() => redis.stop());
  const open = (now?: () => number) => redisStore({ url: redis.url, timeout: PATIENT }, { now });

  conformanceSuite('the Redis store', (clock) => open(clock?.now));
  matchesMemory(open);
});
