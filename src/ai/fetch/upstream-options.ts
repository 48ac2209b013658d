import { isText, isTextList, knownOptions } from '../../checks.js';
import { invalid, TokenweirError } from '../../errors.js';
import type { Limits } from '../../limits/plan.js';
import { type Duration, parseDuration } from '../../time/duration.js';
import type { PriceOptions } from '../cost/book.js';
import { isObject } from '../protocol/json.js';
import type { MemberSettings, PoolSettings, Router } from '../upstream/router.js';
import { UPSTREAM_TYPES, type UpstreamSettings, type UpstreamType } from '../upstream/upstream.js';

export interface UpstreamOptions {
  /** The base URL, with or without its `/v1`. */
  url: string;
  /** By default from the host. It decides the key's header and whose bundled prices apply. */
  type?: UpstreamType | undefined;
  /** A function is asked at each attempt, so it should keep a token for as long as that is valid. */
  key?: string | (() => string | Promise<string>) | undefined;
  /** Upstreams that name one account share what is learned of its limits. */
  account?: string | undefined;
  headers?: Readonly<Record<string, string>> | undefined;
  /** Patterns that it serves. By default its `deployments`, and with none of those, everything. */
  models?: readonly string[] | undefined;
  /** Azure: each deployment's model. */
  deployments?: Readonly<Record<string, string>> | undefined;
  apiVersion?: string | undefined;
  limits?: Limits | undefined;
  /** Limits by pattern. The first match wins, and each model gets its own allowance. */
  perModel?: Readonly<Record<string, Limits>> | undefined;
  prices?: PriceOptions['prices'];
  allowUnpriced?: readonly string[] | undefined;
}

/** An upstream's name, or that with the model to ask it for. */
export type MemberOptions = string | { upstream: string; model?: string | undefined };

export type PoolOptions =
  | readonly MemberOptions[]
  | {
      members: readonly MemberOptions[];
      /** Used only while none of the `members` is healthy, unless `fallbackAfter` is set. */
      fallback?: readonly MemberOptions[] | undefined;
      /** The fallback is also used when none of the `members` could take the call within this time. */
      fallbackAfter?: Duration | undefined;
    };

const isTextMap = (value: unknown): boolean => isObject(value) && Object.values(value).every(isText);

const FIELDS: Readonly<
  Record<keyof UpstreamOptions, readonly [expected: string, fits: (value: never) => boolean]>
> = {
  url: [
    'an http:// or https:// URL with no password or query',
    (url: string) => isText(url) && isBaseUrl(url),
  ],
  type: [`one of ${UPSTREAM_TYPES.join(', ')}`, (type) => UPSTREAM_TYPES.includes(type)],
  key: [
    'a key in ASCII, or a function',
    (key) => typeof key === 'function' || (isText(key) && /^[ -~]+$/.test(key)),
  ],
  account: ['some text', isText],
  headers: ['an object of header names and values', isTextMap],
  models: ['a list of model names', isTextList],
  deployments: ['an object of deployments and their models', isTextMap],
  apiVersion: ['some text', isText],
  limits: ['an object of named limits', isObject],
  perModel: ['an object of limits by model', isObject],
  prices: [
    "prices by model, a file's path, or a list of these",
    (prices) => typeof prices === 'object' || typeof prices === 'string',
  ],
  allowUnpriced: ['a list of model names', isTextList],
};

function isBaseUrl(text: string): boolean {
  const url = URL.canParse(text) ? new URL(text) : undefined;
  return (
    url !== undefined && /^https?:$/.test(url.protocol) && url.username + url.password + url.search === ''
  );
}

function entriesOf<Value>(what: string, given: Readonly<Record<string, Value>> = {}): [string, Value][] {
  if (!isObject(given)) throw invalid(what, 'an object by name', given);
  return Object.entries(given);
}

/** `shared` has the fetch's own settings, which apply wherever an upstream's say nothing. */
export function readUpstreams(
  upstreams: Readonly<Record<string, UpstreamOptions>>,
  shared: Pick<UpstreamOptions, 'prices' | 'allowUnpriced'> & Pick<UpstreamSettings, 'provider'>,
): Map<string, UpstreamSettings> {
  const entries = entriesOf('upstreams', upstreams).map(([name, given]): [string, UpstreamSettings] => {
    const owner = `the upstream ${JSON.stringify(name)}`;
    if (!/^\w[\w.-]*$/.test(name))
      throw invalid("An upstream's name", 'made of letters, digits, . _ and -', name);
    knownOptions(owner, given, Object.keys(FIELDS));
    for (const [field, [expected, fits]] of Object.entries(FIELDS)) {
      const value = given[field as keyof UpstreamOptions];
      // The value is not quoted, since it may be a secret.
      if ((value !== undefined || field === 'url') && !fits(value as never))
        throw new TokenweirError('INVALID_ARGUMENT', `The ${field} of ${owner} must be ${expected}`);
    }
    const {
      url,
      key,
      headers = {},
      deployments = {},
      limits = {},
      perModel = {},
      prices = {},
      allowUnpriced = [],
    } = given;
    const settings = {
      ...given,
      url: new URL(url),
      key: typeof key === 'function' ? (): string | Promise<string> => key() : key,
      headers: new Map(Object.entries(headers)),
      deployments: new Map(Object.entries(deployments)),
      limits,
      perModel: new Map(Object.entries(perModel)),
      prices: [prices, shared.prices ?? []].flat(),
      provider: shared.provider,
      allowUnpriced: [...allowUnpriced, ...(shared.allowUnpriced ?? [])],
    };
    return [name, settings];
  });
  if (entries.length === 0) throw invalid('upstreams', 'at least one upstream, with its url', 'none');
  return new Map(entries);
}

export function readPools(
  pools: Readonly<Record<string, PoolOptions>> | undefined,
): Map<string, PoolSettings> {
  const entries = entriesOf('pools', pools).map(([name, given]): [string, PoolSettings] => {
    const owner = `the pool ${JSON.stringify(name)}`;
    const pool = Array.isArray(given)
      ? { members: given }
      : (given as Exclude<PoolOptions, readonly unknown[]>);
    knownOptions(owner, pool, ['members', 'fallback', 'fallbackAfter']);
    const { members = [], fallback = [], fallbackAfter } = pool as Exclude<PoolOptions, readonly unknown[]>;
    const fallbackAfterMs =
      fallbackAfter === undefined ? Infinity : parseDuration(fallbackAfter, 'fallbackAfter');
    return [
      name,
      { members: readMembers(owner, members), fallback: readMembers(owner, fallback), fallbackAfterMs },
    ];
  });
  return new Map(entries);
}

function readMembers(owner: string, members: readonly MemberOptions[]): MemberSettings[] {
  if (!Array.isArray(members)) throw invalid(`The members of ${owner}`, 'a list', members);
  return members.map((given: MemberOptions) => {
    const member = typeof given === 'string' ? { upstream: given } : given;
    knownOptions(`a member of ${owner}`, member, ['upstream', 'model']);
    if (isText(member.upstream) && (member.model === undefined || isText(member.model))) return member;
    throw invalid(`A member of ${owner}`, "an upstream's name, or { upstream, model }", given);
  });
}

export function checkRouter(router: Router): void {
  const lines = router.problems().map(({ path: [section, name, ...rest], message }) => {
    const steps = rest.map((step) => (typeof step === 'number' ? `[${step}]` : `.${step}`));
    return `${section}[${JSON.stringify(name)}]${steps.join('')} ${message}`;
  });
  if (lines.length > 0) throw new TokenweirError('INVALID_ARGUMENT', lines.join('\n'));
}
