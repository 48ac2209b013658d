import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { createSandbox, manualClock } from 'tokenweir/testing';
import { onTestFinished } from 'vitest';
import { runBatch } from '../../src/batch/run.js';
import { tempFolder } from '../support/folder.js';
import { dispatcherOver } from './dispatcher.js';

export const PROMPT = { model: 'gpt-4.1', prompt: 'Classify: {{text}}' };

export const csvOf = (count: number, text = (id) => `review ${id}`) =>
  `id,text\n${Array.from({ length: count }, (_, id) => `r${id},${text(id)}\n`).join('')}`;

export const jsonLines = (...records) => records.map((record) => `${JSON.stringify(record)}\n`).join('');

export function scratchFolder() {
  const folder = tempFolder();
  const path = (name: string) => join(folder, name);
  const read = (name: string) => (existsSync(path(name)) ? readFileSync(path(name), 'utf8') : undefined);
  const write = (name: string, content: string | Buffer) => {
    writeFileSync(path(name), content);
    return path(name);
  };
  const lines = (name = 'out.jsonl') =>
    (read(name) ?? '')
      .split('\n')
      .filter(Boolean)
      .map((line) => JSON.parse(line));
  return {
    folder,
    path,
    read,
    write,
    lines,
    ids: (name?: string) =>
      lines(name)
        .map((line) => line.custom_id)
        .sort(),
  };
}

/** Runs jobs in a folder of their own, against an in-process sandbox on the manual clock. */
export function rig(sandboxOptions = {}) {
  const files = scratchFolder();
  const clock = manualClock(Date.UTC(2026, 5, 15, 12));
  const limits = { requestsPerMinute: 1e6, tokensPerMinute: 1e9 };
  const sandbox = createSandbox({ clock, firstTokenMs: 100, perTokenMs: 0, limits, ...sandboxOptions });
  const origins = [];

  /** With `input`, that is written to the job's file first. `onTurn` is called each time that the clock has moved. */
  async function run(
    input: string | Buffer | undefined,
    options = {},
    { env = { OPENAI_API_KEY: 'sk-test-key' }, onTurn, fetch } = {},
  ) {
    if (input !== undefined) files.write('in', input);
    const output = { stdout: '', stderr: '' };
    const terminal = (name) => ({ write: (text) => (output[name] += text) });
    const interruption = new AbortController();
    const upstream = options.config ? {} : { upstream: 'https://api.openai.com' };
    const surroundings = {
      clock,
      env,
      stdout: terminal('stdout'),
      stderr: terminal('stderr'),
      interruption: () => interruption.signal,
      dispatcher: dispatcherOver((origin) => origins.push(origin) && (fetch ?? sandbox.fetch)),
    };
    const startMs = clock.now();
    let ending: object | undefined;
    runBatch(
      { input: files.path('in'), out: files.path('out.jsonl'), ...upstream, ...options },
      surroundings,
    ).then(
      (code) => (ending = { code }),
      (error) => (ending = { refusal: error.message.replaceAll(`${files.folder}/`, '') }),
    );
    // A job that outlasts its test must not go on spinning beside the next.
    onTestFinished(() => interruption.abort());
    while (!ending) {
      await clock.advance(clock.nextTimerInMs() ?? 0);
      onTurn?.({ elapsedMs: clock.now() - startMs, interrupt: () => interruption.abort() });
    }
    return { ...ending, ...output, elapsedMs: clock.now() - startMs };
  }

  return {
    ...files,
    clock,
    sandbox,
    origins,
    run,
    bodies: () => sandbox.requests.map(({ body }) => JSON.parse(body)),
  };
}
