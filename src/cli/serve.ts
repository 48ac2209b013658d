import { existsSync } from 'node:fs';
import { Command, Option } from 'commander';
import type { Config } from '../gateway/config/schema.js';
import { DEFAULT_CONFIG_FILE } from '../gateway/config/template.js';
import { parsePort } from './flags.js';

interface Flags {
  upstream?: string;
  config?: string;
  port?: number;
  host?: string;
  store?: string;
}

export function serveCommand(): Command {
  return new Command('serve')
    .description('Run the gateway, which paces the calls of any SDK that is pointed at it.')
    .addOption(
      new Option('--upstream <url>', 'one provider, to which callers send their own keys').conflicts(
        'config',
      ),
    )
    .option('-c, --config <file>', `upstreams, tenants and budgets (default: ${DEFAULT_CONFIG_FILE})`)
    .option('--port <number>', 'the port, or 0 for any that is free (default: 8787)', parsePort)
    .option('--host <address>', 'the address to listen on (default: 127.0.0.1)')
    .option(
      '--store <store>',
      'where usage is kept: memory, sqlite:PATH, redis://…, redis+sentinel://… or redis+cluster://…',
    )
    .action(run);
}

async function readConfig({ upstream, config }: Flags): Promise<Config> {
  const { loadConfig, upstreamConfig } = await import('../gateway/config/load.js');
  if (upstream !== undefined) return upstreamConfig(upstream);
  if (config !== undefined || existsSync(DEFAULT_CONFIG_FILE))
    return loadConfig(config ?? DEFAULT_CONFIG_FILE);
  throw new Error('serve needs --upstream URL, or --config FILE; `tokenweir init` writes a file');
}

/** Stdout is the log, all of it JSON, so words for people go to stderr. */
function warn(message: string): void {
  console.error(`tokenweir: ${message}`);
}

async function run(flags: Flags): Promise<void> {
  // Bun replaces undici with a stub that sends nothing.
  if (process.versions.bun) throw new Error('serve needs Node 20.19 or later, and does not run on Bun');
  // With stderr closed there is nobody to tell, and the calls must go on.
  process.stderr.on('error', () => {});
  const config = await readConfig(flags);
  const { startGateway } = await import('../gateway/server.js');
  const { StdoutLog } = await import('../gateway/report/log.js');
  const log = new StdoutLog(warn);
  // The gateway takes calls a little before it has finished starting, so the signal handlers must not wait for that.
  const starting = startGateway({
    config,
    port: flags.port,
    host: flags.host,
    store: flags.store,
    log,
    warn,
  });

  let reloads: Promise<unknown> = starting.catch(() => {});
  const reload = (): void => {
    reloads = reloads.then(async () => {
      const wasReloaded = await (await starting).reloadFrom(() => readConfig(flags));
      if (wasReloaded) console.error('tokenweir reloaded its settings');
    });
  };

  let isStopping = false;
  const stop = async (): Promise<void> => {
    if (isStopping) process.exit(1);
    isStopping = true;
    try {
      const closing = (await starting).close();
      console.error('tokenweir is finishing its calls; signal again to stop at once');
      await closing;
    } catch (error) {
      warn((error as Error).message);
      process.exitCode = 1;
    }
    await log.finish();
    process.exit();
  };
  process.on('SIGTERM', stop).on('SIGINT', stop);
  // With no file to reload, a hang-up means that the terminal has closed.
  process.on('SIGHUP', flags.upstream === undefined ? reload : stop);
  const { url } = await starting;
  console.error(`tokenweir listening on ${url}\nPoint an SDK at ${url}/v1, and watch ${url}/dashboard`);
}
