import { rmSync } from 'node:fs';
import { describe, expect, onTestFinished, test } from 'vitest';
import { Journal } from '../../src/batch/journal.js';
import { loadConfig } from '../../src/gateway/config/load.js';
import { startGateway } from '../../src/gateway/server.js';
import { csvOf, PROMPT, rig } from './rig.js';

const idsTo = (count: number) => Array.from({ length: count }, (_, id) => `r${id}`).sort();
const refused = () => Promise.reject(Object.assign(new Error('connect'), { code: 'ECONNREFUSED' }));
const failing =
  (status) =>
  ({ body }) =>
    body.includes('bad') ? status : undefined;

describe('resuming', () => {
  test('sends only the rows that are new, failed or mended, wherever they stand', async () => {
    const job = rig({ faults: failing(400) });
    expect((await job.run('id,text\na,1\nb,bad\nc,3\n', PROMPT)).code).toBe(1);
    expect(job.lines('out.errors.jsonl')).toMatchObject([{ custom_id: 'b', response: { status_code: 400 } }]);
    expect((await job.run('text,id\n4,d\n3,c\nmended,b\n1,a\n', PROMPT)).code).toBe(0);
    expect([job.ids(), job.sandbox.stats().received, job.read('out.errors.jsonl')]).toEqual([
      ['a', 'b', 'c', 'd'],
      5,
      undefined,
    ]);
  });

  test('drops a last line that was torn at any point', async () => {
    const job = rig();
    await job.run(csvOf(2), PROMPT);
    const whole = job.read('out.jsonl');
    const start = whole.indexOf('\n') + 1;
    for (const torn of [whole.slice(0, start + 3), whole.slice(0, -1), `${whole.slice(0, start)}\0\0\0`]) {
      job.write('out.jsonl', torn);
      expect((await job.run(undefined, PROMPT)).code).toBe(0);
      expect(job.ids()).toEqual(idsTo(2));
    }
    expect(job.sandbox.stats().received).toBe(5);
  });

  test.each([
    ['id,text\nr1,review 1\nr0,other\n', {}, 'in, line 3: the row "r0" has changed since it was answered'],
    ['id,text\nr1,review 1\n', {}, 'it answers the row "r0", which is not in in'],
    [csvOf(2), { prompt: 'Rate: {{text}}' }, 'are to another prompt'],
    [csvOf(2), { model: 'gpt-4.1-mini' }, 'another --model'],
  ])('refuses to go on with %j and %j', async (input, flags, message) => {
    const job = rig();
    await job.run(csvOf(2), PROMPT);
    const before = job.read('out.jsonl');
    expect((await job.run(input, { ...PROMPT, ...flags })).refusal).toContain(message);
    expect([job.read('out.jsonl'), job.sandbox.stats().received]).toEqual([before, 2]);
  });

  test.each(['out.jsonl', 'out.errors.jsonl', 'out.jsonl.journal'])(
    "leaves somebody else's %s alone",
    async (name) => {
      const job = rig();
      const theirs = '{"id":"batch_req_1","custom_id":"r0"}';
      job.write(name, theirs);
      expect((await job.run(csvOf(1), PROMPT)).refusal).toContain('Give another --out');
      expect([job.read(name), job.sandbox.stats().received]).toEqual([theirs, 0]);
    },
  );

  test('lets open calls finish when it is interrupted, and pays for none twice', async () => {
    const job = rig({ limits: { requestsPerMinute: 60 }, firstTokenMs: 5000 });
    const onTurn = ({ elapsedMs, interrupt }) => elapsedMs > 15_000 && interrupt();
    const first = await job.run(csvOf(120), PROMPT, { onTurn });
    expect(first).toMatchObject({
      code: 130,
      stderr: expect.stringContaining("waiting for the provider's limit on requests"),
    });
    expect(job.sandbox.stats()).toMatchObject({ admitted: job.ids().length, aborted: 0 });
    expect((await job.run(undefined, PROMPT)).code).toBe(0);
    expect([job.ids(), job.sandbox.stats().admitted]).toEqual([idsTo(120), 120]);
  });

  test('stops if the input is changed under it', async () => {
    const job = rig();
    const input = (text) => csvOf(400, () => text.repeat(3000));
    let changes = 0;
    const onTurn = () => job.sandbox.stats().received > 0 && changes++ === 0 && job.write('in', input('b'));
    expect(await job.run(input('a'), PROMPT, { onTurn })).toMatchObject({
      code: 1,
      stderr: expect.stringContaining('was changed while the job ran'),
    });
  });
});

