import { readFile } from 'node:fs/promises';
import { dirname, resolve } from 'node:path';
import { priceBook, upstreamType } from '../../ai/gateway.js';
import { readCertificates } from '../../certificates.js';
import { invalid, TokenweirError } from '../../errors.js';
import { storeAddress } from '../../stores/address.js';
import { hashInFile } from '../registry/key-hash.js';
import { passesKeysOn, pricesIn, routerOf } from '../registry/upstreams.js';
import { ConfigDocument, type Environment, type FieldPath, type Problem } from './document.js';
import { adminAccessSchema, type Config, fileSchema } from './schema.js';
import { baseUrl, memberName, problemsIn } from './values.js';

interface Source {
  /** Names the file in errors. A relative path is taken from its folder. */
  path?: string | undefined;
  env?: Environment | undefined;
}

export async function loadConfig(path: string): Promise<Config> {
  return parseConfig(await readText(path), { path });
}

/** Reads only these fields, because the rest may name variables that only the gateway has, such as providers' keys. */
export async function loadAdminAccess(path: string): Promise<Pick<Config, 'host' | 'port' | 'adminKey'>> {
  const text = await readText(path);
  const { data } = new ConfigDocument(text, process.env);
  const fields = data instanceof Map && {
    host: data.get('host'),
    port: data.get('port'),
    adminKey: data.get('adminKey'),
  };
  // If even those are wrong, parsing the whole file throws an error that says where.
  return adminAccessSchema.safeParse(fields).data ?? parseConfig(text, { path });
}

function readText(path: string): Promise<string> {
  return readFile(path, 'utf8').catch((cause: NodeJS.ErrnoException) => {
    const reason =
      cause.code === 'ENOENT'
        ? 'does not exist; `tokenweir init` writes one'
        : `cannot be read (${cause.code})`;
    throw new TokenweirError('INVALID_ARGUMENT', `${path} ${reason}`, { cause });
  });
}

/** Throws one error that lists every problem by line and field. */
export function parseConfig(
  text: string,
  { path = 'tokenweir.yaml', env = process.env }: Source = {},
): Config {
  if (text.includes('\0'))
    throw new TokenweirError('INVALID_ARGUMENT', `${path} is not UTF-8 text; save it as UTF-8`);
  const document = new ConfigDocument(text, env);
  const fields = readFields(document);
  const config = fields && { ...fields, text, folder: resolve(dirname(path)) };
  if (config !== undefined) {
    checkAcrossFields(config, document);
    checkFormerNames(config, document);
    loadCertificates(config, document);
    reportErrorOf(() => storeAddress(config.store, config.folder), ['store'], document);
  }
  if (config === undefined || document.problems.length > 0) {
    const lines = document.problems
      .toSorted((a, b) => a.line - b.line)
      .map((problem) => describe(path, problem));
    throw new TokenweirError('INVALID_ARGUMENT', lines.join('\n'));
  }
  return config;
}

/** What `--upstream` means: callers send their own keys, and wait for as long as they care to. */
export function upstreamConfig(url: string): Config {
  const parsed = baseUrl.safeParse(url);
  if (!parsed.success) {
    throw invalid(
      '--upstream',
      'an http:// or https:// URL with no password or query',
      url.replace(/[^/]*@|\?.*/g, '…'),
    );
  }
  const upstreams = new Map([['default', { url }]]);
  return { ...fileSchema.parse({ store: 'memory', upstreams }), maxWait: Infinity };
}

function readFields(document: ConfigDocument): Config | undefined {
  if (document.data === undefined) return undefined;
  const reported = document.problems.map(({ path }) => path);
  const result = fileSchema.safeParse(document.data ?? {});
  // An unset variable leaves an empty value, which needs no second complaint.
  for (const { path, message } of result.error ? problemsIn(result.error) : [])
    if (!reported.some((known) => isWithin(path, known))) document.report(path, message);
  return result.data;
}

function isWithin(path: FieldPath, outer: FieldPath): boolean {
  return outer.every((step, index) => path[index] === step);
}

