// Runs before the tests, and compiles the source in two forms that run much faster than it does through vitest's loader.
// Tests import one file of plain JavaScript for each source file. Those that start a process use the bundles in dist/.
import { execFileSync } from 'node:child_process';
import { cpSync, mkdirSync, readdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { dirname, extname, join } from 'node:path';
import { fileURLToPath, pathToFileURL } from 'node:url';
import { transform } from 'esbuild';

const SOURCE = fileURLToPath(new URL('../../src/', import.meta.url));
/** Vitest leaves whatever is under node_modules to Node's own loader. */
const COMPILED = fileURLToPath(new URL('../../node_modules/.cache/src/', import.meta.url));

const modifiedMs = (path: string) => statSync(path, { throwIfNoEntry: false })?.mtimeMs ?? 0;

/** The compiled form of a source file. Any other path stays as it is. */
export function compiledPath(path: string) {
  return path.startsWith(SOURCE) ? join(COMPILED, path.slice(SOURCE.length)).replace(/\.ts$/, '.js') : path;
}

async function compile(path: string) {
  mkdirSync(dirname(compiledPath(path)), { recursive: true });
  if (extname(path) !== '.ts') return cpSync(path, compiledPath(path));
  const { code } = await transform(readFileSync(path, 'utf8'), {
    loader: 'ts',
    target: 'node20.19',
    tsconfigRaw: readFileSync('tsconfig.json', 'utf8'),
    sourcefile: path,
    sourcemap: 'inline',
    sourcesContent: false,
    define: { 'import.meta.url': JSON.stringify(pathToFileURL(path)) },
  });
  writeFileSync(compiledPath(path), code);
}

export async function setup() {
  const paths = readdirSync(SOURCE, { recursive: true, encoding: 'utf8' })
    .filter((name) => extname(name))
    .map((name) => join(SOURCE, name));
  await Promise.all(paths.filter((path) => modifiedMs(path) > modifiedMs(compiledPath(path))).map(compile));
  writeFileSync(join(COMPILED, 'package.json'), '{ "type": "module" }');
  const bundledMs = modifiedMs('dist/cli/main.js');
  if (paths.some((path) => modifiedMs(path) > bundledMs))
    execFileSync(process.execPath, ['scripts/bundle.js'], { stdio: 'inherit' });
}