describe('--budget', () => {
  const flags = { ...PROMPT, maxTokens: 200 };
  const sizes = { output: 100 };

  test('caps all runs together, and says what finishing would cost', async () => {
    const job = rig({ sizes });
    const first = await job.run(csvOf(200), { ...flags, budget: 0.05 });
    const [answered, { usd }] = [job.ids().length, job.sandbox.stats()];
    expect(usd).toBeLessThanOrEqual(0.05);
    expect(usd).toBeGreaterThan(0.048);
    expect([first.code, job.read('out.errors.jsonl')]).toEqual([1, undefined]);
    const said = Number(/would cost about \$([\d.]+) more/.exec(first.stderr)[1]);
    expect(said).toBeCloseTo((usd / answered) * (200 - answered), 2);

    const second = await job.run(undefined, { ...flags, budget: 0.05 });
    expect([job.ids().length, second.stderr]).toEqual([answered, expect.stringContaining(`about $${said}`)]);
    expect((await job.run(undefined, { ...flags, budget: 0.17 })).code).toBe(0);
    expect([job.ids(), job.sandbox.stats().admitted]).toEqual([idsTo(200), 200]);
  });

  test('counts the runs that had no budget, until the results are deleted', async () => {
    const job = rig({ sizes });
    await job.run(csvOf(20), flags);
    await job.run(csvOf(21), { ...flags, budget: 0.01 });
    expect(job.sandbox.stats().admitted).toBe(20);
    rmSync(job.path('out.jsonl'));
    expect((await job.run(csvOf(5), { ...flags, budget: 0.01 })).code).toBe(0);
  });

  test('advises a budget that finishes the job, and does not take lost calls for dear answers', async () => {
    const job = rig({ sizes: { output: 5 } });
    const adviceIn = ({ stderr }) =>
      /about \$([\d.]+) more.*About \$([\d.]+) should/.exec(stderr).slice(1).map(Number);
    const [leftUsd] = adviceIn(await job.run(csvOf(60), { ...PROMPT, budget: 0.01 }));
    const killed = new Journal(job.path('out.jsonl'), '');
    killed.hold(0.01);
    killed.close();
    const [leftAfterKillUsd, budget] = adviceIn(await job.run(undefined, { ...PROMPT, budget: 0.01 }));
    expect(leftAfterKillUsd).toBe(leftUsd);
    expect((await job.run(undefined, { ...PROMPT, budget })).code).toBe(0);
  });

  test('finishes a job that fits, although each hold is a hundred times its cost', async () => {
    const job = rig({ sizes: { output: 5 }, firstTokenMs: 1000 });
    const { code, elapsedMs } = await job.run(csvOf(300), { ...PROMPT, budget: 0.1 });
    expect([code, job.ids().length]).toEqual([0, 300]);
    expect(elapsedMs).toBeLessThan(60_000);
  });

  test('needs a price', async () => {
    const job = rig();
    const own = { ...flags, model: 'ours', budget: 1 };
    expect((await job.run(csvOf(1), own)).refusal).toContain('--price ours=');
    expect((await job.run(undefined, { ...own, price: { ours: { input: 1, output: 1 } } })).code).toBe(0);
  });
});

