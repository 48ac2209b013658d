// Type-checks and compiles src/ into dist/.
import { execSync } from 'node:child_process';
import { chmodSync, mkdirSync, readdirSync, rmSync, writeFileSync } from 'node:fs';
import { basename, join, resolve } from 'node:path';

rmSync('dist', { recursive: true, force: true });
execSync('tsc', { stdio: 'inherit' });
chmodSync('dist/cli/main.js', 0o755);

execSync('tsc --project tsconfig.pages.json', { stdio: 'inherit' });
const { bundlePage } = await import('../dist/pages.js');
for (const path of readdirSync('src', { recursive: true }).filter((path) => basename(path) === 'page')) {
  mkdirSync(join('dist', path), { recursive: true });
  writeFileSync(join('dist', path, 'bundle.json'), JSON.stringify(await bundlePage(resolve('src', path))));
}
