import { createHash } from 'node:crypto';

/** Stands for a key wherever one must be stored or shown. */
export function hashCredential(credential: string | undefined): string {
  return createHash('sha256')
    .update(`tokenweir ${credential ?? ''}`)
    .digest('hex')
    .slice(0, 16);
}