describe('failures', () => {
  test('waits out a spent daily quota', async () => {
    const job = rig({ limits: { requestsPerDay: 30 }, refill: 'window' });
    const { code, elapsedMs } = await job.run(csvOf(50), PROMPT);
    expect([code, job.ids()]).toEqual([0, idsTo(50)]);
    expect(elapsedMs).toBeGreaterThan(11 * 3_600_000);
  });

  test('waits for a daily quota that was spent before its first row', async () => {
    const job = rig({ limits: { requestsPerDay: 25 }, refill: 'window' });
    await job.run(csvOf(25), { ...PROMPT, out: job.path('other.jsonl') });
    expect([(await job.run(csvOf(5), PROMPT)).code, job.ids()]).toEqual([0, idsTo(5)]);
  });

  test('stops early when a later run has a wrong key', async () => {
    let calls = 0;
    const job = rig({ faults: () => (calls++ < 2 ? undefined : 401) });
    await job.run(csvOf(2), PROMPT);
    expect((await job.run(csvOf(60), PROMPT)).stderr).toMatch(/Stopped early.*401/);
  });

  test.each([
    [503, 0],
    [500, 20],
  ])('waits out 20 minutes of %i after %i calls', async (status, after) => {
    let [calls, endsAtMs] = [0, undefined];
    const job = rig({
      faults: () => {
        if (calls++ < after) return undefined;
        endsAtMs ??= job.clock.now() + 1_200_000;
        return job.clock.now() < endsAtMs ? status : undefined;
      },
      limits: { requestsPerMinute: 30 },
    });
    expect([(await job.run(csvOf(100), PROMPT)).code, job.ids()]).toEqual([0, idsTo(100)]);
    expect(job.sandbox.stats().faults).toBeLessThan(200);
  });

  test.each([
    [500, 9, 1],
    [502, 5, 2],
    [503, 9, 7],
    [529, 5, 2],
    [429, 5, 15],
  ])('does not wait for ever on rows that always draw a %i', async (status, place, minutes) => {
    const job = rig({ faults: failing(status) });
    const input = csvOf(60, (id) => (id % 10 === place ? 'bad' : 'good'));
    for (const _ of ['first run', 'second']) {
      const { code, elapsedMs } = await job.run(input, PROMPT);
      expect([code, job.ids().length, job.ids('out.errors.jsonl').length]).toEqual([1, 54, 6]);
      expect(elapsedMs).toBeLessThan(minutes * 60_000);
    }
  });

  test.each([
    [429, 60, (id) => id % 2 === 0 && id < 44, 22],
    [500, 300, (id) => id >= 10 && id < 280, 270],
  ])('gets past many rows that always draw a %i, of %i', async (status, rows, isBad, badRows) => {
    const job = rig({ faults: failing(status) });
    await job.run(
      csvOf(rows, (id) => (isBad(id) ? 'bad' : 'good')),
      PROMPT,
    );
    expect([job.ids().length, job.ids('out.errors.jsonl').length]).toEqual([rows - badRows, badRows]);
  });

  test('gives up after a day on last rows that look like an outage', async () => {
    const job = rig({ faults: failing(500) });
    const onTurn = ({ elapsedMs }) => elapsedMs > 120_000 && elapsedMs < 3_600_000 && job.clock.stall(9e7);
    const input = csvOf(30, (id) => (id < 5 ? 'good' : 'bad'));
    const { code, elapsedMs } = await job.run(input, PROMPT, { onTurn });
    expect([code, job.ids('out.errors.jsonl').length, elapsedMs > 9e7]).toEqual([1, 25, true]);
  });

  test.each([500, 429])('waits out an hour of %i in a small job', async (status) => {
    let calls = 0;
    const job = rig({ faults: () => (calls++ >= 10 && job.clock.now() < endsAtMs ? status : undefined) });
    const endsAtMs = job.clock.now() + 3_600_000;
    expect([(await job.run(csvOf(40), PROMPT)).code, job.ids()]).toEqual([0, idsTo(40)]);
  });

  test('on a later run, waits for an address that has answered, and not for a new one', async () => {
    const job = rig();
    await job.run(csvOf(2), PROMPT);
    const endsAtMs = job.clock.now() + 600_000;
    const fetch = (...args) => (job.clock.now() < endsAtMs ? refused() : job.sandbox.fetch(...args));
    const mistyped = { ...PROMPT, upstream: 'https://mistyped.invalid' };
    expect((await job.run(csvOf(50), mistyped, { fetch })).stderr).toContain('Stopped early');
    expect([(await job.run(undefined, PROMPT, { fetch })).code, job.ids()]).toEqual([0, idsTo(50)]);
  });

  test.each([404, 401, 500, 'billing'])('stops early when the first rows all get %s', async (fault) => {
    const job = rig({ faults: () => fault });
    const { code, stderr } = await job.run(csvOf(600), PROMPT);
    expect([code, stderr]).toEqual([1, expect.stringContaining('Stopped early')]);
    expect(job.sandbox.stats().received).toBeLessThan(300);
  });

  test('sends a row again whose answer broke off', async () => {
    const job = rig({ faults: ['cut', 'reset'], splitChunks: true });
    expect([(await job.run(csvOf(1), PROMPT)).code, job.sandbox.stats().received]).toEqual([0, 3]);
  });

  test('stops early when nothing listens', async () => {
    expect((await rig().run(csvOf(600), PROMPT, { fetch: refused })).stderr).toMatch(
      /Stopped early.*UPSTREAM_UNREACHABLE/,
    );
  });

  test('stops when the balance runs out in the middle', async () => {
    let calls = 0;
    const job = rig({ faults: () => (calls++ < 50 ? undefined : 'billing') });
    expect((await job.run(csvOf(600), PROMPT)).stderr).toContain('Stopped early');
    expect(job.ids().length).toBe(50);
  });

  test('is not stopped by errors that merely come first, nor twice by the same rows', async () => {
    const job = rig({ faults: failing(400), firstTokenMs: 5000 });
    await job.run(
      csvOf(100, (id) => (id % 2 ? 'bad' : 'good')),
      PROMPT,
    );
    expect(job.ids().length).toBe(50);
    const flags = { ...PROMPT, out: job.path('second.jsonl') };
    for (const _ of ['first run', 'second'])
      await job.run(
        csvOf(200, (id) => (id < 20 ? 'bad' : 'good')),
        flags,
      );
    expect(job.ids('second.jsonl').length).toBe(180);
  });
});

