// The checks that need more than one field of the file, or another file. Each reports its problems to the document.
import { priceBook, upstreamType } from '../../ai/gateway.js';
import { readCertificates } from '../../certificates.js';
import { TokenweirError } from '../../errors.js';
import { storeAddress } from '../../stores/address.js';
import { callerKeys } from '../registry/exposure.js';
import { hashInFile } from '../registry/key-hash.js';
import { passesKeysOn, pricesIn, routerOf } from '../registry/upstreams.js';
import { type ConfigDocument, type FieldPath, fieldName } from './document.js';
import type { Config } from './schema.js';
import { memberName } from './values.js';

/** It also reads each upstream's `ca` into `config`. */
export function checkAcrossFields(config: Config, document: ConfigDocument): void {
  checkNames(config, document);
  if (checkPrices(config, document)) checkRouting(config, document);
  checkKeysPassedOn(config, document);
  checkKeysDiffer(config, document);
  checkFormerNames(config, document);
  loadCertificates(config, document);
  reportErrorOf(() => storeAddress(config.store, config.folder), ['store'], document);
}

function checkNames({ upstreams, tenants }: Config, document: ConfigDocument): void {
  for (const name of upstreams.keys()) {
    if (!/^\w[\w.-]*$/.test(name))
      document.report(['upstreams', name], 'needs a name of letters, digits, . _ and -, for /via/NAME/');
  }
  const unknownUpstream = `names an unknown upstream; the upstreams are ${[...upstreams.keys()].join(', ')}`;
  for (const [name, tenant] of tenants) {
    for (const member of tenant.members.keys()) {
      for (const { message } of memberName.safeParse(member).error?.issues ?? [])
        document.report(['tenants', name, 'members', member], message);
    }
    for (const [index, upstream] of (tenant.upstreams ?? []).entries())
      if (!upstreams.has(upstream)) document.report(['tenants', name, 'upstreams', index], unknownUpstream);
  }
}

function checkRouting(config: Config, document: ConfigDocument): void {
  for (const { path, message } of routerOf(config).problems()) {
    // A pool may be written as a bare list, and then the file has no `members` field to name.
    const isAsWritten = path[2] !== 'members' || document.has(path.slice(0, 3));
    document.report(isAsWritten ? path : path.toSpliced(2, 1), message);
  }
}

/** A key that callers send must identify one holder, and must not be a provider's key. Upstreams may share a key. */
function checkKeysDiffer(config: Config, document: ConfigDocument): void {
  const pathByHash = new Map<string, FieldPath>();
  for (const [name, { key }] of config.upstreams)
    if (typeof key === 'string') pathByHash.set(hashInFile(key), ['upstreams', name, 'key']);
  for (const { key, path } of callerKeys(config)) {
    const first = pathByHash.get(hashInFile(key));
    if (first === undefined) pathByHash.set(hashInFile(key), path);
    else
      document.report(
        path,
        `is the same as ${fieldName(first)} on line ${document.lineOf(first)}; each needs its own`,
      );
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

/** An upstream with no key gets the caller's own. In a pool, a key meant for a provider could then reach another host. */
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
