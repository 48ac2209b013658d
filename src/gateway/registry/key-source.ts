import { spawn } from 'node:child_process';
import { readFile } from 'node:fs/promises';
import { resolve } from 'node:path';
import { KeyError, type KeySource } from '../../ai/gateway.js';
import { formatDuration } from '../../time/duration.js';
import type { KeyConfig } from '../config/schema.js';

/** A little less than a call waits for its key, so that the operator hears the true cause. */
const COMMAND_TIMEOUT_MS = 9000;
const MAX_OUTPUT_LENGTH = 64 * 1024;
/** A key that the provider refuses is fetched again before its time, but no more often than this. */
const SHORTEST_REFRESH_MS = 5000;

/** A relative path, and a command, start from `folder`. */
export function keySource(key: KeyConfig | undefined, folder = '.'): string | KeySource | undefined {
  if (key === undefined || typeof key === 'string') return key;
  if ('command' in key) return fromCommand(key.command, key.refreshMs, folder);
  return () =>
    readFile(resolve(folder, key.file), 'utf8').catch(({ code }: NodeJS.ErrnoException) => {
      throw new KeyError(`its file cannot be read (${code})`);
    });
}

/** Calls that need the key at the same time share one run. A failure is not kept. */
function fromCommand(command: string, refreshMs: number, folder: string): KeySource {
  let latest: { output: Promise<string>; atMs: number } | undefined;
  return ({ wasRefused }) => {
    const keptMs = wasRefused ? Math.min(refreshMs, SHORTEST_REFRESH_MS) : refreshMs;
    if (latest && Date.now() - latest.atMs < keptMs) return latest.output;
    const run = { output: outputOf(command, folder), atMs: Infinity };
    latest = run;
    run.output.then(
      () => {
        run.atMs = Date.now();
      },
      () => {
        latest = undefined;
      },
    );
    return run.output;
  };
}

/** What the command prints may be a secret even when it fails, so none of it reaches an error or a log. */
function outputOf(command: string, folder: string): Promise<string> {
  return new Promise((resolve, reject) => {
    // A group of its own lets a script that hangs be ended along with all that it started.
    const detached = process.platform !== 'win32';
    const child = spawn(command, { cwd: folder, shell: true, detached, stdio: ['ignore', 'pipe', 'ignore'] });
    const fail = (why: string): void => {
      reject(new KeyError(`its command ${why}`));
      clearTimeout(timer);
      child.stdout.destroy();
      try {
        if (child.pid !== undefined) process.kill(detached ? -child.pid : child.pid, 'SIGKILL');
      } catch {
        // It has ended already.
      }
    };
    const timer = setTimeout(
      () => fail(`took over ${formatDuration(COMMAND_TIMEOUT_MS)}`),
      COMMAND_TIMEOUT_MS,
    );
    let output = '';
    child.stdout.setEncoding('utf8').on('data', (text: string) => {
      output += text;
      if (output.length > MAX_OUTPUT_LENGTH) fail('printed too much');
    });
    child.on('error', ({ code }: NodeJS.ErrnoException) => fail(`could not be started (${code})`));
    child.on('close', (status, signal) => {
      clearTimeout(timer);
      if (status !== 0) reject(new KeyError(`its command ended with ${signal ?? `status ${status}`}`));
      else if (output.trim() === '') reject(new KeyError('its command printed nothing'));
      else resolve(output);
    });
  });
}
