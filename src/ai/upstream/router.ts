import { matchesPattern } from '../../pattern.js';
import type { AiRequest, Dialect } from '../protocol/types.js';
import type { ModelNames, Upstream } from './upstream.js';

export interface MemberSettings {
  readonly upstream: string;
  /** What to ask it for; by default the model that the caller asked for. */
  readonly model?: string | undefined;
}

export interface PoolSettings {
  readonly members: readonly MemberSettings[];
  readonly fallback: readonly MemberSettings[];
  readonly fallbackAfterMs: number;
}

/** One of a pool's upstreams, and the model that it is asked for. */
export interface Member {
  readonly upstream: Upstream;
  readonly names: ModelNames | undefined;
  readonly isFallback: boolean;
}

/** Every place where a call may go. A call that no pool names has a pool of one, with no name. */
export interface Pool {
  readonly name: string | undefined;
  readonly members: readonly Member[];
  readonly fallbackAfterMs: number;
}

export interface SettingsProblem {
  /** From `pools` or `upstreams` down to the field. */
  readonly path: readonly (string | number)[];
  readonly message: string;
}

const DIALECTS: readonly Dialect[] = ['openai', 'anthropic', 'gemini'];

export function poolOfOne(upstream: Upstream | undefined, model: string | undefined): Pool {
  const names = model === undefined ? undefined : upstream?.namesOf(model);
  const members = upstream ? [{ upstream, names, isFallback: false }] : [];
  return { name: undefined, members, fallbackAfterMs: Infinity };
}

/** Says which upstreams serve which models. It holds settings only. */
export class Router {
  readonly upstreams: ReadonlyMap<string, Upstream>;
  readonly pools: ReadonlyMap<string, PoolSettings>;

  constructor(upstreams: readonly Upstream[], pools: ReadonlyMap<string, PoolSettings>) {
    this.upstreams = new Map(upstreams.map((upstream) => [upstream.name, upstream]));
    this.pools = pools;
  }

  /** The first pool that names the model, or else one upstream. `allowed` names the only upstreams to consider. */
  route(request: Pick<AiRequest, 'model' | 'dialect'>, allowed?: readonly string[]): Pool {
    const { model } = request;
    if (model !== undefined) {
      for (const [name, pool] of this.pools) {
        if (!matchesPattern(name, model)) continue;
        const members = this.#membersOf(pool, model).filter(({ upstream }) => isAllowed(upstream, allowed));
        return { name, members, fallbackAfterMs: pool.fallbackAfterMs };
      }
    }
    return poolOfOne(this.upstreamFor(request, allowed), model);
  }

  /**
   * Where a call goes if no pool names it: the first upstream that serves its model, though one that lists no models
   * gives way to a later one that speaks the call's API. With no model, the first that speaks its API.
   */
  upstreamFor(
    { model, dialect }: Pick<AiRequest, 'model' | 'dialect'>,
    allowed?: readonly string[],
  ): Upstream | undefined {
    const upstreams = [...this.upstreams.values()].filter((upstream) => isAllowed(upstream, allowed));
    if (model === undefined) return upstreams.find((each) => each.dialect === dialect) ?? upstreams[0];
    const serving = upstreams.filter((each) => each.serves(model));
    return serving.find((each) => each.settings.models !== undefined || each.speaks(dialect)) ?? serving[0];
  }

