import { Command } from 'commander';
import { DEFAULT_CONFIG_FILE } from '../gateway/config/template.js';

export function checkCommand(): Command {
  return new Command('check')
    .description("Validate the gateway's file, and show what it means. It contacts nothing.")
    .argument('[file]', 'the file', DEFAULT_CONFIG_FILE)
    .option('-c, --config <file>', 'the same as [file]')
    .action((file: string, { config }: { config?: string }) => run(config ?? file));
}

async function run(path: string): Promise<void> {
  const { loadConfig } = await import('../gateway/config/load.js');
  const { summarize } = await import('../gateway/config/summary.js');
  const { checkExposure, exposureWarnings, guessableKeysWarning, isLoopback } = await import(
    '../gateway/registry/exposure.js'
  );
  const config = await loadConfig(path);
  checkExposure(config, config.host);
  // `serve` only warns of a guessable key, since an upgrade must not stop a gateway. Here a refusal stops nothing.
  const guessable = guessableKeysWarning(config, config.host);
  if (guessable && !isLoopback(config.host)) throw new Error(guessable);
  for (const warning of exposureWarnings(config, config.host)) console.error(`tokenweir: ${warning}`);
  console.log(`The file is valid.\n\n${summarize(config)}`);
}
