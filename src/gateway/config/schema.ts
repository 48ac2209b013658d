import type { z } from 'zod';
import {
  type MemberSettings,
  type PoolSettings,
  type PriceTable,
  RATE_FIELDS,
  UNIT_RATES,
  UPSTREAM_TYPES,
  type UserPrice,
} from '../../ai/gateway.js';
import { limits as limitLines } from './limits.js';
import * as field from './values.js';

export type KeyConfig = string | { file: string } | { command: string; refreshMs: number };

const MB = 1024 * 1024;

const maxOutputTokens = field.count.optional();
const rates = Object.fromEntries(RATE_FIELDS.map((name) => [name, field.price.optional()]));
const { input: _input, output: _output, ...otherRates } = rates;
const priceByToken = field.section({
  input: field.price,
  output: field.price,
  ...otherRates,
  maxOutputTokens,
});
const priceByUnit = field.section({ ...rates, maxOutputTokens });
const priceLike = field.section({ like: field.text, times: field.amount.optional(), maxOutputTokens });

const price = field.byShape<UserPrice>((given) => {
  if (!(given instanceof Map)) return field.price;
  if (given.has('like')) return priceLike;
  return UNIT_RATES.some((name) => given.has(name)) ? priceByUnit : priceByToken;
});

const priceFile = field.value(
  "a map of models to prices, or the path of a .json file in LiteLLM's format",
  (given) => (/\.json$/i.test(given) ? given : undefined),
);

const priceTable = field.byShape<PriceTable>((given) =>
  given instanceof Map
    ? field.named('a map of models to prices', price).transform((named) => Object.fromEntries(named))
    : priceFile,
);

/** A path or pattern, with or without a method before it. */
const endpoint = field.value('a path such as /v1/files/*, or a method and a path', (given) => {
  const [, method, path] = /^(?:([a-z]+)\s+)?(\/\S*)$/i.exec(given) ?? [];
  return path === undefined ? undefined : { method: method?.toUpperCase(), path };
});

const patterns = field.list(field.text).refine((given) => given.every((name) => !/,|\s/.test(name)), {
  error: 'must be a list in brackets, such as [gpt-*, claude-*]',
});
const nonEmptyPatterns = field.notEmpty(patterns, 'name a model, or remove the field to allow all');

const nonEmptyLimits = field.notEmpty(limitLines, 'give a limit, or remove the field to have none');
const limits = nonEmptyLimits.default({});

const headerValue = field.value('one line of ASCII', (given) => (/^[ -~]+$/.test(given) ? given : undefined));

const headerPattern = field.value('the name of a header, or a pattern such as helicone-*', (given) =>
  /^[\w*-]+$/.test(given) ? given : undefined,
);

const apiVersion = field.value('a version such as 2024-10-21 or 2025-04-01-preview', (given) =>
  /^\d{4}-\d\d-\d\d(?:-\w+)?$/.test(given) ? given : undefined,
);

const DEFAULT_KEY_REFRESH_MS = 300_000;

const keyFromCommand = field
  .section({ command: field.text, refresh: field.durationMs.default(DEFAULT_KEY_REFRESH_MS) })
  .transform(({ command, refresh }) => ({ command, refreshMs: refresh }));

const upstreamKey = field.byShape<KeyConfig>((given) => {
  if (!(given instanceof Map)) return field.key;
  return given.has('file') ? field.section({ file: field.text }) : keyFromCommand;
});

const upstreamName = field.value(
  'the name of an upstream; write several in brackets, as in [east, west]',
  (given) => (/[,\s]/.test(given) ? undefined : given),
);

const members = field.list(
  field.byShape<MemberSettings>((given) =>
    given instanceof Map
      ? field.section({ upstream: upstreamName, model: field.text.optional() })
      : upstreamName.transform((upstream) => ({ upstream })),
  ),
);

const pool = field.byShape<PoolSettings>((given) =>
  given instanceof Map
    ? field
        .section({ members, fallback: members, fallbackAfter: field.durationMs.optional() })
        .transform(({ fallbackAfter = Infinity, ...lists }) => ({ ...lists, fallbackAfterMs: fallbackAfter }))
    : members.transform((members) => ({ members, fallback: [], fallbackAfterMs: Infinity })),
);

const upstream = field.section({
  url: field.baseUrl,
  type: field.oneOf(UPSTREAM_TYPES).optional(),
  key: upstreamKey.optional(),
  ca: field.text.optional(),
  account: field.text.optional(),
  headers: field
    .named('a map of header names to values', headerValue)
    .refine((given) => [...given.keys()].every((name) => /^[\w-]+$/.test(name)), {
      error: 'must have names made of letters, digits and -',
    }),
  models: nonEmptyPatterns.optional(),
  apiVersion: apiVersion.optional(),
  deployments: field
    .notEmpty(
      field.named('a map of deployments to their models', field.text),
      'name a deployment, or remove the field',
    )
    .default(new Map()),
  limits,
  perModel: field
    .notEmpty(
      field.named('a map of models to lists of limits', nonEmptyLimits),
      "give a model's limits, or remove the field to have none",
    )
    .default(new Map()),
  prices: field
    .byShape((given) =>
      Array.isArray(given) || given == null
        ? field.list(priceTable)
        : priceTable.transform((table) => [table]),
    )
    .prefault(null),
  allowHeaders: field.list(headerPattern),
  allowUnmetered: field.list(endpoint),
  allowUnpriced: patterns,
});