test("goes by the gateway's file: its pool, its prices and its budget", async () => {
  const job = rig({ sizes: { input: 0, output: 100 }, limits: { requestsPerMinute: 20 } });
  const member = (name) =>
    `{ url: "https://${name}.invalid", key: ${name}-key, prices: { ours: { input: 0, output: 100 } } }`;
  const config = job.write(
    'tokenweir.yaml',
    `store: sqlite:usage.db\nlimits: [{ usd: 0.505 }]\nupstreams:\n  east: ${member('east')}\n  west: ${member('west')}\npools: { chat: [{ upstream: east, model: ours }, { upstream: west, model: ours }] }`,
  );
  const { stdout, stderr } = await job.run(csvOf(60), { ...PROMPT, model: 'chat', maxTokens: 100, config });
  expect(job.bodies()[0].model).toBe('ours');
  expect([job.ids().length, new Set(job.origins).size]).toEqual([50, 2]);
  expect([stdout, stderr]).toEqual([
    expect.stringContaining('$0.50'),
    expect.stringContaining("a budget in the gateway's file"),
  ]);

  const gateway = await startGateway({ config: await loadConfig(config), port: 0, log: { write() {} } });
  onTestFinished(() => gateway.close());
  const usage = await fetch(`${gateway.url}/usage?by=tenant,tag&from=2026-06-15&to=2026-06-15`);
  expect((await usage.json()).rows).toMatchObject([{ tenant: '(batch)', tag: 'in', requests: 50, usd: 0.5 }]);
});
