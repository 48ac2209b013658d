import { appendFileSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { startSandbox } from 'tokenweir/testing';
import { expect, onTestFinished, test } from 'vitest';
import { startScript } from '../support/cli.js';
import { tempFolder } from '../support/folder.js';
import { until } from '../support/until.js';

async function withSandbox(options?: Parameters<typeof startSandbox>[0]) {
  const sandbox = await startSandbox({ firstTokenMs: 0, perTokenMs: 0, ...options });
  onTestFinished(() => sandbox.close());
  function run(example: string, args: string[] = [], env = {}) {
    const script = startScript(`examples/${example}`, args, {
      OPENAI_BASE_URL: `${sandbox.url}/v1`,
      OPENAI_API_KEY: 'dummy',
      PORT: '0',
      ...env,
    });
    onTestFinished(async () => void (await script.stop()));
    return script;
  }
  const serve = async (example: string, env = {}) =>
    (await run(example, [], env).printed(/http:\S+(?=\n)/))[0];
  return { sandbox, run, serve };
}

const postJson = (url: string, headers: object, body: object, signal?: AbortSignal) =>
  fetch(url, {
    method: 'POST',
    headers: { 'content-type': 'application/json', ...headers },
    body: JSON.stringify(body),
    signal,
  });

const left = (response: Response, limit: string) =>
  Number(new RegExp(`"${limit}";r=(\\d+)`).exec(response.headers.get('ratelimit') ?? '')?.[1]);

test('flash sale: five questions a shopper, and checkout goes first', async () => {
  const { sandbox, serve } = await withSandbox();
  const url = await serve('flash-sale.ts', { OPEN_CHATS: '1' });
  const ask = (shopper: string, page = 'home', signal?: AbortSignal) =>
    postJson(url, { 'x-shopper-id': shopper }, { question: `From ${shopper}`, page }, signal);
  const statuses = [];
  for (let count = 0; count < 6; count++) statuses.push((await ask('ann')).status);
  expect(statuses).toEqual([200, 200, 200, 200, 200, 429]);

  const waiting = (count: number) =>
    until(async () => expect(await (await fetch(new URL('/line', url))).json()).toEqual({ waiting: count }));
  const blocker = new AbortController();
  sandbox.configure({ faults: (request) => (request.body.includes('blocker') ? 'hang' : undefined) });
  ask('blocker', 'home', blocker.signal).catch(() => {});
  await until(() => expect(sandbox.stats().open).toBe(1));
  const browsing = ask('browser');
  await waiting(1);
  const paying = ask('payer', 'checkout');
  await waiting(2);
  blocker.abort();
  expect([(await browsing).status, (await paying).status]).toEqual([200, 200]);
  expect(sandbox.requests.slice(-2).map(({ body }) => /From (\w+)/.exec(body)?.[1])).toEqual([
    'payer',
    'browser',
  ]);
});

test('document search: the estimate is settled to the real tokens, for each user', async () => {
  const { serve } = await withSandbox();
  const url = await serve('document-search.ts');
  const search = (user: string, query: string) => postJson(url, { 'x-user-id': user }, { query });
  const first = await search('ann', 'How many holidays? [sandbox input=19800 output=100]');
  expect(left(first, 'tokens')).toBeGreaterThan(19_000);
  expect(await first.json()).toMatchObject({ tokens: 19_900 });
  expect((await search('ann', 'And laptops?')).status).toBe(429);
  expect((await search('bo', 'And laptops?')).status).toBe(200);
});

test('embedding script: keeps to its budget, and resumes after Ctrl-C or a torn line', async () => {
  const { sandbox, run } = await withSandbox({ prices: { input: 0.02, output: 0 } });
  const folder = tempFolder();
  const input = join(folder, 'notes.txt');
  const output = `${input}.embeddings.jsonl`;
  const notes = Array.from({ length: 800 }, (_, index) => `Note ${index} ${'on rivers '.repeat(20)}ends`);
  writeFileSync(input, `\ufeff${notes.join('\r\n')}\r\n`);
  const embedded = () =>
    readFileSync(output, 'utf8')
      .split('\n')
      .slice(0, -1)
      .map((line) => JSON.parse(line).text);
  const embed = (usd: number) => run('embed-on-a-budget.ts', [input, `${usd}`]);

  expect(await embed(0.0002).exited).toMatchObject({ code: 1, stdout: expect.stringMatching(/budget/) });
  await embed(0.0002).exited;
  expect(sandbox.stats().usd).toBeLessThanOrEqual(0.0002);
  expect(embedded().length).toBeGreaterThan(0);

  // The rest would take it ten seconds, which leaves time for the signal.
  sandbox.configure({ firstTokenMs: 1000 });
  const interrupted = embed(1);
  await interrupted.printed(/embedded/);
  expect((await interrupted.stop('SIGINT')).stdout).toContain('Interrupted');

  sandbox.configure({ firstTokenMs: 0 });
  appendFileSync(output, '{"text":"Note');
  expect((await embed(1).exited).code).toBe(0);
  expect(embedded().sort()).toEqual(notes.sort());
  expect(sandbox.requests.flatMap(({ body }) => JSON.parse(body).input)).toHaveLength(notes.length);
});
