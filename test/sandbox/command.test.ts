import { startSandbox } from 'tokenweir/testing';
import { expect, it, onTestFinished } from 'vitest';
import { runCli, startCli } from '../support/cli.js';
import { CHAT, chatBody, posting } from './support.js';

it('serves the limits that its flags give', async () => {
  const cli = startCli(['sandbox', '--port', '0', '--rpm', '1', '--tpm', '12,000', '--first-token-ms', '0']);
  onTestFinished(async () => void (await cli.stop()));
  const [, url] = await cli.printed(/listening on (\S+)\n/);
  const call = () => fetch(url + CHAT, posting(chatBody()));
  expect((await call()).headers.get('x-ratelimit-limit-tokens')).toBe('12000');
  expect((await call()).status).toBe(429);
  expect(await (await fetch(`${url}/sandbox/stats`)).json()).toMatchObject({ admitted: 1, rateLimited: 1 });
});

it('names a flag whose value is wrong', async () => {
  const { code, stderr } = await runCli(['sandbox', '--spent', '75']);
  expect([code, stderr]).toEqual([1, expect.stringMatching(/--spent.*share from 0 to 1/)]);
});

it('says that its port is taken', async () => {
  const other = await startSandbox();
  onTestFinished(() => other.close());
  const { code, stderr } = await runCli(['sandbox', '--port', new URL(other.url).port]);
  expect([code, stderr]).toEqual([1, expect.stringContaining('already in use')]);
});
