import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { transformSync } from 'esbuild';

export const inRepo = (path: string) => fileURLToPath(new URL(`../../${path}`, import.meta.url));

type Options = { env?: Record<string, string>; cwd?: string; input?: string | Buffer };

/** Starts Node with none of the machine's environment, which may hold keys. */
export function startNode(args: string[], { env, cwd, input }: Options = {}) {
  const child = spawn(process.execPath, args, { cwd, env: { PATH: process.env.PATH, ...env } });
  const output = { stdout: '', stderr: '' };
  child.stdout.setEncoding('utf8').on('data', (text) => (output.stdout += text));
  child.stderr.setEncoding('utf8').on('data', (text) => (output.stderr += text));
  // A script may exit before it has read its input.
  child.stdin.on('error', () => {}).end(input);
  let running = true;
  const exited = once(child, 'close').then(([code]) => {
    running = false;
    return { code: code as number | null, ...output };
  });

  return {
    child,
    output,
    exited,
    /** Resolves to the match once the script has printed it on either stream. */
    async printed(pattern: RegExp) {
      for (;;) {
        const match = pattern.exec(output.stdout) ?? pattern.exec(output.stderr);
        if (match) return match;
        if (!running) throw new Error(`The process ended without printing ${pattern}:\n${output.stderr}`);
        await new Promise((resolve) => setTimeout(resolve, 20));
      }
    },
    stop(signal: NodeJS.Signals = 'SIGTERM') {
      child.kill(signal);
      return exited;
    },
  };
}

/** Starts one TypeScript file of this repository as a user's script, which imports the built package. */
export function startScript(path: string, args: string[] = [], env?: Options['env']) {
  const { code } = transformSync(readFileSync(inRepo(path), 'utf8'), { loader: 'ts', target: 'node20' });
  return startNode(['--input-type=module', '--eval', code, path, ...args], { env });
}

export const CLI_PATH = inRepo('dist/cli/main.js');

export const startCli = (args: string[], options?: Options) => startNode([CLI_PATH, ...args], options);

export const runCli = (args: string[], options?: Options) => startCli(args, options).exited;
