// A process that uses a store in one of a few ways: process.ts ACT ADDRESS NAME
import { writeSync } from 'node:fs';
import { Cluster } from 'ioredis';
import { budget, concurrency, createLimiter } from 'tokenweir';
import { redisStore } from 'tokenweir/redis';
import { sqliteStore } from 'tokenweir/sqlite';

const [act, address, name] = process.argv.slice(2);
// Root may write to anything.
if (act === 'open-as-user' && process.getuid?.() === 0) process.setuid?.(65_534);
const internals = { leaseMs: act === 'hold' ? 500 : undefined };
const timeout = '30s';

function open() {
  if (address.startsWith('redis:')) return redisStore({ url: address, timeout }, internals);
  if (!address.startsWith('cluster:')) return sqliteStore({ path: address, timeout }, internals);
  const seed = { host: '127.0.0.1', port: Number(address.slice('cluster:'.length)) };
  return redisStore({ client: new Cluster([seed], { lazyConnect: true }), timeout }, internals);
}

const limits = { slots: concurrency({ limit: 1 }), spend: budget({ limit: 1e6 }) };
const limiter = createLimiter({ name, store: open(), limits });

if (act === 'hold') {
  await limiter.acquire('key', { usd: 3 });
  console.log('holding');
  setTimeout(() => {}, 60_000);
} else if (act === 'settle-and-end' || act === 'settle-and-exit') {
  const first = await limiter.acquire('key', { usd: 3 });
  const second = limiter.acquire('key', { usd: 3 });
  setTimeout(() => first.settle({ usd: 1 }), 100);
  void (await second).settle({ usd: 1 });
  if (act === 'settle-and-exit') process.exit();
} else if (act === 'write') {
  await limiter.setLimits({ spend: limits.spend });
  for (let granted = 50; granted <= 500_000; granted += 50) {
    await Promise.all(Array.from({ length: 50 }, () => limiter.tryAcquire('key', { usd: 1 })));
    writeSync(1, `${granted}\n`);
  }
}
