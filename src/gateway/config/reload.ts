import { badInput } from '../../errors.js';
import type { Limits } from '../../limits/plan.js';
import { scopeNames } from '../registry/scope-names.js';
import type { Config } from './schema.js';

/** A file that is half written, or cut short by a full disk, can be valid, and then lets in more than was meant. */
export function checkReload(old: Config, next: Config): void {
  if (old.hasTenants && !next.hasTenants) {
    throw badInput(
      'The file no longer has tenants, so anyone could call. If that is meant, restart the gateway',
    );
  }
  if (old.text && next.text && isCutInMidLine(old.text, next.text)) {
    throw badInput(
      'The file is the old one, cut short in the middle of a line. If that is meant, end it with a line break',
    );
  }
}

function isCutInMidLine(whole: string, part: string): boolean {
  return whole.startsWith(part) && !/[\r\n]$/.test(part) && /^[ \t]*\S/.test(whole.slice(part.length));
}

/** Which budgets a reload removes or starts afresh, in sentences for the operator. */
export function budgetChanges(old: Config, next: Config): string[] {
  const [before, after] = [budgetsIn(old), budgetsIn(next)];
  const sentence = (opening: string, budgets: Map<string, string>, except: Map<string, string>): string[] => {
    const labels = [...budgets].flatMap(([id, label]) => (except.has(id) ? [] : `\n  ${label}`));
    return labels.length === 0 ? [] : [opening + labels.join('')];
  };
  const mayBeRename =
    [...old.tenants.keys()].some((name) => !next.tenants.has(name)) &&
    [...next.tenants].some(([name, { formerly }]) => !formerly && !old.tenants.has(name));
  return [
    ...sentence('these budgets no longer apply:', before, after),
    ...sentence('these budgets start afresh:', after, before),
    ...(mayBeRename ? ['to rename a tenant and keep its spend, give it `formerly: OLD_NAME`'] : []),
  ];
}

/** Each budget's name for people, by the names that its spend is stored under. */
function budgetsIn({ limits, upstreams, tenants }: Config): Map<string, string> {
  const budgets = new Map<string, string>();
  const add = (owned: Limits, scope: string, storedScope = scope): void => {
    for (const [name, { unit, kind }] of Object.entries(owned))
      if (unit === 'usd' || kind === 'budget') budgets.set(`${storedScope}\n${name}`, `${scope}: ${name}`);
  };
  add(limits, scopeNames.all);
  for (const [name, upstream] of upstreams) {
    add(upstream.limits, scopeNames.upstream(name));
    for (const [pattern, ofModel] of upstream.perModel) add(ofModel, scopeNames.models(pattern, name));
  }
  for (const [name, { formerly = name, limits: own, perUser, perMember, members }] of tenants) {
    add(own, scopeNames.tenant(name), scopeNames.tenant(formerly));
    add(perMember, scopeNames.membersOf(name), scopeNames.membersOf(formerly));
    for (const [member, { limits: ofMember = perMember }] of members)
      add(ofMember, scopeNames.member(member, name), JSON.stringify([formerly, member]));
    add(perUser, scopeNames.usersOf(name), scopeNames.usersOf(formerly));
  }
  return budgets;
}
