import { Cluster } from 'ioredis';
import { redisStore } from 'tokenweir/redis';
import type { ManualClock } from 'tokenweir/testing';
import { afterAll, beforeAll } from 'vitest';
import { PATIENT } from '../stores/support.js';
import { describeRedis, startCluster } from '../support/redis.js';
import { conformanceSuite } from './suite.js';

// Without functions the store sends scripts, and the shorter of those must have all that its calls need.
describeRedis('on a cluster of three masters that refuse functions', () => {
  let cluster: Awaited<ReturnType<typeof startCluster>>;
  beforeAll(async () => {
    cluster = await startCluster(['--rename-command', 'fcall', '']);
  });
  afterAll(() => cluster.stop());

  function open(clock?: ManualClock) {
    const client = new Cluster(cluster.seeds, { lazyConnect: true });
    return redisStore({ client, timeout: PATIENT }, { now: clock?.now });
  }
  // The Lua is that of one server, so a few random scripts are enough.
  conformanceSuite('the Redis store', open, 3);
});
