import { header } from './header-values.js';
import type { HeaderRecord } from './types.js';

/** Every header in which an SDK sends its key. */
export const CREDENTIAL_HEADERS: readonly string[] = [
  'authorization',
  'x-api-key',
  'api-key',
  'x-goog-api-key',
];

/** The keys that a request carries, in any SDK's header and then in `?key=`. Some clients fill two headers. */
export function credentialsOf(url: string, headers: HeaderRecord): string[] {
  const keys = CREDENTIAL_HEADERS.map((name) => header(headers, name)?.replace(/^bearer(?:\s+|$)/i, ''));
  const queryAt = url.indexOf('?');
  if (queryAt >= 0) keys.push(new URLSearchParams(url.slice(queryAt)).get('key') ?? undefined);
  return keys.filter((key): key is string => Boolean(key));
}
