import { LRUCache } from 'lru-cache';

const MAX_REMEMBERED = 256;
/** In characters. */
const LONGEST_REMEMBERED = 256;

/** Remembers the answers of a pure function, for names that recur on every call. Its memory is bounded, whatever comes. */
export function memoized<Answer>(compute: (name: string) => Answer): (name: string) => Answer {
  // An answer is wrapped because the cache cannot hold `undefined`.
  const answers = new LRUCache<string, { answer: Answer }>({ max: MAX_REMEMBERED });
  return (name) => {
    const known = answers.peek(name);
    if (known) return known.answer;
    const answer = compute(name);
    if (name.length <= LONGEST_REMEMBERED) answers.set(name, { answer });
    return answer;
  };
}
