import { readFileSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import { fileURLToPath } from 'node:url';
import { defineConfig, type Plugin } from 'vitest/config';
import { BaseSequencer, type TestSpecification } from 'vitest/node';
import { compiledPath } from './test/support/compile.js';

const { exports } = JSON.parse(readFileSync(new URL('package.json', import.meta.url), 'utf8'));

// `import … from 'tokenweir/ai'` in a test reaches the source behind that export.
const alias = Object.entries<string>(exports).map(([subpath, built]) => ({
  find: new RegExp(`^tokenweir${subpath.slice(1)}$`),
  replacement: fileURLToPath(new URL(built.replace('dist', 'src').replace(/\.js$/, '.ts'), import.meta.url)),
}));

const compiledSource: Plugin = {
  name: 'compiled-source',
  enforce: 'pre',
  async resolveId(name, importer) {
    const found = await this.resolve(name, importer);
    return found && { ...found, id: compiledPath(found.id) };
  },
};

// A test's gateway must send no spans to a collector that this machine names.
for (const name of Object.keys(process.env)) if (name.startsWith('OTEL_')) delete process.env[name];

// Files take turns in a few processes, so that each process loads and optimises the source once. A file that changes
// its process for good gets one of its own: one that mocks a module, or installs hooks. An `AsyncLocalStorage`, which
// Playwright also uses, installs a hook that slows every later promise.
const ISOLATED = 'test/**/*.isolated.test.ts';
/** Tests keep meeting new code, so V8's optimiser and its collector take a fifth of the time. These make them do less. */
const execArgv = ['--no-turbo-inlining', '--min-semi-space-size=32', '--no-flush-bytecode'];
const common = {
  execArgv,
  setupFiles: 'test/support/before-each.ts',
  testTimeout: 60_000,
  hookTimeout: 60_000,
};
const undoMocks = { restoreMocks: true, unstubEnvs: true };

/** With no earlier run to go by, vitest starts the largest files first. These are slow for their size, and would end alone. */
const START_FIRST =
  /\.isolated\.|\/(conformance|dashboard|learn|stores)\/|\/(backlog|cli|counting|examples|fleet|job|map|workerd)\.test/;

class SlowFirst extends BaseSequencer {
  override async sort(files: TestSpecification[]) {
    const rank = ({ moduleId }: TestSpecification) => (START_FIRST.test(moduleId) ? 0 : 1);
    return (await super.sort(files)).sort((one, other) => rank(one) - rank(other));
  }
}

export default defineConfig({
  test: {
    globalSetup: 'test/support/compile.ts',
    // The source is compiled only at the start of a run.
    watch: false,
    // Many tests wait for a real server, and others can have the processor meanwhile.
    maxWorkers: availableParallelism() + 2,
    sequence: { sequencer: SlowFirst },
    projects: [
      {
        plugins: [compiledSource],
        resolve: { alias },
        test: {
          name: 'shared',
          include: ['test/**/*.test.ts'],
          exclude: [ISOLATED],
          isolate: false,
          ...common,
          ...undoMocks,
        },
      },
      { resolve: { alias }, test: { name: 'isolated', include: [ISOLATED], ...common } },
    ],
  },
});
