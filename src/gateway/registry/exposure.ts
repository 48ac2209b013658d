// Who can reach a gateway with these settings, and whether that is safe. `serve` and `check` both ask here.
import { isIP } from 'node:net';
import ipaddr from 'ipaddr.js';
import { badInput } from '../../errors.js';
import type { Config } from '../config/schema.js';

const SHORTEST_KEY = 16;
const FEWEST_DIFFERENT_CHARACTERS = 6;
const PLACEHOLDER = /(?:change|replace).?(?:me|this)|your.?(?:\w+.)?key|password/i;

export function isLoopback(host: string): boolean {
  return host === 'localhost' || (isIP(host) !== 0 && ipaddr.process(host).range() === 'loopback');
}

/** Whether only programs on this machine can call. `allowedHosts` means that a proxy lets others in. */
export function isPrivate(config: Config, host: string): boolean {
  return isLoopback(host) && config.allowedHosts === undefined;
}

/** Whether a caller needs no key of its own, although its calls are paid for with the providers' keys in the file. */
export function lendsKeysToAnyone({ hasTenants, upstreams }: Config): boolean {
  return (
    !hasTenants && [...upstreams.values()].some(({ key, headers }) => key !== undefined || headers.size > 0)
  );
}

/** Refuses to offer providers' keys to anyone who can reach the address, or to any web page. */
export function checkExposure(config: Config, host: string): void {
  if (!lendsKeysToAnyone(config)) return;
  if (!isLoopback(host)) {
    throw badInput(
      `On ${host}, anyone who can connect could spend the providers' keys. Add tenants with keys, or use a loopback host such as 127.0.0.1`,
    );
  }
  if (config.allowedOrigins.some((pattern) => /^(?:https?:\/\/)?\*(?::|$)/.test(pattern))) {
    throw badInput(
      "With * in allowedOrigins, any web page could spend the providers' keys. Add tenants with keys, or name the origins",
    );
  }
}

/** Every key in the file that a caller can send to the gateway, with the path of its field. */
export function* callerKeys(config: Config): Iterable<{ key: string; path: string[] }> {
  for (const name of ['adminKey', 'readOnlyKey'] as const)
    if (config[name] !== undefined) yield { key: config[name], path: [name] };
  for (const [name, tenant] of config.tenants) {
    for (const key of tenant.key) yield { key, path: ['tenants', name, 'key'] };
    for (const [member, { key: keys }] of tenant.members)
      for (const key of keys) yield { key, path: ['tenants', name, 'members', member, 'key'] };
  }
}

function isGuessable(key: string): boolean {
  return (
    key.length < SHORTEST_KEY || new Set(key).size < FEWEST_DIFFERENT_CHARACTERS || PLACEHOLDER.test(key)
  );
}

/** Names the keys that someone on another machine could guess, if there are any. */
export function guessableKeysWarning(config: Config, host: string): string | undefined {
  if (isPrivate(config, host)) return undefined;
  const guessable = [...callerKeys(config)].filter(({ key }) => isGuessable(key));
  const fields = [...new Set(guessable.map(({ path }) => path.join('.')))];
  if (fields.length === 0) return undefined;
  return `Other machines can call, and could guess ${fields.join(', ')}. Use at least ${SHORTEST_KEY} random characters, such as those from \`openssl rand -hex 24\``;
}

/**
 * What is unsafe but does not stop a gateway from starting, since a file that worked before an upgrade must go on
 * working.
 */
export function exposureWarnings(config: Config, host: string): string[] {
  const isOpenBehindProxy = lendsKeysToAnyone(config) && config.allowedHosts?.length;
  return [
    guessableKeysWarning(config, host) ?? [],
    isOpenBehindProxy
      ? "there are no tenants, so anyone behind allowedHosts can spend the providers' keys"
      : [],
  ].flat();
}
