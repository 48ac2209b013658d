import { badInput } from '../../errors.js';
import { listed, quoted } from '../../wording.js';
import { readTokenName, TOKEN_ROLES, type TokenName, type TokenRole } from './token-names.js';

/** What each column may be called, best first, in lower case and without spaces or punctuation. */
const USUAL_NAMES = {
  time: `arrivedat arrivaltime arrival receivedat requestedat requesttimestamp startedat starttime starttimestamp
    timestamp ts datetime createdat created createdtime createtime timegenerated eventtime requesttime
    unixtime unixtimestamp epoch epochtime time timeiso8601 timelocal msec startingat bucketstart periodstart
    windowstart intervalstart usagestarttime requestcreatedat startdate usagedate date start at t
    bucket period minute hour day week month`,
  end: 'endtime endtimestamp endingat endedat bucketend periodend windowend intervalend usageendtime enddate end',
  requests: `requests numrequests nummodelrequests nrequests requestcount apirequests totalrequests numcalls
    callcount apicalls invocations`,
  tenant: `tenant tenantid tenantname team teamid customer customerid organization organisation organizationid org
    orgid account accountid user userid username client clientid project projectid workspace workspaceid
    apikeyname keyalias apikeyid clientip remoteaddr`,
  model: 'model modelname modelid modelversion modelpermaslug modelslug snapshotid',
  cost: 'usd costusd usdcost cost totalcost costtotal totalcostusd responsecost spend totalspend amountvalue',
};
/** Names that count only if no column has a usual one. */
const LOOSE_NAMES: Partial<Record<Role, RegExp>> = {
  time: /(^|[^a-z])(date|datetime|timestamp)([^a-z]|$)/i,
  requests: /^(calls|count|hits)$/i,
};
const UNIT_SUFFIX = /(utc|iso|unixnano|unix|epoch|ms|millis|s|secs?|seconds|us|ns|count|used)$/;
const LONGEST_NAME = 200;

/** What a column means to a simulation. */
export type Role = keyof typeof USUAL_NAMES | TokenRole;

const ROLES = [...Object.keys(USUAL_NAMES), ...TOKEN_ROLES] as Role[];

/** The columns that the user named with flags. */
export type NamedColumns = Partial<Record<Role, string | undefined>>;

/** For each role, the indexes of the columns that could play it, best first. */
export type Columns = Record<Role, number[]>;

export function plainName(name: string): string {
  return name.toLowerCase().replace(/[^\p{L}\p{M}\p{N}]/gu, '');
}

function withoutRemarks(name: string): string {
  return name.slice(0, LONGEST_NAME).replace(/\([^(]*\)|\[[^[]*\]/g, '');
}

/** The whole name; then without a remark or a unit; then its last part, as of `request.model`. */
function spellings(name: string): string[] {
  const bare = withoutRemarks(name);
  const last = bare.slice(bare.lastIndexOf('.') + 1);
  return [plainName(name), plainName(bare), plainName(bare).replace(UNIT_SUFFIX, ''), plainName(last)];
}

/** The columns that have one of the names in `list`, best first. A match on the last part alone comes after all others. */
function columnsWithUsualName(names: readonly string[], list: string): number[] {
  const wanted = list.split(/\s+/).filter(Boolean);
  const allSpellings = names.map(spellings);
  const matchingIn = (spellingIndexes: number[]): number[] =>
    wanted.flatMap((name) =>
      allSpellings.flatMap((each, index) => (spellingIndexes.some((at) => each[at] === name) ? index : [])),
    );
  return [...new Set([...matchingIn([0, 1, 2]), ...matchingIn([3])])];
}

function columnsNamed(names: readonly string[], name: string): number[] {
  const matching = (test: (each: string) => boolean): number[] =>
    names.flatMap((each, index) => (test(each) ? index : []));
  const exact = matching((each) => each === name);
  if (exact.length > 0 || plainName(name) === '') return exact;
  return matching((each) => spellings(each).includes(plainName(name)));
}

/** A nested field is known by its last part, or by its last two, as `cache_read.input_tokens` is. */
function tokenNameOf(name: string): TokenName | undefined {
  if (name.length > LONGEST_NAME || /cost|price/i.test(name)) return undefined;
  const path = withoutRemarks(name).split('.');
  const [last, lastTwo] = [path.slice(-1).join(), path.slice(-2).join()];
  const readings =
    path.length === 1 ? [name, last] : /cache/i.test(lastTwo) ? [lastTwo, last] : [last, lastTwo];
  return readings.map((each) => readTokenName(plainName(each))).find(Boolean);
}

/** The outermost field first, then OpenRouter's `native` counts, which are the ones billed, then the plainest name. */
function byPlainness(a: string, b: string): number {
  const depthOf = (name: string): number => name.split('.').length;
  const isNative = (name: string): number => Number(/native/i.test(name));
  return depthOf(a) - depthOf(b) || isNative(b) - isNative(a) || plainName(a).length - plainName(b).length;
}

/** `holdsNumbers` lets a column with a loose name, such as `input`, count as tokens. */
export function matchColumns(
  names: readonly string[],
  named: NamedColumns,
  holdsNumbers: (column: number) => boolean = () => false,
): Columns {
  const tokenNames = names.map(tokenNameOf);
  const tokenColumns = (role: Role, isLoose: boolean): number[] =>
    tokenNames
      .flatMap((each, column) => (each?.role === role && each.isLoose === isLoose ? column : []))
      .sort((a, b) => byPlainness(names[a] as string, names[b] as string));
  const guess = (role: Role): number[] => {
    const list = (USUAL_NAMES as Partial<Record<Role, string>>)[role];
    const found = list === undefined ? tokenColumns(role, false) : columnsWithUsualName(names, list);
    if (found.length > 0) return found;
    if (list === undefined) return tokenColumns(role, true).filter(holdsNumbers);
    return names.flatMap((name, column) => (LOOSE_NAMES[role]?.test(name) ? column : []));
  };
  const taken = ROLES.flatMap((role) => (named[role] === undefined ? [] : columnsNamed(names, named[role])));
  const match = (role: Role): number[] =>
    named[role] === undefined
      ? guess(role).filter((column) => !taken.includes(column))
      : columnsNamed(names, named[role]);
  return Object.fromEntries(ROLES.map((role) => [role, match(role)])) as Columns;
}

export function rolesFound(columns: Columns): number {
  return ROLES.filter((role) => columns[role].length > 0).length;
}

/** Refuses a flag that names no column. */
export function checkNamed(names: readonly string[], named: NamedColumns, columns: Columns): void {
  const role = ROLES.find((each) => named[each] !== undefined && columns[each].length === 0);
  if (role === undefined) return;
  throw badInput(
    `--${role}-column names ${quoted(String(named[role]))}, but the columns are ${listed(names)}`,
  );
}
