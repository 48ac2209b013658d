import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { tempFolder } from './folder.js';

/** A certificate for 127.0.0.1 that is its own authority, and lasts for this test. */
export function selfSigned() {
  const folder = tempFolder();
  const [certPath, keyPath] = [join(folder, 'ca.pem'), join(folder, 'key.pem')];
  const args =
    'req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=test -addext subjectAltName=IP:127.0.0.1';
  execFileSync('openssl', [...args.split(' '), '-out', certPath, '-keyout', keyPath], { stdio: 'ignore' });
  return { folder, certPath, keyPath, cert: readFileSync(certPath), key: readFileSync(keyPath) };
}
