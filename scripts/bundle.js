// Writes the code of the library, the command and the pages to dist/. It is bundled into a few files, because loading
// hundreds would take most of a cold start.
import { chmodSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { basename, join, resolve } from 'node:path';
import { build } from 'esbuild';
import { compactPrices } from './compact-prices.js';

const { exports, bin, dependencies } = JSON.parse(readFileSync('package.json', 'utf8'));

function bundle(outputs, options) {
  return build({
    entryPoints: outputs.map((path) => path.replace('dist', 'src').replace(/\.js$/, '.ts')),
    outbase: 'src',
    outdir: 'dist',
    bundle: true,
    splitting: true,
    format: 'esm',
    platform: 'node',
    target: 'es2023',
    mainFields: ['module', 'main'],
    plugins: [compactPrices],
    ...options,
  });
}

/** The name, version and licence of each package that gave a bundle some code. */
function licencesOf({ outputs }) {
  const paths = Object.values(outputs).flatMap(({ inputs }) => Object.keys(inputs));
  const folders = new Set(paths.flatMap((path) => path.match(/^.*node_modules\/(?:@[^/]+\/)?[^/]+/) ?? []));
  const notices = [...folders].sort().map((folder) => {
    const { name, version, license } = JSON.parse(readFileSync(join(folder, 'package.json'), 'utf8'));
    const files = readdirSync(folder).filter((file) => /^(licen[cs]e|notice)/i.test(file));
    const texts = files.map((file) => readFileSync(join(folder, file), 'utf8').trim());
    return [`# ${name} ${version} (${license})`, ...texts].join('\n\n');
  });
  return `${notices.join('\n\n')}\n`;
}

const library = Object.values(exports).filter((path) => path.endsWith('.js'));
await bundle(library, { packages: 'external' });

// The command is bundled apart, or its many late imports would cut the library into small files. It takes in the
// development dependencies that it imports, such as Fastify and Zod, so that nobody installs them for the library.
const { metafile } = await bundle([bin.tokenweir, 'dist/pages.js'], {
  external: [...Object.keys(dependencies), 'esbuild'],
  // Some of those packages call `require`, which a module lacks.
  banner: { js: "const require = process.getBuiltinModule('node:module').createRequire(import.meta.url);" },
  metafile: true,
});
chmodSync(bin.tokenweir, 0o755);
writeFileSync('dist/cli/LICENSES.md', licencesOf(metafile));

const { bundlePage } = await import('../dist/pages.js');
for (const path of readdirSync('src', { recursive: true }).filter((path) => basename(path) === 'page')) {
  mkdirSync(join('dist', path), { recursive: true });
  writeFileSync(join('dist', path, 'bundle.json'), JSON.stringify(await bundlePage(resolve('src', path))));
}
