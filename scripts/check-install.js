// Installs the package as a user would, from a tarball and from a git URL, into empty projects, and uses it there.
import assert from 'node:assert/strict';
import { execFileSync, spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { lstatSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { createInterface } from 'node:readline';
import { pathToFileURL } from 'node:url';

const scratch = mkdtempSync(join(tmpdir(), 'tokenweir-install-'));
process.once('exit', () => rmSync(scratch, { recursive: true, force: true }));
const run = (cwd, command, ...args) =>
  execFileSync(command, args, { cwd, encoding: 'utf8', stdio: ['ignore', 'pipe', 'inherit'] });

const { exports, devDependencies } = JSON.parse(readFileSync('package.json', 'utf8'));
const entries = Object.keys(exports)
  .filter((path) => !path.endsWith('.json'))
  .map((path) => `tokenweir${path.slice(1)}`);

/** Prints the URL of every module that is loaded. */
const LOG_LOADS = `import { writeSync } from 'node:fs';
export const load = (url, context, next) => (writeSync(1, url + '\\n'), next(url, context));`;

function modulesLoadedBy(project, entry) {
  writeFileSync(join(project, 'log-loads.mjs'), LOG_LOADS);
  const script = `require('node:module').register('./log-loads.mjs', ${JSON.stringify(pathToFileURL(`${project}/`))}); import('${entry}')`;
  return run(project, 'node', '-e', script).trim().split('\n');
}

/** Fails if npm warns about a package. Returns how many packages it added. */
function install(project, source) {
  const args = ['install', '--no-audit', '--no-fund', '--prefer-offline', '--loglevel=warn', source];
  const { status, stdout, stderr } = spawnSync('npm', args, { cwd: project, encoding: 'utf8' });
  assert.equal(status, 0, stderr);
  assert.doesNotMatch(stderr, /prepare|EBADENGINE|deprecated/);
  return Number(/added (\d+) packages/.exec(stdout)[1]);
}

function megabytesIn(folder) {
  const sizes = readdirSync(folder, { recursive: true }).map((path) => lstatSync(join(folder, path)).size);
  return Math.round(sizes.reduce((sum, size) => sum + size) / 1e6);
}

function checkImports(project) {
  for (const entry of entries) {
    run(project, 'node', '-e', `import('${entry}').then((module) => assert(Object.keys(module).length > 0))`);
    run(project, 'node', '-e', `assert(Object.keys(require('${entry}')).length > 0)`);
  }
  const foreign = (entry) =>
    modulesLoadedBy(project, entry).filter((url) => !url.includes('/node_modules/tokenweir/dist/'));
  assert.deepEqual(foreign('tokenweir'), []);
  const loadedByAi = modulesLoadedBy(project, 'tokenweir/ai');
  assert(loadedByAi.some((url) => url.includes('lru-cache')));
  assert.deepEqual(
    loadedByAi.filter((url) =>
      /fastify|undici|redis|sql|pino|prom-client|node:http|gateway|sandbox/.test(url),
    ),
    [],
  );
}

function checkTypes(project) {
  const imports = entries.map((entry, index) => `export * as entry${index} from '${entry}';`);
  const misuse = [
    "import { tokenBucket } from 'tokenweir';",
    '// @ts-expect-error',
    "tokenBucket({ limit: 'ten', per: '1m' });",
  ];
  writeFileSync(join(project, 'use.mts'), [...imports, ...misuse].join('\n'));
  const flags = ['--noEmit', '--strict', '--skipLibCheck', '--module', 'nodenext', '--types', 'node'];
  run(project, resolve('node_modules/.bin/tsc'), ...flags, 'use.mts');
}

async function checkDashboard(project) {
  const args = ['serve', '--upstream', 'http://127.0.0.1:9', '--port', '0'];
  const gateway = spawn(join(project, 'node_modules/.bin/tokenweir'), args, {
    cwd: project,
    timeout: 60_000,
  });
  try {
    for await (const line of createInterface(gateway.stderr)) {
      const origin = /http:\/\/127\.0\.0\.1:(?!9\b)\d+/.exec(line)?.[0];
      if (!origin) continue;
      const page = await fetch(`${origin}/dashboard`);
      assert.equal(page.status, 200);
      assert.match(await page.text(), /<script/);
      return;
    }
    assert.fail('The gateway ended without listening');
  } finally {
    if (gateway.kill()) await once(gateway, 'exit');
  }
}

const [{ filename }] = JSON.parse(
  run('.', 'npm', 'pack', '--json', '--ignore-scripts', '--pack-destination', scratch),
);
const sources = { tarball: join(scratch, filename), 'git URL': `git+${pathToFileURL(resolve('.'))}` };
const peers = ['@types/node', '@types/express', 'fastify', 'hono'].map(
  (name) => `${name}@${devDependencies[name]}`,
);

for (const [name, source] of Object.entries(sources)) {
  const project = mkdtempSync(join(scratch, 'project-'));
  writeFileSync(join(project, 'package.json'), '{ "private": true }');
  const size = `${install(project, source)} packages, ${megabytesIn(join(project, 'node_modules'))} MB`;
  checkImports(project);
  await checkDashboard(project);
  run(project, 'npm', 'install', '--no-audit', '--no-fund', '--prefer-offline', ...peers);
  checkTypes(project);
  console.log(
    `Installed from the ${name} (${size}): every entry loads with its types, and the binary serves the dashboard.`,
  );
}
