import { existsSync } from 'node:fs';
import { Command, Option } from 'commander';
import type { Config } from '../gateway/config/schema.js';
import { port } from './port.js';

interface Flags {
  upstream?: string;
  config?: string;
  port?: number;
  host?: string;
  store?: string;
}

const USUAL_FILE = 'tokenweir.yaml';

export function serveCommand(): Command {
  return new Command('serve')
    .description('Run the gateway, which paces the calls of any SDK that is pointed at it.')
    .addOption(
      new Option('--upstream <url>', 'one provider, to which callers send their own keys').conflicts(
        'config',
      ),
    )
    .option('-c, --config <file>', `upstreams, tenants and budgets (default: ${USUAL_FILE})`)
    .option('--port <number>', 'the port, or 0 for any that is free (default: 8787)', port)
    .option('--host <address>', 'the address to listen on (default: 127.0.0.1)')
    .option('--store <store>', 'where usage is kept: memory, sqlite:PATH or redis://…')
    .action(run);
}

async function readConfig({ upstream, config }: Flags): Promise<Config> {
  const { loadConfig, upstreamConfig } = await import('../gateway/config/load.js');
  if (upstream !== undefined) return upstreamConfig(upstream);
  if (config !== undefined || existsSync(USUAL_FILE)) return loadConfig(config ?? USUAL_FILE);
  throw new Error('serve needs --upstream URL, or --config FILE; `tokenweir init` writes a file');
}

/** Stdout is the log, all of it JSON, so words for people go to stderr. */
async function run(flags: Flags): Promise<void> {
  const config = await readConfig(flags);
  const { startGateway } = await import('../gateway/server.js');
  const warn = (message: string): void => console.error(`tokenweir: ${message}`);
  const gateway = await startGateway({
    config,
    port: flags.port,
    host: flags.host,
    store: flags.store,
    warn,
  });

  let reloads = Promise.resolve();
  const reload = (): void => {
    reloads = reloads
      .then(async () => gateway.reload(await readConfig(flags)))
      .then(
        () => console.error('tokenweir reloaded its settings'),
        (error: Error) => warn(`not reloaded, and the old settings stay in force:\n${error.message}`),
      );
  };

  let isStopping = false;
  const stop = (): void => {
    if (isStopping) process.exit(1);
    isStopping = true;
    console.error('tokenweir is finishing its calls; signal again to stop at once');
    gateway.close().catch((error: Error) => {
      warn(error.message);
      process.exit(1);
    });
  };
  process.on('SIGTERM', stop).on('SIGINT', stop);
  // With no file to reload, a hang-up means that the terminal has closed.
  process.on('SIGHUP', flags.upstream === undefined ? reload : stop);
  console.error(
    `tokenweir listening on ${gateway.url}\nPoint an SDK at ${gateway.url}/v1, and watch ${gateway.url}/dashboard`,
  );
}
