#!/usr/bin/env node
// Each command imports its own code only when it runs, so that `--help` and small commands start quickly.
import { createRequire } from 'node:module';
import { Command } from 'commander';
import { batchCommand } from './batch.js';
import { checkCommand } from './check.js';
import { initCommand } from './init.js';
import { keyCommand } from './key.js';
import { sandboxCommand } from './sandbox.js';
import { serveCommand } from './serve.js';
import { simulateCommand } from './simulate.js';
import { storeCommand } from './store.js';

const { version } = createRequire(import.meta.url)('../../package.json') as { version: string };

const program = new Command('tokenweir')
  .description('Sends calls to AI APIs as fast as their limits allow, and never faster.')
  .version(version)
  .addCommand(batchCommand())
  .addCommand(simulateCommand())
  .addCommand(serveCommand())
  .addCommand(initCommand())
  .addCommand(checkCommand())
  .addCommand(keyCommand())
  .addCommand(storeCommand())
  .addCommand(sandboxCommand())
  .showHelpAfterError('(add --help for usage)');

try {
  await program.parseAsync();
} catch (error) {
  console.error(`tokenweir: ${error instanceof Error ? error.message : String(error)}`);
  process.exitCode = 1;
}
