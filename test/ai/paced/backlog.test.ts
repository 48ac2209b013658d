import { join } from 'node:path';
import { buildSync } from 'esbuild';
import { budget, slidingWindow } from 'tokenweir';
import { type PacedOptions, pacedFetch } from 'tokenweir/ai';
import { sqliteStore } from 'tokenweir/sqlite';
import { manualClock, startSandbox } from 'tokenweir/testing';
import { expect, it, onTestFinished, vi } from 'vitest';
import { startScript } from '../../support/cli.js';
import { tempFolder } from '../../support/folder.js';
import { until } from '../../support/until.js';
import { CHAT_URL, chatInit } from './rig.js';

/** Starts a script of ./fixtures that calls a sandbox, with its budget in a new SQLite file. */
async function startSpender(fixture: string, sandboxOptions: Parameters<typeof startSandbox>[0]) {
  const path = join(tempFolder(), 'spend.db');
  const sandbox = await startSandbox(sandboxOptions);
  const script = startScript(`test/ai/paced/fixtures/${fixture}`, [sandbox.url, path]);
  onTestFinished(async () => {
    await script.stop('SIGKILL');
    await sandbox.close();
  });
  return { path, sandbox, script };
}

/** A minute later, a dead script's holds have become spend, and a call that is too dear is told what is left. */
async function expectLeftMinuteLater(path: string, options: PacedOptions, left: RegExp) {
  const { now } = Date;
  vi.spyOn(Date, 'now').mockImplementation(() => now() + 60_000);
  const store = sqliteStore({ path, timeout: '30s' });
  const fetch = pacedFetch({ ...options, store, fetch: () => Promise.reject(new Error('sent')) });
  await until(async () => {
    const { error } = await (await fetch(CHAT_URL, chatInit({ max_tokens: 1e9 }))).json();
    expect(error.message).toMatch(left);
  });
  await store.close();
}

it('answers 2,000 calls handed over at once, which take hours', async () => {
  const clock = manualClock();
  // An answer with no body keeps the test's time in the line, not in building streams.
  const answer = new Response(null);
  let sent = 0;
  let answered = 0;
  const send = async () => {
    sent++;
    return answer;
  };
  const fetch = pacedFetch({
    clock,
    fetch: send,
    limits: { rpm: slidingWindow({ limit: 10, per: '1m' }) },
  });
  const init = chatInit();
  for (let index = 0; index < 2000; index++) {
    void fetch(CHAT_URL, init).then(({ ok }) => {
      if (ok) answered++;
    });
  }
  await clock.advance(3_600_000);
  expect(sent).toBeLessThanOrEqual(610);
  await clock.advance(3 * 3_600_000);
  expect([sent, answered]).toEqual([2000, 2000]);
});

it('lets the event loop turn while it sends a backlog more slowly than the limits allow', async () => {
  const clock = manualClock();
  const headers = { 'x-ratelimit-limit-requests': '3000', 'x-ratelimit-remaining-requests': '2999' };
  // Each call takes the process 5 ms, and reaches its socket at the event loop's next turn.
  let [unwritten, mostUnwritten] = [0, 0];
  async function send() {
    clock.stall(5);
    mostUnwritten = Math.max(mostUnwritten, ++unwritten);
    await new Promise<void>((resolve) => clock.setTimer(resolve, 0));
    unwritten--;
    return new Response(null, { headers });
  }
  const fetch = pacedFetch({ clock, fetch: send });
  const answers = Promise.all(Array.from({ length: 500 }, () => fetch(CHAT_URL, chatInit())));
  await clock.advance(10_000);
  expect((await answers).every(({ ok }) => ok)).toBe(true);
  expect(mostUnwritten).toBeLessThan(60);
});

it('asks a shared store once for all the calls that are made together', async () => {
  const store = sqliteStore({ path: join(tempFolder(), 'spend.db'), timeout: '30s' });
  onTestFinished(() => store.close());
  const ledgerOf = vi.spyOn(store, 'ledger');
  const fetch = pacedFetch({
    store,
    fetch: async () => new Response(null),
    limits: { rpm: slidingWindow({ limit: 100, per: '1m' }) },
  });
  const take = vi.spyOn(ledgerOf.mock.results[0].value, 'take');
  await Promise.all([1, 2, 3].map(() => fetch(CHAT_URL, chatInit())));
  const [, , asks] = take.mock.calls.find(([key]) => key.startsWith('rates'));
  expect(asks).toHaveLength(3);
});

it('loses only the holds in flight from a SQLite budget, when killed with 2,000 calls waiting', async () => {
  const { path, sandbox, script } = await startSpender('backlog.ts', { faults: () => 'hang' });
  await script.printed(/waiting 1995/);
  await until(() => expect(sandbox.stats().received).toBe(5));
  await script.stop('SIGKILL');

  // Each hold is a cent. The first call in line has one too for a moment, each time that it tries for a slot.
  const limits = { spend: budget({ limit: 1000 }) };
  await expectLeftMinuteLater(path, { limits, prices: { '*': 1e6 } }, /has \$999\.9[45] left/);
});

it('charges a typical answer, and not its hold, for each uncapped call that kill -9 leaves open', async () => {
  const { path, script } = await startSpender('uncapped.ts', {
    faults: () => 'stall',
    firstTokenMs: 0,
    limits: { requestsPerMinute: 1e6 },
  });
  await script.printed(/open/);
  await script.stop('SIGKILL');

  const limits = { spend: budget({ limit: 50 }) };
  await expectLeftMinuteLater(path, { limits, provider: 'openai' }, /has \$49\.68/);
});

it('loads no server or database code', () => {
  const options = {
    bundle: true,
    platform: 'node',
    packages: 'external',
    metafile: true,
    write: false,
  } as const;
  const { inputs } = buildSync({ entryPoints: ['src/ai/index.ts'], ...options }).metafile;
  const loaded = Object.values(inputs).flatMap(({ imports }) => imports.map(({ path }) => path));
  expect(loaded).toContain('src/ai/call/engine.ts');
  expect(loaded.filter((path) => /fastify|undici|redis|sql|pino|gateway|node:(http|net)/.test(path))).toEqual(
    [],
  );
});
