// Reads the parameters of the reports. Each function throws a `RefusalError` that names the one that is wrong.
import { RefusalError } from '../../ai/gateway.js';
import { DAY_MS } from '../../time/duration.js';
import type { ListedKey } from '../registry/key-listing.js';
import type { Identity } from '../registry/keyring.js';
import { LISTS, TENANT_SORTS, type View } from '../report/snapshot.js';
import { COLUMNS, type Column, dayOf, lastDayOf, monthOf } from '../report/usage.js';
import type { UsageQuery } from '../report/usage-report.js';
import { refuse } from './bodies.js';

/** A parameter that is given twice has a list. */
export type QueryParameters = Readonly<Record<string, string | string[] | undefined>>;

const FILTERS = COLUMNS.filter((column) => column !== 'day');
const DEFAULT_COLUMNS: readonly Column[] = ['day', 'tenant', 'model'];
const FORMATS = ['json', 'csv'] as const;
const MAX_DAYS = 366;

function checkNames(given: QueryParameters, known: readonly string[]): void {
  const unknown = Object.keys(given).find((name) => !known.includes(name));
  if (unknown !== undefined)
    refuse(`${JSON.stringify(unknown)} is not a parameter. They are ${known.join(', ')}`);
}

function single(given: QueryParameters, name: string): string | undefined {
  const value = given[name];
  return Array.isArray(value) ? refuse(`${name} must be given once`) : value;
}

function oneOf<Word extends string>(name: string, value: string, words: readonly Word[]): Word {
  const word = words.find((each) => each === value.trim());
  return word ?? refuse(`${name} must be one of ${words.join(', ')}, and not ${JSON.stringify(value)}`);
}

/** Takes `a,b`, or the parameter twice. */
function listOf<Word extends string>(given: QueryParameters, name: string, words: readonly Word[]): Word[] {
  const values = [given[name] ?? []].flat().flatMap((value) => value.split(','));
  return [...new Set(values.map((value) => oneOf(name, value, words)))];
}

function dayIn(given: QueryParameters, name: string): string | undefined {
  const day = single(given, name);
  // Date.parse takes February 30 for a day in March.
  if (day === undefined || dayOf(Date.parse(day) || 0) === day) return day;
  return refuse(`${name} must be a day like 2026-01-31`);
}

function rangeIn(given: QueryParameters, nowMs: number): Pick<UsageQuery, 'from' | 'to'> {
  const [month, first, last] = [single(given, 'month'), dayIn(given, 'from'), dayIn(given, 'to')];
  if (first === undefined && last === undefined) {
    const whole = month ?? monthOf(nowMs);
    if (!/^\d{4}-(?:0[1-9]|1[0-2])$/.test(whole)) refuse('month must be like 2026-01');
    return { from: `${whole}-01`, to: lastDayOf(whole) };
  }
  if (month !== undefined) refuse('month cannot be given with from or to');
  const to = last ?? dayOf(nowMs);
  const from = first ?? `${to.slice(0, 7)}-01`;
  if (from > to) refuse(`from must not be after ${last ? 'to' : 'today'}`);
  if (Date.parse(to) - Date.parse(from) >= MAX_DAYS * DAY_MS)
    refuse(`from and to must span at most ${MAX_DAYS} days`);
  return { from, to };
}

export function usageQuery(given: QueryParameters, accept = ''): UsageQuery & { format: 'json' | 'csv' } {
  checkNames(given, ['by', ...FILTERS, 'from', 'to', 'month', 'format']);
  const by = listOf(given, 'by', COLUMNS);
  const filtered = FILTERS.filter((column) => given[column] !== undefined);
  return {
    ...rangeIn(given, Date.now()),
    by: by.length > 0 ? by : DEFAULT_COLUMNS,
    filters: new Map(filtered.map((column) => [column, [given[column] ?? []].flat()])),
    format: oneOf(
      'format',
      single(given, 'format') ?? (accept.includes('text/csv') ? 'csv' : 'json'),
      FORMATS,
    ),
  };
}

/** The query for a tenant's or a member's own usage. To name anyone else is refused, whether or not they exist. */
export function narrowedTo<Query extends UsageQuery>(query: Query, { tenant, member }: Identity): Query {
  const filters = new Map(query.filters);
  for (const [column, own] of [
    ['tenant', tenant],
    ['member', member],
  ] as const) {
    if (!own) continue;
    if (filters.get(column)?.some((name) => name !== own.name))
      throw new RefusalError(403, 'ADMIN_KEY_NEEDED', `This key shows the usage of its own ${column} alone`);
    filters.set(column, [own.name]);
  }
  return { ...query, filters };
}

export function keyFilter(given: QueryParameters): (key: ListedKey) => boolean {
  checkNames(given, ['tenant', 'member']);
  const [tenant, member] = [single(given, 'tenant'), single(given, 'member')];
  return (key) => key.tenant === (tenant ?? key.tenant) && key.member === (member ?? key.member);
}

export function dashboardView(given: QueryParameters): View {
  checkNames(given, ['sort', 'search', 'all']);
  return {
    sort: oneOf('sort', single(given, 'sort') ?? 'usd', TENANT_SORTS),
    search: single(given, 'search') ?? '',
    all: listOf(given, 'all', LISTS),
  };
}