  /** Under a pattern, a member takes part only for the models that it serves. */
  #membersOf({ members, fallback }: PoolSettings, asked: string): Member[] {
    return [...members, ...fallback].flatMap(({ upstream: name, model }, index) => {
      const upstream = this.upstreams.get(name) as Upstream;
      if (model === undefined && !upstream.serves(asked)) return [];
      return { upstream, names: upstream.namesOf(model ?? asked), isFallback: index >= members.length };
    });
  }

  /**
   * The pools and upstreams that `route` gives for some model, to callers who may use only `allowed`. A pattern is
   * tried as if it were a model: its `*` then fits only the patterns that take everything that it would.
   */
  reachable(allowed?: readonly string[]): { pools: string[]; upstreams: string[] } {
    const pools = [...this.pools.keys()].filter(
      (model) => this.route({ model, dialect: 'openai' }).name === model,
    );
    const inPools = pools.flatMap((name) => {
      const { members, fallback } = this.pools.get(name) as PoolSettings;
      return [...members, ...fallback].map(({ upstream }) => upstream);
    });
    const isRouted = (upstream: Upstream): boolean => {
      const { models, deployments } = upstream.settings;
      const served = [...(models ?? ['*']), ...[...deployments].flat()];
      return DIALECTS.filter((dialect) => upstream.speaks(dialect)).some((dialect) =>
        served.some((model) => this.route({ model, dialect }, allowed).members[0]?.upstream === upstream),
      );
    };
    const upstreams = [...this.upstreams.values()].filter(
      (upstream) => isAllowed(upstream, allowed) && (inPools.includes(upstream.name) || isRouted(upstream)),
    );
    return { pools, upstreams: upstreams.map(({ name }) => name) };
  }

  /** What is wrong with the settings. `route` may be used only if nothing is. */
  problems(): SettingsProblem[] {
    const misplaced = [...this.upstreams.values()].flatMap(
      ({ name, type, settings: { apiVersion, deployments } }) => {
        const fields = [apiVersion !== undefined && 'apiVersion', deployments.size > 0 && 'deployments'];
        const message = 'applies only with type: azure';
        return fields.flatMap((field) =>
          field && type !== 'azure' ? { path: ['upstreams', name, field], message } : [],
        );
      },
    );
    return [...misplaced, ...[...this.pools].flatMap(([name, pool]) => this.#problemsOf(name, pool))];
  }

  #problemsOf(name: string, pool: PoolSettings): SettingsProblem[] {
    const problems: SettingsProblem[] = [];
    if (pool.members.length === 0)
      problems.push({ path: ['pools', name], message: 'is empty: name its members' });
    if (pool.fallback.length === 0 && pool.fallbackAfterMs < Infinity)
      problems.push({ path: ['pools', name, 'fallbackAfter'], message: 'needs a fallback' });
    const seen = new Set<string>();
    let first: { upstream: string; dialect: Dialect } | undefined;
    for (const list of ['members', 'fallback'] as const) {
      for (const [index, member] of pool[list].entries()) {
        const report = (message: string): number =>
          problems.push({ path: ['pools', name, list, index], message });
        const upstream = this.upstreams.get(member.upstream);
        if (!upstream) {
          report(`names an unknown upstream; the upstreams are ${[...this.upstreams.keys()].join(', ')}`);
          continue;
        }
        if (member.model === undefined && !name.includes('*') && !upstream.serves(name))
          report(`names ${upstream.name}, which does not serve this model; give the member a model`);
        const names = upstream.namesOf(member.model ?? name);
        const id = `${upstream.name} ${names.deployment}`;
        if (seen.has(id)) report('is in the pool twice');
        seen.add(id);
        const dialect = dialectFor(upstream, names);
        if (dialect === undefined) continue;
        first ??= { upstream: upstream.name, dialect };
        if (dialect !== first.dialect) {
          report(
            `mixes APIs: ${upstream.name} speaks ${dialect}'s and ${first.upstream} speaks ${first.dialect}'s, and calls are not translated`,
          );
        }
      }
    }
    return problems;
  }
}

function isAllowed({ name }: Upstream, allowed: readonly string[] | undefined): boolean {
  return allowed?.includes(name) ?? true;
}

/** The API in which an upstream serves a model; `undefined` if it may be any. */
function dialectFor({ type, dialect }: Upstream, { model }: ModelNames): Dialect | undefined {
  if (type === 'compatible') return undefined;
  return type === 'azure' && /claude/i.test(model) ? 'anthropic' : dialect;
}
