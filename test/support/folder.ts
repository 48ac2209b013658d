import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { onTestFinished } from 'vitest';

/** An empty folder, which is removed when this test ends. Pass `afterAll` for one that a whole suite uses. */
export function tempFolder(onEnd: (remove: () => void) => void = onTestFinished) {
  const folder = mkdtempSync(join(tmpdir(), 'tokenweir-'));
  onEnd(() => rmSync(folder, { recursive: true, force: true }));
  return folder;
}
