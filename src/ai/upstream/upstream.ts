import type { Limits } from '../../limits/plan.js';
import { matchesPattern } from '../../pattern.js';
import { priceBook } from '../cost/book.js';
import type { PriceBook, PriceTable } from '../cost/types.js';
import type { AiRequest, Dialect } from '../protocol/types.js';
import { type Account, accountOf, isCloudToken } from './account.js';
import { forAzure, type Target, underBase } from './target.js';

export const UPSTREAM_TYPES = ['openai', 'azure', 'anthropic', 'gemini', 'compatible'] as const;
export type UpstreamType = (typeof UPSTREAM_TYPES)[number];

/** Gives the current key, and is asked at each attempt. `wasRefused` says that the provider refused the last one. */
export type KeySource = (context: { wasRefused: boolean }) => string | Promise<string>;

/** An upstream as the gateway's file and `paced` both describe it, after its fields have been checked. */
export interface UpstreamSettings {
  readonly url: URL;
  readonly type?: UpstreamType | undefined;
  readonly key?: string | KeySource | undefined;
  readonly account?: string | undefined;
  readonly headers: ReadonlyMap<string, string>;
  readonly models?: readonly string[] | undefined;
  readonly deployments: ReadonlyMap<string, string>;
  readonly apiVersion?: string | undefined;
  readonly limits: Limits;
  readonly perModel: ReadonlyMap<string, Limits>;
  readonly prices: readonly PriceTable[];
  /** Whose bundled prices apply, where its type does not say. */
  readonly provider?: string | undefined;
  readonly allowUnpriced: readonly string[];
}

/** A model under both its names. They differ only on Azure. */
export interface ModelNames {
  /** What the provider is asked for, and keeps its limits by. */
  readonly deployment: string;
  readonly model: string;
}

const TYPE_BY_HOST: readonly (readonly [RegExp, UpstreamType])[] = [
  [/(?:^|\.)api\.openai\.com$/, 'openai'],
  [/\.(?:openai|cognitiveservices|services\.ai)\.azure\.(?:com|us|cn)$/, 'azure'],
  [/^api\.anthropic\.com$/, 'anthropic'],
  [/^generativelanguage\.googleapis\.com$/, 'gemini'],
];

export function upstreamType({ type, url }: Pick<UpstreamSettings, 'type' | 'url'>): UpstreamType {
  return type ?? TYPE_BY_HOST.find(([host]) => host.test(url.hostname))?.[1] ?? 'compatible';
}

export function fitsAny(patterns: Iterable<string>, { deployment, model }: ModelNames): boolean {
  for (const pattern of patterns)
    if (matchesPattern(pattern, model) || matchesPattern(pattern, deployment)) return true;
  return false;
}

/** One provider account with a name: where it is, which models it serves, and how to address it. */
export class Upstream {
  readonly name: string;
  readonly settings: UpstreamSettings;
  readonly type: UpstreamType;
  readonly origin: string;
  readonly account: Account;
  readonly prices: PriceBook;
  readonly #basePath: string;

  constructor(name: string, settings: UpstreamSettings) {
    const { url, key, account, headers, prices } = settings;
    this.name = name;
    this.settings = settings;
    this.type = upstreamType(settings);
    this.origin = url.origin;
    this.#basePath = url.pathname.replace(this.type === 'azure' ? /(?:\/openai(?:\/v1)?)?\/*$/ : /\/+$/, '');
    const lowerCased = Object.fromEntries([...headers].map(([name, value]) => [name.toLowerCase(), value]));
    const own = accountOf(url.origin, typeof key === 'string' ? key : name, lowerCased);
    // One key can open several bases on one host, such as Vertex's regions, each with limits of its own.
    const base = this.#basePath.replace(/\/v\d\w*$/, '');
    this.account = { ...own, id: account === undefined ? own.id + base : `named ${account}` };
    const provider = this.type === 'compatible' ? settings.provider : this.type;
    this.prices = priceBook({ prices, provider });
  }

  /** The API that it speaks, as far as its type tells. */
  get dialect(): Dialect {
    return this.type === 'anthropic' || this.type === 'gemini' ? this.type : 'openai';
  }

  /** Azure and resellers offer several APIs. */
  speaks(dialect: Dialect): boolean {
    return this.type === 'azure' || this.type === 'compatible' || this.dialect === dialect;
  }

  /** A caller may name a deployment, or the model that it runs. */
  namesOf(asked: string): ModelNames {
    return this.#deployed(asked) ?? { deployment: asked, model: asked };
  }

  #deployed(asked: string): ModelNames | undefined {
    let byModel: ModelNames | undefined;
    for (const [deployment, model] of this.settings.deployments) {
      if (deployment.toLowerCase() === asked.toLowerCase()) return { deployment, model };
      if (model.toLowerCase() === asked.toLowerCase()) byModel ??= { deployment, model };
    }
    return byModel;
  }

  /** With no `models` it serves its deployments, and with neither, everything. */
  serves(asked: string): boolean {
    const { models, deployments } = this.settings;
    if (models !== undefined) return fitsAny(models, this.namesOf(asked));
    return deployments.size === 0 || this.#deployed(asked) !== undefined;
  }

  /** A price given for a deployment by name comes before its model's. */
  pricedAs({ deployment, model }: ModelNames): string {
    const isNamed = (table: PriceTable): boolean =>
      typeof table === 'object' && Object.hasOwn(table, deployment);
    return deployment !== model && this.settings.prices.some(isNamed) ? deployment : model;
  }

  /** The target in this upstream's own form. */
  translate(target: Target, dialect: Dialect, names: ModelNames | undefined): Target {
    if (this.type !== 'azure') return target;
    return forAzure(target, dialect, names?.deployment, this.settings.apiVersion);
  }

  underBase(path: string): string {
    return underBase(this.#basePath, path);
  }

  /** The key as it is now. It rejects, with words that quote nothing, if the source gives none that can be sent. */
  async readKey(wasRefused = false): Promise<string | undefined> {
    const { key } = this.settings;
    if (typeof key !== 'function') return key;
    const given: unknown = await key({ wasRefused });
    const text = typeof given === 'string' ? given.trim() : '';
    if (/^(?:Bearer )?[!-~]+$/.test(text)) return text;
    throw new KeyError('it is empty, or not one word of ASCII');
  }

  /** The key, in the header where this upstream expects it, and the upstream's own headers. */
  headersFor(key: string | undefined, request: Pick<AiRequest, 'api' | 'dialect'>): Record<string, string> {
    const headers = key === undefined ? {} : this.#keyHeaders(key, request);
    for (const [name, value] of this.settings.headers) headers[name.toLowerCase()] = value;
    return headers;
  }

  #keyHeaders(key: string, { api, dialect }: Pick<AiRequest, 'api' | 'dialect'>): Record<string, string> {
    if (key.startsWith('Bearer ')) return { authorization: key };
    const bearer = { authorization: `Bearer ${key}` };
    if (isCloudToken(key)) return bearer;
    // Anthropic and Google have OpenAI-style endpoints too, and resellers have theirs.
    if (this.type === 'compatible' && dialect === 'anthropic') return { ...bearer, 'x-api-key': key };
    if (this.type === 'anthropic' ? api !== 'chat' : dialect === 'anthropic') return { 'x-api-key': key };
    if (this.type === 'azure') return { 'api-key': key };
    return dialect === 'gemini' ? { 'x-goog-api-key': key } : bearer;
  }
}

/** Why a key could not be read, in words that are safe to log. Any other error's words may hold the key. */
export class KeyError extends Error {}
