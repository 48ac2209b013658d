import { existsSync } from 'node:fs';
import { basename, dirname } from 'node:path';
import { createLimiter, tokenBucket } from 'tokenweir';
import { expect, it } from 'vitest';
import { openStore } from '../../src/stores/open.js';
import { freePort } from '../support/redis.js';
import { closedAfterTest, tempPaths } from './support.js';

const newPath = tempPaths();

async function tryOn(address: string, directory?: string) {
  const store = closedAfterTest(await openStore(address, directory));
  return createLimiter({
    name: 'test',
    store,
    limits: { rate: tokenBucket({ limit: 1, per: '1h' }) },
  }).tryAcquire('key');
}

it('opens memory, and a file by a path from the given directory', async () => {
  const path = newPath();
  expect((await tryOn('memory')).allowed).toBe(true);
  expect((await tryOn(`sqlite:./${basename(path)}`, dirname(path))).allowed).toBe(true);
  expect(existsSync(path)).toBe(true);
  expect((await tryOn(`sqlite://${path}`)).allowed).toBe(false);
});

it.each(['redis', 'rediss'])('opens %s://', async (scheme) => {
  const host = `127.0.0.1:${await freePort()}`;
  await expect(tryOn(`${scheme}://${host}`)).rejects.toThrow(`Redis at ${host}`);
});

it.each(['', 'sqlite:', 'rediz://:s3cret@127.0.0.1'])('refuses %j without repeating it', async (address) => {
  await expect(openStore(address)).rejects.toThrow(/^The store must be redis:.* or memory$/);
});
