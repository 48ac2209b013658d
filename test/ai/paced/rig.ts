import { type PacedOptions, pacedFetch } from 'tokenweir/ai';
import { createSandbox, manualClock } from 'tokenweir/testing';

export const CHAT_URL = 'http://sandbox.invalid/v1/chat/completions';
export const START_MS = Date.UTC(2026, 5, 15, 12);

export function chatInit({ tenant, priority, signal, key = 'sk-test', text = 'Hello', ...fields } = {}) {
  return {
    method: 'POST',
    signal,
    headers: {
      authorization: `Bearer ${key}`,
      'content-type': 'application/json',
      ...(tenant !== undefined && { 'x-tokenweir-tenant': tenant }),
      ...(priority !== undefined && { 'x-tokenweir-priority': String(priority) }),
    },
    body: JSON.stringify({ model: 'gpt-4.1', messages: [{ role: 'user', content: text }], ...fields }),
  };
}

/** A paced fetch in front of an in-process sandbox, on one manual clock. */
export function rig(options: PacedOptions = {}, sandboxOptions = {}) {
  const clock = manualClock(START_MS);
  const roomy = { requestsPerMinute: 1e6, tokensPerMinute: 1e9 };
  const sandbox = createSandbox({
    clock,
    firstTokenMs: 100,
    perTokenMs: 0,
    limits: roomy,
    ...sandboxOptions,
  });
  const events = [];
  const fetch = pacedFetch({
    clock,
    fetch: sandbox.fetch,
    onEvent: (event) => events.push(event),
    ...options,
  });
  const elapsed = () => clock.steadyNow() - START_MS;

  /** Makes a call and reads its answer. */
  async function chat(fields = {}, through = fetch) {
    const response = await through(CHAT_URL, chatInit(fields));
    const text = await response.text();
    const error = response.ok ? undefined : JSON.parse(text).error;
    return { status: response.status, headers: response.headers, text, error, atMs: elapsed() };
  }

  const sends = () => events.filter(({ type }) => type === 'send');

  /** Lets time pass until so many calls have been sent, and leaves the others in line. */
  async function firstSends(count: number) {
    await clock.advance(0);
    while (sends().length < count) await clock.advance(clock.nextTimerInMs());
    return sends().slice(0, count);
  }

  return {
    clock,
    sandbox,
    fetch,
    events,
    chat,
    finish: (work) => runUntilDone(clock, work),
    many: (count: number, fields = {}) => Promise.all(Array.from({ length: count }, () => chat(fields))),
    sends,
    firstSends,
    sentAt: () => sandbox.requests.map(({ atMs }) => atMs - START_MS),
  };
}

export function countBy(items, field: string) {
  const counts: Record<string, number> = {};
  for (const item of items) counts[item[field]] = (counts[item[field]] ?? 0) + 1;
  return counts;
}

/** Lets time pass until the work is done. */
export async function runUntilDone<T>(clock, work: Promise<T>): Promise<T> {
  let isDone = false;
  const done = () => {
    isDone = true;
  };
  work.then(done, done);
  for (let idleTurns = 0; !isDone; ) {
    await clock.advance(0);
    const nextMs = clock.nextTimerInMs();
    if (isDone) break;
    if (nextMs !== undefined) await clock.advance(nextMs);
    else if (++idleTurns > 100) throw new Error('The work waits for nothing');
  }
  return work;
}
