import type { Dispatcher } from 'undici';
import {
  type AiRequest,
  type Engine,
  isFineTune,
  listOf,
  objectOf,
  poolOfOne,
  type Target,
  textOf,
  type Upstream,
} from '../../ai/gateway.js';
import type { Registry } from '../registry/registry.js';
import type { Tenant } from '../registry/tenant.js';
import { requestHeaders } from './headers.js';
import { belongsToAnother } from './ownership.js';
import { mayUse } from './permission.js';

const KEEP_MS = 300_000;
const KEEP_FAILURE_MS = 10_000;
const TIMEOUT_MS = 5000;
const LIST_PATHS = {
  openai: '/v1/models',
  anthropic: '/v1/models?limit=1000',
  gemini: '/v1beta/models?pageSize=1000',
};

/** Google's list has a shape of its own, and is relayed. */
export function asksForModels({ path }: Target, { metering, dialect }: AiRequest): boolean {
  return metering === 'free' && dialect !== 'gemini' && /^(?:\/v1)?\/models\/?$/.test(path);
}

/** Answers `GET /v1/models` with what one tenant can call, over all upstreams. */
export class ModelList {
  readonly #dispatcher: Dispatcher;
  readonly #engine: Engine;
  readonly #fetched = new WeakMap<Upstream, { untilMs: number; ids: Promise<string[]> }>();

  constructor(dispatcher: Dispatcher, engine: Engine) {
    this.#engine = engine;
    this.#dispatcher = dispatcher;
  }

  /** In a shape that both OpenAI's and Anthropic's clients read. `via` narrows it to one upstream. */
  async forTenant(
    { config, routing: { router } }: Registry,
    tenant: Tenant,
    via: string | undefined,
  ): Promise<object> {
    const allowed = via === undefined ? tenant.config.upstreams : [via];
    const poolNames = via === undefined ? [...router.pools.keys()].filter((name) => !name.includes('*')) : [];
    const goesTo = (upstream: Upstream, model: string): boolean => {
      const { members } = via
        ? poolOfOne(upstream.serves(model) ? upstream : undefined, model)
        : router.route({ model, dialect: upstream.dialect }, allowed);
      return members.some(
        ({ upstream: each, names }) => each === upstream && names && mayUse(tenant, model, names),
      );
    };
    const upstreams = [...router.upstreams.values()].filter(({ name }) => allowed?.includes(name) ?? true);
    const lists = await Promise.all(
      upstreams.map(async (upstream) =>
        [...poolNames, ...namedInFile(upstream), ...(await this.#offeredBy(upstream))]
          .filter((id) => goesTo(upstream, id))
          .map((id) => entryOf(id, upstream.name)),
      ),
    );
    const entries = new Map(lists.flat().map((entry) => [entry.id, entry]));
    const fineTunes = new Map([...entries.keys()].filter(isFineTune).map((id) => [id, 'possible' as const]));
    const state = await this.#engine.storedStateOf(fineTunes, false);
    for (const [id, maker] of state?.makers ?? [])
      if (config.hasTenants && belongsToAnother(maker.tenant, tenant)) entries.delete(id);
    const data = [...entries.values()];
    return {
      object: 'list',
      data,
      has_more: false,
      first_id: data[0]?.id ?? null,
      last_id: data.at(-1)?.id ?? null,
    };
  }

  /** Azure lists its catalogue and not its deployments, so it is not asked. */
  async #offeredBy(upstream: Upstream): Promise<string[]> {
    if (upstream.type === 'azure') return [];
    const known = this.#fetched.get(upstream);
    if (known !== undefined && known.untilMs > Date.now()) return known.ids;
    const entry = {
      untilMs: Date.now() + KEEP_MS,
      ids: this.#fetch(upstream).catch(() => {
        entry.untilMs = Date.now() + KEEP_FAILURE_MS;
        return [];
      }),
    };
    this.#fetched.set(upstream, entry);
    return entry.ids;
  }

  async #fetch(upstream: Upstream): Promise<string[]> {
    const { dialect } = upstream;
    const version = dialect === 'anthropic' ? { 'anthropic-version': '2023-06-01' } : {};
    const own = upstream.headersFor(await upstream.readKey(), { api: undefined, dialect });
    const { statusCode, body } = await this.#dispatcher.request({
      origin: upstream.origin,
      method: 'GET',
      path: upstream.underBase(LIST_PATHS[dialect]),
      headers: requestHeaders(
        version,
        { headers: own, allowHeaders: [] },
        { metering: 'free', isForm: false },
        [],
      ),
      signal: AbortSignal.timeout(TIMEOUT_MS),
    });
    const list = objectOf(await body.json());
    if (statusCode !== 200) throw new Error(`The list of models has status ${statusCode}`);
    return listOf(list.data ?? list.models)
      .map(objectOf)
      .flatMap(({ id, name }) => textOf(id ?? name)?.replace(/^models\//, '') ?? []);
  }
}

function namedInFile({ settings: config }: Upstream): string[] {
  const names = [
    config.deployments.keys(),
    config.models ?? [],
    config.prices.flatMap((table) => (typeof table === 'string' ? [] : Object.keys(table))),
    config.perModel.keys(),
  ];
  return names.flatMap((each) => [...each]).filter((name) => !name.includes('*'));
}

function entryOf(id: string, owner: string): { id: string } & Record<string, unknown> {
  return {
    id,
    object: 'model',
    created: 0,
    owned_by: owner,
    type: 'model',
    display_name: id,
    created_at: '1970-01-01T00:00:00Z',
  };
}
