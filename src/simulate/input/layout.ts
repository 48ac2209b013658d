import { badInput } from '../../errors.js';
import { listed, printable, quoted } from '../../wording.js';
import type { Unit } from '../traffic.js';
import {
  type Columns,
  checkNamed,
  matchColumns,
  type NamedColumns,
  plainName,
  type Role,
} from './columns.js';
import { hasClock } from './dates.js';
import { numberIn } from './numbers.js';
import { contentOf, type Row } from './table.js';
import { looksLikeTime } from './times.js';
import { TOKEN_ROLES } from './token-names.js';

/** The columns that a simulation reads. A role that it does not need has none. */
export interface Layout extends Columns {
  /** The time of day or the hour, where `time` holds only the date. */
  clock: number | undefined;
  /** The gateway's estimate for a call that it refused, and that so used no tokens. */
  estimate: number[];
  /** Whether a call's cost can come from its tokens. */
  isPriced: boolean;
  /** Whether the file counts input tokens or all tokens, needed or not. */
  hasTokens: boolean;
}

export interface LayoutOptions {
  unit: Unit;
  columns: NamedColumns;
  hasOwnPrices: boolean;
}

/** Decides what each column is for, from its name and a sample of the rows. */
export function layoutOf(names: readonly string[], sample: readonly Row[], options: LayoutOptions): Layout {
  const { unit, columns: named } = options;
  const valuesIn = (column: number): string[] =>
    sample.flatMap(({ cells }) => contentOf(cells[column]) ?? []).map(String);
  const mostly = (column: number, test: (text: string) => boolean): boolean => {
    const values = valuesIn(column).slice(0, 100);
    return 2 * values.filter(test).length > values.length;
  };
  const holdsNumbers = (column: number): boolean =>
    mostly(column, (text) => numberIn(text, '.') >= 0 || numberIn(text, ',') >= 0);

  const found = matchColumns(names, named, holdsNumbers);
  checkNamed(names, named, found);
  if (found.time.length === 0) {
    throw badInput(`No column has a usual name for the time. Give --time-column one of ${listed(names)}`);
  }
  // A column that the user names is what they want counted.
  if (named.input !== undefined) found.uncached = [];
  else if (named.tokens !== undefined && unit === 'tokens') {
    for (const role of TOKEN_ROLES) if (role !== 'tokens' && named[role] === undefined) found[role] = [];
  }
  if (named.output !== undefined) found.thoughts = [];
  if (named.requests === undefined && unit !== 'requests')
    found.requests = found.requests.filter(holdsNumbers);
  const currency = names.findIndex((name) => plainName(name).endsWith('currency'));
  if (named.cost === undefined && mostly(currency, (text) => !/^(usd|\$)$/i.test(text))) found.cost = [];

  const hasTokens = found.input.length + found.uncached.length + found.tokens.length > 0;
  const isPriced = hasTokens && (found.model.length > 0 || options.hasOwnPrices);
  const readsTokens = isPriced || (unit !== 'requests' && unit !== 'usd');
  const best = (columns: number[]): number[] => {
    const filled = columns.find((column) => valuesIn(column).length > 0);
    return filled === undefined ? [] : [filled];
  };
  if (!readsTokens) for (const role of TOKEN_ROLES) found[role] = [];
  const requests = best(found.requests);
  // A table of totals also records when each row was created, which is not when its calls were made.
  const uncreated = found.time.filter(
    (column) => !/creat/i.test(names[column] as string) && mostly(column, looksLikeTime),
  );
  const layout: Layout = {
    ...found,
    ...timeColumns(requests.length > 0 && uncreated.length > 0 ? uncreated : found.time, names, mostly),
    end: best(found.end.filter((column) => mostly(column, looksLikeTime))),
    requests,
    tenant: best(found.tenant),
    model: isPriced ? best(found.model) : [],
    cost: best(found.cost),
    estimate: names.flatMap((name, column) => (name === 'estimatedInputTokens' ? column : [])),
    isPriced,
    hasTokens,
  };
  checkDuplicateColumns(layout, names, sample);
  checkUnit(layout, names, unit);
  return layout;
}