function checkAcrossFields(config: Config, document: ConfigDocument): void {
  const owners = new Map<string, FieldPath>();
  const claim = (key: string, path: FieldPath): void => {
    const owner = owners.get(hashInFile(key));
    if (owner === undefined) owners.set(hashInFile(key), path);
    else
      document.report(
        path,
        `is the same as ${fieldName(owner)} on line ${document.lineOf(owner)}; each needs its own`,
      );
  };
  for (const [name, upstream] of config.upstreams) {
    const path = ['upstreams', name];
    if (!/^\w[\w.-]*$/.test(name))
      document.report(path, 'needs a name of letters, digits, . _ and -, for /via/NAME/');
    if (typeof upstream.key === 'string') owners.set(hashInFile(upstream.key), [...path, 'key']);
  }
  for (const { path, message } of checkPrices(config, document) ? routerOf(config).problems() : []) {
    // A pool may be a bare list of its members.
    const isAsWritten = path[2] !== 'members' || document.has(path.slice(0, 3));
    document.report(isAsWritten ? path : path.toSpliced(2, 1), message);
  }
  checkKeysPassedOn(config, document);
  if (config.adminKey !== undefined) claim(config.adminKey, ['adminKey']);
  if (config.readOnlyKey !== undefined) claim(config.readOnlyKey, ['readOnlyKey']);
  for (const [name, tenant] of config.tenants) {
    for (const key of tenant.key) claim(key, ['tenants', name, 'key']);
    for (const [member, { key: keys }] of tenant.members) {
      const path = ['tenants', name, 'members', member];
      for (const { message } of memberName.safeParse(member).error?.issues ?? [])
        document.report(path, message);
      for (const key of keys) claim(key, [...path, 'key']);
    }
    for (const [index, upstream] of (tenant.upstreams ?? []).entries()) {
      if (config.upstreams.has(upstream)) continue;
      const known = [...config.upstreams.keys()].join(', ');
      document.report(
        ['tenants', name, 'upstreams', index],
        `names an unknown upstream; the upstreams are ${known}`,
      );
    }
  }
}

/** Two tenants that were stored under one name would share their spend, and each other's files. */
function checkFormerNames({ tenants }: Config, document: ConfigDocument): void {
  const renamed = [...tenants].filter(([, { formerly }]) => formerly !== undefined);
  const ownerByStoredName = new Map([...tenants.keys()].map((name) => [name, name]));
  for (const [name] of renamed) ownerByStoredName.delete(name);
  for (const [name, { formerly = name }] of renamed) {
    const owner = ownerByStoredName.get(formerly);
    if (owner === undefined) ownerByStoredName.set(formerly, name);
    else
      document.report(
        ['tenants', name, 'formerly'],
        `is the name that the tenant on line ${document.lineOf(['tenants', owner])} is stored under; each needs its own`,
      );
  }
}

/** Runs one of the library's own checks, whose error begins with the field's name. */
function reportErrorOf(check: () => unknown, path: FieldPath, document: ConfigDocument): void {
  try {
    check();
  } catch (error) {
    if (!(error instanceof TokenweirError)) throw error;
    document.report(path, error.message.replace(new RegExp(`^(?:The )?${String(path.at(-1))} ?`), ''));
  }
}

/** Puts the text of each upstream's `ca` in place of its path. */
function loadCertificates({ upstreams, folder }: Config, document: ConfigDocument): void {
  for (const [name, upstream] of upstreams) {
    const { ca, url } = upstream;
    if (ca === undefined) continue;
    const path = ['upstreams', name, 'ca'];
    if (url.protocol !== 'https:') document.report(path, 'applies only to an https:// url');
    else reportErrorOf(() => (upstream.ca = readCertificates(ca, folder)), path, document);
  }
}

/** Reads each upstream's files of prices, and finds each model that another is priced like. Returns whether all is well. */
function checkPrices({ upstreams, folder }: Config, document: ConfigDocument): boolean {
  const before = document.problems.length;
  for (const [name, upstream] of upstreams) {
    const options = { prices: pricesIn(upstream.prices, folder), provider: upstreamType(upstream) };
    reportErrorOf(() => priceBook(options), ['upstreams', name, 'prices'], document);
  }
  return document.problems.length === before;
}

/** Servers of one's own need no key, and may be pooled without. A key meant for a provider must reach no other host. */
function checkKeysPassedOn(config: Config, document: ConfigDocument): void {
  for (const [name, { members, fallback }] of config.pools) {
    const urls = [...members, ...fallback].flatMap(({ upstream }) => {
      const settings = config.upstreams.get(upstream);
      return settings && passesKeysOn(config, settings) ? settings.url : [];
    });
    const provider = urls.find((url) => upstreamType({ url }) !== 'compatible');
    const other = urls.find(({ origin }) => provider && origin !== provider.origin);
    if (other)
      document.report(
        ['pools', name],
        `would send callers' keys for ${provider?.host} to ${other.host} too; give each member a key`,
      );
  }
}

/** A mistyped line can turn a key into a field's name, so a name is cut where a value could begin. */
function fieldName(path: FieldPath): string {
  const steps = path.map((step) =>
    typeof step === 'number'
      ? `[${step}]`
      : `.${String(step).replace(/(?<=key[:=\s]).+|(?<=^.{12}).{20,}/isu, '…')}`,
  );
  return steps.join('').slice(1);
}

function describe(file: string, { line, path, message }: Problem): string {
  return `${file}, line ${line}: ${path.length === 0 ? 'the file' : fieldName(path)} ${message}`;
}
