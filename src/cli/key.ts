import { Command } from 'commander';
import { DEFAULT_CONFIG_FILE } from '../gateway/config/template.js';
import type { ListedKey } from '../gateway/registry/key-listing.js';

/** The flags that say where the gateway is. */
interface GatewayFlags {
  url?: string;
  config: string;
}

interface IssueFlags {
  limit?: string[];
  expires?: string;
}

const ADMIN_KEY_VARIABLE = 'TOKENWEIR_ADMIN_KEY';
const TIMEOUT_MS = 30_000;

export function keyCommand(): Command {
  const command = (name: string, description: string): Command =>
    new Command(name)
      .description(description)
      .option('--url <url>', `the gateway, whose admin key is in ${ADMIN_KEY_VARIABLE}`)
      .option(
        '-c, --config <file>',
        "without --url: the file with the gateway's port and adminKey",
        DEFAULT_CONFIG_FILE,
      );
  return new Command('key')
    .description("Issue, list and revoke members' keys on a running gateway.")
    .addCommand(
      command('issue', 'Print a new key. It is shown only this once.')
        .argument('<tenant>')
        .argument('<member>')
        .option(
          '--limit <line>',
          'a limit as in the file, such as "usd: 50, per: month"; may be repeated',
          (line: string, lines: string[] = []) => [...lines, line],
        )
        .option('--expires <when>', 'such as 2027-06-30 or 90d')
        .action(issue),
    )
    .addCommand(
      command('list', 'List the issued keys, the newest first.')
        .argument('[tenant]')
        .argument('[member]')
        .option('--json', 'print JSON')
        .action(list),
    )
    .addCommand(command('revoke', 'Stop a key on every gateway.').argument('<id>').action(revoke))
    .addCommand(
      new Command('hash')
        .description("Print a key's hash for the file. The key is read from stdin.")
        .action(hash),
    );
}

/** Only the key goes to stdout, so that a script can take it. */
async function issue(tenant: string, member: string, options: IssueFlags & GatewayFlags): Promise<void> {
  const limits = options.limit && (await Promise.all(options.limit.map(readLimit)));
  const body = { tenant, member, limits, expires: options.expires };
  const { id, key } = await callAdminApi<{ id: string; key: string }>(options, 'POST', 'keys', body);
  console.error(`Issued key ${id} to ${member} of ${tenant}. It is shown only this once.`);
  console.log(key);
}

/** A line as in the file. The braces may be left out, and so may the space after a colon, as people do in a shell. */
async function readLimit(line: string): Promise<unknown> {
  const { default: yaml } = await import('yaml');
  const fields = line.trim().replace(/^\{(.*)\}$/s, '$1');
  try {
    return yaml.parse(`{${fields.replace(/(^|,)(\s*\w+):/g, '$1$2: ')}}`, { schema: 'failsafe' });
  } catch {
    throw new Error(`--limit must be like "usd: 50, per: month", and not ${JSON.stringify(line)}`);
  }
}

async function list(
  tenant: string | undefined,
  member: string | undefined,
  options: GatewayFlags & { json?: boolean },
): Promise<void> {
  const query = new URLSearchParams({ ...(tenant && { tenant }), ...(member && { member }) });
  const { keys } = await callAdminApi<{ keys: ListedKey[] }>(options, 'GET', `keys?${query}`);
  if (options.json) return console.log(JSON.stringify(keys, null, 2));
  const columns = ['id', 'tenant', 'member', 'state', 'issuedAt', 'expires'] as const;
  const rows = [columns, ...keys.map((key) => columns.map((column) => key[column] ?? 'never'))];
  const widths = columns.map((_, index) =>
    rows.reduce((most, row) => Math.max(most, row[index]?.length ?? 0), 0),
  );
  for (const row of rows)
    console.log(
      row
        .map((cell, index) => cell.padEnd(widths[index] ?? 0))
        .join('  ')
        .trimEnd(),
    );
}

async function revoke(id: string, options: GatewayFlags): Promise<void> {
  const { tenant, member } = await callAdminApi<ListedKey>(
    options,
    'DELETE',
    `keys/${encodeURIComponent(id)}`,
  );
  console.log(`Revoked key ${id}, of ${member} of ${tenant}.`);
}

async function hash(): Promise<void> {
  const { text } = await import('node:stream/consumers');
  const { HASH_PREFIX, hashOf } = await import('../gateway/registry/key-hash.js');
  const key = (await text(process.stdin)).trim();
  if (!/^[!-~]+$/.test(key)) throw new Error('Give one key on stdin, in ASCII with no spaces');
  console.log(HASH_PREFIX + hashOf(key));
}

/** No flag takes the admin key, since other users of a machine can see a command's arguments. */
async function gatewayAt({ url, config: path }: GatewayFlags): Promise<{ url: string; adminKey: string }> {
  let adminKey = process.env[ADMIN_KEY_VARIABLE]?.trim();
  if (url === undefined) {
    const { loadAdminAccess } = await import('../gateway/config/load.js');
    const { HASH_PREFIX } = await import('../gateway/registry/key-hash.js');
    const config = await loadAdminAccess(path);
    const host = ['0.0.0.0', '::'].includes(config.host) ? '127.0.0.1' : config.host;
    url = `http://${host.includes(':') ? `[${host}]` : host}:${config.port}`;
    adminKey ||= config.adminKey?.startsWith(HASH_PREFIX) ? undefined : config.adminKey;
  }
  if (!/^https?:\/\//i.test(url)) throw new Error('--url must be a URL such as http://127.0.0.1:8787');
  if (!adminKey) throw new Error(`Set ${ADMIN_KEY_VARIABLE} to the gateway's admin key`);
  return { url: url.replace(/\/+$/, ''), adminKey };
}

async function callAdminApi<Answer>(
  flags: GatewayFlags,
  method: string,
  path: string,
  body?: object,
): Promise<Answer> {
  const { url, adminKey } = await gatewayAt(flags);
  const response = await fetch(`${url}/admin/${path}`, {
    method,
    headers: { authorization: `Bearer ${adminKey}` },
    body: body ? JSON.stringify(body) : null,
    redirect: 'error',
    signal: AbortSignal.timeout(TIMEOUT_MS),
  }).catch((cause) => {
    throw new Error(`No gateway answers at ${url}. Start it, or give its --url`, { cause });
  });
  const answer = (await response.json().catch(() => undefined)) as
    | { error?: { message?: string } }
    | undefined;
  if (response.ok && answer) return answer as Answer;
  throw new Error(answer?.error?.message ?? `${url} answered ${response.status}, and not as a gateway does`);
}