/**
 * Picks the column that holds a date and time, or a pair with one each. The name is not enough, since `time` may
 * be a latency.
 */
function timeColumns(
  candidates: readonly number[],
  names: readonly string[],
  mostly: (column: number, test: (text: string) => boolean) => boolean,
): Pick<Layout, 'time' | 'clock'> {
  const isClock = (text: string): boolean => /^\d\d?:\d\d/.test(text);
  const isDate = (text: string): boolean =>
    !hasClock(text) && /^\w{1,9}[-/. ]+\w{1,9}[-/., ]+\d{1,4}$/.test(text);
  const moment = candidates.find((column) =>
    mostly(column, (text) => looksLikeTime(text) && !isClock(text) && !isDate(text)),
  );
  if (moment !== undefined) return { time: [moment], clock: undefined };
  const nearby = [...candidates, ...names.keys()];
  const date = nearby.find((column) => mostly(column, isDate));
  const named = (pattern: RegExp, test: (text: string) => boolean): number | undefined =>
    nearby.find((column) => pattern.test(plainName(names[column] ?? '')) && mostly(column, test));
  const clock =
    named(/time|clock|hour/, isClock) ?? named(/^hour(utc|ofday)?$/, (text) => /^\d\d?$/.test(text));
  const isPair =
    date !== undefined && clock !== undefined && (candidates.includes(date) || candidates.includes(clock));
  return isPair
    ? { time: [date], clock }
    : {
        time: [date !== undefined && candidates.includes(date) ? date : (candidates[0] as number)],
        clock: undefined,
      };
}

const SHOWN_ROLES: readonly Role[] = ['time', 'requests', ...TOKEN_ROLES, 'tenant', 'model', 'cost'];

/** Refuses two columns of one name that disagree, since nothing says which is meant. */
function checkDuplicateColumns(layout: Layout, names: readonly string[], sample: readonly Row[]): void {
  for (const column of SHOWN_ROLES.flatMap((role) => layout[role].slice(0, 1))) {
    const duplicate = names.findIndex((name, other) => other !== column && name === names[column]);
    const row = duplicate < 0 ? undefined : sample.find(({ cells }) => cells[duplicate] !== cells[column]);
    if (row) {
      throw badInput(
        `Two columns are named ${quoted(String(names[column]))}, and line ${row.line} has a different value in each. Rename one`,
      );
    }
  }
}

function checkUnit(layout: Layout, names: readonly string[], unit: Unit): void {
  const has = (role: Role): boolean => layout[role].length > 0;
  const hasInput = has('input') || has('uncached');
  const flagsWanted = {
    requests: false,
    tokens:
      !has('tokens') &&
      !(hasInput && has('output')) &&
      '--input-column and --output-column, or --tokens-column for their sum',
    inputTokens: !hasInput && '--input-column',
    outputTokens: !has('output') && '--output-column',
    usd:
      !has('cost') &&
      !layout.isPriced &&
      '--cost-column, or --model-column with --input-column and --output-column',
  }[unit];
  if (flagsWanted) throw badInput(`To count ${unit}, give ${flagsWanted}. The columns are ${listed(names)}`);
}

/** Which column was taken for what, so that a wrong guess shows. */
export function describeLayout(layout: Layout, names: readonly string[]): string {
  const hasParts = layout.input.length + layout.uncached.length > 0 && layout.output.length > 0;
  return SHOWN_ROLES.filter((role) => layout[role].length > 0 && !(role === 'tokens' && hasParts))
    .map((role) => {
      const columns =
        role === 'time' && layout.clock !== undefined ? [...layout.time, layout.clock] : layout[role];
      const label = role.replace(/[A-Z]/g, (letter) => ` ${letter.toLowerCase()}`);
      return `${label} = ${columns.map((column) => printable(names[column] as string)).join(role === 'time' ? ' + ' : ' or ')}`;
    })
    .join(', ');
}
