import { useEffect, useState } from 'preact/hooks';

const STORAGE_NAME = 'tokenweir.adminKey';

/** An object, so that giving the same key again is a change, and is tried again. */
export interface AdminKey {
  text: string;
}

/** The key that was typed, or came in a `#key=…` link. It is kept until the tab closes. */
export function useAdminKey(): [AdminKey, (text: string) => void] {
  const [key, setKey] = useState<AdminKey>(() =>
    keep(takeFromLink() ?? storage()?.getItem(STORAGE_NAME) ?? ''),
  );
  useEffect(() => {
    const onLink = (): void => {
      const text = takeFromLink();
      if (text !== undefined) setKey(keep(text));
    };
    addEventListener('hashchange', onLink);
    return () => removeEventListener('hashchange', onLink);
  }, []);
  return [key, (text) => setKey(keep(text))];
}

function keep(text: string): AdminKey {
  storage()?.setItem(STORAGE_NAME, text);
  return { text: text.trim() };
}

/** Also clears the address bar, which others may see or be sent. */
function takeFromLink(): string | undefined {
  // In a key, a plus sign is no space.
  const text = new URLSearchParams(location.hash.slice(1).replaceAll('+', '%2B')).get('key');
  if (text === null) return undefined;
  history.replaceState(null, '', location.pathname);
  return text;
}

/** In a browser that blocks site data, even reading `sessionStorage` throws. */
function storage(): Storage | undefined {
  try {
    return sessionStorage;
  } catch {
    return undefined;
  }
}
