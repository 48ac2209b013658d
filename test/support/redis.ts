import { spawnSync } from 'node:child_process';
import { describe } from 'vitest';
import { REDIS_SERVER } from './redis-server.js';

export * from './redis-server.js';

const isInstalled = spawnSync(REDIS_SERVER, ['--version']).status === 0;

/** `describe` for tests that need a real server. Without one it skips and says so, except in CI, where it fails. */
export function describeRedis(title: string, tests: () => void) {
  if (isInstalled) return describe(title, tests);
  const advice = `${REDIS_SERVER} was not found. Install it with "apt-get install redis-server" or "brew install redis".`;
  if (process.env.CI) throw new Error(advice);
  process.stderr.write(`\n*** SKIPPED "${title}": ${advice}\n\n`);
  return describe.skip(title, tests);
}
