// Runs before the tests. Those that start a process use the code in dist/, which loads many times faster than the source.
import { execFileSync } from 'node:child_process';
import { readdirSync, statSync } from 'node:fs';
import { join } from 'node:path';

const modifiedMs = (path: string) => statSync(path, { throwIfNoEntry: false })?.mtimeMs ?? 0;

export function setup() {
  const bundledMs = modifiedMs('dist/cli/main.js');
  const isStale = readdirSync('src', { recursive: true }).some(
    (path) => modifiedMs(join('src', path)) > bundledMs,
  );
  if (isStale) execFileSync(process.execPath, ['scripts/bundle.js'], { stdio: 'inherit' });
}
