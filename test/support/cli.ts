import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { createRequire } from 'node:module';
import { fileURLToPath, pathToFileURL } from 'node:url';

const inRepo = (path: string) => fileURLToPath(new URL(`../../${path}`, import.meta.url));
const tsx = pathToFileURL(createRequire(import.meta.url).resolve('tsx')).href;

type Options = { env?: Record<string, string>; cwd?: string; input?: string | Buffer };

/** Starts a TypeScript file of this repository, with none of the machine's environment, which may hold keys. */
export function startScript(path: string, args: string[] = [], { env, cwd, input }: Options = {}) {
  const child = spawn(process.execPath, ['--import', tsx, inRepo(path), ...args], {
    cwd,
    env: { PATH: process.env.PATH, TSX_TSCONFIG_PATH: inRepo('tsconfig.json'), ...env },
  });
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
        if (!running) throw new Error(`${path} ended without printing ${pattern}:\n${output.stderr}`);
        await new Promise((resolve) => setTimeout(resolve, 20));
      }
    },
    stop(signal: NodeJS.Signals = 'SIGTERM') {
      child.kill(signal);
      return exited;
    },
  };
}

export const startCli = (args: string[], options?: Options) => startScript('src/cli/main.ts', args, options);

export const runCli = (args: string[], options?: Options) => startCli(args, options).exited;
