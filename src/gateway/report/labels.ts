// Callers can invent models and tags without end, and each would get rows of usage that are kept for good.
import { type HeaderRecord, header, RefusalError } from '../../ai/gateway.js';
import { DAY_MS } from '../../time/duration.js';
import { asWritten } from '../proxy/placement.js';

const MAX_MODELS = 200;
const MAX_TAGS = 200;
const LONGEST_TAG = 100;
export const OTHER = '(other)';

/** The project that a call names, or `''`. Throws a `RefusalError` if the name is too long. */
export function tagOf(headers: HeaderRecord): string {
  const given = header(headers, 'x-tokenweir-tag');
  const tag = given ? asWritten(given) : '';
  if (tag.length <= LONGEST_TAG) return tag;
  throw new RefusalError(
    400,
    'INVALID_ARGUMENT',
    `x-tokenweir-tag must be at most ${LONGEST_TAG} characters`,
  );
}

/** The names under which calls are counted: their own for the first that are served, and `(other)` for the rest. */
export class Labels {
  readonly #models = new Set<string>();
  readonly #tagsByCaller = new Map<string, Set<string>>();
  #tagsDay = 0;

  model(model: string | undefined, wasServed: boolean): string {
    if (model === undefined) return '';
    if (wasServed && this.#models.size < MAX_MODELS) this.#models.add(model);
    return this.#models.has(model) ? model : OTHER;
  }

  /** Each member, and each tenant's own key, has its own allowance of tags, which starts afresh each day. */
  tag(tenant: string, member: string, tag: string, nowMs: number): string {
    if (tag === '') return tag;
    const day = Math.floor(nowMs / DAY_MS);
    if (day !== this.#tagsDay) this.#tagsByCaller.clear();
    this.#tagsDay = day;
    // A member's name has no line break in it.
    const caller = `${member}\n${tenant}`;
    const tags = this.#tagsByCaller.get(caller) ?? new Set();
    if (tags.size < MAX_TAGS) this.#tagsByCaller.set(caller, tags.add(tag));
    return tags.has(tag) ? tag : OTHER;
  }
}
