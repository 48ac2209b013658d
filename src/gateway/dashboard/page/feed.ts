import { useEffect, useRef, useState } from 'preact/hooks';
import type { OwnSnapshot, View, WholeSnapshot } from '../../report/snapshot.js';
import type { AdminKey } from './admin-key.js';

const POLL_MS = 1000;
/** A longer answer is asked for less often, so that showing 10,000 tenants costs no more than showing 500. */
const MAX_ROWS_PER_POLL = 500;
const TIMEOUT_MS = 5000;

export type AnySnapshot = WholeSnapshot | OwnSnapshot;

export type Feed =
  | { state: 'connecting' | 'key-needed' | 'wrong-key'; snapshot?: undefined }
  | { state: 'forbidden'; message: string; snapshot?: undefined }
  | { state: 'live'; snapshot: AnySnapshot }
  /** With the last snapshot that came, if any did. */
  | { state: 'disconnected'; snapshot?: AnySnapshot | undefined };

/** Polls the gateway while somebody is looking. A key that was turned down is not sent again, and a paused page asks only for a new view. */
export function useFeed(key: AdminKey, view: View, isPaused: boolean): Feed {
  const [feed, setFeed] = useState<Feed>({ state: 'connecting' });
  const isVisible = useVisibility();
  const shownView = useRef(view);
  useEffect(() => {
    if (!isVisible || (isPaused && view === shownView.current)) return undefined;
    let isCurrent = true;
    let timer: number | undefined;
    const poll = async (): Promise<void> => {
      const next = await read(key.text, view).catch((): Feed => ({ state: 'disconnected' }));
      if (!isCurrent) return;
      setFeed(({ snapshot }) => (next.state === 'disconnected' ? { ...next, snapshot } : next));
      shownView.current = view;
      if (!isPaused && next.state !== 'key-needed' && next.state !== 'wrong-key')
        timer = setTimeout(poll, delayAfter(next.snapshot));
    };
    void poll();
    return () => {
      isCurrent = false;
      clearTimeout(timer);
    };
  }, [key, view, isPaused, isVisible]);
  return feed;
}

function delayAfter(snapshot: AnySnapshot | undefined): number {
  if (!snapshot) return POLL_MS;
  const others = snapshot.viewer === 'own' ? 0 : snapshot.tenants.length + snapshot.waiting.length;
  const rows = snapshot.limits.length + others;
  return POLL_MS * Math.max(1, rows / MAX_ROWS_PER_POLL);
}

async function read(key: string, { sort, search, all }: View): Promise<Feed> {
  const query = new URLSearchParams([
    ['sort', sort],
    ['search', search],
    ...all.map((list) => ['all', list]),
  ]);
  const response = await fetch(`dashboard/data?${query}`, {
    headers: headersFor(key),
    signal: AbortSignal.timeout(TIMEOUT_MS),
  });
  if (response.status === 401) return { state: key === '' ? 'key-needed' : 'wrong-key' };
  if (response.status === 403) return { state: 'forbidden', message: (await response.json()).error.message };
  return response.ok ? { state: 'live', snapshot: await response.json() } : { state: 'disconnected' };
}

export function headersFor(key: string): Record<string, string> {
  // No key has other characters, and `fetch` would throw at some.
  return /^[ -~]+$/.test(key) ? { authorization: `Bearer ${key}` } : {};
}

function useVisibility(): boolean {
  const [isVisible, setVisible] = useState(!document.hidden);
  useEffect(() => {
    const onChange = (): void => setVisible(!document.hidden);
    document.addEventListener('visibilitychange', onChange);
    return () => document.removeEventListener('visibilitychange', onChange);
  }, []);
  return isVisible;
}
