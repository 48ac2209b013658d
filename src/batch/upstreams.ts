import { existsSync } from 'node:fs';
import { providerAt } from '../ai/cost/bundled.js';
import type { Dialect } from '../ai/protocol/types.js';
import { upstreamType } from '../ai/upstream/upstream.js';
import { badInput } from '../errors.js';
import { loadConfig, upstreamConfig } from '../gateway/config/load.js';
import type { Config, UpstreamConfig } from '../gateway/config/schema.js';
import { DEFAULT_CONFIG_FILE } from '../gateway/config/template.js';
import { isLoopback } from '../gateway/registry/exposure.js';
import type { BatchOptions } from './options.js';

/** Where the job's calls go: the gateway's file, or what `--upstream` and the flags beside it come to. */
export async function readConfig({
  upstream: url,
  config: path,
  provider,
  price,
}: BatchOptions): Promise<Config> {
  if (url === undefined) {
    if (path !== undefined || existsSync(DEFAULT_CONFIG_FILE)) return loadConfig(path ?? DEFAULT_CONFIG_FILE);
    throw badInput(
      "Say where the calls go: --upstream URL, such as https://api.openai.com, or --config with the gateway's file",
    );
  }
  const config = upstreamConfig(url);
  const [given] = config.upstreams.values();
  const upstream = { ...(given as UpstreamConfig), type: provider, prices: price ? [price] : [] };
  return { ...config, upstreams: new Map([[upstream.url.host, upstream]]) };
}

/**
 * An upstream with no key in the file expects callers to bring theirs. This gives it the key in its provider's usual
 * variable, such as `OPENAI_API_KEY`. It throws if the job needs such an upstream, on another machine, and the variable is not set.
 */
export function withKeys(
  config: Config,
  needed: ReadonlyMap<string, Dialect>,
  keyEnv: string | undefined,
  env: NodeJS.ProcessEnv,
): Config {
  const upstreams = new Map(config.upstreams);
  for (const [name, dialect] of needed) {
    const upstream = upstreams.get(name) as UpstreamConfig;
    const variable = keyEnv ?? usualVariable(upstream, dialect);
    if (upstream.key !== undefined || upstream.headers.size > 0 || variable === undefined) continue;
    const key = env[variable]?.trim();
    if (key) upstreams.set(name, { ...upstream, key });
    // What was given for a variable's name may be the key itself, so it is not repeated.
    else if (keyEnv !== undefined)
      throw badInput('--key-env must be the name of a variable that is set, such as OPENAI_API_KEY');
    else if (!isThisMachine(upstream.url))
      throw badInput(`Set ${variable} to your key for ${upstream.url.host}`);
  }
  return { ...config, upstreams };
}

/**
 * The variable that holds the key for a known provider, or for a server on this machine. Any other host must not
 * be sent a key unasked.
 */
function usualVariable({ url, type }: UpstreamConfig, dialect: Dialect): string | undefined {
  const known = upstreamType({ url, type });
  const provider = known === 'compatible' ? (isThisMachine(url) ? dialect : providerAt(url.origin)) : known;
  if (provider === undefined) return undefined;
  return `${provider === 'azure' ? 'AZURE_OPENAI' : provider.replace(/\W/g, '').toUpperCase()}_API_KEY`;
}

function isThisMachine({ hostname }: URL): boolean {
  return isLoopback(hostname.replace(/^\[|\]$/g, ''));
}
