import { writeFile } from 'node:fs/promises';
import { Command } from 'commander';
import { configTemplate, DEFAULT_CONFIG_FILE } from '../gateway/config/template.js';

export function initCommand(): Command {
  return new Command('init')
    .description('Write a commented file for the gateway, with fresh keys. It never replaces one.')
    .argument('[file]', 'where to write it', DEFAULT_CONFIG_FILE)
    .option('-c, --config <file>', 'the same as [file]')
    .action((file: string, { config }: { config?: string }) => run(config ?? file));
}

async function run(path: string): Promise<void> {
  await writeFile(path, configTemplate(), { flag: 'wx', mode: 0o600 }).catch(
    (error: NodeJS.ErrnoException) => {
      throw error.code === 'EEXIST' ? new Error(`${path} already exists, and was left as it is`) : error;
    },
  );
  console.log(`Wrote ${path}, with an admin key and a key for one team.
Set OPENAI_API_KEY, or edit its upstreams, and then run:

  tokenweir serve --config ${path}`);
}
