// Type-checks src/, and writes its declarations and its code to dist/.
//
// package.json runs this as `prepack` for a tarball, and as `postprepare` for an install from git. `prepare` would
// serve both, but npm warns everyone who installs a package that has such a script.
import { execSync } from 'node:child_process';
import { rmSync } from 'node:fs';

rmSync('dist', { recursive: true, force: true });
execSync('tsc --emitDeclarationOnly', { stdio: 'inherit' });
execSync('tsc --project tsconfig.pages.json', { stdio: 'inherit' });
// Only the command uses these folders, and it exports no types.
for (const folder of ['batch', 'cli', 'files', 'gateway', 'simulate'])
  rmSync(`dist/${folder}`, { recursive: true });
await import('./bundle.js');