const NO_KEY = 'is missing: give the key that its callers send';

/** What a tenant and a member both have. */
const keyHolder = {
  key: field
    .ifGiven(field.list(field.keyOrHash).refine((keys) => keys.length > 0, { error: NO_KEY }))
    .default([]),
  expires: field.instantMs.optional(),
  disabled: field.flag.optional(),
};

const tenantMember = field.section({ ...keyHolder, limits: nonEmptyLimits.optional() });

const tenantFields = field.section({
  ...keyHolder,
  weight: field.amount.default(1),
  priority: field.integer.default(0),
  models: nonEmptyPatterns.optional(),
  upstreams: field
    .notEmpty(field.list(upstreamName), 'name an upstream, or remove the field to allow all')
    .optional(),
  limits,
  perMember: limits,
  members: field.ifGiven(field.named('a map of names to members', tenantMember)),
  perUser: limits,
  formerly: field.text.optional(),
});

const tenant = tenantFields
  .refine(({ key, members, perMember }) => key.length > 0 || members || Object.keys(perMember).length > 0, {
    error: `${NO_KEY}, or give it members`,
    path: ['key'],
  })
  .transform(({ members = new Map<string, MemberConfig>(), ...fields }) => ({ ...fields, members }));

const hostName = field.value('a host name with no scheme or port, such as ai.example.com', (given) =>
  /^[\w.*-]+$/.test(given) ? given : undefined,
);

/** As a browser sends it: with no last slash, and no port that is the scheme's own. */
const origin = field.value('an origin with no path, such as https://app.example.com', (given) =>
  /^(?:\*|[a-z][\w+.-]*:\/\/[\w.*:[\]-]+\/?)$/i.test(given)
    ? given
        .toLowerCase()
        .replace(/\/$/, '')
        .replace(/(?<=^https:.*):443$|(?<=^http:.*):80$/, '')
    : undefined,
);

const percent = field.value('a share above 0% and up to 100%, such as 80%', (given) => {
  const number = Number(/^(\d+(?:\.\d+)?)\s*%$/.exec(given)?.[1]);
  return number > 0 && number <= 100 ? number : undefined;
});

const webhook = field.value('an http:// or https:// URL with no user or password', (given) => {
  const url = URL.parse(given);
  return url && /^https?:$/.test(url.protocol) && url.username + url.password === '' ? url.href : undefined;
});

const alert = field.section({
  at: field.notEmpty(field.list(percent), 'give a share, or remove the field for outages alone').default([]),
  webhook,
});

const address = { host: field.text.default('127.0.0.1'), port: field.port.default(8787) };

/** How to reach the admin API. An `adminKey` that cannot be read, as when its variable is unset, counts as none. */
export const adminAccessSchema = field.section({
  ...address,
  adminKey: field.keyOrHash.optional().catch(undefined),
});

const file = field.section({
  ...address,
  allowedHosts: field.ifGiven(field.list(hostName)),
  allowedOrigins: field.list(origin),
  store: field.text.default('sqlite:./tokenweir.db'),
  onStoreError: field.oneOf(['refuse', 'allow']).default('refuse'),
  adminKey: field.keyOrHash.optional(),
  readOnlyKey: field.keyOrHash.optional(),
  maxWait: field.durationMs.default(120_000),
  timeout: field.durationMs.refine((ms) => ms > 0, { error: 'must be above 0' }).optional(),
  drainTimeout: field.durationMs.default(120_000),
  retries: field.integer.refine((count) => count >= 0, { error: 'must be 0 or more' }).optional(),
  defaultMaxTokens: field.count.optional(),
  maxBodySize: field.bytes.default(32 * MB),
  maxQueueSize: field.bytes.default(512 * MB),
  limits,
  upstreams: field
    .named('a map of names to upstreams', upstream)
    .refine((given) => given.size > 0, { error: 'must name at least one upstream, with its url' }),
  alerts: field.list(alert),
  pools: field.named('a map of models to lists of upstreams', pool),
  tenants: field.ifGiven(field.named('a map of names to tenants', tenant)),
});

/** `hasTenants` says that callers need a key. It holds for an empty `tenants` too, under which nobody can call. */
export const fileSchema = file.transform(({ tenants, ...fields }) => ({
  ...fields,
  tenants: tenants ?? new Map<string, TenantConfig>(),
  hasTenants: tenants !== undefined,
}));

/** The file's fields with their defaults. Durations are in milliseconds and sizes in bytes. */
export type Config = z.output<typeof fileSchema> & {
  /** The file's folder, from which relative paths start. */
  folder?: string;
  /** The file as it was read. */
  text?: string;
  /** For demonstrations on loopback: the tenant of callers with no known key, who may also see the dashboard. */
  guestTenant?: string;
};
/** Once the file is loaded, `ca` is the certificates themselves and no longer their path. */
export type UpstreamConfig = z.output<typeof upstream>;
export type MemberConfig = z.output<typeof tenantMember>;
export type TenantConfig = z.output<typeof tenant>;
