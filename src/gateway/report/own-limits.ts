import type { OwnLimit, Placement, Scope } from '../../ai/gateway.js';
import type { Ledger } from '../../stores/store.js';
import { DAY_MS } from '../../time/duration.js';
import type { Registry } from '../registry/registry.js';
import type { Member } from '../registry/tenant.js';
import { type Pause, shortRest, slices, sortInSlices, withPauses } from './slices.js';
import { fullness, type LimitView } from './snapshot.js';
import { monthOf } from './usage.js';

/** Each list has the fullest first. */
export interface LimitLists {
  readonly budgets: readonly LimitView[];
  readonly rates: readonly LimitView[];
}

type Whose = Pick<LimitView, 'scope' | 'owner' | 'member' | 'subject'>;
type Inspection = () => Promise<LimitView[]>;

const INSPECTIONS_PER_SLICE = 12;
/** Callers can invent users without end. Past this many in a month, a process adds only those that it refuses, as many again. */
const MAX_LISTED = 10_000;

export function statedGauge({ name, limit, status }: OwnLimit): Omit<LimitView, keyof Whose> {
  const { unit = 'concurrency', kind } = limit;
  const rate = kind === 'tokenBucket' ? limit.limit : undefined;
  const resetMs = Number.isFinite(status.resetMs) ? Math.ceil(status.resetMs) : null;
  return { name, unit, rate, ...status, resetMs };
}

/**
 * How the file's limits stand. The file does not name the users and models that each have a budget of their own, so
 * those that call are listed in a counter set for the month, where any gateway finds them.
 */
export class OwnLimits {
  readonly #ledger: Ledger;
  #listed = { month: '', untilMs: 0, names: new Set<string>() };

  constructor(ledger: Ledger) {
    this.#ledger = ledger;
  }

  /** Hears of a call that was charged, or refused for a budget. */
  noteUse({ ownScopes, destinations }: Placement, wasRefused: boolean, nowMs: number): void {
    const [ofUser] = ownScopes;
    if (ofUser) this.#list(ofUser, wasRefused, nowMs);
    for (const { scopes } of destinations) for (const scope of scopes) this.#list(scope, wasRefused, nowMs);
  }

  /** A refusal is written each time, so that a spent budget is listed again if the store has lost the list. */
  #list({ origin, budgets }: Scope, wasRefused: boolean, nowMs: number): void {
    if (!origin || budgets.isOpen) return;
    const { month, names } = this.#listedAt(nowMs);
    if (names.has(budgets.key) ? !wasRefused : names.size >= MAX_LISTED * (wasRefused ? 2 : 1)) return;
    names.add(budgets.key);
    const name = JSON.stringify([origin.scope.budgets.key, origin.id]);
    void this.#ledger.count(`budget owners ${month}`, new Map([[name, 1]]));
  }

  #listedAt(nowMs: number): { month: string; names: Set<string> } {
    if (nowMs < this.#listed.untilMs) return this.#listed;
    const month = monthOf(nowMs);
    const names = month === this.#listed.month ? this.#listed.names : new Set<string>();
    this.#listed = { month, untilMs: nowMs - (nowMs % DAY_MS) + DAY_MS, names };
    return this.#listed;
  }

  /** Rejects if the store cannot keep them. */
  async read(registry: Registry, pause: Pause = shortRest): Promise<LimitLists> {
    const subjects = await this.#subjects(pause);
    const [budgets, rates]: [LimitView[], LimitView[]] = [[], []];
    for await (const slice of slices(inspections(registry, subjects), INSPECTIONS_PER_SLICE, pause)) {
      for (const view of (await Promise.all(slice.map((inspect) => inspect()))).flat())
        (view.spent === undefined ? rates : budgets).push(view);
    }
    const fullestFirst = (a: LimitView, b: LimitView): number => fullness(b) - fullness(a);
    return {
      budgets: await sortInSlices(budgets, fullestFirst),
      rates: await sortInSlices(rates, fullestFirst),
    };
  }

  /** The users or models under each key that have called this month or last, since a period may span the two. */
  async #subjects(pause: Pause): Promise<Map<string, Set<string>>> {
    const subjects = new Map<string, Set<string>>();
    const month = monthOf(Date.now());
    for (const each of [month, monthOf(Date.parse(month) - 1)]) {
      for await (const page of withPauses(this.#ledger.counterPages(`budget owners ${each}`), pause)) {
        for (const [name] of page) {
          const [key, id] = JSON.parse(name) as [string, string];
          subjects.set(key, (subjects.get(key) ?? new Set<string>()).add(id));
        }
      }
    }
    return subjects;
  }
}

function* inspections(
  { scope: all, routing, tenants }: Registry,
  subjects: ReadonlyMap<string, ReadonlySet<string>>,
): Generator<Inspection> {
  function* whole(whose: Whose, scope: Scope): Generator<Inspection> {
    if (!scope.rates.isOpen || !scope.budgets.isOpen) yield async () => viewsOf(whose, await scope.inspect());
  }
  /** Until someone has called, the budget that each would get stands for them all. */
  function* each(whose: Whose, scope: Scope): Generator<Inspection> {
    if (scope.budgets.isOpen) return;
    const known = subjects.get(scope.budgets.key);
    if (!known) yield async () => viewsOf(whose, await scope.budgets.inspect());
    for (const subject of known ?? [])
      yield async () => viewsOf({ ...whose, subject }, await scope.each(subject).budgets.inspect());
  }

  yield* whole({ scope: 'all', owner: '' }, all);
  for (const [owner, upstream] of routing.router.upstreams) {
    yield* whole({ scope: 'upstream', owner }, routing.upstreamScope(upstream));
    for (const [pattern, scope] of routing.patternScopes(upstream))
      yield* each({ scope: 'model', owner, subject: pattern }, scope);
  }
  for (const tenant of tenants) {
    const owner = tenant.name;
    yield* whole({ scope: 'tenant', owner }, tenant.scope);
    yield* each({ scope: 'user', owner }, tenant.userScope);
    for (const member of tenant.memberNames()) {
      const { scope, userScope } = tenant.member(member) as Member;
      yield* whole({ scope: 'member', owner, member }, scope);
      if (subjects.has(userScope.budgets.key)) yield* each({ scope: 'user', owner, member }, userScope);
    }
  }
}

export function viewsOf(whose: Whose, limits: readonly OwnLimit[]): LimitView[] {
  return limits.map((limit) => Object.assign(statedGauge(limit), whose));
}
