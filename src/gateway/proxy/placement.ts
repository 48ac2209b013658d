import { isUtf8 } from 'node:buffer';
import { hash } from 'node:crypto';
import {
  type AiRequest,
  callersAccount,
  type Destination,
  type HeaderRecord,
  header,
  type Placement,
  RefusalError,
  type Upstream,
} from '../../ai/gateway.js';
import type { UpstreamConfig } from '../config/schema.js';
import type { Identity } from '../registry/keyring.js';
import type { Registry } from '../registry/registry.js';
import type { Tenant } from '../registry/tenant.js';
import { passesKeysOn } from '../registry/upstreams.js';
import { ownershipObjection } from './ownership.js';
import { type Inbound, isAllowedUnmetered, objectionTo } from './permission.js';

const LONGEST_USER = 128;

/** Where a call may go and under which limits, under one version of the file. Throws a `RefusalError` if it may go nowhere. */
export function place(registry: Registry, { tenant, member }: Identity, inbound: Inbound): Placement {
  const { headers, request, target, home } = inbound;
  const preferred = upstreamsAllowing(registry, tenant, inbound);
  const query = { request, target, home, allowed: tenant.config.upstreams, preferred };
  const routed = registry.routing.route(query, [registry.scope]);
  const all = routed.destinations;
  for (const destination of all) addCallersPart(registry, inbound, destination);
  const objections = all.map(
    (destination) =>
      objectionTo(tenant, inbound, destination) ?? ownershipObjection(registry, tenant, inbound, destination),
  );
  const destinations = all.filter((_, index) => !objections[index]);
  if (destinations.length === 0) throw objections[0];
  const user = userOf(headers, request);
  return {
    policy: registry.policy,
    tenant: tenant.name,
    member: member?.name,
    user,
    weight: tenant.config.weight,
    priority: priorityOf(headers, tenant),
    ownScopes: member
      ? [member.userScope.each(user), member.scope, tenant.scope]
      : [tenant.userScope.each(user), tenant.scope],
    destinations,
    fallbackAfterMs: routed.fallbackAfterMs,
  };
}

/** For a call with no model that not every upstream takes, the tenant's upstreams that speak its API and allow its endpoint. */
function upstreamsAllowing(
  { config, routing }: Registry,
  tenant: Tenant,
  inbound: Inbound,
): string[] | undefined {
  const { model, metering, polls, dialect } = inbound.request;
  if (model !== undefined || (metering !== 'unmetered' && polls === undefined)) return undefined;
  return (tenant.config.upstreams ?? [...config.upstreams.keys()]).filter((name) => {
    const settings = config.upstreams.get(name) as UpstreamConfig;
    const upstream = routing.router.upstreams.get(name) as Upstream;
    const target = upstream.translate(inbound.target, dialect, undefined);
    const allows = passesKeysOn(config, settings) || isAllowedUnmetered(settings, inbound, target);
    return allows && upstream.speaks(dialect);
  });
}

/** Adds what depends on the request: its own key's account where keys are passed on, and `allowUnmetered`. */
function addCallersPart({ config }: Registry, inbound: Inbound, destination: Destination): void {
  const { member, account, target } = destination;
  const upstream = config.upstreams.get(member?.upstream.name ?? '') as UpstreamConfig;
  if (member?.passesKeysOn)
    destination.account = callersAccount(account.origin, inbound.url, inbound.headers);
  destination.allowsUnmetered = isAllowedUnmetered(upstream, inbound, target);
}

/** Node reads a header as Latin-1, which is how fetch sends it; curl sends UTF-8. */
export function asWritten(value: string): string {
  const bytes = Buffer.from(value, 'latin1');
  return isUtf8(bytes) ? bytes.toString() : value;
}

/** The end user, or `''` for all calls that name none. A long name is shortened, and stays unlike any other. */
function userOf(headers: HeaderRecord, request: AiRequest): string {
  const inHeader = header(headers, 'x-user-id');
  const user = inHeader ? asWritten(inHeader) : (request.user ?? '');
  return user.length <= LONGEST_USER ? user : `${user.slice(0, 64)}…${hash('sha256', user, 'base64url')}`;
}

/** A caller may ask for a lower priority than its tenant has, but not a higher one. */
function priorityOf(headers: HeaderRecord, { config: { priority } }: Tenant): number {
  const asked = header(headers, 'x-tokenweir-priority');
  if (!asked) return priority;
  if (Number.isFinite(Number(asked))) return Math.min(Number(asked), priority);
  throw new RefusalError(400, 'INVALID_ARGUMENT', 'x-tokenweir-priority must be a number');
}
