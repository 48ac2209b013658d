import { X509Certificate } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { resolve } from 'node:path';
import { badInput } from './errors.js';

/** The text of a `ca` file. TLS would take a file with no certificate in it, and then trust nothing. */
export function readCertificates(path: string, folder = '.'): string {
  try {
    const text = readFileSync(resolve(folder, path), 'utf8');
    new X509Certificate(text);
    return text;
  } catch (error) {
    const { code, syscall } = error as NodeJS.ErrnoException;
    const problem = syscall ? `cannot be read (${code})` : 'has no certificate in PEM format';
    throw badInput(`ca names a file that ${problem}`);
  }
}
