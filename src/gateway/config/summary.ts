import {
  type MemberSettings,
  type PoolSettings,
  type PriceTable,
  UNIT_RATES,
  type UserPrice,
  upstreamType,
} from '../../ai/gateway.js';
import type { Limits } from '../../limits/plan.js';
import { storeAddress } from '../../stores/address.js';
import { formatDuration } from '../../time/duration.js';
import { routerOf } from '../registry/upstreams.js';
import type { Config, KeyConfig, MemberConfig, TenantConfig, UpstreamConfig } from './schema.js';

/** What a file means, in words and without its keys. */
export function summarize(config: Config): string {
  return [
    `Store: ${storeAddress(config.store, config.folder).label}`,
    ...(config.onStoreError === 'allow'
      ? ['  onStoreError: allow, so calls with no budget go while it is down']
      : []),
    `Host: ${config.host}, port ${config.port}`,
    ...allowLines(config),
    `Calls wait up to ${formatDuration(config.maxWait)}.`,
    ...limitLines('All calls: ', config.limits),
    ...[...config.upstreams].flatMap(([name, upstream]) => upstreamLines(name, upstream)),
    ...[...config.pools].flatMap(([name, pool]) => poolLines(name, pool)),
    ...[...config.tenants].flatMap(([name, tenant]) => tenantLines(name, tenant)),
    ...config.alerts.map(alertLine),
    ...(config.hasTenants ? [] : ['There are no tenants, so whoever can connect can call.']),
    ...(config.hasTenants && config.tenants.size === 0
      ? ['The list of tenants is empty, so nobody can call.']
      : []),
    ...unreachableLines(config),
  ].join('\n');
}

function upstreamLines(name: string, upstream: UpstreamConfig): string[] {
  return [
    `Upstream ${name}: ${upstream.url.origin}, ${upstreamType(upstream)}, ${keyWords(upstream.key)}`,
    ...(upstream.account === undefined ? [] : [`  account ${upstream.account}`]),
    ...(upstream.ca === undefined ? [] : ['  its certificate is checked against its own ca']),
    ...modelLines(upstream.models),
    ...[...upstream.deployments].map(([deployment, model]) => `  deployment ${deployment} runs ${model}`),
    ...limitLines('  ', upstream.limits),
    ...[...upstream.perModel].flatMap(([model, limits]) => limitLines(`  ${model}: `, limits)),
    ...upstream.prices.flatMap(priceLines),
    ...allowLines(upstream),
  ];
}

/** Shows every list whose name begins with `allow`, since each turns off a safety check. */
function allowLines(section: Config | UpstreamConfig): string[] {
  const written = (item: string | UpstreamConfig['allowUnmetered'][number]): string =>
    typeof item === 'string' ? item : `${item.method ?? ''} ${item.path}`.trim();
  return Object.entries(section).flatMap(([name, list]) =>
    name.startsWith('allow') && list?.length > 0 ? `  ${name}: ${list.map(written).join(', ')}` : [],
  );
}

function priceLines(table: PriceTable): string[] {
  if (typeof table === 'string') return [`  prices from ${table}`];
  return Object.entries(table).map(([model, price]) => `  ${model}: ${priceText(price as UserPrice)}`);
}

function priceText(price: UserPrice): string {
  if (typeof price === 'number') return `$${price} a million tokens`;
  if ('like' in price) return `priced like ${price.like}${price.times ? `, times ${price.times}` : ''}`;
  if (price.input !== undefined) return `$${price.input} in and $${price.output} out a million tokens`;
  return UNIT_RATES.flatMap((name) => (name in price ? `${name} $${price[name]}` : [])).join(', ');
}

/** A command may have a secret among its arguments, and a key may be written where its file should be. */
function keyWords(key: KeyConfig | undefined): string {
  if (key === undefined) return 'without a key';
  if (typeof key === 'string') return 'with a key';
  if ('file' in key) return 'with a key from a file';
  return `with a key from a command, kept for ${formatDuration(key.refreshMs)}`;
}

function poolLines(name: string, { members, fallback, fallbackAfterMs }: PoolSettings): string[] {
  const listed = (list: readonly MemberSettings[]): string =>
    list
      .map(({ upstream, model }) => (model === undefined ? upstream : `${model} on ${upstream}`))
      .join(', ');
  const orLate =
    fallbackAfterMs < Infinity ? `, or none has room within ${formatDuration(fallbackAfterMs)}` : '';
  return [
    `Pool ${name}: ${listed(members)}`,
    ...(fallback.length === 0
      ? []
      : [`  falls back to ${listed(fallback)} while no member is healthy${orLate}`]),
  ];
}

/** Any part of a webhook's URL may be its secret. */
function alertLine({ at }: Config['alerts'][number], index: number): string {
  const budgets = at.length > 0 ? `, and budgets at ${at.join('%, ')}%` : '';
  return `Alert ${index + 1}: outages${budgets}`;
}

function unreachableLines(config: Config): string[] {
  const router = routerOf(config);
  const allowedLists =
    config.tenants.size === 0
      ? [undefined]
      : Array.from(config.tenants.values(), ({ upstreams }) => upstreams);
  const distinctLists = new Map(allowedLists.map((allowed) => [allowed?.join(), allowed]));
  const routed = Array.from(distinctLists.values(), (allowed) => router.reachable(allowed));
  const whyNot = (name: string): string =>
    allowedLists.some((allowed) => allowed?.includes(name) ?? true)
      ? `other upstreams or pools take all its models. Put it in a pool, or call it at /via/${name}/`
      : 'no tenant may use it';
  return [
    ...[...config.pools.keys()]
      .filter((name) => !routed.some(({ pools }) => pools.includes(name)))
      .map((name) => `Nothing routes to the pool ${name}: an earlier pool takes all its models.`),
    ...[...config.upstreams.keys()]
      .filter((name) => !routed.some(({ upstreams }) => upstreams.includes(name)))
      .map((name) => `Nothing routes to the upstream ${name}: ${whyNot(name)}.`),
  ];
}

function tenantLines(name: string, tenant: TenantConfig): string[] {
  return [
    `Tenant ${name}: weight ${tenant.weight}, priority ${tenant.priority}${statusWords(tenant)}`,
    ...(tenant.formerly === undefined ? [] : [`  stored as ${tenant.formerly}`]),
    ...modelLines(tenant.models),
    ...(tenant.upstreams === undefined ? [] : [`  upstreams ${tenant.upstreams.join(', ')}`]),
    ...limitLines('  ', tenant.limits),
    ...limitLines('  each user: ', tenant.perUser),
    ...limitLines('  each member: ', tenant.perMember),
    ...[...tenant.members].flatMap(([member, config]) => [
      `  member ${member}${statusWords(config)}`,
      ...limitLines('    ', config.limits ?? {}),
    ]),
  ];
}

function statusWords({ disabled, expires }: MemberConfig | TenantConfig): string {
  if (disabled) return ', disabled';
  if (expires === undefined) return '';
  return `, ${expires > Date.now() ? 'expires' : 'expired'} at ${new Date(expires).toISOString()}`;
}

function modelLines(models: readonly string[] | undefined): string[] {
  return models === undefined ? [] : [`  models ${models.join(', ')}`];
}

function limitLines(prefix: string, limits: Limits): string[] {
  return Object.entries(limits).map(
    ([name, { limit }]) => `${prefix}${limit.toLocaleString('en-US', { maximumFractionDigits: 9 })} ${name}`,
  );
}
