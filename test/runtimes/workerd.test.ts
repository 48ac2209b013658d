import { get } from 'node:http';
import { fileURLToPath } from 'node:url';
import { startSandbox } from 'tokenweir/testing';
import { afterAll, describe, expect, test } from 'vitest';
import { until } from '../support/until.js';
import { bundleForBrowser, startWorkerd } from '../support/workerd.js';

const DOORS = ['limiter', 'middleware', 'paced'];
const limits = (_model, key) => ({ requestsPerSecond: key === 'tight' ? 10 : 10_000 });
const sandbox = await startSandbox({ firstTokenMs: 0, perTokenMs: 1, limits });
const script = await bundleForBrowser(fileURLToPath(new URL('fixtures/worker.ts', import.meta.url)));
const worker = await startWorkerd(script, sandbox.url);

afterAll(async () => {
  await worker.stop();
  await sandbox.close();
  expect(worker.log()).not.toMatch(/Uncaught|hung/);
});

async function ask(door, query) {
  const response = await fetch(`${worker.url}/${door}?${new URLSearchParams(query)}`);
  return { status: response.status, text: await response.text() };
}

/** Starts a request that takes minutes. The function that it returns resets its connection, so that workerd drops it. */
function startSlow(door, query) {
  const request = get(`${worker.url}/${door}?${new URLSearchParams({ ...query, ms: 120_000 })}`, {
    agent: false,
  });
  request.on('error', () => {});
  return () => request.socket.resetAndDestroy();
}

const many = (count, ...args) => Promise.all(Array.from({ length: count }, () => ask(...args)));
const arrived = (count, { key }) =>
  until(async () => expect((await ask('arrivals', { of: key })).text).toBe(`${count}`));
const statuses = (answers) => answers.map(({ status }) => status);

// This comes first, since any other request that held a slot would notice the loss.
test('the slot of a request that was cut off comes free although nobody waits', async () => {
  const query = { limit: 'slot', key: 'alone' };
  const reset = startSlow('limiter', query);
  await arrived(1, query);
  reset();
  await expect
    .poll(async () => (await ask('try', query)).text, { interval: 300, timeout: 20_000 })
    .toBe('true');
});

describe.concurrent.each(DOORS)('on workerd, the %s', (door) => {
  test('answers 100 simultaneous requests, no faster than the rate', async () => {
    const startMs = performance.now();
    const answers = await many(100, door, { limit: 'rate', key: `${door}-rate` });
    expect(statuses(answers)).toEqual(Array(100).fill(200));
    expect(performance.now() - startMs).toBeGreaterThan(99 * 20);
  });

  test("answers requests that wait for one another's slot", async () => {
    const answers = await many(20, door, { limit: 'slot', key: `${door}-slot`, ms: 30 });
    expect(statuses(answers)).toEqual(Array(20).fill(200));
  });

  test.each(['rate', 'slot'])('goes on after clients leave that hold or wait for a %s', async (limit) => {
    const query = { limit, key: `${door}-left-${limit}` };
    const resets = Array.from({ length: 30 }, () => startSlow(door, query));
    await arrived(30, query);
    const staying = many(3, door, query);
    await arrived(33, query);
    for (const reset of resets) reset();
    expect(statuses(await staying)).toEqual([200, 200, 200]);
    expect((await ask(door, query)).status).toBe(200);
  });
});

test.concurrent("a default pacedFetch waits for the provider's limit", async () => {
  expect(statuses(await many(20, 'plain', { key: 'tight' }))).toEqual(Array(20).fill(200));
});

test('leaves no call waiting or open', () =>
  until(async () => expect((await ask('open', {})).text).toBe('0')));
