import type { Locator, Page } from 'playwright-core';
import type { SandboxOptions } from 'tokenweir/testing';
import { expect } from 'vitest';
import { bearer, gatewayFor, sandboxFor } from '../gateway/support.js';
import { freePort } from '../support/port.js';

export const ADMIN_KEY = 'admin+key/for=the-tests';

/** A gateway with these fields in its file, in front of a sandbox. Both stop when the test ends. */
export async function startRig(
  { upstream, ...fields }: Record<string, object | string> = {},
  options?: SandboxOptions,
) {
  const sandbox = await sandboxFor(options);
  const main = { url: sandbox.url, key: 'provider-key', prices: { '*': 10 }, ...(upstream as object) };
  const file = { maxWait: '2d', upstreams: { main }, ...fields };
  const port = await freePort();
  const { gateway, chat } = await gatewayFor(file, { port });
  return {
    gateway,
    sandbox,
    url: `${gateway.url}/dashboard`,
    link: `${gateway.url}/dashboard#key=${ADMIN_KEY}`,
    startAgain: () => gatewayFor(file, { port }),
    /** Never rejects, since a test may end while its calls still wait. */
    call: ({ key = 'any', model = 'gpt-4.1', content = 'Hello', tag = '' } = {}) =>
      chat(
        { model, max_tokens: 100, messages: [{ role: 'user', content }] },
        { ...bearer(key), 'x-tokenweir-tag': tag },
      ).catch(() => {}),
  };
}

export const eventually = <Value>(read: () => Promise<Value>) =>
  expect.poll(read, { timeout: 20_000, interval: 50 });

export const card = (page: Page, name: string) => page.getByRole('region', { name });

/** Its words, with one space between them, once they match. */
export const textOf = (locator: Locator) =>
  eventually(async () => (await locator.allInnerTexts()).join(' ').replace(/\s+/g, ' ').trim());

export const overflowOf = (page: Page) =>
  page.evaluate(() => document.documentElement.scrollWidth - document.documentElement.clientWidth);
