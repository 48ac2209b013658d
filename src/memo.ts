const MOST_REMEMBERED = 256;
const LONGEST_REMEMBERED = 256;

/** Remembers the answers of a pure function, for names that recur on every call. Its memory is bounded, whatever comes. */
export function memoized<Answer>(compute: (name: string) => Answer): (name: string) => Answer {
  const answers = new Map<string, Answer>();
  return (name) => {
    const known = answers.get(name);
    if (known !== undefined || answers.has(name)) return known as Answer;
    const answer = compute(name);
    if (answers.size === MOST_REMEMBERED) answers.clear();
    if (name.length <= LONGEST_REMEMBERED) answers.set(name, answer);
    return answer;
  };
}
